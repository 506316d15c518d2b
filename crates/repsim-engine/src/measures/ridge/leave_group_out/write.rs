//! Writes a fold's corrections, segment by segment, as the rows of its basis arrive.
//!
//! A group's [correction](super) turns its residuals into its error when it is left out of the fit. A low-rank
//! correction needs only ZᵀZ, where Z is the group's rows of the basis B beside a column of ones. B is defined in
//! ridge's [notation](crate::measures::ridge#notation). A [`Segment`] is one large group, or several small ones.

use ndarray::{Array2, ArrayView2, s};
use repsim_core::{Error, Precision, Result};
use repsim_io::store::SpillWriter;

use super::hat::{Hat, with_intercept};
use super::segments::{BATCH_ROWS, Form, Segment, group_rows};
use crate::measures::ridge::scaled::{encode_wide, peak};

/// The f64 values that a [`CorrectionWriter`] holds at once, for corrections of up to `order` rows and a basis of
/// `rank` columns.
pub fn writer_values(order: usize, rank: usize) -> usize {
    // The pending rows, and their weighted copy or Z.
    let basis_rows = 2 * order.max(BATCH_ROWS) * (rank + 1);
    let factors_and_products = 8 * order * order;
    basis_rows + factors_and_products
}

/// Takes B on the training rows, in blocks of any size. The corrections' bits do not depend on those sizes.
pub struct CorrectionWriter {
    hat: Hat,
    precision: Precision,
    /// The segments that are not yet written, in reverse order. The last is the *current* one, whose rows are arriving.
    unwritten: Vec<Segment>,
    /// How many rows of B have arrived.
    rows_taken: usize,
    /// The current segment's rows of B, one after another, but for those that are already in `scatter`.
    pending_rows: Vec<f64>,
    /// For a low-rank segment, ZᵀZ of its earlier rows.
    scatter: Option<Array2<f64>>,
    /// For each written segment and each penalty, the largest absolute value in its corrections.
    pub peaks: Vec<f64>,
}

impl CorrectionWriter {
    pub fn new(hat: Hat, group_sizes: &[usize], precision: Precision) -> Self {
        let mut unwritten = Segment::of_groups(hat.space, group_sizes, hat.weights.ncols());
        unwritten.reverse();
        Self {
            hat,
            precision,
            unwritten,
            rows_taken: 0,
            pending_rows: Vec::new(),
            scatter: None,
            peaks: Vec::new(),
        }
    }

    /// Takes the next rows of B, and writes each segment that they complete.
    pub fn push(&mut self, basis: ArrayView2<f64>, file: &mut SpillWriter) -> Result<()> {
        for row in basis.rows() {
            let Some(segment) = self.unwritten.last() else {
                break;
            };
            self.pending_rows.extend(row);
            self.rows_taken += 1;

            let has_full_batch = self.pending_rows.len() == BATCH_ROWS * row.len();
            if self.rows_taken == segment.rows.end {
                self.write_segment(file)?;
            } else if segment.form.is_low_rank() && has_full_batch {
                // Only ZᵀZ is needed, so the pending rows are added to it and dropped.
                self.scatter = Some(self.take_scatter()?);
            }
        }
        Ok(())
    }

    fn take_pending_rows(&mut self) -> Result<Array2<f64>> {
        let rank = self.hat.weights.ncols();
        let values = std::mem::take(&mut self.pending_rows);
        Array2::from_shape_vec((values.len() / rank, rank), values).map_err(Error::failure)
    }

    /// ZᵀZ of all the current segment's rows so far. It empties both `pending_rows` and `scatter`.
    fn take_scatter(&mut self) -> Result<Array2<f64>> {
        let z = with_intercept(self.take_pending_rows()?.view());
        let mut scatter = z.t().dot(&z);
        if let Some(earlier) = self.scatter.take() {
            scatter += &earlier;
        }
        Ok(scatter)
    }

    /// Writes the current segment, whose rows have all arrived.
    fn write_segment(&mut self, file: &mut SpillWriter) -> Result<()> {
        let Some(segment) = self.unwritten.pop() else {
            return Ok(());
        };
        match &segment.form {
            Form::LowRank(_) => {
                let scatter = self.take_scatter()?;
                self.write_each_penalty(file, |hat, penalty| {
                    Vec::from_iter(hat.low_rank_correction(&scatter, penalty))
                })
            }
            Form::Dense => {
                let basis = self.take_pending_rows()?;
                self.write_each_penalty(file, |hat, penalty| {
                    Vec::from_iter(hat.dense_correction(basis.view(), penalty))
                })
            }
            Form::SmallGroups(sizes) => {
                let basis = self.take_pending_rows()?;
                self.write_each_penalty(file, |hat, penalty| {
                    group_rows(sizes)
                        .flat_map(|rows| hat.dense_correction(basis.slice(s![rows, ..]), penalty))
                        .collect()
                })
            }
        }
    }

    /// Writes the current segment's corrections under each penalty. Given a penalty's index, `corrections` returns
    /// their entries in row-major order.
    fn write_each_penalty(
        &mut self,
        file: &mut SpillWriter,
        corrections: impl Fn(&Hat, usize) -> Vec<f64>,
    ) -> Result<()> {
        for penalty in 0..self.hat.weights.nrows() {
            let values = corrections(&self.hat, penalty);
            self.peaks.push(peak(&values));
            file.write(&encode_wide(&values, self.precision))?;
        }
        Ok(())
    }
}
