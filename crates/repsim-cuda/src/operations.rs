//! Where each operation of the contract is found.

use std::ops::Range;

use repsim_core::backend::*;
use repsim_core::{Flaw, Layer, Operand, Precision, Result, RowNorm, Slots, Survey, Tile};

use crate::Cuda;
use crate::error::lock;
use crate::stack::Stack as Own;

impl StackOps for Cuda {
    fn precision(&self) -> Precision {
        self.precision
    }

    fn capacity(&self) -> Option<u64> {
        Some(self.budget.stacks as u64)
    }

    fn stack(&self, rows: usize, len: usize, purpose: Purpose) -> Result<Stack> {
        lock(&self.cache).drop_dead();
        Own::new(self, rows, len, purpose).map(Stack::new)
    }

    fn download(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.download_row(stack.own()?, row, columns, sink)
    }

    fn upload(
        &self,
        stack: &mut Stack,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &(dyn Fn(usize, &mut [u8]) -> Result<()> + Sync),
    ) -> Result<()> {
        self.upload_rows(Own::to_change(stack)?, rows, columns, source)
    }
}

impl LayerOps for Cuda {
    fn survey(&self, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
        lock(&self.cache).drop_dead();
        self.survey_layers(layers, norm)
    }

    fn pick_rows(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        self.pick_rows_of(layers, rows)
    }

    fn product(&self, x: Operand, y: Operand) -> Result<Vec<f64>> {
        lock(&self.cache).drop_dead();
        self.cross_product([x, y])
    }

    fn cross(&self, pairs: &[(Operand, Operand)], norm: CrossNorm) -> Result<Vec<f64>> {
        lock(&self.cache).drop_dead();
        self.cross_norms(pairs, norm)
    }
}

impl TileOps for Cuda {
    fn fill_all(
        &self,
        jobs: &[Placement],
        tile: &Tile,
        stacks: &mut [&mut Stack],
        start: usize,
    ) -> Result<()> {
        lock(&self.cache).drop_dead();
        let mut stacks = stacks
            .iter_mut()
            .map(|stack| Own::to_change(stack))
            .collect::<Result<Vec<_>>>()?;
        self.fill_tile(jobs, tile, &mut stacks, start)
    }

    fn kernelise(
        &self,
        kernels: &[Kernel],
        tile: &Tile,
        stack: &mut Stack,
        start: usize,
    ) -> Result<Vec<f64>> {
        self.kernelise_tile(
            kernels,
            &Stacked {
                stack: Own::to_change(stack)?,
                start,
                tile,
            },
        )
    }

    fn gather(
        &self,
        whole: &Whole,
        rows: Range<usize>,
        orders: &[&[usize]],
        tile: &Tile,
        (out, first): (&mut Stack, usize),
    ) -> Result<()> {
        self.gather_tile(&whole.own()?, rows, orders, tile, (Own::to_change(out)?, first))
    }
}

impl OrderOps for Cuda {
    fn rank(&self, stack: &mut Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>> {
        self.rank_rows(Own::to_change(stack)?, len, below, total)
    }

    fn count_digits(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        leading: u64,
        shift: u32,
        counts: &mut [u64],
    ) -> Result<()> {
        self.count_row_digits(stack.own()?, row, columns, leading, shift, counts)
    }

    fn nearest(&self, at: &Stacked, count: usize, heaps: &mut [Near]) -> Result<()> {
        self.offer_nearest(&at.own()?, count, heaps)
    }
}

impl SumOps for Cuda {
    fn accumulate(&self, stack: &Stack, columns: Range<usize>, slots: Slots, totals: bool) -> Result<Sums> {
        let mut all = self.fetch(vec![self.multiply_rows(stack.own()?, columns, slots, totals)?])?;
        Ok(all.remove(0))
    }

    fn accumulate_later(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        totals: bool,
    ) -> Result<Pending> {
        Ok(Box::new(self.multiply_rows(
            stack.own()?,
            columns,
            slots,
            totals,
        )?))
    }

    fn collect(&self, pending: Vec<Pending>) -> Result<Vec<Sums>> {
        self.fetch(pending.into_iter().map(own_pending).collect::<Result<_>>()?)
    }

    fn weighted_sums(&self, at: &Stacked, slots: Slots, totals: bool, weights: Weights) -> Result<Vec<f64>> {
        self.sum_terms(&at.own()?, &weighted_terms(slots, totals), weights)
    }

    fn weighted_margins(&self, at: &Stacked, row: usize, weights: Weights) -> Result<Vec<f64>> {
        self.sum_margins(&at.own()?, row, weights)
    }

    fn tally(&self, at: &Stacked, weights: &[f32], bins: usize, tally: &mut [u64]) -> Result<()> {
        self.tally_ranks(&at.own()?, weights, bins, tally)
    }

    fn reweigh(
        &self,
        at: &Stacked,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &mut Stack,
    ) -> Result<usize> {
        self.reweigh_ranks(&at.own()?, weights, bins, table, Own::to_change(out)?)
            .map(|()| at.tile.len())
    }
}
