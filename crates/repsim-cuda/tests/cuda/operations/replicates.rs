//! The operations for resamples and shuffles.

use ndarray::Array2;
use repsim_core::backend::*;
use repsim_core::{Dtype, Slots, Tile, shuffled};

use crate::coverage::{BINS, GATHER, WEIGHTED};
use crate::fixtures::*;

const SAMPLES: usize = 90;

/// Small whole weights, as resamples × samples.
fn resample_counts(resamples: usize) -> Vec<f32> {
    noise(7, resamples, SAMPLES)
        .iter()
        .map(|value| (1.5 * value.abs()).floor() as f32)
        .collect()
}

fn resampled_tiles() -> [Tile; 3] {
    [
        upper_tile(4..79, 4..79),
        Tile::full(1..70, 70..90),
        Tile::full(89..90, 0..1),
    ]
}

/// Sums over a stack of two rows.
struct TileSums {
    weighted: Vec<f64>,
    /// The weighted margins of the second row.
    margins: Vec<f64>,
    unweighted: Vec<f64>,
}

fn tile_sums(backend: &impl Backend, jobs: &[Job], tile: &Tile, weights: Weights) -> TileSums {
    let start = 8;
    let mut stack = backend.stack(2, start + tile.len(), Purpose::Products).unwrap();
    backend.fill(jobs, tile, &mut stack, start).unwrap();

    let stacked = StackedTile {
        stack: &stack,
        start,
        tile,
    };
    let slots = Slots::Triangle(2);
    let replicates = backend.replicates();
    let weighted = replicates
        .weighted_sums(&stacked, slots, WITH_TOTALS, weights)
        .unwrap();
    let margins = replicates.weighted_margins(&stacked, 1, weights).unwrap();
    let sums = backend
        .accumulate(&stack, stacked.columns(), slots, WITHOUT_TOTALS)
        .unwrap();
    TileSums {
        weighted,
        margins,
        unweighted: sums.products,
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn weighted_sums_agree() {
    let layers =
        [0, 1].map(|seed| Prepared::plain(layer(&noise(seed, SAMPLES, 6).abs().round(), Dtype::F32)));
    let jobs = layers
        .each_ref()
        .map(|layer| layer.job(Epilogue::Product { gain: 0.5 }));
    let counts = resample_counts(37);
    let weights = Weights {
        counts: &counts,
        samples: SAMPLES,
    };

    run_on_each(WEIGHTED, |cuda, cpu| {
        for tile in &resampled_tiles() {
            let got = tile_sums(cuda, &jobs, tile, weights);
            let expected = tile_sums(cpu, &jobs, tile, weights);
            assert_close(&got.weighted, &expected.weighted, wide_tolerance(cuda));
            assert_close(&got.margins, &expected.margins, wide_tolerance(cuda));
            assert_close(&got.unweighted, &expected.unweighted, wide_tolerance(cuda));
        }
    });
}

/// What becomes of a tile of ranks under one resample.
struct ResampledRanks {
    /// Each of its counts started at 1.
    tally: Vec<u64>,
    /// Without zeros, since a back end may leave out the pairs of weight 0.
    reweighed: Vec<f64>,
}

fn resampled_ranks(backend: &impl Backend, tile: &Tile) -> ResampledRanks {
    let rows = 3;
    let bins = 1500;
    let start = 5;
    let ranks = noise(3, rows, start + tile.len()).mapv(f64::tanh);
    let stack = upload(backend, &ranks, 0);
    let stacked = StackedTile {
        stack: &stack,
        start,
        tile,
    };
    let weights = resample_counts(1);
    let replicates = backend.replicates();

    let mut tally = vec![1; rows * (bins + 1)];
    replicates.tally(&stacked, &weights, bins, &mut tally).unwrap();

    let mut out = backend.stack(rows, tile.len() + 9, Purpose::Products).unwrap();
    let table = Vec::from_iter(noise(4, rows, bins + 1));
    let len = replicates
        .reweigh(&stacked, &weights, bins, &table, &mut out)
        .unwrap();
    let mut reweighed = Vec::new();
    if len > 0 {
        for row in 0..rows {
            reweighed.extend(download(backend, &out, row, 0..len));
        }
    }
    reweighed.retain(|&value| value != 0.0);
    ResampledRanks { tally, reweighed }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn tallies_and_reweighed_ranks_agree() {
    run_on_each(BINS, |cuda, cpu| {
        for tile in &resampled_tiles() {
            let got = resampled_ranks(cuda, tile);
            let expected = resampled_ranks(cpu, tile);
            assert_eq!(got.tally, expected.tally);
            assert_close(&got.reweighed, &expected.reweighed, narrow_tolerance(cuda));
        }
    });
}

/// A value that tells its stack row and its pair of samples.
fn labelled_entry(row: usize, i: usize, j: usize) -> f64 {
    (10_000 * row + 100 * i.min(j) + i.max(j)) as f64
}

/// Gathers the last two of three rows under two permutations, tile by tile.
fn assert_gathers_the_right_entries(backend: &impl Backend, samples: usize, edge: usize) {
    let mut pairs = Vec::new();
    for tile in Tile::triangle(samples, edge) {
        pairs.extend(tile.pairs());
    }
    let values = Array2::from_shape_fn((3, pairs.len()), |(row, column)| {
        let (i, j) = pairs[column];
        labelled_entry(row, i, j)
    });
    let stack = upload(backend, &values, 0);
    let triangle = FullTriangle {
        stack: &stack,
        samples,
        edge,
    };

    let permutations = [0, 1].map(|stream| shuffled(5, stream, samples));
    let permutations = permutations.each_ref().map(Vec::as_slice);
    let rows = 1..3;
    let first_out_row = 1;
    let mut out = backend.stack(5, edge * edge, Purpose::Wide { edge }).unwrap();
    for tile in Tile::triangle(samples, edge) {
        backend
            .replicates()
            .gather(
                &triangle,
                rows.clone(),
                &permutations,
                &tile,
                (&mut out, first_out_row),
            )
            .unwrap();

        let mut out_row = first_out_row;
        for permutation in permutations {
            for row in rows.clone() {
                let expected = Vec::from_iter(
                    tile.pairs()
                        .map(|(i, j)| labelled_entry(row, permutation[i], permutation[j])),
                );
                assert_eq!(download(backend, &out, out_row, 0..tile.len()), expected);
                out_row += 1;
            }
        }
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn gathered_tiles_have_the_entries_of_the_shuffled_samples() {
    run_on_each(GATHER, |cuda, cpu| {
        for (samples, edge) in [(2, 16), (33, 16), (41, 35)] {
            assert_gathers_the_right_entries(cuda, samples, edge);
            assert_gathers_the_right_entries(cpu, samples, edge);
        }
    });
}
