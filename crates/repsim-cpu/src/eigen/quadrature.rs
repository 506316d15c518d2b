//! Σ√λ over the eigenvalues λ of a tridiagonal matrix T, without finding them. This replaces step 3 for a nuclear norm.
//!
//! √λ = (2/π)∫ λ/(λ + t²) dt over t > 0, and Σ λ/(λ + t²) follows from the pivots of T + t²I. The integral is taken by
//! the trapezoid rule over ln t.

use std::f64::consts::FRAC_2_PI;

use super::block::EDGE;
use super::tridiagonal::{MIN_SCALE, Tridiagonal};

/// The distance between nodes, in ln t. The rule's relative error is 4·exp(−π²/`STEP`), which is 1e-9.
const STEP: f64 = 0.45;
const NODES: usize = 112;
/// The smallest t, as a multiple of the square root of T's *scale*, which is its largest diagonal entry.
const FIRST_NODE: f64 = 1e-12;

/// Σ√λ, or `None` unless every eigenvalue lies well above 0.
pub fn sum_of_roots(matrix: &Tridiagonal) -> Option<f64> {
    let scale = matrix.scale();
    let is_positive_definite = scale > MIN_SCALE && eigenvalues_exceed(matrix, 4.0 * f64::EPSILON * scale);
    if !is_positive_definite {
        return None;
    }

    let nodes: [f64; NODES] = std::array::from_fn(|k| FIRST_NODE * scale.sqrt() * (STEP * k as f64).exp());
    let integrands = sums_of_fractions(matrix, &nodes);
    // dt = t·d(ln t).
    let sum: f64 = nodes
        .iter()
        .zip(integrands)
        .map(|(t, integrand)| t * integrand)
        .sum();
    Some(FRAC_2_PI * STEP * sum)
}

/// By Sylvester's law of inertia, every eigenvalue exceeds `bound` if every pivot of T − `bound`·I is positive.
fn eigenvalues_exceed(matrix: &Tridiagonal, bound: f64) -> bool {
    // With a minimum of 0, no pivot is replaced, so each keeps its sign.
    let min_pivot = 0.0;
    // `pivots` works on eight shifts at once. Here they are all equal, so only the first lane is read.
    let pivots = matrix.pivots(&[bound; EDGE], min_pivot, 0..matrix.size());
    pivots.iter().all(|lanes| lanes[0] > 0.0)
}

/// Σ λ/(λ + t²) at each node t.
///
/// The pivots d of T + t²I multiply to Π(λ + t²). Differentiating the logarithm by t² shows that each row adds the
/// term 1 − t²d′/d, where d′ is the derivative of d by t².
///
/// A row with the diagonal entry a has d = a + t² − e, where e (`eliminated`) is the square of its subdiagonal entry
/// over the pivot above. Differentiating that gives the row's term as (a − e·(2 − the term above))/d.
#[inline]
fn sums_of_fractions(matrix: &Tridiagonal, nodes: &[f64; NODES]) -> [f64; NODES] {
    let mut inverse_pivots = [0.0; NODES];
    let mut terms = [0.0; NODES];
    let mut sums = [0.0; NODES];
    for (row, diagonal_entry) in matrix.diagonal.iter().enumerate() {
        let subdiagonal_squared = if row == 0 {
            0.0
        } else {
            matrix.subdiagonal[row - 1].powi(2)
        };
        for k in 0..NODES {
            let eliminated = subdiagonal_squared * inverse_pivots[k];
            inverse_pivots[k] = 1.0 / (diagonal_entry - eliminated + nodes[k] * nodes[k]);
            terms[k] = (diagonal_entry - eliminated * (2.0 - terms[k])) * inverse_pivots[k];
            sums[k] += terms[k];
        }
    }
    sums
}
