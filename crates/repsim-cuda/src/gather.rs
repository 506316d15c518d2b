//! Tiles of a matrix whose samples have been shuffled, taken from the whole of it.

use std::ops::Range;

use repsim_core::backend::FullTriangle;
use repsim_core::{Result, Tile};

use crate::backend::{require, spans};
use crate::launch::{Grid, MAX_BATCH};
use crate::{Cuda, Stack};

impl Cuda {
    pub(crate) fn gather_tile(
        &self,
        &FullTriangle { stack, samples, edge }: &FullTriangle<Stack>,
        rows: Range<usize>,
        orders: &[&[usize]],
        tile: &Tile,
        (out, first_row): (&Stack, usize),
    ) -> Result<()> {
        require(
            (1..1 << 16).contains(&samples) && edge > 0,
            "fewer than 2^16 samples to gather from",
        )?;
        stack.check_wide(self, rows.end, samples * (samples - 1) / 2)?;
        out.check_wide(self, first_row + orders.len() * rows.len(), tile.len())?;
        let above = if tile.upper {
            tile.rows.start == tile.cols.start
        } else {
            tile.rows.end <= tile.cols.start
        };
        require(
            above && tile.cols.end <= samples && tile.rows.end <= samples,
            "a tile of pairs i < j",
        )?;
        let height = tile.rows.len();
        let width = tile.cols.len();
        let edge = edge.min(samples) as u32;
        for (order, first_row) in orders.iter().zip((first_row..).step_by(rows.len())) {
            let mut seen = vec![false; samples];
            let once = |&sample: &usize| {
                seen.get_mut(sample)
                    .is_some_and(|seen| !std::mem::replace(seen, true))
            };
            require(
                order.len() == samples && order.iter().all(once),
                "orders that hold each sample once",
            )?;
            let picked = [&tile.rows, &tile.cols]
                .into_iter()
                .flat_map(|span| &order[span.clone()]);
            let picked = self.send(&[&Vec::from_iter(picked.map(|&sample| sample as u32))])?;
            for batch in spans(rows.clone(), MAX_BATCH) {
                // SAFETY: each pair of the tile picks two different samples, whose entry lies in the whole
                // stack. The tile and the batch's rows lie in `out`.
                unsafe {
                    self.kernels.gather(
                        Grid::warps(height).by(batch.len(), 1),
                        stack.at(batch.start, 0),
                        stack.pitch,
                        samples as u32,
                        edge,
                        picked.at(0),
                        picked.at(4 * height),
                        height,
                        width,
                        tile.upper,
                        out.at(first_row + batch.start - rows.start, 0),
                        out.pitch,
                    )
                }?;
            }
        }
        Ok(())
    }
}
