//! Filling stacks with tiles, and applying kernel functions to them.

use repsim_core::backend::*;
use repsim_core::{Dtype, RowNorm, Tile};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

use crate::coverage::{FILL, KERNELISE, KEYS};
use crate::fixtures::*;

/// Eight layers of various widths, types and norms, in each of which the rows 5 and 60 are equal.
fn layers_with_twins(samples: usize) -> Vec<Prepared> {
    let mut layers = Vec::new();
    for (index, width) in [1, 33, 33, 37, 70, 33, 129, 33].into_iter().enumerate() {
        let mut values = noise(index as u64, samples, width);
        let twin = values.row(5).to_owned();
        values.row_mut(60).assign(&twin);
        let dtype = DTYPES[index % DTYPES.len()];
        layers.push(Prepared::new(layer(&values, dtype), NORMS[index % NORMS.len()]));
    }
    layers
}

fn positive_noise(seed: u64, len: usize, scale: f64) -> Vec<f64> {
    noise(seed, 1, len)
        .iter()
        .map(|value| value.abs() * scale)
        .collect()
}

fn allow_split(job: Job) -> Job {
    Job {
        may_use_tensor_cores: true,
        ..job
    }
}

#[track_caller]
fn assert_tiles_close(cuda: &Cuda, cpu: &Cpu, jobs: &[Job], tile: &Tile, purpose: Purpose) {
    let on_gpu = filled(cuda, jobs, tile, purpose);
    let on_cpu = filled(cpu, jobs, tile, purpose);
    for (got, expected) in on_gpu.iter().zip(&on_cpu) {
        assert_close(got, expected, stack_tolerance(cuda, purpose));
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn tiles_agree() {
    let samples = 83;
    let unit = 2f64.powi(-28);
    let offsets = positive_noise(20, samples, 1e7);
    let rates = positive_noise(21, samples, unit);
    let left = positive_noise(22, samples, 1.0);
    let right = positive_noise(23, samples, 1.0);

    let distance = |curve| Epilogue::Distance {
        close: 1.0 / 16.0,
        curve,
    };
    let gaussian = |form| distance(Curve::Gaussian { rates: &rates, form });
    let product = Epilogue::Product { gain: unit };
    let centred = Epilogue::Centred {
        offsets: &offsets,
        gain: unit,
    };
    let squared = distance(Curve::Squared {
        offset: 1e8,
        gain: unit,
    });
    let root = distance(Curve::Root {
        offset: 1e4,
        gain: 1e-4,
    });
    let roots = [&left, &right].map(|exponents| Vec::from_iter(exponents.iter().map(|a| (a / 2.0).exp())));
    let exponential = distance(Curve::Exponential {
        left: &left,
        right: &right,
        roots: [&roots[0], &roots[1]],
        gain: unit,
    });

    let layers = layers_with_twins(samples);
    let jobs = [
        layers[0].job(product),
        layers[1].job(centred),
        layers[2].job(squared),
        layers[3].job(root),
        layers[4].job(gaussian(GaussianForm::Kernel)),
        layers[5].job(gaussian(GaussianForm::DistanceSquared)),
        layers[6].job(gaussian(GaussianForm::Distance)),
        layers[7].job(exponential),
        Job::new(layers[1].operand(), layers[2].operand(), root),
        allow_split(layers[0].job(squared)),
        allow_split(layers[1].job(root)),
        allow_split(layers[2].job(gaussian(GaussianForm::Kernel))),
    ];
    let wide = Prepared::new(layer(&noise(30, 11, 4203), Dtype::F32), RowNorm::None);
    let tall = Prepared::new(layer(&noise(31, 1100, 3), Dtype::F16), RowNorm::None);

    run_on_each(FILL, |cuda, cpu| {
        let check = |jobs: &[Job], tile: Tile, purpose| assert_tiles_close(cuda, cpu, jobs, &tile, purpose);
        check(&jobs, upper_tile(0..83, 0..83), Purpose::Products);
        check(&jobs, upper_tile(2..9, 2..80), Purpose::Wide { edge: 78 });
        check(&jobs, Tile::full(3..70, 59..83), Purpose::Output);
        check(&jobs, Tile::full(82..83, 7..8), Purpose::Output);

        // Several chunks of features.
        check(
            &[wide.job(product), wide.job(squared)],
            Tile::full(0..11, 1..10),
            Purpose::Output,
        );
        check(
            &[allow_split(wide.job(squared))],
            Tile::full(0..11, 1..10),
            Purpose::Output,
        );
        check(&[wide.job(centred)], upper_tile(0..11, 0..11), Purpose::Products);

        // More columns than one warp finishes.
        check(&[tall.job(root)], upper_tile(1..4, 1..1100), Purpose::Output);
    });
}

/// Small whole numbers have exact products, so a key must have the same bits as on the CPU.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn keys_are_equal() {
    let prepared = Prepared::plain(layer(&(noise(0, 70, 5).round() * 2048.0), Dtype::F32));
    let marks = Vec::from_iter((0..70).map(|sample| sample % 9 == 0));
    let job = prepared.job(Epilogue::Distance {
        close: 0.01,
        curve: Curve::Key,
    });
    let marked_job = Job {
        repeated: [&marks; 2],
        ..job
    };
    let jobs = [job, marked_job];
    let tile = upper_tile(0..70, 0..70);
    run_on_each(KEYS, |cuda, cpu| {
        assert_eq!(
            filled(cuda, &jobs, &tile, Purpose::Output),
            filled(cpu, &jobs, &tile, Purpose::Output)
        );
    });
}

/// A stack's row that is first filled with a background, and then with `tile` from column `start`.
fn tile_on_background(
    backend: &impl Backend,
    prepared: &Prepared,
    tile: &Tile,
    start: usize,
    purpose: Purpose,
) -> Vec<f64> {
    let background = Tile::full(0..10, 0..150);
    let jobs = |gain| [prepared.job(Epilogue::Product { gain })];
    let mut stack = backend.stack(1, background.len(), purpose).unwrap();
    backend.fill(&jobs(1.0), &background, &mut stack, 0).unwrap();
    backend.fill(&jobs(-2.0), tile, &mut stack, start).unwrap();
    download(backend, &stack, 0, 0..background.len())
}

/// The epilogue stores 16 bytes at a time, from wherever a row starts.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_tile_leaves_the_columns_beside_it_alone() {
    let prepared = Prepared::plain(layer(&noise(0, 150, 5).round(), Dtype::F32));
    let tiles = [
        upper_tile(0..9, 0..140),
        Tile::full(0..3, 0..128),
        Tile::full(4..5, 7..9),
    ];
    run_on_each("epilogue_product", |cuda, cpu| {
        for purpose in [Purpose::Products, Purpose::Output] {
            for tile in &tiles {
                for start in 0..9 {
                    assert_eq!(
                        tile_on_background(cuda, &prepared, tile, start, purpose),
                        tile_on_background(cpu, &prepared, tile, start, purpose)
                    );
                }
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_batch_position_gives_its_bits_whichever_other_jobs_are_there() {
    let layers = [0, 1, 2, 3, 4].map(|seed| Prepared::plain(layer(&noise(seed, 50, 90), Dtype::F32)));
    let job = |place: usize| Job {
        batch_position: BatchPosition {
            group: 0,
            place,
            size: 5,
        },
        ..layers[place].job(Epilogue::Product { gain: 1.0 })
    };
    let tile = Tile::full(0..20, 20..50);
    run_on_each("epilogue_product", |cuda, _| {
        let last_row = |places: &[usize]| {
            let jobs = Vec::from_iter(places.iter().map(|&place| job(place)));
            let mut stack = cuda
                .stack(jobs.len(), tile.len(), Purpose::Wide { edge: 32 })
                .unwrap();
            cuda.fill(&jobs, &tile, &mut stack, 0).unwrap();
            download(cuda, &stack, jobs.len() - 1, 0..tile.len())
        };
        assert_eq!(last_row(&[3]), last_row(&[0, 1, 2, 3]));
        assert_eq!(last_row(&[1, 3]), last_row(&[3, 3]));
    });
}

/// The places of two stacks in one call.
const NARROW_STACK: usize = 0;
const WIDE_STACK: usize = 1;

/// Each placement's tile, from one call that fills a narrow stack and a wide one.
fn filled_together(backend: &impl Backend, placements: &[Placement], tile: &Tile) -> Vec<Vec<f64>> {
    let columns = 3..3 + tile.len();
    let mut stacks = [Purpose::Products, Purpose::Wide { edge: 50 }]
        .map(|purpose| backend.stack(2, columns.end, purpose).unwrap());
    backend
        .fill_all(placements, tile, &mut stacks.each_mut(), columns.start)
        .unwrap();
    placements
        .iter()
        .map(|placement| download(backend, &stacks[placement.stack], placement.row, columns.clone()))
        .collect()
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn jobs_that_share_a_product_fill_stacks_of_either_kind() {
    let [shared, other] =
        [0, 1].map(|seed| Prepared::new(layer(&noise(seed, 90, 9), Dtype::F32), RowNorm::None));
    let distance = Epilogue::Distance {
        close: 0.01,
        curve: Curve::Root {
            offset: 1e4,
            gain: 1e-3,
        },
    };
    let product = Epilogue::Product { gain: 1e-7 };
    let placements = [
        Placement {
            job: shared.job(distance),
            stack: NARROW_STACK,
            row: 1,
        },
        Placement {
            job: shared.job(product),
            stack: WIDE_STACK,
            row: 0,
        },
        Placement {
            job: other.job(product),
            stack: NARROW_STACK,
            row: 0,
        },
    ];

    run_on_each("epilogue_product epilogue_root", |cuda, cpu| {
        for tile in &tiles_of_90_samples()[..2] {
            let on_gpu = filled_together(cuda, &placements, tile);
            let on_cpu = filled_together(cpu, &placements, tile);
            for (index, placement) in placements.iter().enumerate() {
                let purpose = if placement.stack == NARROW_STACK {
                    Purpose::Products
                } else {
                    Purpose::Output
                };
                let alone = filled(cpu, &[placement.job], tile, purpose).remove(0);
                assert_close(&on_cpu[index], &alone, 0.0);
                assert_close(&on_gpu[index], &on_cpu[index], stack_tolerance(cuda, purpose));
            }
        }
    });
}

/// The sums of a tile's rows, and then of its columns.
fn margins_of(tile: &Tile, values: &[f64]) -> Vec<f64> {
    let mut margins = vec![0.0; tile.rows.len() + tile.cols.len()];
    for ((i, j), value) in tile.pairs().zip(values) {
        margins[i - tile.rows.start] += value;
        margins[tile.rows.len() + j - tile.cols.start] += value;
    }
    margins
}

/// The values of two kernels on a tile, end to end. Their margins are checked against those values.
fn kernelised(backend: &impl Backend, tile: &Tile) -> Vec<f64> {
    let offsets = Vec::from_iter(noise(1, 1, 90) * 0.1);
    let kernels = [RadialFunction::Root, RadialFunction::Gaussian(0.7)].map(|radial| Kernel {
        radial,
        offsets: &offsets,
        gain: 64.0,
    });
    let columns = 5..5 + tile.len();
    let mut stack = upload(backend, &noise(2, 2, columns.end).pow2(), 0);
    let margins = backend
        .kernelise(&kernels, tile, &mut stack, columns.start)
        .unwrap();

    let values = [0, 1].map(|row| download(backend, &stack, row, columns.clone()));
    let margins_by_row = margins.chunks(tile.rows.len() + tile.cols.len());
    for (values, margins) in values.iter().zip(margins_by_row) {
        assert_close(margins, &margins_of(tile, values), 1e-13);
    }
    values.concat()
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn kernels_and_their_margins_agree() {
    run_on_each(KERNELISE, |cuda, cpu| {
        for tile in &tiles_of_90_samples() {
            assert_close(
                &kernelised(cuda, tile),
                &kernelised(cpu, tile),
                narrow_tolerance(cuda),
            );
        }
    });
}
