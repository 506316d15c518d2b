//! Eigenvalues and leading eigenvectors of Gram matrices, in f64. Without this solver, `procrustes`, `svcca` and
//! `angular-shape` fall behind NumPy on wide layers (see `docs/performance.md`).
//!
//! 1. `to_band` reduces the matrix to a band.
//! 2. `to_tridiagonal` reduces the band to a tridiagonal matrix. `reduction` runs these two steps.
//! 3. `ql_iteration` finds the eigenvalues. Where only the sum of their roots is wanted, `quadrature` is tried first.
//! 4. `inverse_iteration` finds the tridiagonal matrix's eigenvectors, which `reduction` transforms back.
//!
//! Unlike a general solver, it does not orthogonalise the eigenvectors of close eigenvalues. It declines such a matrix.
#![allow(clippy::needless_range_loop)]

mod band;
mod block;
mod householder;
mod inverse_iteration;
mod ql_iteration;
mod quadrature;
mod reduction;
mod to_band;
mod to_tridiagonal;
mod tridiagonal;

use ndarray::{Array2, ArrayViewMut1};
use repsim_core::{Result, stop};

use self::block::{Block, EDGE};
pub(crate) use self::ql_iteration::eigenvalues;
pub(crate) use self::quadrature::sum_of_roots;
pub(crate) use self::reduction::Reduction;
use self::tridiagonal::MIN_SCALE;
use crate::buffer::Buffer;
use crate::simd::Isa;

/// The largest sine of the angle between a vector that is returned and the true eigenvector.
const MAX_SINE: f64 = 1e-6;

/// The number of vectors that are transformed back in one pass over the reflections.
const BATCH: usize = 6 * EDGE;

/// The largest eigenvalues of a symmetric matrix, and their eigenvectors.
pub struct LeadingEigenpairs {
    /// The eigenvalues, in descending order.
    pub values: Vec<f64>,
    /// The eigenvectors, one in each row.
    pub vectors: Array2<f64>,
}

/// The leading eigenpairs of a row-major matrix, of which only the lower triangle is read. `choose_count` is given all
/// the eigenvalues in descending order, and says how many are wanted.
///
/// Returns `None` if a vector may be off by more than 1e-6, as when two eigenvalues are nearly equal.
pub fn leading(
    isa: Isa,
    matrix: &[f64],
    size: usize,
    choose_count: impl FnOnce(&[f64]) -> usize,
) -> Result<Option<LeadingEigenpairs>> {
    let mut reduction = Reduction::for_eigenvectors(isa, size)?;
    let tridiagonal = reduction.reduce(matrix, size)?;
    let Some(mut values) = eigenvalues(&tridiagonal) else {
        return Ok(None);
    };
    let largest = values[0];
    // At so small a scale, squares of the entries may have underflowed.
    if largest <= MIN_SCALE {
        return Ok(None);
    }

    let count = choose_count(&values);
    let mut vectors = Array2::zeros((count, size));
    // A *group* is a `size` × 8 matrix, stored as 8 × 8 blocks, with one vector in each of its columns, or *lanes*. It
    // ends with an extra block of zeros, since the reflections of `back_transform` may overhang its last row.
    let blocks_per_group = size.div_ceil(EDGE) + 1;
    let mut batch = Buffer::<Block>::new(BATCH / EDGE * blocks_per_group)?;

    for batch_start in (0..count).step_by(BATCH) {
        stop::check()?;
        let mut groups = Vec::new();
        for (group_start, group) in (batch_start..count)
            .step_by(EDGE)
            .zip(batch.chunks_mut(blocks_per_group))
        {
            // The last group's spare lanes repeat the last eigenvalue.
            let group_values = std::array::from_fn(|lane| values[(group_start + lane).min(count - 1)]);
            let residuals = isa.run(
                #[inline(always)]
                || {
                    inverse_iteration::eigenvectors(
                        &tridiagonal,
                        &group_values,
                        largest,
                        group.as_flattened_mut(),
                    )
                },
            );
            for (index, residual) in (group_start..count).zip(residuals) {
                if !is_accurate(&values, index, residual) {
                    return Ok(None);
                }
            }
            groups.push(group);
        }

        reduction.back_transform(&mut groups);
        for index in batch_start..count.min(batch_start + BATCH) {
            let group = &groups[(index - batch_start) / EDGE];
            copy_lane(group, index % EDGE, vectors.row_mut(index));
        }
    }

    values.truncate(count);
    Ok(Some(LeadingEigenpairs { values, vectors }))
}

/// Whether the vector of `descending[index]` is within [`MAX_SINE`] of the true one. That sine is at most the vector's
/// residual over the gap to the nearest other eigenvalue (Davis and Kahan). A residual of NaN fails.
fn is_accurate(descending: &[f64], index: usize, residual: f64) -> bool {
    let mut gap = f64::INFINITY;
    if index > 0 {
        gap = descending[index - 1] - descending[index];
    }
    if let Some(next) = descending.get(index + 1) {
        gap = gap.min(descending[index] - next);
    }

    let rounding_error = 8.0 * f64::EPSILON * descending[0];
    residual + rounding_error < MAX_SINE * gap
}

/// Copies one of a group's eight vectors.
fn copy_lane(group: &[Block], lane: usize, mut vector: ArrayViewMut1<f64>) {
    for (entry, row) in vector.iter_mut().zip(group.as_flattened()) {
        *entry = row[lane];
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;

    /// The eigenvectors of a test's matrix.
    #[derive(Clone, Copy)]
    enum Basis {
        Standard,
        Rotated,
    }

    /// A row-major matrix with these eigenvalues, and its eigenvectors in rows.
    fn with_spectrum(values: &[f64], basis: Basis) -> (Vec<f64>, Array2<f64>) {
        let size = values.len();
        let scrambled = Array2::from_shape_fn((size, size), |(i, j)| {
            ((i * i * 31 + j * 17 + i * j) as f64).sin()
        });
        let vectors = match basis {
            Basis::Standard => Array2::eye(size),
            Basis::Rotated => repsim_linalg::unitary_factor(scrambled.view()).unwrap(),
        };
        let matrix = (&vectors.t() * &Array1::from(values.to_vec())).dot(&vectors);
        (matrix.iter().copied().collect(), vectors)
    }

    /// Checks that every positive eigenvalue is found, with its vector, on every instruction set.
    fn assert_finds(planted: &[f64], basis: Basis) {
        let size = planted.len();
        let (matrix, planted_vectors) = with_spectrum(planted, basis);
        let count = planted.iter().filter(|&&value| value > 0.0).count();
        for isa in Isa::available() {
            let LeadingEigenpairs { values, vectors } =
                leading(isa, &matrix, size, |_| count).unwrap().unwrap();
            assert_eq!(values.len(), count);
            for j in 0..count {
                let actual = vectors.row(j);
                let expected = planted_vectors.row(j);
                let sign = actual.dot(&expected).signum();
                let error = (&actual - &(&expected * sign)).pow2().sum().sqrt();
                assert!(error < 1e-8, "{isa}, size {size}, vector {j}: {error}");
                assert!(
                    (values[j] - planted[j]).abs() < 1e-13 * planted[0],
                    "{isa}, size {size}, {j}"
                );
            }
        }
    }

    #[test]
    fn it_finds_a_planted_spectrum_and_its_vectors() {
        for size in [1_usize, 2, 7, 8, 9, 16, 17, 42, 131] {
            let harmonic: Vec<f64> = (0..size).map(|j| 1.0 / (j + 1) as f64).collect();

            let mut half_rank: Vec<f64> = (0..size).map(|j| 1e12 * (size - j) as f64).collect();
            half_rank[size.div_ceil(2)..].fill(0.0);

            let mut one_dominant: Vec<f64> = (0..size).map(|j| (size - j) as f64 / size as f64).collect();
            one_dominant[0] = 1e4;

            for planted in [harmonic, half_rank, one_dominant] {
                assert_finds(&planted, Basis::Rotated);
                assert_finds(&planted, Basis::Standard);
            }
        }
    }

    #[test]
    fn it_declines_eigenvalues_that_are_too_close() {
        for (gap, basis) in [
            (0.0, Basis::Rotated),
            (0.0, Basis::Standard),
            (1e-10, Basis::Rotated),
        ] {
            let (matrix, _) = with_spectrum(&[5.0, 4.0, 3.0 + gap, 3.0, 2.0, 1.0], basis);
            let finds = |count: usize| leading(Isa::best(), &matrix, 6, |_| count).unwrap().is_some();
            assert_eq!([2, 3, 4, 6].map(finds), [true, false, false, false], "{gap}");
        }
    }
}
