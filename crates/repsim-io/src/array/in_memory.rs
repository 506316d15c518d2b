//! An array in memory, or a view of a part of it.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayBase, ArrayViewD, Axis, Data, Dimension};
use repsim_core::{Dtype, Element, Error, Layer, Result, Source};

/// One step from an array to a view of it.
#[derive(Clone, Copy)]
enum ViewStep {
    /// Takes the sub-array at `index` of `axis`.
    Along { axis: usize, index: usize },
    /// Adds a first axis of length 1.
    AsOneRow,
    /// Moves `axis` before the other axes.
    ToFront { axis: usize },
}

impl ViewStep {
    fn apply<A>(self, view: ArrayViewD<'_, A>) -> ArrayViewD<'_, A> {
        match self {
            Self::Along { axis, index } => view.index_axis_move(Axis(axis), index),
            Self::AsOneRow => view.insert_axis(Axis(0)),
            Self::ToFront { axis } => {
                let mut order = Vec::from_iter(0..view.ndim());
                order[..=axis].rotate_right(1);
                view.permuted_axes(order)
            }
        }
    }
}

/// An array that views are taken of. This trait keeps [`MemoryArray`] from being generic over the type of its elements.
trait Whole: Send + Sync {
    /// Reads rows of the view that `steps` lead to.
    fn read_view(&self, steps: &[ViewStep], rows: Range<usize>, out: &mut [u8]) -> Result<()>;

    /// Rows of that view, if they lie in memory one after another.
    fn view_in_place(&self, steps: &[ViewStep], rows: Range<usize>) -> Result<Option<&[u8]>>;
}

fn view_of<'v, A>(whole: ArrayViewD<'v, A>, steps: &[ViewStep]) -> ArrayViewD<'v, A> {
    steps.iter().fold(whole, |view, step| step.apply(view))
}

impl<S: Data<Elem: Element> + Send + Sync, D: Dimension> Whole for ArrayBase<S, D> {
    fn read_view(&self, steps: &[ViewStep], rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if steps.is_empty() {
            return self.read(rows, out);
        }
        view_of(self.view().into_dyn(), steps).read(rows, out)
    }

    fn view_in_place(&self, steps: &[ViewStep], rows: Range<usize>) -> Result<Option<&[u8]>> {
        if steps.is_empty() {
            return self.in_place(rows);
        }
        let block = view_of(self.view().into_dyn(), steps).slice_axis_move(Axis(0), rows.into());
        Ok(block.to_slice().map(bytemuck::cast_slice))
    }
}

/// A layer cannot be sliced or transposed, so a view with any step fails when it is read.
impl Whole for Layer<'_> {
    fn read_view(&self, steps: &[ViewStep], rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        match steps {
            [] => self.read(rows, out),
            _ => Err(Error::input(
                "an array on a GPU must be one layer of samples × features",
            )),
        }
    }

    fn view_in_place(&self, _: &[ViewStep], _: Range<usize>) -> Result<Option<&[u8]>> {
        Ok(None)
    }
}

/// A view of an array in memory. Its steps are applied to the whole array at each read.
#[derive(Clone)]
pub struct MemoryArray<'a> {
    whole: Arc<dyn Whole + 'a>,
    steps: Vec<ViewStep>,
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    /// The layer that [`Self::of_layer`] wrapped. `None` for any other array, and for a view of that layer.
    pub layer: Option<Layer<'a>>,
}

impl<'a> MemoryArray<'a> {
    pub fn new<S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a>(array: ArrayBase<S, D>) -> Self {
        let shape = array.shape().to_vec();
        let dtype = array.dtype();
        Self {
            whole: Arc::new(array),
            steps: Vec::new(),
            shape,
            dtype,
            layer: None,
        }
    }

    /// Wraps a layer that may lie on a GPU.
    pub fn of_layer(layer: Layer<'a>, shape: &[usize]) -> Self {
        Self {
            whole: Arc::new(layer.clone()),
            steps: Vec::new(),
            shape: shape.to_vec(),
            dtype: layer.dtype(),
            layer: Some(layer),
        }
    }

    /// Adds a step. The caller must adjust the shape.
    fn with_step(&self, step: ViewStep) -> Self {
        let mut view = self.clone();
        view.layer = None;
        view.steps.push(step);
        view
    }

    pub fn along(&self, axis: usize, index: usize) -> Self {
        let mut part = self.with_step(ViewStep::Along { axis, index });
        part.shape.remove(axis);
        part
    }

    pub fn to_front(&self, axis: usize) -> Self {
        let mut moved = self.with_step(ViewStep::ToFront { axis });
        moved.shape[..=axis].rotate_right(1);
        moved
    }

    pub fn as_one_row(&self) -> Self {
        let mut row = self.with_step(ViewStep::AsOneRow);
        row.shape.insert(0, 1);
        row
    }

    pub fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        self.whole.read_view(&self.steps, rows, out)
    }

    pub fn in_place(&self, rows: Range<usize>) -> Result<Option<&[u8]>> {
        self.whole.view_in_place(&self.steps, rows)
    }
}
