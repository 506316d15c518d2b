use ndarray::{Array2, ArrayView2, s};

use super::{Pair, centre_columns, svd};

/// The mean cosine of the angles between the spans of the leading principal components.
pub fn score(pair: &Pair) -> f64 {
    let [u, v] = pair.chosen().map(|layer| components(layer.view()));
    let cosines = u.zip(v).map(|(u, v)| svd::left_singular(u.t().dot(&v).view()).0);
    cosines.map_or(f64::NAN, |cosines| {
        cosines.iter().sum::<f64>() / cosines.len() as f64
    })
}

/// The fewest left singular vectors that hold 99% of the variance.
fn components(x: ArrayView2<f64>) -> Option<Array2<f64>> {
    let x = centre_columns(x);
    let variance = Some(x.pow2().sum()).filter(|variance| variance.is_normal())?;
    let (values, vectors) = svd::left_singular(x.view());
    let held = |count: usize| values[..count].iter().map(|value| value * value).sum::<f64>();
    let count = (1..=values.len()).find(|&count| held(count) >= 0.99 * variance)?;
    Some(vectors.slice(s![.., ..count]).to_owned())
}
