//! A GPU must agree with the CPU on one small tile of the first run's data, before a process uses it.

use std::sync::{Mutex, PoisonError};

use ndarray::Array2;
use repsim_core::backend::{
    BackendExt, Curve, DIGIT_BITS, Epilogue, FullTriangle, Job, Kernel, Near, Purpose, RadialFunction, Stack,
    StackOps, StackedTile,
};
use repsim_core::{Backend, Error, Layer, Operand, Precision, Result, RowNorm, Slots, Tile, draws, shuffled};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

// The size of the small layer that both devices are given.
const SAMPLES: usize = 40;
const MIN_FEATURES: usize = 8;
const MAX_FEATURES: usize = 1024;

/// All the pairs of the samples.
const TILE: Tile = Tile {
    rows: 0..SAMPLES,
    cols: 0..SAMPLES,
    upper: true,
};
const PAIRS: usize = SAMPLES * (SAMPLES - 1) / 2;

/// The number of jobs that [`jobs`] makes. A *job* computes one layer's tile, which fills one row of a stack.
const JOBS: usize = 3;

/// The factors that products and squared distances are multiplied by, to bring them below 2^15: the limit of a
/// stack for products.
const PRODUCT_GAIN: f64 = 1.0 / (1 << 25) as f64;
const DISTANCE_GAIN: f64 = 1.0 / (1 << 27) as f64;

/// Fails if a GPU disagrees with the CPU on a corner of `layer`. Once a GPU has passed at a precision, it is not
/// checked at that one again.
pub fn spot_check(gpu: &Cuda, layer: &Layer) -> Result<()> {
    static PASSED: Mutex<Vec<(usize, Precision)>> = Mutex::new(Vec::new());
    let passed = || PASSED.lock().unwrap_or_else(PoisonError::into_inner);

    let gpu_and_precision = (gpu.info().ordinal, gpu.precision());
    if !passed().contains(&gpu_and_precision) {
        compare_with_cpu(gpu, layer)?;
        passed().push(gpu_and_precision);
    }
    Ok(())
}

fn compare_with_cpu(gpu: &dyn Backend, layer: &Layer) -> Result<()> {
    let corner = small_layer(layer)?;
    let on_gpu = run_operations(gpu, &corner)?;
    // With a budget of 0 bytes, the CPU runs one task at a time.
    let scratch = 0;
    let on_cpu = run_operations(&Cpu::new(gpu.precision(), scratch), &corner)?;

    let tolerance = match gpu.precision() {
        Precision::F64 => 1e-10,
        Precision::F16 => 1e-3,
        _ => 1e-4,
    };
    for (actual, expected) in on_gpu.iter().zip(&on_cpu) {
        if !agree(&actual.values, &expected.values, tolerance) {
            return Err(Error::device(format!(
                "it disagrees with the CPU on the {} of a small tile, so nothing was computed; run `repsim parity`, or use ⟦device cpu⟧",
                actual.name
            )));
        }
    }
    Ok(())
}

/// The `tolerance` is relative to the largest expected value. A NaN agrees with nothing.
fn agree(actual: &[f64], expected: &[f64], tolerance: f64) -> bool {
    let largest = expected
        .iter()
        .fold(0.0, |largest, value| value.abs().max(largest));
    let is_close = |(actual, expected): (&f64, &f64)| (actual - expected).abs() <= tolerance * largest;
    actual.len() == expected.len() && actual.iter().zip(expected).all(is_close)
}

/// The layer's first rows and columns. Noise stands in where it has too few, where a value is huge or not finite, and
/// for all of a layer that lies on a GPU.
fn small_layer(layer: &Layer) -> Result<Layer<'static>> {
    let features = layer.features().clamp(MIN_FEATURES, MAX_FEATURES);
    let mut draw = draws(0, 0);
    // From −1 to 1, in steps of 0.001.
    let noise = || draw(2001) as f64 / 1000.0 - 1.0;
    let mut values = Array2::from_shape_simple_fn((SAMPLES, features), noise);

    if layer.device_address().is_none() {
        for sample in 0..layer.samples().min(SAMPLES) {
            let stored_row = layer.read_f64(sample..sample + 1)?;
            for (value, stored) in values.row_mut(sample).iter_mut().zip(stored_row) {
                // This is false for NaN too.
                let is_moderate = stored.abs() < 1e300;
                if is_moderate {
                    *value = stored;
                }
            }
        }
    }

    // One value is changed, since a constant layer would give nothing to compare.
    values[(SAMPLES - 1, 0)] += 1.0;
    Ok(Layer::new(values))
}

/// What one operation gave.
struct Outcome {
    /// The operation's name in an error message.
    name: &'static str,
    values: Vec<f64>,
}

/// Runs each kind of operation once.
fn run_operations(backend: &dyn Backend, layer: &Layer) -> Result<Vec<Outcome>> {
    let Some(Ok(survey)) = backend.survey(&[layer], RowNorm::None)?.pop() else {
        return Err(Error::device("it finds a flaw in sound data"));
    };
    // With a recipe of its own, the copy counts as another operand, and does not share the first one's product.
    let recipe = survey.recipe(RowNorm::None);
    let recipe_of_copy = survey.recipe(RowNorm::None);
    let operand = Operand {
        layer,
        recipe: &recipe,
    };
    let copy = Operand {
        layer,
        recipe: &recipe_of_copy,
    };
    let jobs = jobs(operand, copy);

    let mut trial = Trial {
        backend,
        outcomes: Vec::new(),
    };
    trial.record("norms", survey.squared_norms);

    // Both kinds of stack are tried, since a GPU batches the products of one kind and not those of the other.
    let mut for_products = backend.stack(JOBS, PAIRS, Purpose::Products)?;
    trial.run_sums(&jobs, &mut for_products)?;
    trial.run_centred_products(operand, copy, &mut for_products)?;
    let mut for_ranks = backend.stack(JOBS, PAIRS, Purpose::Wide { edge: SAMPLES })?;
    trial.run_wide_tiles(&jobs, &mut for_ranks)?;

    // The operations below go by the order of values. The two back ends may round close distances into different
    // orders, so the stack is overwritten with whole numbers that are the same on both.
    upload_whole_numbers(backend, &mut for_ranks)?;
    trial.run_neighbours(&for_ranks)?;
    trial.run_digits(&for_ranks)?;
    trial.run_shuffle_and_rank(&for_ranks)?;
    trial.run_kernel(&mut for_ranks)?;
    Ok(trial.outcomes)
}

/// An operand's products and its squared distances, and then the products of its copy.
fn jobs<'a>(operand: Operand<'a>, copy: Operand<'a>) -> [Job<'a>; JOBS] {
    let product = Epilogue::Product { gain: PRODUCT_GAIN };
    let distance = Epilogue::Distance {
        close: 0.01,
        curve: Curve::Squared {
            offset: 0.0,
            gain: DISTANCE_GAIN,
        },
    };
    let job = |operand, epilogue| Job {
        may_use_tensor_cores: true,
        ..Job::new(operand, operand, epilogue)
    };
    [job(operand, product), job(operand, distance), job(copy, product)]
}

fn upload_whole_numbers(backend: &dyn Backend, stack: &mut Stack) -> Result<()> {
    let precision = backend.precision();
    backend.upload(stack, 0..JOBS, 0..PAIRS, &|row, bytes| {
        let mut draw = draws(row as u64, 0);
        for value in bytes.chunks_exact_mut(precision.wide_bytes()) {
            precision.encode_wide(draw(500) as f64, value);
        }
        Ok(())
    })
}

/// Runs operations on one back end, and records their outcomes.
struct Trial<'a> {
    backend: &'a dyn Backend,
    outcomes: Vec<Outcome>,
}

impl Trial<'_> {
    fn record(&mut self, name: &'static str, values: Vec<f64>) {
        self.outcomes.push(Outcome { name, values });
    }

    fn record_row(&mut self, name: &'static str, stack: &Stack, row: usize) -> Result<()> {
        let values = self.backend.download_f64(stack, row, PAIRS)?;
        self.record(name, values);
        Ok(())
    }

    fn record_sums(&mut self, name: &'static str, stack: &Stack, slots: Slots) -> Result<()> {
        let with_totals = false;
        let sums = self.backend.accumulate(stack, 0..PAIRS, slots, with_totals)?;
        self.record(name, sums.products);
        Ok(())
    }

    fn run_sums(&mut self, jobs: &[Job], stack: &mut Stack) -> Result<()> {
        self.backend.fill(jobs, &TILE, stack, 0)?;
        self.record_sums("sums", stack, Slots::Triangle(JOBS))?;
        self.record_sums(
            "sums against a layer",
            stack,
            Slots::Against { rows: 2, columns: 1 },
        )
    }

    /// At f32, these products go to the tensor cores.
    fn run_centred_products<'a>(
        &mut self,
        operand: Operand<'a>,
        copy: Operand<'a>,
        stack: &mut Stack,
    ) -> Result<()> {
        let centred = Epilogue::Centred {
            offsets: &[0.0; SAMPLES],
            gain: PRODUCT_GAIN,
        };
        let jobs = [Job::new(operand, operand, centred), Job::new(copy, copy, centred)];
        self.backend.fill(&jobs, &TILE, stack, 0)?;
        let row_of_copy = 1;
        self.record_row("centred products", stack, row_of_copy)
    }

    /// Fills a stack for ranks, whose values are not rounded to f16, and reads back the first two [`jobs`].
    fn run_wide_tiles(&mut self, jobs: &[Job], stack: &mut Stack) -> Result<()> {
        self.backend.fill(jobs, &TILE, stack, 0)?;
        let products_row = 0;
        let distances_row = 1;
        self.record_row("products", stack, products_row)?;
        self.record_row("distances", stack, distances_row)
    }

    fn run_neighbours(&mut self, stack: &Stack) -> Result<()> {
        let stacked = StackedTile {
            stack,
            start: 0,
            tile: &TILE,
        };
        let mut nearest = vec![Near::NONE; JOBS * SAMPLES];
        let k = 1;
        self.backend.order().nearest(&stacked, k, &mut nearest)?;
        self.record(
            "neighbours",
            nearest.iter().map(|near| near.sample as f64).collect(),
        );
        Ok(())
    }

    /// The first pass of a radix select: a histogram of each value's highest bits.
    fn run_digits(&mut self, stack: &Stack) -> Result<()> {
        let top_digit_shift = 8 * self.backend.precision().wide_bytes() as u32 - DIGIT_BITS;
        let row = 0;
        let leading_bits = 0;
        let mut counts = vec![0; 1 << DIGIT_BITS];
        self.backend.order().count_digits(
            stack,
            row,
            0..PAIRS,
            leading_bits,
            top_digit_shift,
            &mut counts,
        )?;
        self.record("digits", counts.into_iter().map(|count| count as f64).collect());
        Ok(())
    }

    fn run_shuffle_and_rank(&mut self, stack: &Stack) -> Result<()> {
        let triangle = FullTriangle {
            stack,
            samples: SAMPLES,
            edge: SAMPLES,
        };
        let permutation = shuffled(0, 0, SAMPLES);
        let last_row = JOBS - 1..JOBS;
        let mut out = self.backend.stack(1, PAIRS, Purpose::Wide { edge: SAMPLES })?;
        self.backend
            .replicates()
            .gather(&triangle, last_row, &[&permutation], &TILE, (&mut out, 0))?;
        self.record_row("shuffle", &out, 0)?;

        let lesser_values_elsewhere = 0;
        self.backend
            .order()
            .rank(&mut out, PAIRS, lesser_values_elsewhere, PAIRS as u64)?;
        self.record_row("ranks", &out, 0)
    }

    fn run_kernel(&mut self, stack: &mut Stack) -> Result<()> {
        let kernel = Kernel {
            radial: RadialFunction::Gaussian(0.002),
            offsets: &[0.0; SAMPLES],
            gain: 1.0,
        };
        let margins = self.backend.kernelise(&[kernel], &TILE, stack, 0)?;
        self.record("kernel", margins);
        Ok(())
    }
}
