//! A measure's scores as users get them: each with its interval, its test, and the reason if it is undefined.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Zip};
use repsim_core::{Measure, Result, Undefined};

use super::tables::Results;
use crate::inference::{Chance, Interval, Score, resample, shuffle};

/// One measure's scores for all pairs of layers, or for those of some rows.
#[derive(Clone, Debug)]
pub struct Scored {
    measure: Measure,
    values: Array2<f64>,
    /// Why the layer of each row has no scores, if it has none.
    undefined_rows: Vec<Option<Undefined>>,
    /// Why the layer of each column has no scores, if it has none.
    undefined_columns: Vec<Option<Undefined>>,
    intervals: Option<Array2<Interval>>,
    chances: Option<Array2<Chance>>,
}

impl Scored {
    /// The measure.
    pub fn measure(&self) -> Measure {
        self.measure
    }

    /// The scores, with NaN where they are undefined.
    pub fn values(&self) -> ArrayView2<'_, f64> {
        self.values.view()
    }

    /// Why the layer of a row has no scores, if it has none.
    pub fn row_undefined(&self, row: usize) -> Option<Undefined> {
        *self.undefined_rows.get(row)?
    }

    /// Why the layer of a column has no scores, if it has none.
    pub fn column_undefined(&self, column: usize) -> Option<Undefined> {
        *self.undefined_columns.get(column)?
    }

    /// All that is known of one pair, or `None` outside the matrix.
    pub fn get(&self, row: usize, column: usize) -> Option<Score> {
        Some(Score {
            value: *self.values.get((row, column))?,
            undefined: self.row_undefined(row).or(self.column_undefined(column)),
            interval: self.intervals.as_ref().map(|intervals| intervals[(row, column)]),
            chance: self.chances.as_ref().map(|chances| chances[(row, column)]),
        })
    }
}

impl Results {
    /// The scores of some rows, with all that is known of them.
    pub fn scored(&self, measure: Measure, rows: Range<usize>) -> Result<Scored> {
        let shape = &self.record.frozen.plan.shape;
        let values = self.score_rows(measure, rows.clone())?;
        let intervals = self.intervals(measure, &rows)?;
        let chances = self.chances(measure, &rows)?;

        let reason_of = self.record.undefined_reasons(measure);
        let column_layers = shape.column_layer(0)..shape.layers();
        Ok(Scored {
            measure,
            values,
            undefined_rows: rows.map(&reason_of).collect(),
            undefined_columns: column_layers.map(&reason_of).collect(),
            intervals,
            chances,
        })
    }

    /// The interval of each score in some rows, if the run has intervals for the measure.
    fn intervals(&self, measure: Measure, rows: &Range<usize>) -> Result<Option<Array2<Interval>>> {
        let Some(bootstrap) = self.record.frozen.plan.request.bootstrap else {
            return Ok(None);
        };
        let Some(&method) = self.record.intervals.get(&measure.to_string()) else {
            return Ok(None);
        };

        let read = |part| self.matrix(measure, Some(part), rows.clone());
        let [means, lows, highs, standard_errors, counts] = resample::PARTS.map(read);
        let intervals = Zip::from(&means?)
            .and(&lows?)
            .and(&highs?)
            .and(&standard_errors?)
            .and(&counts?)
            .map_collect(|&mean, &low, &high, &std, &count| Interval {
                mean,
                low,
                high,
                std,
                resamples: count as usize,
                level: bootstrap.level,
                method,
                seed: bootstrap.seed,
            });
        Ok(Some(intervals))
    }

    /// The test against chance of each score in some rows, if the run has permutations.
    fn chances(&self, measure: Measure, rows: &Range<usize>) -> Result<Option<Array2<Chance>>> {
        let Some(permutations) = self.record.frozen.plan.request.permutations else {
            return Ok(None);
        };

        let read = |part| self.matrix(measure, Some(part), rows.clone());
        let [p_values, means, adjusted] = shuffle::PARTS.map(read);
        // Some folders of format 1 lack the corrected p-values. For those folders, the failed read is no error.
        let has_adjusted_p_values = self.record.frozen.has_model_statistics;
        let adjusted = if has_adjusted_p_values {
            Some(adjusted?)
        } else {
            None
        };
        let chances = Zip::indexed(&p_values?)
            .and(&means?)
            .map_collect(|cell, &p_value, &mean| Chance {
                p_value,
                p_adjusted: adjusted.as_ref().map(|adjusted| adjusted[cell]),
                mean,
                permutations: permutations.count,
                seed: permutations.seed,
            });
        Ok(Some(chances))
    }
}
