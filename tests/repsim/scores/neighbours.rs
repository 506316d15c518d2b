//! The measures that compare nearest neighbours, which share the search of `mutual-knn`.

use repsim::{Device, Measure, Permutations, Precision};
use repsim_cpu::reference;

use crate::support::*;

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
    let names = [&["mutual-knn"], &RIDGE_NEIGHBOUR_AND_SHAPE_MEASURES[1..6]].concat();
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
