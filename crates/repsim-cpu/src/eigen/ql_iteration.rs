//! Step 3: the eigenvalues of a tridiagonal matrix, by the QL iteration without square roots of Pal, Walker and Kahan,
//! as in LAPACK's `dsterf`.

use super::tridiagonal::Tridiagonal;

const MAX_SWEEPS_PER_EIGENVALUE: usize = 30;

/// The eigenvalues in descending order, or `None` if they do not converge.
pub fn eigenvalues(matrix: &Tridiagonal) -> Option<Vec<f64>> {
    let size = matrix.size();
    let mut diagonal = matrix.diagonal.clone();
    let mut squared_subdiagonal: Vec<f64> = matrix.subdiagonal.iter().map(|entry| entry * entry).collect();
    let negligible_square = (0.25 * f64::EPSILON * matrix.scale()).powi(2);

    // The diagonal entries before `first` are eigenvalues already.
    let mut first = 0;
    let mut sweeps = 0;
    while first + 1 < size {
        if sweeps > MAX_SWEEPS_PER_EIGENVALUE * size {
            return None;
        }

        // The matrix splits at a negligible subdiagonal entry, and `first..=last` is the block before the first split.
        // The subdiagonal ends with an extra 0, so this search ends.
        let mut last = first;
        while squared_subdiagonal[last] > negligible_square {
            last += 1;
        }

        if last == first {
            first += 1;
        } else {
            sweep(&mut diagonal, &mut squared_subdiagonal, first, last);
            sweeps += 1;
        }
    }

    if !diagonal.iter().all(|value| value.is_finite()) {
        return None;
    }
    diagonal.sort_by(|a, b| b.total_cmp(a));
    Some(diagonal)
}

/// One shifted QL step on the rows `first..=last`.
#[inline]
fn sweep(diagonal: &mut [f64], squared_subdiagonal: &mut [f64], first: usize, last: usize) {
    let shift = wilkinson_shift(
        diagonal[first],
        diagonal[first + 1],
        squared_subdiagonal[first].sqrt(),
    );

    // Each pass of the loop is one Givens rotation. In `dsterf`, these variables are C, S, GAMMA and P.
    let mut cos_squared = 1.0;
    let mut sin_squared = 0.0;
    let mut gamma = diagonal[last] - shift;
    let mut pivot_squared = gamma * gamma;
    for i in (first..last).rev() {
        let radius_squared = pivot_squared + squared_subdiagonal[i];
        if i + 1 < last {
            squared_subdiagonal[i + 1] = sin_squared * radius_squared;
        }

        let previous_cos_squared = cos_squared;
        cos_squared = pivot_squared / radius_squared;
        sin_squared = squared_subdiagonal[i] / radius_squared;

        let previous_gamma = gamma;
        gamma = cos_squared * (diagonal[i] - shift) - sin_squared * previous_gamma;
        diagonal[i + 1] = previous_gamma + (diagonal[i] - gamma);

        pivot_squared = if cos_squared == 0.0 {
            previous_cos_squared * squared_subdiagonal[i]
        } else {
            gamma * gamma / cos_squared
        };
    }
    squared_subdiagonal[first] = sin_squared * pivot_squared;
    diagonal[first] = shift + gamma;
}

/// The eigenvalue nearer to `top` of the symmetric 2 × 2 matrix that has `top` and `bottom` on its diagonal.
#[inline]
fn wilkinson_shift(top: f64, bottom: f64, off_diagonal: f64) -> f64 {
    let gap = (bottom - top) / (2.0 * off_diagonal);
    top - off_diagonal / (gap + gap.hypot(1.0).copysign(gap))
}
