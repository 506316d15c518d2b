//! A finished run's summaries of pairs of models.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use repsim_core::{Error, Measure, Result};

use super::parts::{self, MODELS_CHANCE, MODELS_CI, SUBJECTS_CI};
use super::tables::{Results, Table, blocks};
use crate::inference::resample::Resampled;
use crate::inference::summary::{ModelPair, Picked, Rule};
use crate::plan::Plan;

/// A summary's test against chance. Every shuffle is summed up by the same rule, and so chooses its own best layers.
/// Its numbers are NaN if the summary is undefined.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SummaryChance {
    /// The mean summary of the shuffles.
    pub mean: f64,
    /// (1 + the shuffles that reach the summary) / (1 + all shuffles).
    pub p_value: f64,
    /// How far the summary lies on the way from the shuffles' 95th percentile to 1. It is NaN for a distance.
    pub calibrated: f64,
}

impl Results {
    /// What a rule takes in this run.
    pub fn description(&self, rule: Rule) -> &'static str {
        if self.record.frozen.plan.shape.subjects {
            rule.description_with_subjects()
        } else {
            rule.description()
        }
    }

    /// The numbers of row models and of column models.
    fn summary_shape(&self) -> [usize; 2] {
        self.record.frozen.plan.shape.sides().map(<[_]>::len)
    }

    /// The matrix of the row models against the column models.
    pub fn summary(&self, measure: Measure, rule: Rule) -> Result<Array2<f64>> {
        let shape = &self.record.frozen.plan.shape;
        let about = &measure.about();
        let [models, targets] = shape.sides();
        let first_column = shape.column_layer(0);
        let mut summaries = Array2::zeros(self.summary_shape());
        for (model, mut summaries) in models.iter().zip(summaries.outer_iter_mut()) {
            let mut by_target = vec![Picked::default(); targets.len()];
            for block in blocks((model.len(), shape.result_columns())) {
                let rows = model.start + block.start..model.start + block.end;
                let scores = self.matrix(measure, None, rows.clone())?;
                let score = |a: usize, b: usize| scores[(a - rows.start, b - first_column)];
                for (target, picked) in targets.iter().zip(&mut by_target) {
                    let pair = ModelPair {
                        shape,
                        about,
                        model: model.clone(),
                        target: target.clone(),
                        score,
                    };
                    *picked = pair.add_rows(rule, rows.clone(), *picked);
                }
            }
            summaries
                .iter_mut()
                .zip(by_target)
                .for_each(|(summary, picked)| *summary = picked.mean());
        }
        Ok(summaries)
    }

    /// The ends of each summary's interval, if the run has those.
    pub fn summary_intervals(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<[f64; 2]>>> {
        self.figures_of_rule(measure, MODELS_CI, rule)
    }

    /// Each summary's test against chance, if the run has those.
    pub fn summary_chances(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<SummaryChance>>> {
        let named = |[mean, p_value, calibrated]: [f64; 3]| SummaryChance {
            mean,
            p_value,
            calibrated,
        };
        Ok(self
            .figures_of_rule(measure, MODELS_CHANCE, rule)?
            .map(|figures| figures.mapv(named)))
    }

    /// One rule's part of an array of row models × column models × rules × `N` figures.
    fn figures_of_rule<const N: usize>(
        &self,
        measure: Measure,
        part: &'static str,
        rule: Rule,
    ) -> Result<Option<Array2<[f64; N]>>> {
        let rules = parts::rules(&self.record.frozen);
        let Some(place) = rules
            .iter()
            .position(|&known| known == rule)
            .filter(|_| self.has_part(measure, part))
        else {
            return Ok(None);
        };
        let mut figures = Array2::from_elem(self.summary_shape(), [f64::NAN; N]);
        for (model, mut figures) in figures.outer_iter_mut().enumerate() {
            let row = self.matrix(measure, Some(part), model..model + 1)?;
            let by_target = row
                .into_shape_with_order((figures.len(), rules.len(), N))
                .map_err(Error::failure)?;
            for (target, figures) in figures.iter_mut().enumerate() {
                *figures = std::array::from_fn(|figure| by_target[(target, place, figure)]);
            }
        }
        Ok(Some(figures))
    }

    /// `scores` has the score in each slot.
    pub(crate) fn add_summary_intervals(
        &mut self,
        measure: Measure,
        scores: &[f64],
        resampled: &Resampled,
    ) -> Result<()> {
        let plan = &self.record.frozen.plan;
        let intervals = SummaryIntervals {
            plan,
            measure,
            scores,
            resampled,
        };
        let [models, _] = plan.shape.sides();
        self.tables
            .insert((measure, Some(MODELS_CI)), intervals.table(models, &Rule::ALL)?);
        if plan.shape.subjects {
            let single_layers = Vec::from_iter((0..plan.shape.result_rows()).map(|layer| layer..layer + 1));
            self.tables.insert(
                (measure, Some(SUBJECTS_CI)),
                intervals.table(&single_layers, &[Rule::Mean])?,
            );
        }
        Ok(())
    }
}

struct SummaryIntervals<'a> {
    plan: &'a Plan,
    measure: Measure,
    scores: &'a [f64],
    resampled: &'a Resampled<'a>,
}

impl SummaryIntervals<'_> {
    /// Every resample keeps the layers that the rule chose on the whole sample, since choosing anew would shift the
    /// interval towards the closer end.
    fn ends(&self, model: &Range<usize>, target: &Range<usize>, rule: Rule) -> [f64; 2] {
        let slots = self.plan.slots(self.measure);
        let pair = ModelPair {
            shape: &self.plan.shape,
            about: &self.measure.about(),
            model: model.clone(),
            target: target.clone(),
            score: |a, b| self.scores[slots.slot(a, b)],
        };
        let mut picked = Vec::new();
        pair.each_pick(rule, model.clone(), |a, b| picked.push(slots.slot(a, b)));
        self.resampled.of_mean(self.scores, &picked)
    }

    /// `models` × targets × `rules` × two ends.
    fn table(&self, models: &[Range<usize>], rules: &[Rule]) -> Result<Table> {
        let [_, targets] = self.plan.shape.sides();
        let pairs = models
            .par_iter()
            .flat_map(|model| targets.par_iter().map(move |target| (model, target)));
        let ends = pairs
            .flat_map_iter(|(model, target)| rules.iter().flat_map(|&rule| self.ends(model, target, rule)));
        let table = Array2::from_shape_vec((models.len(), targets.len() * rules.len() * 2), ends.collect());
        Ok(Table::Whole(table.map_err(Error::failure)?.into()))
    }
}
