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

/// A closure that applies the given steps to an array, and reads rows of the resulting view. The closure owns the
/// array, so that [`MemoryArray`] need not be generic over the type of its elements.
type ReadView<'a> = dyn Fn(&[ViewStep], Range<usize>, &mut [u8]) -> Result<()> + Send + Sync + 'a;

/// A view of an array in memory. Its steps are applied to the whole array at each read.
#[derive(Clone)]
pub struct MemoryArray<'a> {
    read_view: Arc<ReadView<'a>>,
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
        let read_view = move |steps: &[ViewStep], rows: Range<usize>, out: &mut [u8]| {
            if steps.is_empty() {
                return array.read(rows, out);
            }
            let mut view = array.view().into_dyn();
            for step in steps {
                view = step.apply(view);
            }
            view.read(rows, out)
        };
        Self {
            read_view: Arc::new(read_view),
            steps: Vec::new(),
            shape,
            dtype,
            layer: None,
        }
    }

    /// Wraps a layer that may lie on a GPU. A layer cannot be sliced or transposed, so a view with any step fails when
    /// it is read.
    pub fn of_layer(layer: Layer<'a>, shape: &[usize]) -> Self {
        let wrapped = layer.clone();
        let read_view = move |steps: &[ViewStep], rows: Range<usize>, out: &mut [u8]| match steps {
            [] => wrapped.read(rows, out),
            _ => Err(Error::input(
                "an array on a GPU must be one layer of samples × features",
            )),
        };
        Self {
            read_view: Arc::new(read_view),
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
        (self.read_view)(&self.steps, rows, out)
    }
}
