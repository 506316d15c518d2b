//! A kernel function of prosemble, a Python package for prototype-based learning.
//!
//! It is the one function of `prosemble.core.kernel` that takes two vectors. Each of the others is a [`Kind`] of
//! [`matrix`], as `docs/migrating.md` lists.

use ndarray::{Array2, ArrayView1, Axis};

use crate::{Device, Element, Kind, Matrix, Options, Precision, Result, matrix};

/// A memory budget of 64 PiB. With any budget given, a call need not ask the system how much memory there is.
const UNLIMITED_MEMORY: u64 = u64::MAX >> 8;

/// exp(−‖x − w‖² / 2σ²) for two vectors and the bandwidth σ = `sigma`, in f64 on the CPU.
pub fn gaussian_kernel<A: Element>(x: ArrayView1<A>, w: ArrayView1<A>, sigma: f64) -> Result<f64> {
    let options = Options::new()
        .device(Device::Cpu)
        .precision(Precision::F64)
        .threads(1)
        .memory(UNLIMITED_MEMORY);
    let gaussian = Matrix::new(Kind::Gaussian).sigma(sigma);
    let x = x.insert_axis(Axis(0));
    let w = w.insert_axis(Axis(0));
    let kernel: Array2<f64> = matrix(&gaussian, x, Some(w), &options)?;
    Ok(kernel[(0, 0)])
}
