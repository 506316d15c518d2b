//! Matrices of data that is already on the GPU.

use std::sync::Arc;

use ndarray::{Array3, s};
use repsim::cuda::Resident;
use repsim::cuda::cudarc::driver::{CudaContext, CudaStream, DevicePtr, DeviceSlice, SyncOnDrop};
use repsim::{Device, ErrorKind, Kind, Matrix, Precision};

use crate::support::*;

/// Three matrices of `rows` × 13. Every matrix of every batch has the same first row, so some distances are 0.
fn batch(seed: u64, rows: usize) -> Array3<f32> {
    let values = single(&noise(seed, 3 * rows, 13)).into_iter().collect();
    let mut batch = Array3::from_shape_vec((3, rows, 13), values).unwrap();
    batch.slice_mut(s![.., 0, ..]).assign(&single(&noise(0, 1, 13)));
    batch
}

/// Asserts that the GPU's matrices of `x` with `w` are the CPU's, relative to their largest entry.
fn assert_like_the_cpu(
    kind: &Matrix,
    x: &Array3<f32>,
    w: &Array3<f32>,
    precision: Precision,
    from_gpu: Vec<f32>,
) {
    let expected: Array3<f64> =
        repsim::matrix_batch(kind, x.view(), Some(w.view()), &options(Device::Cpu, precision)).unwrap();
    assert_eq!(from_gpu.len(), expected.len());

    let largest = worst(expected.iter().copied());
    let errors = from_gpu
        .iter()
        .zip(&expected)
        .map(|(&value, expected)| (f64::from(value) - expected) / largest);
    assert_within(errors, 2e-5, format!("{kind:?}"));
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_buffer_that_needs_more_digits_is_read_by_the_host() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let mut x = batch(1, 37);
    x[(1, 5, 0)] = 1e30;
    let on_gpu = stream.clone_htod(x.as_slice().unwrap()).unwrap();
    let rows = Resident::new(&on_gpu, [3, 37, 13], &stream).unwrap();
    let kind = Matrix::new(Kind::Gaussian).sigma(5.0);
    let result = repsim::cuda::matrix::<f32>(&stream, &kind, rows, None, &repsim::Options::new()).unwrap();
    assert_like_the_cpu(&kind, &x, &x, Precision::F64, stream.clone_dtoh(&result).unwrap());
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn cudarc_buffers_go_in_and_come_out() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let x = batch(1, 37);
    let w = batch(2, 21);
    let [x_on_gpu, w_on_gpu] = [&x, &w].map(|batch| stream.clone_htod(batch.as_slice().unwrap()).unwrap());
    let rows = Resident::new(&x_on_gpu, [3, 37, 13], &stream).unwrap();
    let cols = Resident::new(&w_on_gpu, [3, 21, 13], &stream).unwrap();

    for kind in Kind::all() {
        let matrix = if kind == Kind::ExponentialDistanceSquared {
            Matrix::new(kind).omega(0.1 * noise(3, 13, 2))
        } else {
            kind.into()
        };
        for precision in Precision::ALL {
            let options = options(Device::Cuda, precision);
            let result = repsim::cuda::matrix::<f32>(&stream, &matrix, rows, Some(cols), &options).unwrap();
            assert_like_the_cpu(&matrix, &x, &w, precision, stream.clone_dtoh(&result).unwrap());
        }
    }

    // The per-thread stream is refused, whichever stream the rows were borrowed for.
    let gram = Kind::Gram.into();
    let options = repsim::Options::new();
    let per_thread = stream.context().per_thread_stream();
    for rows in [rows, Resident::new(&x_on_gpu, [3, 37, 13], &per_thread).unwrap()] {
        let refusal = repsim::cuda::matrix::<f32>(&per_thread, &gram, rows, None, &options).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Input);
    }

    let too_many_rows = Resident::new(&x_on_gpu, [3, 38, 13], &stream).unwrap_err();
    assert_eq!(too_many_rows.kind(), ErrorKind::Input);
}

/// Safe code may implement cudarc's trait, and claim any address and length.
struct ClaimedBuffer {
    address: u64,
    len: usize,
    stream: Arc<CudaStream>,
}

impl DeviceSlice<f32> for ClaimedBuffer {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}

impl DevicePtr<f32> for ClaimedBuffer {
    fn device_ptr<'a>(&'a self, _: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        (self.address, SyncOnDrop::Sync(None))
    }
}

#[test]
#[ignore = "needs the CUDA emulator: run scripts/test"]
fn a_buffer_is_what_the_driver_says_it_is() {
    let stream = CudaContext::new(0).unwrap().default_stream();
    let real = stream.clone_htod(&[1f32; 64]).unwrap();
    let (start, _) = real.device_ptr(&stream);
    let refusal = |address, len| {
        let buffer = ClaimedBuffer {
            address,
            len,
            stream: stream.clone(),
        };
        let error = Resident::new(&buffer, [1, 1, len], &stream).err();
        error.map(|error| error.to_string())
    };

    assert_eq!(refusal(start + 4, 63), None);
    assert!(refusal(start + 4, 64).unwrap().contains("does not hold 64"));
    assert!(refusal(start + 1, 2).unwrap().contains("aligned"));
    assert!(refusal(4096, 1).unwrap().contains("not live CUDA memory"));
}

#[cfg(feature = "cust")]
#[test]
#[ignore = "needs two GPUs, or REPSIM_EMULATOR_DEVICES=2: run .ci/run"]
fn cust_buffers_of_another_context_are_refused() {
    use cust::context::{Context, CurrentContext};
    let first = cust::quick_init().unwrap();
    let buffer = cust::memory::DeviceBuffer::from_slice(&[1f32; 6]).unwrap();
    let borrowed = Resident::from_cust(&buffer, [1, 2, 3]).unwrap();
    let second = Context::new(cust::device::Device::get_device(1).unwrap()).unwrap();
    CurrentContext::set_current(&second).unwrap();
    let refusals = [
        Resident::from_cust(&buffer, [1, 2, 3]).err(),
        repsim::cuda::matrix_cust::<f32>(&Kind::Gram.into(), borrowed, None, &repsim::Options::new()).err(),
    ];

    // A run on the first GPU leaves the caller on the second.
    let x = noise(1, 9, 3);
    let options = repsim::Options::new().device(repsim::Device::CudaOrdinal(0));
    repsim::matrix::<f32, _>(&Kind::Gram.into(), x.view(), None, &options).unwrap();
    assert_eq!(CurrentContext::get_device().unwrap().as_raw(), 1);
    CurrentContext::set_current(&first).unwrap();

    for refusal in refusals {
        assert!(refusal.unwrap().to_string().contains("another CUDA context"));
    }
}

#[cfg(feature = "cust")]
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn cust_buffers_go_in_and_come_out() {
    let _context = cust::quick_init().unwrap();
    let x = batch(1, 37);
    let w = batch(2, 21);
    let kind = Matrix::new(Kind::GaussianDistance).sigma(4.0);
    let [x_on_gpu, w_on_gpu] =
        [&x, &w].map(|batch| cust::memory::DeviceBuffer::from_slice(batch.as_slice().unwrap()).unwrap());
    let rows = Resident::from_cust(&x_on_gpu, [3, 37, 13]).unwrap();
    let cols = Resident::from_cust(&w_on_gpu, [3, 21, 13]).unwrap();
    let result = repsim::cuda::matrix_cust::<f32>(&kind, rows, Some(cols), &repsim::Options::new()).unwrap();
    assert_like_the_cpu(&kind, &x, &w, Precision::F32, result.as_host_vec().unwrap());
}
