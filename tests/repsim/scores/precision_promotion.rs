//! Layers and resamples that need more digits than the precision has get them, and no other is affected.

use ndarray::{Array1, Array2, Axis, s};
use repsim::{Bootstrap, Device, IntervalMethod, Kind, Measure, Metric, Precision, Undefined};
use repsim_cpu::reference;
use repsim_cpu::reference::Pair;
use repsim_engine::{resample_weights, resampled_rows};
use serde_json::{Value, json};

use crate::support::*;

on_every_device!(
    hard_layers_keep_their_tolerance,
    resamples_without_an_outlier_have_their_own_scores,
    only_the_hard_layer_is_promoted,
    a_matrix_of_a_wide_range_is_right
);

const SAMPLES: usize = 130;

/// Parses a comma-separated list of measures.
fn measures(names: &str) -> Vec<Measure> {
    names.split(',').map(|name| name.parse().unwrap()).collect()
}

/// A layer with the values that f32 can hold.
fn stored(layer: Array2<f64>) -> Array2<f64> {
    single(&layer).mapv(f64::from)
}

fn with_massive_column(plain: &Array2<f64>) -> Array2<f64> {
    let mut layer = plain.clone();
    layer.column_mut(0).mapv_inplace(|value| 1e6 * value);
    stored(layer)
}

/// A layer in which some rows are all `fill`, as the rows of missing samples often are.
fn with_rows_filled(plain: &Array2<f64>, rows: &[usize], fill: f64) -> Array2<f64> {
    let mut layer = plain.clone();
    for &row in rows {
        layer.row_mut(row).fill(fill);
    }
    stored(layer)
}

/// A layer whose first `count` rows are moved by `distance` in every column.
fn with_far_rows(plain: &Array2<f64>, count: usize, distance: f64) -> Array2<f64> {
    let mut layer = plain.clone();
    layer
        .slice_mut(s![..count, ..])
        .mapv_inplace(|value| value + distance);
    stored(layer)
}

fn hard_layers_keep_their_tolerance(device: Device) {
    let [plain, other] = related(2, SAMPLES, &[30, 20]).try_into().unwrap();
    let assert_accurate = |case: &str, layer: Array2<f64>, names: &str| {
        assert_accurate_at_f32_and_f16(device, case, &layer, &other, &measures(names));
    };

    assert_accurate(
        "a massive column",
        with_massive_column(&plain),
        "rsa,rsa-correlation-rho-a,mutual-knn,second-order-cosine,cknna",
    );
    assert_accurate(
        "a fill value",
        with_rows_filled(&plain, &[3], 1e30),
        "rsa-euclidean-spearman,rsa-euclidean-pearson,cka,cka-rbf,distance-correlation",
    );
    assert_accurate(
        "a few far rows",
        with_far_rows(&plain, 5, 1e6),
        "rsa-euclidean-spearman,cka-rbf",
    );
    assert_accurate(
        "a far cluster",
        with_far_rows(&plain, 30, 1e5),
        "rsa-euclidean-spearman,cka-rbf,mutual-knn",
    );

    let cluster_of_row = Vec::from_iter((0..SAMPLES).map(|row| row % 10));
    let centres = noise(3, 10, 30).select(Axis(0), &cluster_of_row);
    assert_accurate(
        "tight clusters",
        stored(1e4 * centres + &plain),
        "rsa,rank-similarity",
    );

    let nearly_one_hot = Array2::eye(SAMPLES) + 1e-7 * plain.dot(&noise(4, 30, SAMPLES));
    assert_accurate(
        "nearly equal distances",
        stored(nearly_one_hot),
        "rsa,rsa-euclidean-pearson,rsa-cosine-pearson,cka-debiased",
    );
}

/// Asserts that the measures, scored together in small tiles, give the reference's scores.
fn assert_accurate_at_f32_and_f16(
    device: Device,
    case: &str,
    x: &Array2<f64>,
    y: &Array2<f64>,
    measures: &[Measure],
) {
    let mut expected_scores = Vec::new();
    for &measure in measures {
        expected_scores.push(reference::score(measure, x.view(), y.view()));
    }

    for precision in [Precision::F32, Precision::F16] {
        let options = options(device, precision).tile(48);
        let scores = repsim::score_against(&[x.view()], &[y.view()], measures, &options).unwrap();
        for (scored, expected) in scores.iter().zip(&expected_scores) {
            let measure = scored.measure();
            let error = scored.values()[(0, 0)] - expected;
            let label = format!("{case}: {measure} at {precision}");
            assert_within([error], score_tolerance(measure, precision), label);
        }
    }
}

/// Debiasing leaves only a massive row's products with the others, so the score no longer depends on its size.
#[test]
fn debiased_cka_has_a_limit_beside_a_fill_value() {
    let [plain, other] = related(2, SAMPLES, &[30, 20]).try_into().unwrap();
    let mildly_filled = with_rows_filled(&plain, &[3], 1e7);
    let limit = reference::score(Measure::CkaDebiased, mildly_filled.view(), other.view());

    let options = options(Device::Cpu, Precision::F32);
    for fill in [1e9, 1e12, 1e15, 1e20, 9.97e36] {
        let layer = with_rows_filled(&plain, &[3], fill);
        let score = compare(&layer, &other, Measure::CkaDebiased, &options);
        assert_within([score - limit], 1e-5, fill);
    }
}

#[test]
fn a_range_beyond_f64_has_no_score() {
    let mut layer = noise(1, 40, 5);
    layer[(3, 0)] = 1e200;
    let options = options(Device::Cpu, Precision::F32);
    let score = repsim::compare(layer.view(), noise(2, 40, 5).view(), Measure::CkaRbf, &options).unwrap();
    assert_eq!(score.undefined, Some(Undefined::RangeTooWide));
    let kernel = repsim::matrix::<f32, _>(&Kind::Gaussian.into(), layer.view(), None, &options);
    assert!(kernel.unwrap_err().to_string().contains("even for f64"));
}

/// The reference's score of the resample that gives the samples these `weights`.
fn score_of_resample(
    measure: Measure,
    x: &Array2<f64>,
    y: &Array2<f64>,
    method: IntervalMethod,
    weights: &[f32],
) -> f64 {
    let mut pair = Pair::new(measure, x.view(), y.view());
    pair.rows = resampled_rows(weights);
    pair.distinct_pairs = method == IntervalMethod::DistinctPairs;
    pair.score()
}

/// Asserts that the mean and the standard deviation of 20 resamples are those of the reference's scores.
fn assert_resamples_are_accurate(
    device: Device,
    measure: Measure,
    method: IntervalMethod,
    x: &Array2<f64>,
    y: &Array2<f64>,
) {
    let mut scores = Vec::new();
    for weights in resample_weights(method, 1, SAMPLES, 0..20).chunks(SAMPLES) {
        scores.push(score_of_resample(measure, x, y, method, weights));
    }
    let scores = Array1::from(scores);
    let mean = scores.mean().unwrap();
    let std = if method == IntervalMethod::Jackknife {
        scores.std(0.0) * 19f64.sqrt()
    } else {
        scores.std(1.0)
    };

    // The bootstrap of distinct pairs is what `Auto` picks for the measures that have it.
    let requested_method = if method == IntervalMethod::DistinctPairs {
        IntervalMethod::Auto
    } else {
        method
    };
    let bootstrap = Bootstrap::new(20).seed(1).method(requested_method);
    for precision in Precision::ALL {
        // The emulator is slow, so there the test gets one precision.
        if device != Device::Cpu && precision != Precision::F32 {
            continue;
        }
        let options = options(device, precision).bootstrap(bootstrap);
        let score = repsim::compare(x.view(), y.view(), measure, &options).unwrap();
        let interval = score.interval.unwrap();

        let label = format!("{measure} by {method} at {precision}");
        assert_eq!(interval.resamples, 20, "{label}");
        let errors = [interval.mean - mean, interval.std - std];
        assert_within(errors, score_tolerance(measure, precision), label);
    }
}

fn resamples_without_an_outlier_have_their_own_scores(device: Device) {
    use IntervalMethod::{DistinctPairs, Jackknife, Percentile};

    let [narrow, wide, other] = related(5, SAMPLES, &[12, 150, 9]).try_into().unwrap();
    let assert_accurate = |names: &str, method, x: &Array2<f64>, y: &Array2<f64>| {
        for measure in measures(names) {
            assert_resamples_are_accurate(device, measure, method, x, y);
        }
    };

    let one_outlier = with_rows_filled(&narrow, &[3], -99999.0);
    assert_accurate("rsa-euclidean-pearson", DistinctPairs, &one_outlier, &other);

    let two_scales = with_rows_filled(&with_rows_filled(&narrow, &[3], -1e9), &[70], 1e4);
    let other_with_outlier = with_rows_filled(&other, &[9], 1e6);
    assert_accurate(
        "rsa-euclidean-pearson",
        DistinctPairs,
        &two_scales,
        &other_with_outlier,
    );
    assert_accurate("cka,distance-correlation", Percentile, &two_scales, &other);

    let massive_outlier = with_rows_filled(&narrow, &[3], 1e20);
    assert_accurate("cka,rsa-euclidean-pearson", Jackknife, &massive_outlier, &other);

    let equal_outliers = with_rows_filled(&narrow, &[3, 70], 1e5);
    assert_accurate("cka-debiased", Jackknife, &equal_outliers, &other);

    let wide_with_outlier = with_rows_filled(&wide, &[3], 1e12);
    assert_accurate("procrustes", Jackknife, &wide_with_outlier, &other);
}

/// Over a third of the resamples lack the outlier, so the upper end is a quantile of what they score without one.
#[test]
fn the_default_interval_of_debiased_cka_reaches_the_score_without_an_outlier() {
    let [plain, other] = related(5, SAMPLES, &[40, 30]).try_into().unwrap();
    let outlier_row = 7;
    let measure = Measure::CkaDebiased;
    let method = IntervalMethod::DistinctPairs;

    let mut scores_without_outlier = Vec::new();
    for weights in resample_weights(method, 1, SAMPLES, 0..81).chunks(SAMPLES) {
        if weights[outlier_row] == 0.0 {
            scores_without_outlier.push(score_of_resample(measure, &plain, &other, method, weights));
        }
    }
    // The 97.5th percentile of 81 scores is the third highest.
    scores_without_outlier.sort_by(|a, b| b.total_cmp(a));
    let expected_high = scores_without_outlier[2];

    let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(81).seed(1));
    for fill in [-1e3, -99999.0, 1e20] {
        let layer = with_rows_filled(&plain, &[outlier_row], fill);
        let score = repsim::compare(layer.view(), other.view(), measure, &options).unwrap();
        let interval = score.interval.unwrap();
        assert!(interval.low < 0.2, "{interval:?}");
        assert_eq!(interval.resamples, 81);
        // The stand-in has another row in the outlier's place, which moves its centring a little.
        assert_within([interval.high - expected_high], 5e-3, fill);
    }
}

/// Each row is a fill value with a chance of 1 in 100. An interval can know of that only if its sample has such a row.
#[test]
fn intervals_of_samples_with_outliers_keep_their_coverage() {
    let x_weights = noise(1, 5, 20);
    let y_weights = noise(2, 5, 12);
    for measure in measures("cka-debiased,rsa-euclidean-pearson") {
        let mut scores = Vec::new();
        let mut intervals = Vec::new();
        for trial in 0..200 {
            let causes = noise(1000 + trial, 100, 5);
            let x = causes.dot(&x_weights) + noise(2000 + trial, 100, 20);
            let y = causes.dot(&y_weights) + noise(3000 + trial, 100, 12);
            let mut draw = repsim_core::draws(trial, 7);
            let filled_rows = Vec::from_iter((0..100).filter(|_| draw(100) == 0));
            let x = with_rows_filled(&x, &filled_rows, -99999.0);

            let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(200).seed(trial));
            let score = compare_as_read(independent_rows(), x.view(), y.view(), measure, &options);
            scores.push(score.value);
            if !filled_rows.is_empty() {
                intervals.extend(score.interval);
            }
        }

        // At least 9 in 10 of the intervals hold the mean score of all trials.
        let mean_score = scores.iter().sum::<f64>() / scores.len() as f64;
        let total = intervals.len();
        let covering = intervals
            .iter()
            .filter(|interval| (interval.low..=interval.high).contains(&mean_score))
            .count();
        assert!(
            total > 100 && 10 * covering >= 9 * total,
            "{measure}: {covering} of {total}"
        );
    }
}

#[test]
fn an_rdm_with_an_outlier_has_the_interval_of_its_layer() {
    let [plain, other] = related(5, SAMPLES, &[12, 9]).try_into().unwrap();
    let layer = with_rows_filled(&plain, &[3], -1e6);
    let rdm = reference::matrix::distances(Metric::Euclidean, layer.view(), layer.view());

    let measure = "rsa-euclidean-pearson".parse().unwrap();
    let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(50).seed(1));
    let layer_score = repsim::compare(other.view(), layer.view(), measure, &options).unwrap();
    let rdm_score = compare_as_read(against_rdms(), other.view(), rdm.view(), measure, &options);

    let of_layer = layer_score.interval.unwrap();
    let of_rdm = rdm_score.interval.unwrap();
    assert_eq!(of_rdm.resamples, 50);
    assert!(of_rdm.high > 0.3, "{of_rdm:?}");
    let errors = [of_rdm.low - of_layer.low, of_rdm.high - of_layer.high];
    assert_within(errors, 1e-5, "the ends");
}

/// A sandbox with two zoos of four layers. `hard` is like `plain`, but its layers 1 and 3 need more digits than f32 has.
fn with_plain_and_hard_zoos() -> Sandbox {
    let plain = related(7, SAMPLES, &[20, 20, 20, 20]);
    let mut hard = plain.clone();
    hard[1] = with_massive_column(&plain[1]);
    hard[3] = with_rows_filled(&plain[3], &[5], 1e30);

    let sandbox = Sandbox::new();
    for (zoo, layers) in [("plain", plain), ("hard", hard)] {
        for (index, layer) in layers.iter().enumerate() {
            sandbox.write(&format!("{zoo}/net/layer.{index}.npy"), npy(single(layer).view()));
        }
    }
    sandbox
}

/// The indices of the layers that a run has promoted to f64.
fn promoted_layers(sandbox: &Sandbox, folder: &str) -> Value {
    let run: Value = serde_json::from_str(&sandbox.text(&format!("{folder}/run.json"))).unwrap();
    run["promoted"].clone()
}

/// Whether a result file has one value for each pair of layers, which depends on that pair alone.
fn is_of_single_pairs(name: &str) -> bool {
    !["models_", "p_adjusted", "resamples"]
        .iter()
        .any(|part| name.contains(part))
}

fn only_the_hard_layer_is_promoted(device: Device) {
    let sandbox = with_plain_and_hard_zoos();
    let runs = [
        "-m rsa,rsa-euclidean-spearman,rsa-euclidean-pearson,cka,cka-rbf --bootstrap 6",
        "-m rsa,cka-rbf,mutual-knn,cknna --permutations 3",
    ];
    for (run, flags) in runs.iter().enumerate() {
        let flags = format!("{flags} --seed 1 --tile 48 --device {device}");
        let [plain, hard, shards, exact] =
            ["plain", "hard", "shards", "exact"].map(|name| format!("{name}{run}"));

        sandbox.ok(&format!("score plain {flags} --out {plain}"));
        let warnings = sandbox.ok(&format!("score hard {flags} --out {hard}")).stderr;
        assert!(!warnings.contains("NaN"), "{warnings}");
        assert!(!warnings.contains("--precision"), "{warnings}");
        assert_eq!(promoted_layers(&sandbox, &plain), json!([]));
        assert_eq!(promoted_layers(&sandbox, &hard), json!([1, 3]));

        // Shards give the bits of one process.
        sandbox.ok(&format!("plan hard {flags} --out {shards}"));
        work(&sandbox, &shards, "prepare", &[1, 0], 2);
        work(&sandbox, &shards, "score", &[2, 0, 1], 3);
        sandbox.ok(&format!("merge {shards}"));
        assert!(sandbox.bits(&shards) == sandbox.bits(&hard), "{flags}");

        // Every pair is close to its result at f64, and the pair of plain layers keeps its bits.
        sandbox.ok(&format!("score hard {flags} --precision f64 --out {exact}"));
        for name in sandbox
            .bits(&hard)
            .into_keys()
            .filter(|name| is_of_single_pairs(name))
        {
            let matrix_in = |folder: &str| sandbox.matrix(&format!("{folder}/{name}"));
            let of_plain = matrix_in(&plain);
            let of_hard = matrix_in(&hard);
            assert_within(&of_hard - &matrix_in(&exact), 1e-4, &name);
            // A GPU's bits depend on what else is in the stack.
            if device == Device::Cpu {
                assert_eq!(of_plain[(0, 2)].to_bits(), of_hard[(0, 2)].to_bits(), "{name}");
            }
        }
    }
}

#[test]
fn a_large_condensed_matrix_with_a_far_cluster_is_right() {
    let mut layer = noise(16, 1100, 3);
    layer.slice_mut(s![..20, ..]).mapv_inplace(|value| value + 1e7);
    let distances_at = |precision| {
        let options = options(Device::Cpu, precision);
        repsim::condensed::<f64, _>(&Kind::Euclidean.into(), layer.view(), &options).unwrap()
    };

    let relative_errors = distances_at(Precision::F32) / distances_at(Precision::F64) - 1.0;
    assert_within(relative_errors, 1e-6, "each distance");
}

fn a_matrix_of_a_wide_range_is_right(device: Device) {
    let plain = stored(noise(16, 70, 9));
    let filled = with_rows_filled(&plain, &[5], 1e30);
    let clustered = with_far_rows(&plain, 10, 1e5);

    let batch = ndarray::stack(Axis(0), &[plain.view(), filled.view(), clustered.view()]).unwrap();
    let kernels_at = |precision| {
        let options = options(device, precision);
        repsim::matrix_batch::<f64, _>(&Kind::Gaussian.into(), batch.view(), None, &options).unwrap()
    };
    for (precision, tolerance) in [(Precision::F32, 2e-5), (Precision::F16, 4e-3)] {
        assert_within(
            kernels_at(precision) - kernels_at(Precision::F64),
            tolerance,
            precision,
        );
    }

    // The rows after the filled one keep their distances.
    let options = options(device, Precision::F32);
    let distances = repsim::matrix::<f64, _>(&Kind::Euclidean.into(), filled.view(), None, &options).unwrap();
    let expected = reference::matrix::distances(Metric::Euclidean, plain.view(), plain.view());
    let errors = (distances - expected).slice_move(s![6.., 6..]);
    assert_within(errors, 1e-5, "beside a fill value");
}
