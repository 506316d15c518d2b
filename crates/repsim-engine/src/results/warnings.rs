//! What a reader of a run's scores should know: the warnings, and each layer's status.

use repsim_core::{Measure, Undefined, Warning, WarningKind};
use repsim_io::listed;

use super::record::Record;
use crate::inference::resample::MOST_UNSCORED_PERCENT;
use crate::measures;
use crate::prepare::Health;
use crate::request::GpuSetup;

/// A measure under which some layer has no score, and why.
struct MissingScore {
    measure: Measure,
    reason: Undefined,
}

impl Record {
    fn missing_scores(&self, layer: usize) -> Vec<MissingScore> {
        let mut missing = Vec::new();
        for &measure in self.measures() {
            let reason_of = self.undefined_reasons(measure);
            if let Some(reason) = reason_of(layer) {
                missing.push(MissingScore { measure, reason });
            }
        }
        missing
    }

    /// `ok`, or why the layer with this index has no score. The measures are named unless one reason holds for all.
    pub fn status(&self, layer: usize) -> String {
        let missing = self.missing_scores(layer);
        let Some(first) = missing.first() else {
            return "ok".into();
        };

        let is_alike_for_all_measures = missing.len() == self.measures().len()
            && missing.iter().all(|score| score.reason == first.reason);
        if is_alike_for_all_measures {
            return first.reason.to_string();
        }
        let texts = missing
            .iter()
            .map(|MissingScore { measure, reason }| format!("{measure}: {reason}"));
        Vec::from_iter(texts).join("; ")
    }

    /// All that a reader of the scores should know.
    pub fn warnings(&self) -> Vec<Warning> {
        let plan = &self.frozen.plan;
        let mut warnings = self.frozen.notices.clone();
        warnings.extend(plan.warnings());
        warnings.extend(self.shape_warnings());
        warnings.extend(self.fit_warnings());
        warnings.extend(self.missing_score_warnings());
        warnings.extend(self.missing_interval_warnings());
        warnings.extend(Health::warnings(&plan.shape, &self.frozen.layers, &self.health));
        warnings.extend(GpuSetup::warning(&self.gpus));
        warnings
    }

    /// Warns of scores that follow from the layers' shapes, whatever their values are.
    fn shape_warnings(&self) -> Vec<Warning> {
        let plan = &self.frozen.plan;
        let mut warnings = Vec::new();
        if plan.shape.samples < 3 {
            let text = "with fewer than 3 samples, the shapes alone fix every score";
            warnings.push(Warning::new(WarningKind::Shape, text));
        }
        for group in measures::groups(plan) {
            if let Some(text) = group.shape_warning(&plan.shape) {
                warnings.push(Warning::new(WarningKind::Shape, text));
            }
        }
        warnings
    }

    /// Names the [layers with a doubtful fit](Self::doubted), such as those whose ridge penalties lie at an end of the
    /// grid. The measures that are computed together have the same such layers, so the first one stands for its group.
    fn fit_warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for group in measures::groups(&self.frozen.plan) {
            let first_measure = group.measures()[0].to_string();
            if let Some(layers) = self.doubted.get(&first_measure) {
                let names = listed(layers.iter().map(|&layer| &self.frozen.layers[layer]));
                let text = format!("{first_measure}: {}: {names}", group.doubt());
                warnings.push(Warning::new(WarningKind::Fit, text));
            }
        }
        warnings
    }

    /// Consecutive measures that have no score for a layer for the same reason share one warning.
    fn missing_score_warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (layer, name) in self.frozen.layers.iter().enumerate() {
            let missing = self.missing_scores(layer);
            for alike in missing.chunk_by(|a, b| a.reason == b.reason) {
                let measures = Vec::from_iter(alike.iter().map(|score| score.measure.to_string())).join(", ");
                let reason = alike[0].reason;
                let text = format!("{name}: {reason}, so its {measures} scores are NaN");
                warnings.push(Warning::new(WarningKind::Undefined, text));
            }
        }
        warnings
    }

    fn missing_interval_warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for measure in &self.missing_intervals {
            let text = format!(
                "{measure}: some pairs have no interval, since over {MOST_UNSCORED_PERCENT}% of their resamples have no \
                 score. The samples are too few, or nearly all are equal in a layer"
            );
            warnings.push(Warning::new(WarningKind::Undefined, text));
        }
        warnings
    }
}
