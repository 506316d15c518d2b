//! Gram, distance and kernel matrices of NumPy arrays.

use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::prelude::*;
use repsim::{Float, Matrix, Precision};

use crate::arrays::Array;
use crate::calls::{parse_name, run_interruptibly, to_exception};
use crate::settings::Settings;

/// The matrix between the rows of `x` and those of `w`, or else of `x`, in f32 unless the precision is f64.
#[pyfunction]
pub fn matrix<'py>(
    py: Python<'py>,
    kind: &str,
    x: Array<'py>,
    w: Option<Array<'py>>,
    omega: Option<PyReadonlyArray2<f64>>,
    settings: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let settings = Settings::parse(settings).map_err(to_exception)?;
    let mut matrix = Matrix::new(parse_name(kind)?);
    if let Some(sigma) = settings.sigma {
        matrix = matrix.sigma(sigma);
    }
    if let Some(sigmas) = settings.sigmas.clone() {
        matrix = matrix.sigmas(sigmas);
    }
    if let Some(relevances) = settings.relevances.clone() {
        matrix = matrix.relevances(relevances);
    }
    if let Some(omega) = omega {
        matrix = matrix.omega(omega.as_array().to_owned());
    }

    match settings.precision {
        Precision::F64 => compute::<f64>(py, &matrix, &x, w.as_ref(), &settings),
        _ => compute::<f32>(py, &matrix, &x, w.as_ref(), &settings),
    }
}

/// Computes the matrix as a NumPy array of `T`.
fn compute<'py, T: Float + numpy::Element>(
    py: Python<'py>,
    matrix: &Matrix,
    x: &Array,
    w: Option<&Array>,
    settings: &Settings,
) -> PyResult<Bound<'py, PyAny>> {
    let x = x.activations();
    let w = w.map(Array::activations);
    let progress = None;
    let values = run_interruptibly(py, settings, progress, |options| {
        repsim::matrix_of::<T>(matrix, x, w, &options)
    })?;
    Ok(values.into_pyarray(py).into_any())
}
