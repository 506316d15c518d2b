//! For permutation tests: the products of each layer's matrix with other layers' matrices, whose samples are shuffled.
//!
//! The stack has a row for each layer, and a column for each pair of samples. It is packed once, into strips of 16
//! rows. A column of a strip is then one pair's entries for 16 layers, side by side, so a shuffle moves whole cache
//! lines, and not single values.

use std::ops::Range;

use repsim_core::backend::{FullTriangle, Shuffler};
use repsim_core::{Result, Slots, Tile, pair_index};

use crate::multiplier::CHUNK;
use crate::panel::Panel;
use crate::real::{Real, round_to_half};
use crate::segments::{SegmentScratch, cut_into_segments, sum_over_segments};
use crate::shuffled_offsets::ShuffledOffsets;
use crate::simd::{STRIP, prefetch_l2};
use crate::{Cpu, Stack, parallel};

/// How many pairs ahead a cache line is asked for.
const PREFETCH_DISTANCE: usize = 48;

struct PackedShuffler<T> {
    cpu: Cpu,
    /// The full triangle: a row for each layer, and a column for each pair of samples.
    triangle: Panel<T>,
    slots: Slots,
    samples: usize,
    /// The edge of the triangle's tiles.
    edge: usize,
}

/// A shuffler, or `None` if there are so few layers that its strips would be mostly padding.
pub fn shuffler<T: Real>(
    cpu: &Cpu,
    triangle: &FullTriangle<Stack>,
    slots: Slots,
) -> Result<Option<Box<dyn Shuffler>>> {
    let has_few_layers = slots.rows().len() < STRIP / 2 || slots.columns().len() < STRIP / 2;
    if has_few_layers {
        // The caller then gathers the shuffled tiles into a stack, and multiplies that.
        return Ok(None);
    }

    let &FullTriangle { stack, samples, edge } = triangle;
    // n(n − 1)/2 for n samples.
    let pairs = pair_index(0, samples - 1);
    Ok(Some(Box::new(PackedShuffler {
        cpu: *cpu,
        triangle: pack_stack::<T>(cpu, stack, slots.layers(), pairs)?,
        slots,
        samples,
        edge,
    })))
}

/// Packs the first `rows` × `depth` values of a stack on several threads. At f16 it rounds them.
fn pack_stack<T: Real>(cpu: &Cpu, stack: &Stack, rows: usize, depth: usize) -> Result<Panel<T>> {
    let mut panel = Panel::<T>::new(rows, depth)?;
    let strips = panel.reshape(rows, depth).chunks_mut(STRIP * depth);
    let concurrency = cpu.concurrency_without_scratch(rows.div_ceil(STRIP));
    parallel::for_each(strips.enumerate(), concurrency, |(index, strip)| {
        cpu.isa.run(
            #[inline(always)]
            || {
                // Copies of the last row pad the last strip.
                let strip_rows =
                    std::array::from_fn(|lane| &stack.row((index * STRIP + lane).min(rows - 1))[..depth]);
                T::interleave(cpu.isa, &strip_rows, strip);
                if cpu.rounds_to_half() {
                    round_to_half(strip);
                }
            },
        );
        Ok(())
    })?;
    Ok(panel)
}

impl<T: Real> Shuffler for PackedShuffler<T> {
    fn products(
        &self,
        permutation: &[usize],
        (tile, tile_start): (&Tile, usize),
        mixed_rows: usize,
    ) -> Result<Vec<f64>> {
        let shuffled = ShuffledOffsets::new(self.samples, self.edge, permutation, tile);
        // Without a shuffler, the caller would run `accumulate` on a stack of `mixed_rows` rows, some shuffled and some
        // not. Cutting the pairs into the same segments gives the sums the same bits.
        let segments = cut_into_segments(mixed_rows, 0..tile.len());
        let slots = self.slots;
        sum_over_segments(
            &self.cpu,
            segments,
            slots,
            slots.count(),
            |segment, scratch, sums| self.add_segment(&shuffled, tile_start, segment, scratch, sums),
        )
    }
}

impl<T: Real> PackedShuffler<T> {
    /// Adds the products over a `segment` of the pairs of a tile, which starts at column `tile_start` of the triangle.
    fn add_segment(
        &self,
        shuffled: &ShuffledOffsets,
        tile_start: usize,
        segment: Range<usize>,
        scratch: &mut SegmentScratch<T>,
        sums: &mut [f64],
    ) -> Result<()> {
        let SegmentScratch { panel, multiplier } = scratch;
        let mut window = OffsetWindow::new(shuffled, segment.start);
        for first_pair in segment.clone().step_by(CHUNK) {
            let depth = CHUNK.min(segment.end - first_pair);
            self.cpu.isa.run(
                #[inline(always)]
                || {
                    let offsets = window.slide_to(first_pair, depth + PREFETCH_DISTANCE);
                    self.pack_shuffled(offsets, depth, panel);
                },
            );
            let unshuffled = self.triangle.strips().skip_columns(tile_start + first_pair);
            multiplier.add(unshuffled, panel.strips(), depth, sums)?;
        }
        Ok(())
    }

    /// Packs the triangle's columns at the first `depth` of `offsets`. Any further offsets are only prefetched.
    #[inline(always)]
    fn pack_shuffled(&self, offsets: &[u32], depth: usize, panel: &mut Panel<T>) {
        // Only the second layer of each slot is shuffled, so the strips before those layers need no packing.
        let first_needed_strip = self.slots.columns().start / STRIP;
        let strips = panel
            .reshape(self.slots.layers(), depth)
            .chunks_exact_mut(STRIP * depth);

        for (index, strip) in strips.enumerate().skip(first_needed_strip) {
            let source = self.triangle.strip_of(index * STRIP);
            let (columns, _) = strip.as_chunks_mut();
            for (k, (column, &offset)) in columns.iter_mut().zip(offsets).enumerate() {
                let upcoming = offsets.get(k + PREFETCH_DISTANCE).copied().unwrap_or(0);
                prefetch_l2(source.as_ptr().wrapping_add(upcoming as usize));
                *column = source[offset as usize];
            }
        }
    }
}

/// For some consecutive pairs of a tile, the columns of the triangle that the shuffle takes them from. The window
/// slides forward, and grows by whole rows of the tile.
struct OffsetWindow<'a> {
    shuffled: &'a ShuffledOffsets<'a>,
    offsets: Vec<u32>,
    /// The pair that `offsets` starts with.
    first_pair: usize,
    /// The tile's row that comes after `offsets`.
    next_row: usize,
}

impl<'a> OffsetWindow<'a> {
    /// An empty window at the start of the row that holds `pair`.
    fn new(shuffled: &'a ShuffledOffsets<'a>, pair: usize) -> Self {
        let tile = shuffled.tile;
        let row = (0..tile.rows.len())
            .take_while(|&i| tile.row_start(i + 1) <= pair)
            .count();
        Self {
            shuffled,
            offsets: Vec::new(),
            first_pair: tile.row_start(row),
            next_row: row,
        }
    }

    /// Moves the window to `first_pair`, and returns its offsets: at least `len`, unless the tile ends first.
    #[inline(always)]
    fn slide_to(&mut self, first_pair: usize, len: usize) -> &[u32] {
        let rows = self.shuffled.tile.rows.len();
        while self.first_pair + self.offsets.len() < first_pair + len && self.next_row < rows {
            self.shuffled.append_row(self.next_row, &mut self.offsets);
            self.next_row += 1;
        }
        self.offsets.drain(..first_pair - self.first_pair);
        self.first_pair = first_pair;
        &self.offsets
    }
}
