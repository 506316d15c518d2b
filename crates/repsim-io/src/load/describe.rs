//! Shows what was read.

use repsim_core::counted;

use super::Loaded;
use crate::infer::{Form, Found, RdmLayout};
use crate::manifest::Axis;
use crate::notices::shortened;
use crate::options::Pool;

/// With more layers than this, each model gets one line.
const MOST_LAYERS: usize = 12;

fn shape(axes: &[usize]) -> String {
    Vec::from_iter(axes.iter().map(usize::to_string)).join(" × ")
}

/// What was done to one part, if anything.
fn treatment(found: &Found) -> Option<String> {
    let pooling = match &found.form {
        Form::Activations(pooling) => pooling,
        Form::Rdm(form) => {
            let layout = match form.layout {
                RdmLayout::Symmetric => "a matrix",
                RdmLayout::UpperTriangle => "the upper triangle",
                RdmLayout::LowerTriangle => "the lower triangle",
                RdmLayout::Pairs | RdmLayout::LowerPairs => "a list",
            };
            return Some(format!(
                "{layout} of {}",
                if form.is_similarity {
                    "similarities"
                } else {
                    "distances"
                }
            ));
        }
    };
    let what = if pooling.has_padding {
        "unmasked token"
    } else if found.axes.contains(&Axis::Token) {
        "token"
    } else {
        "position"
    };
    let rule = if found.axes.iter().any(|axis| axis.is_pooled()) {
        pooling.rule
    } else {
        Pool::Flatten
    };
    match rule {
        Pool::Flatten => (found.axes.len() > 2).then(|| "flattened".into()),
        Pool::Mean => Some(format!("mean over {what}s")),
        Pool::First => Some(format!("first {what}")),
        Pool::Last => Some(format!("last {what}")),
    }
}

/// Such as "512 × 7 × 768, mean over unmasked tokens → 512 × 768".
fn reading(
    Loaded {
        parts,
        layer,
        missing_columns,
        ..
    }: &Loaded,
) -> String {
    let found = &parts[0];
    let before = shape(&if found.stored.is_declared {
        found.stored.shape.clone()
    } else {
        found.shape()
    });
    let after = shape(&[layer.samples(), layer.features()]);
    let mut text = before.clone();
    if found.stored.is_declared {
        text += &format!(" as {}", Axis::joined(&found.stored.axes));
    }
    if found.pieces.len() > 1 {
        text += &format!(" in {} pieces", found.pieces.len());
    }
    let merged = if found.coordinate(Axis::Feature).is_some() {
        format!("{} files as one", parts.len())
    } else {
        format!("mean of {} repeats", parts.len())
    };
    let missing = format!(
        "without {} missing in every row",
        counted(missing_columns.len(), "column")
    );
    let steps = [
        found
            .extraction
            .as_ref()
            .map(|extraction| format!("extracted with pooling {}", extraction.pooling)),
        treatment(found),
        (parts.len() > 1).then_some(merged),
        (!missing_columns.is_empty()).then_some(missing),
    ];
    text.extend(steps.into_iter().flatten().map(|step| format!(", {step}")));
    if before == after {
        text
    } else {
        format!("{text} → {after}")
    }
}

fn line(layers: &[Loaded]) -> String {
    let mut by_depth = Vec::from_iter(layers);
    by_depth.sort_by_key(|loaded| loaded.parts[0].depth);
    let Found { model, name, .. } = &layers[0].parts[0];
    let [first, .., last] = by_depth[..] else {
        let separator = if model.is_empty() { "" } else { "/" };
        return format!("{model}{separator}{name}: {}", reading(&layers[0]));
    };
    let count = layers.len();
    let whole = if model.is_empty() {
        format!("{count} layers")
    } else {
        format!("{model}: {count} layers")
    };
    let first_name = &first.parts[0].name;
    let last_name = &last.parts[0].name;
    let usual = reading(first);
    if layers.iter().all(|loaded| reading(loaded) == usual) {
        format!("{whole} from {first_name} to {last_name}, each {usual}")
    } else {
        format!(
            "{whole} from {first_name} ({usual}) to {last_name} ({})",
            reading(last)
        )
    }
}

pub fn lines(all: &[Loaded]) -> Vec<String> {
    let are_of_one_model = |a: &Found, b: &Found| a.side == b.side && a.model == b.model;
    let models = all.chunk_by(|a, b| all.len() > MOST_LAYERS && are_of_one_model(&a.parts[0], &b.parts[0]));
    shortened(models.map(line).collect())
}
