//! The test against chance: the column layer of each pair has its samples shuffled, and is scored again.
//!
//! A unit adds, for each pair, how many of its shuffles reach the real score, and their share of the mean. It also
//! counts those in which any pair of layers of the same two models reaches it (Westfall and Young 1993). Each
//! summary of two models is tested likewise, and its layers are chosen anew in every shuffle.

use std::ops::Range;

use repsim_core::{Measure, Result};

use super::Orders;
use super::summary::all_summaries;
use crate::request::Plan;
use crate::routes::{Largest, Partial, Scorer, Shuffles, Sum};

/// The numbers that a test is stored as.
pub const PARTS: [&str; 3] = ["p_value", "chance_mean", "p_adjusted"];

/// A summary's test is stored as its chance level, its p-value and its calibrated score.
pub const SUMMARY_FIGURES: usize = 3;

pub fn count(plan: &Plan) -> usize {
    plan.request.permutations.map_or(0, |permutations| permutations.count)
}

/// A score has p ≤ 0.05 if fewer than so many shuffles reach it.
pub fn tail(plan: &Plan) -> usize {
    (count(plan) + 1) / 20
}

fn p_value(plan: &Plan, reached: f64) -> f64 {
    (1.0 + reached) / (1 + count(plan)) as f64
}

/// For each of a group's measures and each slot, the score that a shuffle must reach. That is its scorer's
/// [bar](Scorer::bars), or the score of a time series [with seams](Orders::with_seams) if that is farther.
pub fn thresholds(plan: &Plan, scorer: &mut dyn Scorer, measures: &[Measure]) -> Result<Vec<Vec<f64>>> {
    let mut thresholds = scorer.bars()?;
    let Some(order) = Orders::new(&plan.dependence()).with_seams() else { return Ok(thresholds) };
    let seamed =
        scorer.shuffled(&Shuffles { name: format!("{}-seams", measures[0]), orders: vec![order.into()] })?;
    for ((measure, thresholds), scores) in measures.iter().zip(&mut thresholds).zip(seamed) {
        let about = measure.about();
        for (threshold, score) in thresholds.iter_mut().zip(scores) {
            if about.closeness(score) < about.closeness(*threshold) {
                *threshold = score;
            }
        }
    }
    Ok(thresholds)
}

/// One unit for a group's measures, given their [`thresholds`].
pub fn unit(
    plan: &Plan,
    scorer: &mut dyn Scorer,
    measures: &[Measure],
    bars: &[Vec<f64>],
    batch: Range<usize>,
) -> Result<Partial> {
    let (name, seed) = (
        format!("{}-shuffles-{}", measures[0], batch.start),
        plan.request.permutations.map_or(0, |asked| asked.seed),
    );
    let allowed = Orders::new(&plan.dependence());
    let orders = batch.map(|index| allowed.draw(seed, index).into()).collect();
    let mut partial = Partial::default();
    for (place, (scores, bars)) in scorer.shuffled(&Shuffles { name, orders })?.iter().zip(bars).enumerate() {
        let (about, slots, mut terms) =
            (measures[place].about(), plan.slots(measures[place]), vec![[0.0; 3]; bars.len()]);
        let models = plan.shape.slots_of_models(about.symmetric);
        let family = |(a, b)| models.slot(plan.shape.model_of(a), plan.shape.model_of(b));
        let families = Vec::from_iter(slots.pairs().map(|(a, b)| (family((a, b)), a != b)));
        for shuffle in scores.chunks_exact(bars.len()) {
            let mut extremes = vec![f64::NEG_INFINITY; models.count()];
            for (&(family, _), &score) in families.iter().zip(shuffle).filter(|((_, differ), _)| *differ) {
                extremes[family] = extremes[family].max(about.closeness(score));
            }
            for (slot, [reached, mean, by_any]) in
                terms.iter_mut().enumerate().filter(|(slot, _)| !bars[*slot].is_nan())
            {
                // A shuffle without a score counts against the finding.
                let (score, bar) = (shuffle[slot], about.closeness(bars[slot]));
                let reaches = score.is_nan() || about.closeness(score) >= bar;
                *reached += f64::from(reaches);
                *by_any += f64::from(reaches || extremes[families[slot].0] >= bar);
                *mean += if score.is_nan() { 0.0 } else { score / count(plan) as f64 };
            }
        }
        partial.add(Sum::Chance { measure: place }, terms.as_flattened())?;
        add_summaries(plan, &mut partial, (place, measures[place]), bars, scores)?;
    }
    Ok(partial)
}

/// Adds the outcome of some shuffles for every summary. `scores` are shuffles × slots.
fn add_summaries(
    plan: &Plan,
    partial: &mut Partial,
    (place, measure): (usize, Measure),
    bars: &[f64],
    scores: &[f64],
) -> Result<()> {
    let about = measure.about();
    let thresholds = all_summaries(plan, measure, |slot| bars[slot]);
    let mut terms = vec![[0.0; 2]; thresholds.len()];
    let mut largest = Largest::new(thresholds.len(), tail(plan).max(1));
    for shuffle in scores.chunks_exact(bars.len()) {
        // A pair without a real score stays out, and one without a shuffled score counts against the finding.
        let score = |slot: usize| {
            if bars[slot].is_nan() || shuffle[slot].is_nan() { bars[slot] } else { shuffle[slot] }
        };
        let summaries = all_summaries(plan, measure, score);
        for (index, summary) in summaries.into_iter().enumerate().filter(|(_, summary)| !summary.is_nan()) {
            let [reached, mean] = &mut terms[index];
            *reached += f64::from(about.closeness(summary) >= about.closeness(thresholds[index]));
            *mean += summary / count(plan) as f64;
            largest.insert(index, summary);
        }
    }
    partial.add_largest(place, largest);
    partial.add(Sum::SummaryChance { measure: place }, terms.as_flattened())
}

/// The [`PARTS`] of each slot's test, given its score, if a test was asked for.
pub fn outcomes(plan: &Plan, all: &Partial, place: usize, scores: &[f64]) -> Option<Vec<[f64; 3]>> {
    plan.request.permutations?;
    let sums = all.sum(Sum::Chance { measure: place });
    let outcome = |(slot, score): (usize, &f64)| {
        let [reached, mean, by_any] =
            *sums.as_chunks().0.get(slot).filter(|_| !score.is_nan()).unwrap_or(&[f64::NAN; 3]);
        [p_value(plan, reached), mean, p_value(plan, by_any)]
    };
    Some(scores.iter().enumerate().map(outcome).collect())
}

/// The [`SUMMARY_FIGURES`] of [all summaries](all_summaries), given each slot's score, if a test was asked for.
///
/// The calibrated score is the share of the way from the shuffles' 95th percentile to 1 (Gröger et al. 2026).
pub fn summary_outcomes(
    plan: &Plan,
    all: &Partial,
    (place, measure): (usize, Measure),
    scores: &[f64],
) -> Option<Vec<[f64; SUMMARY_FIGURES]>> {
    plan.request.permutations?;
    let sums = all.sum(Sum::SummaryChance { measure: place });
    let outcome = |(index, summary): (usize, f64)| {
        let [reached, mean] = *sums.as_chunks().0.get(index).filter(|_| !summary.is_nan())?;
        let percentile = all.largest(place)?.least(index);
        let calibrated = if !measure.about().higher_is_closer {
            f64::NAN
        } else if reached < tail(plan) as f64 && summary > percentile {
            ((summary - percentile) / (1.0 - percentile)).clamp(0.0, 1.0)
        } else {
            0.0
        };
        Some([mean, p_value(plan, reached), calibrated])
    };
    let summaries = all_summaries(plan, measure, |slot| scores[slot]).into_iter().enumerate();
    Some(summaries.map(|summary| outcome(summary).unwrap_or([f64::NAN; SUMMARY_FIGURES])).collect())
}
