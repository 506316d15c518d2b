//! Reads a finished run's summaries: one number for each pair of models. A summary is the mean of the layer scores
//! that a [`Rule`] picks, such as each row layer's closest match.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::{Error, Measure, Result};

use super::parts::{self, MODELS_CHANCE, MODELS_CI};
use super::tables::{Results, row_blocks};
use crate::inference::summary::{ModelPair, Rule, RunningMean};

/// A summary's test against chance. Each shuffle is summarised by the same rule, so it picks its own best layers.
/// The numbers are NaN if the summary is undefined.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SummaryChance {
    /// The mean summary of the shuffles.
    pub mean: f64,
    /// (1 + the shuffles that reach the summary) / (1 + all shuffles).
    pub p_value: f64,
    /// (summary − q) / (1 − q), clamped to [0, 1], where q is the shuffles' 95th percentile. It is 0 unless the
    /// test is significant, and NaN for a distance.
    pub calibrated: f64,
}

impl Results {
    /// Describes which scores a rule averages in this run.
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
            let by_column_model = self.means_of_picked_scores(measure, rule, model)?;
            for (column, running_mean) in by_column_model.into_iter().enumerate() {
                summaries[(row, column)] = running_mean.mean();
            }
        }
        Ok(summaries)
    }

    /// For each column model, the mean of the scores that a rule picks against `model`, whose rows are read by blocks.
    fn means_of_picked_scores(
        &self,
        measure: Measure,
        rule: Rule,
        model: &Range<usize>,
    ) -> Result<Vec<RunningMean>> {
        let shape = &self.record.frozen.plan.shape;
        let measure_properties = &measure.about();
        let column_models = shape.column_models();
        let first_column = shape.column_layer(0);

        let mut by_column_model = vec![RunningMean::default(); column_models.len()];
        for block in row_blocks(model.len(), shape.result_columns()) {
            let rows = model.start + block.start..model.start + block.end;
            let scores = self.score_rows(measure, rows.clone())?;
            let score = |row_layer: usize, column_layer: usize| {
                scores[(row_layer - rows.start, column_layer - first_column)]
            };
            for (column_model, running_mean) in column_models.iter().zip(&mut by_column_model) {
                let pair = ModelPair {
                    shape,
                    about: measure_properties,
                    model: model.clone(),
                    target: column_model.clone(),
                    score,
                };
                *running_mean = pair.add_rows(rule, rows.clone(), *running_mean);
            }
        }
        Ok(by_column_model)
    }

    /// The ends of each summary's interval, if the run has them.
    pub fn summary_intervals(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<[f64; 2]>>> {
        self.values_for_rule(measure, MODELS_CI, rule)
    }

    /// Each summary's test against chance, if the run has such tests.
    pub fn summary_chances(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<SummaryChance>>> {
        let Some(values) = self.values_for_rule(measure, MODELS_CHANCE, rule)? else {
            return Ok(None);
        };
        let chances = values.mapv(|[mean, p_value, calibrated]| SummaryChance {
            mean,
            p_value,
            calibrated,
        });
        Ok(Some(chances))
    }

    /// One rule's slice of an array of row models × column models × rules × `N` values, if the run has that slice.
    fn values_for_rule<const N: usize>(
        &self,
        measure: Measure,
        part: &'static str,
        rule: Rule,
    ) -> Result<Option<Array2<[f64; N]>>> {
        if !self.has_part(measure, part) {
            return Ok(None);
        }
        let rules = parts::stored_rules(&self.record.frozen);
        let Some(rule_index) = rules.iter().position(|&stored| stored == rule) else {
            return Ok(None);
        };

        let (row_count, column_count) = self.summary_shape();
        let mut values = Array2::from_elem((row_count, column_count), [f64::NAN; N]);
        for row in 0..row_count {
            let by_column_model = self
                .matrix(measure, Some(part), row..row + 1)?
                .into_shape_with_order((column_count, rules.len(), N))
                .map_err(Error::failure)?;
            for column in 0..column_count {
                values[(row, column)] =
                    std::array::from_fn(|index| by_column_model[(column, rule_index, index)]);
            }
        }
        Ok(Some(values))
    }
}
