//! Sums over a stacked tile under the weights of resamples.

use std::ops::Range;

use repsim_core::backend::{Stacked, Weights};
use repsim_core::{Dtype, Result};

use crate::backend::{padded, require, spans};
use crate::block::Block;
use crate::gemm::{Batch, Gemm, Layout};
use crate::launch::{Grid, MAX_BATCH};
use crate::memory::Buffer;
use crate::{Cuda, Stack};

/// A stack row, and another or none to multiply it by.
type Term = (usize, Option<usize>);

impl Cuda {
    /// Checks that the stack has `rows` rows and holds the tile, and that `samples` weights cover it.
    fn check_stacked(&self, at: &Stacked<Stack>, rows: usize, samples: usize) -> Result<()> {
        at.stack.check(self, rows, at.columns().end)?;
        require(
            at.tile.rows.end.max(at.tile.cols.end) <= samples,
            "a weight per sample",
        )
    }

    /// The edge of a dense block. It also bounds the terms that one wide product adds.
    fn dense_edge(&self) -> usize {
        1 << self.batch_of(self.wide().bytes()).isqrt().clamp(8, 1024).ilog2()
    }

    /// Each term's entries of `block`, as dense padded matrices of wide values, one under another.
    fn expand(&self, at: &Stacked<Stack>, block: &Block, terms: &[Term]) -> Result<Buffer> {
        let start = |row: usize| (row * at.stack.pitch + at.start) as i64;
        let starts: Vec<_> = terms
            .iter()
            .flat_map(|&(a, b)| [start(a), b.map_or(-1, start)])
            .collect();
        let table = self.send(&[&starts])?;
        let rows = block.rows.len();
        let cols = block.cols.len();
        let (top, side) = block.corner(at.tile);
        let height = padded(rows);
        let width = padded(cols);
        let dense = self.allocate(terms.len() * height * width * self.wide().bytes())?;
        let grid = Grid::warps(height).by(terms.len(), 1);
        let stack = at.stack.at(0, 0);
        let rounded = at.stack.rounded();
        let terms = table.address;
        let tile_cols = at.tile.cols.len();
        let upper = at.tile.upper;
        let out = dense.address;
        // SAFETY: the callers checked that the terms' tiles lie in the stack, and `dense` was sized above.
        unsafe {
            self.kernels.expand(
                grid, stack, rounded, terms, tile_cols, upper, top, side, rows, cols, height, width, out,
            )
        }?;
        Ok(dense)
    }

    /// The weights of `resamples` for the block's rows and for its columns, as wide values in padded rows.
    fn send_weights(&self, weights: Weights, resamples: &Range<usize>, block: &Block) -> Result<[Buffer; 2]> {
        let send = |samples: &Range<usize>| {
            let row_bytes = padded(samples.len()) * self.wide().bytes();
            let buffer = self.allocate(resamples.len() * row_bytes)?;
            for piece in spans(resamples.clone(), (self.piece / row_bytes).max(1)) {
                self.stage(
                    &buffer,
                    (piece.start - resamples.start) * row_bytes,
                    piece.len() * row_bytes,
                    |bytes| {
                        bytes.fill(0);
                        for (out, resample) in bytes.chunks_mut(row_bytes).zip(piece) {
                            let counts = &weights.counts[resample * weights.samples..][samples.clone()];
                            if self.wide() == Dtype::F64 {
                                let slots = out.as_chunks_mut().0.iter_mut().zip(counts);
                                slots.for_each(|(slot, &count)| *slot = f64::from(count).to_le_bytes());
                            } else {
                                out[..size_of_val(counts)].copy_from_slice(bytemuck::cast_slice(counts));
                            }
                        }
                        Ok(())
                    },
                )?;
            }
            Ok::<_, repsim_core::Error>(buffer)
        };
        Ok([send(&block.rows)?, send(&block.cols)?])
    }

    /// The wide product of `weights`, which are `rows` × `depth`, with `dense`, as `rows` × `cols`.
    fn weigh(
        &self,
        weights: &Buffer,
        dense: &Buffer,
        b: Layout,
        [rows, cols, depth]: [usize; 3],
    ) -> Result<Buffer> {
        let dtype = self.wide();
        let out = self.allocate(rows * cols * dtype.bytes())?;
        let factors = [
            weights.span(0, rows * depth * dtype.bytes())?,
            dense.span(0, depth * cols * dtype.bytes())?,
        ];
        let gemm = Gemm {
            rows,
            cols,
            depth,
            dtype,
            a: Layout::Plain(depth),
            b,
            pitch: cols,
        };
        // SAFETY: all three are dense, and their sizes were checked above.
        unsafe { self.gemm(gemm, Batch::one([factors[0], factors[1], out.address])) }?;
        Ok(out)
    }

    pub(crate) fn sum_terms(
        &self,
        at: &Stacked<Stack>,
        terms: &[Term],
        weights: Weights,
    ) -> Result<Vec<f64>> {
        let rows = terms
            .iter()
            .map(|&(a, b)| a.max(b.unwrap_or(0)) + 1)
            .max()
            .unwrap_or(0);
        self.check_stacked(at, rows, weights.samples)?;
        let all = weights.resamples();
        let wide = self.wide().bytes();
        let sums = self.zeros(8 * terms.len() * all)?;
        for block in Block::cover(at.tile, self.dense_edge()) {
            let height = padded(block.rows.len());
            let width = padded(block.cols.len());
            for resamples in spans(0..all, self.batch_of((height + width) * wide)) {
                let [by_row, by_col] = self.send_weights(weights, &resamples, &block)?;
                let count = resamples.len();
                for batch in spans(
                    0..terms.len(),
                    self.batch_of(height * (width + count) * wide).min(MAX_BATCH),
                ) {
                    let dense = self.expand(at, &block, &terms[batch.clone()])?;
                    let shape = [count, batch.len() * height, width];
                    let margins = self.weigh(&by_col, &dense, Layout::Transposed(width), shape)?;
                    let grid = Grid::warps(count).by(batch.len(), 1);
                    let to = sums.at(8 * (resamples.start * terms.len() + batch.start));
                    // SAFETY: `margins` is resamples × terms × height, and `sums` is all resamples × all terms.
                    unsafe {
                        self.kernels.weigh_margins(
                            grid,
                            margins.address,
                            by_row.address,
                            count,
                            height,
                            terms.len(),
                            to,
                        )
                    }?;
                }
            }
        }
        self.receive(&sums, terms.len() * all)
    }

    pub(crate) fn sum_margins(&self, at: &Stacked<Stack>, row: usize, weights: Weights) -> Result<Vec<f64>> {
        self.check_stacked(at, row + 1, weights.samples)?;
        let all = weights.resamples();
        let wide = self.wide();
        let pitch = at.tile.rows.len() + at.tile.cols.len();
        let mut sums = vec![0.0; all * pitch];
        for block in Block::cover(at.tile, self.dense_edge()) {
            let rows = block.rows.len();
            let cols = block.cols.len();
            let (top, side) = block.corner(at.tile);
            let dense = self.expand(at, &block, &[(row, None)])?;
            for resamples in spans(
                0..all,
                self.batch_of((padded(rows) + padded(cols)) * wide.bytes()),
            ) {
                let [by_row, by_col] = self.send_weights(weights, &resamples, &block)?;
                for (weights, layout, len, depth, start) in [
                    (&by_col, Layout::Transposed(padded(cols)), rows, cols, top),
                    (
                        &by_row,
                        Layout::Plain(padded(cols)),
                        cols,
                        rows,
                        at.tile.rows.len() + side,
                    ),
                ] {
                    let margins = self.weigh(
                        weights,
                        &dense,
                        layout,
                        [resamples.len(), padded(len), padded(depth)],
                    )?;
                    let mut places = resamples.clone().flat_map(|resample| {
                        (0..padded(len)).map(move |k| (k < len).then_some(resample * pitch + start + k))
                    });
                    self.drain(
                        &margins,
                        0..resamples.len() * padded(len) * wide.bytes(),
                        &mut |piece| {
                            for (bytes, place) in piece.chunks_exact(wide.bytes()).zip(&mut places) {
                                let mut value = [0.0];
                                wide.decode(bytes, &mut value);
                                if let Some(place) = place {
                                    sums[place] += value[0];
                                }
                            }
                            Ok(())
                        },
                    )?;
                }
            }
        }
        Ok(sums)
    }

    /// Checks a tally or table of `len` entries, and sends the weights of the tile's rows, then of its columns.
    fn start_bins(&self, at: &Stacked<Stack>, weights: &[f32], bins: usize, len: usize) -> Result<Buffer> {
        self.check_stacked(at, 0, weights.len())?;
        require(len == at.stack.rows * (bins + 1), "an entry per bin of each row")?;
        self.send(&[&weights[at.tile.rows.clone()], &weights[at.tile.cols.clone()]])
    }

    pub(crate) fn tally_ranks(
        &self,
        at: &Stacked<Stack>,
        weights: &[f32],
        bins: usize,
        tally: &mut [u64],
    ) -> Result<()> {
        let weights = self.start_bins(at, weights, bins, tally.len())?;
        let stack = at.stack;
        let rows = at.tile.rows.len();
        let cols = at.tile.cols.len();
        let upper = at.tile.upper;
        let by_row = weights.at(0);
        let by_col = weights.at(4 * rows);
        for batch in spans(0..stack.rows, self.batch_of(8 * (bins + 1)).min(MAX_BATCH)) {
            let entries = &mut tally[batch.start * (bins + 1)..batch.end * (bins + 1)];
            let counts = self.zeros(size_of_val(entries))?;
            let grid = Grid::warps(rows).by(batch.len(), 1);
            let from = stack.at(batch.start, at.start);
            // SAFETY: the tile lies in the stack, the weights cover it, and `counts` has each row's bins.
            unsafe {
                self.kernels.tally(
                    grid,
                    from,
                    stack.rounded(),
                    stack.pitch,
                    rows,
                    cols,
                    upper,
                    by_row,
                    by_col,
                    bins,
                    counts.address,
                )
            }?;
            self.add_counts(&counts, entries)?;
        }
        Ok(())
    }

    pub(crate) fn reweigh_ranks(
        &self,
        at: &Stacked<Stack>,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &Stack,
    ) -> Result<()> {
        let weights = self.start_bins(at, weights, bins, table.len())?;
        let stack = at.stack;
        let rows = at.tile.rows.len();
        let cols = at.tile.cols.len();
        let upper = at.tile.upper;
        out.check(self, stack.rows, at.tile.len())?;
        require(out.rounded(), "a stack for products to reweigh into")?;
        let by_row = weights.at(0);
        let by_col = weights.at(4 * rows);
        let rounded = stack.rounded();
        for batch in spans(0..stack.rows, self.batch_of(8 * (bins + 1)).min(MAX_BATCH)) {
            let table = self.send(&[&table[batch.start * (bins + 1)..batch.end * (bins + 1)]])?;
            let grid = Grid::warps(rows).by(batch.len(), 1);
            let from = stack.at(batch.start, at.start);
            let to = out.at(batch.start, 0);
            // SAFETY: the tile lies in both stacks, the weights cover it, and `table` has each row's bins.
            unsafe {
                self.kernels.reweigh(
                    grid,
                    from,
                    rounded,
                    stack.pitch,
                    rows,
                    cols,
                    upper,
                    by_row,
                    by_col,
                    bins,
                    table.address,
                    to,
                    out.pitch,
                )
            }?;
        }
        Ok(())
    }
}
