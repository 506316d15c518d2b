//! Products with shuffled rows, from a packed copy of the whole stack. There one cache line holds a pair of samples for 16
//! layers, so a shuffle moves lines, and not single values.

use repsim_core::backend::{FullTriangle, Shuffler};
use repsim_core::{Result, Slots, Tile, pair_index};

use crate::accumulate::{by_segments, segments};
use crate::gather::Places;
use crate::pairs::CHUNK;
use crate::panel::Panel;
use crate::real::{Real, round_to_half};
use crate::simd::{STRIP, prefetch};
use crate::{Cpu, Stack, workers};

/// How many pairs ahead a line is asked for.
const AHEAD: usize = 48;

struct Packed<T> {
    cpu: Cpu,
    triangle: Panel<T>,
    slots: Slots,
    samples: usize,
    edge: usize,
}

/// `None` if the strips would be mostly padding.
pub fn shuffler<T: Real>(
    cpu: &Cpu,
    triangle: &FullTriangle<Stack>,
    slots: Slots,
) -> Result<Option<Box<dyn Shuffler>>> {
    if slots.sides().iter().any(|side| side.len() < STRIP / 2) {
        return Ok(None);
    }
    let &FullTriangle { stack, samples, edge } = triangle;
    let rows = slots.layers();
    let pairs = pair_index(0, samples - 1);
    let mut panel = Panel::<T>::new(rows, pairs)?;
    let strips = panel
        .reshape(rows, pairs)
        .chunks_mut(STRIP * pairs)
        .zip((0..).step_by(STRIP));
    workers::each(strips, cpu.lanes(rows.div_ceil(STRIP), 0), |(strip, top)| {
        cpu.isa.run(
            #[inline(always)]
            || {
                let rows = std::array::from_fn(|r| &stack.row((top + r).min(rows - 1))[..pairs]);
                T::interleave(cpu.isa, &rows, strip);
                if cpu.rounds_to_half() {
                    round_to_half(strip);
                }
            },
        );
        Ok(())
    })?;
    Ok(Some(Box::new(Packed {
        cpu: *cpu,
        triangle: panel,
        slots,
        samples,
        edge,
    })))
}

impl<T: Real> Shuffler for Packed<T> {
    fn products(
        &self,
        order: &[usize],
        (tile, start): (&Tile, usize),
        mixed_rows: usize,
    ) -> Result<Vec<f64>> {
        let cpu = &self.cpu;
        let slots = self.slots;
        let all = Places::new(self.samples, self.edge, order, tile);
        let cut = segments(mixed_rows, 0..tile.len());
        by_segments::<T>(
            cpu,
            cut,
            (slots, slots.count()),
            |segment, panel, multiplier, sums| {
                let mut row = (0..tile.rows.len())
                    .take_while(|&i| tile.row_start(i + 1) <= segment.start)
                    .count();
                // `places` starts at this column of the stack.
                let mut places = Vec::new();
                let mut known = tile.row_start(row);
                segment.clone().step_by(CHUNK).try_for_each(|first| {
                    let depth = CHUNK.min(segment.end - first);
                    cpu.isa.run(
                        #[inline(always)]
                        || {
                            while known + places.len() < first + depth + AHEAD && row < tile.rows.len() {
                                all.extend(row, &mut places);
                                row += 1;
                            }
                            places.drain(..first - known);
                            known = first;
                            let strips = panel
                                .reshape(slots.layers(), depth)
                                .chunks_exact_mut(STRIP * depth);
                            for (index, strip) in strips.enumerate().skip(slots.sides()[1].start / STRIP) {
                                let from = self.triangle.strip_of(index * STRIP);
                                for (k, (out, &place)) in
                                    strip.as_chunks_mut().0.iter_mut().zip(&places).enumerate()
                                {
                                    let later = places.get(k + AHEAD).map_or(0, |&later| later as usize);
                                    prefetch::<false, _>(from.as_ptr().wrapping_add(later));
                                    *out = from[place as usize];
                                }
                            }
                        },
                    );
                    multiplier.add(
                        [self.triangle.all().skipping(start + first), panel.all()],
                        depth,
                        sums,
                    )
                })
            },
        )
    }
}
