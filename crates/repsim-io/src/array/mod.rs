//! Arrays of any number of axes, in a file or in memory, and how they become layers.

mod checksum;
mod copied;
mod file;
mod in_memory;
mod packing;
mod scratch;
mod storage;
mod stored;
mod tensor;
mod verified;

use std::ops::Range;

use ndarray::{ArrayBase, Data, Dimension};
use repsim_core::{Dtype, Element, Layer, Result, Source};

pub use checksum::Checksum;
pub use copied::copied;
pub use file::SharedFile;
use in_memory::MemoryArray;
pub use packing::Packing;
pub use scratch::Sink;
pub use storage::Storage;
pub use stored::{Number, NumberFormat};
pub use tensor::{Tensor, column_major, row_major};
pub use verified::verified;

/// The number of samples n with n(n − 1)/2 = `pairs`, if there is one.
pub fn samples_of_pairs(pairs: usize) -> Option<usize> {
    // n(n − 1) lies between (n − 1)² and n², so its square root rounds down to n − 1.
    let n = (2 * pairs).isqrt() + 1;
    (pairs > 0 && n * (n - 1) / 2 == pairs).then_some(n)
}

/// Where each piece's rows end, if pieces with these numbers of rows follow each other.
pub fn row_ends(row_counts: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut end = 0;
    for rows in row_counts {
        end += rows;
        ends.push(end);
    }
    ends
}

/// An array in a file or in memory. As a [`Source`], its axes after the first are flattened.
#[derive(Clone)]
pub struct Array<'a>(Backing<'a>);

#[derive(Clone)]
enum Backing<'a> {
    File(Tensor),
    /// An array in host memory, or a [wrapped layer](Array::of_layer), which may lie on a GPU.
    Memory(MemoryArray<'a>),
}

impl From<Tensor> for Array<'_> {
    fn from(tensor: Tensor) -> Self {
        Self(Backing::File(tensor))
    }
}

impl<'a> Array<'a> {
    /// Wraps an array in memory, which is read in place and not copied.
    pub fn in_memory<S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a>(
        array: ArrayBase<S, D>,
    ) -> Self {
        Self(Backing::Memory(MemoryArray::new(array)))
    }

    /// Wraps a layer that [`Array::layer`] gives back unchanged, so that it stays on its GPU. `shape` is the layer's
    /// shape before the axes after the first were flattened.
    pub fn of_layer(layer: Layer<'a>, shape: &[usize]) -> Self {
        Self(Backing::Memory(MemoryArray::of_layer(layer, shape)))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Backing::File(tensor) => tensor.shape(),
            Backing::Memory(array) => &array.shape,
        }
    }

    /// The array as a tensor in its file. `None` for an array in memory.
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match &self.0 {
            Backing::File(tensor) => Some(tensor),
            Backing::Memory(_) => None,
        }
    }

    /// The sub-array at `index` of `axis`.
    pub(crate) fn along(&self, axis: usize, index: usize) -> Self {
        Self(match &self.0 {
            Backing::File(tensor) => Backing::File(tensor.along(axis, index)),
            Backing::Memory(array) => Backing::Memory(array.along(axis, index)),
        })
    }

    /// A view with `axis` moved before the other axes.
    pub(crate) fn to_front(&self, axis: usize) -> Self {
        if axis == 0 {
            return self.clone();
        }
        Self(match &self.0 {
            Backing::File(tensor) => Backing::File(tensor.to_front(axis)),
            Backing::Memory(array) => Backing::Memory(array.to_front(axis)),
        })
    }

    /// Whether the array was made [of a layer](Self::of_layer), which may lie on a GPU.
    pub(crate) fn may_be_on_gpu(&self) -> bool {
        matches!(self.0, Backing::Memory(MemoryArray { layer: Some(_), .. }))
    }

    /// The values of the first `count` rows, or of all if there are fewer. `None` if the rows are scattered over a
    /// file, or may lie on a GPU, which makes them slow to read.
    pub(crate) fn first_rows(&self, count: usize) -> Result<Option<Vec<f64>>> {
        let count = count.min(self.samples());
        match &self.0 {
            Backing::File(tensor) if tensor.rows_are_contiguous() => {
                tensor.head(count)?.read_f64(0..count).map(Some)
            }
            Backing::Memory(_) if !self.may_be_on_gpu() => self.read_f64(0..count).map(Some),
            _ => Ok(None),
        }
    }

    /// The first row. Little else is read, unless the array is compressed and column-major.
    pub(crate) fn first_row(&self) -> Result<Vec<f64>> {
        match self.first_rows(1)? {
            Some(row) => Ok(row),
            None => self.read_f64(0..1),
        }
    }

    /// Reads every value at once, which suits small arrays such as ids and labels.
    pub(crate) fn read_all(&self) -> Result<Vec<f64>> {
        match self.tensor() {
            Some(tensor) => tensor.read_all(),
            None => self.read_f64(0..self.samples()),
        }
    }

    /// The values as texts, if the array is in a file and holds 64-bit integers. See [`Tensor::large_integers_as_text`].
    pub(crate) fn large_integers_as_text(&self) -> Result<Option<Vec<String>>> {
        self.tensor().map_or(Ok(None), Tensor::large_integers_as_text)
    }

    /// Whether the array's bytes are read through the scratch file, as those of a compressed array are.
    pub(crate) fn needs_unpacking(&self) -> bool {
        self.tensor().is_some_and(Tensor::needs_unpacking)
    }

    /// A view with a new first axis of length 1.
    pub(crate) fn as_one_row(&self) -> Self {
        Self(match &self.0 {
            Backing::File(tensor) => Backing::File(tensor.as_one_row()),
            Backing::Memory(array) => Backing::Memory(array.as_one_row()),
        })
    }

    /// Fails, with the reason, if the array cannot be read as samples × features.
    pub fn check_layer(&self) -> Result<(), String> {
        match self.shape() {
            // Such a length suggests a condensed RDM. Length 1 would fit two samples, but is more likely a scalar.
            &[len] if len > 1 && samples_of_pairs(len).is_some() => Err(format!(
                "its shape is [{len}], and a layer needs samples × features; a condensed RDM needs ⟦rdm⟧"
            )),
            shape @ ([] | [_]) => Err(format!(
                "its shape is {shape:?}, and a layer needs samples × features"
            )),
            shape if shape.contains(&0) => Err(format!("it is empty: its shape is {shape:?}")),
            _ => Ok(()),
        }
    }

    /// The array as a layer, with the axes after the first flattened. An array whose rows are scattered over its file,
    /// such as a column-major one, is copied to the scratch file on first use.
    pub fn layer(&self) -> Layer<'a> {
        match &self.0 {
            Backing::File(tensor) if !tensor.rows_are_contiguous() => copied(tensor.clone()),
            Backing::Memory(MemoryArray {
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
            Backing::File(tensor) => tensor.dtype(),
            Backing::Memory(array) => array.dtype,
        }
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        match &self.0 {
            Backing::File(tensor) => tensor.read(rows, out),
            Backing::Memory(array) => array.read(rows, out),
        }
    }

    fn in_place(&self, rows: Range<usize>) -> Result<Option<&[u8]>> {
        match &self.0 {
            Backing::File(_) => Ok(None),
            Backing::Memory(array) => array.in_place(rows),
        }
    }
}
