//! The products of a stack's rows with each other.

use std::ops::Range;

use repsim_core::backend::{Purpose, Sums};
use repsim_core::{Result, Slots, pair_index};

use crate::pairs::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::real::{Real, round_to_half, sum};
use crate::tile::BLOCK_ROWS;
use crate::{Cpu, Stack, workers};

/// Cuts the columns of a stack of `rows` rows into segments whose sums are taken apart, and then added in order.
///
/// Few rows are shared out by segments, and many by bands of rows. The cut depends on the shape alone, so that the
/// order of additions does too.
pub fn segments(rows: usize, columns: Range<usize>) -> Vec<Range<usize>> {
    let count = ((1 << 19) / pair_index(0, rows)).clamp(1, 64);
    let step = columns
        .len()
        .div_ceil(count)
        .next_multiple_of(CHUNK)
        .max(16 * CHUNK);
    columns
        .clone()
        .step_by(step)
        .map(|start| start..columns.end.min(start + step))
        .collect()
}

/// Has `add` take each segment's `len` sums, with a panel for one chunk of the slots' rows, and adds those up.
pub fn by_segments<T: Real>(
    cpu: &Cpu,
    segments: Vec<Range<usize>>,
    (slots, len): (Slots, usize),
    add: impl Fn(Range<usize>, &mut Panel<T>, &mut Multiplier<T>, &mut [f64]) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    let lanes = cpu.lanes(
        segments.len(),
        Panel::<T>::bytes(slots.layers() + BLOCK_ROWS, CHUNK),
    );
    let scratch = || {
        Ok((
            Panel::new(slots.layers(), CHUNK)?,
            Multiplier::new(cpu, slots, lanes)?,
        ))
    };
    let parts = workers::each_with(
        segments.into_iter(),
        lanes,
        scratch,
        |(panel, multiplier), segment| {
            let mut sums = vec![0.0; len];
            add(segment, panel, multiplier, &mut sums).map(|()| sums)
        },
    )?;
    let all = parts.into_iter().reduce(|mut all, part| {
        all.iter_mut().zip(part).for_each(|(all, part)| *all += part);
        all
    });
    Ok(all.unwrap_or_else(|| vec![0.0; len]))
}

pub fn accumulate<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    columns: Range<usize>,
    slots: Slots,
    totals: bool,
) -> Result<Sums> {
    let rows = stack.rows();
    let half = cpu.rounds_to_half() && stack.purpose != Purpose::Products;
    let size = (slots, slots.count() + if totals { rows } else { 0 });
    let mut products = by_segments::<T>(
        cpu,
        segments(rows, columns),
        size,
        |segment, panel, multiplier, sums| {
            let (products, totals) = sums.split_at_mut(slots.count());
            segment.clone().step_by(CHUNK).try_for_each(|start| {
                let depth = CHUNK.min(segment.end - start);
                cpu.isa.run(
                    #[inline(always)]
                    || {
                        panel.pack(cpu, rows, depth, |row| &stack.row(row)[start..][..depth]);
                        if half {
                            round_to_half(panel.reshape(rows, depth));
                        }
                        for (row, total) in totals.iter_mut().enumerate() {
                            let values = &stack.row::<T>(row)[start..][..depth];
                            *total += if half {
                                values.iter().map(|v| v.to_half().get()).sum()
                            } else {
                                sum(values)
                            };
                        }
                    },
                );
                multiplier.add([panel.all(); 2], depth, products)
            })
        },
    )?;
    Ok(Sums {
        totals: products.split_off(slots.count()),
        products,
    })
}
