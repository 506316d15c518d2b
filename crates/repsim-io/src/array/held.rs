//! A part of an array in memory.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayBase, Axis, Data, Dimension};
use repsim_core::{Dtype, Element, Error, Layer, Result, Source};

#[derive(Clone, Copy)]
enum Step {
    Along(usize, usize),
    AsOneRow,
    ToFront(usize),
}

type Read<'a> = dyn Fn(&[Step], Range<usize>, &mut [u8]) -> Result<()> + Send + Sync + 'a;

#[derive(Clone)]
pub struct Held<'a> {
    whole: Arc<Read<'a>>,
    steps: Vec<Step>,
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    /// The layer that it is, if it came as one.
    pub layer: Option<Layer<'a>>,
}

impl<'a> Held<'a> {
    pub fn new<S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a>(array: ArrayBase<S, D>) -> Self {
        let shape = array.shape().to_vec();
        let dtype = array.dtype();
        let read = move |steps: &[Step], rows: Range<usize>, out: &mut [u8]| {
            if steps.is_empty() {
                return array.read(rows, out);
            }
            let part = steps
                .iter()
                .fold(array.view().into_dyn(), |view, step| match *step {
                    Step::Along(axis, index) => view.index_axis_move(Axis(axis), index),
                    Step::AsOneRow => view.insert_axis(Axis(0)),
                    Step::ToFront(axis) => {
                        let mut order = Vec::from_iter(0..view.ndim());
                        order[..=axis].rotate_right(1);
                        view.permuted_axes(order)
                    }
                });
            part.read(rows, out)
        };
        Self {
            whole: Arc::new(read),
            steps: Vec::new(),
            shape,
            dtype,
            layer: None,
        }
    }

    pub fn of_layer(layer: Layer<'a>, shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        let dtype = layer.dtype();
        let whole = layer.clone();
        let read = move |steps: &[Step], rows: Range<usize>, out: &mut [u8]| match steps {
            [] => whole.read(rows, out),
            _ => Err(Error::input(
                "an array on a GPU must be one layer of samples × features",
            )),
        };
        Self {
            whole: Arc::new(read),
            steps: Vec::new(),
            shape,
            dtype,
            layer: Some(layer),
        }
    }

    pub fn along(&self, axis: usize, index: usize) -> Self {
        let mut part = Self {
            layer: None,
            ..self.clone()
        };
        part.steps.push(Step::Along(axis, index));
        part.shape.remove(axis);
        part
    }

    pub fn to_front(&self, axis: usize) -> Self {
        let mut moved = Self {
            layer: None,
            ..self.clone()
        };
        moved.steps.push(Step::ToFront(axis));
        moved.shape[..=axis].rotate_right(1);
        moved
    }

    pub fn as_one_row(&self) -> Self {
        let mut row = Self {
            layer: None,
            ..self.clone()
        };
        row.steps.push(Step::AsOneRow);
        row.shape.insert(0, 1);
        row
    }

    pub fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        (self.whole)(&self.steps, rows, out)
    }
}
