//! Exact medians by radix selection: each pass over the values settles 16 more bits, so the values need never
//! be held together. Floats that are not negative sort as their bit patterns do.

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::backend::{DIGIT_BITS, Stack};
use repsim_core::{Backend, Result};
use serde::{Deserialize, Serialize};

use super::Context;
use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};
use crate::plan::ROW_PADDING;

const DIGIT_VALUES: usize = 1 << DIGIT_BITS;

/// The memory that one search takes: a histogram for each of the two middle values.
pub const BYTES: u64 = (2 * DIGIT_VALUES * size_of::<u64>()) as u64;

/// How often each digit comes next, among the values that start with some bits.
#[derive(Serialize, Deserialize)]
struct Histogram {
    leading_bits: u64,
    counts: Vec<u64>,
}

/// The counts of one pass over the values. A *digit* is [`DIGIT_BITS`] consecutive bits of a value.
#[derive(Serialize, Deserialize)]
pub struct DigitCounts {
    /// The lowest bit of the digit that is counted.
    shift: u32,
    /// One for each of the two middle values, or one for both while their settled bits are the same.
    histograms: Vec<Histogram>,
}

impl DigitCounts {
    /// Counts the values in some columns of a stack's row.
    pub fn count(
        &mut self,
        backend: &dyn Backend,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
    ) -> Result<()> {
        for Histogram { leading_bits, counts } in &mut self.histograms {
            backend
                .order()
                .count_digits(stack, row, columns.clone(), *leading_bits, self.shift, counts)?;
        }
        Ok(())
    }
}

/// The search for the value with some rank.
struct Selection {
    /// The bits of the value that are settled.
    leading_bits: u64,
    /// Its rank, from 0, among the values that start with those bits.
    rank: u64,
}

impl Selection {
    fn of_rank(rank: u64) -> Self {
        Self {
            leading_bits: 0,
            rank,
        }
    }

    fn empty_histogram(&self) -> Histogram {
        Histogram {
            leading_bits: self.leading_bits,
            counts: vec![0; DIGIT_VALUES],
        }
    }

    /// Settles the next digit, from the counts of its histogram.
    fn settle_next_digit(&mut self, counts: &[u64]) {
        let mut digit = 0;
        while digit < counts.len() && counts[digit] <= self.rank {
            self.rank -= counts[digit];
            digit += 1;
        }
        self.leading_bits = self.leading_bits << DIGIT_BITS | digit as u64;
    }

    /// The value, once all of its bits are settled.
    fn value(&self, wide_bits: u32) -> f64 {
        if wide_bits == u32::BITS {
            f32::from_bits(self.leading_bits as u32).into()
        } else {
            f64::from_bits(self.leading_bits)
        }
    }
}

/// The median of `count` wide values, none negative: the mean of the two middle values. `pass` must
/// [count](DigitCounts::count) each value once.
pub fn of(
    backend: &dyn Backend,
    count: usize,
    mut pass: impl FnMut(DigitCounts) -> Result<DigitCounts>,
) -> Result<f64> {
    let wide_bits = u8::BITS * backend.precision().wide_bytes() as u32;
    let mut lower = Selection::of_rank((count as u64 - 1) / 2);
    let mut upper = Selection::of_rank(count as u64 / 2);
    for shift in (0..wide_bits).step_by(DIGIT_BITS as usize).rev() {
        let mut histograms = vec![lower.empty_histogram()];
        if upper.leading_bits != lower.leading_bits {
            histograms.push(upper.empty_histogram());
        }
        let histograms = pass(DigitCounts { shift, histograms })?.histograms;
        // If there is only one histogram, it is both the first and the last.
        lower.settle_next_digit(&histograms[0].counts);
        upper.settle_next_digit(&histograms[histograms.len() - 1].counts);
    }
    Ok((lower.value(wide_bits) + upper.value(wide_bits)) / 2.0)
}

/// The median of the first `len` values in a stack's row.
fn of_row(backend: &dyn Backend, stack: &Stack, row: usize, len: usize) -> Result<f64> {
    of(backend, len, |mut digits| {
        digits.count(backend, stack, row, 0..len)?;
        Ok(digits)
    })
}

/// The median of each row of a sweep's stack, which holds one layer's squared distances. The result is empty unless the
/// stack holds all tiles.
pub fn of_held_tiles(sweep: &mut Sweep) -> Result<Vec<f64>> {
    let context = sweep.context;
    let rows = sweep.rows.len();
    let Some(stack) = sweep.full_stack() else {
        return Ok(Vec::new());
    };
    // A GPU has one stream, and every thread that waited on it would pin a buffer of its own.
    let is_on_gpu = context.budget.gpu_stacks.is_some();
    let threads = if is_on_gpu {
        1
    } else {
        (context.budget.scratch / BYTES).max(1) as usize
    };
    let rows_per_thread = rows.div_ceil(threads);
    (0..rows)
        .into_par_iter()
        .with_min_len(rows_per_thread)
        .map(|row| of_row(context.backend, stack, row, context.plan.shape.sample_pairs()))
        .collect()
}

/// How many layers' distances are held in full at once. It is 0 if even one layer's do not fit.
fn layers_held_at_once(context: &Context) -> usize {
    let values = sweep::value_limits(context.plan, context.budget).stacked;
    let fitting = values / (context.plan.shape.sample_pairs() + ROW_PADDING);
    fitting.min(2 * rayon::current_num_threads())
}

/// The median of each matrix in `batch`, which has at most as many as [fit](layers_held_at_once). If none fits, `batch`
/// has one matrix, whose tiles are computed again in each pass. `kind` names the bookmarks of those passes.
fn of_batch<'a>(context: &'a Context<'a>, kind: &str, batch: &[LayerMatrix<'a>]) -> Result<Vec<f64>> {
    let backend = context.backend;
    let mut sweep = Sweep::new(context, batch.to_vec());
    if layers_held_at_once(context) > 0 {
        sweep.hold_all_tiles()?;
        return of_held_tiles(&mut sweep);
    }
    let median = of(backend, context.plan.shape.sample_pairs(), |digits| {
        let bookmark_name = format!("{kind}-{}-{}", batch[0].layer, digits.shift);
        sweep.fold(&bookmark_name, digits, |digits, stacked| {
            let only_row = 0;
            digits.count(backend, stacked.stack, only_row, stacked.columns())
        })
    })?;
    Ok(vec![median])
}

/// The median of one matrix, [in f64](Context::in_f64).
pub fn of_promoted(context: &Context, kind: &str, matrix: &LayerMatrix) -> Result<f64> {
    let medians = context.in_f64(|context| of_batch(context, kind, std::slice::from_ref(matrix)))?;
    Ok(medians[0])
}

/// Writes each matrix's median to its layer's spill file of this `kind`.
pub fn spill<'a>(context: &'a Context<'a>, kind: &str, matrices: Vec<LayerMatrix<'a>>) -> Result<()> {
    let write = |matrix: &LayerMatrix, median: f64| context.spill(kind, matrix.layer, &median.to_le_bytes());
    let (promoted, on_device): (Vec<_>, Vec<_>) = matrices.into_iter().partition(LayerMatrix::is_promoted);
    for batch in on_device.chunks(layers_held_at_once(context).max(1)) {
        let medians = of_batch(context, kind, batch)?;
        for (matrix, median) in batch.iter().zip(medians) {
            write(matrix, median)?;
        }
    }
    for matrix in &promoted {
        write(matrix, of_promoted(context, kind, matrix)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_histogram_settles_the_digit_that_holds_the_rank() {
        let mut selection = Selection::of_rank(4);
        selection.settle_next_digit(&[2, 0, 3, 1]);
        assert_eq!(selection.leading_bits, 2);
        assert_eq!(selection.rank, 2);

        selection.settle_next_digit(&[2, 1]);
        assert_eq!(selection.leading_bits, 2 << DIGIT_BITS | 1);
        assert_eq!(selection.rank, 0);
    }
}
