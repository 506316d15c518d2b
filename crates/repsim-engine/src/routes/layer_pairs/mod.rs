//! Measures that score each pair of layers from what was prepared of the two.

mod scorer;

use std::ops::Range;

use repsim_core::{Backend, Measure, Result, RowNorm};

use super::{
    Group, GroupCost, GroupPreparation, ObservedScores, Partial, ReplicateCost, Scorer, Values, blocks,
};
use crate::plan::{MemoryBudget, Needs, Plan};
use crate::prepare::{Context, LayerRequirements, Preparation, PreparationCost, Surveys};
use crate::request::{IntervalMethod, Shape};

/// A layer as a measure gets it.
pub type Ready<'a, M> = <<M as LayerPairMeasure>::Prepared as Preparation>::Ready<'a>;

/// A pair's score, and what else a measure has found on the way.
#[derive(Default)]
pub struct Detailed {
    pub score: f64,
    /// The score of each column of the second layer, if it was asked for.
    pub by_column: Vec<f64>,
    /// Whether the measure's [doubt](LayerPairMeasure::DOUBT) applies.
    pub is_doubted: bool,
}

impl From<f64> for Detailed {
    fn from(score: f64) -> Self {
        Self {
            score,
            ..Self::default()
        }
    }
}

/// All that such a measure says of itself.
pub trait LayerPairMeasure: Send + Sync {
    type Prepared: Preparation;

    /// The score of a layer with itself, if that needs no computing.
    const WITH_ITSELF: Option<f64> = Some(1.0);

    /// A warning that the names of the doubted layers follow.
    const DOUBT: &'static str = "";

    /// What it needs of each layer.
    fn prepare(&self) -> Self::Prepared;

    /// Says why the zoo's shape alone decides its scores, if it does.
    fn fixed_by(&self, _shape: &Shape) -> Option<String> {
        None
    }

    /// Scores pairs, of which there is at least one. The first of each is the layer of the result's row.
    fn score(&self, backend: &dyn Backend, pairs: &[[&Ready<Self>; 2]]) -> Result<Vec<f64>>;

    /// The same, for a measure that has more to say.
    fn in_detail(&self, backend: &dyn Backend, pairs: &[[&Ready<Self>; 2]]) -> Result<Vec<Detailed>> {
        Ok(self
            .score(backend, pairs)?
            .into_iter()
            .map(Detailed::from)
            .collect())
    }
}

/// The group of one such measure.
pub struct LayerPairs<M: LayerPairMeasure> {
    measure: Measure,
    formula: M,
    preparation: M::Prepared,
}

impl<M: LayerPairMeasure> LayerPairs<M> {
    pub fn new(measure: Measure, formula: M) -> Self {
        Self {
            measure,
            preparation: formula.prepare(),
            formula,
        }
    }

    fn flops(&self, plan: &Plan, (a, b): (usize, usize)) -> f64 {
        let is_free = a == b && (M::WITH_ITSELF.is_some() || plan.shape.against > 0);
        if is_free {
            0.0
        } else {
            self.flops_anew(plan, (a, b))
        }
    }

    /// The same where a layer with itself is no special case.
    fn flops_anew(&self, plan: &Plan, (a, b): (usize, usize)) -> f64 {
        if plan.is_known(self.measure, (a, b)) {
            0.0
        } else {
            self.preparation.pair_flops(plan, a, b)
        }
    }

    /// A unit is a block of slots.
    fn blocks(&self, plan: &Plan) -> Vec<(Range<usize>, f64)> {
        blocks::of_slots(plan, plan.slots(self.measure), |pair| self.flops(plan, pair))
    }
}

impl<M: LayerPairMeasure> GroupPreparation for LayerPairs<M> {
    fn norm(&self) -> RowNorm {
        self.preparation.norm()
    }

    fn goes_by_order(&self) -> bool {
        self.preparation.goes_by_order()
    }

    fn is_promoted(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> bool {
        self.preparation.is_promoted(surveys.of(plan, layer))
    }

    fn spills(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> Vec<String> {
        let is_admitted = self.preparation.admit(surveys.of(plan, layer)).is_ok();
        self.preparation
            .spills(plan, layer)
            .into_iter()
            .filter(|_| is_admitted)
            .map(String::from)
            .collect()
    }

    fn preparation(&self) -> Option<&'static str> {
        Some(M::Prepared::NAME)
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let (promoted, others): (Vec<_>, Vec<_>) = layers
            .iter()
            .partition(|&&layer| self.is_promoted(context.plan, context.surveys, layer));
        self.preparation.spill(context, &others)?;
        if promoted.is_empty() {
            Ok(())
        } else {
            context.in_f64(|context| self.preparation.spill(context, &promoted))
        }
    }

    fn stays_resident(&self, _: &Plan, _: MemoryBudget) -> bool {
        false
    }
}

impl<M: LayerPairMeasure> GroupCost for LayerPairs<M> {
    fn needs(&self, plan: &Plan) -> Needs {
        let needs = self.preparation.needs(plan);
        Needs {
            unit: needs.unit + blocks::bytes(plan, plan.slots(self.measure)),
            ..needs
        }
    }

    fn units(&self, plan: &Plan, _: Option<&Surveys>) -> Vec<f64> {
        self.blocks(plan).into_iter().map(|(_, flops)| flops).collect()
    }

    fn resampling(&self, plan: &Plan, _: IntervalMethod) -> ReplicateCost {
        blocks::cost(plan, plan.slots(self.measure), |pair| self.flops(plan, pair))
    }

    fn shuffling(&self, plan: &Plan, _: Option<&Surveys>) -> ReplicateCost {
        blocks::cost(plan, plan.slots(self.measure), |pair| self.flops_anew(plan, pair))
    }
}

impl<M: LayerPairMeasure> Group for LayerPairs<M> {
    fn measures(&self) -> Vec<Measure> {
        vec![self.measure]
    }

    fn fixed_by(&self, shape: &Shape) -> Option<String> {
        self.formula
            .fixed_by(shape)
            .or_else(|| self.preparation.fixed_by(shape))
            .map(|why| format!("{}: {why}", self.measure))
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.preparation
            .check(plan)
            .map_err(|error| error.about(self.measure))
    }

    fn doubt(&self) -> &'static str {
        M::DOUBT
    }

    fn start<'a>(&'a self, context: &'a Context<'a>) -> Result<Box<dyn Scorer + 'a>> {
        Ok(Box::new(scorer::PairScorer::new(self, context)))
    }

    fn finish(&self, plan: &Plan, surveys: &Surveys, all: &Partial) -> Vec<ObservedScores> {
        let undefined =
            (0..plan.shape.layers()).map(|layer| self.preparation.admit(surveys.of(plan, layer)).err());
        vec![ObservedScores {
            scores: all.values(Values::Slots),
            undefined: undefined.collect(),
        }]
    }
}
