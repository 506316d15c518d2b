//! Step 4: eigenvectors of a tridiagonal matrix T, each from its eigenvalue λ by one step of inverse iteration.
//!
//! T − λI is eliminated from the top and from the bottom, and the two eliminations meet in the row r that leaves the
//! smallest pivot γ. This is a twisted factorisation (Parlett and Dhillon), and it solves (T − λI)z = γeᵣ with zᵣ = 1.
//! Here z is the eigenvector, eᵣ is column r of the identity I, and ε below is `f64::EPSILON`.
//! Eight eigenvalues are handled together, one in each lane of a [`Line`].

use super::block::{EDGE, Line};
use super::tridiagonal::Tridiagonal;

/// Writes a unit eigenvector z for each of eight eigenvalues λ into the columns of `rows`. Returns each residual
/// ‖Tz − λz‖ as it would be in exact arithmetic. The caller must allow for a further rounding error of the order of
/// ε·`largest_eigenvalue`.
#[inline(always)]
pub fn eigenvectors(
    matrix: &Tridiagonal,
    eigenvalues: &Line,
    largest_eigenvalue: f64,
    rows: &mut [Line],
) -> Line {
    let size = matrix.size();
    let min_pivot = f64::EPSILON.powi(2) * largest_eigenvalue;
    let from_top = matrix.pivots(eigenvalues, min_pivot, 0..size);
    let from_bottom = matrix.pivots(eigenvalues, min_pivot, (0..size).rev());

    // Each lane's r and |γ|. If the eliminations meet in row i, γ is the sum of their pivots there, less Tᵢᵢ − λ.
    let mut twist_rows = [0; EDGE];
    let mut twist_pivots = [f64::INFINITY; EDGE];
    for i in 0..size {
        for lane in 0..EDGE {
            let shifted_diagonal = matrix.diagonal[i] - eigenvalues[lane];
            let pivot = (from_top[i][lane] + from_bottom[i][lane] - shifted_diagonal).abs();
            if pivot < twist_pivots[lane] {
                twist_pivots[lane] = pivot;
                twist_rows[lane] = i;
            }
        }
    }

    // Substitution, outwards from row r.
    let subdiagonal = &matrix.subdiagonal;
    for (lane, twist) in twist_rows.into_iter().enumerate() {
        rows[twist][lane] = 1.0;
        for i in (0..twist).rev() {
            rows[i][lane] = flush_to_zero(-subdiagonal[i] / from_top[i][lane] * rows[i + 1][lane]);
        }
        for i in twist + 1..size {
            rows[i][lane] = flush_to_zero(-subdiagonal[i - 1] / from_bottom[i][lane] * rows[i - 1][lane]);
        }
    }

    let inverse_lengths = normalise_columns(&mut rows[..size]);
    // Before it was normalised, z had the residual |γ|. A vector that overflowed has the inverse length 0 or NaN. Its
    // residual stays NaN, which the caller takes as inaccurate.
    let mut residuals = [f64::NAN; EDGE];
    for lane in 0..EDGE {
        if inverse_lengths[lane] > 0.0 {
            residuals[lane] = twist_pivots[lane] * inverse_lengths[lane];
        }
    }
    residuals
}

/// Scales each column to length 1, and returns the factors.
#[inline(always)]
fn normalise_columns(rows: &mut [Line]) -> Line {
    let mut squared_lengths = [0.0; EDGE];
    for row in rows.iter() {
        for lane in 0..EDGE {
            squared_lengths[lane] += row[lane] * row[lane];
        }
    }

    let inverse_lengths = squared_lengths.map(|squared| squared.sqrt().recip());
    for row in rows {
        for lane in 0..EDGE {
            row[lane] *= inverse_lengths[lane];
        }
    }
    inverse_lengths
}

/// Replaces a tiny value by 0. An eigenvector's entries decay away from row r, and subnormal numbers are slow.
#[inline(always)]
fn flush_to_zero(value: f64) -> f64 {
    if value.abs() < 1e-150 { 0.0 } else { value }
}
