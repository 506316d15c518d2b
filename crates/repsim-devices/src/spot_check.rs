//! A GPU must agree with the CPU on one small tile of the first run's data, before a process uses it.

use std::sync::{Mutex, PoisonError};

use ndarray::Array2;
use repsim_core::backend::{
    BackendExt, Curve, DIGIT_BITS, Epilogue, FullTriangle, Job, Kernel, Near, Purpose, RadialFunction, Stack,
    StackOps, Stacked,
};
use repsim_core::{Backend, Error, Layer, Operand, Precision, Result, RowNorm, Slots, Tile, draws, shuffled};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

const SAMPLES: usize = 40;
const FEATURES: usize = 1024;

/// Fails if a GPU disagrees with the CPU. Once it has passed at a precision, it is not checked at that one again.
pub fn spot_check(gpu: &Cuda, sample: &Layer) -> Result<()> {
    static PASSED: Mutex<Vec<(usize, Precision)>> = Mutex::new(Vec::new());
    let passed = || PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    let subject = (gpu.info().ordinal, gpu.precision());
    if !passed().contains(&subject) {
        compare_with_cpu(gpu, sample)?;
        passed().push(subject);
    }
    Ok(())
}

fn compare_with_cpu(backend: &dyn Backend, sample: &Layer) -> Result<()> {
    let layer = corner(sample)?;
    let cpu = Cpu::new(backend.precision(), 0);
    let tolerance = match backend.precision() {
        Precision::F64 => 1e-10,
        Precision::F16 => 1e-3,
        _ => 1e-4,
    };
    for ((what, found), (_, expected)) in results(backend, &layer)?.into_iter().zip(results(&cpu, &layer)?) {
        let largest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
        let agree = |(found, expected): (&f64, &f64)| (found - expected).abs() <= tolerance * largest;
        if found.len() != expected.len() || !found.iter().zip(&expected).all(agree) {
            return Err(Error::device(format!(
                "it disagrees with the CPU on the {what} of a small tile, so nothing was computed; run `repsim parity`, or use ⟦device cpu⟧"
            )));
        }
    }
    Ok(())
}

/// The layer's first rows and columns, with noise where it is too small or not finite.
fn corner(layer: &Layer) -> Result<Layer<'static>> {
    let mut draw = draws(0, 0);
    let mut corner = Array2::from_shape_simple_fn((SAMPLES, layer.features().clamp(8, FEATURES)), || {
        draw(2001) as f64 / 1000.0 - 1.0
    });
    if layer.device_address().is_none() {
        for (sample, mut row) in corner.rows_mut().into_iter().enumerate().take(layer.samples()) {
            let stored = layer.read_f64(sample..sample + 1)?;
            row.iter_mut()
                .zip(stored)
                .filter(|(_, stored)| stored.abs() < 1e300)
                .for_each(|(value, stored)| *value = stored);
        }
    }
    corner[(SAMPLES - 1, 0)] += 1.0;
    Ok(Layer::new(corner))
}

fn results(backend: &dyn Backend, layer: &Layer) -> Result<Vec<(&'static str, Vec<f64>)>> {
    let Some(Ok(survey)) = backend.survey(&[layer], RowNorm::None)?.pop() else {
        return Err(Error::device("it finds a flaw in sound data"));
    };
    let recipes = [(); 2].map(|()| survey.recipe(RowNorm::None));
    let operands = recipes.each_ref().map(|recipe| Operand { layer, recipe });
    let tile = Tile {
        rows: 0..SAMPLES,
        cols: 0..SAMPLES,
        upper: true,
    };
    let curve = Curve::Squared {
        offset: 0.0,
        gain: 0.5f64.powi(27),
    };
    let product = Epilogue::Product {
        gain: 0.5f64.powi(25),
    };
    let distance = Epilogue::Distance { close: 0.01, curve };
    let jobs = [(0, product), (0, distance), (1, product)].map(|(own, epilogue)| Job {
        may_split: true,
        ..Job::new(operands[own], operands[own], epilogue)
    });
    let row = |stack: &Stack, row: usize| backend.download_f64(stack, row, tile.len());
    let mut results = vec![("norms", survey.norms)];

    // A GPU batches the products of one kind of stack, and takes those of the other singly.
    let mut stack = backend.stack(jobs.len(), tile.len(), Purpose::Products)?;
    backend.fill(&jobs, &tile, &mut stack, 0)?;
    results.push((
        "sums",
        backend
            .accumulate(&stack, 0..tile.len(), Slots::Triangle(3), false)?
            .products,
    ));
    let against = Slots::Against { rows: 2, columns: 1 };
    results.push((
        "sums against a layer",
        backend
            .accumulate(&stack, 0..tile.len(), against, false)?
            .products,
    ));
    // At f32, these products go to the tensor cores.
    let centred = Epilogue::Centred {
        offsets: &[0.0; SAMPLES],
        gain: 0.5f64.powi(25),
    };
    backend.fill(
        &operands.map(|own| Job::new(own, own, centred)),
        &tile,
        &mut stack,
        0,
    )?;
    results.push(("centred products", row(&stack, 1)?));
    let mut stack = backend.stack(jobs.len(), tile.len(), Purpose::Ranks { edge: SAMPLES })?;
    backend.fill(&jobs, &tile, &mut stack, 0)?;
    results.extend([("products", row(&stack, 0)?), ("distances", row(&stack, 1)?)]);

    // Rounding may swap close distances, so both go on with the same whole numbers instead.
    let precision = backend.precision();
    backend.upload(&mut stack, 0..jobs.len(), 0..tile.len(), &|row, out| {
        let mut draw = draws(row as u64, 0);
        out.chunks_exact_mut(precision.wide_bytes())
            .for_each(|out| precision.encode_wide(draw(500) as f64, out));
        Ok(())
    })?;
    let mut heaps = vec![Near::NONE; jobs.len() * SAMPLES];
    backend.order().nearest(
        &Stacked {
            stack: &stack,
            start: 0,
            tile: &tile,
        },
        1,
        &mut heaps,
    )?;
    results.push((
        "neighbours",
        heaps.iter().map(|near| near.sample as f64).collect(),
    ));
    let mut counts = vec![0; 1 << DIGIT_BITS];
    let shift = 8 * precision.wide_bytes() as u32 - DIGIT_BITS;
    backend
        .order()
        .count_digits(&stack, 0, 0..tile.len(), 0, shift, &mut counts)?;
    results.push(("digits", counts.into_iter().map(|count| count as f64).collect()));
    let mut out = backend.stack(1, tile.len(), Purpose::Ranks { edge: SAMPLES })?;
    let triangle = FullTriangle {
        stack: &stack,
        samples: SAMPLES,
        edge: SAMPLES,
    };
    backend
        .replicates()
        .gather(&triangle, 2..3, &[&shuffled(0, 0, SAMPLES)], &tile, (&mut out, 0))?;
    results.push(("shuffle", row(&out, 0)?));
    backend.order().rank(&mut out, tile.len(), 0, tile.len() as u64)?;
    results.push(("ranks", row(&out, 0)?));
    let kernel = Kernel {
        radial: RadialFunction::Gaussian(0.002),
        offsets: &[0.0; SAMPLES],
        gain: 1.0,
    };
    results.push(("kernel", backend.kernelise(&[kernel], &tile, &mut stack, 0)?));
    Ok(results)
}
