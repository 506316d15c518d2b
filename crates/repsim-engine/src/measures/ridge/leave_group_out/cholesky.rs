//! The inverse of a Cholesky factor, by recursion on 2 × 2 blocks, so that nearly all the work is in matrix products.

use ndarray::{Array2, ArrayView2, s};

/// A smaller pivot is raised to this. The matrices here have entries of at most 2, and only rounding can bring a pivot
/// so low.
const LEAST_PIVOT: f64 = 1e-14;

/// A matrix of up to this many rows is not halved again.
const BASE_CASE_ROWS: usize = 16;

/// L⁻¹, for the lower triangular L with LLᵀ = `matrix`, which is positive definite.
///
/// With the matrix A and L cut into 2 × 2 blocks, L₁₁ is the factor of A₁₁, L₂₁ = A₂₁L₁₁⁻ᵀ, and L₂₂ is the factor of
/// A₂₂ − L₂₁L₂₁ᵀ. The lower left block of L⁻¹ is −L₂₂⁻¹L₂₁L₁₁⁻¹.
pub fn inverse_factor(matrix: ArrayView2<f64>) -> Array2<f64> {
    let size = matrix.nrows();
    if size <= BASE_CASE_ROWS {
        return inverse_factor_by_rows(matrix);
    }

    let half = size / 2;
    let l11_inverse = inverse_factor(matrix.slice(s![..half, ..half]));
    let l21 = matrix.slice(s![half.., ..half]).dot(&l11_inverse.t());
    let schur_complement = &matrix.slice(s![half.., half..]) - l21.dot(&l21.t());
    let l22_inverse = inverse_factor(schur_complement.view());
    drop(schur_complement);
    let lower_left = -l22_inverse.dot(&l21).dot(&l11_inverse);

    let mut inverse = Array2::zeros((size, size));
    inverse.slice_mut(s![..half, ..half]).assign(&l11_inverse);
    inverse.slice_mut(s![half.., ..half]).assign(&lower_left);
    inverse.slice_mut(s![half.., half..]).assign(&l22_inverse);
    inverse
}

/// [`inverse_factor`] for a small matrix. It takes the same steps once for each row, with the rows before it as the
/// first block, and that row alone as the second.
fn inverse_factor_by_rows(matrix: ArrayView2<f64>) -> Array2<f64> {
    let mut inverse = Array2::<f64>::zeros(matrix.dim());
    for row in 0..matrix.nrows() {
        let l11_inverse = inverse.slice(s![..row, ..row]);
        let l21 = l11_inverse.dot(&matrix.slice(s![row, ..row]));
        let pivot = (matrix[(row, row)] - l21.dot(&l21)).max(LEAST_PIVOT);
        let l22_inverse = pivot.sqrt().recip();
        let lower_left = l21.dot(&l11_inverse) * -l22_inverse;

        inverse.slice_mut(s![row, ..row]).assign(&lower_left);
        inverse[(row, row)] = l22_inverse;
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
