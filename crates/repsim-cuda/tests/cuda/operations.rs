//! Each operation of the contract agrees with the CPU's.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array2, s};
use repsim_core::backend::*;
use repsim_core::{Dtype, Error, Flaw, Precision, RowNorm, Slots, Tile, Undefined};
use repsim_cuda::inspect::SIGNATURES;

use crate::fixtures::*;
use crate::selection::{DIGITS, GATHER, KERNELISE, NEAREST};

// The kernels that each test below must launch, in every variant.
const SURVEY: &str = "survey_rows survey_medians survey_strips survey_columns survey_scale survey_dots";
const FILL: &str = "prepare epilogue_product epilogue_centred epilogue_squared epilogue_root epilogue_gaussian \
    epilogue_gaussian_squared epilogue_gaussian_root epilogue_exponential";
const PICK: &str = "pick_rows";
const KEYS: &str = "epilogue_key";
const RANK: &str = "sort_count sort_scan sort_scatter rank_values";
const ACCUMULATE: &str = "pack sum_runs fold_products fold";
const NUCLEAR: &str = "add_chunk dot polar_scale polar_polynomial";
const WEIGHTED: &str = "expand weigh_margins";
const BINS: &str = "tally reweigh";
/// Only the f32 variant launches these.
const SPLIT: &str = "prepare_split pack_split polar_split";
pub const COPY: &str = "copy_out";

#[test]
fn every_kernel_is_run_by_some_test() {
    let run = [
        SURVEY, PICK, FILL, KEYS, RANK, ACCUMULATE, NUCLEAR, WEIGHTED, BINS, SPLIT, COPY, KERNELISE, DIGITS,
        NEAREST, GATHER,
    ]
    .join(" ");
    for (name, _) in SIGNATURES {
        assert!(run.split(' ').any(|kernel| kernel == *name), "{name}");
    }
    let written: usize = repsim_kernels::FILES
        .iter()
        .map(|(_, text)| text.matches("\nKERNEL").count() + text.matches("\nEPILOGUE(").count())
        .sum();
    assert_eq!(written, SIGNATURES.len());
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn surveys_agree() {
    let shapes = [
        (1, 5),
        (2, 3),
        (67, 33),
        (131, 300),
        (30, 1),
        (5, 4100),
        (1500, 3),
        (100, 1100),
    ];
    let mut layers: Vec<_> = (shapes.iter().zip(DTYPES.iter().cycle()).zip(0..))
        .map(|((&(rows, cols), &dtype), seed)| layer(&(noise(seed, rows, cols) + 0.5), dtype))
        .collect();
    layers.extend([1e-290, 1e290].map(|scale| layer(&(noise(9, 70, 9) * scale), Dtype::F64)));
    // The largest peak is in turn in the first warp's columns and in the last's.
    layers.extend([0, 255].map(|col| {
        let mut values = noise(10, 9, 256);
        values[[4, col]] = 1e4;
        layer(&values, Dtype::F32)
    }));
    let layers: Vec<_> = layers.iter().collect();
    on_each(SURVEY, |cuda, cpu| {
        for norm in NORMS {
            for pair in cuda
                .survey(&layers, norm)
                .unwrap()
                .into_iter()
                .zip(cpu.survey(&layers, norm).unwrap())
            {
                let (Ok(got), Ok(expected)) = &pair else {
                    assert_eq!(pair.0, pair.1);
                    continue;
                };
                assert_close(
                    &got.shift,
                    &expected.shift,
                    if norm == RowNorm::None { 0.0 } else { 1e-13 },
                );
                assert_close(&got.peaks, &expected.peaks, 1e-13);
                assert_eq!(got.scale, expected.scale);
                assert_close(&got.mean, &expected.mean, 1e-12);
                assert_close(&got.norms, &expected.norms, 1e-12);
                assert_close(&got.dots, &expected.dots, 1e-12);
                assert_close(&got.probes, &expected.probes, 1e-12);
                assert_close(&got.squares, &expected.squares, 1e-12);
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn the_first_flaw_is_found() {
    let mut values = noise(0, 200, 70);
    values.row_mut(90).fill(0.1);
    values.row_mut(120).fill(0.0);
    values[[150, 69]] = f64::NAN;
    values[[199, 0]] = f64::INFINITY;
    let flaws = [
        (150, Undefined::NonFinite),
        (120, Undefined::ZeroRow),
        (90, Undefined::ConstantRow),
    ];
    on_each("survey_rows", |cuda, _| {
        for (dtype, (norm, (row, reason))) in DTYPES.into_iter().zip(NORMS.into_iter().zip(flaws).cycle()) {
            let found = cuda
                .survey(&[&layer(&values, dtype), &layer(&noise(1, 9, 4), dtype)], norm)
                .unwrap();
            assert_eq!(found[0], Err(Flaw { row, reason }));
            assert!(found[1].is_ok());
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn tiles_agree() {
    let samples = 83;
    let widths = [1, 33, 33, 37, 70, 33, 129, 33];
    let layers: Vec<_> = (0..widths.len())
        .map(|k| {
            let mut values = noise(k as u64, samples, widths[k]);
            let twin = values.row(5).to_owned();
            values.row_mut(60).assign(&twin);
            Prepared::new(layer(&values, DTYPES[k % 4]), NORMS[k % 3])
        })
        .collect();
    let unit = 2f64.powi(-28);
    let by_sample = |seed, scale: f64| {
        (noise(seed, 1, samples).abs() * scale)
            .into_raw_vec_and_offset()
            .0
    };
    let offsets = by_sample(20, 1e7);
    let rates = by_sample(21, unit);
    let left = by_sample(22, 1.0);
    let right = by_sample(23, 1.0);
    let distance = |curve| Epilogue::Distance {
        close: 1.0 / 16.0,
        curve,
    };
    let epilogues = [
        Epilogue::Product { gain: unit },
        Epilogue::Centred {
            offsets: &offsets,
            gain: unit,
        },
        distance(Curve::Squared {
            offset: 1e8,
            gain: unit,
        }),
        distance(Curve::Root {
            offset: 1e4,
            gain: 1e-4,
        }),
        distance(Curve::Gaussian {
            rates: &rates,
            form: GaussianForm::Kernel,
        }),
        distance(Curve::Gaussian {
            rates: &rates,
            form: GaussianForm::DistanceSquared,
        }),
        distance(Curve::Gaussian {
            rates: &rates,
            form: GaussianForm::Distance,
        }),
        distance(Curve::Exponential {
            left: &left,
            right: &right,
            gain: unit,
        }),
    ];
    let mut jobs: Vec<_> = layers
        .iter()
        .zip(epilogues)
        .map(|(layer, epilogue)| layer.job(epilogue))
        .collect();
    jobs.push(Job {
        right: layers[2].operand(),
        ..layers[1].job(epilogues[3])
    });
    jobs.extend(layers.iter().zip(&epilogues[2..5]).map(|(layer, &form)| Job {
        may_split: true,
        ..layer.job(form)
    }));
    let long = Prepared::new(layer(&noise(30, 11, 4203), Dtype::F32), RowNorm::None);
    let many = Prepared::new(layer(&noise(31, 1100, 3), Dtype::F16), RowNorm::None);
    let cases = [
        (
            &jobs[..],
            Tile {
                rows: 0..83,
                cols: 0..83,
                upper: true,
            },
            Purpose::Products,
        ),
        (
            &jobs[..],
            Tile {
                rows: 2..9,
                cols: 2..80,
                upper: true,
            },
            Purpose::Ranks { edge: 78 },
        ),
        (&jobs[..], Tile::full(3..70, 59..83), Purpose::Output),
        (&jobs[..], Tile::full(82..83, 7..8), Purpose::Output),
        (
            &[long.job(epilogues[0]), long.job(epilogues[2])],
            Tile::full(0..11, 1..10),
            Purpose::Output,
        ),
        (
            &[Job {
                may_split: true,
                ..long.job(epilogues[2])
            }],
            Tile::full(0..11, 1..10),
            Purpose::Output,
        ),
        (
            &[long.job(epilogues[1])],
            Tile {
                rows: 0..11,
                cols: 0..11,
                upper: true,
            },
            Purpose::Products,
        ),
        (
            &[many.job(epilogues[3])],
            Tile {
                rows: 1..4,
                cols: 1..1100,
                upper: true,
            },
            Purpose::Output,
        ),
    ];
    on_each(FILL, |cuda, cpu| {
        for (jobs, tile, purpose) in &cases {
            let tolerance = if *purpose == Purpose::Products {
                narrow_tolerance(cuda)
            } else {
                wide_tolerance(cuda)
            };
            for (got, expected) in filled(cuda, jobs, tile, *purpose)
                .iter()
                .zip(filled(cpu, jobs, tile, *purpose))
            {
                assert_close(got, &expected, tolerance);
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn picked_rows_are_equal() {
    let layers = DTYPES.map(|dtype| layer(&noise(1, 30, 20 + dtype.bytes()), dtype));
    let layers = Vec::from_iter(&layers);
    let rows = [29, 0, 7, 7];
    on_each(PICK, |cuda, cpu| {
        let expected = cpu.pick_rows(&layers, &rows).unwrap();
        assert_eq!(
            cuda.pick_rows(&layers, &rows).unwrap(),
            expected,
            "from their sources"
        );
        cuda.survey(&layers, RowNorm::None).unwrap();
        assert_eq!(
            cuda.pick_rows(&layers, &rows).unwrap(),
            expected,
            "from the device"
        );
    });
}

/// Small whole numbers have exact products, so a key must have the CPU's very bits.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn keys_are_equal() {
    let prepared = Prepared::plain(layer(&(noise(0, 70, 5).round() * 2048.0), Dtype::F32));
    let marks = Vec::from_iter((0..70).map(|sample| sample % 9 == 0));
    let job = prepared.job(Epilogue::Distance {
        close: 0.01,
        curve: Curve::Key,
    });
    let jobs = [
        job,
        Job {
            repeated: [&marks; 2],
            ..job
        },
    ];
    let tile = Tile {
        rows: 0..70,
        cols: 0..70,
        upper: true,
    };
    on_each(KEYS, |cuda, cpu| {
        assert_eq!(
            filled(cuda, &jobs, &tile, Purpose::Output),
            filled(cpu, &jobs, &tile, Purpose::Output)
        );
    });
}

/// The epilogue stores 16 bytes at a time, from wherever a row starts.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_tile_leaves_the_columns_beside_it_alone() {
    let prepared = Prepared::plain(layer(&noise(0, 150, 5).round(), Dtype::F32));
    let job = |gain| [prepared.job(Epilogue::Product { gain })];
    let background = Tile::full(0..10, 0..150);
    let tiles = [
        Tile {
            rows: 0..9,
            cols: 0..140,
            upper: true,
        },
        Tile::full(0..3, 0..128),
        Tile::full(4..5, 7..9),
    ];
    fn run<B: Backend>(backend: &B, purpose: Purpose, layers: [(&[Job], &Tile, usize); 2]) -> Vec<f64> {
        let mut stack = backend.stack(1, 1500, purpose).unwrap();
        layers
            .iter()
            .for_each(|(jobs, tile, start)| backend.fill(jobs, tile, &mut stack, *start).unwrap());
        download(backend, &stack, 0, 0..1500)
    }
    on_each("epilogue_product", |cuda, cpu| {
        for purpose in [Purpose::Products, Purpose::Output] {
            for (tile, start) in tiles
                .iter()
                .flat_map(|tile| (0..9).map(move |start| (tile, start)))
            {
                let layers = [(&job(1.0)[..], &background, 0), (&job(-2.0), tile, start)];
                assert_eq!(run(cuda, purpose, layers), run(cpu, purpose, layers));
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn ranks_are_equal() {
    on_each(RANK, |cuda, cpu| {
        // The longest has more segments than the scan has runs. On the cramped GPU, the third takes several windows.
        for (rows, len, below, above) in [
            (3, 1, 0, 0),
            (3, 77, 5, 1 << 33),
            (3, 4099, 0, 0),
            (1, 140_000, 9, 0),
        ] {
            let mut values = noise(len as u64, rows, len).abs();
            values.slice_mut(s![1.., ..]).mapv_inplace(f64::floor);
            values.slice_mut(s![rows.min(2).., ..]).fill(1.5);
            values.slice_mut(s![..1, ..;7]).fill(-0.0);
            values.slice_mut(s![..1, ..;9]).fill(0.0);
            let mut got = upload(cuda, &values, 2);
            let mut expected = upload(cpu, &values, 2);
            let total = below + len as u64 + above;
            let spreads = cuda.rank(&mut got, len, below, total).unwrap();
            assert_eq!(spreads, cpu.rank(&mut expected, len, below, total).unwrap());
            for row in 0..rows {
                assert_close(
                    &download(cuda, &got, row, 0..len),
                    &download(cpu, &expected, row, 0..len),
                    0.0,
                );
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn sums_agree() {
    on_each(ACCUMULATE, |cuda, cpu| {
        for (rows, len, columns) in [
            (1, 1, 0..1),
            (3, 9001, 5..9000),
            (2, 8200, 8..8200),
            (45, 301, 0..301),
            (1030, 3, 1..3),
        ] {
            let values = noise(rows as u64, rows, len) + 0.25;
            let ours = upload(cuda, &values, 0);
            let theirs = upload(cpu, &values, 0);
            let totals = rows != 2;
            let all = cpu
                .accumulate(&theirs, columns.clone(), Slots::Triangle(rows), totals)
                .unwrap();
            let against = [0, rows / 2, rows - 1, rows].map(|first| Slots::Against {
                rows: first,
                columns: rows - first,
            });
            for slots in against.into_iter().chain([Slots::Triangle(rows)]) {
                let expected = Vec::from_iter(
                    slots
                        .pairs()
                        .map(|(a, b)| all.products[repsim_core::pair_index(a, b)]),
                );
                assert_eq!(
                    cpu.accumulate(&theirs, columns.clone(), slots, totals)
                        .unwrap()
                        .products,
                    expected
                );
                let got = cuda.accumulate(&ours, columns.clone(), slots, totals).unwrap();
                assert_close(&got.products, &expected, wide_tolerance(cuda));
                assert_close(&got.totals, &all.totals, wide_tolerance(cuda));
            }
        }
    });
}

/// Each case is a number of layers, a tile, and the column at which that starts.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn sums_over_a_stack_of_products_agree() {
    let layers = Vec::from_iter((0..7).map(|seed| Prepared::plain(layer(&noise(seed, 200, 4), Dtype::F32))));
    let cases = [
        (
            3,
            Tile {
                rows: 0..200,
                cols: 0..200,
                upper: true,
            },
            0,
        ),
        (3, Tile::full(0..64, 0..48), 8),
        (3, Tile::full(0..64, 0..48), 3),
        (300, Tile::full(0..9, 0..190), 0),
        (1200, Tile::full(0..2, 0..5), 0),
    ];
    on_each("fold_products", |cuda, cpu| {
        // A tiny budget would cut the tall stacks into thousands of bands.
        let is_roomy = cuda.available() > 1 << 20;
        for (rows, tile, start) in cases
            .clone()
            .into_iter()
            .filter(|&(rows, ..)| is_roomy || rows < 100)
        {
            let job = |row: usize| {
                layers[row % 7].job(Epilogue::Product {
                    gain: 1.0 + row as f64 / 1000.0,
                })
            };
            let columns = start..start + tile.len();
            let mut ours = cuda.stack(rows, columns.end, Purpose::Products).unwrap();
            cuda.fill(&Vec::from_iter((0..rows).map(job)), &tile, &mut ours, start)
                .unwrap();
            let stored = (0..rows)
                .flat_map(|row| download(cuda, &ours, row, columns.clone()))
                .collect();
            let theirs = upload(
                cpu,
                &Array2::from_shape_vec((rows, tile.len()), stored).unwrap(),
                0,
            );
            for slots in [
                Slots::Triangle(rows),
                Slots::Against {
                    rows: rows - 2,
                    columns: 2,
                },
            ] {
                let got = cuda.accumulate(&ours, columns.clone(), slots, true).unwrap();
                let expected = cpu.accumulate(&theirs, 0..tile.len(), slots, true).unwrap();
                assert_close(&got.products, &expected.products, wide_tolerance(cuda));
                assert_close(&got.totals, &expected.totals, wide_tolerance(cuda));
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn products_and_their_frobenius_norms_agree() {
    for (samples, widths) in [(131, [1, 70, 67, 90]), (4200, [3, 9, 2, 10])] {
        let layers: Vec<_> = (0..4)
            .map(|k| {
                Prepared::new(
                    layer(&noise(k as u64, samples, widths[k]), DTYPES[k]),
                    NORMS[k % 2],
                )
            })
            .collect();
        let pairs = [(0, 0), (1, 0), (1, 3), (3, 2), (2, 2), (1, 1)]
            .map(|(x, y)| (layers[x].operand(), layers[y].operand()));
        on_each("dot", |cuda, cpu| {
            let expected = cpu.cross(&pairs, CrossNorm::FrobeniusSquared).unwrap();
            let got = cuda.cross(&pairs, CrossNorm::FrobeniusSquared).unwrap();
            (0..pairs.len()).for_each(|k| assert_close(&got[k..=k], &expected[k..=k], wide_tolerance(cuda)));
            for (&(x, y), norm) in pairs.iter().zip(expected) {
                let product = cpu.product(x, y).unwrap();
                assert_close(&[product.iter().map(|entry| entry * entry).sum()], &[norm], 1e-12);
                assert_close(&cuda.product(x, y).unwrap(), &product, wide_tolerance(cuda));
            }
        });
    }
}

/// The sum of singular values, by one-sided Jacobi rotations.
fn jacobi(values: &[f64], cols: usize) -> Result<f64, Error> {
    let mut rows: Vec<_> = values.chunks(cols).map(<[f64]>::to_vec).collect();
    let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
    for _ in 0..20 {
        for high in 1..rows.len() {
            let (before, after) = rows.split_at_mut(high);
            let y = &mut after[0];
            for x in before {
                let (sin, cos) = (0.5 * (2.0 * dot(x, y)).atan2(dot(x, x) - dot(y, y))).sin_cos();
                x.iter_mut()
                    .zip(y.iter_mut())
                    .for_each(|(x, y)| (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x));
            }
        }
    }
    Ok(rows.iter().map(|row| dot(row, row).sqrt()).sum())
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn nuclear_norms_converge_by_themselves() {
    let decaying = |seed, width, rank, rate: f64| {
        let spectrum = Array2::from_shape_fn((1, rank), |(_, k)| rate.powi(k as i32));
        (noise(seed, 90, rank) * spectrum).dot(&noise(seed + 1, rank, width))
    };
    let values = [
        noise(0, 90, 41),
        decaying(1, 43, 43, 0.7),
        decaying(3, 70, 5, 0.5),
        noise(5, 90, 1),
        Array2::zeros((90, 44)),
    ];
    let layers = values.map(|values| Prepared::new(layer(&values, Dtype::F64), RowNorm::None));
    let pairs: Vec<_> = (0..5)
        .flat_map(|x| (x..5).map(move |y| (x, y)))
        .map(|(x, y)| (layers[x].operand(), layers[y].operand()))
        .collect();
    on_each(NUCLEAR, |cuda, cpu| {
        let expected = cpu.cross(&pairs, CrossNorm::Nuclear(jacobi)).unwrap();
        let got = cuda
            .cross(
                &pairs,
                CrossNorm::Nuclear(|_, _| Err(Error::failure("no convergence"))),
            )
            .unwrap();
        let tolerance = if cuda.precision() == Precision::F64 {
            1e-7
        } else {
            5e-6
        };
        (0..pairs.len()).for_each(|k| assert_close(&got[k..=k], &expected[k..=k], tolerance));
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_matrix_that_does_not_converge_goes_to_the_exact_function() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let counted = |values: &[f64], cols| {
        CALLS.fetch_add(1, Ordering::Relaxed);
        jacobi(values, cols)
    };
    // Many singular values lie a little below the least that the iteration is built for.
    let mut values = Array2::eye(128) * 1e-9;
    values[[0, 0]] = 1.0;
    let [hard, easy] = [values, Array2::eye(128)].map(|values| Prepared::plain(layer(&values, Dtype::F64)));
    let pairs = [(easy.operand(), easy.operand()), (hard.operand(), easy.operand())];
    let got = roomy(Precision::F64)
        .cross(&pairs, CrossNorm::Nuclear(counted))
        .unwrap();
    assert_eq!(CALLS.load(Ordering::Relaxed), 1);
    assert_close(&got, &[128.0, 1.0 + 127e-9], 1e-13);
}

fn counts(resamples: usize, samples: usize) -> Vec<f32> {
    noise(7, resamples, samples)
        .iter()
        .map(|value| (1.5 * value.abs()).floor() as f32)
        .collect()
}

fn resampled_tiles() -> [Tile; 3] {
    [
        Tile {
            rows: 4..79,
            cols: 4..79,
            upper: true,
        },
        Tile::full(1..70, 70..90),
        Tile::full(89..90, 0..1),
    ]
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn weighted_sums_agree() {
    let layers = [0, 1].map(|seed| Prepared::plain(layer(&noise(seed, 90, 6).abs().round(), Dtype::F32)));
    let jobs = layers
        .each_ref()
        .map(|layer| layer.job(Epilogue::Product { gain: 0.5 }));
    let counts = counts(37, 90);
    let weights = Weights {
        counts: &counts,
        samples: 90,
    };
    fn sums<B: Backend>(backend: &B, jobs: &[Job], tile: &Tile, weights: Weights) -> [Vec<f64>; 3] {
        let mut stack = backend.stack(2, 8 + tile.len(), Purpose::Products).unwrap();
        backend.fill(jobs, tile, &mut stack, 8).unwrap();
        let at = Stacked {
            stack: &stack,
            start: 8,
            tile,
        };
        [
            backend
                .replicates()
                .weighted_sums(&at, Slots::Triangle(2), true, weights)
                .unwrap(),
            backend.replicates().weighted_margins(&at, 1, weights).unwrap(),
            backend
                .accumulate(&stack, at.columns(), Slots::Triangle(2), false)
                .unwrap()
                .products,
        ]
    }
    on_each(WEIGHTED, |cuda, cpu| {
        for tile in &resampled_tiles() {
            for (got, expected) in sums(cuda, &jobs, tile, weights)
                .iter()
                .zip(sums(cpu, &jobs, tile, weights))
            {
                assert_close(got, &expected, wide_tolerance(cuda));
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn tallies_and_reweighed_ranks_agree() {
    const BINS_PER_ROW: usize = 1500;
    fn run<B: Backend>(backend: &B, tile: &Tile) -> (Vec<u64>, Vec<f64>) {
        let stack = upload(backend, &noise(3, 3, 5 + tile.len()).mapv(f64::tanh), 0);
        let at = Stacked {
            stack: &stack,
            start: 5,
            tile,
        };
        let weights = counts(1, 90);
        let mut tally = vec![1; 3 * (BINS_PER_ROW + 1)];
        backend
            .replicates()
            .tally(&at, &weights, BINS_PER_ROW, &mut tally)
            .unwrap();
        let mut out = backend.stack(3, tile.len() + 9, Purpose::Products).unwrap();
        let table = noise(4, 3, BINS_PER_ROW + 1);
        let len = backend
            .replicates()
            .reweigh(&at, &weights, BINS_PER_ROW, table.as_slice().unwrap(), &mut out)
            .unwrap();
        // Pairs of weight 0 may be there or not.
        let rows = (0..if len > 0 { 3 } else { 0 }).flat_map(|row| download(backend, &out, row, 0..len));
        (tally, rows.filter(|&value| value != 0.0).collect())
    }
    on_each(BINS, |cuda, cpu| {
        for tile in &resampled_tiles() {
            let got = run(cuda, tile);
            let expected = run(cpu, tile);
            assert_eq!(got.0, expected.0);
            assert_close(&got.1, &expected.1, narrow_tolerance(cuda));
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn split_products_keep_the_digits_of_rows_far_below_f16() {
    let samples = 300;
    let width = 1100;
    let sizes = Array2::from_shape_fn((samples, 1), |(row, _)| 1e-3f64.powi(row as i32 % 4));
    let layers = [1.0, 1e-8]
        .map(|gain| Prepared::plain(layer(&(noise(1, samples, width) * &sizes * gain), Dtype::F64)));
    let offsets = vec![0.0; samples];
    let tile = Tile {
        rows: 0..samples,
        cols: 0..samples,
        upper: true,
    };
    let jobs = layers.each_ref().map(|layer| {
        layer.job(Epilogue::Centred {
            offsets: &offsets,
            gain: 1.0,
        })
    });
    fn run<B: Backend>(backend: &B, jobs: &[Job], tile: &Tile) -> [Vec<f64>; 3] {
        let mut stack = backend.stack(2, tile.len(), Purpose::Products).unwrap();
        backend.fill(jobs, tile, &mut stack, 0).unwrap();
        let Sums { products, totals } = backend
            .accumulate(&stack, 0..tile.len(), Slots::Triangle(2), true)
            .unwrap();
        [download(backend, &stack, 0, 0..tile.len()), products, totals]
    }
    let expected = run(&cpu(Precision::F64), &jobs, &tile);
    for cuda in [roomy(Precision::F32), cramped(Precision::F32)] {
        let [entries, products, totals] = run(&cuda, &jobs, &tile);
        for ((i, j), (got, expected)) in tile.pairs().zip(entries.iter().zip(&expected[0])) {
            assert!(
                (got - expected).abs() <= 1e-6 * width as f64 * sizes[(i, 0)] * sizes[(j, 0)],
                "{i}, {j}"
            );
        }
        products
            .iter()
            .zip(&expected[1])
            .for_each(|(got, expected)| assert_close(&[*got], &[*expected], 1e-5));
        assert_close(&totals, &expected[2], 1e-4);
        let small = Prepared::plain(layer(&noise(2, 40, 9), Dtype::F32));
        cuda.cross(&[(small.operand(), small.operand())], CrossNorm::Nuclear(jacobi))
            .unwrap();
        assert!(
            cuda.launches()
                .iter()
                .all(|&(name, count)| count > 0 || !SPLIT.split(' ').any(|own| own == name))
        );
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_seat_gives_its_bits_whoever_else_is_there() {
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
    on_each("epilogue_product", |cuda, _| {
        let last = |places: &[usize]| {
            let mut stack = cuda
                .stack(places.len(), tile.len(), Purpose::Ranks { edge: 32 })
                .unwrap();
            cuda.fill(
                &Vec::from_iter(places.iter().map(|&place| job(place))),
                &tile,
                &mut stack,
                0,
            )
            .unwrap();
            download(cuda, &stack, places.len() - 1, 0..tile.len())
        };
        assert_eq!([last(&[3]), last(&[1, 3])], [last(&[0, 1, 2, 3]), last(&[3, 3])]);
    });
}
