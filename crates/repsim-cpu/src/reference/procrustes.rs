//! The orthogonal Procrustes similarity.

use ndarray::{Array2, ArrayView2};

use super::basics::centre_columns;
use super::{Pair, svd};

/// The similarity of layers that are centred, and scaled to norm 1.
pub fn score(pair: &Pair) -> f64 {
    let [x, y] = pair.chosen_rows();
    let center = true;
    let scale = true;
    procrustes(x.view(), y.view(), center, scale)
}

/// 2‖XᵀY‖_* / (‖X‖² + ‖Y‖²), for the layers X and Y. ‖·‖ is the Frobenius norm, and ‖·‖_* the sum of the singular
/// values.
pub fn procrustes(x: ArrayView2<f64>, y: ArrayView2<f64>, center: bool, scale: bool) -> f64 {
    let x = prepare(x, center, scale);
    let y = prepare(y, center, scale);
    // `is_normal` is false for 0, for a subnormal, for an infinity and for NaN.
    if !(squared_norm(&x).is_normal() && squared_norm(&y).is_normal()) {
        return f64::NAN;
    }

    let nuclear_norm: f64 = svd::singular_values(x.t().dot(&y).view()).iter().sum();
    2.0 * nuclear_norm / (squared_norm(&x) + squared_norm(&y))
}

fn prepare(x: ArrayView2<f64>, center: bool, scale: bool) -> Array2<f64> {
    let x = if center { centre_columns(x) } else { x.to_owned() };
    // The score depends on X only through XXᵀ. `narrowed` keeps that, with fewer columns to decompose.
    let x = svd::narrowed(x.view());
    if scale { &x / squared_norm(&x).sqrt() } else { x }
}

fn squared_norm(x: &Array2<f64>) -> f64 {
    x.iter().map(|value| value * value).sum()
}
