use ndarray::{
    Array, Array1, Array2, Array3, ArrayView1, ArrayView2, ArrayView3, Axis, Dimension, IntoDimension,
};
use repsim_core::Layer;
use repsim_engine::matrix::{Item, MatrixRun};

use crate::{Activations, Device, Element, Error, Float, Kind, Matrix, Options, Precision, Result};

fn item<'a, A: Element>(x: ArrayView2<'a, A>, w: Option<ArrayView2<'a, A>>) -> Item<'a> {
    Item {
        x: ("X".into(), Layer::new(x)),
        w: w.map(|w| ("W".into(), Layer::new(w))),
    }
}

fn compute<T: Float, D: Dimension>(
    matrix: &Matrix,
    items: &[Item],
    shape: impl IntoDimension<Dim = D>,
    options: &Options,
) -> Result<Array<T, D>> {
    let shape = shape.into_dimension();
    let control = options.control();
    let run = MatrixRun::new(
        matrix,
        items,
        shape.ndim() == 1,
        options.request.precision,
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
/// let (x, w) = (array![[0.0, 0.0], [3.0, 4.0]], array![[0.0, 0.0]]);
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
    matrix_of(
        matrix,
        x.view().into(),
        w.as_ref().map(|w| w.view().into()),
        options,
    )
}

/// The same for arrays of any two types and shapes. Their axes after the first are flattened.
pub fn matrix_of<'a, T: Float>(
    matrix: &Matrix,
    x: Activations<'a>,
    w: Option<Activations<'a>>,
    options: &Options,
) -> Result<Array2<T>> {
    let x = x.into_layer("X")?;
    let w = w.map(|w| w.into_layer("W")).transpose()?;
    let shape = (x.samples(), w.as_ref().unwrap_or(&x).samples());
    compute(
        matrix,
        &[Item {
            x: ("X".into(), x),
            w: w.map(|w| ("W".into(), w)),
        }],
        shape,
        options,
    )
}

/// One [`matrix`] for each index of the first axis of `x` and `w`.
pub fn matrix_batch<T: Float, A: Element>(
    matrix: &Matrix,
    x: ArrayView3<A>,
    w: Option<ArrayView3<A>>,
    options: &Options,
) -> Result<Array3<T>> {
    let (batch, rows, _) = x.dim();
    let (other, cols, _) = w.map_or(x.dim(), |w| w.dim());
    if batch != other {
        return Err(Error::input(format!(
            "X is a batch of {batch}, but W is a batch of {other}"
        )));
    }
    let items: Vec<_> = (0..batch)
        .map(|at| {
            item(
                x.index_axis(Axis(0), at),
                w.as_ref().map(|w| w.index_axis(Axis(0), at)),
            )
        })
        .collect();
    compute(matrix, &items, (batch, rows, cols), options)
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
    compute(
        matrix,
        &[item(x, None)],
        x.nrows() * x.nrows().saturating_sub(1) / 2,
        options,
    )
}

/// exp(−‖x − w‖² / 2σ²) for two vectors, in f64 on the CPU.
pub fn gaussian_kernel<A: Element>(x: ArrayView1<A>, w: ArrayView1<A>, sigma: f64) -> Result<f64> {
    let options = Options::new()
        .device(Device::Cpu)
        .precision(Precision::F64)
        .threads(1)
        .memory(u64::MAX >> 8);
    let x = x.insert_axis(Axis(0));
    let w = w.insert_axis(Axis(0));
    Ok(matrix::<f64, A>(&Matrix::new(Kind::Gaussian).sigma(sigma), x, Some(w), &options)?[(0, 0)])
}
