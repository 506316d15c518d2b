//! The measures that compare nearest neighbours, which share the search of `mutual-knn`.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Permutations, Precision};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;

use crate::support::*;

fn reference_with_five_neighbours(measure: Measure, x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    let mut pair = reference::Pair::new(measure, x.view(), y.view());
    pair.neighbors = 5;
    pair.score()
}

#[test]
fn tall_layers_take_their_distances_from_their_rows() {
    let [x, y] = related(3, 2100, &[5, 7]).try_into().unwrap();
    let measure = Measure::SecondOrderCosine;
    let expected = reference::score(measure, x.view(), y.view());
    for precision in Precision::ALL {
        let score = compare(&x, &y, measure, &options(Device::Cpu, precision));
        assert_within([score - expected], score_tolerance(measure, precision), precision);
    }
}

#[test]
fn neighbours_of_many_layers_give_the_scores_of_each_pair_alone() {
    // 101 and 11 layers are more than one block has on either side, and no multiple of a block's lanes.
    let sandbox = Sandbox::with_zoo(16, &[4; 101]);
    let layers = Vec::from_iter((0..101).map(|index| sandbox.matrix(&format!("zoo/net/layer.{index}.npy"))));
    for (index, layer) in layers[..11].iter().enumerate() {
        sandbox.write(&format!("few/layer.{index}.npy"), npy(layer.view()));
    }
    let names = [
        "mutual-knn",
        "jaccard-knn",
        "rank-similarity",
        "second-order-cosine",
        "cycle-knn",
        "cknna",
    ];
    let flags = format!(
        "-m {} --neighbors 5 --precision f64 --device cpu",
        names.join(",")
    );

    for (out, against) in [("all", ""), ("against", "--against few")] {
        sandbox.ok(&format!("score zoo {against} {flags} --out {out}"));
        for name in names {
            let measure = name.parse().unwrap();
            let scores = sandbox.matrix(&format!("{out}/{name}.npy"));
            for ((a, b), &score) in scores.indexed_iter() {
                // The lower half of a square matrix is left out: it is a copy, and `cknna` is not quite symmetric.
                if out == "all" && a > b {
                    continue;
                }
                let expected = reference_with_five_neighbours(measure, &layers[a], &layers[b]);
                assert_within([score - expected], 1e-11, format!("{out}: {name} of {a} and {b}"));
            }
        }
    }
}

#[test]
fn tied_neighbours_are_put_in_the_order_of_the_shuffled_samples() {
    // Each sample of y has two copies, which tie as its first two neighbours. The next three neighbours tie too, so a
    // list of five ends between two ties.
    let x = noise(1, 30, 4);
    let y = noise(2, 10, 4).select(Axis(0), &Vec::from_iter((0..30).map(|row| row % 10)));
    let measure = Measure::RankSimilarity;
    let options = options(Device::Cpu, Precision::F64)
        .neighbors(5)
        .permutations(Permutations::new(5).seed(1));
    let score = compare_as_read(independent_rows(), x.view(), y.view(), measure, &options);

    let mut sum_of_shuffles = 0.0;
    for shuffle in 0..5 {
        let shuffled_y = y.select(Axis(0), &shuffled_order(1, shuffle, 30));
        sum_of_shuffles += reference_with_five_neighbours(measure, &x, &shuffled_y);
    }
    assert_within(
        [score.chance.unwrap().mean - sum_of_shuffles / 5.0],
        1e-12,
        "chance",
    );
}
