//! A pass over the tiles, with one tile of every layer in a stack.

use std::collections::BTreeMap;

use repsim_core::backend::{Placement, Purpose, Stack, Stacked};
use repsim_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::layer_matrix::LayerMatrix;
use crate::plan::{MemoryBudget, Needs, PlacedTile, Plan};

/// Whole matrices in host memory are lost with their process, so they are kept only while quick to make again.
const MOST_WHOLE_BYTES: u64 = 2 << 30;

/// The flops of all layers' Gram matrices.
pub fn gram_flops(plan: &Plan) -> f64 {
    2.0 * plan.shape.features.iter().sum::<usize>() as f64 * plan.shape.sample_pairs() as f64
}

/// The bytes of a stack that holds one tile of `rows` rows.
pub fn stack_bytes(plan: &Plan, rows: usize) -> u64 {
    (rows * (plan.tile_len() + 32) * plan.wide_bytes()) as u64
}

/// What a sweep needs, whose stack has `rows` rows.
pub fn needs(plan: &Plan, rows: usize) -> Needs {
    let shape = &plan.shape;
    let edge = plan.tile.min(plan.shape.samples).next_multiple_of(16);
    Needs {
        held: (16 * shape.features.iter().sum::<usize>() + 96 * shape.samples.div_ceil(plan.tile).pow(2))
            as u64,
        stacks: stack_bytes(plan, rows),
        scratch: ((2 * edge + 48) * shape.widest() * plan.wide_bytes() + (2 << 20)) as u64,
        ..Needs::default()
    }
}

/// How many wide values a budget has room for.
pub struct ValueLimits {
    /// In all stacks together.
    pub stacked: usize,
    /// In one sort.
    pub sorted: usize,
}

pub fn value_limits(plan: &Plan, budget: MemoryBudget) -> ValueLimits {
    /// A sort takes as much scratch as this many copies of its values.
    const SORT_COPIES: u64 = 4;
    const MOST_SORTED: usize = 1 << 30;

    let half_of_gpu = budget.capacity.map(|bytes| bytes / 2);
    let stack_bytes = half_of_gpu.unwrap_or(budget.stacks);
    let scratch_bytes = half_of_gpu.unwrap_or(budget.scratch);
    let sorted_bytes = stack_bytes.min(scratch_bytes / SORT_COPIES);
    ValueLimits {
        stacked: stack_bytes as usize / plan.wide_bytes(),
        sorted: (sorted_bytes as usize / plan.wide_bytes()).min(MOST_SORTED),
    }
}

/// Whether all tiles of `whole` rows may be kept, beside one tile of `tiled` rows.
pub fn fits_whole(plan: &Plan, budget: MemoryBudget, whole: usize, tiled: usize) -> bool {
    let kept = whole * (plan.shape.sample_pairs() + 64);
    let quick = budget.capacity.is_some() || (kept * plan.wide_bytes()) as u64 <= MOST_WHOLE_BYTES;
    quick
        && plan.shape.samples < 1 << 16
        && kept + tiled * (plan.tile_len() + 32) <= value_limits(plan, budget).stacked
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    Tile(usize),
    Whole,
}

/// Some rows, and the stack that their tiles pass through. Sweeps that are loaded together share products.
pub struct Sweep<'a> {
    pub context: &'a Context<'a>,
    /// They may be swapped for as many of the same kind.
    pub rows: Vec<LayerMatrix<'a>>,
    /// Made on first use, since not every unit needs one.
    stack: Option<Stack>,
    holds: Holds,
    /// Whether the stack holds wide values even if these rows need none. A GPU takes its products in another
    /// way for such a stack, so sweeps that are loaded together must agree on it.
    wide: bool,
    /// For rows of kernels, the margins of each tile that is held.
    margins: BTreeMap<usize, Vec<f64>>,
}

impl<'a> Sweep<'a> {
    pub fn new(context: &'a Context<'a>, rows: Vec<LayerMatrix<'a>>) -> Self {
        // A shuffle's entries must be the same whether they are gathered or computed in another tile.
        let wide = context.plan.request.permutations.is_some();
        Self {
            context,
            rows,
            stack: None,
            holds: Holds::Nothing,
            wide,
            margins: BTreeMap::new(),
        }
    }

    pub fn wide_if(self, wide: bool) -> Self {
        Self {
            wide: self.wide || wide,
            ..self
        }
    }

    /// Frees the stack until a tile is next needed.
    pub fn release(&mut self) {
        (self.stack, self.holds) = (None, Holds::Nothing);
    }

    fn allocate(&mut self, len: usize) -> Result<()> {
        let plan = self.context.plan;
        let narrow = !self.wide && self.rows.iter().all(LayerMatrix::may_be_narrow);
        let purpose = if narrow {
            Purpose::Products
        } else {
            Purpose::Ranks { edge: plan.tile }
        };
        self.release();
        self.stack = Some(self.context.backend.stack(self.rows.len(), len, purpose)?);
        Ok(())
    }

    /// Puts a tile at `start` of each sweep's stack, with squared distances in place of any kernels.
    fn fetch(sweeps: &mut [&mut Self], placed: &PlacedTile, start: usize) -> Result<()> {
        let Some(&Context { backend, control, .. }) = sweeps.first().map(|sweep| sweep.context) else {
            return Ok(());
        };
        control.check()?;
        let mut jobs = Vec::new();
        let mut stacks = Vec::new();
        for Self { rows, stack, .. } in sweeps.iter_mut().map(|sweep| &mut **sweep) {
            let stack = stack.as_mut().ok_or_else(no_stack)?;
            let mut row = 0;
            for run in rows.chunk_by(|a, b| a.job().is_some() == b.job().is_some()) {
                if run[0].job().is_none() {
                    backend.upload(
                        stack,
                        row..row + run.len(),
                        start..start + placed.tile.len(),
                        &|row, out| rows[row].read(placed, backend.precision(), out),
                    )?;
                }
                row += run.len();
            }
            jobs.extend(rows.iter().enumerate().filter_map(|(row, own)| {
                Some((
                    own.layer,
                    Placement {
                        job: own.job()?,
                        stack: stacks.len(),
                        row,
                    },
                ))
            }));
            stacks.push(stack);
        }
        jobs.sort_by_key(|&(layer, _)| layer);
        let jobs = Vec::from_iter(jobs.into_iter().map(|(_, job)| job));
        if jobs.is_empty() {
            Ok(())
        } else {
            backend.fill_all(&jobs, &placed.tile, &mut stacks, start)
        }
    }

    fn kernelise(&mut self, placed: &PlacedTile, start: usize) -> Result<()> {
        let kernels = Vec::from_iter(self.rows.iter().filter_map(LayerMatrix::kernel));
        if let Some(stack) = self.stack.as_mut().filter(|_| !kernels.is_empty()) {
            self.margins.insert(
                placed.index,
                self.context
                    .backend
                    .kernelise(&kernels, &placed.tile, stack, start)?,
            );
        }
        Ok(())
    }

    /// Makes every sweep hold a tile.
    pub fn load_all(sweeps: &mut [Self], placed: &PlacedTile) -> Result<()> {
        let lacks = |sweep: &&mut Self| {
            !(sweep.rows.is_empty() || [Holds::Whole, Holds::Tile(placed.index)].contains(&sweep.holds))
        };
        let mut lacking = Vec::from_iter(sweeps.iter_mut().filter(lacks));
        for sweep in &mut lacking {
            (sweep.holds, sweep.margins) = (Holds::Nothing, BTreeMap::new());
            if sweep.stack.is_none() {
                sweep.allocate(sweep.context.plan.tile_len())?;
            }
        }
        Self::fetch(&mut lacking, placed, 0)?;
        lacking.into_iter().try_for_each(|sweep| {
            sweep.holds = Holds::Tile(placed.index);
            sweep.kernelise(placed, 0)
        })
    }

    /// Makes every sweep hold all tiles. `between` finds squared distances where there will be kernels.
    pub fn load_whole(sweeps: &mut [Self], between: impl FnOnce(&mut [Self]) -> Result<()>) -> Result<()> {
        let Some(plan) = sweeps.first().map(|sweep| sweep.context.plan) else {
            return Ok(());
        };
        let mut filled = Vec::from_iter(sweeps.iter_mut().filter(|sweep| !sweep.rows.is_empty()));
        filled
            .iter_mut()
            .try_for_each(|sweep| sweep.allocate(plan.shape.sample_pairs()))?;
        plan.tiles()
            .try_for_each(|placed| Self::fetch(&mut filled, &placed, placed.start))?;
        sweeps.iter_mut().for_each(|sweep| sweep.holds = Holds::Whole);
        between(sweeps)?;
        sweeps
            .iter_mut()
            .try_for_each(|sweep| plan.tiles().try_for_each(|at| sweep.kernelise(&at, at.start)))
    }

    /// The stack, if it holds all tiles.
    pub fn whole(&mut self) -> Option<&mut Stack> {
        self.stack.as_mut().filter(|_| self.holds == Holds::Whole)
    }

    /// Takes other rows, and keeps the stack if they are as many.
    pub fn restart(&mut self, rows: Vec<LayerMatrix<'a>>) {
        let stack = self
            .stack
            .take()
            .filter(|_| rows.len() == self.rows.len() && self.holds != Holds::Whole);
        *self = Self {
            stack,
            ..Self::new(self.context, rows)
        };
    }

    pub fn load<'s>(&'s mut self, placed: &'s PlacedTile) -> Result<Stacked<'s>> {
        self.context.control.check()?;
        Self::load_all(std::slice::from_mut(self), placed)?;
        let start = if self.holds == Holds::Whole {
            placed.start
        } else {
            0
        };
        Ok(Stacked {
            stack: self.stack.as_ref().ok_or_else(no_stack)?,
            start,
            tile: &placed.tile,
        })
    }

    /// Takes `step` for every tile, as a [resumable](Context::resumable) loop.
    pub fn fold<S: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        state: S,
        mut step: impl FnMut(&mut S, &Stacked) -> Result<()>,
    ) -> Result<S> {
        let context = self.context;
        context.resumable(name, state, context.plan.tiles(), |state, placed| {
            step(state, &self.load(&placed)?)
        })
    }

    /// For rows of kernels, each one's sums over a held tile's rows, then over its columns.
    pub fn margins(&self, placed: &PlacedTile) -> Option<&[f64]> {
        self.margins.get(&placed.index).map(Vec::as_slice)
    }
}

fn no_stack() -> Error {
    Error::failure("a sweep has no rows")
}
