//! Checks a batch of matrices, and computes its tiles one after another.
//!
//! An *item* is the inputs of one matrix. A *stack* is a buffer on the device, each of whose rows holds one item's tile.

use std::sync::Arc;

use repsim_core::backend::{BackendExt, Job, Purpose, Stack};
use repsim_core::{Backend, Error, Precision, Result, RowNorm, Tile};
use repsim_devices::{WorkerRequest, Workers};

use super::bandwidth::gaussian_rates;
use super::grid::Grid;
use super::item::{Item, Sides};
use super::kind::Kind;
use super::options::Matrix;
use super::projection::exponential_setup;
use super::setup::{Setup, survey_items};
use super::sizes::Dimensions;
use crate::prepare::HostProducts;
use crate::request::{Control, DeviceChoice, Hardware};

/// A CPU's cost of finishing one entry and handing it over, in the flops that a GEMM does in that time.
const FLOPS_PER_ENTRY_WRITTEN: f64 = 100.0;

/// A GPU's back end copies each upload whole into a staging buffer, so uploads are kept small.
const MOST_UPLOADED_VALUES: usize = 1 << 19;

/// A batch of matrices of one kind and one shape, checked and sized for a budget. `matrix` has their kind and its
/// options. Each of `items` holds the inputs of one matrix: X for its rows, and W for its columns.
pub struct MatrixRun<'a> {
    pub(super) matrix: &'a Matrix,
    pub(super) items: Vec<Item<'a>>,
    pub(super) grid: Grid,
    pub(super) items_per_stack: usize,
    pub(super) scratch: u64,
    kept_buffers: u64,
    hardware: Hardware,
    pub(super) gpu_memory: u64,
    device: DeviceChoice,
    pub(super) precision: Precision,
    pub(super) control: &'a Control,
}

/// A stack that holds the same tile of consecutive items.
struct FilledStack<'a> {
    stack: Stack,
    first_item: usize,
    /// One for each row of the stack.
    setups: Arc<[Setup<'a>]>,
    tile: Tile,
}

/// One item's tile, in a row of a stack.
pub struct ComputedTile<'t> {
    pub stack: &'t Stack,
    pub row: usize,
    pub item: usize,
    pub setup: &'t Setup<'t>,
    pub tile: &'t Tile,
}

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
        check_shapes(first, condensed)?;
        let Sides { x, w } = first.layers();
        matrix.check(w.samples(), x.features(), condensed)?;
        let dimensions = Dimensions {
            items: items.len(),
            rows: x.samples(),
            cols: w.samples(),
            features: x.features(),
            projected_features: matrix.omega.as_ref().map_or(0, |omega| omega.ncols()),
            condensed,
            // The exponential magnifies rounding errors, and its operands have few columns, so f64 costs little.
            precision: if matrix.omega.is_some() {
                Precision::F64
            } else {
                precision
            },
        };

        let layers: Vec<_> = items
            .iter()
            .map(Item::layers)
            .flat_map(|sides| [sides.x, sides.w])
            .collect();
        let entries = items.len() as f64 * dimensions.rows as f64 * dimensions.cols as f64;
        let flops = entries * (2.0 * dimensions.features as f64 + FLOPS_PER_ENTRY_WRITTEN);
        let device = hardware.choose_for(&layers, || flops);
        let gpu_memory = hardware.gpu_memory(device.kind);
        let sizes = dimensions.sizes(device.kind, hardware.memory_budget(), gpu_memory)?;
        Ok(Self {
            matrix,
            items: items.iter().map(|item| item.stoppable(control)).collect(),
            grid: sizes.grid,
            items_per_stack: sizes.items_per_stack,
            scratch: sizes.scratch,
            kept_buffers: sizes.kept_buffers,
            hardware: *hardware,
            gpu_memory,
            device,
            precision: dimensions.precision,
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

    /// How many entries the matrices of all items have together.
    pub fn value_count(&self) -> usize {
        self.items.len() * self.grid.whole().len()
    }

    pub(super) fn open_device(&self) -> Result<Workers> {
        self.hardware.report_choice(self.device.clone(), self.control)?;
        let wanted = WorkerRequest {
            kept_buffers: self.kept_buffers,
            is_tiny: self.device.is_tiny,
            ..WorkerRequest::single_device(self.device.kind, self.precision, self.scratch, self.gpu_memory)
        };
        Workers::open(&self.hardware, wanted, &self.items[0].x.layer, self.control)
    }

    pub(super) fn set_up(&self, backend: &dyn Backend, items: &[Item<'a>]) -> Result<Vec<Setup<'a>>> {
        let matrix = self.matrix;
        if let Some(omega) = &matrix.omega {
            return items
                .iter()
                .map(|item| exponential_setup(backend, matrix, item, omega))
                .collect();
        }
        let norm = match matrix.kind {
            Kind::Cosine => RowNorm::Unit,
            Kind::Correlation => RowNorm::CentredUnit,
            _ => RowNorm::None,
        };
        let surveys = survey_items(backend, items, norm)?;
        let without_rates = Setup::of_items(matrix, items, &surveys, norm, self.precision);
        let mut setups = Vec::new();
        for (setup, item) in without_rates.into_iter().zip(items) {
            let mut setup = setup?;
            if matrix.kind.gaussian_form().is_some() {
                setup.rates = gaussian_rates(backend, matrix, item, &setup, &self.grid, self.control)?;
            }
            setups.push(setup);
        }
        Ok(setups)
    }

    /// Stores each item's tile in its row of `stack`. The device fills all rows in one call, unless every item needs
    /// f64. The host then overwrites the rows of the items that do.
    fn fill(&self, backend: &dyn Backend, setups: &[Setup], tile: &Tile, stack: &mut Stack) -> Result<()> {
        if !setups.iter().all(|setup| setup.is_promoted) {
            let jobs: Vec<Job> = setups.iter().map(Setup::job).collect();
            backend.fill(&jobs, tile, stack, 0)?;
        }
        for (row, setup) in setups.iter().enumerate() {
            if setup.is_promoted {
                self.upload_in_f64(backend, setup, tile, stack, row)?;
            }
        }
        Ok(())
    }

    /// Computes a tile on the host in f64, a band of its rows at a time, and uploads it to `stack_row` of a stack.
    fn upload_in_f64(
        &self,
        backend: &dyn Backend,
        setup: &Setup,
        tile: &Tile,
        stack: &mut Stack,
        stack_row: usize,
    ) -> Result<()> {
        let wide_bytes = self.precision.wide_bytes();
        let band_height = (MOST_UPLOADED_VALUES / tile.cols.len()).max(1);
        for band in tile.bands(band_height) {
            let start = tile.row_start(band.rows.start - tile.rows.start);
            backend.upload(
                stack,
                stack_row..stack_row + 1,
                start..start + band.len(),
                &|_row, out| {
                    HostProducts::new(self.scratch).tile(setup.job(), &band, |index, value| {
                        self.precision
                            .encode_wide(value, &mut out[index * wide_bytes..][..wide_bytes])
                    })
                },
            )?;
        }
        Ok(())
    }

    /// Hands every tile of every item to `emit`. Two stacks take turns: one is filled while the other is emitted.
    pub(super) fn each_tile(
        &self,
        backend: &dyn Backend,
        emit: &mut (dyn FnMut(ComputedTile) -> Result<()> + Send),
    ) -> Result<()> {
        let step = self.control.begin("computing", self.value_count() as f64);
        let mut emit_stack = |filled: &Option<FilledStack>| {
            let Some(FilledStack {
                stack,
                first_item,
                setups,
                tile,
            }) = filled
            else {
                return Ok(());
            };
            step.advance((setups.len() * tile.len()) as f64);
            for (row, setup) in setups.iter().enumerate() {
                emit(ComputedTile {
                    stack,
                    row,
                    item: first_item + row,
                    setup,
                    tile,
                })?;
            }
            Ok(())
        };

        // `to_emit` is the stack that was filled last. `emitted` is the one before, whose memory can be reused.
        let mut to_emit = None;
        let mut emitted = None::<FilledStack>;
        for (batch, items) in self.items.chunks(self.items_per_stack).enumerate() {
            let first_item = batch * self.items_per_stack;
            let setups: Arc<[Setup]> = self.set_up(backend, items)?.into();
            for tile in self.grid.tiles() {
                self.control.check()?;
                let reusable = emitted
                    .take()
                    .filter(|emitted| emitted.setups.len() == setups.len());
                let mut stack = match reusable {
                    Some(emitted) => emitted.stack,
                    None => backend.stack(setups.len(), self.grid.tile_len(), Purpose::Output)?,
                };
                let (emit_outcome, fill_outcome) = rayon::join(
                    || emit_stack(&to_emit),
                    || self.fill(backend, &setups, &tile, &mut stack),
                );
                emit_outcome?;
                fill_outcome?;
                emitted = to_emit.replace(FilledStack {
                    stack,
                    first_item,
                    setups: setups.clone(),
                    tile,
                });
            }
        }
        emit_stack(&to_emit)
    }
}

/// Fails unless an item's X and W make a matrix with some entries.
fn check_shapes(item: &Item, condensed: bool) -> Result<()> {
    let Sides { x, w } = item.layers();
    let features = x.features();
    if let Some(given) = &item.w {
        if condensed {
            return Err(Error::input("⟦condensed⟧ takes X alone").about(&given.name));
        }
        if w.features() != features {
            let cause = format!(
                "it has {} features, but {} has {features}",
                w.features(),
                item.x.name
            );
            return Err(Error::input(cause).about(&given.name));
        }
    }
    for side in std::iter::once(&item.x).chain(&item.w) {
        let rows = side.layer.samples();
        if rows == 0 || features == 0 {
            let cause = format!("there is nothing to compute from {rows} × {features} values");
            return Err(Error::input(cause).about(&side.name));
        }
    }
    Ok(())
}
