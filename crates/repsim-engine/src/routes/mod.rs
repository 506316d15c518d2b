//! The two ways from layers to scores: over pairs of samples, and over pairs of layers.

mod blocks;
mod largest;
pub mod layer_pairs;
mod partial;
mod replicates;
pub mod sample_pairs;

use std::ops::Range;

use repsim_core::{Measure, Result, RowNorm, Undefined};

pub use largest::Largest;
pub use partial::{Partial, Sum, Values};
pub use replicates::{ReplicateCost, Resamples, Shuffles, resampled_rows, tie_tolerance};

use crate::plan::{MemoryBudget, Needs, Plan};
use crate::prepare::{Context, Surveys};
use crate::request::{IntervalMethod, Shape};

/// One measure's scores on the samples as they are.
pub struct ObservedScores {
    /// For each slot.
    pub scores: Vec<f64>,
    /// For each layer.
    pub undefined: Vec<Option<Undefined>>,
}

/// Measures that are computed together, by one route.
pub trait Group: GroupPreparation + GroupCost + Send + Sync {
    fn measures(&self) -> Vec<Measure>;

    /// Says why the zoo's shape alone decides its scores, if it does.
    fn fixed_by(&self, _shape: &Shape) -> Option<String> {
        None
    }

    /// Fails if its options do not suit the zoo.
    fn check(&self, plan: &Plan) -> Result<()>;

    /// What is wrong with the layers that its units have listed as [doubted](Values::Doubted).
    fn doubt(&self) -> &'static str {
        ""
    }

    /// Sets up on a device.
    fn start<'a>(&'a self, context: &'a Context<'a>) -> Result<Box<dyn Scorer + 'a>>;

    /// Turns the sum of its units into each measure's scores.
    fn finish(&self, plan: &Plan, surveys: &Surveys, all: &Partial) -> Vec<ObservedScores>;
}

/// What a [`Group`] needs of each layer before it can score.
pub trait GroupPreparation {
    /// How its layers are surveyed.
    fn norm(&self) -> RowNorm;

    /// Whether it goes by the order of their distances.
    fn goes_by_order(&self) -> bool;

    /// Whether it takes a layer's products [in f64](crate::prepare::promotion), since the precision has too few digits for it.
    fn is_promoted(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> bool;

    /// The kinds of spill file that the prepare stage makes for a layer.
    fn spills(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> Vec<String>;

    /// Groups that have the same name here share those files, and the work of making them.
    fn preparation(&self) -> Option<&'static str> {
        None
    }

    /// Makes the spill files of `layers`.
    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()>;

    /// Whether it will do without spill files, by keeping what they hold in memory.
    fn stays_resident(&self, plan: &Plan, budget: MemoryBudget) -> bool;
}

/// The memory and work of a [`Group`], for the planner.
pub trait GroupCost {
    fn needs(&self, plan: &Plan) -> Needs;

    /// The flops of each unit of its real scores. Only the route knows what those units are.
    fn units(&self, plan: &Plan, surveys: Option<&Surveys>) -> Vec<f64>;

    /// What resamples of one measure cost.
    fn resampling(&self, plan: &Plan, method: IntervalMethod) -> ReplicateCost;

    /// What shuffles cost, for all its measures at once.
    fn shuffling(&self, plan: &Plan, surveys: Option<&Surveys>) -> ReplicateCost;
}

/// A group at work on one device. A score that is undefined is NaN.
pub trait Scorer {
    /// Does one of [its units](Group::units).
    fn unit(&mut self, index: usize) -> Result<Partial>;

    /// The sum of several of those. A route may leave their results on the device until all are done.
    fn units(&mut self, indices: Range<usize>) -> Result<Partial> {
        let mut all = Partial::default();
        indices
            .into_iter()
            .try_for_each(|index| self.unit(index).map(|part| all.absorb(part)))
            .map(|()| all)
    }

    /// One measure's scores, as resamples × slots.
    fn resampled(&mut self, measure: Measure, resamples: &Resamples) -> Result<Vec<f64>>;

    /// For each measure and slot, the score that a shuffle must reach: the real one, less what rounding can account for.
    fn null_thresholds(&mut self) -> Result<Vec<Vec<f64>>>;

    /// For each measure, the scores with each pair's second layer shuffled, as shuffles × slots. It follows `bars`.
    fn shuffled(&mut self, shuffles: &Shuffles) -> Result<Vec<Vec<f64>>>;
}
