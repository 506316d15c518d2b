//! Products in 16-bit integers equal a plain reference. They and the surveys have the same bits on any threads and
//! instructions.

use ndarray::{Array2, ArrayView1, Axis};
use repsim_core::backend::integers::{RUN_FEATURES, RUN_LENGTH};
use repsim_core::backend::{Curve, Epilogue, HostTileOps, Job, LayerOps};
use repsim_core::{Layer, Operand, Precision, Recipe, RowNorm, Tile, probe_weight};
use repsim_cpu::{Cpu, Isa};

const SCRATCH_BYTES: u64 = 1 << 28;

/// Odd and even counts, which end within a run, at its end, or just after it.
const FEATURE_COUNTS: [usize; 9] = [1, 2, 64, 65, 255, 256, 257, 514, 777];

const PRODUCT: Epilogue = Epilogue::Product { gain: 1.0 };

/// Seeded values between −1 and 1.
fn uniform(samples: usize, features: usize) -> Array2<f32> {
    Array2::from_shape_fn((samples, features), |(row, column)| {
        (2.0 * probe_weight(row * features + column) - 1.0) as f32
    })
}

fn on_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    pool.unwrap().install(work)
}

/// A back end for each instruction set that multiplies integers.
fn integer_back_ends() -> Vec<Cpu> {
    let with_isa = |isa| Cpu::new(Precision::F32, SCRATCH_BYTES).with_isa(isa);
    let all = Isa::available().into_iter().map(with_isa);
    let back_ends = Vec::from_iter(all.filter(Cpu::multiplies_integers));
    #[cfg(target_arch = "x86_64")]
    assert_eq!(back_ends.is_empty(), !is_x86_feature_detected!("avx2"));
    back_ends
}

/// Hands `work` the values as they are, in an operand that allows integers.
fn with_operand<R>(values: &Array2<f32>, work: impl FnOnce(Operand) -> R) -> R {
    let recipe = Recipe {
        allows_integers: true,
        ..Recipe::new(RowNorm::None, vec![0.0; values.ncols()], 1.0)
    };
    work(Operand {
        layer: &Layer::new(values.view()),
        recipe: &recipe,
    })
}

fn tile_entries(cpu: &Cpu, values: &Array2<f32>, epilogue: Epilogue, tile: &Tile) -> Vec<f32> {
    let mut entries = vec![f32::NAN; tile.len()];
    with_operand(values, |operand| {
        let job = Job::new(operand, operand, epilogue);
        cpu.fill_in_place(job, tile, bytemuck::cast_slice_mut(&mut entries))
            .unwrap();
    });
    entries
}

/// A run of a row, as integers and the factor that turns them back into its values.
struct RoundedRun {
    integers: Vec<i64>,
    scale: f32,
}

/// Σ `term`(value) in f32, with each two neighbours added first.
fn sum_by_pairs(run: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let sum_of_pair = |pair: &[f32]| pair.iter().map(|&value| term(value)).sum::<f32>();
    run.chunks(2).map(sum_of_pair).sum()
}

fn round_run(run: &[f32]) -> RoundedRun {
    let squared_length = sum_by_pairs(run, |value| value * value);
    if squared_length == 0.0 {
        return RoundedRun {
            integers: vec![0; run.len()],
            scale: 0.0,
        };
    }
    let peak = run.iter().map(|value| value.abs()).fold(0.0, f32::max);
    let factor = (RUN_LENGTH / squared_length.sqrt()).min(f32::from(i16::MAX) / peak);
    let rounded = |value: f32| (value * factor).round_ties_even();
    let error_along_run = sum_by_pairs(run, |value| (value * factor - rounded(value)) * rounded(value));
    RoundedRun {
        integers: run.iter().map(|&value| rounded(value) as i64).collect(),
        scale: (1.0 + error_along_run / (squared_length * factor * factor)) / factor,
    }
}

fn round_rows(values: &Array2<f32>) -> Vec<Vec<RoundedRun>> {
    let round_row = |row: ArrayView1<f32>| row.to_vec().chunks(RUN_FEATURES).map(round_run).collect();
    values.outer_iter().map(round_row).collect()
}

/// The product of two rounded rows. Its sums are in 64 bits, so they cannot overflow.
fn reference_product(left: &[RoundedRun], right: &[RoundedRun]) -> f32 {
    let mut product = 0.0;
    for (left, right) in left.iter().zip(right) {
        let sum: i64 = left
            .integers
            .iter()
            .zip(&right.integers)
            .map(|(a, b)| a * b)
            .sum();
        product += sum as f32 * (left.scale * right.scale);
    }
    product
}

/// Asserts that a whole tile, an upper one and one off the diagonal all equal the reference.
fn assert_tiles_equal_the_reference(values: &Array2<f32>) {
    let (samples, features) = values.dim();
    let rows = round_rows(values);
    let whole = Tile::full(0..samples, 0..samples);
    let upper = Tile {
        upper: true,
        ..whole.clone()
    };
    for tile in [whole, upper, Tile::full(3..samples - 1, 5..samples)] {
        let expected = Vec::from_iter(tile.pairs().map(|(i, j)| reference_product(&rows[i], &rows[j])));
        for cpu in integer_back_ends() {
            for threads in [1, 3] {
                let products = on_threads(threads, || tile_entries(&cpu, values, PRODUCT, &tile));
                assert!(
                    products == expected,
                    "{features} features, {tile:?}, {cpu:?}, {threads} threads"
                );
            }
        }
    }
}

#[test]
fn integer_products_equal_the_reference_with_any_number_of_features() {
    for features in FEATURE_COUNTS {
        assert_tiles_equal_the_reference(&uniform(117, features));
    }
}

#[test]
fn the_longest_runs_do_not_overflow() {
    // A row has this many values of one size in each run, and zeros after them. With one or two, the integers are at
    // the limit of 16 bits. With 253, every value rounds up, and with 256 all features add to the sum.
    let counts = [0, 1, 2, 3, 4, 100, 253, 254, 255, 256];
    let sizes = [16_383.0, -16_383.0, 1e-3, -0.7];
    let shape = (counts.len() * sizes.len(), 2 * RUN_FEATURES);
    let values = Array2::from_shape_fn(shape, |(row, column)| {
        let is_filled = column % RUN_FEATURES < counts[row / sizes.len()];
        if is_filled { sizes[row % sizes.len()] } else { 0.0 }
    });
    assert_tiles_equal_the_reference(&values);

    let squared_length = |run: &RoundedRun| run.integers.iter().map(|value| value * value).sum::<i64>();
    let longest = round_rows(&values).iter().flatten().map(squared_length).max();
    assert!(longest.unwrap() > i64::from(i32::MAX) / 100 * 98);
}

#[test]
fn a_gram_matrix_in_integers_equals_the_reference_also_over_many_runs() {
    for features in [65, 777, 9001] {
        let values = uniform(37, features);
        let rows = round_rows(&values);
        for cpu in integer_back_ends() {
            let gram = with_operand(&values, |operand| cpu.gram(operand, 0..37).unwrap());
            for (i, j) in Tile::full(0..37, 0..37).pairs() {
                // A Gram matrix adds some of its runs in f64, where the reference has f32.
                let tolerance = 4e-7 * f64::from(reference_product(&rows[i], &rows[i]));
                let error = gram[i * 37 + j] - f64::from(reference_product(&rows[i], &rows[j]));
                assert!(
                    error.abs() < tolerance,
                    "{features} features, ({i}, {j}): {error}"
                );
            }
        }
    }
}

#[test]
fn equal_rows_are_at_distance_zero_and_tie_from_any_third() {
    const PERIOD: usize = 19;
    const SAMPLES: usize = 70;

    let squared_distance = Epilogue::Distance {
        close: 0.01,
        curve: Curve::Squared {
            offset: 0.0,
            gain: 1.0,
        },
    };
    let tile = Tile::full(0..SAMPLES, 0..SAMPLES);
    let originals = Vec::from_iter((0..SAMPLES).map(|row| row % PERIOD));
    for features in FEATURE_COUNTS {
        let values = uniform(PERIOD, features).select(Axis(0), &originals);
        let on_back_end = |cpu| tile_entries(&cpu, &values, squared_distance, &tile);
        let results = Vec::from_iter(integer_back_ends().into_iter().map(on_back_end));
        for squares in &results {
            assert!(*squares == results[0], "{features} features");
            for ((i, j), &square) in tile.pairs().zip(squares) {
                assert_eq!(
                    square == 0.0,
                    originals[i] == originals[j],
                    "{features}: ({i}, {j})"
                );
                assert_eq!(square, squares[originals[j] * SAMPLES + originals[i]]);
            }
        }
    }
}

#[test]
fn a_survey_of_several_segments_has_the_same_bits_on_any_threads() {
    // A segment has about 65,536 values. The narrow layer has more segments than a wide one may.
    for (samples, features) in [(30_001, 21), (150, 3001)] {
        let values = uniform(samples, features).mapv(|value| f64::from(value).exp());
        let layer = Layer::new(values.view());
        for norm in [RowNorm::None, RowNorm::Unit, RowNorm::CentredUnit] {
            let survey_on = |threads, scratch_bytes| {
                let cpu = Cpu::new(Precision::F32, scratch_bytes);
                let mut surveys = on_threads(threads, || cpu.survey(&[&layer], norm).unwrap());
                surveys.remove(0).unwrap()
            };
            let expected = survey_on(1, SCRATCH_BYTES);
            for (threads, scratch_bytes) in [(2, SCRATCH_BYTES), (5, SCRATCH_BYTES), (5, 0)] {
                let survey = survey_on(threads, scratch_bytes);
                assert!(
                    survey == expected,
                    "{features} features, {norm:?}, {threads} threads"
                );
            }

            if norm == RowNorm::None {
                let means = values.mean_axis(Axis(0)).unwrap();
                for (surveyed_mean, mean) in expected.centred_recipe().shift.iter().zip(means) {
                    assert!((surveyed_mean - mean).abs() < 1e-12);
                }
            }
        }
    }
}
