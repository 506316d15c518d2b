//! Measures that compare two layers' matrices over pairs of samples. A tile of every layer's matrix goes into a stack, and
//! one product of the stack serves all pairs of layers.

mod cancellation;
mod features;
mod measure;
mod mixed;
mod moments;
mod reranked;
mod scorer;
mod stand_ins;
mod weighted;

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::{Measure, Result, RowNorm};
use repsim_io::store::Spill;

pub use measure::{Basis, Centring, Description, InnerProducts, SamplePairMeasure};

use super::{
    Group, GroupCost, GroupPreparation, ObservedScores, Partial, ReplicateCost, Scorer, Values, blocks,
};
use crate::plan::{MemoryBudget, Needs, PlacedTile, Plan};
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::{Context, Scorable, Surveyed, Surveys, factors, median, ranks, sweep};
use crate::request::IntervalMethod;
use moments::{Centred, Moments};

/// The measures that share one matrix for each layer, and so one stack.
struct Member {
    basis: Basis,
    measures: Vec<(Measure, Box<dyn SamplePairMeasure>)>,
}

impl Member {
    /// `statistics` has one for each layer, or none.
    fn matrices(&self, plan: &Plan, surveys: &Surveys, statistics: &[f64]) -> Scorable<Description> {
        let statistic = |layer: usize| statistics.get(layer).copied().unwrap_or(f64::NAN);
        Scorable::new(plan, |layer| {
            self.measures[0]
                .1
                .describe(surveys.of(plan, layer), statistic(layer))
        })
    }

    /// A layer's matrix, if it has one, for what can be said of it before its statistic is known.
    fn outline(&self, layer: Surveyed) -> Option<Description> {
        self.measures[0].1.describe(layer, f64::NAN).ok()
    }

    fn centres(&self, centring: Centring) -> bool {
        self.measures
            .iter()
            .any(|(_, measure)| measure.centring() == centring)
    }

    fn wants_median(&self) -> bool {
        matches!(self.basis, Basis::KernelAtMedian(_))
    }
}

/// A layer's squared distances, computed as its description asks.
fn distances_of<'a>(
    context: &Context<'a>,
    layer: usize,
    norm: RowNorm,
    matrix: &Description,
) -> Option<LayerMatrix<'a>> {
    Some(
        LayerMatrix::distances(context, layer, norm)
            .ok()?
            .promoted_if(context, matrix.is_promoted),
    )
}

/// The rows of a stack of some matrices.
fn rows_of<'a>(
    context: &Context<'a>,
    matrices: &Scorable<Description>,
    norm: RowNorm,
) -> Vec<LayerMatrix<'a>> {
    let row = |(layer, matrix): &(usize, Description)| {
        Some(distances_of(context, *layer, norm, matrix)?.with(&matrix.entries))
    };
    matrices.rows.iter().filter_map(row).collect()
}

#[derive(Clone)]
enum Unit {
    /// Hands each layer's statistic to the merge.
    Statistics,
    Tile(PlacedTile),
    /// Some slots, in feature space.
    Features(Range<usize>),
}

/// The members whose matrices come from one product for each layer. Ranks are a group of their own.
pub struct SamplePairs {
    norm: RowNorm,
    members: Vec<Member>,
}

impl SamplePairs {
    pub fn groups(measures: Vec<(Measure, Box<dyn SamplePairMeasure>)>) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (name, measure) in measures {
            let members = groups
                .entry((measure.basis() == Basis::Ranks, measure.norm()))
                .or_default();
            members.entry(measure.basis()).or_default().push((name, measure));
        }
        groups.into_iter().map(|((_, norm), members)| Self {
            norm,
            members: members
                .into_iter()
                .map(|(basis, measures)| Member { basis, measures })
                .collect(),
        })
    }

    fn name(&self) -> String {
        format!(
            "{}-{:?}",
            if self.is_ranked() { "ranks" } else { "grams" },
            self.norm
        )
        .to_lowercase()
    }

    fn is_ranked(&self) -> bool {
        self.members[0].basis == Basis::Ranks
    }

    /// Whether each resample gets ranks of its own. A jackknife of single rows saves time by keeping the whole sample's.
    fn ranks_anew(&self, plan: &Plan, method: IntervalMethod) -> bool {
        self.is_ranked() && !(method == IntervalMethod::Jackknife && plan.dependence().is_independent())
    }

    fn has_kernel(&self) -> bool {
        self.members
            .iter()
            .any(|member| matches!(member.basis, Basis::Kernel(_) | Basis::KernelAtMedian(_)))
    }

    /// The member that needs something of a layer's whole matrix: its ranks or its median.
    fn prepared(&self) -> Option<&Member> {
        self.members
            .iter()
            .find(|member| member.wants_median() || member.basis == Basis::Ranks)
    }

    /// The flops of making the tiles, and of one stack's product.
    fn flops(&self, plan: &Plan) -> (f64, f64) {
        let stack = 2.0 * plan.shape.slots(true).count() as f64 * plan.shape.sample_pairs() as f64;
        (
            if self.is_ranked() {
                0.0
            } else {
                sweep::gram_flops(plan)
            },
            stack,
        )
    }

    /// With a second member the Gram matrices are there anyway. Surveys may only rule it out.
    fn by_features(&self, plan: &Plan, surveys: Option<&Surveys>) -> bool {
        let (
            [
                only @ Member {
                    basis: Basis::Gram, ..
                },
            ],
            (grams, stack),
        ) = (&self.members[..], self.flops(plan))
        else {
            return false;
        };
        let is_safe = |surveys: &Surveys| {
            let mut layers = (0..plan.shape.layers()).map(|layer| surveys.of(plan, layer));
            layers.all(|layer| {
                only.outline(layer)
                    .is_none_or(|matrix| features::debiases_safely(layer, &matrix))
            })
        };
        features::is_cheaper(plan, grams + stack)
            && (!only.centres(Centring::U) || surveys.is_none_or(is_safe))
    }

    fn typed_units(&self, plan: &Plan, surveys: Option<&Surveys>) -> Vec<(Unit, f64)> {
        if self.by_features(plan, surveys) {
            let blocks = blocks::of_slots(plan, plan.shape.slots(true), |pair| features::flops(plan, pair));
            return blocks
                .into_iter()
                .map(|(slots, flops)| (Unit::Features(slots), flops))
                .collect();
        }
        let (grams, stack) = self.flops(plan);
        let each = (grams + self.members.len() as f64 * stack) / plan.shape.sample_pairs() as f64;
        let tiles = plan
            .tiles()
            .map(|placed| (Unit::Tile(placed.clone()), placed.tile.len() as f64 * each));
        self.prepared()
            .map(|_| (Unit::Statistics, 0.0))
            .into_iter()
            .chain(tiles)
            .collect()
    }

    /// The rows of stacks that hold one tile at a time, beside the members' own.
    fn further_rows(&self, plan: &Plan) -> usize {
        mixed::slots(plan).layers()
            + if self.is_ranked() && plan.request.bootstrap.is_some() {
                plan.shape.layers()
            } else {
                0
            }
    }

    fn fits_whole(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        sweep::fits_whole(
            plan,
            budget,
            self.members.len() * plan.shape.layers(),
            self.further_rows(plan),
        )
    }

    /// Whether there is room for a packed copy of each whole stack, too.
    fn may_pack(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        sweep::fits_whole(
            plan,
            budget,
            self.members.len() * (2 * plan.shape.layers() + 15),
            self.further_rows(plan),
        )
    }
}

impl GroupPreparation for SamplePairs {
    fn norm(&self) -> RowNorm {
        self.norm
    }

    fn goes_by_order(&self) -> bool {
        self.is_ranked()
    }

    fn is_promoted(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> bool {
        let matrix = |member: &Member| member.outline(surveys.of(plan, layer));
        self.members
            .iter()
            .filter_map(matrix)
            .any(|matrix| matrix.is_promoted)
    }

    fn spills(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> Vec<String> {
        let has_one = |member: &&Member| member.outline(surveys.of(plan, layer)).is_some();
        Vec::from_iter(self.prepared().filter(has_one).map(|_| self.name()))
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        if !self.is_ranked() {
            let row = |&layer: &usize| {
                let matrix = self.prepared()?.outline(context.surveyed(layer))?;
                distances_of(context, layer, self.norm, &matrix)
            };
            return median::spill(context, &self.name(), layers.iter().filter_map(row).collect());
        }
        let at_once = ranks::at_once(context);
        layers
            .chunk_by(|a, b| a / at_once == b / at_once)
            .try_for_each(|batch| {
                let rows = batch
                    .iter()
                    .flat_map(|&layer| LayerMatrix::for_ranks(context, layer, self.norm));
                let spills = batch
                    .iter()
                    .map(|&layer| Spill::new(context.store, &self.name(), layer));
                ranks::spill(context, rows.collect(), &spills.collect::<Result<Vec<_>>>()?)?;
                context.step.advance(batch.len() as f64);
                Ok(())
            })
    }

    /// Then medians come from the same products as the scores. A run that resumes must make it all again.
    fn stays_resident(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        let can_sort =
            !self.is_ranked() || plan.shape.sample_pairs() <= sweep::value_limits(plan, budget).sorted;
        let is_quick = sweep::gram_flops(plan) <= 2.0 * plan.unit_flops();
        budget.alone && self.prepared().is_some() && can_sort && is_quick && self.fits_whole(plan, budget)
    }
}

impl GroupCost for SamplePairs {
    fn needs(&self, plan: &Plan) -> Needs {
        let shape = &plan.shape;
        let mixed = mixed::slots(plan);
        let wide = plan.wide_bytes();
        let members = self.members.len();
        let n = shape.samples;
        let layers = shape.layers();
        let pairs = shape.sample_pairs();
        let slots = shape.slots(true).count();
        let rows = layers.max(mixed.layers());
        let sums = slots.max(mixed.count());
        let edge = plan.tile.min(n).next_multiple_of(16);
        let batch = if plan.request.bootstrap.is_some() {
            plan.resample_batch
        } else {
            0
        };
        let mut needs = sweep::needs(plan, members * layers + self.further_rows(plan));
        let products = (rows + 208) * 1024 * wide + (16 * sums).max(4 << 20).min(512 * sums) + (2 << 20);
        needs.scratch = needs.scratch.max(products as u64)
            + (batch * edge * 48 + batch.min(1) * edge * edge * wide) as u64;
        needs.unit = (members * (40 * sums + batch * (4 * n + 32 * (slots + layers)))) as u64;
        needs.unit +=
            (8 * (self.measures().len() * (mixed::batch(plan) + 1) * slots + mixed.layers() * n)) as u64;
        needs.gpu_scratch = (8 * batch * (slots + layers)) as u64;
        needs.flops = self.prepared().map_or(0.0, |_| sweep::gram_flops(plan));
        if self.is_ranked() {
            needs.unit +=
                ranks::BUFFER_BYTES + (16 * batch.min(1) * layers * (reranked::bins(plan) + 1)) as u64;
            // Ranking on disk holds two more copies of one RDM.
            return Needs {
                optional_bytes: (8 * pairs * wide) as u64,
                disk: ((layers + mixed.layers() + 2) * pairs * wide) as u64,
                ..needs
            };
        }
        // Offsets, diagonals and margins, and their shuffled copies.
        needs.held +=
            (32 * n * (members * layers + mixed.layers()) + 16 * shape.features.iter().sum::<usize>()) as u64;
        needs.unit += (16 * batch * layers * n) as u64;
        if self.has_kernel() {
            needs.held += (32 * members * layers * n) as u64;
            needs.unit += (96 * members * layers * edge) as u64;
        }
        if self.prepared().is_some() {
            (needs.scratch, needs.optional_bytes) =
                (needs.scratch.max(2 * median::BYTES), (2 * pairs * wide) as u64);
        }
        if self.by_features(plan, None) {
            needs.scratch = needs
                .scratch
                .max(factors::product_scratch(plan, shape.widest(), 1));
            needs.unit += blocks::bytes(plan, shape.slots(true));
        }
        needs
    }

    fn units(&self, plan: &Plan, surveys: Option<&Surveys>) -> Vec<f64> {
        self.typed_units(plan, surveys)
            .into_iter()
            .map(|(_, flops)| flops)
            .collect()
    }

    fn resampling(&self, plan: &Plan, method: IntervalMethod) -> ReplicateCost {
        let (grams, stack) = self.flops(plan);
        let entries = (plan.shape.layers() * plan.shape.sample_pairs()) as f64;
        if method == IntervalMethod::Jackknife && !self.ranks_anew(plan, method) {
            return ReplicateCost {
                fixed: grams + stack,
                each: 2.0 * entries,
                most: plan.resample_batch,
            };
        }
        if self.is_ranked() {
            return ReplicateCost {
                fixed: 0.0,
                each: stack + ranks::FLOPS_PER_ENTRY * entries,
                most: plan.resample_batch.min(16),
            };
        }
        ReplicateCost {
            fixed: grams,
            each: stack + 2.0 * entries,
            most: plan.resample_batch,
        }
    }

    fn shuffling(&self, plan: &Plan, surveys: Option<&Surveys>) -> ReplicateCost {
        if self.by_features(plan, surveys) {
            return blocks::cost(plan, plan.shape.slots(true), |pair| features::flops(plan, pair));
        }
        // Gathering an entry takes about as long as 200 flops of a product.
        let (rows, columns) = plan.shape.result();
        let pairs = (self.members.len() * plan.shape.sample_pairs()) as f64;
        ReplicateCost {
            fixed: 0.0,
            each: pairs * (columns * (2 * rows + 200)) as f64,
            most: mixed::batch(plan),
        }
    }
}

impl Group for SamplePairs {
    fn measures(&self) -> Vec<Measure> {
        self.members
            .iter()
            .flat_map(|member| &member.measures)
            .map(|&(measure, _)| measure)
            .collect()
    }

    fn check(&self, _: &Plan) -> Result<()> {
        Ok(())
    }

    fn start<'a>(&'a self, context: &'a Context<'a>) -> Result<Box<dyn Scorer + 'a>> {
        Ok(Box::new(scorer::StackScorer::new(self, context)?))
    }

    fn finish(&self, plan: &Plan, surveys: &Surveys, all: &Partial) -> Vec<ObservedScores> {
        let mut reals = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            let matrices = member.matrices(plan, surveys, &all.values(Values::Statistics));
            let moments = Moments::new(plan, &matrices, all, index);
            for (_, measure) in &member.measures {
                let centred = Centred::new(plan, &**measure, &matrices, &moments);
                reals.push(ObservedScores {
                    scores: centred.real(),
                    undefined: centred.places.iter().map(|place| place.err()).collect(),
                });
            }
        }
        reals
    }
}
