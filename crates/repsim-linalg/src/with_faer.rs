//! The default solver. It uses one thread, so its bits do not depend on the pool.

use faer::{Mat, MatRef, Side};
use ndarray::{Array2, ArrayView2};
use repsim_core::Result;

use crate::diverged;

fn to_faer(matrix: ArrayView2<f64>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)])
}

fn from_faer(matrix: MatRef<f64>) -> Array2<f64> {
    Array2::from_shape_fn(matrix.shape(), |at| matrix[at])
}

/// The eigenvalues, rising, and the eigenvectors in columns.
pub fn eigen(symmetric: ArrayView2<f64>) -> Result<(Vec<f64>, Array2<f64>)> {
    let values = symmetric.as_standard_layout();
    let size = symmetric.nrows();
    let matrix = MatRef::from_column_major_slice(values.as_slice().unwrap_or_default(), size, size);
    let eigen = matrix.self_adjoint_eigen(Side::Lower).map_err(diverged)?;
    // They stay in faer's order, column by column.
    let vectors = from_faer(eigen.U().transpose()).reversed_axes();
    Ok((eigen.S().column_vector().iter().copied().collect(), vectors))
}

/// The eigenvalues, rising, of a symmetric matrix of which only the lower triangle is read. `entries` is row-major.
pub fn eigenvalues(entries: &[f64], size: usize) -> Result<Vec<f64>> {
    let matrix = MatRef::from_row_major_slice(entries, size, size);
    matrix.self_adjoint_eigenvalues(Side::Lower).map_err(diverged)
}

/// The singular values, by a singular value decomposition.
pub fn singular_values(matrix: ArrayView2<f64>) -> Result<Vec<f64>> {
    to_faer(matrix).singular_values().map_err(diverged)
}

/// UVᵀ, for a square matrix UΣVᵀ.
pub fn unitary_factor(square: ArrayView2<f64>) -> Result<Array2<f64>> {
    let svd = to_faer(square).svd().map_err(diverged)?;
    Ok(from_faer(svd.U()).dot(&from_faer(svd.V()).t()))
}
