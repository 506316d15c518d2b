//! Whichever solver is built, each decomposition gives back its matrix.

use ndarray::{Array1, Array2};
use repsim_linalg::*;

#[track_caller]
fn assert_same(found: &Array2<f64>, expected: &Array2<f64>) {
    assert_eq!(found.dim(), expected.dim());
    assert!(
        (found - expected).iter().all(|gap| gap.abs() < 1e-11),
        "{found} is not {expected}"
    );
}

#[test]
fn decompositions_give_back_their_matrices() {
    for (rows, cols) in [(1, 1), (5, 1), (1, 4), (6, 6), (40, 9), (7, 30)] {
        // A transposed view has the strides that LAPACK is fussy about.
        let stored = Array2::from_shape_fn((cols, rows), |(j, i)| {
            ((1 + i * i + 7 * j * j + 3 * i * j) as f64).sin()
        });
        let x = stored.t();
        let rank = rows.min(cols);
        let gram = x.dot(&x.t());

        let (values, vectors) = eigen(gram.view()).unwrap();
        assert!(values.is_sorted());
        let lower_triangle: Vec<f64> = gram
            .indexed_iter()
            .map(|((i, j), &entry)| if j <= i { entry } else { 0.0 })
            .collect();
        let alone = eigenvalues(&lower_triangle, rows).unwrap();
        assert_eq!(alone.len(), rows);
        assert!(alone.iter().zip(&values).all(|(a, b)| (a - b).abs() < 1e-11));
        assert_same(&(&vectors * &Array1::from(values)).dot(&vectors.t()), &gram);
        let factor = gram_factor(gram.view()).unwrap();
        assert!(factor.is_standard_layout());
        assert_same(&factor.dot(&factor.t()), &gram);

        let values = singular_values(x).unwrap();
        assert!(
            values.len() == rank
                && (values.iter().map(|value| value * value).sum::<f64>() - x.pow2().sum()).abs() < 1e-11
        );
        let nuclear = nuclear_norm(&Vec::from_iter(x.iter().copied()), cols).unwrap();
        assert!((nuclear - values.iter().sum::<f64>()).abs() < 1e-11);

        if rows == cols {
            let rotation = unitary_factor(x).unwrap();
            assert_same(&rotation.t().dot(&rotation), &Array2::eye(rows));
            assert!(((&rotation * &x).sum() - nuclear).abs() < 1e-11);
        }
    }
}
