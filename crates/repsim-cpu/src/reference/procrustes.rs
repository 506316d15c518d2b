use ndarray::{Array2, ArrayView2};

use super::{Pair, centre_columns, svd};

pub fn score(pair: &Pair) -> f64 {
    let [x, y] = pair.chosen();
    procrustes(x.view(), y.view(), true, true)
}

/// 2‖XᵀY‖_* / (‖X‖² + ‖Y‖²), by a singular value decomposition.
pub fn procrustes(x: ArrayView2<f64>, y: ArrayView2<f64>, center: bool, scale: bool) -> f64 {
    let squares = |x: &Array2<f64>| x.iter().map(|value| value * value).sum::<f64>();
    let prepare = |x: ArrayView2<f64>| {
        let x = svd::narrowed(if center { centre_columns(x) } else { x.to_owned() }.view());
        if scale { &x / squares(&x).sqrt() } else { x }
    };
    let x = prepare(x);
    let y = prepare(y);
    if !(squares(&x).is_normal() && squares(&y).is_normal()) {
        return f64::NAN;
    }
    let nuclear: f64 = svd::left_singular(x.t().dot(&y).view()).0.iter().sum();
    2.0 * nuclear / (squares(&x) + squares(&y))
}
