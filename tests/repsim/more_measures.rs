//! `ridge`, `soft-match`, `angular-shape`, and the measures that share the search of `mutual-knn`.

use repsim::{Device, Measure, Permutations, Precision, Results, Rule};
use repsim_cpu::reference;

use crate::harness::*;
use crate::shards::work;

on_every_device!(
    they_have_the_published_scores,
    shards_give_the_bits_of_one_process
);

pub const NAMES: [&str; 8] = [
    "ridge",
    "jaccard-knn",
    "rank-similarity",
    "second-order-cosine",
    "cycle-knn",
    "cknna",
    "soft-match",
    "angular-shape",
];

fn they_have_the_published_scores(device: Device) {
    let sandbox = Sandbox::new();
    let zoo = repository("examples/zoo");
    let rows = Vec::from_iter(
        csv::Reader::from_path(repository("tests/data/more-scores.csv"))
            .unwrap()
            .into_records()
            .map(Result::unwrap),
    );
    assert_eq!(rows.len(), 60);
    // The emulator is slow, so there it gets one precision.
    for precision in Precision::ALL
        .into_iter()
        .filter(|&own| device == Device::Cpu || own == Precision::F32)
    {
        let layers = "--layers layer.6 --layers 'all*/layer.1'";
        sandbox.ok(&format!(
            "score {zoo:?} {layers} -m {} --device {device} --precision {precision} --out {precision}",
            NAMES.join(",")
        ));
        let export = sandbox.ok(&format!("export {precision}")).stdout;
        assert_eq!(export.lines().count(), 1 + rows.len());
        for row in &rows {
            let start = Vec::from_iter(row.iter().take(5)).join(",") + ",";
            let found = export
                .lines()
                .find_map(|line| line.strip_prefix(&start))
                .unwrap()
                .trim_end_matches(',');
            let tolerance = match &row[0] {
                // These angles are far from 0, where the error is about that of the cosine.
                "angular-shape" => 2.0 * score_tolerance(Measure::Procrustes, precision),
                // platonic-rep adds 1e-6 to its divisor.
                "cknna" => score_tolerance(Measure::Cknna, precision).max(5e-5),
                name => score_tolerance(name.parse().unwrap(), precision).max(1e-7),
            };
            assert_within(
                [found.parse::<f64>().unwrap() - row[5].parse::<f64>().unwrap()],
                tolerance,
                format!("{row:?} at {precision}"),
            );
        }
    }
}

fn shards_give_the_bits_of_one_process(device: Device) {
    let sandbox = Sandbox::with_zoo(50, &[6, 45, 9]);
    let flags = format!(
        "zoo -m {} --permutations 2 --seed 1 --tile 32 --device {device}",
        NAMES.join(",")
    );
    sandbox.ok(&format!("score {flags} --out whole"));
    sandbox.ok(&format!("plan {flags} --out cut"));
    work(&sandbox, "cut", "prepare", &[2, 0, 1], 3);
    work(&sandbox, "cut", "score", &[1, 2, 0], 3);
    sandbox.ok("merge cut");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));
}

#[test]
fn a_folder_gains_them_with_their_own_options() {
    let sandbox = Sandbox::with_zoo(50, &[6, 45, 9]);
    let flags = format!(
        "zoo --against zoo -m cka,{} --neighbors 4 --folds 3 --per-target --device cpu",
        NAMES.join(",")
    );
    sandbox.ok("score zoo --against zoo --layers 'layer.[02]' -m cka --out grown");
    sandbox.ok(&format!(
        "score {flags} --layers 'layer.[02]' --out grown --extend"
    ));
    sandbox.ok(&format!("score {flags} --out grown --extend"));
    sandbox.ok(&format!("score {flags} --out fresh"));
    assert_eq!(sandbox.list("grown"), sandbox.list("fresh"));
    for name in sandbox.bits("fresh").into_keys() {
        assert_within(
            sandbox.matrix(&format!("fresh/{name}")) - sandbox.matrix(&format!("grown/{name}")),
            1e-6,
            name,
        );
    }
}

#[test]
fn tall_layers_take_their_distances_from_their_rows() {
    let layers = related(3, 2100, &[5, 7]);
    let measure = Measure::SecondOrderCosine;
    let expected = reference::score(measure, layers[0].view(), layers[1].view());
    for precision in Precision::ALL {
        let found = compare(&layers[0], &layers[1], measure, &options(Device::Cpu, precision));
        assert_within([found - expected], score_tolerance(measure, precision), precision);
    }
}

#[test]
fn neighbours_of_many_layers_give_the_scores_of_each_pair_alone() {
    // More layers than one block has on either side, and no multiple of its lanes.
    let sandbox = Sandbox::with_zoo(16, &[4; 101]);
    let layers = Vec::from_iter((0..101).map(|at| sandbox.matrix(&format!("zoo/net/layer.{at}.npy"))));
    for (at, layer) in layers[..11].iter().enumerate() {
        sandbox.write(&format!("few/layer.{at}.npy"), npy(layer.view()));
    }
    let names = [&["mutual-knn"], &NAMES[1..6]].concat();
    let flags = format!(
        "-m {} --neighbors 5 --precision f64 --device cpu",
        names.join(",")
    );
    for (out, against) in [("all", ""), ("against", "--against few")] {
        sandbox.ok(&format!("score zoo {against} {flags} --out {out}"));
        for name in &names {
            let scores = sandbox.matrix(&format!("{out}/{name}.npy"));
            // `cknna` is not quite symmetric, so its lower half is a copy.
            for ((a, b), &found) in scores
                .indexed_iter()
                .filter(|((a, b), _)| out == "against" || a <= b)
            {
                let pair = reference::Pair::new(name.parse().unwrap(), layers[a].view(), layers[b].view());
                let expected = reference::Pair { neighbors: 5, ..pair }.score();
                assert_within([found - expected], 1e-11, format!("{out}: {name} of {a} and {b}"));
            }
        }
    }
}

#[test]
fn a_lower_angle_is_closer() {
    let sandbox = Sandbox::new();
    let x = noise(1, 40, 5);
    for (name, blur) in [("a/0", 0.0), ("far/0", 3.0), ("near/0", 2.0), ("near/1", 0.2)] {
        sandbox.write(
            &format!("zoo/{name}.npy"),
            npy((&x + blur * noise(2, 40, 5)).view()),
        );
    }
    sandbox.ok("score zoo -m angular-shape --permutations 19 --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    let angles = sandbox.matrix("out/angular-shape.npy");
    assert!(angles[(0, 3)] < angles[(0, 2)] && angles[(0, 0)] == 0.0);
    assert_eq!(
        results.summary(Measure::AngularShape, Rule::Best).unwrap().values[(0, 2)],
        angles[(0, 3)]
    );
    assert_eq!(sandbox.matrix("out/angular-shape.p_adjusted.npy")[(0, 3)], 0.05);
    let first = results
        .rank_against(Measure::AngularShape, repsim::By::Model, "a")
        .unwrap()
        .models
        .remove(0);
    assert_eq!((&*first.model, first.layer.as_deref()), ("near", Some("1")));
}

#[test]
fn tied_neighbours_are_put_in_the_order_of_the_shuffled_samples() {
    // Each sample has two copies, which tie as its first two neighbours, and no list is cut in a tie.
    let x = noise(1, 30, 4);
    let y = noise(2, 10, 4).select(ndarray::Axis(0), &Vec::from_iter((0..30).map(|row| row % 10)));
    let options = options(Device::Cpu, Precision::F64)
        .neighbors(5)
        .permutations(Permutations::new(5).seed(1));
    let found = compare_as_read(
        independent_rows(),
        x.view(),
        y.view(),
        Measure::RankSimilarity,
        &options,
    )
    .chance
    .unwrap()
    .mean;
    let shuffled = |index| {
        let y = y.select(ndarray::Axis(0), &repsim_engine::shuffled_order(1, index, 30));
        reference::Pair {
            neighbors: 5,
            ..reference::Pair::new(Measure::RankSimilarity, x.view(), y.view())
        }
        .score()
    };
    assert_within([found - (0..5).map(shuffled).sum::<f64>() / 5.0], 1e-12, "chance");
}
