//! Under a shuffle, ties between neighbours go to the lower new index, and no layer is searched again for that.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Permutations, Precision};
use repsim_cpu::reference;
use repsim_engine::{Request, shuffled_order};

use crate::support::*;

on_every_device!(ties_of_any_size_go_to_the_lower_shuffled_index);

/// One-hot rows in classes of three, and in one class of all that remain. A row of a small class has two equal rows, and
/// then a tie of all others.
fn uneven_classes(samples: usize) -> Array2<f64> {
    Array2::from_shape_fn((samples, 41), |(i, j)| f64::from((i / 3).min(40) == j))
}

/// A layer with one massive column of either sign. At f32 it is promoted to f64.
fn with_massive_column(mut layer: Array2<f64>) -> Array2<f64> {
    layer.column_mut(0).mapv_inplace(|value| 1e6 * value.signum());
    layer
}

/// Asserts that the mean score of three shuffles of `y` is the reference's, in tiles of several sizes.
fn assert_shuffles_like_reference(device: Device, name: &str, y: &Array2<f64>) {
    const SHUFFLES: usize = 3;

    let samples = y.nrows();
    let x = noise(1, samples, 3);
    let measures = neighbour_measures();
    let mut expected_means = vec![0.0; measures.len()];
    for shuffle in 0..SHUFFLES {
        let shuffled_y = y.select(Axis(0), &shuffled_order(1, shuffle, samples));
        for (&measure, mean) in measures.iter().zip(&mut expected_means) {
            *mean += reference::score(measure, x.view(), shuffled_y.view()) / SHUFFLES as f64;
        }
    }

    for (precision, tile, tolerance) in [
        (Precision::F64, 48, 1e-11),
        (Precision::F64, 1024, 1e-11),
        (Precision::F32, 48, 1e-6),
    ] {
        let options = options(device, precision)
            .tile(tile)
            .permutations(Permutations::new(SHUFFLES).seed(1));
        let zoo = independent_rows()
            .array("", "x", x.view())
            .against_array("", "y", y.view());
        let results = score_zoo(zoo, &measures, options);
        for (&measure, expected) in measures.iter().zip(&expected_means) {
            let chance = results
                .scores(measure)
                .unwrap()
                .get(0, 0)
                .unwrap()
                .chance
                .unwrap();
            let case = format!("{measure} of {name} at {precision}, in tiles of {tile}");
            assert_within([chance.mean - expected], tolerance, case);
        }
    }
}

fn ties_of_any_size_go_to_the_lower_shuffled_index(device: Device) {
    let samples = 200;
    let dense = noise(2, samples, 6);
    for (name, y) in [
        ("rows in pairs", repeating(&dense, 100)),
        ("rows in forties", repeating(&dense, 5)),
        ("one repeated row", with_one_repeated_row(samples, 40)),
        ("uneven classes", uneven_classes(samples)),
        (
            "a promoted layer",
            with_massive_column(with_one_repeated_row(samples, 40)),
        ),
    ] {
        assert_shuffles_like_reference(device, name, &y);
    }
}

/// How many rows are read to score one layer with itself, with some shuffles or none.
fn rows_read(layer: &Array2<f64>, measures: &[Measure], shuffles: Option<usize>) -> usize {
    // Rows in a regular order would be refused as dependent.
    let unsorted = shuffled_order(2, 0, layer.nrows());
    let request = Request {
        permutations: shuffles.map(|count| Permutations::new(count).seed(1)),
        ..Request::new(measures, Precision::F32)
    };
    count_rows_read(vec![layer.select(Axis(0), &unsorted)], request)
}

#[test]
fn shuffles_of_small_ties_and_of_copies_take_no_distances() {
    let few_pairs = repeating(&noise(1, 400, 6), 385);
    let two_classes = repeating(&noise(1, 400, 6), 2);
    let measures = neighbour_measures();
    for layer in [few_pairs, two_classes] {
        let read = |shuffles| rows_read(&layer, &measures, Some(shuffles));
        assert_eq!(read(19), read(1));
    }
}

#[test]
fn a_shuffle_of_large_ties_takes_a_small_part_of_a_search() {
    let samples = 2000;
    // A row shares a column with six others, and is orthogonal to the rest.
    let sparse_codes = Array2::from_shape_fn((samples, 1000), |(i, j)| {
        f64::from(j == i % 500 || j == 500 + i / 4)
    });
    for layer in [with_one_repeated_row(samples, 50), sparse_codes] {
        let read = |shuffles| rows_read(&layer, &[Measure::MutualKnn], shuffles);
        let search = read(None);
        let per_shuffle = (read(Some(5)) - read(Some(1))) / 4;
        assert!(
            0 < per_shuffle && per_shuffle < search / 20,
            "{per_shuffle} rows, and {search} for a search"
        );
    }
}

#[test]
fn shuffled_ties_have_the_same_bits_in_any_shards_and_threads() {
    let sandbox = Sandbox::with_zoo(200, &[5]);
    sandbox.write("zoo/net/layer.1.npy", npy(with_one_repeated_row(200, 40).view()));
    sandbox.write("zoo/net/layer.2.npy", npy(uneven_classes(200).view()));
    let flags =
        "zoo -m rank-similarity,cknna --independent --permutations 30 --seed 1 --tile 32 --device cpu";

    sandbox.ok(&format!("score {flags} --threads 1 --out whole"));
    sandbox.ok(&format!("plan {flags} --out sharded"));
    work(&sandbox, "sharded", "prepare", &[1, 0], 2);
    work(&sandbox, "sharded", "score", &[2, 0, 1], 3);
    sandbox.ok("merge sharded");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("sharded"));
}
