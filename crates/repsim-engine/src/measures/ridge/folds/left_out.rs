//! The error of a ridge regression on groups of its training rows that are left out in turn, with no new fit.
//!
//! Let H be the hat matrix, intercept included, and e the plain residuals of the s rows of a group. Left out, they have
//! the residuals Me, for M = (I − H_gg)⁻¹. A spill file holds one square *correction* for each group and penalty:
//!
//! - Mostly it is M.
//! - For a group of more rows than the basis has columns, it is smaller. Let Z be the group's rows of the basis beside a
//!   column of ones, and H_gg = ZD²Zᵀ for a diagonal D. With S = DZᵀZD and RRᵀ = 2I − S, Woodbury's identity gives
//!   ‖Me‖² = ‖e‖² + ‖FZᵀe‖², and the correction is F = Rᵀ(I − S)⁻¹D.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;
use repsim_core::{Backend, Error, Layer, Precision, Result};
use repsim_io::store::Writer;

use super::cholesky::{inverse, inverse_factor};
use super::scaled::{Scaled, peak, wide_bytes};
use crate::prepare::multiply;

/// The corrections of groups up to this size are applied on the host, since a call to a device would take longer.
const SMALL_GROUP: usize = 64;

/// About how many rows are handled at a time, where groups are small or only their ZᵀZ is needed.
const BATCH_ROWS: usize = 256;

/// Consecutive training rows, whose corrections lie together in the file, penalty after penalty.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    rows: Range<usize>,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    /// Several groups of these sizes, each with its M.
    SmallGroups(Vec<usize>),
    /// One group, with its M.
    Dense,
    /// One group, with an F of so many rows.
    LowRank(usize),
}

impl Segment {
    /// Those of a fold whose basis has `rank` columns.
    pub fn all(group_sizes: &[usize], rank: usize, in_sample_space: bool) -> Vec<Self> {
        let mut segments = Vec::<Self>::new();
        for &size in group_sizes {
            let start = segments.last().map_or(0, |last| last.rows.end);
            let form = match segments.last_mut() {
                Some(Self {
                    rows,
                    form: Form::SmallGroups(sizes),
                }) if size <= SMALL_GROUP && rows.len() + size <= BATCH_ROWS => {
                    rows.end += size;
                    sizes.push(size);
                    continue;
                }
                _ if size <= SMALL_GROUP => Form::SmallGroups(vec![size]),
                _ if in_sample_space || size <= rank => Form::Dense,
                _ => Form::LowRank(rank + 1),
            };
            segments.push(Self {
                rows: start..start + size,
                form,
            });
        }
        segments
    }

    /// The shape in which its corrections under one penalty are stored.
    fn shape(&self) -> [usize; 2] {
        match &self.form {
            Form::SmallGroups(sizes) => [1, sizes.iter().map(|size| size * size).sum()],
            Form::Dense => [self.rows.len(); 2],
            Form::LowRank(order) => [*order; 2],
        }
    }
}

/// The most rows that a group's correction can have.
pub fn largest_order(largest_group: usize, rank: usize) -> usize {
    largest_group.min(SMALL_GROUP.max(rank + 1))
}

/// The values that a [`CorrectionWriter`] holds at once, for corrections of up to `order` rows.
pub fn writer_values(order: usize, rank: usize) -> usize {
    let rows_of_the_basis = 2 * order.max(BATCH_ROWS) * (rank + 1);
    let factors_and_products = 8 * order * order;
    rows_of_the_basis + factors_and_products
}

/// The hat matrix of a fold, in terms of its basis B.
pub struct Hat {
    /// Penalties × columns of B. In sample space I − H is B diag(weights) Bᵀ, and otherwise H is that plus 1/t.
    pub weights: Array2<f64>,
    pub in_sample_space: bool,
    /// t.
    pub training_rows: usize,
}

impl Hat {
    /// M, from a group's rows of B.
    fn dense(&self, basis: ArrayView2<f64>, penalty: usize) -> Array2<f64> {
        let mut block = (&basis * &self.weights.row(penalty)).dot(&basis.t());
        if !self.in_sample_space {
            block.mapv_inplace(|entry| -entry - 1.0 / self.training_rows as f64);
            block.diag_mut().mapv_inplace(|entry| 1.0 + entry);
        }
        inverse(block.view())
    }

    /// F, from a group's ZᵀZ.
    fn low_rank(&self, scatter: &Array2<f64>, penalty: usize) -> Array2<f64> {
        let weights = self.weights.row(penalty).into_iter().copied();
        let roots = Array1::from_iter(weights.chain([1.0 / self.training_rows as f64]).map(f64::sqrt));
        let mut shifted = -(scatter * &roots * roots.view().insert_axis(Axis(1)));
        shifted.diag_mut().mapv_inplace(|entry| 1.0 + entry);
        let resolvent = inverse(shifted.view());
        shifted.diag_mut().mapv_inplace(|entry| 1.0 + entry);
        // Rᵀ = R⁻¹(RRᵀ).
        inverse_factor(shifted.view()).dot(&shifted).dot(&resolvent) * &roots
    }
}

/// Takes a fold's basis on its training rows, in any blocks, and writes the corrections. Their bits do not depend on the blocks.
pub struct CorrectionWriter {
    hat: Hat,
    precision: Precision,
    /// Those that are not yet written, the next one last.
    segments: Vec<Segment>,
    /// How many rows it has taken, and those that are not yet used.
    taken: usize,
    pending: Vec<f64>,
    /// ZᵀZ of the used rows of a low-rank segment.
    scatter: Option<Array2<f64>>,
    /// The largest magnitude in each segment's corrections, for each penalty.
    pub peaks: Vec<f64>,
}

impl CorrectionWriter {
    pub fn new(hat: Hat, group_sizes: &[usize], precision: Precision) -> Self {
        let mut segments = Segment::all(group_sizes, hat.weights.ncols(), hat.in_sample_space);
        segments.reverse();
        Self {
            hat,
            precision,
            segments,
            taken: 0,
            pending: Vec::new(),
            scatter: None,
            peaks: Vec::new(),
        }
    }

    pub fn push(&mut self, basis: ArrayView2<f64>, file: &mut Writer) -> Result<()> {
        for row in basis.rows() {
            let Some(segment) = self.segments.last() else {
                break;
            };
            self.pending.extend(row);
            self.taken += 1;
            if self.taken == segment.rows.end {
                self.write_segment(file)?;
            } else if matches!(segment.form, Form::LowRank(_)) && self.pending.len() == BATCH_ROWS * row.len()
            {
                self.scatter = Some(self.take_scatter()?);
            }
        }
        Ok(())
    }

    fn take_pending(&mut self) -> Result<Array2<f64>> {
        let rank = self.hat.weights.ncols();
        let values = std::mem::take(&mut self.pending);
        Array2::from_shape_vec((values.len() / rank, rank), values).map_err(Error::failure)
    }

    /// ZᵀZ of all the present segment's rows so far.
    fn take_scatter(&mut self) -> Result<Array2<f64>> {
        let basis = self.take_pending()?;
        let with_ones = concatenate![Axis(1), basis, Array2::ones((basis.nrows(), 1))];
        let scatter = with_ones.t().dot(&with_ones);
        Ok(self
            .scatter
            .take()
            .into_iter()
            .fold(scatter, |sum, earlier| sum + earlier))
    }

    fn write_segment(&mut self, file: &mut Writer) -> Result<()> {
        let Some(Segment { rows, form }) = self.segments.pop() else {
            return Ok(());
        };
        let source = if let Form::LowRank(_) = form {
            self.take_scatter()?
        } else {
            self.take_pending()?
        };
        for penalty in 0..self.hat.weights.nrows() {
            let values = match &form {
                Form::LowRank(_) => Vec::from_iter(self.hat.low_rank(&source, penalty)),
                Form::Dense => Vec::from_iter(self.hat.dense(source.view(), penalty)),
                Form::SmallGroups(sizes) => {
                    let groups = consecutive(0..rows.len(), sizes);
                    groups
                        .flat_map(|group| self.hat.dense(source.slice(s![group, ..]), penalty))
                        .collect()
                }
            };
            self.peaks.push(peak(&values));
            file.write(&wide_bytes(&values, self.precision))?;
        }
        Ok(())
    }
}

/// `rows`, cut into parts of the given sizes.
fn consecutive(rows: Range<usize>, sizes: &[usize]) -> impl Iterator<Item = Range<usize>> {
    sizes.iter().scan(rows.start, |end, size| {
        *end += size;
        Some(*end - size..*end)
    })
}

/// A segment's corrections, in their file.
pub struct Corrections<'a> {
    segment: Segment,
    by_penalty: Vec<(Layer<'a>, f64)>,
    /// The segment's rows of B, if its form needs them.
    basis: Option<Scaled<'a>>,
}

impl<'a> Corrections<'a> {
    /// `next` gives the file's next matrix of some shape, `peaks` has one for each penalty, and `basis` is B on all
    /// training rows.
    pub fn read(
        segment: Segment,
        peaks: &[f64],
        basis: &Layer<'a>,
        mut next: impl FnMut([usize; 2]) -> Layer<'a>,
    ) -> Self {
        let is_low_rank = matches!(segment.form, Form::LowRank(_));
        Self {
            by_penalty: peaks.iter().map(|&peak| (next(segment.shape()), peak)).collect(),
            basis: is_low_rank.then(|| Scaled::new(basis.select(segment.rows.clone().collect()), 1.0)),
            segment,
        }
    }

    fn is_on_host(&self) -> bool {
        matches!(self.segment.form, Form::SmallGroups(_))
    }

    /// Σ‖Me‖² over its groups, for each row of `residuals`.
    fn errors(&self, backend: &dyn Backend, penalty: usize, residuals: &Array2<f64>) -> Result<Array1<f64>> {
        let (stored, peak) = &self.by_penalty[penalty];
        let residuals = residuals.slice(s![.., self.segment.rows.clone()]);
        if let Form::SmallGroups(sizes) = &self.segment.form {
            return errors_on_host(&stored.read_f64(0..1)?, sizes, residuals);
        }
        let correction = Scaled::new(stored.clone(), *peak);
        let corrected = |values: ArrayView2<f64>| {
            let values = Scaled::of(values);
            let products = multiply(backend, values.operand(), correction.operand())?;
            Ok(squared_lengths(
                (products / (values.scale() * correction.scale())).view(),
            ))
        };
        match &self.basis {
            None => corrected(residuals),
            Some(basis) => {
                let projected = project(backend, residuals, basis)?;
                corrected(projected.view()).map(|excess| excess + squared_lengths(residuals))
            }
        }
    }
}

fn squared_lengths(rows: ArrayView2<f64>) -> Array1<f64> {
    rows.map_axis(Axis(1), |row| row.dot(&row))
}

/// Zᵀe for each row e of `residuals`.
fn project(backend: &dyn Backend, residuals: ArrayView2<f64>, basis: &Scaled) -> Result<Array2<f64>> {
    let by_sample = Scaled::of(residuals.t());
    let products = backend.product(by_sample.operand(), basis.operand())?;
    let products = Array2::from_shape_vec((residuals.nrows(), basis.layer.features()), products)
        .map_err(Error::failure)?;
    let sums = residuals.sum_axis(Axis(1)).insert_axis(Axis(1));
    Ok(concatenate![
        Axis(1),
        products / (by_sample.scale() * basis.scale()),
        sums
    ])
}

fn errors_on_host(mut stored: &[f64], sizes: &[usize], residuals: ArrayView2<f64>) -> Result<Array1<f64>> {
    let mut corrected = Array2::zeros(residuals.dim());
    for group in consecutive(0..residuals.ncols(), sizes) {
        let size = group.len();
        let values = stored.split_off(..size * size).unwrap_or_default();
        let correction = ArrayView2::from_shape((size, size), values).map_err(Error::failure)?;
        let plain = residuals.slice(s![.., group.clone()]);
        ndarray::linalg::general_mat_mul(
            1.0,
            &plain,
            &correction,
            0.0,
            &mut corrected.slice_mut(s![.., group]),
        );
    }
    Ok(squared_lengths(corrected.view()))
}

/// For each row of plain residuals under a penalty, the sum of the squared residuals of all groups when they are left out.
pub fn left_out_errors(
    backend: &dyn Backend,
    corrections: &[Corrections],
    penalty: usize,
    residuals: &Array2<f64>,
) -> Result<Array1<f64>> {
    let errors = |segment: &Corrections| segment.errors(backend, penalty, residuals);
    let mut parts: Vec<_> = corrections
        .par_iter()
        .filter(|segment| segment.is_on_host())
        .map(errors)
        .collect();
    parts.extend(
        corrections
            .iter()
            .filter(|segment| !segment.is_on_host())
            .map(errors),
    );
    parts
        .into_iter()
        .try_fold(Array1::zeros(residuals.nrows()), |sum, part| Ok(sum + part?))
}

#[cfg(test)]
mod tests {
    use repsim_core::draws;

    use super::*;

    #[test]
    fn small_groups_share_a_segment_and_tall_ones_have_a_low_rank() {
        let forms = |in_sample_space| {
            let segments = Segment::all(&[3, 5, 70, 200, 64, 64, 64, 64, 1], 100, in_sample_space);
            assert_eq!(segments.last().unwrap().rows, 534..535);
            Vec::from_iter(segments.into_iter().map(|segment| segment.form))
        };
        let [first, full, last] = [vec![3, 5], vec![64; 4], vec![1]].map(Form::SmallGroups);
        assert_eq!(forms(false), [first, Form::Dense, Form::LowRank(101), full, last]);
        assert_eq!(forms(true)[2], Form::Dense);
    }

    #[test]
    fn both_forms_give_one_error() {
        let mut draw = draws(0, 0);
        let mut random = |shape| Array2::from_shape_simple_fn(shape, || draw(2001) as f64 / 5000.0 - 0.2);
        let basis = random((30, 4));
        let residuals = random((30, 1));
        let hat = Hat {
            weights: random((1, 4)) + 0.5,
            in_sample_space: false,
            training_rows: 90,
        };
        let with_ones = concatenate![Axis(1), basis, Array2::ones((30, 1))];
        let excess = hat
            .low_rank(&with_ones.t().dot(&with_ones), 0)
            .dot(&with_ones.t())
            .dot(&residuals);
        let dense = hat.dense(basis.view(), 0).dot(&residuals).pow2().sum();
        assert!((residuals.pow2().sum() + excess.pow2().sum() - dense).abs() < 1e-12);
    }
}
