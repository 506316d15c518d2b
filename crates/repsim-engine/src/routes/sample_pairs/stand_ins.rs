//! Resamples that lose their digits in the weighted sums, and how they get them back.
//!
//! A layer's matrix is scaled and centred for the whole sample. If a few outlying rows decide the scale and the
//! centring, a resample without those rows loses its digits to cancellation. Such a resample is scored again with a
//! *stand-in* for the layer, in which rows that the resample lacks are replaced by typical ones. The replaced rows have
//! weight 0, so the score is the same, but the stand-in has a scale and a centring of its own. Resamples that lack the
//! same outliers share a stand-in.
//!
//! A resample that keeps the whole sample's centring gets a stand-in too, if that centring carries an outlier that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use repsim_core::{Layer, Result, Survey};

use super::cancellation::Cancelled;
use super::measure::{Basis, Description, SamplePairMeasure};
use super::preparation::squared_distances;
use super::weighted::{self, ResampleScores};
use crate::plan::{EDGE_STEP, Plan};
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Surveys};
use crate::request::Shape;
use crate::routes::Resamples;
use crate::routes::scorable::Scorable;

/// After this many tries with shared stand-ins, a resample gets one in which all the rows that it lacks are replaced.
const SHARED_ROUNDS: usize = 3;

/// A layer with some rows replaced. With none, it is the layer itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct StandIn {
    layer: usize,
    /// The replaced rows, ascending.
    replaced: Arc<[usize]>,
}

/// The resamples of one unit and one measure.
pub struct Resampling<'a> {
    pub context: &'a Context<'a>,
    pub measure: &'a dyn SamplePairMeasure,
    /// Each layer's `statistic` for [`SamplePairMeasure::describe`], such as its median squared distance.
    pub statistics: &'a [f64],
    pub resamples: &'a Resamples,
}

/// The stand-ins that each resample has so far, keyed by resample and then by layer.
type StandInsByResample = BTreeMap<usize, BTreeMap<usize, StandIn>>;

/// One score to find again. The measure is symmetric, so the pair is ordered with a stand-in as its row.
struct PairToRescore {
    slot: usize,
    row: StandIn,
    column: StandIn,
}

/// The layers of one pass: the rows of its pairs, and then their columns.
struct StandInZoo {
    /// Each side is sorted.
    members: Vec<StandIn>,
    row_count: usize,
}

impl StandInZoo {
    fn of(pairs: impl Iterator<Item = PairToRescore>) -> Self {
        let (rows, columns): (BTreeSet<_>, BTreeSet<_>) = pairs.map(|pair| (pair.row, pair.column)).unzip();
        Self {
            row_count: rows.len(),
            members: rows.into_iter().chain(columns).collect(),
        }
    }

    fn columns(&self) -> &[StandIn] {
        &self.members[self.row_count..]
    }

    /// The numbers of a pair's two layers in this zoo.
    fn layers_of(&self, pair: &PairToRescore) -> (usize, usize) {
        let row = self.members[..self.row_count].partition_point(|member| *member < pair.row);
        let column = self.columns().partition_point(|member| *member < pair.column);
        (row, self.row_count + column)
    }
}

impl Resampling<'_> {
    /// The scores, as resamples × slots. All resamples are scored with the run's sweep, and those that need a stand-in
    /// are then scored again.
    pub fn scores(&self, sweep: &mut Sweep, matrices: &Scorable<Description>) -> Result<Vec<f64>> {
        let ResampleScores {
            mut scores,
            cancelled,
        } = weighted::scores(sweep, matrices, self.measure, self.resamples)?;
        let mut choices = StandInsByResample::new();
        let mut changed = if weighted::keeps_centring(self.measure, self.resamples) {
            choices = self.stand_ins_for_outliers(matrices);
            choices.keys().copied().collect()
        } else {
            let first_round = 0;
            self.assign_stand_ins(&cancelled, first_round, &mut choices)
        };
        for round in 0..=SHARED_ROUNDS {
            let mut cancelled = Vec::new();
            for (index, resamples) in self.passes(changed, &choices).into_iter().enumerate() {
                // The main stack's memory goes to the stack of the stand-ins.
                sweep.release();
                let name = format!("{}-{round}-{index}", self.resamples.name);
                cancelled.extend(self.score_pass(&name, &resamples, &choices, &mut scores)?);
            }
            changed = self.assign_stand_ins(&cancelled, round + 1, &mut choices);
        }
        Ok(scores)
    }

    /// The stand-ins for resamples that keep the whole sample's centring. With n rows x₁ … xₙ in a layer, row j adds
    /// xᵢ·xⱼ/n to the centring offset of every other row i, so an outlier still affects a resample that lacks it. The
    /// outlier is replaced where it could move the score by about 1%.
    fn stand_ins_for_outliers(&self, matrices: &Scorable<Description>) -> StandInsByResample {
        let samples = self.context.plan.shape.samples;
        let ratio = (samples as f64 / 100.0).max(1.0);
        let mut choices = StandInsByResample::new();
        for &layer in &matrices.layer_of_row {
            let Ok(Survey { squared_norms, .. }) = self.context.surveyed(layer).survey(self.measure.norm())
            else {
                continue;
            };
            let mut reordered = squared_norms.clone();
            let (_, &mut median, _) = reordered.select_nth_unstable_by(samples / 2, f64::total_cmp);
            let is_outlier =
                |&row: &usize| median > 0.0 && squared_norms[row] > ratio * samples as f64 * median;
            let outliers = Vec::from_iter((0..samples).filter(is_outlier));
            for resample in 0..self.resamples.weights.len() / samples {
                let (lacked, held): (Vec<_>, Vec<_>) =
                    outliers.iter().partition(|&&row| self.lacks(resample, row));
                let held_squared_norm: f64 = held.into_iter().map(|row: usize| squared_norms[row]).sum();
                let replaced: Arc<[usize]> = lacked
                    .into_iter()
                    .filter(|&row| squared_norms[row] > ratio * held_squared_norm)
                    .collect();
                if !replaced.is_empty() {
                    choices
                        .entry(resample)
                        .or_default()
                        .insert(layer, StandIn { layer, replaced });
                }
            }
        }
        choices
    }

    fn weights(&self, resample: usize) -> &[f32] {
        let samples = self.context.plan.shape.samples;
        &self.resamples.weights[resample * samples..][..samples]
    }

    fn lacks(&self, resample: usize, row: usize) -> bool {
        self.weights(resample)[row] == 0.0
    }

    /// Gives each cancelled layer a stand-in with more rows replaced, if there is one. Returns the resamples that have changed.
    fn assign_stand_ins(
        &self,
        cancelled: &[Cancelled],
        round: usize,
        choices: &mut StandInsByResample,
    ) -> BTreeSet<usize> {
        let most_sharing = if round < SHARED_ROUNDS { usize::MAX } else { 1 };
        let mut by_stand_in = BTreeMap::<StandIn, Vec<usize>>::new();
        for &Cancelled { resample, layer } in cancelled {
            by_stand_in
                .entry(current_stand_in(choices, resample, layer))
                .or_default()
                .push(resample);
        }
        let mut changed = BTreeSet::new();
        for (StandIn { layer, replaced }, mut unassigned) in by_stand_in {
            while let Some(likely_outlier) = self.most_lacked_row(&unassigned, &replaced) {
                let sharing = unassigned.extract_if(.., |&mut resample| self.lacks(resample, likely_outlier));
                let sharing = Vec::from_iter(sharing.take(most_sharing));
                let all_lack = |&row: &usize| sharing.iter().all(|&resample| self.lacks(resample, row));
                let replaced = (0..self.context.plan.shape.samples).filter(all_lack).collect();
                let stand_in = StandIn { layer, replaced };
                for resample in sharing {
                    choices
                        .entry(resample)
                        .or_default()
                        .insert(layer, stand_in.clone());
                    changed.insert(resample);
                }
            }
        }
        changed
    }

    /// Of the rows that are not yet replaced, the row that is absent from the largest number of `resamples`.
    fn most_lacked_row(&self, resamples: &[usize], replaced: &[usize]) -> Option<usize> {
        let lacking = |&row: &usize| {
            resamples
                .iter()
                .filter(|&&resample| self.lacks(resample, row))
                .count()
        };
        let rows = (0..self.context.plan.shape.samples).filter(|row| replaced.binary_search(row).is_err());
        rows.max_by_key(lacking).filter(|row| lacking(row) > 0)
    }

    /// Deals resamples into passes over the tiles, each with no more stand-ins than the zoo has layers.
    fn passes(&self, resamples: BTreeSet<usize>, choices: &StandInsByResample) -> Vec<Vec<usize>> {
        let mut passes = Vec::<Vec<usize>>::new();
        let mut stand_ins = BTreeSet::new();
        for resample in resamples {
            stand_ins.extend(choices[&resample].values());
            match passes
                .last_mut()
                .filter(|_| stand_ins.len() <= self.context.plan.shape.layers())
            {
                Some(pass) => pass.push(resample),
                None => {
                    stand_ins = choices[&resample].values().collect();
                    passes.push(vec![resample]);
                }
            }
        }
        passes
    }

    /// The pairs of a resample that have a stand-in.
    fn pairs_to_rescore(
        &self,
        resample: usize,
        choices: &StandInsByResample,
    ) -> impl Iterator<Item = PairToRescore> {
        let slots = self.context.plan.shape.symmetric_slots();
        let scored = slots
            .pairs()
            .enumerate()
            .filter(move |&(_, pair)| slots.is_scored(pair));
        let stand_ins = &choices[&resample];
        scored.filter_map(move |(slot, (a, b))| {
            let (first, other) = if stand_ins.contains_key(&a) {
                (a, b)
            } else {
                (b, a)
            };
            let row = stand_ins.get(&first)?.clone();
            Some(PairToRescore {
                slot,
                row,
                column: current_stand_in(choices, resample, other),
            })
        })
    }

    /// Scores the stand-ins of some resamples against their partners, as a zoo of its own. Returns those that still cancel.
    fn score_pass(
        &self,
        name: &str,
        resamples: &[usize],
        choices: &StandInsByResample,
        scores: &mut [f64],
    ) -> Result<Vec<Cancelled>> {
        let pairs = resamples
            .iter()
            .flat_map(|&resample| self.pairs_to_rescore(resample, choices));
        let zoo = StandInZoo::of(pairs);
        let plan = self.plan_of(&zoo.members, zoo.columns().len());
        let layers: Vec<Layer> = zoo.members.iter().map(|member| self.layer_of(member)).collect();
        let surveys = self.surveys_of(&zoo.members, &layers)?;
        let run_slots = self.context.plan.shape.symmetric_slots().count();
        let zoo_slots = plan.shape.symmetric_slots();
        let batch_size = (plan.resample_batch * run_slots / zoo_slots.count()).max(1);

        let mut still_cancelled = BTreeSet::new();
        self.context.with_zoo(&plan, &layers, &surveys, |context| {
            let matrices = self.describe(context, &zoo.members);
            let mut sweep = Sweep::new(context, self.stack_rows(context, &matrices));
            for batch in resamples.chunks(batch_size) {
                let rescored =
                    weighted::scores(&mut sweep, &matrices, self.measure, &self.subset(name, batch))?;
                for (&resample, new_scores) in
                    batch.iter().zip(rescored.scores.chunks_exact(zoo_slots.count()))
                {
                    for pair in self.pairs_to_rescore(resample, choices) {
                        let (row, column) = zoo.layers_of(&pair);
                        scores[resample * run_slots + pair.slot] = new_scores[zoo_slots.slot(row, column)];
                    }
                }
                for cancelled in rescored.cancelled {
                    let resample = batch[cancelled.resample];
                    let stand_in = &zoo.members[cancelled.layer];
                    // Other resamples' stand-ins were scored under this resample too, and do not count.
                    if choices[&resample].get(&stand_in.layer) == Some(stand_in) {
                        still_cancelled.insert(Cancelled {
                            resample,
                            layer: stand_in.layer,
                        });
                    }
                }
            }
            Ok(())
        })?;
        Ok(Vec::from_iter(still_cancelled))
    }

    /// Some of the unit's resamples, as a unit of their own.
    fn subset(&self, name: &str, resamples: &[usize]) -> Resamples {
        let weights = resamples.iter().flat_map(|&resample| self.weights(resample));
        Resamples {
            name: format!("{name}-{}", resamples[0]),
            weights: weights.copied().collect(),
            method: self.resamples.method,
        }
    }

    fn stack_rows<'c>(
        &self,
        context: &Context<'c>,
        matrices: &Scorable<Description>,
    ) -> Vec<LayerMatrix<'c>> {
        let row_of = |(layer, matrix): (usize, &Description)| {
            let distances = squared_distances(context, layer, self.measure.norm(), matrix)?;
            Some(distances.with_entries(&matrix.entries))
        };
        matrices.iter().filter_map(row_of).collect()
    }

    /// A plan for a zoo of stand-ins. Its tiles are smaller if it has more layers, so that its stack takes no more memory than
    /// the run's.
    fn plan_of(&self, members: &[StandIn], against: usize) -> Plan {
        let plan = self.context.plan;
        let shape = Shape {
            features: members
                .iter()
                .map(|member| plan.shape.features[member.layer])
                .collect(),
            rdms: members
                .iter()
                .map(|member| plan.shape.rdms[member.layer])
                .collect(),
            against,
            models: Vec::new(),
            ..plan.shape.clone()
        };
        let entries_per_layer = plan.tile * plan.tile * plan.shape.layers() / members.len();
        let fitting_edge = entries_per_layer.isqrt() / EDGE_STEP * EDGE_STEP;
        Plan {
            shape,
            tile: fitting_edge.max(EDGE_STEP).min(plan.tile),
            ..plan.clone()
        }
    }

    /// A stand-in as a layer. The replacements are the rows nearest to the layer's median, since a copy of an outlier would be one too.
    fn layer_of(&self, StandIn { layer, replaced }: &StandIn) -> Layer<'_> {
        let source = &self.context.layers[*layer];
        if replaced.is_empty() {
            return source.clone();
        }
        let mut rows = Vec::from_iter(0..source.samples());
        let mut kept = Vec::from_iter((0..rows.len()).filter(|row| replaced.binary_search(row).is_err()));
        if !source.is_rdm()
            && let Ok(survey) = self.context.surveyed(*layer).survey(self.measure.norm())
        {
            kept.sort_by(|&a, &b| survey.squared_norms[a].total_cmp(&survey.squared_norms[b]));
            kept.truncate(kept.len().div_ceil(2));
        }
        for (&row, &replacement) in replaced.iter().zip(kept.iter().cycle()) {
            rows[row] = replacement;
        }
        source.select(rows.into())
    }

    fn surveys_of(&self, members: &[StandIn], layers: &[Layer]) -> Result<Surveys> {
        let mut surveys = Surveys::default();
        for (member_index, member) in members.iter().enumerate() {
            surveys.absorb(if member.replaced.is_empty() {
                self.context
                    .surveys
                    .renumbered(member.layer..member.layer + 1, member_index)
            } else {
                let ordered_norms = [];
                Surveys::of_layers(
                    self.context.backend,
                    &[self.measure.norm()],
                    &ordered_norms,
                    layers,
                    member_index..member_index + 1,
                )?
            });
        }
        Ok(surveys)
    }

    /// The stand-ins' matrices. A kernel keeps the bandwidth of the whole sample, in the stand-in's units.
    fn describe(&self, context: &Context, members: &[StandIn]) -> Scorable<Description> {
        let norm = self.measure.norm();
        Scorable::new(context.plan, |member_index| {
            let layer = members[member_index].layer;
            let surveyed = context.surveyed(member_index);
            let mut statistic = self.statistics[layer];
            if let Basis::KernelAtMedian(_) = self.measure.basis() {
                let ratio = surveyed.survey(norm)?.scale / self.context.surveyed(layer).survey(norm)?.scale;
                statistic = statistic * ratio * ratio;
            }
            self.measure.describe(surveyed, statistic)
        })
    }
}

/// A layer as a resample has it so far.
fn current_stand_in(choices: &StandInsByResample, resample: usize, layer: usize) -> StandIn {
    let chosen = choices.get(&resample).and_then(|stand_ins| stand_ins.get(&layer));
    chosen.cloned().unwrap_or_else(|| StandIn {
        layer,
        replaced: Arc::default(),
    })
}
