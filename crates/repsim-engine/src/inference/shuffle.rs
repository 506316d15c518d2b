//! The test against chance: the column layer of each pair has its samples shuffled, and is scored again.
//!
//! A unit adds, for each pair, how many of its shuffles reach the real score, and their share of the mean. It also
//! counts those in which any pair of layers of the same two models reaches it (Westfall and Young 1993). Each
//! summary of two models is tested likewise, and its layers are chosen anew in every shuffle.

use std::ops::Range;

use repsim_core::{Measure, Result};

use super::Orders;
use super::summary::all_summaries;
use crate::plan::Plan;
use crate::routes::{Largest, Partial, Scorer, Shuffles, Sum};

/// The numbers that a test is stored as.
pub const PARTS: [&str; 3] = ["p_value", "chance_mean", "p_adjusted"];

/// A summary's test is stored as its chance level, its p-value and its calibrated score.
pub const SUMMARY_FIGURES: usize = 3;

pub fn count(plan: &Plan) -> usize {
    plan.request
        .permutations
        .map_or(0, |permutations| permutations.count)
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
    let mut thresholds = scorer.null_thresholds()?;
    let Some(order) = Orders::new(&plan.dependence()).with_seams() else {
        return Ok(thresholds);
    };
    let seamed = scorer.shuffled(&Shuffles {
        name: format!("{}-seams", measures[0]),
        orders: vec![order.into()],
    })?;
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
    thresholds: &[Vec<f64>],
    batch: Range<usize>,
) -> Result<Partial> {
    let name = format!("{}-shuffles-{}", measures[0], batch.start);
    let seed = plan.request.permutations.map_or(0, |asked| asked.seed);
    let allowed = Orders::new(&plan.dependence());
    let orders = batch.map(|index| allowed.draw(seed, index).into()).collect();
    let mut partial = Partial::default();
    for (place, scores) in scorer.shuffled(&Shuffles { name, orders })?.iter().enumerate() {
        let measure = (place, measures[place]);
        add_pairs(plan, &mut partial, measure, &thresholds[place], scores)?;
        add_summaries(plan, &mut partial, measure, &thresholds[place], scores)?;
    }
    Ok(partial)
}

/// Adds the outcome of some shuffles for every pair of layers. `scores` are shuffles × slots.
fn add_pairs(
    plan: &Plan,
    partial: &mut Partial,
    (place, measure): (usize, Measure),
    thresholds: &[f64],
    scores: &[f64],
) -> Result<()> {
    let about = measure.about();
    let layer_pairs = plan.slots(measure).pairs();
    let model_slots = plan.shape.slots_of_models(about.symmetric);
    let model_slot = |(a, b)| model_slots.slot(plan.shape.model_of(a), plan.shape.model_of(b));
    let families = Vec::from_iter(layer_pairs.clone().map(model_slot));
    let of_different_layers = Vec::from_iter(
        layer_pairs
            .enumerate()
            .filter(|(_, (a, b))| a != b)
            .map(|(slot, _)| slot),
    );
    let mut terms = vec![[0.0; 3]; thresholds.len()];
    for shuffle in scores.chunks_exact(thresholds.len()) {
        let mut extremes = vec![f64::NEG_INFINITY; model_slots.count()];
        for &slot in &of_different_layers {
            extremes[families[slot]] = extremes[families[slot]].max(about.closeness(shuffle[slot]));
        }
        for slot in (0..thresholds.len()).filter(|&slot| !thresholds[slot].is_nan()) {
            let [reached, mean, reached_by_any] = &mut terms[slot];
            let score = shuffle[slot];
            let threshold = about.closeness(thresholds[slot]);
            // A shuffle without a score counts against the finding.
            let reaches = score.is_nan() || about.closeness(score) >= threshold;
            *reached += f64::from(reaches);
            *reached_by_any += f64::from(reaches || extremes[families[slot]] >= threshold);
            *mean += if score.is_nan() {
                0.0
            } else {
                score / count(plan) as f64
            };
        }
    }
    partial.add(Sum::Chance { measure: place }, terms.as_flattened())
}

/// Adds the outcome of some shuffles for every summary. `scores` are shuffles × slots.
fn add_summaries(
    plan: &Plan,
    partial: &mut Partial,
    (place, measure): (usize, Measure),
    pair_thresholds: &[f64],
    scores: &[f64],
) -> Result<()> {
    let about = measure.about();
    let summary_thresholds = all_summaries(plan, measure, |slot| pair_thresholds[slot]);
    let mut terms = vec![[0.0; 2]; summary_thresholds.len()];
    let mut largest = Largest::new(summary_thresholds.len(), tail(plan).max(1));
    for shuffle in scores.chunks_exact(pair_thresholds.len()) {
        // A pair without a real score stays out, and one without a shuffled score counts against the finding.
        let score = |slot: usize| {
            if pair_thresholds[slot].is_nan() || shuffle[slot].is_nan() {
                pair_thresholds[slot]
            } else {
                shuffle[slot]
            }
        };
        let summaries = all_summaries(plan, measure, score);
        for (index, summary) in summaries
            .into_iter()
            .enumerate()
            .filter(|(_, summary)| !summary.is_nan())
        {
            let [reached, mean] = &mut terms[index];
            *reached += f64::from(about.closeness(summary) >= about.closeness(summary_thresholds[index]));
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
        let [reached, mean, by_any] = *sums
            .as_chunks()
            .0
            .get(slot)
            .filter(|_| !score.is_nan())
            .unwrap_or(&[f64::NAN; 3]);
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
    let summaries = all_summaries(plan, measure, |slot| scores[slot])
        .into_iter()
        .enumerate();
    Some(
        summaries
            .map(|summary| outcome(summary).unwrap_or([f64::NAN; SUMMARY_FIGURES]))
            .collect(),
    )
}
