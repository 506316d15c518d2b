//! One measure's matrices and summaries, as the figures need them.

use ndarray::{Array2, Axis};
use repsim_core::{Measure, Result};
use repsim_engine::results::{Results, Rule, SummaryChance, closest};
use serde_json::{Value, json};

use super::sides::Side;
use super::{clustering, pack};

/// The value of a `part` argument that selects the scores themselves, and not a matrix beside them such as `ci_low`.
const SCORES: Option<&str> = None;

/// What is needed to write a `Measure` of `figures/data.js`, apart from its rankings.
pub struct MeasureData<'a> {
    pub results: &'a Results,
    pub measure: Measure,
    pub rows: &'a Side<'a>,
    /// The ways to summarise the scores of two models' layers as one number.
    pub rules: &'a [Rule],
}

impl MeasureData<'_> {
    pub fn to_json(&self) -> Result<Value> {
        let about = self.measure.about();
        let request = &self.results.record.frozen.plan.request;
        let shape = &self.results.record.frozen.plan.shape;
        let scores = self.in_depth_order(SCORES)?;
        let are_all_rdms = shape.rdms.iter().all(|&is_rdm| is_rdm);

        // The fixed range of colours starts at 0, unless a score is negative.
        let [lowest, highest] = about.finite_range();
        let range_start = if scores.iter().any(|&score| score < 0.0) {
            lowest
        } else {
            0.0
        };

        let mut data = json!({
            "name": self.measure,
            "title": self.measure.title(are_all_rdms),
            // +1 if a higher score is closer, and otherwise −1.
            "sign": about.closeness(1.0),
            "direction": about.direction,
            "mirrored": self.results.record.is_mirrored(self.measure),
            "range": [range_start, highest],
            "scores": self.packed(&scores, pack::ten_thousandths),
            "matches": self.closest_columns(&scores),
            "summaries": self.rules.iter().map(|&rule| self.summary(rule)).collect::<Result<Vec<_>>>()?,
        });
        if let Some((level, _resamples)) = request.intervals() {
            data["intervals"] = json!({
                "label": format!("{level}% interval over stimuli"),
                "ends": [
                    self.packed_part("ci_low", pack::ten_thousandths)?,
                    self.packed_part("ci_high", pack::ten_thousandths)?,
                ],
            });
        }
        if let Some(shuffles) = request.shuffles() {
            data["chance"] = json!({
                "shuffles": shuffles,
                "means": self.packed_part("chance_mean", pack::ten_thousandths)?,
                "reached": self.packed_part("p_value", |p| self.shuffles_reaching(p))?,
                "reachedByAny": self.packed_part("p_adjusted", |p| self.shuffles_reaching(p))?,
            });
        }
        Ok(data)
    }

    /// Whether the columns are the rows' layers. `against` counts the further layers that the rows were scored against.
    fn is_square(&self) -> bool {
        self.results.record.frozen.plan.shape.against == 0
    }

    /// The number of shuffles that reached a score, from its p-value, which is (1 + reached) / (1 + shuffles). Unlike the
    /// p-value, this number can be packed exactly.
    fn shuffles_reaching(&self, p_value: f64) -> f64 {
        let shuffles = self.results.record.frozen.plan.request.shuffles().unwrap_or(0);
        p_value * (1 + shuffles) as f64 - 1.0
    }

    /// The scores, or a part such as `ci_low`, with each model's layers in the order of their depths.
    fn in_depth_order(&self, part: Option<&str>) -> Result<Array2<f64>> {
        let [rows, columns] = self.results.record.by_depth();
        let values = self.results.whole(self.measure, part)?;
        if rows.is_sorted() && columns.is_sorted() {
            return Ok(values);
        }
        Ok(values.select(Axis(0), &rows).select(Axis(1), &columns))
    }

    /// Packs a matrix row by row. Of a mirrored (symmetric) matrix, only the lower triangle is kept.
    fn packed(&self, values: &Array2<f64>, to_integer: impl Fn(f64) -> f64) -> Value {
        let is_mirrored = self.results.record.is_mirrored(self.measure);
        let kept = values
            .indexed_iter()
            .filter(|((row, column), _)| !is_mirrored || column <= row);
        pack::integers(kept.map(|(_, &value)| to_integer(value)))
    }

    /// Packs a matrix that goes with the scores, such as `ci_low`, if the run has it.
    fn packed_part(&self, name: &str, to_integer: impl Fn(f64) -> f64) -> Result<Option<Value>> {
        if !self.results.record.parts().contains(&name) {
            return Ok(None);
        }
        let values = self.in_depth_order(Some(name))?;
        Ok(Some(self.packed(&values, to_integer)))
    }

    /// One score for each pair of models, by this rule.
    fn summary(&self, rule: Rule) -> Result<Value> {
        let values = self.results.summary(self.measure, rule)?;
        let pack_ends = |intervals: Array2<[f64; 2]>| {
            let lows = pack::scores(intervals.iter().map(|&[low, _]| low));
            let highs = pack::scores(intervals.iter().map(|&[_, high]| high));
            [lows, highs]
        };
        let pack_chances = |chances: Array2<SummaryChance>| {
            json!({
                "means": pack::scores(chances.iter().map(|chance| chance.mean)),
                "reached": pack::integers(chances.iter().map(|chance| self.shuffles_reaching(chance.p_value))),
                "calibrated": pack::scores(chances.iter().map(|chance| chance.calibrated)),
            })
        };
        Ok(json!({
            "values": pack::scores(values.iter().copied()),
            "ends": self.results.summary_intervals(self.measure, rule)?.map(pack_ends),
            "chance": self.results.summary_chances(self.measure, rule)?.map(pack_chances),
            "clusteredOrder": self.is_square().then(|| clustering::order(&self.measure.about(), &values)),
        }))
    }

    /// Each row's closest column. In a square matrix, the row's own model is left out, or just the row's own layer if
    /// there is no other model. A row without any score gets `None`.
    fn closest_columns(&self, scores: &Array2<f64>) -> Vec<Option<usize>> {
        let about = self.measure.about();
        let mut matches = Vec::new();
        for model in &self.rows.models {
            for row in model.layers.clone() {
                let excluded = if self.rows.models.len() > 1 {
                    model.layers.clone()
                } else {
                    row..row + 1
                };
                let is_excluded = |column: usize| self.is_square() && excluded.contains(&column);
                let row_scores = scores.row(row).into_iter().enumerate();
                let candidates =
                    row_scores.map(|(column, &score)| if is_excluded(column) { f64::NAN } else { score });
                matches.push(closest(&about, candidates));
            }
        }
        matches
    }
}
