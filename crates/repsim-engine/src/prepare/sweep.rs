//! A pass over the tiles, with one tile of every layer in a stack.
//!
//! A *tile* is a block of pairs of samples, and a *stack* is a matrix on a device. Each *row* of a stack belongs to one
//! [`LayerMatrix`], and holds one of its tiles, or all of them end to end. *Wide* values are f32, or f64 if the run's
//! precision is f64. A *kernel* is a radial function of the squared distances, such as a Gaussian.

use std::collections::BTreeMap;

use repsim_core::backend::{Placement, Purpose, Stack, StackedTile};
use repsim_core::{Backend, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::layer_matrix::LayerMatrix;
use crate::plan::{MemoryBudget, Needs, PlacedTile, Plan, ROW_PADDING};
use repsim_devices::host::scratch::{FIXED_BYTES, PANEL_PADDING_ROWS};

/// The most bytes of host memory for stacks that hold all tiles. No checkpoint saves such stacks, so they must be
/// quick to recompute after a restart.
const MOST_WHOLE_BYTES: u64 = 2 << 30;

/// The most samples for a stack that holds all tiles. It is the limit of a
/// [full triangle](repsim_core::backend::FullTriangle).
const MOST_WHOLE_SAMPLES: usize = u16::MAX as usize;

/// Whether the pairs of samples take more than one tile.
pub fn has_several_tiles(plan: &Plan) -> bool {
    plan.tiles().nth(1).is_some()
}

/// The flops of all layers' Gram matrices.
pub fn gram_flops(plan: &Plan) -> f64 {
    2.0 * plan.shape.features.iter().sum::<usize>() as f64 * plan.shape.sample_pairs() as f64
}

/// The bytes of a stack with this many `rows`, each of which holds one tile.
pub fn stack_bytes(plan: &Plan, rows: usize) -> u64 {
    (rows * (plan.tile_len() + ROW_PADDING) * plan.wide_bytes()) as u64
}

/// The memory that a sweep needs if its stack has this many `rows`.
pub fn needs(plan: &Plan, rows: usize) -> Needs {
    /// The shift and the scale that a layer's recipe has for each feature.
    const RECIPE_BYTES_PER_FEATURE: usize = 2 * size_of::<f64>();
    /// An allowance for lists with an entry for each tile, such as the blocks of a spill file.
    const BYTES_PER_TILE: usize = 96;

    let shape = &plan.shape;
    let recipe_bytes = RECIPE_BYTES_PER_FEATURE * shape.features.iter().sum::<usize>();
    let tiles_in_square = shape.samples.div_ceil(plan.tile).pow(2);
    // The back end packs two panels of a layer's samples: those of the tile's rows, and those of its columns.
    let panel_rows = 2 * plan.padded_edge() + PANEL_PADDING_ROWS;
    let panel_bytes = panel_rows * shape.widest() * plan.wide_bytes();
    Needs {
        held: (recipe_bytes + BYTES_PER_TILE * tiles_in_square) as u64,
        stacks: stack_bytes(plan, rows),
        scratch: (panel_bytes + FIXED_BYTES) as u64,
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

/// The limits for a budget. On a GPU, half of `gpu_stacks` is for the stacks, and half for the scratch of a sort.
pub fn value_limits(plan: &Plan, budget: MemoryBudget) -> ValueLimits {
    /// A sort takes as much scratch as this many copies of its values.
    const SORT_COPIES: u64 = 4;
    const MOST_SORTED: usize = 1 << 30;

    let half_of_gpu = budget.gpu_stacks.map(|bytes| bytes / 2);
    let stack_bytes = half_of_gpu.unwrap_or(budget.host_stacks);
    let scratch_bytes = half_of_gpu.unwrap_or(budget.scratch);
    let sorted_bytes = stack_bytes.min(scratch_bytes / SORT_COPIES);
    ValueLimits {
        stacked: stack_bytes as usize / plan.wide_bytes(),
        sorted: (sorted_bytes as usize / plan.wide_bytes()).min(MOST_SORTED),
    }
}

/// Whether the budget allows `whole_rows` stack rows that hold all tiles, beside `tiled_rows` that hold one tile each.
pub fn can_hold_all_tiles(plan: &Plan, budget: MemoryBudget, whole_rows: usize, tiled_rows: usize) -> bool {
    let whole_values = whole_rows * (plan.shape.sample_pairs() + 2 * ROW_PADDING);
    let tiled_values = tiled_rows * (plan.tile_len() + ROW_PADDING);
    let is_on_gpu = budget.gpu_stacks.is_some();
    let is_quick_to_remake = is_on_gpu || (whole_values * plan.wide_bytes()) as u64 <= MOST_WHOLE_BYTES;
    is_quick_to_remake
        && plan.shape.samples <= MOST_WHOLE_SAMPLES
        && whole_values + tiled_values <= value_limits(plan, budget).stacked
}

/// Which tiles are in a sweep's stack.
#[derive(Clone, Copy, PartialEq)]
enum LoadedTiles {
    None,
    /// The one with this index.
    One(usize),
    All,
}

/// Some layers' matrices, and the stack that their tiles pass through. If several sweeps are loaded in one call,
/// the matrices that come from the same product of a layer's rows have it computed once.
pub struct Sweep<'a> {
    pub context: &'a Context<'a>,
    /// The matrix in each row of the stack. A caller may replace these matrices, if it keeps their number and kind.
    pub rows: Vec<LayerMatrix<'a>>,
    /// Made on first use, since not every unit needs one.
    stack: Option<Stack>,
    loaded: LoadedTiles,
    /// Whether the stack holds wide values even if every row [may be narrow](LayerMatrix::may_be_narrow). A GPU takes
    /// its products in another way for a wide stack, so sweeps that are loaded together must agree on this.
    is_forced_wide: bool,
    /// For rows of kernels, the [margins](Self::margins) of each loaded tile, by its index.
    margins: BTreeMap<usize, Vec<f64>>,
}

impl<'a> Sweep<'a> {
    pub fn new(context: &'a Context<'a>, rows: Vec<LayerMatrix<'a>>) -> Self {
        Self {
            context,
            rows,
            stack: None,
            loaded: LoadedTiles::None,
            // A shuffle's entry may be copied from the unshuffled matrix, or computed again in another tile. It must
            // have the same bits either way.
            is_forced_wide: context.plan.request.permutations.is_some(),
            margins: BTreeMap::new(),
        }
    }

    /// The same sweep, with a stack of wide values if `is_wide`.
    pub fn wide_if(self, is_wide: bool) -> Self {
        Self {
            is_forced_wide: self.is_forced_wide || is_wide,
            ..self
        }
    }

    /// Frees the stack until a tile is next needed.
    pub fn release(&mut self) {
        self.stack = None;
        self.loaded = LoadedTiles::None;
    }

    /// Replaces the stack by one with rows of `len` values.
    fn allocate(&mut self, len: usize) -> Result<()> {
        let is_narrow = !self.is_forced_wide && self.rows.iter().all(LayerMatrix::may_be_narrow);
        let purpose = if is_narrow {
            Purpose::Products
        } else {
            Purpose::Wide {
                edge: self.context.plan.tile,
            }
        };
        self.release();
        self.stack = Some(self.context.backend.stack(self.rows.len(), len, purpose)?);
        Ok(())
    }

    /// Puts a tile at column `start` of each sweep's stack. A kernel's row gets squared distances, to which
    /// [`Self::kernelise`] then applies the kernel.
    fn fill(sweeps: &mut [&mut Self], placed: &PlacedTile, start: usize) -> Result<()> {
        let Some(context) = sweeps.first().map(|sweep| sweep.context) else {
            return Ok(());
        };
        context.control.check()?;

        let mut jobs_by_layer = Vec::new();
        let mut stacks = Vec::new();
        for sweep in sweeps {
            let stack = sweep.stack.as_mut().ok_or_else(no_stack)?;
            upload_host_rows(context.backend, &sweep.rows, stack, placed, start)?;
            for (row, matrix) in sweep.rows.iter().enumerate() {
                if let Some(job) = matrix.job() {
                    let stack_index = stacks.len();
                    let placement = Placement {
                        job,
                        stack: stack_index,
                        row,
                    };
                    jobs_by_layer.push((matrix.layer, placement));
                }
            }
            stacks.push(stack);
        }
        if jobs_by_layer.is_empty() {
            return Ok(());
        }

        // A back end shares a product only among consecutive jobs, so each layer's jobs are put together.
        jobs_by_layer.sort_by_key(|&(layer, _)| layer);
        let jobs: Vec<Placement> = jobs_by_layer.into_iter().map(|(_, job)| job).collect();
        context.backend.fill_all(&jobs, &placed.tile, &mut stacks, start)
    }

    /// Applies the rows' kernels, if they have any, to the tile at column `start`.
    fn kernelise(&mut self, placed: &PlacedTile, start: usize) -> Result<()> {
        let kernels: Vec<_> = self.rows.iter().filter_map(LayerMatrix::kernel).collect();
        if let Some(stack) = &mut self.stack
            && !kernels.is_empty()
        {
            let margins = self
                .context
                .backend
                .kernelise(&kernels, &placed.tile, stack, start)?;
            self.margins.insert(placed.index, margins);
        }
        Ok(())
    }

    fn lacks_tile(&self, placed: &PlacedTile) -> bool {
        let is_loaded = self.loaded == LoadedTiles::All || self.loaded == LoadedTiles::One(placed.index);
        !is_loaded && !self.rows.is_empty()
    }

    /// Makes every sweep hold a tile.
    pub fn load_all(sweeps: &mut [Self], placed: &PlacedTile) -> Result<()> {
        let mut lacking: Vec<&mut Self> = sweeps
            .iter_mut()
            .filter(|sweep| sweep.lacks_tile(placed))
            .collect();
        for sweep in &mut lacking {
            sweep.loaded = LoadedTiles::None;
            sweep.margins.clear();
            if sweep.stack.is_none() {
                sweep.allocate(sweep.context.plan.tile_len())?;
            }
        }
        Self::fill(&mut lacking, placed, 0)?;
        for sweep in lacking {
            sweep.loaded = LoadedTiles::One(placed.index);
            sweep.kernelise(placed, 0)?;
        }
        Ok(())
    }

    /// Makes every sweep hold all tiles. `before_kernels` is called once the stacks are full, and before any kernel is
    /// applied, so it sees the kernels' squared distances.
    pub fn hold_all_tiles_together(
        sweeps: &mut [Self],
        before_kernels: impl FnOnce(&mut [Self]) -> Result<()>,
    ) -> Result<()> {
        let Some(plan) = sweeps.first().map(|sweep| sweep.context.plan) else {
            return Ok(());
        };
        let mut with_rows: Vec<&mut Self> =
            sweeps.iter_mut().filter(|sweep| !sweep.rows.is_empty()).collect();
        for sweep in &mut with_rows {
            sweep.allocate(plan.shape.sample_pairs())?;
        }
        for placed in plan.tiles() {
            Self::fill(&mut with_rows, &placed, placed.start)?;
        }
        for sweep in sweeps.iter_mut() {
            sweep.loaded = LoadedTiles::All;
        }

        before_kernels(sweeps)?;
        for sweep in sweeps {
            for placed in plan.tiles() {
                sweep.kernelise(&placed, placed.start)?;
            }
        }
        Ok(())
    }

    /// Makes this one sweep hold all tiles.
    pub fn hold_all_tiles(&mut self) -> Result<()> {
        Self::hold_all_tiles_together(std::slice::from_mut(self), |_| Ok(()))
    }

    /// The stack, if it holds all tiles.
    pub fn full_stack(&mut self) -> Option<&mut Stack> {
        if self.loaded == LoadedTiles::All {
            self.stack.as_mut()
        } else {
            None
        }
    }

    /// Starts over with other matrices. The stack is reused if it is sized for one tile, and for as many rows.
    pub fn restart(&mut self, rows: Vec<LayerMatrix<'a>>) {
        let is_reusable = rows.len() == self.rows.len() && self.loaded != LoadedTiles::All;
        let stack = if is_reusable { self.stack.take() } else { None };
        *self = Self {
            stack,
            ..Self::new(self.context, rows)
        };
    }

    /// Makes the sweep hold a tile, and says where the tile lies in the stack.
    pub fn load<'s>(&'s mut self, placed: &'s PlacedTile) -> Result<StackedTile<'s>> {
        self.context.control.check()?;
        Self::load_all(std::slice::from_mut(self), placed)?;
        let start = if self.loaded == LoadedTiles::All {
            placed.start
        } else {
            0
        };
        Ok(StackedTile {
            stack: self.stack.as_ref().ok_or_else(no_stack)?,
            start,
            tile: &placed.tile,
        })
    }

    /// Calls `step` for every tile, as a [resumable](Context::resumable) loop.
    pub fn fold<S: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        state: S,
        mut step: impl FnMut(&mut S, &StackedTile) -> Result<()>,
    ) -> Result<S> {
        let context = self.context;
        context.resumable(name, state, context.plan.tiles(), |state, placed| {
            step(state, &self.load(&placed)?)
        })
    }

    /// For each kernel in the stack, the row sums and then the column sums of a loaded tile.
    pub fn margins(&self, placed: &PlacedTile) -> Option<&[f64]> {
        self.margins.get(&placed.index).map(Vec::as_slice)
    }
}

/// Fills the rows that have no [job](LayerMatrix::job) for the device, since the host reads or computes their tile.
/// Consecutive ones go in one upload.
fn upload_host_rows(
    backend: &dyn Backend,
    rows: &[LayerMatrix],
    stack: &mut Stack,
    placed: &PlacedTile,
    start: usize,
) -> Result<()> {
    let columns = start..start + placed.tile.len();
    let has_job = |matrix: &LayerMatrix| matrix.job().is_some();
    let mut first_row = 0;
    for consecutive in rows.chunk_by(|a, b| has_job(a) == has_job(b)) {
        if !has_job(&consecutive[0]) {
            backend.upload(
                stack,
                first_row..first_row + consecutive.len(),
                columns.clone(),
                &|row, out| rows[row].host_tile(placed, backend.precision(), out),
            )?;
        }
        first_row += consecutive.len();
    }
    Ok(())
}

/// A loaded sweep lacks a stack only if it has no rows.
fn no_stack() -> Error {
    Error::failure("a sweep has no rows")
}
