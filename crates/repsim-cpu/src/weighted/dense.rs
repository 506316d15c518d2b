//! Weighted sums for few layers. Each term's tile S is multiplied with the weights of all resamples at once:
//! Σᵢ wᵢ·(Σⱼ S(i, j)·wⱼ), where the inner sums are a GEMM. wᵢ is how often sample i occurs in a resample.
//! A *term* is one stack row's tile, or the entrywise product of two.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{StackedTile, Weights};

use super::band::{Band, Term, bands, pack_weights};
use crate::real::Real;
use crate::{Cpu, Stack, parallel};

/// Each band's partial sums are kept until a batch of this many terms is done.
const TERMS_PER_BATCH: usize = 64;

/// A band of the rows of one term's tile.
struct Task {
    /// An index into the terms.
    term: usize,
    rows: Range<usize>,
}

/// Adds each term's weighted sum to `sums`, which has a row for each resample. The terms take the last columns of a
/// row, so that another method may fill the columns before them.
pub fn add<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    terms: &[Term],
    weights: Weights,
    sums: &mut [f64],
) -> Result<()> {
    let tile = stacked.tile;
    let sums_per_resample = sums.len() / weights.resamples();
    let first_term_column = sums_per_resample - terms.len();
    let col_weights = pack_weights::<T>(cpu, weights, &tile.cols)?;
    let concurrency = Band::<T>::concurrency(cpu, tile, weights);
    let new_band = || Band::<T>::new(tile, weights);

    for batch_start in (0..terms.len()).step_by(TERMS_PER_BATCH) {
        let batch = batch_start..terms.len().min(batch_start + TERMS_PER_BATCH);
        let tasks = batch.flat_map(|term| bands(tile.rows.len()).map(move |rows| Task { term, rows }));
        let band_sums = parallel::map_with_scratch(tasks, concurrency, new_band, |band, task| {
            let first_sample = tile.rows.start + task.rows.start;
            band.load_rows(cpu, stacked, terms[task.term], task.rows);
            let row_sums = band.weighted_sums(cpu, &col_weights);
            Ok((task.term, weigh_rows(row_sums, weights, first_sample)))
        })?;

        for (term, by_resample) in band_sums {
            let column = sums[first_term_column + term..]
                .iter_mut()
                .step_by(sums_per_resample);
            for (sum, band_sum) in column.zip(by_resample) {
                *sum += band_sum;
            }
        }
    }
    Ok(())
}

/// The outer sum Σᵢ wᵢ·rᵢ of each resample. `row_sums` gives each resample's inner sums r, for the samples i from
/// `first_sample` on.
fn weigh_rows<'a, T: Real>(
    row_sums: impl Iterator<Item = &'a [T]>,
    weights: Weights,
    first_sample: usize,
) -> Vec<f64> {
    let mut by_resample = Vec::with_capacity(weights.resamples());
    for (r, w) in row_sums.zip(weights.counts.chunks_exact(weights.samples)) {
        let rows = r.iter().zip(&w[first_sample..]);
        by_resample.push(rows.map(|(r, &w)| r.to_f64() * f64::from(w)).sum());
    }
    by_resample
}
