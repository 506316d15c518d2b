//! Decompositions in f64. They are a crate of their own because faer's generic code takes long to
//! compile, and is then compiled once.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

#[cfg_attr(feature = "lapack", path = "with_lapack.rs")]
#[cfg_attr(not(feature = "lapack"), path = "with_faer.rs")]
mod solver;

use ndarray::{Array2, ArrayView2};
use repsim_core::{Error, Result};

pub use solver::{eigen, singular_values, unitary_factor};

/// The sum of the singular values of a row-major matrix.
pub fn nuclear_norm(matrix: &[f64], cols: usize) -> Result<f64> {
    let matrix = ArrayView2::from_shape((matrix.len() / cols, cols), matrix).map_err(Error::failure)?;
    Ok(singular_values(matrix)?.iter().sum())
}

/// A row-major square matrix F with FFᵀ = `gram`: each eigenvector of `gram` times the root of its eigenvalue.
pub fn gram_factor(gram: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (values, vectors) = solver::eigen(gram)?;
    // Eigenvalues that should be 0 may come out slightly negative.
    Ok(Array2::from_shape_fn(gram.dim(), |(i, j)| {
        vectors[(i, j)] * values[j].max(0.0).sqrt()
    }))
}

fn decomposition_error(cause: impl std::fmt::Debug) -> Error {
    Error::failure(format!("a matrix decomposition failed: {cause:?}"))
}
