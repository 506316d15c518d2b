//! One target's ranking, with its intervals and tests.

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::Measure;

use super::columns::{ChanceLevel, Columns};
use super::figures::{Comparison, NoiseCeiling, Ranked, Ranking};
use super::options::By;
use super::target::{Candidate, Target, known};
use crate::inference::best_layer::{BestLayerTests, bonferroni_half_width};
use crate::inference::resample;
use crate::inference::sampling::{Estimates, Over, Sampling, StimulusResamples};
use crate::inference::subjects::holm;
use crate::plan::Plan;
use crate::results::record::Record;
use crate::routes::tie_tolerance;

/// The comparisons grow as the square of the candidates, so only the closest so many are compared.
const MOST_COMPARED: usize = 200;

pub struct Ranker<'a> {
    pub record: &'a Record,
    pub measure: Measure,
    pub by: By,
    pub over: Over,
    pub resamples: Option<StimulusResamples>,
    /// The most candidates that a ranking lists.
    pub top: usize,
}

/// What the tests found for one candidate with a score.
struct Tested<'a> {
    half_width: f64,
    /// Without the correction over the ranking.
    p_chance: Option<f64>,
    /// Whether some of its choices have no standard error, and so are not in the tests.
    leaves_out_layers: bool,
    /// They are kept only for a candidate that is compared.
    estimates: Option<Estimates<'a>>,
}

impl Ranker<'_> {
    fn plan(&self) -> &Plan {
        &self.record.frozen.plan
    }

    fn level(&self) -> f64 {
        self.plan()
            .request
            .bootstrap
            .map_or(0.95, |bootstrap| bootstrap.level)
    }

    /// The rows of each model or layer that is ranked against a target.
    pub fn candidate_rows(&self, target: &Range<usize>) -> Vec<Range<usize>> {
        let models = self.plan().shape.sides()[0]
            .iter()
            .filter(|&model| model != target)
            .cloned();
        match self.by {
            By::Model => models.collect(),
            By::Layer => models.flatten().map(|row| row..row + 1).collect(),
        }
    }

    /// `place` is the target's among all targets.
    pub fn against(&self, place: usize, columns: &Columns) -> Ranking {
        let frozen = &self.record.frozen;
        let layers = &frozen.plan.shape.sides()[1][place];
        let target = Target::new(frozen, self.measure.about(), columns, layers.clone());
        let candidates = target.candidates(self.candidate_rows(layers).into_iter());
        let listed = &candidates[..candidates.len().min(self.top)];
        let subjects = frozen.plan.shape.subjects.then_some(target.columns.len());
        let sampling = Sampling::new(self.over, subjects.unwrap_or(0), self.resamples);
        let ceiling = self
            .record
            .noise_ceilings
            .get(&self.measure.to_string())
            .and_then(|all| all.get(place));
        let has_layers = candidates.iter().any(|candidate| candidate.rows.len() > 1);
        let target_has_layers = subjects.is_none() && layers.len() > 1;
        let mut ranking = Ranking {
            measure: self.measure,
            target: frozen.layers[layers.start].model.clone(),
            noise_ceiling: ceiling.and_then(|&[lower, upper]| Some(NoiseCeiling { lower: lower?, upper })),
            models: listed
                .iter()
                .map(|candidate| target.describe(candidate, self.by))
                .collect(),
            candidates: candidates.len(),
            comparisons: Vec::new(),
            over: sampling.as_ref().map(|_| self.over),
            ci_level: self.level(),
            subjects,
            notes: Vec::new(),
            chooses_layers: has_layers || target_has_layers,
            leaves_out_layers: false,
            untested: Vec::new(),
            stimuli: frozen.plan.shape.samples,
            permutations: frozen.plan.request.shuffles().unwrap_or(0),
        };
        let scored_count = candidates.partition_point(|candidate| candidate.best_row.is_some());
        let scored = &listed[..listed.len().min(scored_count)];
        match &sampling {
            Some(sampling) => self.add_tests(&mut ranking, sampling, &target, scored, scored_count),
            None => self.add_figures_without_tests(&mut ranking, &target, scored),
        }
        correct_over_models(&mut ranking.models, scored_count);
        ranking.explained(&frozen.plan)
    }

    /// `scored` are the listed candidates with a score, and `scored_count` counts the unlisted ones too.
    fn add_tests(
        &self,
        ranking: &mut Ranking,
        sampling: &Sampling,
        target: &Target,
        scored: &[Candidate],
        scored_count: usize,
    ) {
        let tests = BestLayerTests::new(sampling, tie_tolerance(self.plan(), 1.0, 1.0));
        let test = |(place, candidate)| self.test(&tests, target, candidate, place < MOST_COMPARED);
        let tested: Vec<_> = scored.par_iter().enumerate().map(test).collect();
        for (ranked, tested) in ranking.models.iter_mut().zip(&tested) {
            let Some(tested) = tested else {
                ranking.leaves_out_layers = true;
                ranking.untested.push(self.name(ranked));
                continue;
            };
            self.set_interval(ranked, tested.half_width);
            ranked.p_chance = tested.p_chance;
            ranking.leaves_out_layers |= tested.leaves_out_layers;
        }
        let compared = tested.into_iter().take(MOST_COMPARED);
        let estimates = Vec::from_iter(compared.map(|tested| tested.and_then(|tested| tested.estimates)));
        ranking.comparisons = self.compare(&tests, &ranking.models, &estimates, scored_count);
    }

    /// With neither subjects nor resamples, only each pair's standard error and its shuffles are left to go by.
    fn add_figures_without_tests(&self, ranking: &mut Ranking, target: &Target, scored: &[Candidate]) {
        for (ranked, candidate) in ranking.models.iter_mut().zip(scored) {
            self.set_interval(
                ranked,
                self.half_width_without_resamples(target, candidate)
                    .unwrap_or(f64::NAN),
            );
            ranked.p_chance = ranked.p_adjusted;
        }
    }

    /// `None` if the candidate's closest layer has no standard error.
    fn test<'s>(
        &self,
        tests: &BestLayerTests<'s>,
        target: &Target,
        candidate: &Candidate,
        is_compared: bool,
    ) -> Option<Tested<'s>> {
        let choices = target.testable_choices(candidate)?;
        let estimates = target.estimates(tests.sampling, &choices, None);
        let p_chance = match &target.read.chance {
            ChanceLevel::Zero => known(tests.p_above_zero(&estimates)),
            ChanceLevel::Shuffled(means) => {
                known(tests.p_above_zero(&target.estimates(tests.sampling, &choices, Some(means))))
            }
            ChanceLevel::Unknown => None,
        };
        let half_width = tests.half_width(&estimates, self.level());
        let leaves_out_layers = choices.nrows() < target.choices(candidate).nrows();
        Some(Tested {
            half_width,
            p_chance,
            leaves_out_layers,
            estimates: is_compared.then_some(estimates),
        })
    }

    /// Without the resamples themselves, the layers' correlations are unknown, which leaves Bonferroni's bound.
    fn half_width_without_resamples(&self, target: &Target, candidate: &Candidate) -> Option<f64> {
        let standard_errors = target.read.standard_errors.as_ref()?;
        let standard_error = standard_errors[target.closest_cell(candidate.best_row?)?];
        let resamples = StimulusResamples::of(
            self.plan(),
            self.measure,
            resample::count(self.plan(), self.measure),
        );
        let degrees_of_freedom = resamples.independent_values().checked_sub(1)?;
        Some(bonferroni_half_width(
            standard_error,
            degrees_of_freedom,
            self.level(),
            target.choices(candidate).nrows(),
        ))
    }

    fn set_interval(&self, ranked: &mut Ranked, half_width: f64) {
        let [lowest, highest] = self.measure.about().range;
        let end = |reach: f64| known((ranked.mean? + reach).clamp(lowest, highest));
        [ranked.ci_low, ranked.ci_high] = [end(-half_width), end(half_width)];
    }

    /// All pairs of the candidates in `estimates`, with p = 1 where either is untested. The correction counts the pairs of all
    /// that have a score.
    fn compare(
        &self,
        tests: &BestLayerTests,
        ranked: &[Ranked],
        estimates: &[Option<Estimates>],
        scored_count: usize,
    ) -> Vec<Comparison> {
        let pairs =
            Vec::from_iter((0..estimates.len()).flat_map(|a| (a + 1..estimates.len()).map(move |b| (a, b))));
        let all_pairs = scored_count * scored_count.saturating_sub(1) / 2;
        let p_values: Vec<_> = pairs
            .par_iter()
            .map(|&(a, b)| match (&estimates[a], &estimates[b]) {
                (Some(closer), Some(other)) => tests.p_differs(closer, other, all_pairs),
                _ => 1.0,
            })
            .collect();
        let adjusted = holm(&p_values, all_pairs);
        let mean = |place: usize| ranked[place].mean.unwrap_or(f64::NAN);
        let comparison = |(index, &(place_a, place_b)): (usize, &(usize, usize))| Comparison {
            a: self.name(&ranked[place_a]),
            b: self.name(&ranked[place_b]),
            difference: mean(place_a) - mean(place_b),
            p: p_values[index],
            p_adjusted: adjusted[index],
            place_a,
            place_b,
        };
        pairs.iter().enumerate().map(comparison).collect()
    }

    fn name(&self, ranked: &Ranked) -> String {
        match ranked.layer.as_ref().filter(|_| self.by == By::Layer) {
            Some(layer) if ranked.model.is_empty() => layer.clone(),
            Some(layer) => format!("{}/{layer}", ranked.model),
            None => ranked.model.clone(),
        }
    }
}

/// Holm's correction of each `p_chance`, for all candidates with a score, whether they are listed or not.
fn correct_over_models(models: &mut [Ranked], scored_count: usize) {
    let adjusted = holm(
        &Vec::from_iter(models.iter().filter_map(|ranked| ranked.p_chance)),
        scored_count,
    );
    for (p, adjusted) in models
        .iter_mut()
        .filter_map(|ranked| ranked.p_chance.as_mut())
        .zip(adjusted)
    {
        *p = adjusted;
    }
}
