//! The zoo's scores against one target, from which each ranked model or layer gets its statistics.
//!
//! A *row* is always a row of the scores, and so one layer of the zoo. A *choice* is one of the things that a
//! candidate's best score is picked from: a layer if the target has subjects, and else a pair of layers.

use std::ops::Range;

use ndarray::{Array2, Array3, Axis};
use repsim_core::About;

use super::columns::Columns;
use super::options::By;
use super::types::{LayerScore, Ranked};
use crate::inference::sampling::{Estimates, Sampling};
use crate::inference::subjects::{closest, held_out, mean, mean_and_error};
use crate::results::frozen::FrozenPlan;

/// The `ndarray` index (row, column) of a score in [`Columns`].
pub type Cell = (usize, usize);

/// A model or a single layer that is ranked.
pub struct Candidate {
    /// The rows of its layers.
    pub rows: Range<usize>,
    /// The row of its closest layer, if any has a score.
    pub best_row: Option<usize>,
}

/// A model that the zoo is ranked against. Its columns are its layers, or with subjects its subjects.
pub struct Target<'a> {
    frozen: &'a FrozenPlan,
    /// The measure's properties, such as whether higher is closer.
    about: About,
    /// What was read of the results. It may hold other targets' columns too.
    pub columns: &'a Columns,
    /// The indices in `columns` of this target's columns that have any score.
    pub scored_columns: Vec<usize>,
    /// The score of each row's layer against the target as a whole.
    layer_scores: Vec<LayerScore>,
}

pub fn unless_nan(value: f64) -> Option<f64> {
    (!value.is_nan()).then_some(value)
}

impl<'a> Target<'a> {
    pub fn new(
        frozen: &'a FrozenPlan,
        about: About,
        columns: &'a Columns,
        target_layers: Range<usize>,
    ) -> Self {
        let has_scores = |&column: &usize| columns.scores.column(column).iter().any(|score| !score.is_nan());
        let scored_columns = target_layers
            .map(|layer| layer - columns.first_layer)
            .filter(has_scores)
            .collect();
        let mut target = Self {
            frozen,
            about,
            columns,
            scored_columns,
            layer_scores: Vec::new(),
        };
        let rows = 0..columns.scores.nrows();
        target.layer_scores = rows.map(|row| target.layer_score(row)).collect();
        target
    }

    fn has_subjects(&self) -> bool {
        self.frozen.plan.shape.subjects
    }

    /// One row's scores in the target's columns.
    fn scores(&self, row: usize) -> impl Iterator<Item = f64> {
        self.scored_columns
            .iter()
            .map(move |&column| self.columns.scores[(row, column)])
    }

    /// The cell with the closest of one row's scores, if the row has any.
    pub fn closest_cell(&self, row: usize) -> Option<Cell> {
        let index = closest(&self.about, self.scores(row))?;
        Some((row, self.scored_columns[index]))
    }

    fn layer_score(&self, row: usize) -> LayerScore {
        const UNDEFINED: LayerScore = LayerScore {
            mean: f64::NAN,
            sem: f64::NAN,
        };
        if !self.has_subjects() {
            let Some(cell) = self.closest_cell(row) else {
                return UNDEFINED;
            };
            return LayerScore {
                mean: self.columns.scores[cell],
                sem: f64::NAN,
            };
        }
        // A layer that lacks some subject would be averaged over a different set of subjects than the other layers.
        if self.scores(row).any(f64::is_nan) {
            return UNDEFINED;
        }
        let [mean, sem] = mean_and_error(&Vec::from_iter(self.scores(row)));
        LayerScore { mean, sem }
    }

    /// A candidate for each range of rows. The closest comes first, and those without a score come last.
    pub fn sorted_candidates(&self, candidate_rows: Vec<Range<usize>>) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for rows in candidate_rows {
            let means = self.layer_scores[rows.clone()].iter().map(|layer| layer.mean);
            let best_row = closest(&self.about, means).map(|offset| rows.start + offset);
            candidates.push(Candidate { rows, best_row });
        }

        let closeness = |candidate: &Candidate| match candidate.best_row {
            Some(row) => self.about.closeness(self.layer_scores[row].mean),
            None => f64::NEG_INFINITY,
        };
        candidates.sort_by(|a, b| closeness(b).total_cmp(&closeness(a)));
        candidates
    }

    /// The cells of a candidate's choices that have a score, as choices × subjects.
    ///
    /// Without subjects, each choice is a single cell, so the second axis has length 1.
    pub fn choices(&self, candidate: &Candidate) -> Array2<Cell> {
        let has_score = |&row: &usize| !self.layer_scores[row].mean.is_nan();
        let scored_rows = Vec::from_iter(candidate.rows.clone().filter(has_score));
        if self.has_subjects() {
            let shape = (scored_rows.len(), self.scored_columns.len());
            return Array2::from_shape_fn(shape, |(choice, subject)| {
                (scored_rows[choice], self.scored_columns[subject])
            });
        }

        let mut scored_cells = Vec::new();
        for &row in &scored_rows {
            for &column in &self.scored_columns {
                if !self.columns.scores[(row, column)].is_nan() {
                    scored_cells.push((row, column));
                }
            }
        }
        Array2::from_shape_fn((scored_cells.len(), 1), |(choice, _)| scored_cells[choice])
    }

    /// The candidate's [choices](Self::choices) that have a standard error. `None` if the closest choice has none.
    pub fn testable_choices(&self, candidate: &Candidate) -> Option<Array2<Cell>> {
        let choices = self.choices(candidate);
        let is_testable = |&choice: &usize| {
            let cells = choices.index_axis(Axis(0), choice);
            cells
                .iter()
                .all(|&(row, column)| self.columns.is_testable(row, column))
        };
        let indices = Vec::from_iter((0..choices.len_of(Axis(0))).filter(is_testable));
        let testable = choices.select(Axis(0), &indices);

        // A choice is kept or dropped with all its cells, so one cell is enough to tell whether it was kept.
        let cell_of_closest_choice = self.closest_cell(candidate.best_row?)?;
        let keeps_closest_choice = testable.iter().any(|&cell| cell == cell_of_closest_choice);
        keeps_closest_choice.then_some(testable)
    }

    /// The scores and resamples of some choices, signed so that higher is closer. A `baseline`, such as the level of
    /// chance, is subtracted from the scores but not from the resamples.
    pub fn estimates<'s>(
        &self,
        sampling: &'s Sampling,
        choices: &Array2<Cell>,
        baseline: Option<&Array2<f64>>,
    ) -> Estimates<'s> {
        let scores = choices.mapv(|cell| {
            let baseline = baseline.map_or(0.0, |baseline| baseline[cell]);
            self.about.closeness(self.columns.scores[cell] - baseline)
        });

        let (choice_count, subject_count) = choices.dim();
        let resampled = match &self.columns.resampled {
            Some(resampled_scores) => {
                let resample_count = resampled_scores.len_of(Axis(2));
                let shape = (choice_count, subject_count, resample_count);
                Array3::from_shape_fn(shape, |(choice, subject, resample)| {
                    let (row, column) = choices[(choice, subject)];
                    self.about.closeness(resampled_scores[(row, column, resample)])
                })
            }
            None => Array3::zeros((choice_count, subject_count, 0)),
        };
        Estimates::new(sampling, scores.view(), resampled.view())
    }

    /// A candidate's entry in the ranking, still without its interval and its test against chance.
    pub fn to_ranked(&self, candidate: &Candidate, by: By) -> Ranked {
        let names = &self.frozen.layers;
        let first_row = candidate.rows.start;
        let row_of_named_layer = match by {
            By::Model => candidate.best_row,
            By::Layer => Some(first_row),
        };
        // This list has all layers, sorted by depth within each model. So a model's range in it holds that model's rows.
        let layers_in_depth_order = &self.frozen.plan.shape.layers_in_depth_order;
        let rows_in_depth_order = match by {
            By::Model => &layers_in_depth_order[candidate.rows.clone()],
            By::Layer => std::slice::from_ref(&first_row),
        };
        let scores_in_depth_order = rows_in_depth_order.iter().map(|&row| self.layer_scores[row]);
        let mut ranked = Ranked {
            model: names[first_row].model.clone(),
            layer: row_of_named_layer.map(|row| names[row].layer.clone()),
            by_depth: scores_in_depth_order.collect(),
            ..Ranked::default()
        };
        let Some(best_row) = candidate.best_row else {
            return ranked;
        };

        ranked.mean = unless_nan(self.layer_scores[best_row].mean);
        ranked.sem = unless_nan(self.layer_scores[best_row].sem);
        if self.has_subjects() {
            let has_two_subjects = ranked.sem.is_some();
            if has_two_subjects {
                ranked.held_out_mean = unless_nan(self.held_out_mean(candidate));
            }
        } else if let Some((row, column)) = self.closest_cell(best_row) {
            ranked.target_layer = Some(names[self.columns.first_layer + column].layer.clone());
            if let Some(p_values) = &self.columns.p_adjusted {
                ranked.p_adjusted = unless_nan(p_values[(row, column)]);
            }
        }
        ranked
    }

    /// The mean of each subject's score at the layer that the other subjects prefer.
    fn held_out_mean(&self, candidate: &Candidate) -> f64 {
        let scores = self.choices(candidate).mapv(|cell| self.columns.scores[cell]);
        mean(held_out(&self.about, scores.view()))
    }
}
