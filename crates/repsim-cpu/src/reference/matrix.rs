//! Matrices, entry by entry.

use ndarray::{Array2, ArrayView1, ArrayView2};
use repsim_core::Metric;

use super::rdm::{distance, normalise};

fn entries(
    x: ArrayView2<f64>,
    w: ArrayView2<f64>,
    entry: impl Fn(ArrayView1<f64>, ArrayView1<f64>) -> f64,
) -> Array2<f64> {
    Array2::from_shape_fn((x.nrows(), w.nrows()), |(i, j)| entry(x.row(i), w.row(j)))
}

/// x·w.
pub fn gram(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Array2<f64> {
    entries(x, w, |x, w| x.dot(&w))
}

/// As SciPy's `cdist`.
pub fn distances(metric: Metric, x: ArrayView2<f64>, w: ArrayView2<f64>) -> Array2<f64> {
    entries(
        normalise(metric, x).view(),
        normalise(metric, w).view(),
        |u, v| distance(metric, u, v),
    )
}

/// Σ λⱼ(xⱼ − wⱼ)², where λ is 1 unless given.
pub fn squared_distances(x: ArrayView2<f64>, w: ArrayView2<f64>, relevances: Option<&[f64]>) -> Array2<f64> {
    entries(x, w, |x, w| {
        (0..x.len())
            .map(|j| relevances.map_or(1.0, |weights| weights[j]) * (x[j] - w[j]).powi(2))
            .sum()
    })
}

/// 2(1 − exp(−s / 2σ²)), with one σ for each column. The kernel is one minus half of it.
pub fn gaussian_distances_squared(squared: ArrayView2<f64>, sigmas: &[f64]) -> Array2<f64> {
    Array2::from_shape_fn(squared.dim(), |(i, j)| {
        -2.0 * (-squared[(i, j)] / (2.0 * sigmas[j] * sigmas[j])).exp_m1()
    })
}

/// exp(u·u) + exp(v·v) − 2·exp(u·v), for u = Ωᵀx and v = Ωᵀw.
///
/// With δ = u − v taken from x − w, it is exp(u·v)·(expm1(u·δ) + expm1(−v·δ)). The two terms' first
/// orders add up to δ·δ, and are taken out so that nothing cancels for close pairs.
pub fn exponential_distances_squared(
    x: ArrayView2<f64>,
    w: ArrayView2<f64>,
    omega: ArrayView2<f64>,
) -> Array2<f64> {
    let beyond_first_order = |t: f64| {
        if t.abs() < 0.1 {
            (2..20).rev().fold(0.0, |sum, k| (sum + 1.0) * t / f64::from(k)) * t
        } else {
            t.exp_m1() - t
        }
    };
    let us = x.dot(&omega);
    let vs = w.dot(&omega);
    Array2::from_shape_fn((x.nrows(), w.nrows()), |(i, j)| {
        let u = us.row(i);
        let v = vs.row(j);
        let delta = (&x.row(i) - &w.row(j)).dot(&omega);
        u.dot(&v).exp()
            * (delta.dot(&delta) + beyond_first_order(u.dot(&delta)) + beyond_first_order(-v.dot(&delta)))
    })
}
