//! The inputs from Python, as the library's `Activations`. NumPy arrays are read in place, whatever their strides.
//!
//! "The Python half" is the package's Python code, in `python/repsim_rs`, which prepares these inputs.

use std::path::PathBuf;

use numpy::ndarray::ArrayViewD;
use numpy::{Element, PyArrayDyn, PyArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use repsim::half::{bf16, f16};
use repsim::{Activations, Extraction, Result, cuda};

/// A NumPy array of one of the types that repsim reads.
pub enum Array<'py> {
    F32(Bound<'py, PyArrayDyn<f32>>),
    F64(Bound<'py, PyArrayDyn<f64>>),
    F16(Bound<'py, PyArrayDyn<f16>>),
    /// NumPy has no bfloat16, so the Python half passes its bits as i16. That is unambiguous, since the Python half
    /// converts arrays of integers to floats.
    Bf16(Bound<'py, PyArrayDyn<i16>>),
}

/// A derived conversion would build an exception for each variant that it rules out, which takes longer than a tiny job.
impl<'py> FromPyObject<'_, 'py> for Array<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::of(&object).ok_or_else(|| PyTypeError::new_err("an array of floats was expected"))
    }
}

/// `PyReadonlyArray` is not used, since it compares each new borrow with all borrows of the same base array. That is
/// quadratic for a list of views, such as `list(x)` or `numpy.split` gives.
fn view_of<'a, T: Element>(array: &'a Bound<'_, PyArrayDyn<T>>) -> ArrayViewD<'a, T> {
    // SAFETY: this crate never borrows an input mutably, and the caller must not write to one during the call.
    unsafe { array.as_array() }
}

impl<'py> Array<'py> {
    fn of(object: &Bound<'py, PyAny>) -> Option<Self> {
        (object.cast().cloned().map(Self::F32))
            .or_else(|_| object.cast().cloned().map(Self::F64))
            .or_else(|_| object.cast().cloned().map(Self::F16))
            .or_else(|_| object.cast().cloned().map(Self::Bf16))
            .ok()
    }

    pub fn activations(&self) -> Activations<'_> {
        match self {
            Self::F32(array) => view_of(array).into(),
            Self::F64(array) => view_of(array).into(),
            Self::F16(array) => view_of(array).into(),
            Self::Bf16(array) => {
                // SAFETY: any 16 bits are a bf16, with the alignment of an i16, and the array stays borrowed.
                unsafe { view_of(array).raw_view().cast::<bf16>().deref_into_view() }.into()
            }
        }
    }
}

/// A row-major matrix on a GPU, as the Python half finds it in `__cuda_array_interface__`.
#[derive(FromPyObject)]
pub struct OnGpu<'py> {
    /// The Python object that keeps the memory allocated.
    #[pyo3(attribute("owner"))]
    _owner: Bound<'py, PyAny>,
    ordinal: usize,
    address: u64,
    shape: Vec<usize>,
    dtype: String,
}

impl OnGpu<'_> {
    fn activations(&self) -> Result<Activations<'_>> {
        // "f2", "f4" and "f8" are floats of that many bytes. The only other name that `_gpu.py` gives is "bf16".
        let borrow_as_dtype = match &*self.dtype {
            "f2" => cuda::activations::<f16>,
            "f4" => cuda::activations::<f32>,
            "f8" => cuda::activations::<f64>,
            _ => cuda::activations::<bf16>,
        };
        // SAFETY: the owner's interface describes its own memory, and the owner stays borrowed.
        unsafe { borrow_as_dtype(self.ordinal, self.address, &self.shape) }
    }
}

/// A node of the Python half's `_tree.py`. A NumPy array is recognised by its type, and any other node by the names of
/// its attributes.
pub enum Tree<'py> {
    Array(Array<'py>),
    Node(Node<'py>),
}

impl<'py> FromPyObject<'_, 'py> for Tree<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match Array::of(&object) {
            Some(array) => Ok(Self::Array(array)),
            None => object.extract().map(Self::Node),
        }
    }
}

impl Tree<'_> {
    pub fn activations(&self) -> Result<Activations<'_>> {
        match self {
            Self::Array(array) => Ok(array.activations()),
            Self::Node(node) => node.activations(),
        }
    }
}

/// Any node but an array. The variants are tried in turn, so the most common comes first.
#[derive(FromPyObject)]
pub enum Node<'py> {
    Dict {
        entries: Vec<(String, Tree<'py>)>,
    },
    Sequence {
        items: Vec<Tree<'py>>,
        is_tuple: bool,
    },
    OnGpu(OnGpu<'py>),
    Labels {
        labels: Vec<String>,
    },
    /// A pandas DataFrame: its columns of numbers with their `names`, and its other columns as `texts`.
    Table {
        numbers: Array<'py>,
        names: Vec<String>,
        texts: Vec<(String, Vec<String>)>,
    },
    /// From xarray.
    DataArray {
        array: Array<'py>,
        dimensions: Vec<(String, Option<Vec<String>>)>,
        coordinates: Vec<(String, Vec<String>)>,
    },
    /// A layer from `extract`, with the record of how it was made.
    ExtractedLayer {
        rows: Array<'py>,
        model: String,
        revision: String,
        pooling: String,
        dtype: String,
    },
}

impl Node<'_> {
    fn activations(&self) -> Result<Activations<'_>> {
        Ok(match self {
            Self::Dict { entries } => {
                let entries = entries.iter().map(|(name, tree)| Ok((name, tree.activations()?)));
                Activations::dict(entries.collect::<Result<Vec<_>>>()?)
            }
            Self::Sequence { items, is_tuple } => {
                let items = items.iter().map(Tree::activations).collect::<Result<Vec<_>>>()?;
                if *is_tuple {
                    Activations::tuple(items)
                } else {
                    Activations::list(items)
                }
            }
            Self::OnGpu(array) => array.activations()?,
            Self::Labels { labels } => Activations::labels(labels),
            Self::Table {
                numbers,
                names,
                texts,
            } => numbers.activations().table(names.clone(), texts.clone()),
            Self::DataArray {
                array,
                dimensions,
                coordinates,
            } => {
                let mut labelled = array.activations().dimensions(dimensions.iter().cloned());
                for (name, labels) in coordinates {
                    labelled = labelled.coordinate(name, labels);
                }
                labelled
            }
            Self::ExtractedLayer {
                rows,
                model,
                revision,
                pooling,
                dtype,
            } => rows
                .activations()
                .extraction(Extraction::new(model, revision, pooling, dtype)),
        })
    }
}

/// One side of a zoo: its own layers, or those that they are scored against.
#[derive(FromPyObject)]
pub enum Side<'py> {
    Tree(Tree<'py>),
    Paths(Vec<PathBuf>),
}
