//! Under a shuffle, ties between neighbours go to the lower new index, and no layer is searched again for that.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Permutations, Precision};
use repsim_cpu::reference;
use repsim_engine::{Request, shuffled_order};

use crate::support::*;

on_every_device!(ties_of_any_size_go_to_the_lower_shuffled_index);

/// Noise in which `copies` rows, spread over the layer, are equal.
fn with_one_repeated_row(samples: usize, copies: usize) -> Array2<f64> {
    let step = samples / copies;
    let source_of = |row: usize| if row.is_multiple_of(step) { 0 } else { row };
    noise(2, samples, 6).select(Axis(0), &Vec::from_iter((0..samples).map(source_of)))
}

/// One-hot rows in classes of three, and in one class of all that remain. A row of a small class has two equal rows, and
/// then a tie of all others.
fn uneven_classes(samples: usize) -> Array2<f64> {
    Array2::from_shape_fn((samples, 41), |(i, j)| f64::from((i / 3).min(40) == j))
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
    // One massive column makes f32 lose the order of the distances, so the layer is promoted to f64.
    let mut promoted = repeating(&dense, 5);
    promoted.column_mut(0).mapv_inplace(|value| 1e7 * value.signum());

    for (name, y) in [
        ("rows in pairs", repeating(&dense, 100)),
        ("rows in forties", repeating(&dense, 5)),
        ("one repeated row", with_one_repeated_row(samples, 40)),
        ("uneven classes", uneven_classes(samples)),
        ("a promoted layer", promoted),
    ] {
        assert_shuffles_like_reference(device, name, &y);
    }
}

/// How many rows are read to score one layer with itself, with some shuffles or none.
fn rows_read(layer: &Array2<f64>, measures: &[Measure], shuffles: Option<usize>) -> usize {
    let request = Request {
        permutations: shuffles.map(|count| Permutations::new(count).seed(1)),
        ..Request::new(measures, Precision::F32)
    };
    count_rows_read(vec![layer.clone()], request)
}

#[test]
fn shuffles_of_small_ties_take_no_distances() {
    let layer = repeating(&noise(1, 400, 6), 100).select(Axis(0), &shuffled_order(1, 0, 400));
    let measures = neighbour_measures();
    assert_eq!(
        rows_read(&layer, &measures, Some(19)),
        rows_read(&layer, &measures, Some(1))
    );
}

#[test]
fn a_shuffle_of_large_ties_takes_a_small_part_of_a_search() {
    let samples = 3000;
    let two_classes = repeating(&noise(1, samples, 6), 2).select(Axis(0), &shuffled_order(1, 0, samples));
    for layer in [with_one_repeated_row(samples, 60), two_classes] {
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
    sandbox.write("zoo/net/layer.1.npy", npy(repeating(&noise(2, 200, 6), 5).view()));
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
