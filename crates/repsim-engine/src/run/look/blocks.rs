//! Whether a time series changes quickly enough for its blocks to be taken as independent.

use repsim_core::{Error, Layer, Measure, Result};
use repsim_io::Dataset;

use super::distances::{Distances, MOST_ROWS};
use super::{chosen, neighbours};
use crate::inference::{ResampledUnit, Resampler};
use crate::plan::Plan;
use crate::request::{Control, Dependence};

/// Every pair of the layers is judged, so each side has at most so many.
const MOST_LAYERS: usize = 64;

/// How alike rows half a block apart may be, as the product over two layers. Beyond it, intervals cover under 90%.
const JOINT_DRIFT: f64 = 0.22;

/// The largest [estimate](leak) of what unrelated layers score under `ridge`. They score up to twice the estimate.
const MOST_LEAK: f64 = 0.06;

/// How long a layer's rows stay alike. It comes from evenly spaced rows, and lags count those.
struct Autocorrelation {
    layer: usize,
    width: usize,
    /// How many rows it comes from.
    rows: usize,
    /// At the lags 1, 2 and so on, for as long as it is positive.
    likeness: Vec<f64>,
}

impl Autocorrelation {
    fn of(layer: usize, source: &Layer) -> Result<Self> {
        let samples = source.samples();
        let rows = samples.min(MOST_ROWS);
        let thinned = source.select((0..rows).map(|place| place * samples / rows).collect());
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
    let blocks = resampler.filter(|resampler| resampler.unit == ResampledUnit::Block);
    let has_borders = plan.request.measures.contains(&Measure::Ridge) && dependence.labels().is_none();
    if blocks.is_none() && !has_borders {
        return Ok(());
    }
    let autocorrelations = chosen::see_each(
        zoo,
        &chosen::layers(&plan.shape, MOST_LAYERS),
        control,
        Autocorrelation::of,
    )?;
    let borders = if has_borders {
        borders_per_held_out_row(&dependence)
    } else {
        0.0
    };
    let pairs = autocorrelations
        .iter()
        .flat_map(|first| autocorrelations.iter().map(move |second| (first, second)));
    for (first, second) in pairs.filter(|(first, second)| chosen::are_scored(plan, first.layer, second.layer))
    {
        let fault = if blocks
            .as_ref()
            .is_some_and(|blocks| drift(first, second, blocks.deletions()) > JOINT_DRIFT)
        {
            "the blocks that intervals delete depend on each other, so the intervals would be too narrow. Remove the \
             drift, use a longer series, give three or more runs as ⟦groups⟧, or test with ⟦permutations⟧ alone"
        } else if leak(first, second, borders * plan.shape.samples as f64) > MOST_LEAK {
            "ridge would predict the ends of each held-out block from the training rows beside them, even for unrelated \
             layers. Hold out longer blocks, with fewer ⟦folds⟧ or a longer ⟦test⟧, or give separate runs as ⟦groups⟧"
        } else {
            continue;
        };
        let [first, second] = [first, second].map(|memory| zoo.entries[memory.layer].full_name());
        return Err(Error::input(format!(
            "{first} and {second} change so slowly that {fault}"
        )));
    }
    Ok(())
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

/// The joint likeness across half of one of `blocks`.
fn drift(first: &Autocorrelation, second: &Autocorrelation, blocks: usize) -> f64 {
    first
        .joint(second)
        .nth(first.rows.div_ceil(2 * blocks) - 1)
        .unwrap_or(0.0)
}

/// About what a predictor scores on an unrelated target, if the whole series had so many `borders`. It is the share of
/// held-out rows that are like training rows in both layers, times the share of those that the predictor is wide
/// enough to fit.
fn leak(predictor: &Autocorrelation, target: &Autocorrelation, borders: f64) -> f64 {
    let reach = predictor.joint(target).sum::<f64>() / predictor.rows as f64;
    let width_per_independent_row = 2.0 * reach * predictor.width as f64;
    borders * reach * width_per_independent_row / (1.0 + width_per_independent_row)
}
