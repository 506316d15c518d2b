//! Reads a finished run's summaries: one figure for each pair of models, from the scores of their layers.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::{Error, Measure, Result};

use super::parts::{self, MODELS_CHANCE, MODELS_CI};
use super::tables::{Results, row_blocks};
use crate::inference::summary::{ModelPair, Rule, RunningMean};

/// A summary's test against chance. Every shuffle is summed up by the same rule, and so chooses its own best layers.
/// The numbers are NaN if the summary is undefined.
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
    /// Describes which scores a rule sums up in this run.
    pub fn description(&self, rule: Rule) -> &'static str {
        if self.record.frozen.plan.shape.subjects {
            rule.description_with_subjects()
        } else {
            rule.description()
        }
    }

    /// The numbers of row models and of column models.
    fn summary_shape(&self) -> (usize, usize) {
        let row_models = self.record.frozen.plan.shape.row_models();
        let column_models = self.record.frozen.plan.shape.column_models();
        (row_models.len(), column_models.len())
    }

    /// The matrix of the row models against the column models.
    pub fn summary(&self, measure: Measure, rule: Rule) -> Result<Array2<f64>> {
        let models = self.record.frozen.plan.shape.row_models();
        let mut summaries = Array2::zeros(self.summary_shape());
        for (row, model) in models.iter().enumerate() {
            let by_target = self.picked_scores(measure, rule, model)?;
            for (column, picked) in by_target.into_iter().enumerate() {
                summaries[(row, column)] = picked.mean();
            }
        }
        Ok(summaries)
    }

    /// The scores that a rule picks for one model against each target. The model's rows are read block by block.
    fn picked_scores(&self, measure: Measure, rule: Rule, model: &Range<usize>) -> Result<Vec<RunningMean>> {
        let shape = &self.record.frozen.plan.shape;
        let about = &measure.about();
        let targets = shape.column_models();
        let first_column = shape.column_layer(0);

        let mut by_target = vec![RunningMean::default(); targets.len()];
        for block in row_blocks(model.len(), shape.result_columns()) {
            let rows = model.start + block.start..model.start + block.end;
            let scores = self.matrix(measure, None, rows.clone())?;
            let score = |row_layer: usize, column_layer: usize| {
                scores[(row_layer - rows.start, column_layer - first_column)]
            };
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
        Ok(by_target)
    }

    /// The ends of each summary's interval, if the run has those.
    pub fn summary_intervals(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<[f64; 2]>>> {
        self.values_for_rule(measure, MODELS_CI, rule)
    }

    /// Each summary's test against chance, if the run has those.
    pub fn summary_chances(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<SummaryChance>>> {
        let Some(figures) = self.values_for_rule(measure, MODELS_CHANCE, rule)? else {
            return Ok(None);
        };
        let chances = figures.mapv(|[mean, p_value, calibrated]| SummaryChance {
            mean,
            p_value,
            calibrated,
        });
        Ok(Some(chances))
    }

    /// One rule's slice of an array of row models × column models × rules × `N` figures, if the run has that slice.
    fn values_for_rule<const N: usize>(
        &self,
        measure: Measure,
        part: &'static str,
        rule: Rule,
    ) -> Result<Option<Array2<[f64; N]>>> {
        if !self.has_part(measure, part) {
            return Ok(None);
        }
        let rules = parts::rules(&self.record.frozen);
        let Some(rule_index) = rules.iter().position(|&stored| stored == rule) else {
            return Ok(None);
        };

        let (model_count, target_count) = self.summary_shape();
        let mut figures = Array2::from_elem((model_count, target_count), [f64::NAN; N]);
        for model in 0..model_count {
            let by_target = self
                .matrix(measure, Some(part), model..model + 1)?
                .into_shape_with_order((target_count, rules.len(), N))
                .map_err(Error::failure)?;
            for target in 0..target_count {
                figures[(model, target)] =
                    std::array::from_fn(|figure| by_target[(target, rule_index, figure)]);
            }
        }
        Ok(Some(figures))
    }
}
