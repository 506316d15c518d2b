//! Equal distances tie exactly, and distances that differ only slightly do not.

use ndarray::{Array2, Axis, array};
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
    let layers = related(6, 150, &[30, 45]);
    let repeat = |layer: &Array2<f64>, period: usize| {
        single(&layer.select(Axis(0), &Vec::from_iter((0..150).map(|row| row % period))))
    };
    assert_like_reference(
        device,
        Measure::all(),
        &repeat(&layers[0], 40),
        &repeat(&layers[1], 100),
    );
}

fn orthogonal_rows_tie_and_tiny_cosines_do_not(device: Device) {
    let x = array![
        [1, 1, 0, 0, 0, 0],
        [0, 0, 1, 2, 0, 0],
        [0, 0, 0, 0, 1, 3],
        [1, 2, 0, 0, 0, 0]
    ]
    .mapv(f64::from);
    let y = array![[1.0, 0.0], [1.0, 2.0], [-1.0, 3.0], [4.0, 1.0]];
    // Two rows share only their last column, so their cosine is about 2 to the minus sum of their powers.
    let powers = [2, 3, 5, 9, 26, 40];
    let sharp = Array2::from_shape_fn((6, 7), |(i, j)| {
        if j == 6 {
            0.5f64.powi(powers[i])
        } else {
            f64::from(i == j)
        }
    });
    let sums = Array2::from_shape_fn((6, 6), |(i, j)| {
        if i == j {
            0.0
        } else {
            f64::from(powers[i] + powers[j])
        }
    });
    for precision in [Precision::F32, Precision::F64] {
        let options = options(device, precision);
        assert_within(
            [compare(&x, &y, Measure::RSA, &options) - (3f64 / 7.0).sqrt()],
            1e-6,
            "sparse codes",
        );
        let found = compare_as_read(against_rdms(), sharp.view(), sums.view(), Measure::RSA, &options).value;
        assert_within([found - 1.0], 1e-6, "probabilities");
        for measure in Measure::all().filter(|measure| measure.to_string().ends_with("spearman")) {
            let score = repsim::compare(
                Array2::<f32>::eye(30).view(),
                noise(1, 30, 4).view(),
                measure,
                &options,
            );
            assert_eq!(
                score.unwrap().undefined,
                Some(Undefined::ConstantRdm),
                "{measure}"
            );
        }
    }
    assert_within(
        [repsim_cpu::reference::score(Measure::RSA, x.view(), y.view()) - (3f64 / 7.0).sqrt()],
        1e-12,
        "the reference",
    );
}
