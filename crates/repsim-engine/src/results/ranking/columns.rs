//! What a ranking reads of a result: the columns of some targets.

use std::ops::Range;

use ndarray::{Array2, Array3, Axis, s};
use repsim_core::{Measure, Result};

use crate::inference::resample::are_enough_scored;
use crate::inference::sampling::{FEWEST_STIMULI, Over};
use crate::plan::Plan;
use crate::request::Request;
use crate::results::parts::RESAMPLES;
use crate::results::tables::Results;

/// What unrelated layers score.
pub enum ChanceLevel {
    Zero,
    /// The mean of each pair's shuffles.
    Shuffled(Array2<f64>),
    Unknown,
}

/// Samples that depend on each other are alike in any layer, which only the folds of `ridge` make up for.
pub fn is_chance_zero(plan: &Plan, measure: Measure) -> bool {
    let computed = Request::computed(measure, plan.shape.samples);
    computed.about().chance_is_zero && (measure == Measure::Ridge || plan.dependence().is_independent())
}

/// Each array has all rows.
pub struct Columns {
    /// The first column's place among all layers.
    pub first_layer: usize,
    pub scores: Array2<f64>,
    /// Rows × columns × resamples, if the tests use them.
    pub resampled: Option<Array3<f64>>,
    /// Over stimuli, if the tests are over those and the run has intervals.
    pub standard_errors: Option<Array2<f64>>,
    pub p_adjusted: Option<Array2<f64>>,
    pub chance: ChanceLevel,
}

impl Columns {
    pub fn read(results: &Results, measure: Measure, layers: Range<usize>, over: Over) -> Result<Self> {
        let plan = &results.record.frozen.plan;
        let first_column = plan.shape.column_layer(0);
        let columns = layers.start - first_column..layers.end - first_column;
        let part = |name: &'static str, is_wanted: bool| {
            let is_read = is_wanted && results.has_part(measure, name);
            is_read
                .then(|| results.columns(measure, Some(name), columns.clone()))
                .transpose()
        };
        let matrix = |numbers: Array3<f64>| numbers.remove_axis(Axis(2));
        let chance = if is_chance_zero(plan, measure) {
            ChanceLevel::Zero
        } else {
            part("chance_mean", true)?
                .map(matrix)
                .map_or(ChanceLevel::Unknown, ChanceLevel::Shuffled)
        };
        let is_over_stimuli = over != Over::Subjects && plan.shape.samples >= FEWEST_STIMULI;
        Ok(Self {
            first_layer: layers.start,
            scores: matrix(results.columns(measure, None, columns.clone())?),
            resampled: part(RESAMPLES, is_over_stimuli)?,
            standard_errors: part("std", is_over_stimuli)?.map(matrix),
            p_adjusted: part("p_adjusted", !plan.shape.subjects)?.map(matrix),
            chance,
        })
    }

    /// Whether a pair has an interval, and a score in enough of the kept resamples. Tests over subjects need neither.
    pub fn is_testable(&self, row: usize, column: usize) -> bool {
        let Some((resampled, standard_errors)) = self.resampled.as_ref().zip(self.standard_errors.as_ref())
        else {
            return true;
        };
        let kept = resampled.slice(s![row, column, ..]);
        let scored = kept.iter().filter(|score| !score.is_nan()).count();
        !standard_errors[(row, column)].is_nan() && are_enough_scored(scored, kept.len())
    }
}
