//! Whether a time series changes quickly enough for its blocks to be taken as independent.

use repsim_core::{Error, Layer, Measure, Result};
use repsim_io::Dataset;

use super::distances::{Distances, MOST_ROWS};
use super::{layer_sample, neighbours};
use crate::inference::{ResampledUnit, Resampler};
use crate::plan::Plan;
use crate::request::{Control, Dependence};

/// Every pair of the layers is judged, so each side has at most this many.
const MOST_LAYERS: usize = 64;

/// The largest product of two layers' autocorrelations at a lag of half a block. Beyond it, intervals cover under 90%.
const MOST_JOINT_DRIFT: f64 = 0.22;

/// The largest [estimate](leak) of what unrelated layers score under `ridge`. They score up to twice the estimate.
const MOST_LEAK: f64 = 0.06;

/// How long a layer's rows stay alike. It is estimated from evenly spaced rows, and a lag of 1 is the step between those.
struct Autocorrelation {
    layer: usize,
    width: usize,
    /// The number of evenly spaced rows.
    rows: usize,
    /// 1 − (mean distance at a lag) / (mean distance of all pairs), at the lags 1, 2, … for as long as it is positive.
    likeness: Vec<f64>,
}

impl Autocorrelation {
    fn of(layer: usize, source: &Layer) -> Result<Self> {
        let samples = source.samples();
        let rows = samples.min(MOST_ROWS);
        let thinned = source.select((0..rows).map(|index| index * samples / rows).collect());
        let distances = if source.is_rdm() {
            Distances::of_rdm(&thinned, |_| ())?
        } else {
            Distances::of_activations(&thinned)?
        };
        Ok(Self {
            layer,
            width: source.features(),
            rows,
            likeness: neighbours::likeness_by_lag(&distances),
        })
    }

    /// The product of two layers' likenesses, lag by lag.
    fn joint(&self, other: &Self) -> impl Iterator<Item = f64> {
        self.likeness.iter().zip(&other.likeness).map(|(a, b)| a * b)
    }
}

/// Fails if intervals delete blocks, or `ridge` holds them out, and they depend too much on the rows beside them.
pub fn check(zoo: &Dataset, plan: &Plan, control: &Control) -> Result<()> {
    let dependence = plan.dependence();
    let resampler = plan.request.bootstrap.map(|_| Resampler::new(&dependence));
    let deleted_blocks = match resampler {
        Some(resampler) if resampler.unit == ResampledUnit::Block => Some(resampler.deletions()),
        _ => None,
    };
    let holds_out_blocks =
        plan.request.measures.contains(&Measure::Ridge) && dependence.group_labels().is_none();
    if deleted_blocks.is_none() && !holds_out_blocks {
        return Ok(());
    }
    let border_rate = if holds_out_blocks {
        borders_per_held_out_row(&dependence)
    } else {
        0.0
    };
    let borders = border_rate * plan.shape.samples as f64;

    let layers = layer_sample::layers(&plan.shape, MOST_LAYERS);
    let autocorrelations = layer_sample::examine_each(zoo, &layers, control, Autocorrelation::of)?;
    for first in &autocorrelations {
        for second in &autocorrelations {
            if layer_sample::are_scored(plan, first.layer, second.layer)
                && let Some(fault) = fault_of(first, second, deleted_blocks, borders)
            {
                let first = zoo.entries[first.layer].full_name();
                let second = zoo.entries[second.layer].full_name();
                return Err(Error::input(format!(
                    "{first} and {second} change so slowly that {fault}"
                )));
            }
        }
    }
    Ok(())
}

/// What would go wrong with the statistics of two layers, and what to do about it. `borders` counts the boundaries
/// between held-out and training rows, as if the whole series were held out.
fn fault_of(
    first: &Autocorrelation,
    second: &Autocorrelation,
    deleted_blocks: Option<usize>,
    borders: f64,
) -> Option<&'static str> {
    if deleted_blocks.is_some_and(|blocks| drift(first, second, blocks) > MOST_JOINT_DRIFT) {
        return Some(
            "the blocks that intervals delete depend on each other, so the intervals would be too narrow. Remove the \
             drift, use a longer series, give three or more runs as ⟦groups⟧, or test with ⟦permutations⟧ alone",
        );
    }
    if leak(first, second, borders) > MOST_LEAK {
        return Some(
            "ridge would predict the ends of each held-out block from the training rows beside them, even for unrelated \
             layers. Hold out longer blocks, with fewer ⟦folds⟧ or a longer ⟦test⟧, or give separate runs as ⟦groups⟧",
        );
    }
    None
}

/// How often a held-out row lies beside a training row, over all folds.
fn borders_per_held_out_row(dependence: &Dependence) -> f64 {
    let Some(test) = dependence.test() else {
        return (2 * (dependence.fold_count() - 1)) as f64 / dependence.samples as f64;
    };
    let borders = test
        .array_windows()
        .filter(|[before, after]| before != after)
        .count();
    borders as f64 / (dependence.samples - dependence.training_rows()) as f64
}

/// The joint likeness of rows that are half a block apart, if the series is cut into this many `blocks`.
fn drift(first: &Autocorrelation, second: &Autocorrelation, blocks: usize) -> f64 {
    let lag = first.rows.div_ceil(2 * blocks);
    first.joint(second).nth(lag - 1).unwrap_or(0.0)
}

/// About what a predictor scores on an unrelated layer, if the whole series had this many `borders`. It is the share of
/// held-out rows that are like training rows in both layers, times the share of those that the predictor is wide
/// enough to fit.
fn leak(predictor: &Autocorrelation, predicted: &Autocorrelation, borders: f64) -> f64 {
    // The joint autocorrelation time, as a share of the series.
    let reach = predictor.joint(predicted).sum::<f64>() / predictor.rows as f64;
    let width_per_independent_row = 2.0 * reach * predictor.width as f64;
    borders * reach * width_per_independent_row / (1.0 + width_per_independent_row)
}
