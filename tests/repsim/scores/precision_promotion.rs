//! Layers and resamples that need more digits than the precision has get them, and no other is affected.

use ndarray::{Array2, Axis, s};
use repsim::{Bootstrap, Device, IntervalMethod, Kind, Measure, Precision, Undefined};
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

fn with_rows_filled(plain: &Array2<f64>, rows: &[usize], fill: f64) -> Array2<f64> {
    let mut layer = plain.clone();
    rows.iter().for_each(|&row| layer.row_mut(row).fill(fill));
    stored(layer)
}

fn with_far_rows(plain: &Array2<f64>, count: usize, distance: f64) -> Array2<f64> {
    let mut layer = plain.clone();
    layer
        .slice_mut(s![..count, ..])
        .mapv_inplace(|value| value + distance);
    stored(layer)
}

fn hard_layers_keep_their_tolerance(device: Device) {
    let [plain, other] = related(2, SAMPLES, &[30, 20]).try_into().unwrap();
    let centres = noise(3, 10, 30).select(Axis(0), &Vec::from_iter((0..SAMPLES).map(|row| row % 10)));
    let nearly_one_hot = Array2::eye(SAMPLES) + 1e-7 * plain.dot(&noise(4, 30, SAMPLES));
    let cases = [
        (
            "a massive column",
            with_massive_column(&plain),
            "rsa,rsa-correlation-rho-a,mutual-knn,second-order-cosine,cknna",
        ),
        (
            "a fill value",
            with_rows_filled(&plain, &[3], 1e30),
            "rsa-euclidean-spearman,rsa-euclidean-pearson,cka,cka-rbf,distance-correlation",
        ),
        (
            "a few far rows",
            with_far_rows(&plain, 5, 1e6),
            "rsa-euclidean-spearman,cka-rbf",
        ),
        (
            "a far cluster",
            with_far_rows(&plain, 30, 1e5),
            "rsa-euclidean-spearman,cka-rbf,mutual-knn",
        ),
        (
            "tight clusters",
            stored(1e4 * centres + &plain),
            "rsa,rank-similarity",
        ),
        (
            "nearly equal distances",
            stored(nearly_one_hot),
            "rsa,rsa-euclidean-pearson,rsa-cosine-pearson,cka-debiased",
        ),
    ];
    for (name, layer, names) in cases {
        let measures = measures(names);
        let expected = Vec::from_iter(
            measures
                .iter()
                .map(|&measure| reference::score(measure, layer.view(), other.view())),
        );
        for precision in [Precision::F32, Precision::F16] {
            let options = options(device, precision).tile(48);
            let found = repsim::score_against(&[layer.view()], &[other.view()], &measures, &options).unwrap();
            for (scored, expected) in found.iter().zip(&expected) {
                let measure = scored.measure();
                let what = format!("{name}: {measure} at {precision}");
                assert_within(
                    [scored.values()[(0, 0)] - expected],
                    score_tolerance(measure, precision),
                    what,
                );
            }
        }
    }
}

/// Debiasing leaves only a massive row's products with the others, so the score no longer depends on its size.
#[test]
fn debiased_cka_has_a_limit_beside_a_fill_value() {
    let [plain, other] = related(2, SAMPLES, &[30, 20]).try_into().unwrap();
    let limit = reference::score(
        Measure::CkaDebiased,
        with_rows_filled(&plain, &[3], 1e7).view(),
        other.view(),
    );
    for fill in [1e9, 1e12, 1e15, 1e20, 9.97e36] {
        let layer = with_rows_filled(&plain, &[3], fill);
        let found = compare(
            &layer,
            &other,
            Measure::CkaDebiased,
            &options(Device::Cpu, Precision::F32),
        );
        assert_within([found - limit], 1e-5, fill);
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

/// The mean and the spread of the scores of some resamples, each by the textbook.
fn resampled(pair: impl Fn() -> Pair<'static>, method: IntervalMethod, count: usize) -> [f64; 2] {
    let weights = resample_weights(method, 1, SAMPLES, 0..count);
    let distinct_pairs = method == IntervalMethod::DistinctPairs;
    let score = |weights| {
        Pair {
            rows: resampled_rows(weights),
            distinct_pairs,
            ..pair()
        }
        .score()
    };
    let scores = ndarray::Array1::from_iter(weights.chunks(SAMPLES).map(score));
    let std = if method == IntervalMethod::Jackknife {
        scores.std(0.0) * 19f64.sqrt()
    } else {
        scores.std(1.0)
    };
    [scores.mean().unwrap(), std]
}

fn resamples_without_an_outlier_have_their_own_scores(device: Device) {
    let [narrow, wide, other] = related(5, SAMPLES, &[12, 150, 9]).try_into().unwrap();
    let two_scales = with_rows_filled(&with_rows_filled(&narrow, &[3], -1e9), &[70], 1e4);
    let pearson = "rsa-euclidean-pearson";
    let cases = [
        (
            with_rows_filled(&narrow, &[3], -99999.0),
            other.clone(),
            pearson,
            IntervalMethod::DistinctPairs,
        ),
        (
            two_scales.clone(),
            with_rows_filled(&other, &[9], 1e6),
            pearson,
            IntervalMethod::DistinctPairs,
        ),
        (
            two_scales.clone(),
            other.clone(),
            "cka,distance-correlation",
            IntervalMethod::Percentile,
        ),
        (
            with_rows_filled(&narrow, &[3], 1e20),
            other.clone(),
            "cka,rsa-euclidean-pearson",
            IntervalMethod::Jackknife,
        ),
        (
            with_rows_filled(&narrow, &[3, 70], 1e5),
            other.clone(),
            "cka-debiased",
            IntervalMethod::Jackknife,
        ),
        (
            with_rows_filled(&wide, &[3], 1e12),
            other.clone(),
            "procrustes",
            IntervalMethod::Jackknife,
        ),
    ];
    for (x, y, names, method) in cases {
        let [x, y] = [x, y].map(|layer| &*Box::leak(Box::new(layer)));
        let asked = if method == IntervalMethod::DistinctPairs {
            IntervalMethod::Auto
        } else {
            method
        };
        for measure in measures(names) {
            let [mean, std] = resampled(|| Pair::new(measure, x.view(), y.view()), method, 20);
            // The emulator is slow, so there it gets one precision.
            for precision in Precision::ALL
                .into_iter()
                .filter(|&precision| device == Device::Cpu || precision == Precision::F32)
            {
                let options = options(device, precision).bootstrap(Bootstrap::new(20).seed(1).method(asked));
                let interval = repsim::compare(x.view(), y.view(), measure, &options)
                    .unwrap()
                    .interval
                    .unwrap();
                let what = format!("{measure} by {method} at {precision}");
                assert_eq!(interval.resamples, 20, "{what}");
                assert_within(
                    [interval.mean - mean, interval.std - std],
                    score_tolerance(measure, precision),
                    what,
                );
            }
        }
    }
}

/// Over a third of the resamples lack the outlier, so the upper end is a quantile of what they score without one.
#[test]
fn the_default_interval_of_debiased_cka_reaches_the_score_without_an_outlier() {
    let [plain, other] = related(5, SAMPLES, &[40, 30]).try_into().unwrap();
    let weights = resample_weights(IntervalMethod::DistinctPairs, 1, SAMPLES, 0..81);
    let without_it = weights
        .chunks(SAMPLES)
        .filter(|weights| weights[7] == 0.0)
        .map(|weights| {
            let pair = Pair::new(Measure::CkaDebiased, plain.view(), other.view());
            Pair {
                rows: resampled_rows(weights),
                distinct_pairs: true,
                ..pair
            }
            .score()
        });
    let mut falling = Vec::from_iter(without_it);
    falling.sort_by(|a, b| b.total_cmp(a));
    for fill in [-1e3, -99999.0, 1e20] {
        let layer = with_rows_filled(&plain, &[7], fill);
        let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(81).seed(1));
        let interval = repsim::compare(layer.view(), other.view(), Measure::CkaDebiased, &options)
            .unwrap()
            .interval
            .unwrap();
        assert!(interval.low < 0.2 && interval.resamples == 81, "{interval:?}");
        // The stand-in has another row in the outlier's place, which moves its centring a little.
        assert_within([interval.high - falling[2]], 5e-3, fill);
    }
}

/// Each row is a fill value with a chance of 1 in 100. An interval can know of that only if its sample has such a row.
#[test]
fn intervals_of_samples_with_outliers_keep_their_coverage() {
    let weights = [noise(1, 5, 20), noise(2, 5, 12)];
    for measure in measures("cka-debiased,rsa-euclidean-pearson") {
        let mut scores = Vec::new();
        let mut intervals = Vec::new();
        for trial in 0..200 {
            let causes = noise(1000 + trial, 100, 5);
            let x = causes.dot(&weights[0]) + noise(2000 + trial, 100, 20);
            let y = causes.dot(&weights[1]) + noise(3000 + trial, 100, 12);
            let mut draw = repsim_core::draws(trial, 7);
            let filled = Vec::from_iter((0..100).filter(|_| draw(100) == 0));
            let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(200).seed(trial));
            let x = with_rows_filled(&x, &filled, -99999.0);
            let score = compare_as_read(independent_rows(), x.view(), y.view(), measure, &options);
            scores.push(score.value);
            intervals.extend(score.interval.filter(|_| !filled.is_empty()));
        }
        let expected = scores.iter().sum::<f64>() / scores.len() as f64;
        let covering = intervals
            .iter()
            .filter(|interval| (interval.low..=interval.high).contains(&expected))
            .count();
        assert!(
            intervals.len() > 100 && 10 * covering >= 9 * intervals.len(),
            "{measure}: {covering} of {}",
            intervals.len()
        );
    }
}

#[test]
fn an_rdm_with_an_outlier_has_the_interval_of_its_layer() {
    let [plain, other] = related(5, SAMPLES, &[12, 9]).try_into().unwrap();
    let layer = with_rows_filled(&plain, &[3], -1e6);
    let rdm = reference::matrix::distances(repsim::Metric::Euclidean, layer.view(), layer.view());
    let measure = "rsa-euclidean-pearson".parse().unwrap();
    let options = options(Device::Cpu, Precision::F32).bootstrap(Bootstrap::new(50).seed(1));
    let of_layer = repsim::compare(other.view(), layer.view(), measure, &options)
        .unwrap()
        .interval
        .unwrap();
    let of_rdm = compare_as_read(against_rdms(), other.view(), rdm.view(), measure, &options)
        .interval
        .unwrap();
    assert!(of_rdm.resamples == 50 && of_rdm.high > 0.3, "{of_rdm:?}");
    assert_within(
        [of_rdm.low - of_layer.low, of_rdm.high - of_layer.high],
        1e-5,
        "the ends",
    );
}

/// In one process, and in shards with little memory, beside a zoo whose layers are all plain.
fn only_the_hard_layer_is_promoted(device: Device) {
    let sandbox = Sandbox::new();
    let [a, b, c, d] = related(7, SAMPLES, &[20, 20, 20, 20]).try_into().unwrap();
    let hard = [
        a.clone(),
        with_massive_column(&b),
        c.clone(),
        with_rows_filled(&d, &[5], 1e30),
    ];
    for (zoo, layers) in [("plain", &[a, b, c, d]), ("hard", &hard)] {
        for (index, layer) in layers.iter().enumerate() {
            sandbox.write(&format!("{zoo}/net/layer.{index}.npy"), npy(single(layer).view()));
        }
    }
    let runs = [
        "-m rsa,rsa-euclidean-spearman,rsa-euclidean-pearson,cka,cka-rbf --bootstrap 6",
        "-m rsa,cka-rbf,mutual-knn,cknna --permutations 3",
    ];
    for (run, flags) in runs.iter().enumerate() {
        let flags = format!("{flags} --seed 1 --tile 48 --device {device}");
        sandbox.ok(&format!("score plain {flags} --out plain{run}"));
        let warnings = sandbox.ok(&format!("score hard {flags} --out hard{run}")).stderr;
        assert!(
            !warnings.contains("NaN") && !warnings.contains("--precision"),
            "{warnings}"
        );
        let promoted = |folder: &str| {
            serde_json::from_str::<Value>(&sandbox.text(&format!("{folder}{run}/run.json"))).unwrap()["promoted"].clone()
        };
        assert_eq!([promoted("plain"), promoted("hard")], [json!([]), json!([1, 3])]);

        sandbox.ok(&format!("plan hard {flags} --out shards{run}"));
        work(&sandbox, &format!("shards{run}"), "prepare", &[1, 0], 2);
        work(&sandbox, &format!("shards{run}"), "score", &[2, 0, 1], 3);
        sandbox.ok(&format!("merge shards{run}"));
        assert!(
            sandbox.bits(&format!("shards{run}")) == sandbox.bits(&format!("hard{run}")),
            "{flags}"
        );

        sandbox.ok(&format!("score hard {flags} --precision f64 --out exact{run}"));
        let of_pairs = |name: &String| {
            !["models_", "p_adjusted", "resamples"]
                .iter()
                .any(|part| name.contains(part))
        };
        for name in sandbox.bits(&format!("hard{run}")).into_keys().filter(of_pairs) {
            let [plain, hard, exact] =
                ["plain", "hard", "exact"].map(|folder| sandbox.matrix(&format!("{folder}{run}/{name}")));
            assert_within(&hard - &exact, 1e-4, &name);
            // A GPU's bits depend on what else is in the stack.
            if device == Device::Cpu {
                assert_eq!(plain[(0, 2)].to_bits(), hard[(0, 2)].to_bits(), "{name}");
            }
        }
    }
}

#[test]
fn a_large_condensed_matrix_with_a_far_cluster_is_right() {
    let mut layer = noise(16, 1100, 3);
    layer.slice_mut(s![..20, ..]).mapv_inplace(|value| value + 1e7);
    let [single, double] = [Precision::F32, Precision::F64].map(|precision| {
        repsim::condensed::<f64, _>(
            &Kind::Euclidean.into(),
            layer.view(),
            &options(Device::Cpu, precision),
        )
        .unwrap()
    });
    assert_within(
        single
            .iter()
            .zip(&double)
            .map(|(single, double)| single / double - 1.0),
        1e-6,
        "each distance",
    );
}

fn a_matrix_of_a_wide_range_is_right(device: Device) {
    let plain = stored(noise(16, 70, 9));
    let items = [
        plain.clone(),
        with_rows_filled(&plain, &[5], 1e30),
        with_far_rows(&plain, 10, 1e5),
    ];
    let batch = ndarray::stack(Axis(0), &items.each_ref().map(|item| item.view())).unwrap();
    let kernels = |precision| {
        repsim::matrix_batch::<f64, _>(
            &Kind::Gaussian.into(),
            batch.view(),
            None,
            &options(device, precision),
        )
        .unwrap()
    };
    for (precision, tolerance) in [(Precision::F32, 2e-5), (Precision::F16, 4e-3)] {
        assert_within(kernels(precision) - kernels(Precision::F64), tolerance, precision);
    }
    let distances = repsim::matrix::<f64, _>(
        &Kind::Euclidean.into(),
        items[1].view(),
        None,
        &options(device, Precision::F32),
    );
    let expected = reference::matrix::distances(repsim::Metric::Euclidean, plain.view(), plain.view());
    assert_within(
        (distances.unwrap() - expected).slice_move(s![6.., 6..]),
        1e-5,
        "beside a fill value",
    );
}
