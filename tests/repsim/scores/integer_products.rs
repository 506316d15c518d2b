//! A CPU multiplies ordinary layers in 16-bit integers, and every kind of layer keeps its tolerances.
//!
//! With `--nocapture`, the simulations print each measure's worst error as a share of its tolerance.

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};
use repsim::{Device, Kind, Measure, Method, Metric, Options, Precision, Scored};
use repsim_core::backend::HostTileOps;
use repsim_cpu::Cpu;
use repsim_io::ReadOptions;

use crate::support::*;

const METRICS: [Metric; 3] = [Metric::Euclidean, Metric::Cosine, Metric::Correlation];

/// Layers, each with the name of its kind.
type NamedLayers = Vec<(String, Array2<f64>)>;

fn named<const N: usize>(layers: [(&str, Array2<f64>); N]) -> NamedLayers {
    Vec::from(layers.map(|(name, layer)| (name.to_string(), layer)))
}

fn has_integer_kernel() -> bool {
    let scratch_bytes = 0;
    Cpu::new(Precision::F32, scratch_bytes).multiplies_integers()
}

/// Only tiles are multiplied in integers, so these options rule out feature space.
fn by_tiles(precision: Precision) -> Options {
    options(Device::Cpu, precision).gram_route(true)
}

fn rsa(method: Method) -> [Measure; 3] {
    METRICS.map(|metric| Measure::Rsa(metric, method))
}

/// The measures that take the values of the products, and not their order.
fn measures_of_values() -> Vec<Measure> {
    let of_kernels = [
        Measure::Cka,
        Measure::CkaDebiased,
        Measure::CkaRbf,
        Measure::DistanceCorrelation,
    ];
    [&of_kernels[..], &rsa(Method::Pearson)].concat()
}

/// Draws layers of one shape, each from a new seed.
struct Draws {
    samples: usize,
    features: usize,
    seed: u64,
}

impl Draws {
    fn new(samples: usize, features: usize) -> Self {
        Self {
            samples,
            features,
            seed: (1000 * samples * features) as u64,
        }
    }

    fn noise_of_shape(&mut self, rows: usize, columns: usize) -> Array2<f64> {
        self.seed += 1;
        noise(self.seed, rows, columns)
    }

    fn noise(&mut self) -> Array2<f64> {
        self.noise_of_shape(self.samples, self.features)
    }

    /// A layer with some noise added.
    fn jittered(&mut self, layer: Array2<f64>, jitter: f64) -> Array2<f64> {
        layer + jitter * self.noise()
    }

    /// Rotates and stretches a few columns into all the features.
    fn mixed(&mut self, causes: Array2<f64>) -> Array2<f64> {
        causes.dot(&self.noise_of_shape(causes.ncols(), self.features))
    }

    fn of_rank(&mut self, rank: usize) -> Array2<f64> {
        let causes = self.noise_of_shape(self.samples, rank);
        self.mixed(causes)
    }

    /// Column j has the standard deviation 1/j^`power`.
    fn decaying(&mut self, power: f64) -> Array2<f64> {
        self.noise() * Array1::from_shape_fn(self.features, |column| (column as f64 + 1.0).powf(-power))
    }

    /// Ones where noise exceeds the threshold, and zeros elsewhere.
    fn binary(&mut self, threshold: f64) -> Array2<f64> {
        self.noise().mapv(|value| f64::from(value > threshold))
    }

    fn one_hot(&self) -> Array2<f64> {
        let is_hot = |(row, column)| f64::from(row % self.features == column);
        Array2::from_shape_fn((self.samples, self.features), is_hot)
    }

    /// Clusters of consecutive rows. Evenly sampled rows may then all come from different clusters.
    fn clusters(&mut self, count: usize, jitter: f64) -> Array2<f64> {
        let cluster_of_row = Vec::from_iter((0..self.samples).map(|row| row * count / self.samples));
        let centres = self.noise_of_shape(count, self.features);
        self.jittered(centres.select(Axis(0), &cluster_of_row), jitter)
    }

    fn ordinary_layers(&mut self) -> NamedLayers {
        named([
            ("noise", self.noise()),
            (
                "related",
                related(self.seed, self.samples, &[self.features]).remove(0),
            ),
            ("slow decay", self.decaying(0.5)),
            (
                "ReLU",
                (self.of_rank(12) + self.noise()).mapv(|value| value.max(0.0)),
            ),
            (
                "offset",
                self.noise() + 30.0 * self.noise_of_shape(1, self.features),
            ),
        ])
    }

    fn hard_layers(&mut self) -> NamedLayers {
        let mut massive_columns = self.noise();
        massive_columns
            .slice_mut(s![.., ..4])
            .mapv_inplace(|value| 100.0 * value);
        let mut outlying_rows = self.noise();
        outlying_rows
            .slice_mut(s![7..;30, ..])
            .mapv_inplace(|value| 4.5 * value);
        let mut massive_sign = self.noise();
        let size = 5.0 * (self.features as f64).sqrt();
        massive_sign
            .column_mut(0)
            .mapv_inplace(|value| size.copysign(value));

        named([
            ("fast decay", self.decaying(1.0)),
            ("rank 3", self.of_rank(3)),
            ("ReLU of noise", self.noise().mapv(|value| value.max(0.0))),
            ("massive columns", massive_columns),
            ("a massive column of signs", massive_sign),
            ("outlying rows", outlying_rows),
            ("heavy tails", self.noise().exp()),
            (
                "rows of many lengths",
                self.noise() * (0.5 * self.noise_of_shape(self.samples, 1)).exp(),
            ),
            ("2 clusters", self.clusters(2, 0.12)),
            ("3 clusters", self.clusters(3, 0.12)),
            ("24 tight clusters", self.clusters(24, 1e-4)),
            ("nearly orthogonal", self.jittered(self.one_hot(), 1e-3)),
        ])
    }

    /// Layers whose distances tie, or nearly. Only their Euclidean distances are sure to keep their order.
    fn layers_with_ties(&mut self) -> NamedLayers {
        let codes = self.binary(0.0);
        named([
            ("binary", self.binary(0.0)),
            ("sparse binary", self.binary(1.5) + self.one_hot()),
            ("nearly binary", self.jittered(codes, 1e-3)),
            ("saturated", (300.0 * self.noise()).tanh()),
            ("small integers", (2.0 * self.noise()).round()),
            ("one-hot", self.one_hot()),
            ("16 distinct rows", self.clusters(16, 0.0)),
            ("each row twice", repeating(&self.noise(), self.samples / 2)),
        ])
    }
}

fn score_all_pairs(layers: &[ArrayView2<f64>], measures: &[Measure], options: &Options) -> Vec<Scored> {
    repsim::score(layers, measures, options).unwrap()
}

/// Asserts that every pair of the layers is within its tolerance of the score at f64.
fn assert_like_f64(layers: &NamedLayers, measures: &[Measure], precision: Precision) {
    let views = Vec::from_iter(layers.iter().map(|(_, layer)| layer.view()));
    let results = score_all_pairs(&views, measures, &by_tiles(precision));
    let exact_results = score_all_pairs(&views, measures, &by_tiles(Precision::F64));

    let mut failures = Vec::new();
    for (scored, exact) in results.iter().zip(&exact_results) {
        let measure = scored.measure();
        let mut shares = Vec::new();
        for ((a, b), exact_score) in exact.values().indexed_iter() {
            let score = scored.values()[(a, b)];
            // Equidistant rows have no score at any precision.
            if score.is_nan() && exact_score.is_nan() {
                continue;
            }
            let share = (score - exact_score).abs() / score_tolerance(measure, precision);
            if a <= b && (share > 1.0 || share.is_nan()) {
                failures.push(format!(
                    "{measure}, {} and {}: {share:.2}",
                    layers[a].0, layers[b].0
                ));
            }
            shares.push(share);
        }
        println!(
            "{:?}, {measure} at {precision}: {:.2}",
            views[0].dim(),
            worst(shares)
        );
    }
    assert!(
        failures.is_empty(),
        "{:?} at {precision}: {failures:#?}",
        views[0].dim()
    );
}

fn assert_every_kind_keeps_its_tolerance(samples: usize, features: usize) {
    let mut draws = Draws::new(samples, features);
    let mut layers = [draws.ordinary_layers(), draws.hard_layers()].concat();
    assert_like_f64(&layers, &rsa(Method::Spearman)[1..], Precision::F32);

    layers.extend(draws.layers_with_ties());
    let mut measures = measures_of_values();
    measures.push(Measure::Rsa(Metric::Euclidean, Method::Spearman));
    assert_like_f64(&layers, &measures, Precision::F32);
}

#[test]
fn every_kind_keeps_its_tolerance_at_the_smallest_size() {
    assert_every_kind_keeps_its_tolerance(192, 64);
}

#[test]
fn every_kind_keeps_its_tolerance_with_several_runs_of_features() {
    assert_every_kind_keeps_its_tolerance(400, 301);
}

#[test]
fn every_kind_of_wide_layer_keeps_the_tolerance_of_procrustes() {
    let mut draws = Draws::new(192, 401);
    let layers = [
        draws.ordinary_layers(),
        draws.hard_layers(),
        draws.layers_with_ties(),
    ]
    .concat();
    // Every pair takes a decomposition, so the layers are scored a few at a time.
    for few_layers in layers.chunks(5) {
        assert_like_f64(&few_layers.to_vec(), &[Measure::Procrustes], Precision::F32);
    }
}

#[test]
fn real_layers_keep_their_tolerance() {
    let zoo = read_layers(repository("examples/zoo"), &ReadOptions::default());
    let layers = Vec::from_iter(zoo.into_iter().step_by(2));
    let measures = [
        &measures_of_values()[..],
        &rsa(Method::Spearman),
        &[Measure::Procrustes],
    ]
    .concat();
    assert_like_f64(&layers, &measures, Precision::F32);
    assert_like_f64(&layers, &neighbour_measures(), Precision::F16);

    let integer_layers = layers.iter().filter(|(_, layer)| has_values_in_integers(layer));
    assert_eq!(2 * integer_layers.count() > layers.len(), has_integer_kernel());
}

/// Such rows have many distances in a narrow range, between quartiles that are far apart.
#[test]
fn distances_near_a_grid_or_within_clusters_keep_their_ranks() {
    let mut draws = Draws::new(800, 64);
    let codes = draws.binary(0.0);
    let layers = named([
        ("nearly binary", draws.jittered(codes, 1e-4)),
        ("2 clusters", draws.clusters(2, 0.12)),
        ("noise", draws.noise()),
        ("heavy tails", draws.noise().exp()),
    ]);
    assert_like_f64(
        &layers,
        &[Measure::Rsa(Metric::Euclidean, Method::Spearman)],
        Precision::F32,
    );
}

/// The error that a row brings to all its distances averages out over n rows, and not over n² pairs. It shows against a
/// layer whose rows differ in their mean distance.
#[test]
fn skewed_columns_keep_the_tolerance_of_a_correlation() {
    let mut draws = Draws::new(800, 256);
    let mut layers = NamedLayers::new();
    for _ in 0..3 {
        layers.extend(named([
            ("saturated", (300.0 * draws.noise()).tanh()),
            ("sparse binary", draws.binary(1.5)),
            ("heavy tails", draws.noise().exp()),
            ("offset", draws.noise() + 30.0 * draws.noise_of_shape(1, 256)),
        ]));
    }
    assert_like_f64(&layers, &rsa(Method::Pearson), Precision::F32);
}

/// No two of the evenly sampled rows come from one of these clusters.
#[test]
fn nearly_repeated_rows_in_sorted_order_keep_their_floats() {
    let mut draws = Draws::new(600, 301);
    assert!(!has_values_in_integers(&draws.clusters(64, 1e-4)));
    assert_eq!(
        has_values_in_integers(&draws.clusters(64, 0.3)),
        has_integer_kernel()
    );
}

#[test]
fn neighbours_and_matrices_keep_their_tolerance_at_f16() {
    const MATRIX_TOLERANCE: f64 = 4e-3;

    for (samples, features) in [(192, 64), (340, 257)] {
        let mut draws = Draws::new(samples, features);
        let mut layers = [draws.ordinary_layers(), draws.hard_layers()].concat();
        // Neighbours this close are beyond f16 in floats too: two swaps among them exceed the tolerance of `cycle-knn`.
        let mut loose_layers = layers.clone();
        loose_layers.retain(|(name, _)| name != "24 tight clusters");
        assert_like_f64(&loose_layers, &neighbour_measures(), Precision::F16);

        layers.extend(draws.layers_with_ties());
        for kind in [
            Kind::Gram,
            Kind::Euclidean,
            Kind::Cosine,
            Kind::Correlation,
            Kind::Gaussian,
        ] {
            let mut shares = Vec::new();
            for (name, layer) in &layers {
                // Rows from all over the layer, so that they are not all equal.
                let rows = layer.slice(s![..;4, ..]);
                let exact = matrix_at(Precision::F64, kind, rows);
                let errors = matrix_at(Precision::F16, kind, rows) - &exact;
                let share = worst(errors) / worst(exact) / MATRIX_TOLERANCE;
                assert_within([share], 1.0, format!("{kind} of {name}, {features} features"));
                shares.push(share);
            }
            println!("{features} features, {kind} at f16: {:.2}", worst(shares));
        }
    }
}

fn matrix_at(precision: Precision, kind: Kind, x: ArrayView2<f64>) -> Array2<f64> {
    repsim::matrix(&kind.into(), x, None, &options(Device::Cpu, precision)).unwrap()
}

/// Whether a layer's Gram matrix is taken in integers. A narrow Gaussian kernel makes a run keep its floats, which
/// changes linear CKA only if that had integers.
fn has_values_in_integers(layer: &Array2<f64>) -> bool {
    let narrow = noise(1, layer.nrows(), 5);
    let cka_beside = |bandwidth: f64| {
        let options = by_tiles(Precision::F32).bandwidth(bandwidth);
        let layers = [layer.view(), narrow.view()];
        score_all_pairs(&layers, &[Measure::Cka, Measure::CkaRbf], &options)[0].values()[(0, 1)]
    };
    cka_beside(1.0) != cka_beside(0.9)
}

#[test]
fn ordinary_layers_take_integers_from_the_smallest_size_on() {
    let takes_integers = |samples, features| has_values_in_integers(&related(1, samples, &[features])[0]);
    assert_eq!(takes_integers(192, 64), has_integer_kernel());
    assert!(!takes_integers(191, 64));
    assert!(!takes_integers(192, 63));

    for (samples, features) in [(600, 301), (1000, 768)] {
        for (name, layer) in Draws::new(samples, features).ordinary_layers() {
            assert_eq!(
                has_values_in_integers(&layer),
                has_integer_kernel(),
                "{name}, {samples} samples"
            );
        }
    }
}

/// Columns of zeros change no product of floats. But they can give a layer enough features for integers.
#[test]
fn each_measure_and_matrix_takes_integers() {
    const SAMPLES: usize = 400;
    /// Less than this comes from the order of sums in f64.
    const LEAST_CHANGE: f64 = 1e-12;

    let [layer, narrow] = related(1, SAMPLES, &[62, 20]).try_into().unwrap();
    // The zeros must not change a row's mean either.
    let layer = &layer - &layer.mean_axis(Axis(1)).unwrap().insert_axis(Axis(1));
    let padded_to = |features: usize| concatenate![Axis(1), layer, Array2::zeros((SAMPLES, features - 62))];
    let assert_takes_integers = |label: &str, compute: &dyn Fn(&Array2<f64>) -> Array2<f64>| {
        let in_floats = compute(&layer);
        let changes_at = |features| worst(compute(&padded_to(features)) - &in_floats) > LEAST_CHANGE;
        assert!(!changes_at(63), "{label}");
        assert_eq!(changes_at(64), has_integer_kernel(), "{label}");
    };

    let at_f32 = measures_of_values().into_iter().chain(rsa(Method::Spearman));
    let mut cases = Vec::from_iter(at_f32.map(|measure| (measure, Precision::F32)));
    cases.push((Measure::RankSimilarity, Precision::F16));
    for (measure, precision) in cases {
        assert_takes_integers(&measure.to_string(), &|x| {
            let scores = score_all_pairs(&[x.view(), narrow.view()], &[measure], &by_tiles(precision));
            scores[0].values().to_owned()
        });
    }
    for kind in [Kind::Gram, Kind::Euclidean, Kind::Cosine, Kind::Gaussian] {
        assert_takes_integers(&kind.to_string(), &|x| matrix_at(Precision::F16, kind, x.view()));
    }
}

#[test]
fn integers_give_the_same_bits_over_threads_and_shards() {
    let sandbox = Sandbox::with_zoo(300, &[64, 257, 520]);
    for layer in 0..3 {
        let values = sandbox.matrix(&format!("zoo/net/layer.{layer}.npy"));
        assert_eq!(has_values_in_integers(&values), has_integer_kernel());
    }

    let arguments = "zoo -m cka,cka-rbf,procrustes,rsa,rsa-euclidean-pearson --device cpu --tile 80";
    sandbox.ok(&format!("score {arguments} --threads 1 --out one-thread"));
    sandbox.ok(&format!("score {arguments} --threads 5 --out five-threads"));
    assert!(sandbox.bits("five-threads") == sandbox.bits("one-thread"));

    sandbox.ok(&format!("plan {arguments} --out sharded"));
    for stage in ["prepare", "score"] {
        work(&sandbox, "sharded", stage, &[2, 0, 1], 3);
    }
    sandbox.ok("merge sharded");
    assert!(sandbox.bits("sharded") == sandbox.bits("one-thread"));
}
