//! Ranks, counts of digits, and nearest neighbours.

use ndarray::s;
use repsim_core::Dtype;
use repsim_core::backend::*;
use repsim_cpu::Cpu;
use repsim_cuda::Cuda;

use crate::coverage::{DIGITS, NEAREST, RANK};
use crate::fixtures::*;

/// Rows of `len` values, to be ranked among others that all lie `below` or `above` them.
struct RankCase {
    rows: usize,
    len: usize,
    below: u64,
    above: u64,
}

fn assert_ranks_equal(cuda: &Cuda, cpu: &Cpu, case: &RankCase) {
    let &RankCase {
        rows,
        len,
        below,
        above,
    } = case;
    // The first row has zeros of both signs, the second has many ties, and the third is constant.
    let mut values = noise(len as u64, rows, len).abs();
    values.slice_mut(s![1.., ..]).mapv_inplace(f64::floor);
    values.slice_mut(s![rows.min(2).., ..]).fill(1.5);
    values.slice_mut(s![..1, ..;7]).fill(-0.0);
    values.slice_mut(s![..1, ..;9]).fill(0.0);

    let mut on_gpu = upload(cuda, &values, 2);
    let mut on_cpu = upload(cpu, &values, 2);
    let total = below + len as u64 + above;
    let spreads = cuda.rank(&mut on_gpu, len, below, total).unwrap();
    assert_eq!(spreads, cpu.rank(&mut on_cpu, len, below, total).unwrap());
    for row in 0..rows {
        assert_close(
            &download(cuda, &on_gpu, row, 0..len),
            &download(cpu, &on_cpu, row, 0..len),
            0.0,
        );
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn ranks_are_equal() {
    let cases = [
        RankCase {
            rows: 3,
            len: 1,
            below: 0,
            above: 0,
        },
        RankCase {
            rows: 3,
            len: 77,
            below: 5,
            above: 1 << 33,
        },
        // On the cramped GPU, these ranks are scattered in several windows.
        RankCase {
            rows: 3,
            len: 4099,
            below: 0,
            above: 0,
        },
        // This row has more segments than the scan has runs.
        RankCase {
            rows: 1,
            len: 140_000,
            below: 9,
            above: 0,
        },
    ];
    run_on_each(RANK, |cuda, cpu| {
        for case in &cases {
            assert_ranks_equal(cuda, cpu, case);
        }
    });
}

/// Counts that start at 1, after two passes: over the first digit of all values, and over the second digit of the values
/// whose first is that of 1.0.
fn digit_counts(backend: &impl Backend) -> Vec<u64> {
    // The values fill more than one block of threads, and the tiny ones lie outside a block's window of digits.
    let mut values = 1.0 + 0.01 * noise(3, 2, 70_000).abs();
    values
        .slice_mut(s![.., ..;50])
        .mapv_inplace(|value| value * 1e-30);
    let stack = upload(backend, &values, 0);
    let columns = 3..69_990;

    let wide = backend.precision().wide();
    let first_shift = 8 * wide.bytes() as u32 - DIGIT_BITS;
    let second_shift = first_shift - DIGIT_BITS;
    let bits_of_one = if wide == Dtype::F64 {
        1f64.to_bits()
    } else {
        1f32.to_bits().into()
    };
    let order = backend.order();
    let mut counts = vec![1; 1 << DIGIT_BITS];
    let total_after_first_pass = (counts.len() + columns.len()) as u64;

    order
        .count_digits(&stack, 1, columns.clone(), 0, first_shift, &mut counts)
        .unwrap();
    assert_eq!(counts.iter().sum::<u64>(), total_after_first_pass);

    let leading = bits_of_one >> first_shift;
    order
        .count_digits(&stack, 1, columns, leading, second_shift, &mut counts)
        .unwrap();
    assert!(counts.iter().sum::<u64>() > total_after_first_pass);
    counts
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn digits_are_counted_alike() {
    run_on_each(DIGITS, |cuda, cpu| {
        assert!(digit_counts(cuda) == digit_counts(cpu))
    });
}

/// Each sample's `count` nearest in each of two rows of whole-number distances, in order.
fn sorted_neighbours(backend: &impl Backend, count: usize) -> Vec<Near> {
    let start = 5;
    let mut heaps = vec![Near::NONE; 2 * 90 * count];
    for tile in &tiles_of_90_samples() {
        let distances = (3.0 * noise(4, 2, start + tile.len())).round().abs();
        let stack = upload(backend, &distances, 0);
        let stacked = StackedTile {
            stack: &stack,
            start,
            tile,
        };
        backend.order().nearest(&stacked, count, &mut heaps).unwrap();
    }
    for heap in heaps.chunks_mut(count) {
        heap.sort_by(|a, b| a.partial_cmp(b).unwrap());
    }
    heaps
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn the_nearest_are_the_same_among_ties() {
    run_on_each(NEAREST, |cuda, cpu| {
        assert_eq!(sorted_neighbours(cuda, 3), sorted_neighbours(cpu, 3));
    });
}
