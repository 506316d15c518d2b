//! Singular values and vectors by one-sided Jacobi rotations. It is slow, and owes nothing to the solvers that
//! it checks.

use ndarray::{Array2, ArrayView2, ArrayViewMut1, Axis, s};

/// Relative sizes below this are taken for rounding error.
const TOLERANCE: f64 = 1e-14;

/// A sweep rotates every pair of columns once.
const MAX_SWEEPS: usize = 60;

/// A singular value decomposition, without its right vectors.
pub struct Svd {
    /// The singular values, in descending order.
    pub values: Vec<f64>,
    /// The left singular vectors, one in each column.
    pub left_vectors: Array2<f64>,
}

/// The singular values, in descending order.
pub fn singular_values(x: ArrayView2<f64>) -> Vec<f64> {
    decompose(x).values
}

/// Rotates pairs of columns until all are orthogonal. Their lengths are then the singular values, and their directions
/// the left singular vectors.
pub fn decompose(x: ArrayView2<f64>) -> Svd {
    // Each column of the matrix is a row of this array.
    let mut columns = narrowed(x).t().as_standard_layout().into_owned();
    let count = columns.nrows();
    let negligible_squared_length = 1e-30 * x.pow2().sum();

    for _ in 0..MAX_SWEEPS {
        let mut any_rotated = false;
        for p in 0..count {
            for q in p + 1..count {
                let (u, v) = columns.multi_slice_mut((s![p, ..], s![q, ..]));
                any_rotated |= orthogonalise(u, v, negligible_squared_length);
            }
        }
        if !any_rotated {
            break;
        }
    }

    let lengths = columns.map_axis(Axis(1), |column| column.dot(&column).sqrt());
    let mut longest_first = Vec::from_iter(0..count);
    longest_first.sort_by(|&a, &b| lengths[b].total_cmp(&lengths[a]));
    Svd {
        values: longest_first.iter().map(|&column| lengths[column]).collect(),
        left_vectors: (&columns.t() / &lengths).select(Axis(1), &longest_first),
    }
}

/// Rotates u and v in their plane so that they are orthogonal. Returns false, and leaves them alone, if they already
/// are, or if one of them is negligibly short.
fn orthogonalise(
    mut u: ArrayViewMut1<f64>,
    mut v: ArrayViewMut1<f64>,
    negligible_squared_length: f64,
) -> bool {
    let uu = u.dot(&u);
    let vv = v.dot(&v);
    let uv = u.dot(&v);
    let needs_rotation =
        uv.abs() > TOLERANCE * uu.sqrt() * vv.sqrt() && uu.min(vv) > negligible_squared_length;
    if !needs_rotation {
        return false;
    }

    let angle = (2.0 * uv).atan2(uu - vv) / 2.0;
    let (sine, cosine) = angle.sin_cos();
    for (u, v) in u.iter_mut().zip(&mut v) {
        let new_u = cosine * *u + sine * *v;
        let new_v = cosine * *v - sine * *u;
        *u = new_u;
        *v = new_v;
    }
    true
}

/// A matrix with the same XXᵀ as `x`, and no more columns than rows. For a wide `x`, it holds the rows' coordinates in
/// the orthonormal basis that Gram–Schmidt makes of them.
pub fn narrowed(x: ArrayView2<f64>) -> Array2<f64> {
    let mut residuals = x.as_standard_layout().into_owned();
    let n = x.nrows();
    if x.ncols() <= n {
        return residuals;
    }

    let mut coordinates = Array2::zeros((n, n));
    for j in 0..n {
        let length = residuals.row(j).dot(&residuals.row(j)).sqrt();
        // What is left of a row that earlier ones span is rounding error.
        if length <= TOLERANCE * x.row(j).dot(&x.row(j)).sqrt() {
            continue;
        }
        let direction = &residuals.row(j) / length;
        for (i, mut residual) in residuals.rows_mut().into_iter().enumerate().skip(j) {
            coordinates[(i, j)] = residual.dot(&direction);
            residual.scaled_add(-coordinates[(i, j)], &direction);
        }
    }
    coordinates
}
