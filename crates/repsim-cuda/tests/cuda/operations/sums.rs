//! Products of a stack's rows with each other.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::backend::*;
use repsim_core::{Dtype, Precision, Slots, Tile, pair_index};
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

use crate::coverage::{ACCUMULATE, SPLIT};
use crate::fixtures::*;

/// Sums over `columns` of a wide stack of `rows` × `len`, in a triangle of slots and in several rectangles.
fn assert_wide_sums_close(cuda: &Cuda, cpu: &Cpu, rows: usize, len: usize, columns: Range<usize>) {
    let values = noise(rows as u64, rows, len) + 0.25;
    let on_gpu = upload(cuda, &values, 0);
    let on_cpu = upload(cpu, &values, 0);
    // One case goes without totals.
    let wants_totals = rows != 2;
    let triangle = cpu
        .accumulate(&on_cpu, columns.clone(), Slots::Triangle(rows), wants_totals)
        .unwrap();

    let rectangles = [0, rows / 2, rows - 1, rows].map(|left_rows| Slots::Against {
        rows: left_rows,
        columns: rows - left_rows,
    });
    for slots in rectangles.into_iter().chain([Slots::Triangle(rows)]) {
        let expected = Vec::from_iter(slots.pairs().map(|(a, b)| triangle.products[pair_index(a, b)]));
        let cpu_sums = cpu
            .accumulate(&on_cpu, columns.clone(), slots, wants_totals)
            .unwrap();
        assert_eq!(cpu_sums.products, expected);

        let got = cuda
            .accumulate(&on_gpu, columns.clone(), slots, wants_totals)
            .unwrap();
        assert_close(&got.products, &expected, wide_tolerance(cuda));
        assert_close(&got.totals, &triangle.totals, wide_tolerance(cuda));
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn sums_agree() {
    run_on_each(ACCUMULATE, |cuda, cpu| {
        assert_wide_sums_close(cuda, cpu, 1, 1, 0..1);
        assert_wide_sums_close(cuda, cpu, 3, 9001, 5..9000);
        assert_wide_sums_close(cuda, cpu, 2, 8200, 8..8200);
        assert_wide_sums_close(cuda, cpu, 45, 301, 0..301);
        assert_wide_sums_close(cuda, cpu, 1030, 3, 1..3);
    });
}

/// A narrow stack of `rows` rows, which holds `tile` from column `start`.
struct NarrowCase {
    rows: usize,
    tile: Tile,
    start: usize,
}

/// The GPU fills the stack, and the CPU takes its sums over the values that the GPU has stored.
fn assert_narrow_sums_close(cuda: &Cuda, cpu: &Cpu, layers: &[Prepared], case: &NarrowCase) {
    let NarrowCase {
        rows,
        ref tile,
        start,
    } = *case;
    let columns = start..start + tile.len();
    let mut jobs = Vec::new();
    for row in 0..rows {
        let gain = 1.0 + row as f64 / 1000.0;
        jobs.push(layers[row % layers.len()].job(Epilogue::Product { gain }));
    }
    let mut on_gpu = cuda.stack(rows, columns.end, Purpose::Products).unwrap();
    cuda.fill(&jobs, tile, &mut on_gpu, start).unwrap();

    let mut stored = Vec::new();
    for row in 0..rows {
        stored.extend(download(cuda, &on_gpu, row, columns.clone()));
    }
    let on_cpu = upload(
        cpu,
        &Array2::from_shape_vec((rows, tile.len()), stored).unwrap(),
        0,
    );

    let rectangle = Slots::Against {
        rows: rows - 2,
        columns: 2,
    };
    for slots in [Slots::Triangle(rows), rectangle] {
        let got = cuda
            .accumulate(&on_gpu, columns.clone(), slots, WITH_TOTALS)
            .unwrap();
        let expected = cpu
            .accumulate(&on_cpu, 0..tile.len(), slots, WITH_TOTALS)
            .unwrap();
        assert_close(&got.products, &expected.products, wide_tolerance(cuda));
        assert_close(&got.totals, &expected.totals, wide_tolerance(cuda));
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn sums_over_a_stack_of_products_agree() {
    let layers = Vec::from_iter((0..7).map(|seed| Prepared::plain(layer(&noise(seed, 200, 4), Dtype::F32))));
    let cases = [
        NarrowCase {
            rows: 3,
            tile: upper_tile(0..200, 0..200),
            start: 0,
        },
        NarrowCase {
            rows: 3,
            tile: Tile::full(0..64, 0..48),
            start: 8,
        },
        NarrowCase {
            rows: 3,
            tile: Tile::full(0..64, 0..48),
            start: 3,
        },
        NarrowCase {
            rows: 300,
            tile: Tile::full(0..9, 0..190),
            start: 0,
        },
        NarrowCase {
            rows: 1200,
            tile: Tile::full(0..2, 0..5),
            start: 0,
        },
    ];
    run_on_each("fold_products", |cuda, cpu| {
        // A tiny budget would cut the tall stacks into thousands of bands.
        let is_roomy = cuda.available() > 1 << 20;
        for case in &cases {
            if is_roomy || case.rows < 100 {
                assert_narrow_sums_close(cuda, cpu, &layers, case);
            }
        }
    });
}

/// The first job's tile, and the sums over the tiles of both jobs.
fn entries_and_sums(backend: &impl Backend, jobs: &[Job; 2], tile: &Tile) -> (Vec<f64>, Sums) {
    let mut stack = backend.stack(2, tile.len(), Purpose::Products).unwrap();
    backend.fill(jobs, tile, &mut stack, 0).unwrap();
    let sums = backend
        .accumulate(&stack, 0..tile.len(), Slots::Triangle(2), WITH_TOTALS)
        .unwrap();
    (download(backend, &stack, 0, 0..tile.len()), sums)
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn split_products_keep_the_digits_of_rows_far_below_f16() {
    let samples = 300;
    let width = 1100;
    let row_sizes = Array2::from_shape_fn((samples, 1), |(row, _)| 1e-3f64.powi(row as i32 % 4));
    let layers = [1.0, 1e-8].map(|gain| {
        let values = noise(1, samples, width) * &row_sizes * gain;
        Prepared::plain(layer(&values, Dtype::F64))
    });
    let offsets = vec![0.0; samples];
    let centred = Epilogue::Centred {
        offsets: &offsets,
        gain: 1.0,
    };
    let jobs = layers.each_ref().map(|layer| layer.job(centred));
    let tile = upper_tile(0..samples, 0..samples);
    let (expected_entries, expected_sums) = entries_and_sums(&cpu(Precision::F64), &jobs, &tile);

    for cuda in [roomy(Precision::F32), cramped(Precision::F32)] {
        let (entries, sums) = entries_and_sums(&cuda, &jobs, &tile);
        for (index, (i, j)) in tile.pairs().enumerate() {
            let bound = 1e-6 * width as f64 * row_sizes[(i, 0)] * row_sizes[(j, 0)];
            assert!(
                (entries[index] - expected_entries[index]).abs() <= bound,
                "{i}, {j}"
            );
        }
        assert_each_close(&sums.products, &expected_sums.products, 1e-5);
        assert_close(&sums.totals, &expected_sums.totals, 1e-4);

        // A nuclear norm launches the last of the kernels that split.
        let small = Prepared::plain(layer(&noise(2, 40, 9), Dtype::F32));
        let pair = (small.operand(), small.operand());
        cuda.cross(&[pair], CrossNorm::Nuclear(jacobi_nuclear_norm))
            .unwrap();
        assert_launched(&cuda, SPLIT);
    }
}
