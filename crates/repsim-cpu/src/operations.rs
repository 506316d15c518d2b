//! Where each operation of the contract is found.

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::backend::*;
use repsim_core::{Flaw, Layer, Operand, Precision, Result, RowNorm, Slots, Survey, Tile};

use crate::stack::Stack as CpuStack;
use crate::{
    Cpu, accumulate, cross, gather, kernel, rank, select, shuffler, survey, tile, weighted, workers,
};

/// Calls a function that is generic over the wide type.
macro_rules! wide {
    ($cpu:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $cpu.precision {
            Precision::F64 => $($function)::+::<f64>($cpu, $($argument),*),
            _ => $($function)::+::<f32>($cpu, $($argument),*),
        }
    };
}

impl Backend for Cpu {
    fn order(&self) -> &dyn OrderOps {
        self
    }

    fn replicates(&self) -> &dyn ReplicateOps {
        self
    }
}

impl StackOps for Cpu {
    fn precision(&self) -> Precision {
        self.precision
    }

    fn capacity(&self) -> Option<u64> {
        None
    }

    fn stack(&self, rows: usize, len: usize, purpose: Purpose) -> Result<Stack> {
        CpuStack::new(rows, len, self.precision.wide_bytes(), purpose).map(Stack::new)
    }

    fn download(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let size = self.precision.wide_bytes();
        sink(&stack.downcast::<CpuStack>()?.row::<u8>(row)[columns.start * size..columns.end * size])
    }

    fn upload(
        &self,
        stack: &mut Stack,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &(dyn Fn(usize, &mut [u8]) -> Result<()> + Sync),
    ) -> Result<()> {
        let size = self.precision.wide_bytes();
        let lanes = self.lanes(rows.len(), 0);
        let rows = rows
            .clone()
            .zip(stack.downcast_mut::<CpuStack>()?.rows_mut().skip(rows.start));
        workers::each(rows, lanes, |(row, values)| {
            source(row, &mut values[columns.start * size..columns.end * size])
        })
        .map(drop)
    }
}

impl LayerOps for Cpu {
    fn survey(&self, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
        survey::survey(self, layers, norm)
    }

    fn pick_rows(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        layers.par_iter().map(|layer| layer.pick_rows(rows)).collect()
    }

    fn product(&self, x: Operand, y: Operand) -> Result<Vec<f64>> {
        wide!(self, cross::product(x, y))
    }

    fn cross(&self, pairs: &[(Operand, Operand)], norm: CrossNorm) -> Result<Vec<f64>> {
        wide!(self, cross::norms(pairs, norm))
    }
}

impl TileOps for Cpu {
    fn fill_all(
        &self,
        jobs: &[Placement],
        tile: &Tile,
        stacks: &mut [&mut Stack],
        start: usize,
    ) -> Result<()> {
        let mut stacks = stacks
            .iter_mut()
            .map(|stack| stack.downcast_mut())
            .collect::<Result<Vec<_>>>()?;
        wide!(self, tile::fill(jobs, tile, &mut stacks, start))
    }

    fn kernelise(
        &self,
        kernels: &[Kernel],
        tile: &Tile,
        stack: &mut Stack,
        start: usize,
    ) -> Result<Vec<f64>> {
        wide!(
            self,
            kernel::kernelise(kernels, tile, stack.downcast_mut()?, start)
        )
    }
}

impl OrderOps for Cpu {
    fn rank(&self, stack: &mut Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>> {
        wide!(self, rank::rank(stack.downcast_mut()?, len, below, total))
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
        wide!(
            self,
            select::count_digits(
                &stack.downcast::<CpuStack>()?.row(row)[columns],
                leading,
                shift,
                counts
            )
        );
        Ok(())
    }

    fn nearest(&self, at: &Stacked, count: usize, heaps: &mut [Near]) -> Result<()> {
        wide!(self, select::nearest(&at.downcast()?, count, heaps))
    }
}

impl SumOps for Cpu {
    fn accumulate_later(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        totals: bool,
    ) -> Result<Pending> {
        let sums = wide!(
            self,
            accumulate::accumulate(stack.downcast()?, columns, slots, totals)
        )?;
        Ok(Box::new(sums))
    }

    fn collect(&self, pending: Vec<Pending>) -> Result<Vec<Sums>> {
        pending.into_iter().map(downcast_pending).collect()
    }
}

impl ReplicateOps for Cpu {
    fn gather(
        &self,
        triangle: &FullTriangle,
        rows: Range<usize>,
        orders: &[&[usize]],
        tile: &Tile,
        (out, first): (&mut Stack, usize),
    ) -> Result<()> {
        wide!(
            self,
            gather::gather(
                &triangle.downcast()?,
                rows,
                orders,
                tile,
                (out.downcast_mut()?, first)
            )
        )
    }

    fn shuffler(&self, triangle: &FullTriangle, slots: Slots) -> Result<Option<Box<dyn Shuffler>>> {
        wide!(self, shuffler::shuffler(&triangle.downcast()?, slots))
    }

    fn weighted_sums(&self, at: &Stacked, slots: Slots, totals: bool, weights: Weights) -> Result<Vec<f64>> {
        wide!(self, weighted::sums(&at.downcast()?, slots, totals, weights))
    }

    fn weighted_margins(&self, at: &Stacked, row: usize, weights: Weights) -> Result<Vec<f64>> {
        wide!(self, weighted::margins(&at.downcast()?, row, weights))
    }

    fn tally(&self, at: &Stacked, weights: &[f32], bins: usize, tally: &mut [u64]) -> Result<()> {
        wide!(self, weighted::tally(&at.downcast()?, weights, bins, tally))
    }

    fn reweigh(
        &self,
        at: &Stacked,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &mut Stack,
    ) -> Result<usize> {
        wide!(
            self,
            weighted::reweigh(&at.downcast()?, weights, bins, table, out.downcast_mut()?)
        )
    }
}
