//! Folders of earlier releases. Their JSON is brought to the current format as it is read, and no file is changed.
//!
//! An upgraded record has the current `format`. Its `written_format` still says which format it was written in.

use repsim_core::{Design, Error, Measure, Result, RowOrder, Undefined, Warning, WarningKind};
use repsim_io::{ArrayManifest, Dataset, Fingerprint, LayerName, ReadOptions, SampleManifest, listed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::prepare::Health;
use crate::request::Request;

/// The version of `plan.json`, `run.json` and the files beside them.
pub(super) const FORMAT: u64 = 3;

/// Reads `plan.json` or `run.json`. A file of a later release is refused by its version, before its unknown fields can
/// cause a puzzling error. `damaged` gives the message for any other fault.
pub(super) fn parse<T: DeserializeOwned>(
    json: &[u8],
    damaged: impl Fn(serde_json::Error) -> String,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let parse_upgraded = |upgrade: fn(Value) -> Value| {
        let old: Value = serde_json::from_slice(json)?;
        T::deserialize(upgrade(old))
    };
    let parsed = match serde_json::from_slice(json) {
        Ok(Versioned { format }) if format > FORMAT => {
            return Err(Error::input(format!(
                "it has format {format}, and this repsim reads up to {FORMAT}; use a newer one"
            )));
        }
        Ok(Versioned { format: 1 }) => parse_upgraded(from_format_1),
        Ok(Versioned { format: 2 }) => parse_upgraded(from_format_2),
        // The file has the current format, or it is damaged and this parse says how.
        _ => serde_json::from_slice(json),
    };
    parsed.map_err(|cause| Error::input(damaged(cause)))
}

/// The JSON pointer to the whole document.
const ROOT: &str = "";

/// Adds the keys of `defaults` that the object at `pointer` lacks.
fn add_defaults(run: &mut Value, pointer: &str, defaults: Value) {
    let (Some(Value::Object(object)), Value::Object(defaults)) = (run.pointer_mut(pointer), defaults) else {
        return;
    };
    for (key, default) in defaults {
        object.entry(key).or_insert(default);
    }
}

/// The items of the list at `pointer`, or none if there is no such list.
fn list<'a>(run: &'a Value, pointer: &str) -> &'a [Value] {
    match run.pointer(pointer) {
        Some(Value::Array(items)) => items,
        _ => &[],
    }
}

/// Format 1 gained keys from release to release, so any of them may be absent.
fn from_format_1(mut run: Value) -> Value {
    add_shape_and_options(&mut run);
    add_description_of_inputs(&mut run);
    let record_defaults = json!({
        "gpus": [], "promoted": [], "contents": [], "checksums": {}, "doubted": {}, "noise_ceilings": {},
    });
    add_defaults(&mut run, ROOT, record_defaults);
    from_format_2(run)
}

/// Format 2 has the keys of the current one. Only its folder has [fewer arrays](keeps_replicates).
fn from_format_2(mut run: Value) -> Value {
    if let Some(format) = run.get_mut("format") {
        *format = FORMAT.into();
    }
    run
}

/// Adds the keys that format 1 lacks in the shape and in the options for reading. It marked an RDM only by a width of 0,
/// and kept `subjects` in the request.
fn add_shape_and_options(run: &mut Value) {
    let rdms = Vec::from_iter(list(run, "/plan/shape/features").iter().map(|width| width == 0));
    let subjects = run.pointer("/plan/request/subjects") == Some(&Value::Bool(true));

    // This release treats samples with the same fold label as dependent, unless they are declared independent. Format 1
    // never did, so its samples get that declaration.
    let has_fold_labels = run.pointer("/plan/request/folds").is_some_and(Value::is_array);
    let order = if has_fold_labels {
        RowOrder::Independent
    } else {
        RowOrder::Undeclared
    };
    let design = Design {
        order,
        ..Design::default()
    };
    let read_options = ReadOptions {
        subjects,
        ..ReadOptions::default()
    };

    let shape = json!({"rdms": rdms, "subjects": subjects, "design": design, "has_gaps": false});
    add_defaults(run, "/plan/shape", shape);
    add_defaults(run, "/plan", json!({"gpu_memory": 0, "unpacked": 0}));
    add_defaults(run, "/inputs/read", json!(read_options));
}

/// Derives the warnings, the depths and the manifest from the little that format 1 recorded of its inputs.
fn add_description_of_inputs(run: &mut Value) {
    let skipped = list(run, "/skipped").iter().filter_map(Value::as_str);
    let notices = Vec::from_iter(skipped.map(|text| Warning::new(WarningKind::Skipped, text)));
    let defaults = json!({
        "notices": notices,
        "notes": [],
        "depths": depths_by_position(run),
        "by_models": false,
        "arrays": [],
        "first_format": 1,
        "manifest": manifest_of_names(run),
    });
    add_defaults(run, ROOT, defaults);

    if let Some(warning) = warning_of_imprecise_layers(run)
        && let Some(notices) = run.get_mut("notices").and_then(Value::as_array_mut)
    {
        notices.push(json!(warning));
    }
}

/// Format 1 scored a layer at the run's precision even if that lost the order of its distances. It listed such layers
/// under `imprecise`, in entries that start with the layer's index.
fn warning_of_imprecise_layers(run: &Value) -> Option<Warning> {
    let layers = list(run, "/layers");
    let name_of = |entry: &Value| {
        let layer = entry.get(0)?.as_u64()? as usize;
        LayerName::deserialize(layers.get(layer)?).ok()
    };
    let names = listed(list(run, "/imprecise").iter().filter_map(name_of));
    if names.is_empty() {
        return None;
    }
    let text = "the release that made this folder lost the order of some distances, which may have moved scores by rank; \
                score these layers again";
    Some(Warning::new(WarningKind::Precision, format!("{text}: {names}")))
}

/// A manifest that says nothing of each layer's array but the layer's name.
fn manifest_of_names(run: &Value) -> Value {
    let mut arrays = Vec::new();
    for layer in list(run, "/layers") {
        let mut array = ArrayManifest::default();
        array.model = layer["model"].as_str().unwrap_or_default().into();
        array.name = layer["layer"].as_str().unwrap_or_default().into();
        arrays.push(array);
    }
    json!({"arrays": arrays, "samples": SampleManifest::default()})
}

/// Where no depths were recorded, each model's layers are numbered in the order of the rows or the columns.
fn depths_by_position(run: &Value) -> Vec<usize> {
    let layers = list(run, "/layers");
    let against = run
        .pointer("/plan/shape/against")
        .and_then(Value::as_u64)
        .unwrap_or(0);
    let (rows, columns) = layers.split_at(layers.len().saturating_sub(against as usize));

    let mut depths = Vec::new();
    for side in [rows, columns] {
        for model in side.chunk_by(|a, b| a["model"] == b["model"]) {
            depths.extend(0..model.len());
        }
    }
    depths
}

/// Whether the release that wrote a folder read its inputs as this one does. If not, even untouched files must be
/// compared by their layers' hashes.
pub(super) fn reads_as_this_release(written_format: u64) -> bool {
    written_format == FORMAT
}

/// Whether the release that wrote a plan computes what this release does. Format 1 never computed a layer in f64
/// for lack of digits, and format 2 computed no summaries of shuffles.
pub fn computes_as_this_release(written_format: u64) -> bool {
    written_format == FORMAT
}

/// Whether a folder has the resamples' scores, the summaries `matched` and `max`, and the summaries' tests against chance.
pub fn keeps_replicates(written_format: u64) -> bool {
    written_format >= 3
}

/// Why no work may be added to a run, if an earlier release computed it by another method.
pub fn refusal_for_method(written_format: u64, request: &Request) -> Option<String> {
    if written_format != 1 {
        return None;
    }
    let choice = if request.folds.group_labels().is_some() {
        "penalties and shuffles for the groups of ⟦folds⟧"
    } else if request.measures.contains(&Measure::Ridge) {
        "the penalties of ridge"
    } else {
        return None;
    };
    Some(format!("the release that began it chose {choice} in another way"))
}

/// Why a finished run may not grow, if an earlier release gave some of its layers fewer digits than they need.
/// `undefined` has the reasons for all of the run's undefined scores.
pub(super) fn refusal_for_precision(
    written_format: u64,
    notices: &[Warning],
    mut undefined: impl Iterator<Item = Undefined>,
) -> Option<String> {
    let has_imprecise_layers = notices
        .iter()
        .any(|notice| notice.kind() == WarningKind::Precision)
        || undefined.any(|reason| reason == Undefined::RangeTooWide);
    if written_format == 1 && has_imprecise_layers {
        Some("the release that made it gave some layers fewer digits than they need".into())
    } else {
        None
    }
}

/// Checks that a layer of `zoo` is the one that a finished run scored, where that run recorded no hash of the layer.
/// Returns the reason if the layer may be another one.
///
/// A folder of the first release has no hashes, so the fingerprint of the layer's file must decide. That release also
/// matched rows by position.
pub(super) fn refusal_without_hash(
    old_files: &[Fingerprint],
    asked_files: &[Fingerprint],
    zoo: &Dataset,
    layer: usize,
) -> Option<String> {
    if zoo.is_reordered {
        return Some("its rows were matched by position, and these inputs have ids in other orders".into());
    }
    let Some(path) = zoo.entries[layer].files.first() else {
        return Some("it was made from files".into());
    };
    let new = asked_files.iter().find(|file| file.path == *path)?;

    for old in old_files {
        // The old file has this file's name, and its own path is no longer among the inputs.
        let may_have_moved_here = || {
            old.path.file_name() == path.file_name() && asked_files.iter().all(|file| file.path != old.path)
        };
        if (old.path == *path || may_have_moved_here()) && old.is_a_copy_of(new) {
            return None;
        }
    }
    Some(format!(
        "{} has changed, or has lost its modification time, by which this older folder knows it",
        path.display()
    ))
}

/// Whether two layers have the same statistics of their flaws, as layers with the same values must.
pub(super) fn has_same_health(old: &Health, new: &Health) -> bool {
    old.non_finite == new.non_finite
        && is_same_share(old.top_column_share, new.top_column_share)
        && is_same_share(old.top_row_share, new.top_row_share)
}

fn is_same_share(old: Option<f64>, new: Option<f64>) -> bool {
    /// A share is stored with four digits.
    const TOLERANCE: f64 = 3e-4;
    /// Stands for a missing share. No share is negative, so this matches only another missing share.
    const ABSENT: f64 = -1.0;

    (old.unwrap_or(ABSENT) - new.unwrap_or(ABSENT)).abs() < TOLERANCE
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three rows of two models, against one RDM whose model has the name of the last row's.
    fn run_of_format_1() -> Value {
        json!({
            "format": 1,
            "plan": {
                "request": {"subjects": true, "folds": [0, 1]},
                "shape": {"features": [4, 8, 2, 0], "against": 1},
            },
            "inputs": {"read": {}},
            "layers": [
                {"model": "a", "layer": "first"},
                {"model": "a", "layer": "second"},
                {"model": "b", "layer": "only"},
                {"model": "b", "layer": "rdm"},
            ],
            "skipped": ["a file"],
        })
    }

    #[test]
    fn format_1_gains_what_it_left_implicit() {
        let run = from_format_1(run_of_format_1());
        assert_eq!(run["format"], FORMAT);
        assert_eq!(run["first_format"], 1);
        assert_eq!(run["depths"], json!([0, 1, 0, 0]));
        assert_eq!(run["by_models"], false);
        assert_eq!(
            run["notices"],
            json!([Warning::new(WarningKind::Skipped, "a file")])
        );
        assert_eq!(list(&run, "/manifest/arrays").len(), 4);

        let shape = &run["plan"]["shape"];
        assert_eq!(shape["rdms"], json!([false, false, false, true]));
        assert_eq!(shape["subjects"], true);
        assert_eq!(
            Design::deserialize(&shape["design"]).unwrap().order,
            RowOrder::Independent
        );
    }

    #[test]
    fn keys_that_format_1_has_are_kept() {
        let mut run = run_of_format_1();
        run["depths"] = json!([1, 0, 0, 0]);
        run["by_models"] = json!(true);
        let run = from_format_1(run);
        assert_eq!(run["depths"], json!([1, 0, 0, 0]));
        assert_eq!(run["by_models"], true);
    }

    #[test]
    fn imprecise_layers_become_a_warning() {
        let mut run = run_of_format_1();
        assert!(warning_of_imprecise_layers(&run).is_none());
        run["imprecise"] = json!([[1, 0.5]]);
        let warning = warning_of_imprecise_layers(&run).unwrap();
        assert_eq!(warning.kind(), WarningKind::Precision);
        assert_eq!(list(&from_format_1(run), "/notices").len(), 2);
    }

    #[test]
    fn format_2_is_renumbered_and_a_later_format_is_refused() {
        let read = |json: &str| parse::<Value>(json.as_bytes(), |_| "damaged".into());
        assert_eq!(
            read(r#"{"format": 2, "first_format": 2}"#).unwrap(),
            json!({"format": FORMAT, "first_format": 2})
        );
        let refusal = read(r#"{"format": 99}"#).unwrap_err().to_string();
        assert!(refusal.contains("it has format 99"), "{refusal}");
        assert!(read("{").unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn shares_are_compared_up_to_their_rounding() {
        assert!(is_same_share(Some(0.1234), Some(0.1235)));
        assert!(!is_same_share(Some(0.1234), Some(0.1244)));
        assert!(is_same_share(None, None));
        assert!(!is_same_share(None, Some(0.0)));
    }
}
