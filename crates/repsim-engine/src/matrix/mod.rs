//! Gram, distance and kernel matrices: the scoring engine's tiles, sent to the user instead of summed.

mod grid;
mod kind;
mod setup;
mod sink;

use std::sync::Arc;

use bytesize::ByteSize;
use repsim_core::backend::{BackendExt, Purpose, Stack};
use repsim_core::{Backend, Error, Layer, Precision, Result, Tile};
use repsim_cuda::Shares;
use repsim_devices::{Wanted, Workers};

pub use kind::{Kind, Matrix};
pub use sink::Float;

use crate::planner::PROCESS_BYTES;
use crate::prepare::HostProducts;
use crate::request::{Control, DeviceKind, Hardware};
use grid::Grid;
use setup::Setup;

/// A CPU's cost of finishing one entry and handing it over, in the flops that a GEMM does in that time.
const FLOPS_PER_ENTRY_WRITTEN: f64 = 100.0;

const MOST_UPLOADED_VALUES: usize = 1 << 19;

/// One X and its W, each with the name that an error should give it.
#[derive(Clone)]
pub struct Item<'a> {
    /// Gives the rows.
    pub x: (String, Layer<'a>),
    /// Gives the columns. Without it, X does.
    pub w: Option<(String, Layer<'a>)>,
}

impl<'a> Item<'a> {
    fn layers(&self) -> [Layer<'a>; 2] {
        [self.x.1.clone(), self.w.as_ref().unwrap_or(&self.x).1.clone()]
    }
}

/// Matrices of one kind and one shape, checked and sized for a budget.
pub struct MatrixRun<'a> {
    matrix: &'a Matrix,
    items: Vec<Item<'a>>,
    grid: Grid,
    /// The items that share a stack.
    group: usize,
    scratch: u64,
    hardware: Hardware,
    gpu_memory: u64,
    choice: (DeviceKind, Option<String>),
    precision: Precision,
    control: &'a Control,
}

/// A tile of the items from `first` on.
struct Filled<'a> {
    stack: Stack,
    first: usize,
    setups: Arc<[Setup<'a>]>,
    tile: Tile,
}

/// Takes one tile of one item, from a row of a stack.
type Emit<'a> = dyn FnMut(&Stack, usize, (usize, &Setup), &Tile) -> Result<()> + Send + 'a;

impl<'a> MatrixRun<'a> {
    /// All items have the shapes of the first. With `condensed`, only the pairs i < j of X are computed.
    pub fn new(
        matrix: &'a Matrix,
        items: &[Item<'a>],
        condensed: bool,
        precision: Precision,
        hardware: &Hardware,
        control: &'a Control,
    ) -> Result<Self> {
        let first = items.first().ok_or_else(|| Error::input("the batch is empty"))?;
        let [x, w] = first.layers();
        let rows = x.samples();
        let cols = w.samples();
        let features = x.features();
        if let Some((name, _)) = first.w.as_ref().filter(|_| w.features() != features || condensed) {
            let problem = format!(
                "it has {} features, but {} has {features}",
                w.features(),
                first.x.0
            );
            return Err(Error::input(if condensed {
                "⟦condensed⟧ takes X alone"
            } else {
                &problem
            })
            .about(name));
        }
        if rows * cols * features == 0 {
            return Err(Error::input(format!(
                "there is nothing to compute from {rows} × {features} and {cols} × {features} values"
            )));
        }
        matrix.check(cols, features, condensed)?;
        // The exponential magnifies rounding errors, and its products are narrow, so f64 costs little.
        let precision = if matrix.omega.is_some() {
            Precision::F64
        } else {
            precision
        };

        let layers = Vec::from_iter(items.iter().flat_map(Item::layers));
        let entries = items.len() as f64 * rows as f64 * cols as f64;
        let flops = entries * (2.0 * features as f64 + FLOPS_PER_ENTRY_WRITTEN);
        let choice @ (device, _) = hardware.choose_for(&layers, || flops);
        let memory = hardware.memory();
        let gpu_memory = hardware.gpu_memory(device);

        let wide = precision.wide_bytes();
        let rank = matrix.omega.as_ref().map_or(0, |omega| omega.ncols());
        let per_item = 8 * ((rows + cols) * (8 + rank) + 20 * features);
        let panel_width = features.max(rank) * wide;
        let least_scratch = (288 * features).max(if rank > 0 { 560 } else { 80 } * panel_width) + (3 << 20);
        let least = PROCESS_BYTES + 2 * (per_item + least_scratch) as u64;
        if memory < least {
            let least = least.div_ceil(1 << 20);
            return Err(Error::input(format!(
                "a memory budget of {} is too small for one tile; give ⟦memory {least}MiB⟧ or more",
                ByteSize(memory)
            )));
        }
        let room = (memory - PROCESS_BYTES) as usize;
        // Two stacks take turns. Small ones stay in a CPU's cache until they are written.
        let most = match device {
            DeviceKind::Cpu => 32 << 20,
            DeviceKind::Cuda => (Shares::of(gpu_memory).stacks as usize / 3).clamp(1 << 10, 512 << 20),
        };
        let values = (room / 8).min(most) / wide;
        let fitting_rows = ((room / 2 - (2 << 20)) / panel_width).saturating_sub(48).max(32);
        let width = cols.min(fitting_rows / 2).min((values / 512).max(values.isqrt()));
        let height = rows
            .min(fitting_rows / 2)
            .min(values / width)
            .min(if width < cols { width } else { usize::MAX })
            .max(1);
        let group = (values / (height * width))
            .min(room / 8 / per_item)
            .clamp(1, items.len());

        let stoppable = |(name, layer): &(String, Layer<'a>)| (name.clone(), control.stoppable(layer));
        let items = items
            .iter()
            .map(|item| Item {
                x: stoppable(&item.x),
                w: item.w.as_ref().map(stoppable),
            })
            .collect();
        let grid = Grid {
            rows,
            cols,
            height,
            width,
            condensed,
        };
        Ok(Self {
            matrix,
            items,
            grid,
            group,
            scratch: room as u64 / 2,
            hardware: *hardware,
            gpu_memory,
            choice,
            precision,
            control,
        })
    }

    /// The shape of one item's result.
    pub fn shape(&self) -> Vec<usize> {
        if self.grid.condensed {
            vec![self.grid.whole().len()]
        } else {
            vec![self.grid.rows, self.grid.cols]
        }
    }

    /// Stores each item's tile in its row of `stack`. Those of promoted items are then replaced by the host's.
    fn fill(&self, backend: &dyn Backend, setups: &[Setup], tile: &Tile, stack: &mut Stack) -> Result<()> {
        if !setups.iter().all(|setup| setup.is_promoted) {
            backend.fill(&Vec::from_iter(setups.iter().map(Setup::job)), tile, stack, 0)?;
        }
        let wide = self.precision.wide_bytes();
        for (row, setup) in setups.iter().enumerate().filter(|(_, setup)| setup.is_promoted) {
            // A GPU stages each upload whole, so they are kept small.
            let height = (MOST_UPLOADED_VALUES / tile.cols.len()).max(1);
            for top in tile.rows.clone().step_by(height) {
                let left = if tile.upper { top } else { tile.cols.start };
                let band = Tile {
                    rows: top..tile.rows.end.min(top + height),
                    cols: left..tile.cols.end,
                    ..*tile
                };
                let start = tile.row_start(top - tile.rows.start);
                if band.is_empty() {
                    continue;
                }
                backend.upload(stack, row..row + 1, start..start + band.len(), &|_, out| {
                    let store = |place: usize, value| {
                        self.precision
                            .encode_wide(value, &mut out[place * wide..][..wide])
                    };
                    HostProducts::new(self.scratch).tile(setup.job(), &band, store)
                })?;
            }
        }
        Ok(())
    }

    /// Computes each tile while `emit` takes the one before.
    fn each_tile(&self, backend: &dyn Backend, emit: &mut Emit) -> Result<()> {
        let step = self.control.begin("computing", self.values() as f64);
        let mut flush = |filled: &Option<Filled>| {
            let Some(Filled {
                stack,
                first,
                setups,
                tile,
            }) = filled
            else {
                return Ok(());
            };
            step.advance((setups.len() * tile.len()) as f64);
            setups
                .iter()
                .enumerate()
                .try_for_each(|(row, setup)| emit(stack, row, (first + row, setup), tile))
        };
        let mut last = None;
        let mut spare = None::<Filled>;
        for (first, items) in (0..).step_by(self.group).zip(self.items.chunks(self.group)) {
            let setups: Arc<[Setup]> =
                Setup::all(backend, self.matrix, items, &self.grid, self.control)?.into();
            for tile in self.grid.tiles() {
                self.control.check()?;
                let mut stack = match spare.take().filter(|spare| spare.setups.len() == setups.len()) {
                    Some(spare) => spare.stack,
                    None => backend.stack(setups.len(), self.grid.tile_len(), Purpose::Output)?,
                };
                let (flushed, filled) =
                    rayon::join(|| flush(&last), || self.fill(backend, &setups, &tile, &mut stack));
                flushed.and(filled)?;
                spare = last.replace(Filled {
                    stack,
                    first,
                    setups: setups.clone(),
                    tile,
                });
            }
        }
        flush(&last)
    }

    fn open(&self) -> Result<Workers> {
        self.hardware.announce(self.choice.clone(), self.control)?;
        let wanted = Wanted::one(self.choice.0, self.precision, self.scratch, self.gpu_memory);
        Workers::open(&self.hardware, wanted, &self.items[0].x.1, self.control)
    }
}
