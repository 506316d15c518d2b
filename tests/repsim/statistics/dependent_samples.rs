//! `--groups`, `--time-series`, `--independent` and `--test`: the statistics that follow them, and the look at the data.

use ndarray::{Array1, Array2, Axis, s};
use repsim::{Bootstrap, Device, Measure, Metric, Permutations, Precision};
use repsim_core::{Design, Layer};
use repsim_cpu::reference::matrix::distances;
use repsim_engine::{Hardware, Request};
use repsim_parity::dependent::{Sampling, consecutive_groups};
use serde_json::Value;

use crate::support::*;

on_every_device!(
    each_design_gives_the_results_of_the_cpu,
    shards_give_the_bits_of_one_process
);

const WITH_INTERVALS: [Measure; 5] = [
    Measure::Cka,
    Measure::CkaDebiased,
    PEARSON,
    Measure::RSA,
    Measure::Procrustes,
];

const FAMILIES: [Measure; 5] = [
    Measure::CkaDebiased,
    PEARSON,
    Measure::RSA,
    Measure::Procrustes,
    Measure::MutualKnn,
];

/// Flags for each design, in a sandbox [with labels](with_labels).
const DESIGNS: [&str; 4] = [
    "--groups texts.txt",
    "--time-series",
    "--groups runs.txt --time-series",
    "--groups texts.txt --test split.txt",
];

fn write_labels(sandbox: &Sandbox, name: &str, labels: impl IntoIterator<Item: std::fmt::Display>) {
    sandbox.write(name, lines(labels));
}

/// A zoo of 120 samples, as 30 texts, as 3 runs, and with the last 24 as a test set.
fn with_labels(widths: &[usize]) -> Sandbox {
    let sandbox = Sandbox::with_zoo(120, widths);
    write_labels(&sandbox, "texts.txt", (0..120).map(|row| row / 4));
    write_labels(&sandbox, "runs.txt", (0..120).map(|row| row / 40));
    write_labels(
        &sandbox,
        "split.txt",
        (0..120).map(|row| if row < 96 { "train" } else { "test" }),
    );
    sandbox
}

fn with_pair(x: &Array2<f64>, y: &Array2<f64>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(x.view()));
    sandbox.write("y.npy", npy(y.view()));
    sandbox
}

fn ridge(sandbox: &Sandbox, flags: &str) -> f64 {
    let printed = sandbox
        .ok(&format!("compare x.npy y.npy -m ridge --json {flags}"))
        .stdout;
    serde_json::from_str::<Value>(&printed).unwrap()["ridge"]["score"]
        .as_f64()
        .unwrap()
}

#[track_caller]
fn assert_all_within(range: std::ops::RangeInclusive<f64>, shares: Vec<f64>, sampling: &Sampling) {
    assert!(
        shares.iter().all(|share| range.contains(share)),
        "{}: {shares:?}",
        sampling.name
    );
}

#[test]
fn shuffles_keep_their_level_under_each_design() {
    for sampling in Sampling::all() {
        assert_all_within(
            0.0..=0.075,
            sampling.false_findings(&FAMILIES, 300).unwrap(),
            &sampling,
        );
        assert_all_within(0.8..=1.0, sampling.power(&FAMILIES, 40).unwrap(), &sampling);
        let ignored = sampling.ignored();
        assert_all_within(
            0.3..=1.0,
            ignored.false_findings(&FAMILIES, 20).unwrap(),
            &ignored,
        );
    }
}

#[test]
fn shuffles_of_ridge_keep_their_level_under_each_design() {
    let mut with_test_set = Sampling::series("a series with a test set", 160, 0.6);
    with_test_set.design.test = Some((0..160).map(|row| row >= 120).collect());
    // Ridge is slow, so the designs share one budget of trials.
    let designs = Vec::from_iter(Sampling::all().into_iter().chain([with_test_set]));
    let mut false_findings = 0.0;
    for sampling in &designs {
        false_findings += sampling.false_findings(&[Measure::Ridge], 60).unwrap()[0] / designs.len() as f64;
        assert_all_within(
            0.8..=1.0,
            sampling.power(&[Measure::Ridge], 10).unwrap(),
            sampling,
        );
    }
    assert!(false_findings <= 0.075, "{false_findings}");
}

#[test]
fn the_seam_of_a_shift_is_no_finding() {
    let short_runs = Sampling::runs("short runs", &[12; 8], 0.2, 0.8);
    for sampling in [Sampling::series("series", 100, 0.8), short_runs] {
        assert_all_within(
            0.0..=0.075,
            sampling.false_findings_of_wide_layers(&FAMILIES, 40).unwrap(),
            &sampling,
        );
    }
}

#[test]
fn intervals_cover_90_to_99_percent_under_each_design() {
    for sampling in Sampling::all() {
        let coverage = sampling
            .coverage(&WITH_INTERVALS, Bootstrap::new(100), 300)
            .unwrap();
        assert_all_within(0.90..=0.99, coverage, &sampling);
    }
    let ignored = Sampling::grouped("long texts", consecutive_groups([15; 8]), 0.6, 0.0).ignored();
    assert_all_within(
        0.0..=0.8,
        ignored
            .coverage(&WITH_INTERVALS, Bootstrap::jackknife(), 40)
            .unwrap(),
        &ignored,
    );
}

#[test]
fn ridge_finds_nothing_between_unrelated_dependent_samples() {
    let series = Sampling::series("", 600, 0.9);
    let sandbox = with_pair(&series.noise(1, 100), &series.noise(2, 50));
    assert!(ridge(&sandbox, "--independent") > 0.5);
    assert_within([ridge(&sandbox, "--time-series")], 0.08, "series");

    let shown = Vec::from_iter((0..303).map(|row| row % 101));
    let x = noise(1, 101, 200).select(Axis(0), &shown);
    let sandbox = with_pair(
        &x,
        &(noise(2, 101, 50).select(Axis(0), &shown) + noise(3, 303, 50)),
    );
    write_labels(&sandbox, "images.txt", &shown);
    assert!(ridge(&sandbox, "--independent") > 0.4);
    assert_within([ridge(&sandbox, "--groups images.txt")], 0.05, "repeats");
    let words = [
        "202 of the 303 rows of x.npy",
        "--groups",
        "--time-series",
        "--independent",
    ];
    sandbox.run("compare x.npy y.npy -m ridge").expect(2, &words);
    sandbox
        .run("compare x.npy y.npy -m ridge --folds images.txt")
        .expect(2, &["101 folds", "--groups"]);
}

#[test]
fn a_penalty_that_leaves_out_a_story_predicts_new_stories_better() {
    let stories = Sampling::runs("", &[80; 5], 0.0, 0.8);
    // Each row is the sum of its last few, which makes it so like its neighbours that leaving it out alone proves nothing.
    let smooth = |seed, width| {
        let rough = stories.noise(seed, width);
        Array2::from_shape_fn(rough.dim(), |(row, column)| {
            rough.slice(s![row - (row % 80).min(4)..=row, column]).sum()
        })
    };
    let causes = smooth(1, 8);
    let x = causes.dot(&noise(2, 8, 120)) * 0.25 + smooth(3, 120);
    let sandbox = with_pair(&x, &(causes.dot(&noise(4, 8, 40)) * 0.25 + smooth(5, 40)));
    write_labels(&sandbox, "stories.txt", &stories.groups);
    let by_story = ridge(&sandbox, "--folds stories.txt");
    assert!(by_story > ridge(&sandbox, "--folds stories.txt --independent") + 0.03);
    assert_eq!(by_story, ridge(&sandbox, "--groups stories.txt"));
}

#[test]
fn groups_of_one_row_give_the_ridge_of_independent_rows() {
    let layers = related(1, 50, &[6, 5]);
    let sandbox = with_pair(&layers[0], &layers[1]);
    write_labels(&sandbox, "rows.txt", 0..50);
    assert_eq!(ridge(&sandbox, "--groups rows.txt"), ridge(&sandbox, ""));
}

#[test]
fn declaring_independence_changes_no_bit() {
    let sandbox = Sandbox::with_zoo(40, &[6, 45, 9]);
    for (name, asked) in [("sure", "cka,rsa,procrustes --bootstrap 9"), ("ridge", "ridge")] {
        let line = format!("score zoo -m {asked} --permutations 5 --seed 1 --device cpu");
        sandbox.ok(&format!("{line} --out {name}-plain"));
        sandbox.ok(&format!("{line} --independent --out {name}"));
        assert_eq!(sandbox.bits(name), sandbox.bits(&format!("{name}-plain")));
    }
}

/// What each design is scored with. A test set needs `ridge`, which has no intervals.
fn runs_of(design: &str) -> impl Iterator<Item = String> {
    let asked = [
        "ridge,mutual-knn --permutations 2",
        "cka-debiased,rsa,procrustes --bootstrap 5 --permutations 2",
    ];
    let count = if design.contains("--test") { 1 } else { 2 };
    asked
        .into_iter()
        .take(count)
        .map(move |asked| format!("zoo -m {asked} {design} --seed 1 --tile 64"))
}

fn each_design_gives_the_results_of_the_cpu(device: Device) {
    let sandbox = with_labels(&[5, 100]);
    for (index, flags) in DESIGNS.into_iter().flat_map(runs_of).enumerate() {
        sandbox.ok(&format!(
            "score {flags} --device cpu --precision f64 --out exact{index}"
        ));
        sandbox.ok(&format!("score {flags} --device {device} --out found{index}"));
        for name in sandbox.bits(&format!("exact{index}")).into_keys() {
            let [exact, found] =
                ["exact", "found"].map(|run| sandbox.matrix(&format!("{run}{index}/{name}")));
            let differ = exact
                .iter()
                .zip(&found)
                .filter(|(exact, found)| !(exact.is_nan() && found.is_nan()));
            assert_within(
                differ.map(|(exact, found)| found - exact),
                1e-4,
                format!("{flags}: {name}"),
            );
        }
    }
}

fn shards_give_the_bits_of_one_process(device: Device) {
    let sandbox = with_labels(&[5, 30]);
    for (index, flags) in DESIGNS.into_iter().flat_map(runs_of).enumerate() {
        sandbox.ok(&format!("score {flags} --device {device} --out whole{index}"));
        for folder in ["cut", "resumed"] {
            sandbox.ok(&format!("plan {flags} --device {device} --out {folder}{index}"));
            work(&sandbox, &format!("{folder}{index}"), "prepare", &[1, 0], 2);
            work(&sandbox, &format!("{folder}{index}"), "score", &[1], 2);
        }
        work(&sandbox, &format!("cut{index}"), "score", &[0], 2);
        sandbox.ok(&format!("merge cut{index}"));
        sandbox.ok(&format!("score {flags} --device {device} --out resumed{index}"));
        for folder in ["cut", "resumed"] {
            assert_eq!(
                sandbox.bits(&format!("whole{index}")),
                sandbox.bits(&format!("{folder}{index}")),
                "{flags}"
            );
        }
    }
}

#[test]
fn noise_ceilings_of_ridge_follow_the_design() {
    let series = Sampling::series("", 400, 0.85);
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(noise(1, 400, 5).view()));
    (2..5).for_each(|subject| {
        sandbox.write(
            &format!("IT/{subject}.npy"),
            npy(series.noise(subject, 120).view()),
        )
    });
    let line = "score x.npy --against IT --subjects -m ridge";
    sandbox
        .run(&format!("{line} --out stopped"))
        .expect(2, &["neighbouring rows", "--time-series"]);
    let ceiling = |design: &str| {
        sandbox.ok(&format!("{line} --{design} --out {design}"));
        let run: Value = serde_json::from_str(&sandbox.text(&format!("{design}/run.json"))).unwrap();
        run["noise_ceilings"]["ridge"][0][0].as_f64().unwrap()
    };
    assert!(ceiling("independent") > 0.5);
    assert_within([ceiling("time-series")], 0.1, "unrelated subjects");
}

#[test]
fn undeclared_series_stop_every_statistic_before_any_work() {
    let series = Sampling::series("", 300, 0.7);
    let y = series.noise(2, 50);
    let sandbox = with_pair(&series.noise(1, 40), &y);
    sandbox.write(
        "rdm.npy",
        npy(distances(Metric::Euclidean, y.view(), y.view()).view()),
    );
    sandbox.write(
        "similar.npy",
        npy((1.0 - distances(Metric::Correlation, y.view(), y.view())).view()),
    );
    sandbox.write("white.npy", npy(noise(3, 300, 8).view()));
    let words = [
        "neighbouring rows are alike",
        "x",
        "--time-series",
        "--groups",
        "--independent",
    ];
    for line in [
        "compare x.npy y.npy -m ridge",
        "compare x.npy y.npy -m cka --permutations 19",
        "compare x.npy y.npy -m procrustes --interval jackknife",
        "compare x.npy rdm.npy --rdm y -m rsa --bootstrap 9",
        "compare x.npy similar.npy --rdm y --similarity -m rsa --bootstrap 9",
        "score x.npy white.npy y.npy --permutations 19 --out out",
        "plan x.npy white.npy --against y.npy --permutations 19 --out out",
    ] {
        sandbox.run(line).expect(2, &words);
        assert_eq!(sandbox.list("out"), [""; 0], "{line}");
    }
    sandbox.ok("compare x.npy y.npy -m cka");
    sandbox.ok("compare x.npy white.npy -m ridge --permutations 2");
    sandbox.ok("score x.npy y.npy --against white.npy --permutations 2 --out one-side");
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn layers_on_a_gpu_get_the_look_too() {
    use repsim::cuda::cudarc::driver::{CudaContext, DevicePtr};

    let stream = CudaContext::new(0).unwrap().default_stream();
    let score = |values: Array2<f64>, device| {
        let buffer = stream.clone_htod(single(&values).as_slice().unwrap()).unwrap();
        let (address, _guard) = buffer.device_ptr(&stream);
        // SAFETY: the buffer holds 300 × 8 values in the primary context, and outlives the run.
        let layer = || unsafe { repsim::cuda::activations::<f32>(0, address, &[300, 8]) }.unwrap();
        let zoo = repsim::Zoo::builder()
            .array("net", "a", layer())
            .array("net", "b", layer())
            .open()
            .unwrap();
        let options = options(device, Precision::F32).permutations(Permutations::new(2).seed(0));
        repsim::Run::new(&zoo).options(options).score()
    };
    let refusal = score(Sampling::series("", 300, 0.7).noise(1, 8), Device::Cuda).unwrap_err();
    assert!(
        refusal.to_string().contains("neighbouring rows are alike"),
        "{refusal}"
    );
    // Shuffles read the rows back from the GPU.
    let [on_gpu, on_cpu] = [Device::Cuda, Device::Cpu].map(|device| {
        let results = score(noise(1, 300, 8), device).unwrap();
        results
            .scores(results.measures()[0])
            .unwrap()
            .get(0, 1)
            .unwrap()
            .chance
            .unwrap()
            .mean
    });
    assert_within([on_gpu - on_cpu], 1e-5, "the chance level");
}

/// Whether a test against chance of undeclared rows is stopped.
fn is_stopped(layers: &[Array2<f64>]) -> bool {
    let layers = Vec::from_iter(layers.iter().map(|layer| Layer::new(layer.view())));
    let request = Request {
        permutations: Some(Permutations::new(1)),
        ..Request::new(&[Measure::Cka], Precision::F32)
    };
    let hardware = Hardware {
        device: Device::Cpu,
        threads: Some(1),
        memory: Some(1 << 30),
        gpu_memory: None,
    };
    let outcome = repsim_parity::score_under(&Design::default(), &layers, 1, request, &hardware, None);
    outcome
        .inspect_err(|error| assert!(error.to_string().contains("independent"), "{error}"))
        .is_err()
}

#[test]
fn tokens_and_noisy_repeats_are_stopped() {
    let tokens = Sampling::grouped(
        "",
        consecutive_groups((0..400).map(|text| 3 + text % 9)),
        0.4,
        0.0,
    );
    assert!(is_stopped(&[tokens.noise(1, 500), tokens.noise(2, 3)]));
    let images = noise(1, 2500, 8).select(Axis(0), &Vec::from_iter((0..3000).map(|row| row % 2500)));
    assert!(is_stopped(&[noise(2, 3000, 4), images]));
    // Features that hardly change, against a recording that is mostly noise.
    let faint = Sampling::series("", 600, 0.15).noise(2, 200);
    assert!(is_stopped(&[Sampling::series("", 600, 0.95).noise(1, 20), faint]));
}

#[test]
fn independent_rows_are_stopped_in_under_one_of_a_thousand_trials() {
    let kinds: [fn(f64) -> f64; 5] = [
        |z| z,
        |z| (3.0 * z).exp(),
        |z| f64::from(z > 0.0),
        |z| (z - 1.0).max(0.0),
        |z| (2.0 * z).round(),
    ];
    let stopped = (0..3000u64).filter(|&seed| {
        let samples = [4, 7, 12, 20, 40, 90][seed as usize % 6];
        let width = [1, 1, 2, 3, 6, 10, 50][seed as usize % 7];
        // With one layer on both sides, one fluke is enough.
        let layer = noise(seed, samples, width).mapv(kinds[seed as usize % 5]);
        is_stopped(&[layer.clone(), layer])
    });
    let stopped = Vec::from_iter(stopped);
    assert!(stopped.len() < 3, "{stopped:?}");
}

#[test]
fn the_example_zoo_and_models_of_categories_are_not_stopped() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "score {:?} -m cka --permutations 1 --out zoo",
        repository("examples/zoo")
    ));
    let category = |row: usize| row / 20;
    let model = Array2::from_shape_fn((80, 80), |(i, j)| f64::from(category(i) != category(j)));
    let sorted = Sampling::grouped("", (0..80).map(category).collect(), 0.5, 0.0).noise(1, 30);
    sandbox.write("model.npy", npy(model.view()));
    sandbox.write("sorted.npy", npy(sorted.view()));
    sandbox.ok("compare sorted.npy model.npy --rdm y -m rsa --permutations 1");
}

#[test]
fn designs_that_do_not_suit_are_refused() {
    let sandbox = with_labels(&[4, 3]);
    let labelled = |name: &str, label: fn(usize) -> usize| write_labels(&sandbox, name, (0..120).map(label));
    labelled("one.txt", |_| 0);
    labelled("turns.txt", |row| row % 3);
    labelled("unequal.txt", |row| row.isqrt());
    labelled("dominant.txt", |row| row.saturating_sub(99));
    labelled("fifths.txt", |row| usize::from(row % 5 == 0));
    labelled("last.txt", |row| usize::from(row >= 118));
    for (flags, words) in [
        (
            "-m cka --groups texts.txt --independent",
            &["--groups", "--independent"][..],
        ),
        (
            "-m cka --time-series --independent",
            &["--time-series", "--independent"],
        ),
        ("-m cka --groups one.txt", &["one group", "--time-series"]),
        (
            "-m cka --groups turns.txt --time-series",
            &["between samples 1 and 4"],
        ),
        ("-m cka --test split.txt", &["--test", "-m ridge"]),
        ("-m ridge --test last.txt", &["marks 2 of 120"]),
        (
            "-m ridge --test split.txt --groups runs.txt",
            &["samples 81 and 97", "whole groups"],
        ),
        ("-m ridge --test split.txt --folds 3", &["leave out --folds"]),
        ("-m ridge --test fifths.txt --time-series", &["24 stretches"]),
        ("-m ridge --folds split.txt", &["split.txt", "--test"]),
        ("-m ridge --folds texts.txt", &["30 folds", "--groups"]),
        (
            "-m ridge --folds turns.txt --groups runs.txt",
            &["samples 1 and 2", "different folds"],
        ),
        ("-m ridge --groups texts.txt --folds 0", &["--folds is 0"]),
        ("-m ridge --groups last.txt", &["with 2 samples"]),
        (
            "-m cka --groups runs.txt --permutations 99",
            &["reach 0.05", "6 orders", "--time-series"],
        ),
        ("-m ridge --folds unequal.txt --permutations 99", &["1 sample"]),
        (
            "-m cka --groups unequal.txt --permutations 99",
            &["reach 0.05", "1 order"],
        ),
        (
            "-m ridge --folds runs.txt --permutations 99",
            &["reach 0.05", "--independent"],
        ),
        (
            "-m cka --groups dominant.txt --bootstrap 99",
            &["21 that count as 1.4"],
        ),
        (
            "-m cka --time-series --bootstrap 99 --interval percentile",
            &["--interval jackknife"],
        ),
    ] {
        sandbox
            .run(&format!("score zoo {flags} --out out"))
            .expect(2, words);
    }
    sandbox.ok("score zoo -m ridge --groups one.txt --time-series --test split.txt --out one-run");
}

#[test]
fn intervals_refuse_a_series_that_drifts() {
    let walk = Sampling::series("", 200, 0.995);
    let sandbox = with_pair(&walk.noise(1, 10), &walk.noise(2, 10));
    sandbox
        .run("compare x.npy y.npy --time-series --bootstrap 99")
        .expect(2, &["change so slowly", "--permutations"]);
    sandbox.ok("compare x.npy y.npy --time-series --permutations 19");
}

#[test]
fn ridge_refuses_blocks_that_are_short_for_their_series() {
    let slow = Sampling::series("", 200, 0.9);
    let sandbox = with_pair(&slow.noise(1, 300), &slow.noise(2, 80));
    sandbox
        .run("compare x.npy y.npy -m ridge --time-series")
        .expect(2, &["change so slowly", "fewer --folds"]);
    assert_within([ridge(&sandbox, "--time-series --folds 2")], 0.12, "two blocks");
    sandbox.write("x.npy", npy(slow.noise(1, 4).view()));
    assert_within([ridge(&sandbox, "--time-series")], 0.1, "a narrow predictor");
}

#[test]
fn an_interval_alone_warns_that_chance_is_above_zero() {
    let sandbox = with_labels(&[4, 3]);
    let line = "compare zoo/net/layer.0.npy zoo/net/layer.1.npy --groups texts.txt --bootstrap 9";
    sandbox
        .run(line)
        .expect(0, &["warning", "above 0 under cka-debiased"]);
    assert!(
        !sandbox
            .ok(&format!("{line} --permutations 9"))
            .stderr
            .contains("warning")
    );
}

#[test]
fn a_predictor_that_is_constant_in_a_fold_is_an_error() {
    let mut x = noise(1, 60, 4);
    x.slice_mut(s![20..40, ..]).assign(&Array1::linspace(1.0, 2.0, 4));
    let sandbox = with_pair(&x, &noise(2, 60, 3));
    let words = ["x.npy is the same on all 20 held-out samples of fold 2"];
    sandbox
        .run("compare x.npy y.npy -m ridge --time-series --folds 3")
        .expect(2, &words);
    sandbox.ok("compare y.npy x.npy -m ridge --time-series --folds 3");
}

#[test]
fn the_methods_paragraph_states_the_design() {
    let sandbox = with_labels(&[4, 3]);
    let expected = [
        "Its 5 folds kept each group whole, and its penalties were chosen by leaving out one group",
        "a jackknife of 20 deletions of whole groups",
        "2 circular shifts of the time series",
        "a jackknife over 10 blocks of consecutive stimuli",
        "Its 3 folds kept each group whole",
        "The stimuli formed 3 time series",
        "a fixed test set of 24 stimuli",
    ];
    for (index, (flags, words)) in DESIGNS.into_iter().flat_map(runs_of).zip(expected).enumerate() {
        sandbox.ok(&format!("score {flags} --out out{index}"));
        sandbox.ok(&format!("report out{index}"));
        assert!(
            sandbox.text(&format!("out{index}/report.html")).contains(words),
            "{flags}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn large_and_small_groups_stay_within_the_budget() {
    let sandbox = Sandbox::with_zoo(20_000, &[24, 6]);
    write_labels(&sandbox, "texts.txt", (0..20_000).map(|row| row / 5));
    // One block of 4,000 rows squared would take 122 MiB.
    for (name, design) in [("blocks", "--time-series"), ("texts", "--groups texts.txt")] {
        let line =
            format!("score zoo/net/layer.0.npy --against zoo/net/layer.1.npy -m ridge {design} --out {name}");
        let peak = sandbox.peak_mib(&format!("{line} --memory 100MiB --device cpu"));
        assert!(peak <= 100, "{name}: {peak} MiB");
    }
}
