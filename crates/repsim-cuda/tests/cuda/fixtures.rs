//! Seeded layers, pairs of back ends, and comparisons.

use std::ops::Range;
use std::process::Command;

use half::{bf16, f16};
use ndarray::Array2;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};
use repsim_core::backend::*;
use repsim_core::{Dtype, Layer, Operand, Precision, Recipe, Result, RowNorm, Survey, Tile};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

pub const DTYPES: [Dtype; 4] = [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64];
pub const NORMS: [RowNorm; 3] = [RowNorm::None, RowNorm::Unit, RowNorm::CentredUnit];

/// The `totals` argument of the operations that sum.
pub const WITH_TOTALS: bool = true;
pub const WITHOUT_TOTALS: bool = false;

/// Standard normal values.
pub fn noise(seed: u64, rows: usize, cols: usize) -> Array2<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Array2::from_shape_simple_fn((rows, cols), || StandardNormal.sample(&mut rng))
}

/// A layer that stores `values` as `dtype`.
pub fn layer(values: &Array2<f64>, dtype: Dtype) -> Layer<'static> {
    match dtype {
        Dtype::F16 => Layer::new(values.mapv(f16::from_f64)),
        Dtype::Bf16 => Layer::new(values.mapv(bf16::from_f64)),
        Dtype::F32 => Layer::new(values.mapv(|value| value as f32)),
        Dtype::F64 => Layer::new(values.clone()),
    }
}

/// A layer with a recipe.
pub struct Prepared {
    pub layer: Layer<'static>,
    recipe: Recipe,
}

impl Prepared {
    /// Shifted by its medians, with another scale for every other column.
    pub fn new(layer: Layer<'static>, norm: RowNorm) -> Self {
        let survey = survey_of(&cpu(Precision::F64), &layer, norm);
        let mut recipe = Recipe::new(norm, survey.shift, survey.scale);
        for scale in recipe.scale.iter_mut().skip(1).step_by(2) {
            *scale *= 0.75;
        }
        Self { layer, recipe }
    }

    /// With no norm, shift or scale.
    pub fn plain(layer: Layer<'static>) -> Self {
        let recipe = Recipe::new(RowNorm::None, vec![0.0; layer.features()], 1.0);
        Self { layer, recipe }
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }

    /// The layer's product with itself.
    pub fn job<'a>(&'a self, epilogue: Epilogue<'a>) -> Job<'a> {
        Job::new(self.operand(), self.operand(), epilogue)
    }
}

/// The tile of the pairs above the diagonal.
pub fn upper_tile(rows: Range<usize>, cols: Range<usize>) -> Tile {
    Tile {
        rows,
        cols,
        upper: true,
    }
}

/// A triangle, a rectangle and a single pair.
pub fn tiles_of_90_samples() -> [Tile; 3] {
    [
        upper_tile(4..43, 4..43),
        Tile::full(1..36, 40..90),
        Tile::full(3..4, 89..90),
    ]
}

pub fn cpu(precision: Precision) -> Cpu {
    Cpu::new(precision, 64 << 20)
}

/// The first GPU, with all its memory.
pub fn roomy(precision: Precision) -> Cuda {
    Cuda::open(0, precision, 64 << 20).unwrap()
}

/// The first GPU, with budgets so tiny that it cuts everything into several blocks, batches and copies.
pub fn cramped(precision: Precision) -> Cuda {
    Cuda::open(0, precision, 4 << 10)
        .unwrap()
        .with_device_memory(512 << 10)
}

/// Runs `check` at each precision, with ample and with tiny budgets, and then requires that it launched
/// each of `kernels`.
pub fn run_on_each(kernels: &str, check: impl Fn(&Cuda, &Cpu)) {
    for precision in [Precision::F32, Precision::F16, Precision::F64] {
        for (budget, cuda) in [("roomy", roomy(precision)), ("cramped", cramped(precision))] {
            println!("{precision}, {budget}");
            check(&cuda, &cpu(precision));
            assert_launched(&cuda, kernels);
        }
    }
}

/// `kernels` are names with spaces between them.
#[track_caller]
pub fn assert_launched(cuda: &Cuda, kernels: &str) {
    for kernel in kernels.split_whitespace() {
        assert!(launches_of(cuda, kernel) > 0, "{kernel} never ran");
    }
}

pub fn launches_of(cuda: &Cuda, kernel: &str) -> u64 {
    let (_, count) = cuda
        .launches()
        .into_iter()
        .find(|&(name, _)| name == kernel)
        .unwrap();
    count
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

/// The tolerance for the values in a stack of this purpose.
pub fn stack_tolerance(backend: &impl Backend, purpose: Purpose) -> f64 {
    if purpose == Purpose::Products {
        narrow_tolerance(backend)
    } else {
        wide_tolerance(backend)
    }
}

/// No value may be off by more than a `share` of the largest expected one.
#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], share: f64) {
    assert_eq!(got.len(), expected.len());
    let bound = share * expected.iter().fold(0.0, |peak, value| value.abs().max(peak));
    assert!(bound.is_finite());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            (got - expected).abs() <= bound,
            "at {index}: {got} for {expected}, beyond {bound:e}"
        );
    }
}

/// No value may be off by more than a `share` of its expected size.
#[track_caller]
pub fn assert_each_close(got: &[f64], expected: &[f64], share: f64) {
    assert_eq!(got.len(), expected.len());
    for (&got, &expected) in got.iter().zip(expected) {
        assert_close(&[got], &[expected], share);
    }
}

/// The survey of a layer that has no flaw.
pub fn survey_of(backend: &impl Backend, layer: &Layer, norm: RowNorm) -> Survey {
    let mut surveys = backend.survey(&[layer], norm).unwrap();
    surveys.remove(0).unwrap()
}

/// Some columns of a stack's row, as f64.
pub fn download(backend: &impl Backend, stack: &Stack, row: usize, columns: Range<usize>) -> Vec<f64> {
    let mut values = vec![0.0; columns.len()];
    let mut bytes = Vec::new();
    let mut sink = |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(())
    };
    backend.download(stack, row, columns, &mut sink).unwrap();
    assert_eq!(bytes.len(), values.len() * backend.precision().wide_bytes());
    backend.precision().wide().decode(&bytes, &mut values);
    values
}

/// A wide stack that holds `values`, and `spare` unset columns after them.
pub fn upload(backend: &impl Backend, values: &Array2<f64>, spare: usize) -> Stack {
    let mut stack = backend
        .stack(values.nrows(), values.ncols() + spare, Purpose::Wide { edge: 8 })
        .unwrap();
    let stored = layer(values, backend.precision().wide());
    backend
        .upload(&mut stack, 0..values.nrows(), 0..values.ncols(), &|row, out| {
            stored.read(row..row + 1, out)
        })
        .unwrap();
    stack
}

/// Each job's tile, through a stack in which it starts at an odd column.
pub fn filled(backend: &impl Backend, jobs: &[Job], tile: &Tile, purpose: Purpose) -> Vec<Vec<f64>> {
    let mut stack = backend.stack(jobs.len(), 3 + tile.len(), purpose).unwrap();
    backend.fill(jobs, tile, &mut stack, 3).unwrap();
    (0..jobs.len())
        .map(|row| download(backend, &stack, row, 3..3 + tile.len()))
        .collect()
}

/// The sum of a row-major matrix's singular values. One-sided Jacobi rotations make its rows orthogonal, and their lengths
/// are then those values.
pub fn jacobi_nuclear_norm(values: &[f64], cols: usize) -> Result<f64> {
    const SWEEPS: usize = 20;
    let mut rows: Vec<_> = values.chunks(cols).map(<[f64]>::to_vec).collect();
    for _ in 0..SWEEPS {
        for index in 1..rows.len() {
            let (earlier_rows, later_rows) = rows.split_at_mut(index);
            for earlier_row in earlier_rows {
                rotate_to_orthogonal(earlier_row, &mut later_rows[0]);
            }
        }
    }
    Ok(rows.iter().map(|row| dot(row, row).sqrt()).sum())
}

fn rotate_to_orthogonal(x: &mut [f64], y: &mut [f64]) {
    let angle = 0.5 * (2.0 * dot(x, y)).atan2(dot(x, x) - dot(y, y));
    let (sin, cos) = angle.sin_cos();
    for (x, y) in x.iter_mut().zip(y) {
        let rotated_x = cos * *x + sin * *y;
        *y = cos * *y - sin * *x;
        *x = rotated_x;
    }
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

/// A command that runs one ignored test of this binary in a process of its own.
pub fn child(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture"]);
    command
}

/// Runs a [`child`], whose test must pass, and gives what it printed.
pub fn passed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text
}
