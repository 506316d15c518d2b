//! Keeps as many layers ready as there is room for, and hands their pairs to the measure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use repsim_core::{Measure, Result, Slots};

use super::{Detailed, LayerPairMeasure, LayerPairs, Ready};
use crate::prepare::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Scorable};
use crate::routes::replicates::tie_tolerance;
use crate::routes::{Partial, Resamples, Scorer, Shuffles, Values, blocks, resampled_rows};

/// A layer, as it is or under one of the unit's replicates.
type Side = (usize, Option<usize>);

/// Makes layers under replicates, each from the layer as it is and the replicate's number.
type Remake<'r, 'a, M> = &'r dyn Fn(&[(&Ready<'a, M>, usize)]) -> Result<Vec<Option<Ready<'a, M>>>>;

pub struct PairScorer<'a, M: LayerPairMeasure> {
    group: &'a LayerPairs<M>,
    context: &'a Context<'a>,
    slots: Slots,
    units: Vec<(Range<usize>, f64)>,
    scorable: Scorable<()>,
    /// `None` where a replicate has no score.
    ready: BTreeMap<Side, Option<Ready<'a, M>>>,
    /// The layers before this one stay ready, and `passing` more sides may be at a time.
    kept: usize,
    passing: usize,
}

impl<'a, M: LayerPairMeasure> PairScorer<'a, M> {
    pub fn new(group: &'a LayerPairs<M>, context: &'a Context<'a>) -> Self {
        let plan = context.plan;
        let budget = context.budget;
        let fitting = |bytes: u64| {
            (bytes as usize / 2)
                .checked_div(group.preparation.ready_bytes(plan))
                .unwrap_or(usize::MAX)
        };
        Self {
            group,
            context,
            slots: plan.slots(group.measure),
            units: group.blocks(plan),
            scorable: Scorable::new(plan, |layer| group.preparation.admit(context.surveyed(layer))),
            ready: BTreeMap::new(),
            kept: fitting(budget.stacks),
            passing: fitting(budget.scratch),
        }
    }

    /// Readies the sides of as many of the first pairs as there is room for, and says how many.
    fn admit(&mut self, pairs: &[[Side; 2]], remake: Remake<'_, 'a, M>) -> Result<usize> {
        let kept = self.kept;
        let mut wanted = BTreeSet::new();
        let mut passing = 0;
        let mut count = 0;
        let stays = |&(layer, replicate): &Side| layer < kept && replicate.is_none();
        while count < pairs.len() && (count == 0 || passing + 4 <= self.passing) {
            for side in pairs[count]
                .into_iter()
                .flat_map(|(layer, replicate)| [(layer, None), (layer, replicate)])
            {
                passing +=
                    usize::from(self.scorable.places[side.0].is_ok() && wanted.insert(side) && !stays(&side));
            }
            count += 1;
        }
        self.ready.retain(|side, _| stays(side) || wanted.contains(side));
        wanted.retain(|side| !self.ready.contains_key(side));
        let layers = Vec::from_iter(wanted.iter().filter(|side| side.1.is_none()).map(|side| side.0));
        let loaded = layers
            .iter()
            .zip(self.group.preparation.load_all(self.context, &layers)?);
        self.ready
            .extend(loaded.map(|(&layer, ready)| ((layer, None), Some(ready))));
        wanted.retain(|(_, replicate)| replicate.is_some());
        let sources = Vec::from_iter(
            wanted
                .iter()
                .filter_map(|&(layer, replicate)| self.get((layer, None)).zip(replicate)),
        );
        let remade = if sources.is_empty() {
            Vec::new()
        } else {
            remake(&sources)?
        };
        self.ready.extend(wanted.into_iter().zip(remade));
        Ok(count)
    }

    fn get(&self, side: Side) -> Option<&Ready<'a, M>> {
        self.ready.get(&side)?.as_ref()
    }

    fn score(&mut self, pairs: &[[Side; 2]], remake: Remake<'_, 'a, M>) -> Result<Vec<Detailed>> {
        let mut scores = Vec::new();
        while scores.len() < pairs.len() {
            let left = &pairs[scores.len()..];
            let now = &left[..self.admit(left, remake)?];
            let known = |&[a, b]: &[Side; 2]| match self.get(a).and(self.get(b)) {
                Some(_) if self.slots.is_scored((a.0, b.0)) => M::WITH_ITSELF.filter(|_| a == b),
                _ => Some(f64::NAN),
            };
            let unknown = now.iter().filter(|pair| known(pair).is_none());
            let unknown = Vec::from_iter(unknown.filter_map(|&[a, b]| Some([self.get(a)?, self.get(b)?])));
            let found = if unknown.is_empty() {
                Vec::new()
            } else {
                self.group.formula.in_detail(self.context.backend, &unknown)?
            };
            let mut found = found.into_iter();
            scores.extend(now.iter().map(|pair| {
                known(pair)
                    .map(Detailed::from)
                    .or_else(|| found.next())
                    .unwrap_or(f64::NAN.into())
            }));
        }
        Ok(scores)
    }

    fn real(&mut self, slots: Range<usize>) -> Result<Vec<Detailed>> {
        let plan = self.context.plan;
        let measure = self.group.measure;
        let pairs = Vec::from_iter(
            slots.map(|slot| Some(self.slots.pair(slot)).filter(|&pair| !plan.is_known(measure, pair))),
        );
        let wanted = Vec::from_iter(pairs.iter().flatten().map(|&(a, b)| [(a, None), (b, None)]));
        let mut scores = self.score(&wanted, &|_| Ok(Vec::new()))?.into_iter();
        Ok(pairs
            .iter()
            .map(|pair| pair.and_then(|_| scores.next()).unwrap_or(f64::NAN.into()))
            .collect())
    }

    /// Replicates × slots. A replicate changes the second layer of each pair, and the first too if `both`.
    fn replicated(
        &mut self,
        name: &str,
        count: usize,
        both: bool,
        remake: Remake<'_, 'a, M>,
    ) -> Result<Vec<f64>> {
        let context = self.context;
        let group = self.group;
        let slots = self.slots;
        let flops = |&(_, (a, b)): &(usize, _)| group.preparation.pair_flops(context.plan, a, b);
        let wanted =
            blocks::replicated(slots, count).filter(|&(_, pair)| !context.plan.is_known(group.measure, pair));
        let blocks = blocks::cut(context.plan, wanted, flops);
        self.ready.retain(|(_, replicate), _| replicate.is_none());
        context.resumable(
            name,
            vec![f64::NAN; count * slots.count()],
            blocks,
            |scores, (block, _)| {
                let pairs = Vec::from_iter(
                    block
                        .iter()
                        .map(|&(k, (a, b))| [(a, both.then_some(k)), (b, Some(k))]),
                );
                for ((k, (a, b)), score) in block.into_iter().zip(self.score(&pairs, remake)?) {
                    scores[k * slots.count() + slots.slot(a, b)] = score.score;
                }
                Ok(())
            },
        )
    }
}

fn with_rows<'r, T>(layers: &[(&'r T, usize)], rows: &'r [Rows]) -> Vec<(&'r T, &'r Rows)> {
    layers
        .iter()
        .map(|&(layer, replicate)| (layer, &rows[replicate]))
        .collect()
}

impl<M: LayerPairMeasure> Scorer for PairScorer<'_, M> {
    fn unit(&mut self, index: usize) -> Result<Partial> {
        let slots = self.units[index].0.clone();
        let found = self.real(slots.clone())?;
        let mut partial = Partial::piece(
            Values::Slots,
            slots.start,
            found.iter().map(|own| own.score).collect(),
        );
        for (slot, own) in slots.zip(found) {
            let (a, b) = self.slots.pair(slot);
            if own.is_doubted && a != b {
                partial.absorb(Partial::piece(Values::Doubted, a, vec![a as f64]));
            }
            if !own.by_column.is_empty() {
                partial.absorb(Partial::piece(Values::ByColumn, slot, own.by_column));
            }
        }
        Ok(partial)
    }

    fn resampled(&mut self, _: Measure, resamples: &Resamples) -> Result<Vec<f64>> {
        let context = self.context;
        let preparation = &self.group.preparation;
        let weights = resamples.weights.chunks_exact(context.plan.shape.samples);
        let rows: Vec<Rows> = weights.map(|weights| resampled_rows(weights).into()).collect();
        if rows.iter().any(|rows| rows.is_empty()) {
            return Ok(vec![f64::NAN; rows.len() * self.slots.count()]);
        }
        self.replicated(&resamples.name, rows.len(), true, &|layers| {
            preparation.resampled(context, &with_rows(layers, &rows))
        })
    }

    fn null_thresholds(&mut self) -> Result<Vec<Vec<f64>>> {
        let context = self.context;
        let measure = self.group.measure;
        let real = context.resumable(
            &format!("{measure}-real"),
            Vec::new(),
            self.units.clone().into_iter(),
            |all, (slots, _)| {
                self.real(slots)
                    .map(|scores| all.extend(scores.iter().map(|own| own.score)))
            },
        )?;
        let bar = |score: f64| score - measure.about().closeness(tie_tolerance(context.plan, score, 1.0));
        Ok(vec![real.into_iter().map(bar).collect()])
    }

    fn shuffled(&mut self, Shuffles { name, orders }: &Shuffles) -> Result<Vec<Vec<f64>>> {
        let context = self.context;
        let preparation = &self.group.preparation;
        Ok(vec![self.replicated(name, orders.len(), false, &|layers| {
            Ok(preparation
                .shuffled(context, &with_rows(layers, orders))?
                .into_iter()
                .map(Some)
                .collect())
        })?])
    }
}
