//! Times one case of `scripts/sweep` through the Rust library, on arrays in memory. It prints the median seconds of warm
//! calls, and writes the result as raw f64.
//!
//! Usage: `sweep CASE`, where CASE is a [`Case`] as JSON.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Instant;

use repsim::half::f16;
use repsim::ndarray::Array2;
use repsim::{Element, Kind, Matrix, Options};
use repsim_core::{Dtype, Layer, Source};
use serde::Deserialize;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FEWEST_CALLS: usize = 3;

#[derive(Deserialize)]
struct Case {
    /// A measure, or a kind of matrix.
    task: String,
    /// The layers, or a matrix's X and W.
    files: Vec<PathBuf>,
    /// For the Gaussian kinds.
    sigma: f64,
    /// For the exponential distance.
    omega: PathBuf,
    result: PathBuf,
    /// The calls go on until they have taken this long.
    seconds: f64,
}

fn load<A: Element>(file: &Path) -> Result<Array2<A>> {
    let stored = repsim_io::open_one(file)?;
    let mut values = vec![A::zeroed(); stored.samples() * stored.features()];
    stored.read(0..stored.samples(), bytemuck::cast_slice_mut(&mut values))?;
    Ok(Array2::from_shape_vec(
        (stored.samples(), stored.features()),
        values,
    )?)
}

impl Case {
    /// Prints the median time of warm calls, and gives their result.
    fn time<R>(&self, call: impl Fn() -> repsim::Result<R>) -> Result<R> {
        let result = call()?;
        let mut times = Vec::new();
        let began = Instant::now();
        while times.len() < FEWEST_CALLS || began.elapsed().as_secs_f64() < self.seconds {
            let start = Instant::now();
            call()?;
            times.push(start.elapsed());
        }
        times.sort();
        println!("{}", times[times.len() / 2].as_secs_f64());
        Ok(result)
    }

    fn matrix(&self, kind: Kind) -> Result<Matrix> {
        let matrix = Matrix::new(kind);
        Ok(match kind {
            Kind::Gaussian | Kind::GaussianDistance | Kind::GaussianDistanceSquared => {
                matrix.sigma(self.sigma)
            }
            Kind::ExponentialDistanceSquared => {
                matrix.omega(Layer::new(repsim_io::open_one(&self.omega)?).to_array()?)
            }
            _ => matrix,
        })
    }

    fn run<A: Element>(&self) -> Result<Vec<f64>> {
        let arrays: Vec<Array2<A>> = self.files.iter().map(|file| load(file)).collect::<Result<_>>()?;
        let layers = Vec::from_iter(arrays.iter().map(|array| array.view()));
        let options = Options::new();
        if let Ok(kind) = self.task.parse() {
            let matrix = self.matrix(kind)?;
            let entries =
                self.time(|| repsim::matrix::<f32, A>(&matrix, layers[0], Some(layers[1]), &options))?;
            return Ok(entries.into_iter().map(f64::from).collect());
        }

        let measure = self.task.parse()?;
        if let [x, y] = layers[..] {
            let score = self.time(|| repsim::compare(x, y, measure, &options))?;
            return Ok(vec![score.value]);
        }
        let scores = self.time(|| repsim::score(&layers, &[measure], &options))?;
        Ok(scores[0].values().iter().copied().collect())
    }
}

fn main() -> Result<()> {
    let case: Case = serde_json::from_str(&std::env::args().nth(1).ok_or("usage: sweep CASE")?)?;
    let result = match repsim_io::open_one(&case.files[0])?.dtype() {
        Dtype::F16 => case.run::<f16>()?,
        Dtype::F64 => case.run::<f64>()?,
        _ => case.run::<f32>()?,
    };
    Ok(std::fs::write(&case.result, bytemuck::cast_slice(&result))?)
}
