//! The zoo's scores against one target, as the figures of each model or layer that is ranked.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView1, Axis};
use repsim_core::About;

use super::columns::Columns;
use super::figures::{LayerScore, Ranked};
use super::options::By;
use crate::inference::sampling::{Estimates, Sampling};
use crate::inference::subjects::{closest, held_out, mean, mean_and_error};
use crate::results::frozen::FrozenPlan;

/// A row of the scores, and one of the [`Columns`].
pub type Cell = (usize, usize);

/// A model or a single layer that is ranked.
pub struct Candidate {
    pub rows: Range<usize>,
    /// The row of its closest layer, if any has a score.
    pub best_row: Option<usize>,
}

pub struct Target<'a> {
    frozen: &'a FrozenPlan,
    about: About,
    pub read: &'a Columns,
    /// The columns of its subjects or layers that have any score.
    pub columns: Vec<usize>,
    by_row: Vec<LayerScore>,
}

pub fn known(value: f64) -> Option<f64> {
    (!value.is_nan()).then_some(value)
}

impl<'a> Target<'a> {
    pub fn new(frozen: &'a FrozenPlan, about: About, read: &'a Columns, layers: Range<usize>) -> Self {
        let has_scores = |&column: &usize| read.scores.column(column).iter().any(|score| !score.is_nan());
        let columns = layers
            .map(|layer| layer - read.first_layer)
            .filter(has_scores)
            .collect();
        let target = Self {
            frozen,
            about,
            read,
            columns,
            by_row: Vec::new(),
        };
        Self {
            by_row: (0..read.scores.nrows())
                .map(|row| target.layer_score(row))
                .collect(),
            ..target
        }
    }

    fn has_subjects(&self) -> bool {
        self.frozen.plan.shape.subjects
    }

    fn scores(&self, row: usize) -> impl Iterator<Item = f64> {
        self.columns
            .iter()
            .map(move |&column| self.read.scores[(row, column)])
    }

    pub fn closest_cell(&self, row: usize) -> Option<Cell> {
        closest(&self.about, self.scores(row)).map(|place| (row, self.columns[place]))
    }

    fn layer_score(&self, row: usize) -> LayerScore {
        let [mean, sem] = if !self.has_subjects() {
            [
                self.closest_cell(row)
                    .map_or(f64::NAN, |cell| self.read.scores[cell]),
                f64::NAN,
            ]
        } else if self.scores(row).any(f64::is_nan) {
            // Its mean would be over other people than those of the other layers.
            [f64::NAN; 2]
        } else {
            mean_and_error(&Vec::from_iter(self.scores(row)))
        };
        LayerScore { mean, sem }
    }

    /// The closest comes first, and those without a score last.
    pub fn candidates(&self, rows: impl Iterator<Item = Range<usize>>) -> Vec<Candidate> {
        let candidate = |rows: Range<usize>| {
            let best = closest(
                &self.about,
                self.by_row[rows.clone()].iter().map(|layer| layer.mean),
            );
            Candidate {
                best_row: best.map(|place| rows.start + place),
                rows,
            }
        };
        let closeness = |candidate: &Candidate| {
            candidate.best_row.map_or(f64::NEG_INFINITY, |row| {
                self.about.closeness(self.by_row[row].mean)
            })
        };
        let mut candidates = Vec::from_iter(rows.map(candidate));
        candidates.sort_by(|a, b| closeness(b).total_cmp(&closeness(a)));
        candidates
    }

    /// What a candidate's best score is chosen from: its layers × the subjects, or without subjects its pairs of layers × 1.
    pub fn choices(&self, candidate: &Candidate) -> Array2<Cell> {
        let rows = Vec::from_iter(
            candidate
                .rows
                .clone()
                .filter(|&row| !self.by_row[row].mean.is_nan()),
        );
        let cells = Array2::from_shape_fn((rows.len(), self.columns.len()), |(row, column)| {
            (rows[row], self.columns[column])
        });
        if self.has_subjects() {
            return cells;
        }
        let pairs = Vec::from_iter(cells.into_iter().filter(|&cell| !self.read.scores[cell].is_nan()));
        Array2::from_shape_fn((pairs.len(), 1), |(pair, _)| pairs[pair])
    }

    /// Those of a candidate's [choices](Self::choices) that have a standard error. `None` if the closest is not among them.
    pub fn testable_choices(&self, candidate: &Candidate) -> Option<Array2<Cell>> {
        let choices = self.choices(candidate);
        let is_testable = |cells: ArrayView1<Cell>| {
            cells
                .iter()
                .all(|&(row, column)| self.read.is_testable(row, column))
        };
        let places = Vec::from_iter((0..choices.nrows()).filter(|&place| is_testable(choices.row(place))));
        let testable = choices.select(Axis(0), &places);
        // With subjects, any cell of the closest layer would do.
        let closest_cell = self.closest_cell(candidate.best_row?)?;
        testable
            .iter()
            .any(|&cell| cell == closest_cell)
            .then_some(testable)
    }

    /// The estimates of some choices, with each score taken less its `baseline`.
    pub fn estimates<'s>(
        &self,
        sampling: &'s Sampling,
        cells: &Array2<Cell>,
        baseline: Option<&Array2<f64>>,
    ) -> Estimates<'s> {
        let less_baseline =
            |cell: Cell| self.read.scores[cell] - baseline.map_or(0.0, |baseline| baseline[cell]);
        let scores = cells.mapv(|cell| self.about.closeness(less_baseline(cell)));
        let resampled = match &self.read.resampled {
            Some(all) => Array3::from_shape_fn(
                (cells.nrows(), cells.ncols(), all.dim().2),
                |(choice, subject, resample)| {
                    let (row, column) = cells[(choice, subject)];
                    self.about.closeness(all[(row, column, resample)])
                },
            ),
            None => Array3::zeros((cells.nrows(), cells.ncols(), 0)),
        };
        Estimates::new(sampling, scores.view(), resampled.view())
    }

    /// All of a candidate's figures but its interval and its test against chance.
    pub fn describe(&self, candidate: &Candidate, by: By) -> Ranked {
        let names = &self.frozen.layers;
        let first_row = candidate.rows.start;
        let (named_row, rows_by_depth) = match by {
            By::Model => (
                candidate.best_row,
                &self.frozen.plan.shape.by_depth[candidate.rows.clone()],
            ),
            By::Layer => (Some(first_row), &[first_row][..]),
        };
        let mut ranked = Ranked {
            model: names[first_row].model.clone(),
            layer: named_row.map(|row| names[row].layer.clone()),
            by_depth: rows_by_depth.iter().map(|&row| self.by_row[row]).collect(),
            ..Ranked::default()
        };
        let Some(row) = candidate.best_row else {
            return ranked;
        };
        ranked.mean = known(self.by_row[row].mean);
        ranked.sem = known(self.by_row[row].sem);
        if self.has_subjects() {
            ranked.held_out_mean = ranked.sem.and_then(|_| known(self.held_out_mean(candidate)));
        } else if let Some(cell @ (_, column)) = self.closest_cell(row) {
            ranked.target_layer = Some(names[self.read.first_layer + column].layer.clone());
            ranked.p_adjusted = self
                .read
                .p_adjusted
                .as_ref()
                .and_then(|p_values| known(p_values[cell]));
        }
        ranked
    }

    fn held_out_mean(&self, candidate: &Candidate) -> f64 {
        mean(held_out(
            &self.about,
            self.choices(candidate).mapv(|cell| self.read.scores[cell]).view(),
        ))
    }
}
