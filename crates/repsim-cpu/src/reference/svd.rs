//! Singular values and vectors by Jacobi rotations. It is slow, and owes nothing to the solvers that it checks.

use ndarray::{Array2, ArrayView2, Axis, Zip, s};

/// A matrix with the same Gram matrix as `x`, and no more columns than rows, by Gram–Schmidt on the rows.
pub fn narrowed(x: ArrayView2<f64>) -> Array2<f64> {
    let mut rest = x.as_standard_layout().into_owned();
    let n = x.nrows();
    if x.ncols() <= n {
        return rest;
    }
    let mut factor = Array2::zeros((n, n));
    for j in 0..n {
        let length = rest.row(j).dot(&rest.row(j)).sqrt();
        // What is left of a row that earlier ones span is rounding error.
        if length <= 1e-14 * x.row(j).dot(&x.row(j)).sqrt() {
            continue;
        }
        let direction = &rest.row(j) / length;
        for (i, mut row) in rest.rows_mut().into_iter().enumerate().skip(j) {
            factor[(i, j)] = row.dot(&direction);
            row.scaled_add(-factor[(i, j)], &direction);
        }
    }
    factor
}

/// The singular values, falling, and the left singular vectors in columns.
pub fn left_singular(x: ArrayView2<f64>) -> (Vec<f64>, Array2<f64>) {
    let mut columns = narrowed(x).t().as_standard_layout().into_owned();
    let count = columns.nrows();
    let negligible = 1e-30 * x.pow2().sum();
    for _sweep in 0..60 {
        let mut rotated = false;
        for (p, q) in (0..count).flat_map(|p| (p + 1..count).map(move |q| (p, q))) {
            let (u, v) = columns.multi_slice_mut((s![p, ..], s![q, ..]));
            let uu = u.dot(&u);
            let vv = v.dot(&v);
            let uv = u.dot(&v);
            if uv.abs() > 1e-14 * uu.sqrt() * vv.sqrt() && uu.min(vv) > negligible {
                let (sine, cosine) = ((2.0 * uv).atan2(uu - vv) / 2.0).sin_cos();
                Zip::from(u)
                    .and(v)
                    .for_each(|u, v| (*u, *v) = (cosine * *u + sine * *v, cosine * *v - sine * *u));
                rotated = true;
            }
        }
        if !rotated {
            break;
        }
    }
    let lengths = columns.map_axis(Axis(1), |column| column.dot(&column).sqrt());
    let mut order = Vec::from_iter(0..count);
    order.sort_by(|&a, &b| lengths[b].total_cmp(&lengths[a]));
    (
        order.iter().map(|&at| lengths[at]).collect(),
        (&columns.t() / &lengths).select(Axis(1), &order),
    )
}
