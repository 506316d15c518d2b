//! Ranks a resample's distances anew, without sorting them. The whole sample's ranks already give their order. So each
//! pair (i, j) adds its weight wᵢwⱼ to the histogram's bin for its old rank, and the weight in the lower bins gives its
//! new rank.
//!
//! A resample may also pair a sample with its own *copies*. Those pairs are at distance 0, and are in no tile.

use rayon::prelude::*;
use repsim_core::backend::{BackendExt, Purpose, Spread, centred_rank, rank_bin};
use repsim_core::{Precision, Result};

use super::measure::{Description, InnerProducts, SamplePairMeasure};
use super::moments::once_by_slot;
use crate::plan::Plan;
use crate::prepare::Context;
use crate::prepare::sweep::Sweep;
use crate::routes::Resamples;
use crate::routes::scorable::Scorable;

/// The number of steps that the range of ranks is cut into. A histogram has one more bin than that, since a rank is
/// rounded to the nearest end of a step. The new ranks are exact for up to half as many distances as steps.
fn bin_count(plan: &Plan) -> usize {
    const MOST_BINS: usize = 1 << 16;
    (2 * plan.shape.sample_pairs()).min(MOST_BINS)
}

/// The memory of all layers' histograms, and of the rank that each bin gets.
pub fn table_bytes(plan: &Plan) -> u64 {
    let cells = plan.shape.layers() * (bin_count(plan) + 1);
    (cells * (size_of::<u64>() + size_of::<f64>())) as u64
}

/// The scores as resamples × slots, from a sweep of ranks. Each resample takes two passes: one for its histogram, and
/// one for its products.
pub fn scores(
    sweep: &mut Sweep,
    spreads: &[Spread],
    matrices: &Scorable<Description>,
    measure: &dyn SamplePairMeasure,
    resamples: &Resamples,
) -> Result<Vec<f64>> {
    let &Context { plan, backend, .. } = sweep.context;
    let bins = bin_count(plan);
    let slots = matrices.slots(&plan.shape);
    let matrix_count = spreads.len();
    let mut reranked = backend.stack(matrix_count, plan.tile_len(), Purpose::Products)?;
    // `vec![0; …]` could leave the pages untouched. Adding to such a page reads it first, which costs a second page fault.
    let mut histograms: Vec<u64> = rayon::iter::repeat_n(0, matrix_count * (bins + 1)).collect();
    let mut bin_ranks = vec![0.0; histograms.len()];
    let mut scores = Vec::new();
    for (index, weights) in resamples.weights.chunks_exact(plan.shape.samples).enumerate() {
        let name = format!("{}-{index}", resamples.name);
        let pair_counts = resamples.pair_counts(weights);
        histograms = sweep.fold(&format!("{name}-tally"), histograms, |histograms, stacked| {
            backend.replicates().tally(stacked, weights, bins, histograms)
        })?;
        let copy_entries = rank_and_clear_histograms(
            plan,
            &mut histograms,
            spreads,
            pair_counts.copies as u64,
            &mut bin_ranks,
        );

        // The sums start from the pairs with copies, and the tiles add all other pairs.
        let sums_of_copies: Vec<f64> = slots
            .pairs()
            .map(|(a, b)| copy_entries[a] * copy_entries[b])
            .collect();
        let sums = sweep.fold(&name, sums_of_copies, |sums, stacked| {
            // Each entry of `reranked` is a new rank times √(wᵢwⱼ), so a product of two has the weight wᵢwⱼ.
            let filled = backend
                .replicates()
                .reweigh(stacked, weights, bins, &bin_ranks, &mut reranked)?;
            if filled > 0 {
                let needs_totals = false;
                let tile_sums = backend.accumulate(&reranked, 0..filled, slots, needs_totals)?;
                for (sum, term) in sums.iter_mut().zip(tile_sums.products) {
                    *sum += term;
                }
            }
            Ok(())
        })?;

        let pairs = pair_counts.total();
        let mean = |a: usize, b: usize| sums[slots.slot(a, b)] / pairs;
        scores.extend(once_by_slot(plan, &matrices.row_of_layer, |a, b| {
            measure.score(InnerProducts {
                ab: mean(a, b),
                aa: mean(a, a),
                bb: mean(b, b),
                pairs,
            })
        }));
    }
    Ok(scores)
}

/// Writes each bin's new centred rank to `bin_ranks`, and sets the histograms back to 0. There is a histogram for each
/// matrix, and it lacks the `copies` pairs of a sample with its copies.
///
/// Returns one entry for each matrix that stands for all those pairs: their rank times √`copies`.
fn rank_and_clear_histograms(
    plan: &Plan,
    histograms: &mut [u64],
    spreads: &[Spread],
    copies: u64,
    bin_ranks: &mut [f64],
) -> Vec<f64> {
    let histogram_len = bin_count(plan) + 1;
    let rank_bins = |((histogram, ranks), spread): ((&mut [u64], &mut [f64]), &Spread)| {
        let zero_bin = bin_of_zero(plan, spread);
        histogram[zero_bin] += copies;
        let total = histogram.iter().sum::<u64>().max(1);
        let mut below = 0;
        for (rank, ties) in ranks.iter_mut().zip(histogram) {
            *rank = centred_rank(below, *ties, total);
            below += *ties;
            *ties = 0;
        }
        ranks[zero_bin] * (copies as f64).sqrt()
    };
    histograms
        .par_chunks_exact_mut(histogram_len)
        .zip(bin_ranks.par_chunks_exact_mut(histogram_len))
        .zip(spreads)
        .map(rank_bins)
        .collect()
}

/// The bin that a distance of 0 falls in. Its rank in the whole sample follows from the number of zeros there, and is
/// rounded as the stack's ranks are.
fn bin_of_zero(plan: &Plan, spread: &Spread) -> usize {
    let rank = centred_rank(0, spread.zeros, plan.shape.sample_pairs() as u64);
    let stored_rank = if plan.request.precision == Precision::F64 {
        rank
    } else {
        f64::from(rank as f32)
    };
    rank_bin(stored_rank, bin_count(plan))
}
