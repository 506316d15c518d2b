//! How a run was made, and what a reader of its scores should know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use repsim_core::{Error, Measure, Result, Undefined, Warning, WarningKind};
use repsim_io::{LayerName, listed};
use serde::{Deserialize, Serialize};

use super::frozen::FrozenPlan;
use super::inputs::Hashes;
use super::{parts, seal, upgrade};
use crate::inference::resample::MOST_UNSCORED_PERCENT;
use crate::measures;
use crate::prepare::Health;
use crate::request::{GpuSetup, IntervalMethod};

/// The contents of `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The plan.
    #[serde(flatten)]
    pub frozen: FrozenPlan,
    /// The seed of the resamples and the shuffles.
    pub seed: Option<u64>,
    /// The device that did the work, or the last one to start on it.
    pub device: String,
    /// Each kind of GPU that took part.
    pub gpus: Vec<GpuSetup>,
    /// In seconds: `since_plan`, and `last_command` for the process that wrote the results.
    pub timings: BTreeMap<String, f64>,
    /// For each of the layers.
    pub health: Vec<Health>,
    /// For each measure, the method of its intervals.
    pub intervals: BTreeMap<String, IntervalMethod>,
    /// The measures under which some pair has a score, but no interval.
    #[serde(default)]
    pub missing_intervals: BTreeSet<String>,
    /// For each measure, the layers without a score, by their place in `layers`, and why.
    pub undefined: BTreeMap<String, Vec<(usize, Undefined)>>,
    /// The places in `layers` that needed more digits than the precision has, and were computed in f64 for some measure.
    #[serde(default)]
    pub promoted: BTreeSet<usize>,
    /// The hash of each layer's values.
    pub contents: Vec<Option<String>>,
    /// That of each other file.
    pub checksums: BTreeMap<PathBuf, String>,
    /// For each measure, the places in `layers` whose scores it doubts.
    pub doubted: BTreeMap<String, Vec<usize>>,
    /// With subjects, the lower and upper noise ceiling of each measure and target.
    pub noise_ceilings: BTreeMap<String, Vec<[Option<f64>; 2]>>,
}

impl Record {
    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let damaged = |cause| format!("it is damaged, or not repsim's ({cause}); choose another folder");
        let mut record: Self = upgrade::parse(json, damaged)?;
        record.frozen.check()?;
        let is_sound = record.health.len() == record.frozen.layers.len()
            && record.frozen.plan.prior_run.is_none()
            && record.contents.len() <= record.health.len()
            && record
                .doubted
                .values()
                .flatten()
                .all(|&layer| layer < record.health.len())
            && record.promoted.iter().all(|&layer| layer < record.health.len())
            && record
                .undefined
                .values()
                .all(|list| list.is_sorted_by_key(|(layer, _)| layer));
        if !is_sound {
            return Err(Error::input("its sizes contradict each other"));
        }
        if seal::fails_checksum(json) {
            return Err(Error::input(
                "it is damaged, or was edited: it does not match its own checksum; restore it, or score again into a new folder",
            ));
        }
        Ok(record)
    }

    /// `None` for a folder of a release that recorded none.
    pub(crate) fn hashes(&self) -> Option<Hashes> {
        let hash = |(layer, text): (usize, &Option<String>)| {
            Some((layer, u64::from_str_radix(text.as_ref()?, 16).ok()?))
        };
        (!self.contents.is_empty()).then(|| self.contents.iter().enumerate().filter_map(hash).collect())
    }

    /// The measures, in the order that they were asked for.
    pub fn measures(&self) -> &[Measure] {
        &self.frozen.plan.request.measures
    }

    /// The layers of the rows, and of the columns.
    pub fn layers(&self) -> (&[LayerName], &[LayerName]) {
        let layers = &self.frozen.layers;
        let (rows, columns) = self.frozen.plan.shape.result();
        (&layers[..rows], &layers[layers.len() - columns..])
    }

    /// The rows and the columns, with each model's layers in the order of their depths.
    pub fn by_depth(&self) -> [Vec<usize>; 2] {
        let shape = &self.frozen.plan.shape;
        let first_column = shape.column_layer(0);
        let rows = shape.by_depth[..shape.result_rows()].to_vec();
        let columns = shape.by_depth[first_column..]
            .iter()
            .map(|layer| layer - first_column)
            .collect();
        [rows, columns]
    }

    /// Whether a measure's matrix has each pair of layers twice.
    pub fn is_mirrored(&self, measure: Measure) -> bool {
        self.frozen.plan.shape.against == 0 && measure.about().symmetric
    }

    /// The names of the matrices that each measure has beside its scores.
    pub fn parts(&self) -> Vec<&'static str> {
        parts::of_pairs(&self.frozen)
    }

    /// The names of a measure's arrays that have other shapes.
    pub fn other_parts(&self, measure: Measure) -> Vec<&'static str> {
        parts::others(&self.frozen, measure)
    }

    /// The names of the rows' models, and of the columns'.
    pub fn models(&self) -> [Vec<&str>; 2] {
        self.frozen.plan.shape.sides().map(|side| {
            side.iter()
                .map(|own| &*self.frozen.layers[own.start].model)
                .collect()
        })
    }

    /// Why each layer has no score under a measure, by its place among all layers.
    pub(crate) fn reasons(&self, measure: Measure) -> impl Fn(usize) -> Option<Undefined> {
        let list = self
            .undefined
            .get(&measure.to_string())
            .map_or(&[][..], Vec::as_slice);
        move |layer| {
            list.binary_search_by_key(&layer, |&(own, _)| own)
                .ok()
                .map(|at| list[at].1)
        }
    }

    fn all_reasons(&self, layer: usize) -> Vec<(Measure, Undefined)> {
        self.measures()
            .iter()
            .filter_map(|&measure| Some((measure, self.reasons(measure)(layer)?)))
            .collect()
    }

    /// `ok`, or why the layer at this place has no score, under which measures.
    pub fn status(&self, layer: usize) -> String {
        match &self.all_reasons(layer)[..] {
            [] => "ok".into(),
            all @ [(_, first), ..]
                if all.len() == self.measures().len() && all.iter().all(|(_, reason)| reason == first) =>
            {
                first.to_string()
            }
            some => Vec::from_iter(
                some.iter()
                    .map(|(measure, reason)| format!("{measure}: {reason}")),
            )
            .join("; "),
        }
    }

    /// All that a reader of the scores should know.
    pub fn warnings(&self) -> Vec<Warning> {
        let FrozenPlan {
            plan,
            layers,
            notices,
            ..
        } = &self.frozen;
        let mut warnings = notices.clone();
        warnings.extend(plan.warnings());
        let two = (plan.shape.samples < 3)
            .then(|| "with fewer than 3 samples, the shapes alone fix every score".to_owned());
        let fixed = measures::groups(plan)
            .into_iter()
            .filter_map(|group| group.fixed_by(&plan.shape));
        warnings.extend(
            two.into_iter()
                .chain(fixed)
                .map(|text| Warning::new(WarningKind::Shape, text)),
        );
        for group in measures::groups(plan) {
            let measure = group.measures()[0].to_string();
            let names = self
                .doubted
                .get(&measure)
                .map(|own| listed(own.iter().map(|&layer| &layers[layer])));
            warnings.extend(names.map(|names| {
                Warning::new(WarningKind::Fit, format!("{measure}: {}: {names}", group.doubt()))
            }));
        }
        for (layer, name) in layers.iter().enumerate() {
            for alike in self.all_reasons(layer).chunk_by(|a, b| a.1 == b.1) {
                let measures =
                    Vec::from_iter(alike.iter().map(|(measure, _)| measure.to_string())).join(", ");
                let reason = alike[0].1;
                let text = format!("{name}: {reason}, so its {measures} scores are NaN");
                warnings.push(Warning::new(WarningKind::Undefined, text));
            }
        }
        for measure in &self.missing_intervals {
            let text = format!(
                "{measure}: some pairs have no interval, since over {MOST_UNSCORED_PERCENT}% of their resamples have no \
                 score. The samples are too few, or nearly all are equal in a layer"
            );
            warnings.push(Warning::new(WarningKind::Undefined, text));
        }
        warnings.extend(Health::warnings(&plan.shape, layers, &self.health));
        warnings.extend(GpuSetup::warning(&self.gpus));
        warnings
    }
}
