//! `ridge`: its targets, its folds and its memory.

use ndarray::{Array1, Array2, Axis, concatenate, s};
use repsim::{Device, Folds, Measure, Permutations, Precision};
use repsim_cpu::reference;
use repsim_cpu::reference::Pair;

use crate::support::*;

on_every_device!(
    each_target_has_the_score_of_the_reference,
    massive_columns_leave_the_others_their_say
);

fn each_target_has_the_score_of_the_reference(device: Device) {
    let sandbox = Sandbox::new();
    let mut layers = related(1, 60, &[7, 90, 3, 6, 4]);
    let groups = Vec::from_iter((0..60).map(|row| [0, 1, 1, 2, 2, 2][row / 10]));
    // A predictor that varies in other columns in the first fold than in the rest, so that its predictions there are constant.
    layers[2].slice_mut(s![10.., 0]).fill(0.3);
    layers[2].slice_mut(s![..10, 1..]).fill(0.3);
    // Targets that are constant everywhere, in one fold, and in all others.
    layers[3].column_mut(0).fill(7.0);
    layers[3].slice_mut(s![..10, 1]).fill(0.1);
    layers[3].slice_mut(s![10.., 2]).fill(0.1);
    layers[4].column_mut(3).mapv_inplace(|value| 1e-30 * value);
    for (at, layer) in layers.iter().enumerate() {
        sandbox.write(
            &format!("{}/{at}.npy", if at < 3 { "zoo" } else { "brain" }),
            npy(layer.view()),
        );
    }
    sandbox.write(
        "runs.txt",
        String::from_iter(groups.iter().map(|group| format!("run {group}\r\n"))),
    );
    sandbox.write(
        "first.txt",
        String::from_iter(groups.iter().map(|&group| format!("{}\n", group == 0))),
    );
    let targets = concatenate![Axis(1), layers[3], layers[4]];
    let designs = [
        ("--folds runs.txt", Some(groups.clone()), None),
        ("--folds runs.txt --independent", None, None),
        (
            "--groups runs.txt --test first.txt",
            Some(groups.clone()),
            Some(0),
        ),
        ("--test first.txt", None, Some(0)),
    ];
    // The last predictor's penalties all but tie, and only f64 tells them apart.
    let runs = designs
        .iter()
        .flat_map(|design| [(design, "f32", 2), (design, "f64", 3)]);
    for (out, ((design, left_out, test_fold), precision, predictors)) in runs.enumerate() {
        sandbox.ok(&format!(
            "score zoo --against brain -m ridge {design} --per-target --precision {precision} --device {device} --out {out}"
        ));
        let found = sandbox.matrix(&format!("{out}/ridge.targets.npy"));
        let means = sandbox.matrix(&format!("{out}/ridge.npy"));
        assert_eq!(found.dim(), (3, 10));
        for (row, x) in layers[..predictors].iter().enumerate() {
            let expected = reference::per_target(&Pair {
                folds: groups.clone(),
                groups: left_out.clone(),
                test_fold: *test_fold,
                ..Pair::new(Measure::Ridge, x.view(), targets.view())
            });
            let what = format!("{design}: {row}");
            assert!(
                found[(row, 0)].is_nan() && expected[0].is_nan() && found[(row, 2)] == 0.0,
                "{what}"
            );
            assert_within((&found.row(row) - &expected).slice_move(s![1..]), 1e-4, &what);
            assert_within(
                [means[(row, 0)] - expected.slice(s![1..6]).mean().unwrap()],
                1e-4,
                &what,
            );
        }
    }
    // A predictor that varies in one fold alone.
    layers[2].slice_mut(s![10.., ..]).fill(0.3);
    sandbox.write("zoo/2.npy", npy(layers[2].view()));
    sandbox
        .run(&format!(
            "score zoo --against brain -m ridge --folds runs.txt --device {device} --out flat"
        ))
        .expect(2, &["2 is the same on all 50 training samples of fold 1"]);
}

#[test]
fn one_training_run_is_cut_into_blocks_for_the_penalty() {
    let layers = related(1, 70, &[30, 6]);
    let runs = Vec::from_iter((0..70).map(|row| row / 40));
    let options = options(Device::Cpu, Precision::F64).folds(Folds::groups(&runs));
    let pair = Pair::new(Measure::Ridge, layers[0].view(), layers[1].view());
    let expected = Pair {
        folds: runs.clone(),
        groups: Some(runs),
        ..pair
    }
    .score();
    assert_within(
        [compare(&layers[0], &layers[1], Measure::Ridge, &options) - expected],
        1e-9,
        "two runs",
    );
}

#[test]
fn unrelated_wide_noise_scores_near_zero_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(noise(1, 100, 2000).view()));
    sandbox.write("y.npy", npy(noise(2, 100, 400).view()));
    let printed = sandbox
        .run("compare x.npy y.npy -m ridge")
        .expect(0, &["warning: ridge: most targets", "end of the grid"])
        .stdout;
    // Its standard deviation is 1/√(100 × 400).
    assert_within([printed[5..].trim().parse::<f64>().unwrap()], 0.02, "noise");
    sandbox.write(
        "y.npy",
        npy((noise(1, 100, 10).dot(&noise(3, 10, 50)) + 3.0 * noise(4, 100, 50)).view()),
    );
    sandbox.write("x.npy", npy(noise(1, 100, 10).view()));
    assert!(!sandbox.ok("compare x.npy y.npy -m ridge").stderr.contains("grid"));
}

#[test]
fn shuffles_of_independent_rows_stay_within_labelled_folds() {
    // Both layers follow the same slow drift from run to run, and nothing else.
    let drift = Array2::from_shape_fn((48, 1), |(row, _)| 5.0 * (row / 12) as f64);
    let x = noise(1, 48, 3) + &drift;
    let y = noise(2, 48, 3) + &drift;
    let chance = |folds: Folds| {
        let options = options(Device::Cpu, Precision::F32)
            .folds(folds)
            .permutations(Permutations::new(39).seed(1));
        let zoo = independent_rows()
            .array("", "x", x.view())
            .against_array("", "y", y.view())
            .open()
            .unwrap();
        let run = repsim::Run::new(&zoo)
            .measures([Measure::Ridge, Measure::Cka])
            .options(options);
        run.score()
            .unwrap()
            .scores(Measure::Cka)
            .unwrap()
            .get(0, 0)
            .unwrap()
            .chance
            .unwrap()
    };
    let free = chance(4.into());
    let grouped = chance(Folds::groups((0..48).map(|row| row / 12)));
    assert!(
        free.p_value == 0.025 && free.mean < 0.2 && grouped.p_value > 0.05 && grouped.mean > 0.9,
        "{free:?} {grouped:?}"
    );
}

#[test]
fn folds_that_do_not_suit_are_refused() {
    let sandbox = Sandbox::with_zoo(12, &[3, 4]);
    let lines = |count: usize, label: fn(usize) -> usize| {
        String::from_iter((0..count).map(|row| format!("{}\n", label(row))))
    };
    sandbox.write("short.txt", lines(11, |row| row % 2));
    sandbox.write("one.txt", lines(12, |_| 1));
    sandbox.write("lone.txt", lines(12, |row| row.min(11) / 11));
    sandbox.write("gap.txt", lines(11, |row| row % 2) + "NaN\n");
    for (flags, words) in [
        ("", &["12 samples are too few for 5 folds", "--folds 4"][..]),
        ("--folds 1", &["--folds is 1"]),
        ("--folds short.txt", &["short.txt", "11 labels for 12 samples"]),
        ("--folds gap.txt", &["gap.txt", "label 12 of --folds is missing"]),
        ("--folds one.txt", &["one.txt", "one group"]),
        ("--folds lone.txt", &["lone.txt", "label 12 has 1 sample"]),
        ("--folds absent.txt", &["absent.txt"]),
        ("--folds 2 --per-target", &["--against"]),
        ("--folds 2 --bootstrap 10", &["ridge has no intervals"]),
    ] {
        sandbox
            .run(&format!("score zoo -m ridge {flags} --out out"))
            .expect(2, words);
    }
    sandbox.write(
        "groups.npy",
        npy(Array1::from_shape_fn(12, |row| (row % 3) as f32).view()),
    );
    sandbox.ok("score zoo -m ridge --folds groups.npy --independent --out file");
    sandbox.ok("score zoo -m ridge --folds 3 --out count");
    assert_eq!(sandbox.bits("file"), sandbox.bits("count"));
}

#[test]
#[cfg(target_os = "linux")]
fn many_targets_stay_within_the_budget() {
    let sandbox = Sandbox::with_zoo(300, &[20]);
    let block = single(&noise(1, 300, 1000));
    sandbox.write(
        "voxels.npy",
        npy(Array2::from_shape_fn((300, 100_000), |(i, j)| block[(i, j % 1000)]).view()),
    );
    // The targets are 114 MiB as they are stored.
    let peak = sandbox.peak_mib("score zoo --against voxels.npy -m ridge --folds 2 --per-target --memory 120MiB --device cpu --out out");
    let scores = sandbox.matrix("out/ridge.targets.npy");
    assert!(peak <= 120, "{peak} MiB");
    assert_within(
        &scores.slice(s![0, ..1000]) - &scores.slice(s![0, 99_000..]),
        1e-6,
        "equal targets",
    );
}

/// Shrinking a massive column by whole decades leaves the grid where it is, so the reference can take a milder one.
fn massive_columns_leave_the_others_their_say(device: Device) {
    for (samples, width) in [(150, 20), (60, 90)] {
        let [plain, y] = related(3, samples, &[width, 6]).try_into().unwrap();
        let with_columns = |sizes: &[f64]| {
            concatenate![
                Axis(1),
                plain,
                noise(4, samples, sizes.len()) * ndarray::aview1(sizes)
            ]
        };
        let unhindered = reference::score(Measure::Ridge, plain.view(), y.view());
        let cases: [(&[f64], &[f64]); 4] = [
            (&[1e3], &[1e3]),
            (&[1e5], &[1e4]),
            (&[1e20], &[1e4]),
            (&[1e15, 1e8], &[1e5, 1e3]),
        ];
        for (sizes, milder) in cases {
            let found = compare(
                &with_columns(sizes),
                &y,
                Measure::Ridge,
                &options(device, Precision::F32),
            );
            let expected = reference::score(Measure::Ridge, with_columns(milder).view(), y.view());
            assert_within(
                [found - expected],
                1e-4,
                format!("{sizes:?} beside {width} columns"),
            );
            assert!(
                unhindered > 0.4 && found > unhindered - 0.1,
                "{found} for {unhindered}"
            );
        }
    }
}

#[test]
fn longer_grids_give_the_scores_of_scikit_learn() {
    let rows = read_csv("tests/data/ridge.csv");
    assert_eq!(rows.len(), 3);
    for row in rows {
        let [factor, expected] = [1, 3].map(|column| row[column].parse::<f64>().unwrap());
        let [mut x, y] = [0, 2].map(|column| read_layer(&repository(&row[column])));
        x.column_mut(0).mapv_inplace(|value| factor * value);
        for precision in Precision::ALL {
            let options = options(Device::Cpu, precision);
            let found =
                compare_as_read(independent_rows(), x.view(), y.view(), Measure::Ridge, &options).value;
            assert_within(
                [found - expected],
                score_tolerance(Measure::Ridge, precision),
                format!("{row:?} at {precision}"),
            );
        }
    }
}

#[test]
fn a_fill_value_that_drowns_the_other_samples_is_named() {
    let sandbox = Sandbox::with_zoo(60, &[8]);
    for cells in [
        Vec::from_iter((0..8).map(|column| (7, column))),
        vec![(7, 2)],
        vec![(7, 0), (21, 3), (43, 5)],
    ] {
        let mut x = noise(1, 60, 8);
        cells.into_iter().for_each(|cell| x[cell] = 1e20);
        sandbox.write("x.npy", npy(x.view()));
        sandbox
            .run("compare x.npy zoo/net/layer.0.npy -m ridge")
            .expect(2, &["sample 8 of", "fill value"]);
    }
}

#[test]
fn one_large_value_that_f64_can_hold_is_scored() {
    let [mut x, y] = related(3, 100, &[8, 4]).try_into().unwrap();
    x[(7, 2)] = -99_999.0;
    let [single, double] = [Precision::F32, Precision::F64]
        .map(|precision| compare(&x, &y, Measure::Ridge, &options(Device::Cpu, precision)));
    assert_within(
        [single - double],
        score_tolerance(Measure::Ridge, Precision::F32),
        "beside one large value",
    );
}

#[test]
fn a_far_row_keeps_the_tolerance_of_f16() {
    let [mut x, y] = related(3, 150, &[20, 6]).try_into().unwrap();
    x.row_mut(7).fill(1e5);
    let [half, double] = [Precision::F16, Precision::F64]
        .map(|precision| compare(&x, &y, Measure::Ridge, &options(Device::Cpu, precision)));
    assert_within(
        [half - double],
        score_tolerance(Measure::Ridge, Precision::F16),
        "beside a far row",
    );
}
