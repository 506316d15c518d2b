//! Eigenvalues and leading eigenvectors of Gram matrices, in f64.
//!
//! It leaves out what makes a general solver slow, and declines the matrices that need it.
//!
//! At size 768, on one AVX2 core, the eigenvalues take 62 ms and faer's take 72. With half of the vectors it is 117 ms
//! against 155, and with nearly all the two are level. Those are medians of nine runs.
#![allow(clippy::needless_range_loop)]

mod band;
mod block;
mod reduction;
mod tridiagonal;

use ndarray::Array2;
use repsim_core::Result;

use self::block::{Block, EDGE};
pub(crate) use self::reduction::Reduction;
use crate::buffer::Buffer;
use crate::simd::Isa;

/// The largest sine of the angle between a vector that is returned and the true one.
const ANGLE: f64 = 1e-6;

/// The vectors that share one reading of the reflections.
const BATCH: usize = 6 * EDGE;

/// The first eigenvalues, falling, and their eigenvectors in rows, from the lower triangle of a row-major
/// matrix. `count` says how many, given them all.
///
/// Each vector is found alone, and its error is at most its residual over the distance to the next eigenvalue.
/// `None` if that may pass 1e-6, as when two eigenvalues are nearly equal.
pub fn leading(
    isa: Isa,
    matrix: &[f64],
    size: usize,
    count: impl FnOnce(&[f64]) -> usize,
) -> Result<Option<(Vec<f64>, Array2<f64>)>> {
    let mut reduction = Reduction::new(isa, size, true)?;
    let tridiagonal = reduction.reduce(matrix, size)?;
    // Squares of smaller entries would have underflowed.
    let Some(mut values) = tridiagonal.values().filter(|values| values[0] > 1e-100) else {
        return Ok(None);
    };
    let count = count(&values);
    let largest = values[0];
    let height = size.div_ceil(EDGE) + 1;
    let gap_below = |j: usize| values.get(j + 1).map_or(f64::INFINITY, |next| values[j] - next);
    let is_certain = |(j, residual): (usize, f64)| {
        residual + 8.0 * f64::EPSILON * largest < ANGLE * gap_below(j).min(gap_below(j.saturating_sub(1)))
    };
    let mut vectors = Array2::zeros((count, size));
    let mut columns = Buffer::<Block>::new(BATCH / EDGE * height)?;
    for start in (0..count).step_by(BATCH) {
        let mut groups = Vec::new();
        for (first, group) in (start..count).step_by(EDGE).zip(columns.chunks_mut(height)) {
            let eight = std::array::from_fn(|lane| values[(first + lane).min(count - 1)]);
            let residuals = isa.run(
                #[inline(always)]
                || tridiagonal.vectors(&eight, largest, group.as_flattened_mut()),
            );
            if !(first..count).zip(residuals).all(is_certain) {
                return Ok(None);
            }
            groups.push(group);
        }
        reduction.apply(&mut groups);
        for j in start..count.min(start + BATCH) {
            let found = groups[(j - start) / EDGE]
                .as_flattened()
                .iter()
                .map(|row| row[j % EDGE]);
            vectors
                .row_mut(j)
                .iter_mut()
                .zip(found)
                .for_each(|(entry, value)| *entry = value);
        }
    }
    values.truncate(count);
    Ok(Some((values, vectors)))
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;

    /// A matrix with these eigenvalues, and its eigenvectors in rows.
    fn with_spectrum(values: &[f64], mixed: bool) -> (Vec<f64>, Array2<f64>) {
        let size = values.len();
        let scrambled = Array2::from_shape_fn((size, size), |(i, j)| {
            ((i * i * 31 + j * 17 + i * j) as f64).sin()
        });
        let rotation = if mixed {
            repsim_linalg::unitary_factor(scrambled.view()).unwrap()
        } else {
            Array2::eye(size)
        };
        let matrix = (&rotation.t() * &Array1::from(values.to_vec())).dot(&rotation);
        (matrix.iter().copied().collect(), rotation)
    }

    #[test]
    fn it_finds_a_planted_spectrum_and_its_vectors() {
        for size in [1, 2, 7, 8, 9, 16, 17, 42, 131] {
            let spectra: [&dyn Fn(usize) -> f64; 3] = [
                &|j| 1.0 / (j + 1) as f64,
                &|j| {
                    if 2 * j < size {
                        1e12 * (size - j) as f64
                    } else {
                        0.0
                    }
                },
                &|j| {
                    if j == 0 {
                        1e4
                    } else {
                        (size - j) as f64 / size as f64
                    }
                },
            ];
            for (spectrum, mixed) in spectra
                .iter()
                .flat_map(|spectrum| [(spectrum, true), (spectrum, false)])
            {
                let planted = Vec::from_iter((0..size).map(spectrum));
                let (matrix, rotation) = with_spectrum(&planted, mixed);
                let count = planted.iter().filter(|&&value| value > 0.0).count();
                for isa in Isa::available() {
                    let (values, vectors) = leading(isa, &matrix, size, |_| count).unwrap().unwrap();
                    assert_eq!(values.len(), count);
                    for j in 0..count {
                        let found = vectors.row(j);
                        let expected = rotation.row(j);
                        let error = (&found - &(&expected * found.dot(&expected).signum()))
                            .pow2()
                            .sum()
                            .sqrt();
                        assert!(error < 1e-8, "{isa}, size {size}, vector {j}: {error}");
                        assert!(
                            (values[j] - planted[j]).abs() < 1e-13 * planted[0],
                            "{isa}, size {size}, {j}"
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn it_declines_eigenvalues_that_are_too_close() {
        for (gap, mixed) in [(0.0, true), (0.0, false), (1e-10, true)] {
            let (matrix, _) = with_spectrum(&[5.0, 4.0, 3.0 + gap, 3.0, 2.0, 1.0], mixed);
            let finds = |count: usize| leading(Isa::best(), &matrix, 6, |_| count).unwrap().is_some();
            assert_eq!([2, 3, 4, 6].map(finds), [true, false, false, false], "{gap}");
        }
    }
}
