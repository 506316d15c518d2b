//! What a plan fixes, and how a later command is checked against it.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use repsim_core::{Error, Result, Warning, as_flag, counted};
use repsim_io::{Dataset, Fingerprint, Inputs, LayerName, Manifest, ReadOptions};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::upgrade::{self, FORMAT};
use crate::plan::Plan;
use crate::request::{DeviceKind, Hardware, IntervalMethod, Request, Shape};

/// A run, as the user asks for it.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The program's version, with its commit and target.
    pub version: String,
    /// The options.
    pub request: Request,
    /// A tile's edge, if the planner is not to choose it.
    pub tile: Option<usize>,
    /// Whether a finished folder may grow by further layers and measures.
    pub extend: bool,
}

impl Spec {
    /// Chooses the kind of device, and plans for it. The text says why, if the choice was left open.
    pub(crate) fn choose_and_plan(
        &self,
        zoo: &Dataset,
        hardware: &Hardware,
    ) -> Result<(Plan, Option<String>)> {
        let mut cpu_plan = None;
        let (device, reason) = hardware.choose_for(&zoo.layers(), || {
            let plan = cpu_plan.insert(self.plan(zoo, DeviceKind::Cpu, hardware));
            // If the CPU cannot do the run, a GPU may.
            plan.as_ref().map_or(f64::INFINITY, Plan::cpu_flops)
        });
        let plan = match (device, cpu_plan) {
            (DeviceKind::Cpu, Some(plan)) => plan?,
            _ => self.plan(zoo, device, hardware)?,
        };
        Ok((plan, reason))
    }

    fn plan(&self, zoo: &Dataset, device: DeviceKind, hardware: &Hardware) -> Result<Plan> {
        if zoo.inputs.read.has_similarities()
            && self
                .request
                .bootstrap
                .is_some_and(|own| own.method == IntervalMethod::Percentile)
        {
            let cause = "⟦interval percentile⟧ puts a sample at distance 0 from its copy, which similarities have no value for";
            return Err(Error::input(format!("{cause}; give ⟦interval auto⟧")));
        }
        if !zoo.other_orders.is_empty() && self.request.folds.by_groups().is_some() {
            return Err(Error::input(
                "the inputs list the stimuli in different orders, and the labels of ⟦folds⟧ may follow either; give ⟦groups⟧ the \
                 name of a column or an array beside one input, or a table of ids and labels",
            ));
        }
        let plan = Plan::new(self.request.clone(), Shape::of(zoo)?, device, hardware, self.tile)?;
        Ok(Plan {
            unpacked: zoo.entries.iter().map(|entry| entry.unpacked).sum(),
            ..plan
        })
    }
}

/// The contents of `plan.json`, and the first part of `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrozenPlan {
    format: u64,
    /// The format that it was written in, before any upgrade.
    pub(crate) first_format: u64,
    /// The version of the program that made the plan.
    pub version: String,
    /// When, in seconds since 1970.
    pub planned_at: u64,
    /// The options and sizes.
    pub plan: Plan,
    /// With absolute paths.
    pub inputs: Inputs,
    /// Every file that a layer comes from.
    pub fingerprints: Vec<Fingerprint>,
    /// The result's rows, then its columns if they differ.
    pub layers: Vec<LayerName>,
    /// Each of those layers' array, and the samples' labels.
    pub manifest: Manifest,
    /// What was left out of the inputs, and why.
    pub skipped: Vec<String>,
    /// The warnings among those.
    pub notices: Vec<Warning>,
    /// What was read, and how.
    pub notes: Vec<String>,
    /// Each layer's place in its model.
    depths: Vec<usize>,
    /// Whether it has corrected p-values and the intervals of summaries, if it has any.
    pub(crate) by_models: bool,
    /// The hash of each layer that came from an array.
    pub(crate) arrays: Vec<String>,
}

pub(crate) fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

impl FrozenPlan {
    pub(crate) fn new(spec: &Spec, zoo: &Dataset, plan: Plan) -> Self {
        Self {
            format: FORMAT,
            first_format: FORMAT,
            version: spec.version.clone(),
            planned_at: now(),
            plan,
            inputs: zoo.inputs.clone(),
            fingerprints: Vec::new(),
            layers: zoo.names(),
            manifest: zoo.manifest.clone(),
            skipped: zoo
                .notices
                .in_full()
                .map(|notice| notice.spelled(as_flag))
                .collect(),
            notices: zoo.warnings(),
            notes: zoo.notes(),
            depths: zoo.entries.iter().map(|entry| entry.depth).collect(),
            by_models: true,
            arrays: Vec::new(),
        }
    }

    /// Each layer's place in its model.
    pub fn depths(&self) -> Vec<usize> {
        self.depths.clone()
    }

    /// Whether it has the resamples' scores and all figures of the summaries, where those apply.
    pub(crate) fn keeps_replicates(&self) -> bool {
        upgrade::keeps_replicates(self.first_format)
    }

    /// With what lets a later process know the inputs again.
    pub(crate) fn fingerprinted(self, zoo: &Dataset) -> Result<Self> {
        let files = BTreeSet::from_iter(
            zoo.entries
                .iter()
                .flat_map(|entry| &entry.files)
                .chain(&zoo.label_files),
        );
        let arrays = zoo.entries.iter().filter(|entry| entry.files.is_empty());
        Ok(Self {
            fingerprints: files
                .into_iter()
                .map(|file| Fingerprint::of(file))
                .collect::<Result<_>>()?,
            arrays: arrays
                .map(|entry| repsim_io::hash_of(&entry.layer))
                .collect::<Result<_>>()?,
            ..self
        })
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let damaged = |cause| format!("the plan is damaged: {cause}; delete its folder and plan again");
        let mut frozen: Self = upgrade::parse(json, damaged)?;
        frozen.check().map(|()| frozen)
    }

    /// Guards against a file that was edited by hand, and fills in what a file leaves out.
    pub(crate) fn check(&mut self) -> Result<()> {
        let Plan {
            shape,
            tile,
            resample_batch,
            ..
        } = &self.plan;
        let sound = self.layers.len() == shape.layers()
            && self.depths.len() == shape.layers()
            && self.manifest.arrays.len() == shape.layers()
            && shape.rdms.len() == shape.layers()
            && shape.against < shape.layers()
            && self.plan.prior_run.as_ref().is_none_or(|known| {
                known.places.len() == shape.layers() && known.has_whole_model.len() == shape.layers()
            })
            && shape.samples.min(*tile).min(*resample_batch) > 0;
        if !sound {
            return Err(Error::input("its sizes contradict each other"));
        }
        self.plan.shape.find_models(&self.layers, &self.depths);
        self.plan.check()
    }

    /// Every option by its name. They are compared whole, so a new one cannot be forgotten. The groups and the split count
    /// by what they say, and not by where they lie.
    fn options(&self) -> serde_json::Map<String, Value> {
        let design = &self.plan.shape.design;
        let sets = [
            json!(self.plan.request),
            json!({"device": self.plan.device, "tile": self.plan.tile}),
            json!(ReadOptions {
                groups: None,
                test: None,
                similarity_side: None,
                ..self.inputs.read.clone()
            }),
            json!({"groups": design.groups, "test": design.test}),
            self.inputs
                .read
                .similarity_side
                .map_or(Value::Null, |side| json!({"similarity": side})),
        ];
        sets.iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// The first option, apart from the `free` ones, in which `asked` differs.
    pub(crate) fn other_option(&self, asked: &Self, free: &[&str]) -> Option<String> {
        let new = asked.options();
        let differs = |(name, old): &(String, Value)| *old != new[name] && !free.contains(&name.as_str());
        let (name, old) = self.options().into_iter().find(differs)?;
        Some(difference(&name, &old, &new[&name]))
    }
}

fn difference(name: &str, old: &Value, new: &Value) -> String {
    if ["groups", "test", "folds"].contains(&name) && (old.is_array() || new.is_array()) {
        return difference_of_labels(name, old, new);
    }
    let mut fields = old.as_object().filter(|_| new.is_object()).into_iter().flatten();
    match fields.find(|(field, old)| new.get(field).is_some_and(|new| new != *old)) {
        Some((field, old)) => {
            format!(
                "⟦{name}⟧ has {field} {} there, {} here",
                plain(old),
                plain(&new[field])
            )
        }
        None => format!("⟦{name} {}⟧ there, ⟦{name} {}⟧ here", plain(old), plain(new)),
    }
}

/// The same for an option that may give each sample a label.
fn difference_of_labels(name: &str, old: &Value, new: &Value) -> String {
    let what = |value: &Value| match value {
        Value::Null => "no labels".into(),
        Value::Array(labels) => counted(labels.len(), "label"),
        count => format!("{count} folds"),
    };
    let labels = old
        .as_array()
        .zip(new.as_array())
        .filter(|(old, new)| old.len() == new.len());
    match labels.and_then(|(old, new)| old.iter().zip(new).position(|(old, new)| old != new)) {
        Some(sample) => format!(
            "the labels of ⟦{name}⟧ divide the samples in another way here, from sample {} on",
            sample + 1
        ),
        None => format!("⟦{name}⟧ has {} there, and {} here", what(old), what(new)),
    }
}

/// A value as a user would have typed it.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "null".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
