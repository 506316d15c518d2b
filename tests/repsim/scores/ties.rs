//! Equal distances tie exactly, and distances that differ only slightly do not.

use ndarray::{Array2, array};
use repsim::{Device, Measure, Precision, Undefined};

use crate::support::*;

on_every_device!(
    integers_keep_their_ties,
    duplicate_rows_tie_exactly,
    orthogonal_rows_tie_and_tiny_cosines_do_not
);

fn integers_keep_their_ties(device: Device) {
    let one_hot = |step: usize| Array2::from_shape_fn((130, 7), |(i, j)| f32::from(i / step % 7 == j));
    let counts = single(&(noise(5, 130, 4) + 1000.0).round());
    for (x, y) in [(one_hot(1), one_hot(3)), (one_hot(2), counts)] {
        assert_like_reference(device, EUCLIDEAN, &x, &y);
    }
}

fn duplicate_rows_tie_exactly(device: Device) {
    let [x, y] = related(6, 150, &[30, 45]).try_into().unwrap();
    let x = single(&repeating(&x, 40));
    let y = single(&repeating(&y, 100));
    assert_like_reference(device, Measure::all(), &x, &y);
}

/// Six rows whose cosines are tiny and all differ, and an RDM in the same order.
fn rows_with_tiny_cosines() -> (Array2<f64>, Array2<f64>) {
    // Two rows share only their last column, so their cosine is about 2 to the minus sum of their powers.
    let powers = [2, 3, 5, 9, 26, 40];
    let rows = Array2::from_shape_fn((6, 7), |(i, j)| {
        if j == 6 {
            0.5f64.powi(powers[i])
        } else {
            f64::from(i == j)
        }
    });
    let sums_of_powers = Array2::from_shape_fn((6, 6), |(i, j)| {
        if i == j {
            0.0
        } else {
            f64::from(powers[i] + powers[j])
        }
    });
    (rows, sums_of_powers)
}

fn orthogonal_rows_tie_and_tiny_cosines_do_not(device: Device) {
    // Five of the six pairs of these sparse codes are orthogonal, and must tie.
    let sparse = array![
        [1, 1, 0, 0, 0, 0],
        [0, 0, 1, 2, 0, 0],
        [0, 0, 0, 0, 1, 3],
        [1, 2, 0, 0, 0, 0]
    ]
    .mapv(f64::from);
    let dense = array![[1.0, 0.0], [1.0, 2.0], [-1.0, 3.0], [4.0, 1.0]];
    let score_with_ties = (3f64 / 7.0).sqrt();
    let reference_score = repsim_cpu::reference::score(Measure::RSA, sparse.view(), dense.view());
    assert_within([reference_score - score_with_ties], 1e-12, "the reference");

    let (probabilities, rdm) = rows_with_tiny_cosines();
    let one_hot = Array2::<f32>::eye(30);
    for precision in [Precision::F32, Precision::F64] {
        let options = options(device, precision);
        let score = compare(&sparse, &dense, Measure::RSA, &options);
        assert_within([score - score_with_ties], 1e-6, "sparse codes");

        let score = compare_as_read(
            against_rdms(),
            probabilities.view(),
            rdm.view(),
            Measure::RSA,
            &options,
        );
        assert_within([score.value - 1.0], 1e-6, "probabilities");

        // All pairs of one-hot rows tie, under every metric.
        for measure in Measure::all().filter(|measure| measure.to_string().ends_with("spearman")) {
            let score = repsim::compare(one_hot.view(), noise(1, 30, 4).view(), measure, &options).unwrap();
            assert_eq!(score.undefined, Some(Undefined::ConstantRdm), "{measure}");
        }
    }
}
