//! Ranks within a resample. The order of the distances is known, so counting their weights replaces a sort.

use rayon::prelude::*;
use repsim_core::Result;
use repsim_core::backend::{BackendExt, Purpose, Spread, centred_rank, rank_bin};

use super::measure::{Description, InnerProducts, SamplePairMeasure};
use super::moments::by_slot;
use crate::plan::Plan;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Scorable};
use crate::routes::Resamples;

/// The ranks come from this many bins, which is exact for up to half as many distances.
pub fn bins(plan: &Plan) -> usize {
    (2 * plan.shape.sample_pairs()).min(1 << 16)
}

/// Resamples × slots, from a sweep of ranks.
pub fn scores(
    sweep: &mut Sweep,
    spreads: &[Spread],
    matrices: &Scorable<Description>,
    measure: &dyn SamplePairMeasure,
    resamples: &Resamples,
) -> Result<Vec<f64>> {
    let &Context { plan, backend, .. } = sweep.context;
    let bins = bins(plan);
    let slots = matrices.slots(&plan.shape);
    let mut scores = Vec::new();
    let mut reweighed = backend.stack(spreads.len(), plan.tile_len(), Purpose::Products)?;
    let mut tally = Vec::new();
    let mut table = Vec::new();
    for (index, weights) in resamples.weights.chunks_exact(plan.shape.samples).enumerate() {
        let name = format!("{}-{index}", resamples.name);
        let (distinct, copies) = resamples.pair_counts(weights);
        tally.resize(spreads.len() * (bins + 1), 0);
        tally = sweep.fold(&format!("{name}-tally"), tally, |tally, at| {
            backend.replicates().tally(at, weights, bins, tally)
        })?;
        let of_copies = ranks_of_bins(plan, &mut tally, spreads, copies as u64, &mut table);
        let sums = Vec::from_iter(slots.pairs().map(|(a, b)| of_copies[a] * of_copies[b]));
        let sums = sweep.fold(&name, sums, |sums, at| {
            let len = backend
                .replicates()
                .reweigh(at, weights, bins, &table, &mut reweighed)?;
            if len > 0 {
                let terms = backend.accumulate(&reweighed, 0..len, slots, false)?.products;
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            Ok(())
        })?;
        let pairs = distinct + copies;
        let mean = |a: usize, b: usize| sums[slots.slot(a, b)] / pairs;
        scores.extend(by_slot(plan, &matrices.places, 1, |_, a, b| {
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

/// Empties `tally` into `table`, which gets each row's centred rank for each bin, where `copies` more pairs lie at distance 0.
/// Returns the rank of those, weighted.
fn ranks_of_bins(
    plan: &Plan,
    tally: &mut [u64],
    spreads: &[Spread],
    copies: u64,
    table: &mut Vec<f64>,
) -> Vec<f64> {
    let bins = bins(plan);
    table.resize(tally.len(), 0.0);
    let rows = tally
        .par_chunks_exact_mut(bins + 1)
        .zip(table.par_chunks_exact_mut(bins + 1))
        .zip(spreads);
    rows.map(|((tally, table), spread)| {
        let zero_rank = centred_rank(0, spread.zeros, plan.shape.sample_pairs() as u64);
        let zero_rank = if plan.wide_bytes() == 4 {
            f64::from(zero_rank as f32)
        } else {
            zero_rank
        };
        let zero_bin = rank_bin(zero_rank, bins);
        tally[zero_bin] += copies;
        let total = tally.iter().sum::<u64>().max(1);
        let mut less = 0;
        for (rank, ties) in table.iter_mut().zip(tally) {
            *rank = centred_rank(less, *ties, total);
            less += std::mem::take(ties);
        }
        table[zero_bin] * (copies as f64).sqrt()
    })
    .collect()
}
