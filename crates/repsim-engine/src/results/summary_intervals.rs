//! Computes the interval of each *summary*: the mean of the layer scores that a [`Rule`] picks for a pair of models.
//! This is done during the merge, since a result folder does not keep every resample.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use repsim_core::{Error, Measure, Result};

use super::parts::{INTERVAL_ENDS, MODELS_CI, SUBJECTS_CI};
use super::tables::{Results, Table, TableKey};
use crate::inference::resample::ResampledScores;
use crate::inference::summary::{ModelPair, Rule};
use crate::plan::Plan;

impl Results {
    /// Adds a measure's [`MODELS_CI`], and with subjects its [`SUBJECTS_CI`]. `scores` has the score in each slot,
    /// which is the index of a pair of layers in a flat list.
    pub(crate) fn add_summary_intervals(
        &mut self,
        measure: Measure,
        scores: &[f64],
        resampled: &ResampledScores,
    ) -> Result<()> {
        let plan = &self.record.frozen.plan;
        let intervals = SummaryIntervals {
            plan,
            measure,
            scores,
            resampled,
        };

        let models = plan.shape.row_models();
        let of_models = intervals.table(models, &Rule::ALL)?;
        self.tables.insert(TableKey::part(measure, MODELS_CI), of_models);

        if plan.shape.subjects {
            // A layer's mean over subjects is the mean summary of a model that has only this layer.
            let single_layers = Vec::from_iter((0..plan.shape.result_rows()).map(|layer| layer..layer + 1));
            let of_layers = intervals.table(&single_layers, &[Rule::Mean])?;
            self.tables
                .insert(TableKey::part(measure, SUBJECTS_CI), of_layers);
        }
        Ok(())
    }
}

/// What the intervals of one measure's summaries are computed from.
struct SummaryIntervals<'a> {
    plan: &'a Plan,
    measure: Measure,
    scores: &'a [f64],
    resampled: &'a ResampledScores<'a>,
}

impl SummaryIntervals<'_> {
    /// The ends of one summary's interval. Every resample keeps the layers that the rule chose on the whole sample,
    /// since choosing anew would bias the interval towards closer scores.
    fn ends(&self, model: &Range<usize>, column_model: &Range<usize>, rule: Rule) -> [f64; INTERVAL_ENDS] {
        let slots = self.plan.slots(self.measure);
        let pair = ModelPair {
            shape: &self.plan.shape,
            about: &self.measure.about(),
            model: model.clone(),
            target: column_model.clone(),
            score: |row_layer, column_layer| self.scores[slots.slot(row_layer, column_layer)],
        };
        let mut picked_slots = Vec::new();
        pair.each_pick(rule, model.clone(), |row_layer, column_layer| {
            picked_slots.push(slots.slot(row_layer, column_layer));
        });
        self.resampled.interval_of_mean(self.scores, &picked_slots)
    }

    /// An array of `models` × column models × `rules` × two ends.
    fn table(&self, models: &[Range<usize>], rules: &[Rule]) -> Result<Table> {
        let column_models = self.plan.shape.column_models();
        let pairs = models.par_iter().flat_map(|model| {
            column_models
                .par_iter()
                .map(move |column_model| (model, column_model))
        });
        let ends: Vec<f64> = pairs
            .flat_map_iter(|(model, column_model)| {
                rules
                    .iter()
                    .flat_map(|&rule| self.ends(model, column_model, rule))
            })
            .collect();

        let width = column_models.len() * rules.len() * INTERVAL_ENDS;
        let matrix = Array2::from_shape_vec((models.len(), width), ends).map_err(Error::failure)?;
        Ok(Table::Dense(matrix.into()))
    }
}
