//! Gram, distance and kernel matrices of arrays in memory.
//!
//! The input `x` gives the result's rows, and `w` its columns. If `w` is `None`, `x` gives both. The argument `matrix`
//! says which kind of matrix to compute, with parameters such as the bandwidth.

use ndarray::{Array, Array1, Array2, Array3, ArrayView2, ArrayView3, Axis, Dimension, IntoDimension};
use repsim_core::Layer;
use repsim_engine::matrix::{Item, MatrixRun, NamedLayer};

use crate::{Activations, Element, Error, Float, Matrix, Options, Result};

/// The inputs of one matrix, under the names that messages give them.
fn named_inputs<'a>(x: Layer<'a>, w: Option<Layer<'a>>) -> Item<'a> {
    Item {
        x: NamedLayer::new("X", x),
        w: w.map(|w| NamedLayer::new("W", w)),
    }
}

/// Computes a matrix for each item, which is one `x` with its `w`, into one array.
/// A `shape` of one axis asks for the condensed form, which has only the pairs of rows i < j.
fn compute<T: Float, D: Dimension>(
    matrix: &Matrix,
    items: &[Item],
    shape: impl IntoDimension<Dim = D>,
    options: &Options,
) -> Result<Array<T, D>> {
    let shape = shape.into_dimension();
    let is_condensed = shape.ndim() == 1;
    let precision = options.request.precision;
    let control = options.control();
    let run = MatrixRun::new(
        matrix,
        items,
        is_condensed,
        precision,
        &options.hardware,
        &control,
    )?;
    Array::from_shape_vec(shape, run.to_vec()?).map_err(Error::failure)
}

/// The matrix with an entry for each row of `x` and each row of `w`, which defaults to `x`.
///
/// ```
/// use repsim::ndarray::{Array2, array};
/// use repsim::{Kind, Matrix, Options};
///
/// let x = array![[0.0, 0.0], [3.0, 4.0]];
/// let w = array![[0.0, 0.0]];
/// let kind = Matrix::new(Kind::Gaussian).sigma(5.0);
/// let kernel: Array2<f32> = repsim::matrix(&kind, x.view(), Some(w.view()), &Options::new())?;
/// assert_eq!(kernel[(0, 0)], 1.0);
/// assert!((kernel[(1, 0)] - (-0.5f32).exp()).abs() < 1e-6);
/// # Ok::<(), repsim::Error>(())
/// ```
pub fn matrix<T: Float, A: Element>(
    matrix: &Matrix,
    x: ArrayView2<A>,
    w: Option<ArrayView2<A>>,
    options: &Options,
) -> Result<Array2<T>> {
    let x = x.view().into();
    let w = w.as_ref().map(|w| w.view().into());
    matrix_of(matrix, x, w, options)
}

/// As [`matrix`], for arrays of any two types and shapes. Their axes after the first are flattened.
pub fn matrix_of<'a, T: Float>(
    matrix: &Matrix,
    x: Activations<'a>,
    w: Option<Activations<'a>>,
    options: &Options,
) -> Result<Array2<T>> {
    let x = x.into_layer("X")?;
    let w = w.map(|w| w.into_layer("W")).transpose()?;
    let shape = (x.samples(), w.as_ref().unwrap_or(&x).samples());
    compute(matrix, &[named_inputs(x, w)], shape, options)
}

/// One [`matrix`] for each index of the first axis of `x` and `w`.
pub fn matrix_batch<T: Float, A: Element>(
    matrix: &Matrix,
    x: ArrayView3<A>,
    w: Option<ArrayView3<A>>,
    options: &Options,
) -> Result<Array3<T>> {
    let (batch, rows, _) = x.dim();
    let (w_batch, columns, _) = w.map_or(x.dim(), |w| w.dim());
    if batch != w_batch {
        return Err(Error::input(format!(
            "X is a batch of {batch}, but W is a batch of {w_batch}"
        )));
    }

    let mut items = Vec::with_capacity(batch);
    for index in 0..batch {
        let x_layer = Layer::new(x.index_axis(Axis(0), index));
        let w_layer = w.as_ref().map(|w| Layer::new(w.index_axis(Axis(0), index)));
        items.push(named_inputs(x_layer, w_layer));
    }
    compute(matrix, &items, (batch, rows, columns), options)
}

/// The distances between the rows i < j of `x`, in the order of SciPy's `pdist`.
///
/// ```
/// use repsim::ndarray::{Array1, array};
/// use repsim::{Kind, Options};
///
/// let x = array![[0.0, 0.0], [3.0, 4.0], [3.0, 0.0]];
/// let distances: Array1<f32> = repsim::condensed(&Kind::Euclidean.into(), x.view(), &Options::new())?;
/// assert_eq!(distances, array![5.0, 3.0, 4.0]);
/// # Ok::<(), repsim::Error>(())
/// ```
pub fn condensed<T: Float, A: Element>(
    matrix: &Matrix,
    x: ArrayView2<A>,
    options: &Options,
) -> Result<Array1<T>> {
    let pairs = x.nrows() * x.nrows().saturating_sub(1) / 2;
    let w = None;
    compute(matrix, &[named_inputs(Layer::new(x), w)], pairs, options)
}
