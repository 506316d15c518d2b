//! Arrays of any number of axes, in a file or in memory, and how they become layers.

mod checksum;
mod copied;
mod file;
mod held;
mod packing;
mod storage;
mod stored;
mod tensor;
mod verified;

use std::ops::Range;

use ndarray::{ArrayBase, Data, Dimension};
use repsim_core::{Dtype, Element, Layer, Result, Source};

pub use checksum::Checksum;
pub use copied::copied;
use held::Held;
pub use packing::Packing;
pub use storage::Storage;
pub use stored::{Number, Stored};
pub use tensor::{Tensor, column_major, row_major};
pub use verified::verified;

/// The samples that have `pairs` pairs, if any number of them has.
pub fn samples_of(pairs: usize) -> Option<usize> {
    Some((2 * pairs).isqrt() + 1).filter(|n| pairs > 0 && n * (n - 1) / 2 == pairs)
}

/// As a [`Source`], its axes after the first are flattened.
#[derive(Clone)]
pub struct Array<'a>(Place<'a>);

#[derive(Clone)]
enum Place<'a> {
    File(Tensor),
    Memory(Held<'a>),
}

impl From<Tensor> for Array<'_> {
    fn from(tensor: Tensor) -> Self {
        Self(Place::File(tensor))
    }
}

impl<'a> Array<'a> {
    /// One that is read where it lies.
    pub fn held<S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a>(
        array: ArrayBase<S, D>,
    ) -> Self {
        Self(Place::Memory(Held::new(array)))
    }

    /// One that stays this very layer, and so stays on its GPU. `shape` is the layer's before its further axes were flattened.
    pub fn of_layer(layer: Layer<'a>, shape: &[usize]) -> Self {
        Self(Place::Memory(Held::of_layer(layer, shape)))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Place::File(tensor) => tensor.shape(),
            Place::Memory(held) => &held.shape,
        }
    }

    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Place::File(tensor) = &self.0 {
            Some(tensor)
        } else {
            None
        }
    }

    /// The sub-array at `index` of `axis`.
    pub(crate) fn along(&self, axis: usize, index: usize) -> Self {
        Self(match &self.0 {
            Place::File(tensor) => Place::File(tensor.along(axis, index)),
            Place::Memory(held) => Place::Memory(held.along(axis, index)),
        })
    }

    /// With `axis` before the others.
    pub(crate) fn to_front(&self, axis: usize) -> Self {
        Self(match &self.0 {
            place if axis == 0 => place.clone(),
            Place::File(tensor) => Place::File(tensor.to_front(axis)),
            Place::Memory(held) => Place::Memory(held.to_front(axis)),
        })
    }

    /// Whether it came as a layer, which may lie on a GPU.
    pub(crate) fn is_resident(&self) -> bool {
        matches!(self.0, Place::Memory(Held { layer: Some(_), .. }))
    }

    /// The values of up to `count` rows from the first on. `None` if it would take a read of all of it, or one from a GPU.
    pub(crate) fn first_rows(&self, count: usize) -> Result<Option<Vec<f64>>> {
        let count = count.min(self.samples());
        match &self.0 {
            Place::File(tensor) if tensor.rows_are_whole() => {
                tensor.head(count)?.read_f64(0..count).map(Some)
            }
            Place::Memory(Held { layer: None, .. }) => self.read_f64(0..count).map(Some),
            _ => Ok(None),
        }
    }

    /// The first row, at the cost of reading little else unless the array is compressed and column-major.
    pub(crate) fn first_row(&self) -> Result<Vec<f64>> {
        self.first_rows(1)?.map_or_else(|| self.read_f64(0..1), Ok)
    }

    /// All its values, as ids and labels are read.
    pub(crate) fn read_all(&self) -> Result<Vec<f64>> {
        self.tensor()
            .map_or_else(|| self.read_f64(0..self.samples()), Tensor::read_all)
    }

    /// As [`Tensor::wide_integers`].
    pub(crate) fn wide_integers(&self) -> Result<Option<Vec<String>>> {
        self.tensor().map_or(Ok(None), Tensor::wide_integers)
    }

    /// Whether even a look at [one row](Self::first_row) has to unpack some or all of it.
    pub(crate) fn is_compressed(&self) -> bool {
        self.tensor().is_some_and(Tensor::is_compressed)
    }

    /// With a new first axis of length 1.
    pub(crate) fn as_one_row(&self) -> Self {
        Self(match &self.0 {
            Place::File(tensor) => Place::File(tensor.as_one_row()),
            Place::Memory(held) => Place::Memory(held.as_one_row()),
        })
    }

    /// Says why it cannot be samples × features, if it cannot.
    pub fn check_layer(&self) -> Result<(), String> {
        match self.shape() {
            &[len] if len > 2 && samples_of(len).is_some() => Err(format!(
                "its shape is [{len}], and a layer needs samples × features; a condensed RDM needs ⟦rdm⟧"
            )),
            shape @ ([] | [_]) => Err(format!(
                "its shape is {shape:?}, and a layer needs samples × features"
            )),
            shape if shape.contains(&0) => Err(format!("it is empty: its shape is {shape:?}")),
            _ => Ok(()),
        }
    }

    /// With its further axes flattened. A file whose rows are scattered is copied on first use.
    pub fn layer(&self) -> Layer<'a> {
        match &self.0 {
            Place::File(tensor) if !tensor.rows_are_whole() => copied(tensor.clone()),
            Place::Memory(Held {
                layer: Some(layer), ..
            }) => layer.clone(),
            _ => Layer::new(self.clone()),
        }
    }
}

impl Source for Array<'_> {
    fn samples(&self) -> usize {
        self.shape().first().copied().unwrap_or(1)
    }

    fn features(&self) -> usize {
        self.shape().iter().skip(1).product()
    }

    fn dtype(&self) -> Dtype {
        match &self.0 {
            Place::File(tensor) => tensor.dtype(),
            Place::Memory(held) => held.dtype,
        }
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        match &self.0 {
            Place::File(tensor) => tensor.read(rows, out),
            Place::Memory(held) => held.read(rows, out),
        }
    }
}
