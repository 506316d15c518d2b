//! For many layers. A bootstrap gives 60% of the pairs no weight, so each resample multiplies only the others.

use repsim_core::backend::{Stacked, Weights};
use repsim_core::{Result, Slots};

use crate::pairs::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::real::Real;
use crate::select::{LANES, mask, set_bits};
use crate::simd::STRIP;
use crate::tile::BLOCK_ROWS;
use crate::{Cpu, Stack, workers};

/// Adds the slots' sums to the start of each resample's row of `sums`.
pub fn add<T: Real>(
    cpu: &Cpu,
    at: &Stacked<Stack>,
    slots: Slots,
    weights: Weights,
    sums: &mut [f64],
) -> Result<()> {
    let tile = at.tile;
    let rows = slots.layers();
    let count = weights.resamples();
    let lanes = cpu.lanes(count, Panel::<T>::bytes(2 * rows + BLOCK_ROWS, CHUNK));
    let width = sums.len() / count;
    let share = count.div_ceil(lanes);
    let shares = sums
        .chunks_mut(share * width)
        .zip(weights.counts.chunks(share * weights.samples));
    workers::each(shares, lanes, |(sums, counts)| {
        let mut chunk = Panel::<T>::new(rows, CHUNK)?;
        let mut weighted = Panel::<T>::new(rows, CHUNK)?;
        let mut multiplier = Multiplier::new(cpu, slots, lanes)?;
        let mut factors = Vec::new();
        let mut kept = Vec::new();
        let root = |w: &[f32]| {
            [&tile.rows, &tile.cols]
                .map(|side| Vec::from_iter(w[side.clone()].iter().map(|&w| T::of(f64::from(w).sqrt()))))
        };
        let roots = Vec::from_iter(counts.chunks(weights.samples).map(root));
        for first in (0..tile.len()).step_by(CHUNK) {
            let end = tile.len().min(first + CHUNK);
            // The chunk, as parts of the tile's rows.
            let parts = Vec::from_iter((0..tile.rows.len()).filter_map(|i| {
                let start = tile.row_start(i);
                let col = tile.first_col(i);
                let part = start.max(first)..tile.row_start(i + 1).min(end);
                (!part.is_empty()).then(|| (i, col + part.start - start..col + part.end - start))
            }));
            cpu.isa.run(
                #[inline(always)]
                || {
                    chunk.pack(cpu, rows, end - first, |row| {
                        &at.stack.row(row)[at.start..][first..end]
                    })
                },
            );
            for ([by_row, by_col], sums) in roots.iter().zip(sums.chunks_mut(width)) {
                cpu.isa.run(
                    #[inline(always)]
                    || {
                        factors.resize(CHUNK, T::ZERO);
                        let mut rest = &mut factors[..];
                        for (i, cols) in &parts {
                            let own = by_row[*i];
                            let (now, later) = rest.split_at_mut(cols.len());
                            now.iter_mut()
                                .zip(&by_col[cols.clone()])
                                .for_each(|(out, &other)| *out = own * other);
                            rest = later;
                        }
                        rest.fill(T::ZERO);
                        kept.clear();
                        for (group, factors) in factors.as_chunks::<LANES>().0.iter().enumerate() {
                            for lane in set_bits(mask(factors.iter().map(|&factor| factor > T::ZERO))) {
                                kept.push(((group * LANES + lane) as u32, factors[lane]));
                            }
                        }
                        if !kept.is_empty() {
                            pick(&chunk, &kept, &mut weighted);
                        }
                    },
                );
                if !kept.is_empty() {
                    multiplier.add([weighted.all(); 2], kept.len(), &mut sums[..slots.count()])?;
                }
            }
        }
        Ok(())
    })
    .map(drop)
}

/// Copies some columns, each times its factor.
#[inline(always)]
fn pick<T: Real>(from: &Panel<T>, kept: &[(u32, T)], to: &mut Panel<T>) {
    let strips = to
        .reshape(from.all().rows, kept.len())
        .chunks_exact_mut(STRIP * kept.len());
    for (index, strip) in strips.enumerate() {
        let from = from.strip_of(index * STRIP);
        for (out, &(place, factor)) in strip.as_chunks_mut::<STRIP>().0.iter_mut().zip(kept) {
            let column = from[place as usize];
            for lane in 0..STRIP {
                out[lane] = column[lane] * factor;
            }
        }
    }
}
