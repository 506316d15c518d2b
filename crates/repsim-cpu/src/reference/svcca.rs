//! Singular vector canonical correlation analysis.

use ndarray::{Array2, ArrayView2, s};

use super::basics::centre_columns;
use super::{Pair, svd};

/// The share of a layer's variance that its leading components must hold.
const VARIANCE_KEPT: f64 = 0.99;

/// The mean cosine of the angles between the spans of the leading principal components of the two layers.
pub fn score(pair: &Pair) -> f64 {
    let [Some(u), Some(v)] = pair.chosen_rows().map(|layer| leading_components(layer.view())) else {
        return f64::NAN;
    };
    let cosines = svd::singular_values(u.t().dot(&v).view());
    cosines.iter().sum::<f64>() / cosines.len() as f64
}

/// The fewest left singular vectors that hold [`VARIANCE_KEPT`], or `None` if the variance is 0 or not finite.
fn leading_components(x: ArrayView2<f64>) -> Option<Array2<f64>> {
    let x = centre_columns(x);
    let variance = x.pow2().sum();
    if !variance.is_normal() {
        return None;
    }

    let svd::Svd { values, left_vectors } = svd::decompose(x.view());
    let variance_of_first = |count: usize| values[..count].iter().map(|value| value * value).sum::<f64>();
    let count = (1..=values.len()).find(|&count| variance_of_first(count) >= VARIANCE_KEPT * variance)?;
    Some(left_vectors.slice(s![.., ..count]).to_owned())
}
