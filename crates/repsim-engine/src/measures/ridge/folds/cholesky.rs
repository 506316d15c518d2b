//! The inverse of a Cholesky factor, by halves, so that nearly all the work is in matrix products.

use ndarray::{Array2, ArrayView2, s};

/// The matrices here have entries of at most 2, and only rounding can bring a pivot lower.
const LEAST_PIVOT: f64 = 1e-14;

/// L⁻¹, for the lower triangular L with LLᵀ = `matrix`, which is positive definite.
pub fn inverse_factor(matrix: ArrayView2<f64>) -> Array2<f64> {
    let size = matrix.nrows();
    if size <= 16 {
        return row_by_row(matrix);
    }
    let half = size / 2;
    let top = inverse_factor(matrix.slice(s![..half, ..half]));
    let below = matrix.slice(s![half.., ..half]).dot(&top.t());
    let bottom = inverse_factor((&matrix.slice(s![half.., half..]) - below.dot(&below.t())).view());
    let mut inverse = Array2::zeros((size, size));
    inverse
        .slice_mut(s![half.., ..half])
        .assign(&-bottom.dot(&below).dot(&top));
    inverse.slice_mut(s![..half, ..half]).assign(&top);
    inverse.slice_mut(s![half.., half..]).assign(&bottom);
    inverse
}

/// The same steps, where the second part is one row.
fn row_by_row(matrix: ArrayView2<f64>) -> Array2<f64> {
    let mut inverse = Array2::<f64>::zeros(matrix.dim());
    for row in 0..matrix.nrows() {
        let top = inverse.slice(s![..row, ..row]);
        let below = top.dot(&matrix.slice(s![row, ..row]));
        let diagonal = (matrix[(row, row)] - below.dot(&below))
            .max(LEAST_PIVOT)
            .sqrt()
            .recip();
        let before = below.dot(&top) * -diagonal;
        inverse.slice_mut(s![row, ..row]).assign(&before);
        inverse[(row, row)] = diagonal;
    }
    inverse
}

/// The inverse of a positive definite matrix.
pub fn inverse(matrix: ArrayView2<f64>) -> Array2<f64> {
    let factor = inverse_factor(matrix);
    factor.t().dot(&factor)
}

#[cfg(test)]
mod tests {
    use repsim_core::draws;

    use super::*;

    #[test]
    fn a_matrix_times_its_inverse_is_the_identity() {
        let mut draw = draws(0, 0);
        for size in [1, 2, 16, 17, 75] {
            let root = Array2::from_shape_simple_fn((size, size + 3), || draw(2001) as f64 / 1000.0 - 1.0);
            let matrix = root.dot(&root.t());
            let errors = matrix.dot(&inverse(matrix.view())) - Array2::<f64>::eye(size);
            assert!(errors.iter().all(|error| error.abs() < 1e-10), "{size}");
        }
    }
}
