use half::{bf16, f16};
use ndarray::{Array2, ArrayView2, Axis, s};
use repsim_core::{Design, Layer, Measure, Method, Metric, Result, RowOrder};
use repsim_cpu::reference::Pair;
use repsim_engine::results::Scored;
use repsim_engine::{Hardware, Request};

use crate::dependent::Sampling;
use crate::synthetic::{noise, related};

/// Some layers, and what to check on them.
pub struct Case {
    pub(crate) name: String,
    pub(crate) layers: Vec<Layer<'static>>,
    pub(crate) measures: Vec<Measure>,
    pub(crate) tile: Option<usize>,
    /// Whether to check intervals, shuffles and precomputed RDMs too.
    pub(crate) thorough: bool,
    pub(crate) matrices: bool,
    pub(crate) design: Design,
}

const BY_COLUMNS: [Measure; 2] = [Measure::Ridge, Measure::SoftMatch];

fn single(layer: &Array2<f64>) -> Layer<'static> {
    Layer::new(layer.mapv(|value| value as f32))
}

fn half(layer: &Array2<f64>) -> Layer<'static> {
    Layer::new(layer.mapv(f16::from_f64))
}

impl Case {
    /// Every measure on `layers`, and every matrix on the first one. The measures that go column by column are left out of
    /// a very wide case, where the reference would take minutes.
    pub fn new(name: &str, layers: Vec<Layer<'static>>) -> Self {
        let is_wide = layers.iter().any(|layer| layer.features() > 2048);
        Self {
            name: name.into(),
            layers,
            measures: Measure::all()
                .filter(|measure| !(is_wide && BY_COLUMNS.contains(measure)))
                .collect(),
            tile: None,
            thorough: false,
            matrices: true,
            design: Design {
                order: RowOrder::Independent,
                ..Design::default()
            },
        }
    }

    /// Every operation once, on ragged sizes and in every stored format. It is small enough for a sanitizer.
    pub fn small() -> Self {
        let layers = related(1, 131, &[37, 5, 140, 16]);
        let stored = vec![
            single(&layers[0]),
            Layer::new(layers[1].clone()),
            half(&layers[2]),
            Layer::new(layers[3].mapv(bf16::from_f64)),
        ];
        Self {
            tile: Some(48),
            thorough: true,
            ..Self::new("ragged", stored)
        }
    }

    /// The built-in cases. The hard ones are modelled on real activations.
    pub fn all() -> Vec<Self> {
        let mut first_token = related(2, 128, &[256, 256, 200]);
        for (index, layer) in first_token.iter_mut().enumerate() {
            // A few words start most sentences, and two columns are a thousand times the rest.
            layer
                .slice_mut(s![.., 7..9])
                .mapv_inplace(|value| 1500.0 + 40.0 * value);
            *layer = layer.select(
                Axis(0),
                &(0..128)
                    .map(|row| if row % 3 == 0 { row } else { row % (4 + index) })
                    .collect::<Vec<_>>(),
            );
        }
        let mut dominant = related(3, 160, &[192, 192, 64]);
        dominant[0]
            .slice_mut(s![.., ..3])
            .mapv_inplace(|value| 100.0 + 30.0 * value);
        dominant[1].row_mut(5).mapv_inplace(|value| 300.0 * value);
        dominant[2] += 50.0;
        let mut rectified = related(4, 128, &[4500, 1100]);
        for layer in &mut rectified {
            layer.mapv_inplace(|value| (value - 0.3).max(0.0));
            layer.slice_mut(s![.., ..;5]).fill(0.0);
        }
        let dead = [(0, 30), (1, 1400)].map(|(layer, width)| {
            rectified[0]
                .slice(s![.., 1400 * layer..1400 * layer + width])
                .to_owned()
        });
        let integers = (0..3)
            .map(|seed| single(&(noise(5, 140, 12) + noise(6 + seed, 140, 12)).round()))
            .collect();
        let untied = Measure::all().filter(|measure| {
            !measure.about().options.contains(&"neighbors")
                && !matches!(measure, Measure::Rsa(Metric::Cosine | Metric::Correlation, _))
        });
        let in_feature_space = vec![
            Measure::Cka,
            Measure::CkaDebiased,
            Measure::Procrustes,
            Measure::Svcca,
        ];
        // Each sample has equals all over a product that is large enough for cuBLAS to cut up. Only the order of
        // the samples then decides who the neighbours are.
        let repeated = related(10, 150, &[96, 72])
            .into_iter()
            .zip([150, 131])
            .map(|(layer, distinct)| {
                single(&layer.select(Axis(0), &Vec::from_iter((0..1030).map(|row| row % distinct))))
            });
        let by_order = vec![
            Measure::MutualKnn,
            Measure::RankSimilarity,
            Measure::SecondOrderCosine,
            Measure::Rsa(Metric::Cosine, Method::RhoA),
        ];
        // Most pairs of codes are orthogonal, and the probabilities' cosines span many powers of ten.
        let [mut codes, mut probabilities, dense] =
            <[_; 3]>::try_from(related(11, 150, &[400, 60, 24])).unwrap_or_default();
        for mut row in codes.rows_mut() {
            let least = *row.to_vec().select_nth_unstable_by(394, f64::total_cmp).1;
            row.mapv_inplace(|value| if value >= least { value } else { 0.0 });
        }
        let sharpness = 4.0 / probabilities.std(0.0);
        probabilities.mapv_inplace(|logit| (sharpness * logit).exp());
        probabilities /= &probabilities.sum_axis(Axis(1)).insert_axis(Axis(1));
        let by_angle = [Measure::RSA, Measure::Rsa(Metric::Correlation, Method::Spearman)];
        let mut cases = vec![
            Self::small(),
            Self {
                measures: [&by_order[..], &by_angle].concat(),
                tile: Some(64),
                matrices: false,
                ..Self::new(
                    "sparse codes, probabilities",
                    [dense, codes, probabilities].iter().map(single).collect(),
                )
            },
            Self {
                measures: by_order,
                matrices: false,
                ..Self::new("many repeated rows", repeated.collect())
            },
            Self::new("massive, repeated rows", first_token.iter().map(single).collect()),
            Self::new("dominant columns", dominant.iter().map(single).collect()),
            Self {
                matrices: false,
                ..Self::new("wide, dead channels", rectified.iter().map(half).collect())
            },
            Self {
                measures: BY_COLUMNS.into(),
                matrices: false,
                ..Self::new("several blocks of columns", dead.iter().map(single).collect())
            },
            Self {
                measures: untied.collect(),
                ..Self::new("integers", integers)
            },
            Self {
                measures: in_feature_space,
                matrices: false,
                ..Self::new("tall", related(9, 1100, &[9, 20, 1]).iter().map(single).collect())
            },
        ];
        cases.extend(Self::of_dependent_samples());
        cases
    }

    /// Those in which samples depend on each other. The runs are long enough for every form of leaving out a group.
    pub fn of_dependent_samples() -> Vec<Self> {
        let mut runs = Sampling::runs("runs, a test set", &[70, 80, 70, 30], 0.3, 0.6);
        runs.design.test = Some(runs.groups.iter().map(|&run| run == 3).collect());
        let interleaved = (0..130).map(|row| row % 17).collect();
        let cases: [(Sampling, &[usize]); 3] = [
            (Sampling::grouped("groups", interleaved, 0.7, 0.0), &[12, 110, 6]),
            (Sampling::series("time series", 140, 0.7), &[12, 110, 6]),
            (runs, &[9, 100, 190, 5]),
        ];
        let by_value = Measure::Rsa(Metric::Cosine, Method::Pearson);
        let measures = [
            Measure::Ridge,
            Measure::CkaDebiased,
            Measure::Procrustes,
            Measure::RSA,
            by_value,
        ];
        let case = |(sampling, widths): (Sampling, &[usize])| Self {
            measures: measures.into(),
            thorough: true,
            matrices: false,
            design: sampling.design.clone(),
            ..Self::new(
                sampling.name,
                sampling.related(12, widths).iter().map(single).collect(),
            )
        };
        cases.into_iter().map(case).collect()
    }

    /// Scores its first `layers`, of which the last `against` are the result's columns.
    pub(crate) fn score(
        &self,
        layers: usize,
        against: usize,
        request: Request,
        hardware: &Hardware,
    ) -> Result<Vec<Scored>> {
        let test = self
            .design
            .test
            .clone()
            .filter(|_| request.measures.contains(&Measure::Ridge));
        crate::score_under(
            &Design {
                test,
                ..self.design.clone()
            },
            &self.layers[..layers],
            against,
            request,
            hardware,
            self.tile,
        )
    }

    /// Two layers for the reference, with the five folds that the docs give the design.
    pub(crate) fn pair<'a, 'x: 'a, 'y: 'a>(
        &self,
        measure: Measure,
        x: ArrayView2<'x, f64>,
        y: ArrayView2<'y, f64>,
    ) -> Pair<'a> {
        let Design { groups, order, test } = &self.design;
        let plain: Pair<'a> = Pair::new(measure, x, y);
        let blocks =
            (*order == RowOrder::TimeSeries).then(|| (0..x.nrows()).map(|row| 5 * row / x.nrows()).collect());
        let groups: Option<Vec<usize>> = groups.clone().or(blocks);
        let folds = match (test, &groups) {
            (Some(test), _) => test.iter().map(|&is_tested| usize::from(is_tested)).collect(),
            (None, Some(groups)) => groups.iter().map(|group| group % 5).collect(),
            (None, None) => return plain,
        };
        Pair {
            folds,
            groups,
            test_fold: test.as_ref().map(|_| 1),
            ..plain
        }
    }

    /// The stored values, for the reference.
    pub(crate) fn exact(&self) -> Result<Vec<Array2<f64>>> {
        self.layers.iter().map(Layer::to_array).collect()
    }
}
