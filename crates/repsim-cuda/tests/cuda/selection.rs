//! The operations on stacked distances agree with the CPU's.

use repsim_core::backend::*;
use repsim_core::{Dtype, RowNorm, Tile, shuffled};

use crate::fixtures::*;

// The kernels that each test below must launch, in every variant.
pub const KERNELISE: &str = "kernelise sum_columns";
pub const DIGITS: &str = "count_digits";
pub const NEAREST: &str = "nearest_in_rows nearest_in_columns";
pub const GATHER: &str = "gather";

fn tiles() -> [Tile; 3] {
    [
        Tile {
            rows: 4..43,
            cols: 4..43,
            upper: true,
        },
        Tile::full(1..36, 40..90),
        Tile::full(3..4, 89..90),
    ]
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn jobs_that_share_a_product_fill_stacks_of_either_kind() {
    let layers = [0, 1].map(|seed| Prepared::new(layer(&noise(seed, 90, 9), Dtype::F32), RowNorm::None));
    let distance = Epilogue::Distance {
        close: 0.01,
        curve: Curve::Root {
            offset: 1e4,
            gain: 1e-3,
        },
    };
    let product = Epilogue::Product { gain: 1e-7 };
    let jobs =
        [(0, distance, 0, 1), (0, product, 1, 0), (1, product, 0, 0)].map(|(own, epilogue, stack, row)| {
            Placement {
                job: layers[own].job(epilogue),
                stack,
                row,
            }
        });
    fn run<B: Backend>(backend: &B, jobs: &[Placement], tile: &Tile) -> Vec<Vec<f64>> {
        let mut stacks = [Purpose::Products, Purpose::Ranks { edge: 50 }]
            .map(|purpose| backend.stack(2, 3 + tile.len(), purpose).unwrap());
        backend.fill_all(jobs, tile, &mut stacks.each_mut(), 3).unwrap();
        jobs.iter()
            .map(|job| download(backend, &stacks[job.stack], job.row, 3..3 + tile.len()))
            .collect()
    }
    on_each("epilogue_product epilogue_root", |cuda, cpu| {
        for tile in &tiles()[..2] {
            for ((job, shared), on_cpu) in jobs.iter().zip(run(cuda, &jobs, tile)).zip(run(cpu, &jobs, tile))
            {
                let purpose = [Purpose::Products, Purpose::Output][job.stack];
                assert_close(&on_cpu, &filled(cpu, &[job.job], tile, purpose)[0], 0.0);
                assert_close(
                    &shared,
                    &on_cpu,
                    if job.stack == 0 {
                        narrow_tolerance(cuda)
                    } else {
                        wide_tolerance(cuda)
                    },
                );
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn kernels_and_their_margins_agree() {
    fn run<B: Backend>(backend: &B, tile: &Tile) -> Vec<f64> {
        let offsets = (noise(1, 1, 90) * 0.1).into_raw_vec_and_offset().0;
        let kernels = [RadialFunction::Root, RadialFunction::Gaussian(0.7)].map(|radial| Kernel {
            radial,
            offsets: &offsets,
            gain: 64.0,
        });
        let mut stack = upload(backend, &noise(2, 2, 5 + tile.len()).pow2(), 0);
        let margins = backend.kernelise(&kernels, tile, &mut stack, 5).unwrap();
        let values = [0, 1].map(|row| download(backend, &stack, row, 5..5 + tile.len()));
        for (values, margins) in values
            .iter()
            .zip(margins.chunks(tile.rows.len() + tile.cols.len()))
        {
            let mut expected = vec![0.0; margins.len()];
            for ((i, j), value) in tile.pairs().zip(values) {
                expected[i - tile.rows.start] += value;
                expected[tile.rows.len() + j - tile.cols.start] += value;
            }
            assert_close(margins, &expected, 1e-13);
        }
        values.concat()
    }
    on_each(KERNELISE, |cuda, cpu| {
        tiles()
            .iter()
            .for_each(|tile| assert_close(&run(cuda, tile), &run(cpu, tile), narrow_tolerance(cuda)));
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn digits_are_counted_alike() {
    fn run<B: Backend>(backend: &B) -> Vec<u64> {
        // They fill more than one block, and some lie outside its window.
        let mut values = 1.0 + 0.01 * noise(3, 2, 70_000).abs();
        values
            .slice_mut(ndarray::s![.., ..;50])
            .mapv_inplace(|value| value * 1e-30);
        let stack = upload(backend, &values, 0);
        let mut counts = vec![1; 1 << 16];
        let (bits, one) = match backend.precision().wide() {
            Dtype::F64 => (64, 1f64.to_bits()),
            _ => (32, 1f32.to_bits().into()),
        };
        backend
            .order()
            .count_digits(&stack, 1, 3..69_990, 0, bits - 16, &mut counts)
            .unwrap();
        assert_eq!(counts.iter().sum::<u64>(), (1 << 16) + 69_987);
        backend
            .order()
            .count_digits(&stack, 1, 3..69_990, one >> (bits - 16), bits - 32, &mut counts)
            .unwrap();
        assert!(counts.iter().sum::<u64>() > (1 << 16) + 69_987);
        counts
    }
    on_each(DIGITS, |cuda, cpu| assert!(run(cuda) == run(cpu)));
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn the_nearest_are_the_same_among_ties() {
    fn run<B: Backend>(backend: &B, count: usize) -> Vec<Near> {
        let mut heaps = vec![Near::NONE; 2 * 90 * count];
        for tile in &tiles() {
            let stack = upload(backend, &(3.0 * noise(4, 2, 5 + tile.len())).round().abs(), 0);
            backend
                .order()
                .nearest(
                    &Stacked {
                        stack: &stack,
                        start: 5,
                        tile,
                    },
                    count,
                    &mut heaps,
                )
                .unwrap();
        }
        heaps
            .chunks_mut(count)
            .for_each(|heap| heap.sort_by(|a, b| a.partial_cmp(b).unwrap()));
        heaps
    }
    on_each(NEAREST, |cuda, cpu| assert_eq!(run(cuda, 3), run(cpu, 3)));
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn gathered_tiles_have_the_entries_of_the_shuffled_samples() {
    fn check<B: Backend>(backend: &B, samples: usize, edge: usize) {
        let entry = |row: usize, i: usize, j: usize| (10_000 * row + 100 * i.min(j) + i.max(j)) as f64;
        let pairs =
            Vec::from_iter(Tile::triangle(samples, edge).flat_map(|tile| Vec::from_iter(tile.pairs())));
        let values = ndarray::Array2::from_shape_fn((3, pairs.len()), |(row, at)| {
            entry(row, pairs[at].0, pairs[at].1)
        });
        let stack = upload(backend, &values, 0);
        let orders = [0, 1].map(|stream| shuffled(5, stream, samples));
        let mut out = backend.stack(5, edge * edge, Purpose::Ranks { edge }).unwrap();
        for tile in Tile::triangle(samples, edge) {
            let triangle = FullTriangle {
                stack: &stack,
                samples,
                edge,
            };
            backend
                .replicates()
                .gather(&triangle, 1..3, &[&orders[0], &orders[1]], &tile, (&mut out, 1))
                .unwrap();
            for (place, (order, row)) in orders
                .iter()
                .flat_map(|order| [(order, 1), (order, 2)])
                .enumerate()
            {
                let expected = Vec::from_iter(tile.pairs().map(|(i, j)| entry(row, order[i], order[j])));
                assert_eq!(download(backend, &out, 1 + place, 0..tile.len()), expected);
            }
        }
    }
    on_each(GATHER, |cuda, cpu| {
        for (samples, edge) in [(2, 16), (33, 16), (41, 35)] {
            check(cuda, samples, edge);
            check(cpu, samples, edge);
        }
    });
}
