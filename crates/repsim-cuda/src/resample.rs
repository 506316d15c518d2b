//! Sums over a stacked tile under the weights of resamples. The tile is expanded into dense blocks, which GEMMs then
//! multiply by the weights.
//!
//! A sample's *weight* is how often it occurs in a resample. The *margins* of a matrix are the weighted sums of its rows,
//! or of its columns. A block's weighted sum is the weighted sum of its rows' margins.

use std::ops::Range;

use repsim_core::backend::{StackedTile, Weights};
use repsim_core::{Dtype, Result};

use crate::block::{Block, Corner};
use crate::error::require;
use crate::gemm::{Batch, Gemm, GemmAddresses, Layout, Shape, StridedBatch};
use crate::launch::{Grid, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::spans::{padded, spans};
use crate::{Cuda, Stack};

/// The edge of the smallest dense block.
const MIN_EDGE: usize = 8;
/// The edge of the largest dense block, which is also the most values that one wide product adds.
const MAX_EDGE: usize = 1024;

/// Two rows of the stack, whose tiles are multiplied entry by entry. With `None`, the term is the first tile alone.
type Term = (usize, Option<usize>);

/// The sums along one axis of a dense block.
struct Margin<'a> {
    /// For each resample, the weights of the samples that are summed over.
    weights: &'a Buffer,
    /// How the GEMM reads the dense block.
    layout: Layout,
    /// The number of sums.
    len: usize,
    /// The number of values in each sum.
    depth: usize,
    /// The index of the first sum among the margins of the whole tile.
    offset: usize,
}

impl Cuda {
    /// Checks that the stack has at least `stack_rows` rows and holds the tile, and that the tile lies within the
    /// `samples` samples that have weights.
    pub(crate) fn check_weighted(
        &self,
        stacked: &StackedTile<Stack>,
        stack_rows: usize,
        samples: usize,
    ) -> Result<()> {
        stacked.stack.check(self, stack_rows, stacked.columns().end)?;
        require(
            stacked.tile.rows.end.max(stacked.tile.cols.end) <= samples,
            "a weight per sample",
        )
    }

    /// Each term's weighted sum over the tile, as resamples × terms.
    pub(crate) fn sum_terms(
        &self,
        stacked: &StackedTile<Stack>,
        terms: &[Term],
        weights: Weights,
    ) -> Result<Vec<f64>> {
        let last_stack_row = terms.iter().map(|&(a, b)| a.max(b.unwrap_or(0))).max();
        let stack_rows = last_stack_row.map_or(0, |last| last + 1);
        self.check_weighted(stacked, stack_rows, weights.samples)?;

        let sum_count = weights.resamples() * terms.len();
        let sums = self.zeros(sum_count * size_of::<f64>())?;
        for block in Block::cover(stacked.tile, self.dense_edge()) {
            for resamples in self.resample_batches(weights, &block) {
                self.add_block_terms(stacked, &block, terms, weights, resamples, &sums)?;
            }
        }
        self.receive(&sums, sum_count)
    }

    /// Adds one block's share to `sums`, which is all resamples × `terms`.
    fn add_block_terms(
        &self,
        stacked: &StackedTile<Stack>,
        block: &Block,
        terms: &[Term],
        weights: Weights,
        resamples: Range<usize>,
        sums: &Buffer,
    ) -> Result<()> {
        let height = padded(block.rows.len());
        let width = padded(block.cols.len());
        let row_weights = self.send_weights(weights, &resamples, &block.rows)?;
        let col_weights = self.send_weights(weights, &resamples, &block.cols)?;

        let dense_bytes = height * width * self.wide().bytes();
        let margin_bytes = resamples.len() * height * self.wide().bytes();
        let batch_len = self
            .count_per_batch(dense_bytes + margin_bytes)
            .min(MAX_BATCH_LEN);
        for batch in spans(0..terms.len(), batch_len) {
            let dense = self.expand(stacked, block, &terms[batch.clone()])?;
            let shape = Shape {
                rows: resamples.len(),
                cols: batch.len() * height,
                depth: width,
            };
            let margins = self.multiply_weights(&col_weights, &dense, Layout::Transposed(width), shape)?;

            let first_sum = resamples.start * terms.len() + batch.start;
            // SAFETY: `margins` is resamples × terms × height, and `sums` is all resamples × all terms.
            unsafe {
                self.kernels.weigh_margins(
                    Grid::warps(resamples.len()).by(batch.len(), 1),
                    margins.address,
                    row_weights.address,
                    resamples.len(),
                    height,
                    terms.len(),
                    sums.at(first_sum * size_of::<f64>()),
                )
            }?;
        }
        Ok(())
    }

    /// For one row of the stack, the weighted sums of the tile's rows and then of its columns, as
    /// resamples × (rows + columns).
    pub(crate) fn sum_margins(
        &self,
        stacked: &StackedTile<Stack>,
        stack_row: usize,
        weights: Weights,
    ) -> Result<Vec<f64>> {
        self.check_weighted(stacked, stack_row + 1, weights.samples)?;
        let tile = stacked.tile;
        let pitch = tile.rows.len() + tile.cols.len();

        let mut sums = vec![0.0; weights.resamples() * pitch];
        for block in Block::cover(tile, self.dense_edge()) {
            let rows = block.rows.len();
            let cols = block.cols.len();
            let Corner { first_row, first_col } = block.corner(tile);
            let tile_alone: Term = (stack_row, None);
            let dense = self.expand(stacked, &block, &[tile_alone])?;

            for resamples in self.resample_batches(weights, &block) {
                let row_weights = self.send_weights(weights, &resamples, &block.rows)?;
                let col_weights = self.send_weights(weights, &resamples, &block.cols)?;
                let of_rows = Margin {
                    weights: &col_weights,
                    layout: Layout::Transposed(padded(cols)),
                    len: rows,
                    depth: cols,
                    offset: first_row,
                };
                let of_columns = Margin {
                    weights: &row_weights,
                    layout: Layout::Plain(padded(cols)),
                    len: cols,
                    depth: rows,
                    offset: tile.rows.len() + first_col,
                };
                let batch_sums = &mut sums[resamples.start * pitch..resamples.end * pitch];
                self.add_margin(&dense, &of_rows, batch_sums, pitch)?;
                self.add_margin(&dense, &of_columns, batch_sums, pitch)?;
            }
        }
        Ok(sums)
    }

    /// Computes one margin of a dense block, and adds it to `sums`, which has `pitch` values for each resample.
    fn add_margin(&self, dense: &Buffer, margin: &Margin, sums: &mut [f64], pitch: usize) -> Result<()> {
        let wide = self.wide();
        let shape = Shape {
            rows: sums.len() / pitch,
            cols: padded(margin.len),
            depth: padded(margin.depth),
        };
        let products = self.multiply_weights(margin.weights, dense, margin.layout, shape)?;

        // The download may be cut anywhere in a row, so the position in `products` is kept between its pieces.
        let mut resample = 0;
        let mut index = 0;
        self.download_bytes(
            &products,
            0..shape.rows * shape.cols * wide.bytes(),
            &mut |piece| {
                for bytes in piece.chunks_exact(wide.bytes()) {
                    // The rest of a row is padding.
                    if index < margin.len {
                        let mut value = [0.0];
                        wide.decode(bytes, &mut value);
                        sums[resample * pitch + margin.offset + index] += value[0];
                    }
                    index += 1;
                    if index == shape.cols {
                        index = 0;
                        resample += 1;
                    }
                }
                Ok(())
            },
        )
    }

    /// The edge of a dense block that fits the memory of one batch: a power of two.
    fn dense_edge(&self) -> usize {
        let fitting_edge = self.count_per_batch(self.wide().bytes()).isqrt();
        1 << fitting_edge.clamp(MIN_EDGE, MAX_EDGE).ilog2()
    }

    /// Cuts the resamples into spans whose weights for `block` fit the memory of one batch.
    fn resample_batches(
        &self,
        weights: Weights,
        block: &Block,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let weight_bytes = (padded(block.rows.len()) + padded(block.cols.len())) * self.wide().bytes();
        spans(0..weights.resamples(), self.count_per_batch(weight_bytes))
    }

    /// Each term's entries of `block`, as dense padded matrices of wide values, one under another.
    fn expand(&self, stacked: &StackedTile<Stack>, block: &Block, terms: &[Term]) -> Result<Buffer> {
        const NO_SECOND_ROW: i64 = -1;
        let &StackedTile { stack, start, tile } = stacked;
        let tile_start = |row: usize| (row * stack.pitch + start) as i64;
        // The kernel takes two offsets into the stack for each term: where each of its tiles starts.
        let mut starts = Vec::new();
        for &(row, second_row) in terms {
            starts.push(tile_start(row));
            starts.push(second_row.map_or(NO_SECOND_ROW, tile_start));
        }
        let table = self.send(&[&starts])?;

        let Corner { first_row, first_col } = block.corner(tile);
        let height = padded(block.rows.len());
        let width = padded(block.cols.len());
        let dense = self.allocate(terms.len() * height * width * self.wide().bytes())?;
        // SAFETY: the callers checked that the terms' tiles lie in the stack, and `dense` was sized above.
        unsafe {
            self.kernels.expand(
                Grid::warps(height).by(terms.len(), 1),
                stack.at(0, 0),
                stack.is_narrow(),
                table.address,
                tile.cols.len(),
                tile.upper,
                first_row,
                first_col,
                block.rows.len(),
                block.cols.len(),
                height,
                width,
                dense.address,
            )
        }?;
        Ok(dense)
    }

    /// Uploads the weights of `samples`, as one padded row of wide values for each of `resamples`.
    fn send_weights(
        &self,
        weights: Weights,
        resamples: &Range<usize>,
        samples: &Range<usize>,
    ) -> Result<Buffer> {
        let row_bytes = padded(samples.len()) * self.wide().bytes();
        let buffer = self.allocate(resamples.len() * row_bytes)?;
        for piece in spans(resamples.clone(), (self.bytes_per_copy / row_bytes).max(1)) {
            let offset = (piece.start - resamples.start) * row_bytes;
            self.upload_bytes(&buffer, offset, piece.len() * row_bytes, |bytes| {
                bytes.fill(0);
                for (out, resample) in bytes.chunks_mut(row_bytes).zip(piece) {
                    let counts = &weights.counts[resample * weights.samples..][samples.clone()];
                    encode_wide(counts, self.wide(), out);
                }
                Ok(())
            })?;
        }
        Ok(buffer)
    }

    /// The product `weights`·`dense` in the wide type.
    fn multiply_weights(
        &self,
        weights: &Buffer,
        dense: &Buffer,
        dense_layout: Layout,
        shape: Shape,
    ) -> Result<Buffer> {
        let Shape { rows, cols, depth } = shape;
        let dtype = self.wide();
        let product = self.allocate(rows * cols * dtype.bytes())?;
        let addresses = GemmAddresses {
            a: weights.checked_at(0, rows * depth * dtype.bytes())?,
            b: dense.checked_at(0, depth * cols * dtype.bytes())?,
            c: product.address,
        };
        let gemm = Gemm {
            rows,
            cols,
            depth,
            dtype,
            a: Layout::Plain(depth),
            b: dense_layout,
            pitch: cols,
        };
        // SAFETY: all three are dense, and their sizes were checked above.
        unsafe { self.gemm(gemm, Batch::Strided(StridedBatch::single(addresses))) }?;
        Ok(product)
    }
}

/// Writes `values` at the start of `out`, as f32 or f64.
fn encode_wide(values: &[f32], wide: Dtype, out: &mut [u8]) {
    if wide == Dtype::F64 {
        let (words, _) = out.as_chunks_mut();
        for (word, &value) in words.iter_mut().zip(values) {
            *word = f64::from(value).to_le_bytes();
        }
    } else {
        out[..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values));
    }
}
