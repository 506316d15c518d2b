//! Sorts measures by what they share, and cuts their work into units.

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::{Measure, RowNorm};

use super::measure::{Basis, Centring, Description, SamplePairMeasure};
use super::{features, mixed};
use crate::plan::{MemoryBudget, PlacedTile, Plan};
use crate::prepare::{Surveyed, Surveys, sweep};
use crate::request::IntervalMethod;
use crate::routes::blocks;
use crate::routes::scorable::Scorable;

pub struct NamedFormula {
    pub measure: Measure,
    pub formula: Box<dyn SamplePairMeasure>,
}

/// The measures that share one matrix for each layer, and so one stack. `cka` and `cka-debiased` are one family.
pub struct Family {
    pub basis: Basis,
    pub formulas: Vec<NamedFormula>,
}

impl Family {
    /// Any of the formulas can describe the matrix that they share.
    fn first_formula(&self) -> &dyn SamplePairMeasure {
        &*self.formulas[0].formula
    }

    /// Describes each layer's matrix. `statistics` has the number that the [`Basis`] needs of each layer, such as its
    /// median distance. It is empty while those numbers are unknown.
    pub fn describe(&self, plan: &Plan, surveys: &Surveys, statistics: &[f64]) -> Scorable<Description> {
        Scorable::new(plan, |layer| {
            let statistic = statistics.get(layer).copied().unwrap_or(f64::NAN);
            self.first_formula().describe(surveys.of(plan, layer), statistic)
        })
    }

    /// Like [`Self::describe`], with NaN for each statistic. That is enough to tell which layers have a matrix, and
    /// which are promoted. If the basis needs no statistic, the descriptions are already final.
    pub fn describe_provisionally(&self, plan: &Plan, surveys: &Surveys) -> Scorable<Description> {
        self.describe(plan, surveys, &[])
    }

    /// One layer's [provisional](Self::describe_provisionally) description, if the layer has a matrix.
    pub fn provisional_description(&self, layer: Surveyed) -> Option<Description> {
        self.first_formula().describe(layer, f64::NAN).ok()
    }

    pub fn has_centring(&self, centring: Centring) -> bool {
        self.formulas
            .iter()
            .any(|named| named.formula.centring() == centring)
    }

    pub fn needs_median(&self) -> bool {
        matches!(self.basis, Basis::KernelAtMedian(_))
    }
}

/// A piece of the work on the observed scores.
#[derive(Clone)]
pub enum Task {
    /// Hands each layer's statistic to the merge, which needs it to describe the matrices again.
    Statistics,
    Tile(PlacedTile),
    /// The pairs of layers in these slots, by the [shortcut through feature space](features).
    Features(Range<usize>),
}

pub struct Unit {
    pub task: Task,
    pub flops: f64,
}

/// A group: the families that normalise a layer's rows alike, so that one product XXᵀ gives all their matrices. Ranks
/// are a group of their own, with one family.
pub struct SamplePairs {
    pub(super) norm: RowNorm,
    pub(super) families: Vec<Family>,
}

/// What the measures of one group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    is_ranked: bool,
    norm: RowNorm,
}

impl SamplePairs {
    /// Sorts measures into groups, and those into families.
    pub fn groups(measures: Vec<(Measure, Box<dyn SamplePairMeasure>)>) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<GroupKey, BTreeMap<Basis, Vec<NamedFormula>>>::new();
        for (measure, formula) in measures {
            let basis = formula.basis();
            let key = GroupKey {
                is_ranked: basis == Basis::Ranks,
                norm: formula.norm(),
            };
            let family = groups.entry(key).or_default().entry(basis).or_default();
            family.push(NamedFormula { measure, formula });
        }
        groups.into_iter().map(|(key, by_basis)| {
            let families = by_basis
                .into_iter()
                .map(|(basis, formulas)| Family { basis, formulas });
            Self {
                norm: key.norm,
                families: families.collect(),
            }
        })
    }

    /// Names the group's spill files and bookmarks.
    pub(super) fn name(&self) -> String {
        let kind = if self.is_ranked() { "ranks" } else { "grams" };
        format!("{kind}-{:?}", self.norm).to_lowercase()
    }

    pub(super) fn is_ranked(&self) -> bool {
        // Ranks share their group with no other family, so the first family tells.
        self.families[0].basis == Basis::Ranks
    }

    /// Whether each resample is ranked anew. A jackknife of independent samples saves time by keeping the whole
    /// sample's ranks.
    pub(super) fn reranks(&self, plan: &Plan, method: IntervalMethod) -> bool {
        let keeps_ranks = method == IntervalMethod::Jackknife && plan.dependence().is_independent();
        self.is_ranked() && !keeps_ranks
    }

    pub(super) fn has_kernel(&self) -> bool {
        let is_kernel = |family: &Family| matches!(family.basis, Basis::Kernel(_) | Basis::KernelAtMedian(_));
        self.families.iter().any(is_kernel)
    }

    /// The family, if any, that needs a pass over all of a layer's distances first: to rank them, or for their median.
    pub(super) fn family_with_statistic(&self) -> Option<&Family> {
        self.families
            .iter()
            .find(|family| family.needs_median() || family.basis == Basis::Ranks)
    }

    /// The flops of making all tiles. Tiles of ranks cost none, since they are read from what was prepared.
    pub(super) fn tile_flops(&self, plan: &Plan) -> f64 {
        if self.is_ranked() {
            0.0
        } else {
            sweep::gram_flops(plan)
        }
    }

    /// The flops of all Gram matrices, with those in integers counted by the time that they take.
    fn weighted_tile_flops(&self, plan: &Plan, surveys: Option<&Surveys>) -> f64 {
        const INTEGER_TIME: f64 = 0.6;

        let mut weighted_features = 0.0;
        for (layer, &features) in plan.shape.features.iter().enumerate() {
            let is_in_integers =
                surveys.is_some_and(|surveys| surveys.of(plan, layer).suits_integers(self.norm));
            weighted_features += features as f64 * if is_in_integers { INTEGER_TIME } else { 1.0 };
        }
        2.0 * weighted_features * plan.shape.sample_pairs() as f64
    }

    /// Whether the scores are taken in feature space, with no tiles. Without `surveys`, it assumes that no layer rules
    /// that out.
    pub(super) fn uses_feature_space(&self, plan: &Plan, surveys: Option<&Surveys>) -> bool {
        // A second family would need the Gram matrices anyway.
        let [family] = &self.families[..] else {
            return false;
        };
        let flops_by_tiles = self.weighted_tile_flops(plan, surveys) + stack_flops(plan);
        if family.basis != Basis::Gram || !features::is_cheaper(plan, flops_by_tiles) {
            return false;
        }
        // Debiasing in feature space is a subtraction, which must leave every layer enough digits.
        match surveys {
            Some(surveys) if family.has_centring(Centring::U) => (0..plan.shape.layers()).all(|layer| {
                let layer = surveys.of(plan, layer);
                family
                    .provisional_description(layer)
                    .is_none_or(|description| features::debiases_safely(layer, &description))
            }),
            _ => true,
        }
    }

    /// The units of the observed scores.
    pub(super) fn observed_units(&self, plan: &Plan, surveys: Option<&Surveys>) -> Vec<Unit> {
        let mut units = Vec::new();
        if self.uses_feature_space(plan, surveys) {
            let flops_of = |pair| features::flops(plan, pair);
            for block in blocks::of_slots(plan, plan.shape.symmetric_slots(), flops_of) {
                units.push(Unit {
                    task: Task::Features(block.pairs),
                    flops: block.flops,
                });
            }
            return units;
        }

        if self.family_with_statistic().is_some() {
            units.push(Unit {
                task: Task::Statistics,
                flops: 0.0,
            });
        }
        let total_flops = self.tile_flops(plan) + self.families.len() as f64 * stack_flops(plan);
        let flops_per_sample_pair = total_flops / plan.shape.sample_pairs() as f64;
        for placed in plan.tiles() {
            let flops = placed.tile.len() as f64 * flops_per_sample_pair;
            units.push(Unit {
                task: Task::Tile(placed),
                flops,
            });
        }
        units
    }

    /// How many stack rows the replicates need, beside the families' stacks. The replicates' stacks hold one tile at a
    /// time.
    pub(super) fn replicate_rows(&self, plan: &Plan) -> usize {
        let shuffled_rows = mixed::slots(plan).layers();
        let has_reranking = self.is_ranked() && plan.request.bootstrap.is_some();
        let reranked_rows = if has_reranking { plan.shape.layers() } else { 0 };
        shuffled_rows + reranked_rows
    }

    /// Whether every family's stack can hold all tiles at once.
    pub(super) fn fits_all_tiles(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        let rows = self.families.len() * plan.shape.layers();
        sweep::can_hold_all_tiles(plan, budget, rows, self.replicate_rows(plan))
    }

    /// Whether there is room for all tiles, and beside them for a [shuffler](repsim_core::backend::Shuffler) of each
    /// stack.
    pub(super) fn fits_shufflers(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        /// A shuffler is a copy of its stack with this many more rows.
        const PADDING_ROWS: usize = 15;

        let stack_rows = plan.shape.layers();
        let shuffler_rows = stack_rows + PADDING_ROWS;
        let rows = self.families.len() * (stack_rows + shuffler_rows);
        sweep::can_hold_all_tiles(plan, budget, rows, self.replicate_rows(plan))
    }
}

/// The flops of multiplying one stack's rows with each other, over all tiles.
pub fn stack_flops(plan: &Plan) -> f64 {
    2.0 * plan.shape.symmetric_slots().count() as f64 * plan.shape.sample_pairs() as f64
}
