//! Folders of earlier releases. Their JSON is brought to the current format as it is read, and no file is changed.

use repsim_core::{Design, Error, Measure, Result, RowOrder, Undefined, Warning, WarningKind};
use repsim_io::{ArrayManifest, Dataset, Fingerprint, LayerName, ReadOptions, SampleManifest, listed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::prepare::Health;
use crate::request::Request;

/// The version of `plan.json`, `run.json` and the files beside them.
pub const FORMAT: u64 = 3;

/// Reads `plan.json` or `run.json`. A file of a later release is refused by its version, before its fields can puzzle
/// anyone. `damaged` words any other fault.
pub fn parse<T: DeserializeOwned>(json: &[u8], damaged: impl Fn(serde_json::Error) -> String) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let parsed = match serde_json::from_slice(json) {
        Ok(Versioned { format }) if format > FORMAT => {
            return Err(Error::input(format!(
                "it has format {format}, and this repsim reads up to {FORMAT}; use a newer one"
            )));
        }
        Ok(Versioned { format: 1 }) => serde_json::from_slice(json)
            .map(from_format_1)
            .and_then(T::deserialize),
        Ok(Versioned { format: 2 }) => serde_json::from_slice(json)
            .map(renumbered)
            .and_then(T::deserialize),
        _ => serde_json::from_slice(json),
    };
    parsed.map_err(|cause| Error::input(damaged(cause)))
}

/// Adds the keys of `defaults` that the object at `pointer` lacks.
fn fill(run: &mut Value, pointer: &str, defaults: Value) {
    let (Some(Value::Object(object)), Value::Object(defaults)) = (run.pointer_mut(pointer), defaults) else {
        return;
    };
    for (key, default) in defaults {
        object.entry(key).or_insert(default);
    }
}

fn list<'a>(run: &'a Value, pointer: &str) -> &'a [Value] {
    run.pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// Format 1 gained keys from release to release, so any of them may be absent. It knew an RDM by a width of 0, and
/// subjects by an option.
fn from_format_1(mut run: Value) -> Value {
    let rdms = Vec::from_iter(list(&run, "/plan/shape/features").iter().map(|width| width == 0));
    let subjects = run
        .pointer("/plan/request/subjects")
        .is_some_and(|flag| flag == true);
    // Its lists of folds declared no groups, which takes a declaration of independence now.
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
    let shape = json!({"rdms": rdms, "subjects": subjects, "design": design, "has_gaps": false});
    fill(&mut run, "/plan/shape", shape);
    fill(&mut run, "/plan", json!({"gpu_memory": 0, "unpacked": 0}));
    fill(
        &mut run,
        "/inputs/read",
        json!(ReadOptions {
            subjects,
            ..ReadOptions::default()
        }),
    );

    let skipped = list(&run, "/skipped").iter().filter_map(Value::as_str);
    let notices = Vec::from_iter(skipped.map(|text| Warning::new(WarningKind::Skipped, text)));
    let frozen =
        json!({"notices": notices, "notes": [], "depths": places_in_models(&run), "by_models": false});
    fill(&mut run, "", frozen);
    if let Some(warning) = warning_of_imprecise_layers(&run)
        && let Some(notices) = run.get_mut("notices").and_then(Value::as_array_mut)
    {
        notices.push(json!(warning));
    }
    let manifest = manifest_of_names(&run);
    fill(
        &mut run,
        "",
        json!({"arrays": [], "first_format": 1, "manifest": manifest}),
    );
    let record = json!({
        "gpus": [], "promoted": [], "contents": [], "checksums": {}, "doubted": {}, "noise_ceilings": {},
    });
    fill(&mut run, "", record);
    renumbered(run)
}

/// Format 2 has the keys of the current one. Only its folder has [fewer arrays](keeps_replicates).
fn renumbered(mut run: Value) -> Value {
    if let Some(format) = run.get_mut("format") {
        *format = FORMAT.into();
    }
    run
}

/// Format 1 scored a layer at the run's precision even if that lost the order of its distances, and listed it.
fn warning_of_imprecise_layers(run: &Value) -> Option<Warning> {
    let name =
        |entry: &Value| LayerName::deserialize(list(run, "/layers").get(entry[0].as_u64()? as usize)?).ok();
    let names = listed(list(run, "/imprecise").iter().filter_map(name));
    let text = "the release that made this folder lost the order of some distances, which may have moved scores by rank; \
                score these layers again";
    (!names.is_empty()).then(|| Warning::new(WarningKind::Precision, format!("{text}: {names}")))
}

/// Nothing is known of a layer's array but the layer's name.
fn manifest_of_names(run: &Value) -> Value {
    let array = |layer: &Value| {
        let mut array = ArrayManifest::default();
        array.model = layer["model"].as_str().unwrap_or_default().into();
        array.name = layer["layer"].as_str().unwrap_or_default().into();
        array
    };
    json!({"arrays": Vec::from_iter(list(run, "/layers").iter().map(array)), "samples": SampleManifest::default()})
}

/// Without depths, a layer's place in its model is its place in the rows or the columns.
fn places_in_models(run: &Value) -> Vec<usize> {
    let layers = list(run, "/layers");
    let against = run
        .pointer("/plan/shape/against")
        .and_then(Value::as_u64)
        .unwrap_or(0);
    let (rows, columns) = layers.split_at(layers.len().saturating_sub(against as usize));
    let models = [rows, columns]
        .into_iter()
        .flat_map(|side| side.chunk_by(|a, b| a["model"] == b["model"]));
    models.flat_map(|model| 0..model.len()).collect()
}

/// Whether the release that wrote a folder read its inputs as this one does. If not, untouched files must still prove
/// themselves by their layers' hashes.
pub fn reads_alike(first_format: u64) -> bool {
    first_format == FORMAT
}

/// Whether the work of the release that wrote a plan is what this one would do. Format 1 promoted no layer, and
/// format 2 summed up no shuffle by model.
pub fn computes_alike(first_format: u64) -> bool {
    first_format == FORMAT
}

/// Whether a folder has the resamples' scores, the summaries `matched` and `max`, and the summaries' tests against chance.
pub fn keeps_replicates(first_format: u64) -> bool {
    first_format >= 3
}

/// Why no work may be added to a run of an earlier release, if none may.
pub fn outdated(first_format: u64, request: &Request) -> Option<String> {
    let what = if request.folds.by_groups().is_some() {
        "penalties and shuffles for the groups of ⟦folds⟧"
    } else if request.measures.contains(&Measure::Ridge) {
        "the penalties of ridge"
    } else {
        return None;
    };
    (first_format == 1).then(|| format!("the release that began it chose {what} in another way"))
}

/// Why a finished run of an earlier release may not grow, if it has layers that needed more digits than they got.
pub fn short_of_digits(
    first_format: u64,
    notices: &[Warning],
    mut reasons: impl Iterator<Item = Undefined>,
) -> Option<String> {
    let has_such_layers = notices
        .iter()
        .any(|notice| notice.kind() == WarningKind::Precision)
        || reasons.any(|reason| reason == Undefined::RangeTooWide);
    (first_format == 1 && has_such_layers)
        .then(|| "the release that made it gave some layers fewer digits than they need".into())
}

/// A folder of the first release has no hashes, and matched rows by position.
pub fn doubt_without_hashes(
    old: &[Fingerprint],
    asked: &[Fingerprint],
    zoo: &Dataset,
    layer: usize,
) -> Option<String> {
    if zoo.is_reordered {
        return Some("its rows were matched by position, and these inputs have ids in other orders".into());
    }
    let Some(file) = zoo.entries[layer].files.first() else {
        return Some("it was made from files".into());
    };
    let new = asked.iter().find(|new| new.path == *file)?;
    let has_moved = |old: &Fingerprint| {
        old.path.file_name() == file.file_name() && asked.iter().all(|new| new.path != old.path)
    };
    let mut alike = old.iter().filter(|old| old.path == *file || has_moved(old));
    (!alike.any(|old| old.is_a_copy_of(new))).then(|| {
        format!(
            "{} has changed, or has lost its modification time, by which this older folder knows it",
            file.display()
        )
    })
}

/// Whether two surveys may be of the same values. The shares are rounded to four digits.
pub fn is_alike(a: &Health, b: &Health) -> bool {
    let is_near = |a: Option<f64>, b: Option<f64>| (a.unwrap_or(-1.0) - b.unwrap_or(-1.0)).abs() < 3e-4;
    a.non_finite == b.non_finite
        && is_near(a.top_column_share, b.top_column_share)
        && is_near(a.top_row_share, b.top_row_share)
}
