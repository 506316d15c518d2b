//! Exact medians of values that need never be held together: each pass over them settles 16 more bits.

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::backend::{DIGIT_BITS, Stack};
use repsim_core::{Backend, Result};
use serde::{Deserialize, Serialize};

use super::Context;
use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};

/// The memory that one search takes.
pub const BYTES: u64 = 16 << DIGIT_BITS;

/// One pass's counts of a digit, among the values that begin as each middle one does.
#[derive(Serialize, Deserialize)]
pub struct Digits {
    shift: u32,
    counts: Vec<(u64, Vec<u64>)>,
}

impl Digits {
    pub fn count(
        &mut self,
        backend: &dyn Backend,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
    ) -> Result<()> {
        let mut each = self.counts.iter_mut();
        each.try_for_each(|(leading, counts)| {
            backend
                .order()
                .count_digits(stack, row, columns.clone(), *leading, self.shift, counts)
        })
    }
}

/// The mean of the two middle ones of `count` wide values, none negative. `pass` must count each once.
pub fn of(
    backend: &dyn Backend,
    count: usize,
    mut pass: impl FnMut(Digits) -> Result<Digits>,
) -> Result<f64> {
    let wide = backend.precision().wide_bytes() as u32;
    let count = count as u64;
    // For each middle value, its leading bits and its place among the values that share them.
    let mut middles = [(0u64, (count - 1) / 2), (0, count / 2)];
    for shift in (0..8 * wide).step_by(DIGIT_BITS as usize).rev() {
        let mut counts = Vec::from(middles.map(|(leading, _)| (leading, vec![0; 1 << DIGIT_BITS])));
        counts.dedup_by_key(|(leading, _)| *leading);
        let Digits { counts, .. } = pass(Digits { shift, counts })?;
        for ((leading, place), (_, counts)) in middles.iter_mut().zip(counts.iter().cycle()) {
            let digit = counts
                .iter()
                .take_while(|&&count| place.checked_sub(count).map(|rest| *place = rest).is_some())
                .count();
            *leading = *leading << DIGIT_BITS | digit as u64;
        }
    }
    let value = |(bits, _): (u64, u64)| {
        if wide == 4 {
            f32::from_bits(bits as u32).into()
        } else {
            f64::from_bits(bits)
        }
    };
    Ok((value(middles[0]) + value(middles[1])) / 2.0)
}

fn of_row(backend: &dyn Backend, stack: &Stack, row: usize, len: usize) -> Result<f64> {
    of(backend, len, |mut digits| {
        digits.count(backend, stack, row, 0..len).map(|()| digits)
    })
}

/// Of the rows of a sweep that holds all their squared distances.
pub fn of_whole(sweep: &mut Sweep) -> Result<Vec<f64>> {
    let &Context {
        plan,
        backend,
        budget,
        ..
    } = sweep.context;
    let rows = sweep.rows.len();
    let Some(stack) = sweep.whole() else {
        return Ok(Vec::new());
    };
    // A GPU has one stream, and every thread that waited on it would pin a buffer of its own.
    let lanes = if budget.capacity.is_some() {
        1
    } else {
        (budget.scratch / BYTES).max(1) as usize
    };
    let each = (0..rows).into_par_iter().with_min_len(rows.div_ceil(lanes));
    each.map(|row| of_row(backend, stack, row, plan.shape.sample_pairs()))
        .collect()
}

/// How many rows' distances are held at once. It is 0 if not even one row's fit.
fn fitting(context: &Context) -> usize {
    let values = sweep::value_limits(context.plan, context.budget).stacked;
    (values / (context.plan.shape.sample_pairs() + 32)).min(2 * rayon::current_num_threads())
}

/// Of as many rows as [fit](fitting), or of one. A row that does not fit is computed once for every 16 bits.
fn of_batch<'a>(context: &'a Context<'a>, kind: &str, batch: &[LayerMatrix<'a>]) -> Result<Vec<f64>> {
    let backend = context.backend;
    let mut sweep = [Sweep::new(context, batch.to_vec())];
    if fitting(context) > 0 {
        Sweep::load_whole(&mut sweep, |_| Ok(()))?;
        return of_whole(&mut sweep[0]);
    }
    let median = of(backend, context.plan.shape.sample_pairs(), |digits| {
        let name = format!("{kind}-{}-{}", batch[0].layer, digits.shift);
        sweep[0].fold(&name, digits, |digits, at| {
            digits.count(backend, at.stack, 0, at.columns())
        })
    })?;
    Ok(vec![median])
}

/// Of one row, [in f64](Context::in_f64).
pub fn of_promoted(context: &Context, kind: &str, row: &LayerMatrix) -> Result<f64> {
    context.in_f64(|context| Ok(of_batch(context, kind, std::slice::from_ref(row))?[0]))
}

/// Writes each row's median to its spill file.
pub fn spill<'a>(context: &'a Context<'a>, kind: &str, rows: Vec<LayerMatrix<'a>>) -> Result<()> {
    let write = |row: &LayerMatrix, median: f64| context.spill(kind, row.layer, &median.to_le_bytes());
    let (promoted, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(LayerMatrix::is_promoted);
    for batch in others.chunks(fitting(context).max(1)) {
        batch
            .iter()
            .zip(of_batch(context, kind, batch)?)
            .try_for_each(|(row, median)| write(row, median))?;
    }
    promoted
        .iter()
        .try_for_each(|row| write(row, of_promoted(context, kind, row)?))
}
