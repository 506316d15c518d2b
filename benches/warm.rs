//! Times repsim on a GPU after start-up, for `scripts/bench`: from files to host results, and with the
//! data resident. It prints the seconds as JSON.
//!
//! Usage: `warm REPEATS PRECISION MEASURE FOLDER`, or `warm REPEATS PRECISION KIND X W SIGMA`, where X and
//! W are batches. Inputs are f32.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use repsim::cuda::Resident;
use repsim::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use repsim::{Device, Matrix, Options, Precision};
use repsim_core::{Layer, Source};
use repsim_engine::matrix::{Item, MatrixRun};
use repsim_engine::{Control, Hardware, Request};
use repsim_io::{Dataset, Inputs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HARDWARE: Hardware = Hardware {
    device: Device::CudaOrdinal(0),
    threads: None,
    memory: None,
    gpu_memory: None,
};

fn upload(stream: &Arc<CudaStream>, source: &dyn Source) -> Result<CudaSlice<f32>> {
    let mut values = vec![0f32; source.samples() * source.features()];
    source.read(0..source.samples(), bytemuck::cast_slice_mut(&mut values))?;
    let buffer = stream.clone_htod(&values)?;
    stream.synchronize()?;
    Ok(buffer)
}

/// The median of `repeats` runs, after one that is not timed.
fn median<R>(repeats: usize, work: impl Fn() -> repsim::Result<R>) -> Result<f64> {
    work()?;
    let time = |_| {
        let start = Instant::now();
        work().map(|_result| start.elapsed().as_secs_f64())
    };
    let mut seconds = (0..repeats.max(1))
        .map(time)
        .collect::<repsim::Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok((seconds[(seconds.len() - 1) / 2] + seconds[seconds.len() / 2]) / 2.0)
}

fn zoo(stream: &Arc<CudaStream>, repeats: usize, request: &Request, folder: &str) -> Result<[f64; 2]> {
    let score = |layers: &[Layer]| repsim_parity::score(layers, 0, request.clone(), &HARDWARE, None);
    let open = || -> repsim::Result<Vec<Layer>> {
        Ok(Dataset::open(&Inputs {
            zoo: vec![PathBuf::from(folder)],
            ..Inputs::default()
        })?
        .layers())
    };
    let from_files = median(repeats, || score(&open()?))?;
    let layers = open()?;
    let buffers = layers
        .iter()
        .map(|layer| upload(stream, &**layer))
        .collect::<Result<Vec<_>>>()?;
    let resident: Vec<_> = layers
        .into_iter()
        .zip(&buffers)
        // SAFETY: each buffer holds its layer, in the primary context of cuda:0, and outlives the runs.
        .map(|(layer, buffer)| unsafe { layer.on_device(buffer.device_ptr(stream).0) })
        .collect();
    Ok([from_files, median(repeats, || score(&resident))?])
}

fn matrices(
    stream: &Arc<CudaStream>,
    repeats: usize,
    precision: Precision,
    matrix: &Matrix,
    files: [&str; 2],
) -> Result<[f64; 2]> {
    let x = repsim_io::open_one(Path::new(files[0]))?;
    let w = repsim_io::open_one(Path::new(files[1]))?;
    let from_files = median(repeats, || {
        let item = |at| Item {
            x: ("X".into(), Layer::new(x.at(at))),
            w: Some(("W".into(), Layer::new(w.at(at)))),
        };
        let items = Vec::from_iter((0..x.samples()).map(item));
        MatrixRun::new(matrix, &items, false, precision, &HARDWARE, &Control::default())?.to_vec::<f32>()
    })?;
    let buffers = [upload(stream, &x)?, upload(stream, &w)?];
    let rows = Resident::new(&buffers[0], x.shape().try_into()?, stream)?;
    let cols = Resident::new(&buffers[1], w.shape().try_into()?, stream)?;
    let options = Options::new().precision(precision);
    Ok([
        from_files,
        median(repeats, || {
            repsim::cuda::matrix::<f32>(stream, matrix, rows, Some(cols), &options)
        })?,
    ])
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    repsim::cuda::devices()?;
    let stream = CudaContext::new(0)?.default_stream();
    let [files, resident] = match &arguments[..] {
        [repeats, precision, measure, folder] => zoo(
            &stream,
            repeats.parse()?,
            &Request::new(&[measure.parse()?], precision.parse()?),
            folder,
        )?,
        [repeats, precision, kind, x, w, sigma] => matrices(
            &stream,
            repeats.parse()?,
            precision.parse()?,
            &Matrix::new(kind.parse()?).sigma(sigma.parse()?),
            [x, w],
        )?,
        _ => return Err("usage: warm REPEATS PRECISION (MEASURE FOLDER | KIND X W SIGMA)".into()),
    };
    println!("{}", serde_json::json!({"files": files, "resident": resident}));
    Ok(())
}
