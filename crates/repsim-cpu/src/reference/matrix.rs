//! Gram, distance and kernel matrices, entry by entry. The rows of `x` give a matrix's rows, and those of `w`
//! its columns.

use ndarray::{Array2, ArrayView1, ArrayView2};
use repsim_core::Metric;

use super::rdm::{distance, normalise};

/// The matrix of `entry(xᵢ, wⱼ)`.
fn pairwise(
    x: ArrayView2<f64>,
    w: ArrayView2<f64>,
    entry: impl Fn(ArrayView1<f64>, ArrayView1<f64>) -> f64,
) -> Array2<f64> {
    Array2::from_shape_fn((x.nrows(), w.nrows()), |(i, j)| entry(x.row(i), w.row(j)))
}

/// The dot product of each row of `x` with each row of `w`.
pub fn gram(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Array2<f64> {
    pairwise(x, w, |x, w| x.dot(&w))
}

/// The distances that SciPy's `cdist` gives.
pub fn distances(metric: Metric, x: ArrayView2<f64>, w: ArrayView2<f64>) -> Array2<f64> {
    let x = normalise(metric, x);
    let w = normalise(metric, w);
    pairwise(x.view(), w.view(), |x, w| distance(metric, x, w))
}

/// Σ λⱼ(xⱼ − wⱼ)² over the features j, where the relevances λ are 1 unless given.
pub fn squared_distances(x: ArrayView2<f64>, w: ArrayView2<f64>, relevances: Option<&[f64]>) -> Array2<f64> {
    let lambda = |j: usize| relevances.map_or(1.0, |relevances| relevances[j]);
    pairwise(x, w, |x, w| {
        (0..x.len()).map(|j| lambda(j) * (x[j] - w[j]).powi(2)).sum()
    })
}

/// 2(1 − exp(−s / 2σ²)) for each squared distance s, with one bandwidth σ for each column. The Gaussian kernel is one
/// minus half of this.
pub fn gaussian_distances_squared(squared: ArrayView2<f64>, sigmas: &[f64]) -> Array2<f64> {
    Array2::from_shape_fn(squared.dim(), |(i, j)| {
        -2.0 * (-squared[(i, j)] / (2.0 * sigmas[j] * sigmas[j])).exp_m1()
    })
}

/// exp(u·u) + exp(v·v) − 2·exp(u·v), for u = Ωᵀx and v = Ωᵀw, where Ω is the projection `omega`.
///
/// With δ = u − v, computed as Ωᵀ(x − w), it is exp(u·v)·(expm1(u·δ) + expm1(−v·δ)). For close pairs, the first-order
/// terms u·δ and −v·δ nearly cancel. So their sum is computed as δ·δ, and only the higher orders are added to it.
pub fn exponential_distances_squared(
    x: ArrayView2<f64>,
    w: ArrayView2<f64>,
    omega: ArrayView2<f64>,
) -> Array2<f64> {
    let projected_x = x.dot(&omega);
    let projected_w = w.dot(&omega);
    Array2::from_shape_fn((x.nrows(), w.nrows()), |(i, j)| {
        let u = projected_x.row(i);
        let v = projected_w.row(j);
        let delta = (&x.row(i) - &w.row(j)).dot(&omega);
        let sum_of_expm1 = delta.dot(&delta)
            + exp_beyond_first_order(u.dot(&delta))
            + exp_beyond_first_order(-v.dot(&delta));
        u.dot(&v).exp() * sum_of_expm1
    })
}

/// exp(t) − 1 − t. For a small t it is t²/2! + … + t¹⁹/19!, by Horner's rule.
fn exp_beyond_first_order(t: f64) -> f64 {
    if t.abs() < 0.1 {
        (2..20).rev().fold(0.0, |sum, k| (sum + 1.0) * t / f64::from(k)) * t
    } else {
        t.exp_m1() - t
    }
}
