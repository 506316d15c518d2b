//! Ranks within a resample. The order of the distances is known, so a histogram of their weights replaces a sort.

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

/// The number of bins in the histogram. The ranks are exact for up to half as many distances.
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
    let mut reranked = backend.stack(spreads.len(), plan.tile_len(), Purpose::Products)?;
    let mut histograms = vec![0; spreads.len() * (bins + 1)];
    let mut bin_ranks = vec![0.0; histograms.len()];
    let mut scores = Vec::new();
    for (index, weights) in resamples.weights.chunks_exact(plan.shape.samples).enumerate() {
        let name = format!("{}-{index}", resamples.name);
        let pair_counts = resamples.pair_counts(weights);
        histograms = sweep.fold(&format!("{name}-tally"), histograms, |histograms, stacked| {
            backend.replicates().tally(stacked, weights, bins, histograms)
        })?;
        let rank_of_copies = rank_and_clear_histograms(
            plan,
            &mut histograms,
            spreads,
            pair_counts.copies as u64,
            &mut bin_ranks,
        );

        // The pairs of a sample with its copies are in no tile, so the sums start from them.
        let sums_of_copies: Vec<f64> = slots
            .pairs()
            .map(|(a, b)| rank_of_copies[a] * rank_of_copies[b])
            .collect();
        let sums = sweep.fold(&name, sums_of_copies, |sums, stacked| {
            let len = backend
                .replicates()
                .reweigh(stacked, weights, bins, &bin_ranks, &mut reranked)?;
            if len > 0 {
                let needs_totals = false;
                let tile_sums = backend.accumulate(&reranked, 0..len, slots, needs_totals)?;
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

/// Writes the centred rank of each row's bins to `bin_ranks`, and sets the histograms back to 0. `copies` more pairs lie at
/// distance 0. Returns each row's rank of those pairs, times the root of their number.
fn rank_and_clear_histograms(
    plan: &Plan,
    histograms: &mut [u64],
    spreads: &[Spread],
    copies: u64,
    bin_ranks: &mut [f64],
) -> Vec<f64> {
    let row_len = bin_count(plan) + 1;
    let rank_row = |((histogram, ranks), spread): ((&mut [u64], &mut [f64]), &Spread)| {
        let zero_bin = bin_of_zero(plan, spread);
        histogram[zero_bin] += copies;
        let total = histogram.iter().sum::<u64>().max(1);
        let mut below = 0;
        for (rank, ties) in ranks.iter_mut().zip(histogram) {
            *rank = centred_rank(below, *ties, total);
            below += std::mem::take(ties);
        }
        ranks[zero_bin] * (copies as f64).sqrt()
    };
    histograms
        .par_chunks_exact_mut(row_len)
        .zip(bin_ranks.par_chunks_exact_mut(row_len))
        .zip(spreads)
        .map(rank_row)
        .collect()
}

/// The bin of a distance of 0, whose rank is rounded as the stack's ranks are.
fn bin_of_zero(plan: &Plan, spread: &Spread) -> usize {
    let rank = centred_rank(0, spread.zeros, plan.shape.sample_pairs() as u64);
    let stored_rank = if plan.request.precision == Precision::F64 {
        rank
    } else {
        f64::from(rank as f32)
    };
    rank_bin(stored_rank, bin_count(plan))
}
