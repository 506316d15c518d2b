//! Seeded random arrays, and conversions of arrays.

use ndarray::{Array1, Array2, Axis};
pub use repsim_parity::synthetic::{noise, related};

/// A random orthogonal matrix.
pub fn rotation(seed: u64, size: usize) -> Array2<f64> {
    repsim_linalg::unitary_factor(noise(seed, size, size).view()).unwrap()
}

/// A layer in single precision.
pub fn single(layer: &Array2<f64>) -> Array2<f32> {
    layer.mapv(|value| value as f32)
}

/// The entries above the diagonal of a square RDM, row by row.
pub fn condensed(square: &Array2<f64>) -> Array1<f64> {
    square
        .indexed_iter()
        .filter(|((i, j), _)| i < j)
        .map(|(_, &distance)| distance)
        .collect()
}

/// A layer in which the first `period` rows repeat to its end.
pub fn repeating(layer: &Array2<f64>, period: usize) -> Array2<f64> {
    let rows = Vec::from_iter((0..layer.nrows()).map(|row| row % period));
    layer.select(Axis(0), &rows)
}

/// Noise in which `copies` rows, spread over the layer, are equal.
pub fn with_one_repeated_row(samples: usize, copies: usize) -> Array2<f64> {
    let step = samples / copies;
    let source_of = |row: usize| if row.is_multiple_of(step) { 0 } else { row };
    noise(2, samples, 6).select(Axis(0), &Vec::from_iter((0..samples).map(source_of)))
}
