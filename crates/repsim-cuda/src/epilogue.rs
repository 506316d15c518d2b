//! Turns a block's products into entries of stacks, in one launch for each form of epilogue.
//!
//! An *epilogue* is the formula that is applied to each product, such as the step from x·y to a squared distance.
//! A *job* fills one row of a stack, and a *task* tells the kernel how to do one block of a job's tile.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use repsim_core::backend::{Curve, Epilogue, GaussianForm, Placement};
use repsim_core::{Result, Tile};

use crate::block::{Block, Corner};
use crate::error::require;
use crate::launch::{Address, BlockLayout, Grid, Kernels};
use crate::memory::Buffer;
use crate::panel::{Panel, Sides};
use crate::{Cuda, Stack};

/// The columns that one warp finishes: `SPAN` in the kernels.
const COLUMNS_PER_WARP: usize = 1024;

/// Where a call's tiles go.
pub(crate) struct Destination<'a> {
    pub tile: &'a Tile,
    pub stacks: &'a [&'a mut Stack],
    /// The column of the stacks at which the tile starts.
    pub start: usize,
}

/// How the products of two panels lie: a padded matrix of `rows` × `cols` for each chunk of features, end to end.
#[derive(Clone, Copy)]
pub(crate) struct ProductLayout {
    pub rows: usize,
    pub cols: usize,
    pub chunks: usize,
    /// The values between the starts of a panel's rows.
    pub panel_pitch: usize,
    /// The features in a chunk.
    pub chunk_len: usize,
}

impl ProductLayout {
    /// The number of values in all the matrices.
    pub fn values(&self) -> usize {
        self.chunks * self.rows * self.cols
    }
}

/// A job, with its panels and their products.
pub(crate) struct EpilogueInput<'a> {
    pub placement: &'a Placement<'a>,
    /// The panels that were multiplied.
    pub factors: &'a Sides<Panel>,
    /// The panels with the operands' unsplit values. A distance takes its norms from them, and close pairs and ties are
    /// recomputed from them. If `factors` is not split, or the job needs none of that, this is `factors` again.
    pub plain: &'a Sides<Panel>,
    pub products: Address,
}

/// The forms of epilogue. Each has a kernel of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Product,
    Centred,
    Squared,
    Root,
    Gaussian,
    GaussianSquared,
    GaussianRoot,
    Exponential,
    Key,
}

impl Form {
    fn kernel(self) -> unsafe fn(&Kernels, Grid, Address, BlockLayout) -> Result<()> {
        match self {
            Self::Product => Kernels::epilogue_product,
            Self::Centred => Kernels::epilogue_centred,
            Self::Squared => Kernels::epilogue_squared,
            Self::Root => Kernels::epilogue_root,
            Self::Gaussian => Kernels::epilogue_gaussian,
            Self::GaussianSquared => Kernels::epilogue_gaussian_squared,
            Self::GaussianRoot => Kernels::epilogue_gaussian_root,
            Self::Exponential => Kernels::epilogue_exponential,
            Self::Key => Kernels::epilogue_key,
        }
    }
}

/// An epilogue in the kernels' parameters. What a form does not use is 0 or `None`.
struct Formula<'a> {
    form: Form,
    /// A parameter for each sample of the left operand: an offset or an exponent, as the [`Epilogue`] says.
    by_row: Option<&'a [f64]>,
    /// A parameter for each sample of the right operand: an offset, an exponent or a Gaussian's rate.
    by_col: Option<&'a [f64]>,
    /// A pair of rows x and y is recomputed from its differences if ‖x − y‖² < `close`·(‖x‖² + ‖y‖²).
    close: f64,
    offset: f64,
    gain: f64,
}

impl<'a> Formula<'a> {
    fn of(epilogue: Epilogue<'a>) -> Self {
        let defaults = |form| Self {
            form,
            by_row: None,
            by_col: None,
            close: 0.0,
            offset: 0.0,
            gain: 0.0,
        };
        match epilogue {
            Epilogue::Product { gain } => Self {
                gain,
                ..defaults(Form::Product)
            },
            Epilogue::Centred { offsets, gain } => Self {
                by_row: Some(offsets),
                by_col: Some(offsets),
                gain,
                ..defaults(Form::Centred)
            },
            Epilogue::Distance { close, curve } => match curve {
                Curve::Squared { offset, gain } => Self {
                    close,
                    offset,
                    gain,
                    ..defaults(Form::Squared)
                },
                Curve::Root { offset, gain } => Self {
                    close,
                    offset,
                    gain,
                    ..defaults(Form::Root)
                },
                Curve::Key => Self {
                    close,
                    ..defaults(Form::Key)
                },
                Curve::Gaussian { rates, form } => {
                    let form = match form {
                        GaussianForm::Kernel => Form::Gaussian,
                        GaussianForm::DistanceSquared => Form::GaussianSquared,
                        GaussianForm::Distance => Form::GaussianRoot,
                    };
                    Self {
                        close,
                        by_col: Some(rates),
                        ..defaults(form)
                    }
                }
                Curve::Exponential {
                    left, right, gain, ..
                } => Self {
                    close,
                    by_row: Some(left),
                    by_col: Some(right),
                    gain,
                    ..defaults(Form::Exponential)
                },
            },
        }
    }
}

/// One job's share of a block, as in `epilogue.cu`, which describes the fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Task {
    products: Address,
    stack: Address,
    left: Address,
    right: Address,
    left_norms: Address,
    right_norms: Address,
    left_gains: Address,
    right_gains: Address,
    by_row: Address,
    by_col: Address,
    left_repeated: Address,
    right_repeated: Address,
    /// 1 if the stack holds narrow values, and else 0.
    rounded: u64,
    close: f64,
    offset: f64,
    gain: f64,
}

/// The tasks of one block, on the device.
pub(crate) struct TaskTable {
    /// The tasks of one form lie together.
    table: Buffer,
    /// How many tasks each form has, in the table's order.
    count_by_form: BTreeMap<Form, usize>,
    block: BlockLayout,
    /// The formulas' `by_row` and `by_col`, which the tasks point to.
    _parameters: Buffer,
    /// For each sample, whether its row equals another. The tasks point to these too.
    _marks: Buffer,
}

/// A job's vectors for the rows and for the columns of a block. One that the job lacks is empty.
struct JobVectors<'a, T> {
    by_row: &'a [T],
    by_col: &'a [T],
}

/// Where a job's vectors lie on the device. An empty vector has the null address, 0.
#[derive(Clone, Copy)]
struct VectorAddresses {
    by_row: Address,
    by_col: Address,
}

impl<'a, T> JobVectors<'a, T> {
    /// Cuts a block's share out of vectors over all samples.
    fn within(block: &Block, by_row: Option<&'a [T]>, by_col: Option<&'a [T]>) -> Result<Self> {
        Ok(Self {
            by_row: values_of(by_row, &block.rows)?,
            by_col: values_of(by_col, &block.cols)?,
        })
    }
}

/// The values of some samples, or none if there is no vector.
fn values_of<'a, T>(vector: Option<&'a [T]>, samples: &Range<usize>) -> Result<&'a [T]> {
    let Some(vector) = vector else {
        return Ok(&[]);
    };
    require(samples.end <= vector.len(), "a value per sample")?;
    Ok(&vector[samples.clone()])
}

fn unless_empty<T>(vector: &[T]) -> Option<&[T]> {
    if vector.is_empty() { None } else { Some(vector) }
}

impl Cuda {
    /// Sends the vectors of all jobs in one copy.
    fn send_vectors<T: bytemuck::NoUninit>(
        &self,
        jobs: &[JobVectors<T>],
    ) -> Result<(Buffer, Vec<VectorAddresses>)> {
        let vectors = jobs.iter().flat_map(|job| [job.by_row, job.by_col]);
        let buffer = self.send::<u8>(&Vec::from_iter(vectors.map(bytemuck::cast_slice)))?;

        let mut offset = 0;
        let mut next_address = |vector: &[T]| {
            let address = if vector.is_empty() { 0 } else { buffer.at(offset) };
            offset += size_of_val(vector);
            address
        };
        let addresses = jobs
            .iter()
            .map(|job| VectorAddresses {
                by_row: next_address(job.by_row),
                by_col: next_address(job.by_col),
            })
            .collect();
        Ok((buffer, addresses))
    }

    /// Uploads a task for each input, with the vectors that it needs.
    pub(crate) fn send_tasks(
        &self,
        inputs: &[EpilogueInput],
        destination: &Destination,
        block: &Block,
        layout: ProductLayout,
    ) -> Result<TaskTable> {
        let mut formulas = Vec::new();
        let mut parameters = Vec::new();
        let mut marks = Vec::new();
        for input in inputs {
            let job = &input.placement.job;
            let formula = Formula::of(job.epilogue);
            let [left_marks, right_marks] = job.repeated.map(unless_empty);
            parameters.push(JobVectors::within(block, formula.by_row, formula.by_col)?);
            marks.push(JobVectors::within(block, left_marks, right_marks)?);
            formulas.push(formula);
        }
        let (sent_parameters, parameter_addresses) = self.send_vectors(&parameters)?;
        let (sent_marks, mark_addresses) = self.send_vectors(&marks)?;

        let mut by_form = BTreeMap::<Form, Vec<Task>>::new();
        for (index, input) in inputs.iter().enumerate() {
            let formula = &formulas[index];
            let stack = &destination.stacks[input.placement.stack];
            by_form.entry(formula.form).or_default().push(Task {
                products: input.products,
                stack: stack.at(input.placement.row, destination.start),
                left: input.plain.left.values(0),
                right: input.plain.right.values(0),
                left_norms: input.plain.left.squared_norms(),
                right_norms: input.plain.right.squared_norms(),
                left_gains: input.factors.left.gains(),
                right_gains: input.factors.right.gains(),
                by_row: parameter_addresses[index].by_row,
                by_col: parameter_addresses[index].by_col,
                left_repeated: mark_addresses[index].by_row,
                right_repeated: mark_addresses[index].by_col,
                rounded: stack.is_narrow().into(),
                close: formula.close,
                offset: formula.offset,
                gain: formula.gain,
            });
        }
        Ok(TaskTable {
            table: self.send(&Vec::from_iter(by_form.values().map(Vec::as_slice)))?,
            count_by_form: by_form.iter().map(|(&form, tasks)| (form, tasks.len())).collect(),
            block: block_layout(destination.tile, block, layout),
            _parameters: sent_parameters,
            _marks: sent_marks,
        })
    }

    /// Launches one kernel for each form, which writes the tasks' entries into their stacks.
    ///
    /// # Safety
    /// The tasks' panels and products must be alive, and their tile must lie in each of their stacks.
    pub(crate) unsafe fn launch_epilogues(&self, tasks: &TaskTable) -> Result<()> {
        let column_spans = (tasks.block.cols as usize).div_ceil(COLUMNS_PER_WARP);
        let mut launched = 0;
        for (form, &count) in &tasks.count_by_form {
            let grid = Grid::warps(tasks.block.rows as usize).by(column_spans, count);
            let first = tasks.table.at(launched * size_of::<Task>());
            // SAFETY: each task's vectors cover the block, and the caller vouches for the rest.
            unsafe { form.kernel()(&self.kernels, grid, first, tasks.block) }?;
            launched += count;
        }
        Ok(())
    }
}

fn block_layout(tile: &Tile, block: &Block, products: ProductLayout) -> BlockLayout {
    let Corner { first_row, first_col } = block.corner(tile);
    BlockLayout {
        rows: block.rows.len() as u64,
        cols: block.cols.len() as u64,
        top: first_row as u64,
        side: first_col as u64,
        tile_cols: tile.cols.len() as u64,
        upper: tile.upper.into(),
        product_pitch: products.cols as u64,
        panel_pitch: products.panel_pitch as u64,
        chunks: products.chunks as u64,
        chunk_stride: (products.rows * products.cols) as u64,
    }
}
