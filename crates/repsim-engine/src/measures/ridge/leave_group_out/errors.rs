//! Applies the stored corrections to residuals, which gives the errors of the groups when they are left out.
//!
//! Residuals have one row for each *trial*: one target under one penalty. A [`Segment`] is the groups whose corrections
//! are applied together: either one large group, or several small ones.
//!
//! A group with the residuals e has the left-out error ‖Me‖². Its [correction](super) is either the matrix M, or a
//! smaller F with ‖Me‖² = ‖e‖² + ‖FZᵀe‖². Z is the group's s rows of the basis B, beside a column of ones.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a fold has t training rows, and B has r columns. Here
//! `penalty` is an index into the fold's penalties.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;
use repsim_core::{Backend, Error, Layer, Result};

use super::segments::{Form, Segment, group_rows};
use crate::measures::ridge::scaled::ScaledMatrix;
use crate::prepare::multiply;

/// The f64 values that [`left_out_errors`] holds for each trial.
pub fn values_per_trial(largest_group: usize) -> usize {
    let copied_residuals = largest_group;
    // A product is assembled from tiles, so it can be there twice.
    let corrected_residuals = 2 * largest_group;
    copied_residuals + corrected_residuals
}

/// For each trial, Σ‖Me‖² over all groups. `residuals` is trials × t, and all trials have the same `penalty`.
pub fn left_out_errors(
    backend: &dyn Backend,
    segments: &[Corrections],
    penalty: usize,
    residuals: &Array2<f64>,
) -> Result<Array1<f64>> {
    // Segments of small groups are multiplied on the host, in parallel. The back end takes the others in turn.
    let host_errors: Vec<_> = segments
        .par_iter()
        .filter(|segment| segment.is_on_host())
        .map(|segment| segment.errors(backend, penalty, residuals))
        .collect();

    let mut total = Array1::zeros(residuals.nrows());
    for errors in host_errors {
        total += &errors?;
    }
    for segment in segments.iter().filter(|segment| !segment.is_on_host()) {
        total += &segment.errors(backend, penalty, residuals)?;
    }
    Ok(total)
}

/// A segment's corrections, which stay in their file.
pub struct Corrections<'a> {
    segment: Segment,
    by_penalty: Vec<StoredMatrix<'a>>,
    /// The segment's rows of B, if its correction is the low-rank F.
    low_rank_basis: Option<ScaledMatrix<'a>>,
}

struct StoredMatrix<'a> {
    values: Layer<'a>,
    /// The largest absolute value in `values`.
    peak: f64,
}

impl<'a> Corrections<'a> {
    /// `peaks` has the largest absolute value of each penalty's stored matrix, and `train_basis` is B on all training
    /// rows. `next_matrix` gives the file's next matrix of some shape.
    pub fn read(
        segment: Segment,
        peaks: &[f64],
        train_basis: &Layer<'a>,
        mut next_matrix: impl FnMut([usize; 2]) -> Layer<'a>,
    ) -> Self {
        let mut by_penalty = Vec::with_capacity(peaks.len());
        for &peak in peaks {
            let values = next_matrix(segment.stored_shape());
            by_penalty.push(StoredMatrix { values, peak });
        }
        let low_rank_basis = if segment.form.is_low_rank() {
            let rows = train_basis.select(segment.rows.clone().collect());
            // No column of B is longer than 1 on the training rows, so no entry is larger.
            let peak_bound = 1.0;
            Some(ScaledMatrix::new(rows, peak_bound))
        } else {
            None
        };
        Self {
            segment,
            by_penalty,
            low_rank_basis,
        }
    }

    fn is_on_host(&self) -> bool {
        matches!(self.segment.form, Form::SmallGroups(_))
    }

    /// For each trial, Σ‖Me‖² over the segment's groups. `residuals` is trials × t.
    fn errors(&self, backend: &dyn Backend, penalty: usize, residuals: &Array2<f64>) -> Result<Array1<f64>> {
        let stored = &self.by_penalty[penalty];
        let residuals = residuals.slice(s![.., self.segment.rows.clone()]);
        if let Form::SmallGroups(sizes) = &self.segment.form {
            // The small groups' corrections are stored end to end, as a matrix of one row.
            let corrections = stored.values.read_f64(0..1)?;
            return errors_on_host(&corrections, sizes, residuals);
        }

        let correction = ScaledMatrix::new(stored.values.clone(), stored.peak);
        match &self.low_rank_basis {
            // ‖Me‖².
            None => corrected_squared_lengths(backend, &correction, residuals),
            // ‖FZᵀe‖² + ‖e‖².
            Some(basis) => {
                let projected = project(backend, residuals, basis)?;
                let excess = corrected_squared_lengths(backend, &correction, projected.view())?;
                Ok(excess + squared_lengths(residuals))
            }
        }
    }
}

fn squared_lengths(rows: ArrayView2<f64>) -> Array1<f64> {
    rows.map_axis(Axis(1), |row| row.dot(&row))
}

/// ‖Cv‖² for the correction C and each row v of `vectors`.
fn corrected_squared_lengths(
    backend: &dyn Backend,
    correction: &ScaledMatrix,
    vectors: ArrayView2<f64>,
) -> Result<Array1<f64>> {
    let vectors = ScaledMatrix::copy_of(vectors);
    let products = multiply(backend, vectors.operand(), correction.operand())?;
    let corrected = products / (vectors.scale() * correction.scale());
    Ok(squared_lengths(corrected.view()))
}

/// Trials × (r + 1): Zᵀe for each row e of `residuals` (trials × s). `basis` is s × r.
fn project(backend: &dyn Backend, residuals: ArrayView2<f64>, basis: &ScaledMatrix) -> Result<Array2<f64>> {
    // `product` sums over its operands' rows, so both need one row for each sample.
    let by_sample = ScaledMatrix::copy_of(residuals.t());
    let products = backend.product(by_sample.operand(), basis.operand())?;
    let shape = (residuals.nrows(), basis.layer.features());
    let products = Array2::from_shape_vec(shape, products).map_err(Error::failure)?;

    let on_basis = products / (by_sample.scale() * basis.scale());
    let on_intercept = residuals.sum_axis(Axis(1)).insert_axis(Axis(1));
    Ok(concatenate![Axis(1), on_basis, on_intercept])
}

/// For each trial, Σ‖Me‖² over small groups of these `sizes`. `stored` has each group's M, one after another.
fn errors_on_host(mut stored: &[f64], sizes: &[usize], residuals: ArrayView2<f64>) -> Result<Array1<f64>> {
    let mut corrected = Array2::zeros(residuals.dim());
    for rows in group_rows(sizes) {
        let size = rows.len();
        let values = stored.split_off(..size * size).unwrap_or_default();
        let correction = ArrayView2::from_shape((size, size), values).map_err(Error::failure)?;

        // Each row of `group_corrected` is set to eᵀM, which is (Me)ᵀ since M is symmetric.
        let group_residuals = residuals.slice(s![.., rows.clone()]);
        let mut group_corrected = corrected.slice_mut(s![.., rows]);
        general_mat_mul(1.0, &group_residuals, &correction, 0.0, &mut group_corrected);
    }
    Ok(squared_lengths(corrected.view()))
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn each_small_group_takes_its_own_correction() {
        let stored = [3.0, 2.0, 1.0, 1.0, 2.0];
        let residuals = array![[1.0, 1.0, 0.0], [0.0, 1.0, -1.0]];
        let errors = errors_on_host(&stored, &[1, 2], residuals.view()).unwrap();
        assert_eq!(errors, array![14.0, 2.0]);
    }
}
