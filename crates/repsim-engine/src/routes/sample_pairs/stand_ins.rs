//! Resamples that lose their digits in the weighted sums, and how they get them back.
//!
//! A layer's matrix is scaled and centred for the whole sample. If a few outliers decide the scale and the centring, a
//! resample that *lacks* them (gives them weight 0) loses its digits to cancellation. Such a resample is scored again
//! with a *stand-in* for the layer, in which samples that the resample lacks are replaced by typical ones. They still
//! have weight 0, so the score is the same, but the stand-in has a scale and a centring of its own. Resamples that lack
//! the same outliers share a stand-in.
//!
//! This goes in *rounds*, since a shared stand-in may still hold an outlier that one of its resamples lacks. Each round
//! replaces more samples for the resamples that still cancel, and scores them in one or more *passes* over the tiles.
//!
//! Resamples that are not centred anew cannot cancel. But they get a stand-in too, if an outlier that they lack has
//! shifted the whole sample's centring.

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

/// After this many rounds with shared stand-ins, a resample gets its own, in which all samples that it lacks are
/// replaced.
const SHARED_ROUNDS: usize = 3;

/// A layer with some samples replaced. With none, it is the layer itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct StandIn {
    layer: usize,
    /// The replaced samples, ascending.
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

/// One score to find again. The measure is symmetric, so the pair is ordered with a true stand-in first. The second may
/// be a layer as it is.
struct PairToRescore {
    /// Its slot in the run's scores.
    slot: usize,
    first: StandIn,
    second: StandIn,
}

/// The layers of one pass. The first members of its pairs are scored against the second members.
struct StandInZoo {
    /// All first members, sorted, and then all second members, sorted.
    members: Vec<StandIn>,
    first_count: usize,
}

impl StandInZoo {
    fn of(pairs: impl Iterator<Item = PairToRescore>) -> Self {
        let (firsts, seconds): (BTreeSet<_>, BTreeSet<_>) =
            pairs.map(|pair| (pair.first, pair.second)).unzip();
        Self {
            first_count: firsts.len(),
            members: firsts.into_iter().chain(seconds).collect(),
        }
    }

    fn seconds(&self) -> &[StandIn] {
        &self.members[self.first_count..]
    }

    /// The indices of a pair's two layers in `members`.
    fn layers_of(&self, pair: &PairToRescore) -> (usize, usize) {
        let first = self.members[..self.first_count].partition_point(|member| *member < pair.first);
        let among_seconds = self.seconds().partition_point(|member| *member < pair.second);
        (first, self.first_count + among_seconds)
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
        let mut to_rescore = if weighted::keeps_centring(self.measure, self.resamples) {
            choices = self.stand_ins_for_outliers(matrices);
            choices.keys().copied().collect()
        } else {
            let first_round = 0;
            self.assign_stand_ins(&cancelled, first_round, &mut choices)
        };
        for round in 0..=SHARED_ROUNDS {
            let mut still_cancelled = Vec::new();
            for (index, resamples) in self.passes(to_rescore, &choices).into_iter().enumerate() {
                // The main stack's memory goes to the stack of the stand-ins.
                sweep.release();
                let name = format!("{}-{round}-{index}", self.resamples.name);
                still_cancelled.extend(self.score_pass(&name, &resamples, &choices, &mut scores)?);
            }
            to_rescore = self.assign_stand_ins(&still_cancelled, round + 1, &mut choices);
        }
        Ok(scores)
    }

    /// The stand-ins for resamples that keep the whole sample's centring. Among a layer's n samples x₁ … xₙ, sample j
    /// adds xᵢ·xⱼ/n to the centring offset of every other sample i, so an outlier still affects a resample that lacks
    /// it. The outlier is replaced where it could move the score by about 1%.
    fn stand_ins_for_outliers(&self, matrices: &Scorable<Description>) -> StandInsByResample {
        let samples = self.context.plan.shape.samples;
        // To be replaced, an outlier's squared norm must be this many times both n · (the median squared norm) and the
        // sum over the outliers that the resample holds.
        let least_ratio = (samples as f64 / 100.0).max(1.0);
        let resample_count = self.resamples.weights.len() / samples;
        let mut choices = StandInsByResample::new();
        for &layer in &matrices.layer_of_row {
            let Ok(Survey { squared_norms, .. }) = self.context.surveyed(layer).survey(self.measure.norm())
            else {
                continue;
            };
            let mut reordered = squared_norms.clone();
            let (_, &mut median, _) = reordered.select_nth_unstable_by(samples / 2, f64::total_cmp);
            let outlier_threshold = least_ratio * samples as f64 * median;
            let is_outlier = |&sample: &usize| median > 0.0 && squared_norms[sample] > outlier_threshold;
            let outliers = Vec::from_iter((0..samples).filter(is_outlier));
            for resample in 0..resample_count {
                let (lacked, held): (Vec<usize>, Vec<usize>) =
                    outliers.iter().partition(|&&sample| self.lacks(resample, sample));
                let held_squared_norm: f64 = held.into_iter().map(|sample| squared_norms[sample]).sum();
                let replaced: Arc<[usize]> = lacked
                    .into_iter()
                    .filter(|&sample| squared_norms[sample] > least_ratio * held_squared_norm)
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

    fn lacks(&self, resample: usize, sample: usize) -> bool {
        self.weights(resample)[sample] == 0.0
    }

    /// Gives each cancelled layer a stand-in with more samples replaced, if its resample lacks any more. Returns the
    /// resamples that have a new stand-in.
    ///
    /// It is not known which outlier is to blame. The likeliest is the sample that most of the cancelled resamples
    /// lack. Those resamples share one stand-in, which replaces every sample that all of them lack.
    fn assign_stand_ins(
        &self,
        cancelled: &[Cancelled],
        round: usize,
        choices: &mut StandInsByResample,
    ) -> BTreeSet<usize> {
        let most_sharers = if round < SHARED_ROUNDS { usize::MAX } else { 1 };
        let mut resamples_by_stand_in = BTreeMap::<StandIn, Vec<usize>>::new();
        for &Cancelled { resample, layer } in cancelled {
            resamples_by_stand_in
                .entry(current_stand_in(choices, resample, layer))
                .or_default()
                .push(resample);
        }
        let mut changed = BTreeSet::new();
        for (StandIn { layer, replaced }, mut unassigned) in resamples_by_stand_in {
            while let Some(likely_outlier) = self.most_lacked_sample(&unassigned, &replaced) {
                // Only the resamples that are taken leave `unassigned`.
                let sharers: Vec<usize> = unassigned
                    .extract_if(.., |&mut resample| self.lacks(resample, likely_outlier))
                    .take(most_sharers)
                    .collect();
                let all_lack = |&sample: &usize| sharers.iter().all(|&resample| self.lacks(resample, sample));
                let stand_in = StandIn {
                    layer,
                    replaced: (0..self.context.plan.shape.samples).filter(all_lack).collect(),
                };
                for resample in sharers {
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

    /// Of the samples that are not yet replaced, the one that most of `resamples` lack. It is `None` if they lack none.
    fn most_lacked_sample(&self, resamples: &[usize], replaced: &[usize]) -> Option<usize> {
        let times_lacked = |&sample: &usize| {
            resamples
                .iter()
                .filter(|&&resample| self.lacks(resample, sample))
                .count()
        };
        let samples = 0..self.context.plan.shape.samples;
        let unreplaced = samples.filter(|sample| replaced.binary_search(sample).is_err());
        unreplaced
            .max_by_key(times_lacked)
            .filter(|sample| times_lacked(sample) > 0)
    }

    /// Deals resamples into passes over the tiles, each with no more stand-ins than the run has layers.
    fn passes(&self, resamples: BTreeSet<usize>, choices: &StandInsByResample) -> Vec<Vec<usize>> {
        let mut passes = Vec::<Vec<usize>>::new();
        let mut stand_ins_of_pass = BTreeSet::new();
        for resample in resamples {
            stand_ins_of_pass.extend(choices[&resample].values());
            let fits_last_pass = stand_ins_of_pass.len() <= self.context.plan.shape.layers();
            if fits_last_pass && let Some(pass) = passes.last_mut() {
                pass.push(resample);
            } else {
                stand_ins_of_pass = choices[&resample].values().collect();
                passes.push(vec![resample]);
            }
        }
        passes
    }

    /// The pairs of layers in which a resample has a stand-in for one layer or both.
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
            let (first_layer, second_layer) = if stand_ins.contains_key(&a) {
                (a, b)
            } else {
                (b, a)
            };
            // The pair is dropped here if neither layer has a stand-in.
            let first = stand_ins.get(&first_layer)?.clone();
            Some(PairToRescore {
                slot,
                first,
                second: current_stand_in(choices, resample, second_layer),
            })
        })
    }

    /// Scores the [pairs to rescore](Self::pairs_to_rescore) of some resamples, as a zoo of their own, and overwrites
    /// their `scores`. Returns the layers that still cancel.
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
        let plan = self.plan_of(&zoo.members, zoo.seconds().len());
        let layers: Vec<Layer> = zoo.members.iter().map(|member| self.layer_of(member)).collect();
        let surveys = self.surveys_of(&zoo.members, &layers)?;
        let run_slot_count = self.context.plan.shape.symmetric_slots().count();
        let zoo_slots = plan.shape.symmetric_slots();
        // A batch has no more scores than a unit of the run, unless one resample alone has.
        let batch_size = (plan.resample_batch * run_slot_count / zoo_slots.count()).max(1);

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
                        let (first, second) = zoo.layers_of(&pair);
                        scores[resample * run_slot_count + pair.slot] =
                            new_scores[zoo_slots.slot(first, second)];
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

    /// The rows of the stand-ins' stack.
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

    /// A plan that scores a zoo of stand-ins against the last `against` of them. Its tiles are smaller if it has more
    /// layers than the run, so that its stack takes no more memory.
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

    /// A stand-in as a layer. For activations, the replacements come from the half of the remaining samples that lie
    /// nearest to the layer's median, since a copy of an outlier would be one too.
    fn layer_of(&self, StandIn { layer, replaced }: &StandIn) -> Layer<'_> {
        let source = &self.context.layers[*layer];
        if replaced.is_empty() {
            return source.clone();
        }
        let mut selection = Vec::from_iter(0..source.samples());
        let is_unreplaced = |sample: &usize| replaced.binary_search(sample).is_err();
        let mut replacements = Vec::from_iter((0..source.samples()).filter(is_unreplaced));
        if !source.is_rdm()
            && let Ok(survey) = self.context.surveyed(*layer).survey(self.measure.norm())
        {
            replacements.sort_by(|&a, &b| survey.squared_norms[a].total_cmp(&survey.squared_norms[b]));
            replacements.truncate(replacements.len().div_ceil(2));
        }
        for (&sample, &replacement) in replaced.iter().zip(replacements.iter().cycle()) {
            selection[sample] = replacement;
        }
        source.select(selection.into())
    }

    /// The members' surveys. A layer with nothing replaced reuses its survey from the run.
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

    /// Describes the stand-ins' matrices. A kernel keeps the bandwidth of the whole sample.
    fn describe(&self, context: &Context, members: &[StandIn]) -> Scorable<Description> {
        let norm = self.measure.norm();
        Scorable::new(context.plan, |member_index| {
            let layer = members[member_index].layer;
            let surveyed = context.surveyed(member_index);
            let mut statistic = self.statistics[layer];
            if let Basis::KernelAtMedian(_) = self.measure.basis() {
                // The median is of squared distances in the layer's scale, and the stand-in has a scale of its own.
                let ratio = surveyed.survey(norm)?.scale / self.context.surveyed(layer).survey(norm)?.scale;
                statistic = statistic * ratio * ratio;
            }
            self.measure.describe(surveyed, statistic)
        })
    }
}

/// A resample's stand-in for a layer so far, which is the layer itself if it has none.
fn current_stand_in(choices: &StandInsByResample, resample: usize, layer: usize) -> StandIn {
    let chosen = choices.get(&resample).and_then(|stand_ins| stand_ins.get(&layer));
    chosen.cloned().unwrap_or_else(|| StandIn {
        layer,
        replaced: Arc::default(),
    })
}
