//! Seeded layers, pairs of back ends, and comparisons.

use std::ops::Range;

use half::{bf16, f16};
use ndarray::Array2;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};
use repsim_core::backend::*;
use repsim_core::{Dtype, Layer, Operand, Precision, Recipe, RowNorm, Tile};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

pub const DTYPES: [Dtype; 4] = [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64];
pub const NORMS: [RowNorm; 3] = [RowNorm::None, RowNorm::Unit, RowNorm::CentredUnit];

pub fn noise(seed: u64, rows: usize, cols: usize) -> Array2<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Array2::from_shape_simple_fn((rows, cols), || StandardNormal.sample(&mut rng))
}

pub fn layer(values: &Array2<f64>, dtype: Dtype) -> Layer<'static> {
    match dtype {
        Dtype::F16 => Layer::new(values.mapv(f16::from_f64)),
        Dtype::Bf16 => Layer::new(values.mapv(bf16::from_f64)),
        Dtype::F32 => Layer::new(values.mapv(|value| value as f32)),
        Dtype::F64 => Layer::new(values.clone()),
    }
}

/// A layer with a recipe.
pub struct Prepared(pub Layer<'static>, pub Recipe);

impl Prepared {
    /// Shifted by its medians, with another scale for every other column.
    pub fn new(layer: Layer<'static>, norm: RowNorm) -> Self {
        let survey = cpu(Precision::F64)
            .survey(&[&layer], norm)
            .unwrap()
            .remove(0)
            .unwrap();
        let mut recipe = Recipe::new(norm, survey.shift, survey.scale);
        recipe
            .scale
            .iter_mut()
            .skip(1)
            .step_by(2)
            .for_each(|scale| *scale *= 0.75);
        Self(layer, recipe)
    }

    /// As it is stored.
    pub fn plain(layer: Layer<'static>) -> Self {
        let recipe = Recipe::new(RowNorm::None, vec![0.0; layer.features()], 1.0);
        Self(layer, recipe)
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.0,
            recipe: &self.1,
        }
    }

    pub fn job<'a>(&'a self, epilogue: Epilogue<'a>) -> Job<'a> {
        Job::new(self.operand(), self.operand(), epilogue)
    }
}

pub fn cpu(precision: Precision) -> Cpu {
    Cpu::new(precision, 64 << 20)
}

pub fn roomy(precision: Precision) -> Cuda {
    Cuda::open(0, precision, 64 << 20).unwrap()
}

/// Cuts everything into several blocks, batches and copies.
pub fn cramped(precision: Precision) -> Cuda {
    Cuda::open(0, precision, 4 << 10)
        .unwrap()
        .with_device_memory(512 << 10)
}

/// Runs `check` at each precision, with ample and with tiny budgets, and then requires that it launched
/// each of `kernels`.
pub fn on_each(kernels: &str, check: impl Fn(&Cuda, &Cpu)) {
    for precision in [Precision::F32, Precision::F16, Precision::F64] {
        for (budget, cuda) in [("roomy", roomy(precision)), ("cramped", cramped(precision))] {
            println!("{precision}, {budget}");
            check(&cuda, &cpu(precision));
            for kernel in kernels.split_whitespace() {
                assert!(
                    cuda.launches()
                        .iter()
                        .any(|&(name, count)| name == kernel && count > 0),
                    "{kernel} never ran"
                );
            }
        }
    }
}

/// What two orders of summation may differ by, as a share of the largest result.
pub fn wide_tolerance(backend: &impl Backend) -> f64 {
    if backend.precision() == Precision::F64 {
        1e-12
    } else {
        1e-5
    }
}

/// As [`wide_tolerance`], for results that are then rounded to the narrow type: one step of f16.
pub fn narrow_tolerance(backend: &impl Backend) -> f64 {
    if backend.precision() == Precision::F16 {
        1.0 / 1024.0
    } else {
        wide_tolerance(backend)
    }
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], share: f64) {
    assert_eq!(got.len(), expected.len());
    let bound = share * expected.iter().fold(0.0, |peak, value| value.abs().max(peak));
    assert!(bound.is_finite());
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            (got - expected).abs() <= bound,
            "at {at}: {got} for {expected}, beyond {bound:e}"
        );
    }
}

pub fn download<B: Backend>(backend: &B, stack: &Stack, row: usize, columns: Range<usize>) -> Vec<f64> {
    let mut values = vec![0.0; columns.len()];
    let mut bytes = Vec::new();
    let mut sink = |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(())
    };
    backend.download(stack, row, columns, &mut sink).unwrap();
    assert_eq!(bytes.len(), values.len() * backend.precision().wide_bytes());
    if backend.precision() == Precision::F64 {
        Dtype::F64
    } else {
        Dtype::F32
    }
    .decode(&bytes, &mut values);
    values
}

/// A stack that holds `values`, and `spare` unset columns after them.
pub fn upload<B: Backend>(backend: &B, values: &Array2<f64>, spare: usize) -> Stack {
    let mut stack = backend
        .stack(values.nrows(), values.ncols() + spare, Purpose::Ranks { edge: 8 })
        .unwrap();
    let stored = layer(
        values,
        if backend.precision() == Precision::F64 {
            Dtype::F64
        } else {
            Dtype::F32
        },
    );
    backend
        .upload(&mut stack, 0..values.nrows(), 0..values.ncols(), &|row, out| {
            stored.read(row..row + 1, out)
        })
        .unwrap();
    stack
}

/// Each job's tile, through a stack in which it starts at an odd column.
pub fn filled<B: Backend>(backend: &B, jobs: &[Job], tile: &Tile, purpose: Purpose) -> Vec<Vec<f64>> {
    let mut stack = backend.stack(jobs.len(), 3 + tile.len(), purpose).unwrap();
    backend.fill(jobs, tile, &mut stack, 3).unwrap();
    (0..jobs.len())
        .map(|row| download(backend, &stack, row, 3..3 + tile.len()))
        .collect()
}

/// Runs one ignored test of this binary in a process of its own.
pub fn child(test: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture"]);
    command
}

/// What the test printed. It must have run and passed.
pub fn passed(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}
