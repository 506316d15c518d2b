//! Names the layers that an array was cut into, and makes the names within a model distinct.
//!
//! A coordinate is a part's index or label on an axis that its array was cut along. An owner is the file or folder that
//! a model is named after. A target is a model whose layers are subjects, such as a brain region. A field is a
//! placeholder in a path, such as `{subject}`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use repsim_core::{Error, Result};

use super::layer_part::{Coordinate, LayerPart, SortKey};
use super::model_names::with_target;
use super::origin::{Owner, name_of};
use crate::manifest::Axis;
use crate::notices::listed;

/// What the names of an array's layers start with, as `fc` does in `fc.0` and `fc.1`.
struct NameStem {
    /// The array's name, or `layer` or `rdm` if it has none.
    text: String,
    /// Whether the names need the stem to tell this array from others: its model has several arrays, or it has no
    /// model.
    is_needed: bool,
}

/// The coordinates that tell a part from the other layers of its array, which has `part_count` parts. The index in an
/// undeclared stack of just one RDM tells nothing.
fn naming_coordinates(part: &LayerPart, part_count: usize) -> Vec<Coordinate> {
    let is_single_rdm = part.is_rdm() && part_count == 1 && !part.stored.is_declared;
    let mut coordinates = part.coordinates.clone();
    coordinates.retain(|coordinate| !coordinate.is_within_layer());
    if is_single_rdm {
        coordinates.retain(|coordinate| coordinate.index.is_none());
    }
    coordinates
}

/// Whether any of the coordinates is an index into the array, as opposed to a field or a part of a name.
fn has_index(coordinates: &[Coordinate]) -> bool {
    coordinates.iter().any(|coordinate| coordinate.index.is_some())
}

/// Whether a file of one array is a model of its own, and no layer of its folder's model. It is one if its name has
/// fields, if it holds subjects or a stack of layers, or if it is an RDM that the user named. The folder, which is
/// often the working directory, says nothing about such a file.
fn is_file_a_model(parts: &[LayerPart]) -> bool {
    let first = &parts[0];
    let origin = &first.origin;
    let are_of_one_file = parts
        .iter()
        .all(|part| part.origin.files.first() == origin.files.first());
    if !origin.is_whole_file || !are_of_one_file {
        return false;
    }
    if origin.has_fields_in_name || first.has_subject() {
        return true;
    }

    // The array's name is empty if declared axes run over names within its file, which makes it a stack.
    let is_stack = first.array_name.is_empty() || has_index(&naming_coordinates(first, parts.len()));
    let is_named_rdm = first.is_rdm() && origin.is_named_by_user;
    origin.files.len() == 1 && (is_stack || is_named_rdm)
}

/// Names the parts of one array. `has_siblings` says whether its model has other arrays.
pub fn name_array_parts(parts: &mut [LayerPart], has_siblings: bool) {
    let first = &parts[0];
    let new_owner = if is_file_a_model(parts) {
        first.origin.file_owner.clone()
    } else {
        None
    };
    // A file that is a model has given its name to that model.
    let stem = if new_owner.is_some() || first.array_name.is_empty() {
        let text = if first.is_rdm() { "rdm" } else { "layer" };
        NameStem {
            text: text.into(),
            is_needed: false,
        }
    } else {
        let has_no_model = first.origin.owner == Owner::Named(String::new());
        NameStem {
            text: first.array_name.clone(),
            is_needed: has_siblings || has_no_model,
        }
    };

    let part_count = parts.len();
    for part in parts {
        if let Some(owner) = &new_owner {
            part.origin.owner = owner.clone();
        }

        let mut coordinates = naming_coordinates(part, part_count);
        // The slices of one array all have that array's name in messages, so each gets its own name added below.
        let is_one_of_several_slices = part_count > 1 && has_index(&coordinates);
        match coordinates
            .iter()
            .position(|coordinate| coordinate.axis == Axis::Subject)
        {
            Some(index) => {
                let subject = coordinates.remove(index);
                name_subject(part, &stem, &subject, &coordinates);
            }
            None => name_layer(part, &stem, &coordinates),
        }

        if is_one_of_several_slices {
            let full_name = with_target(&part.target.join("/"), std::slice::from_ref(&part.name));
            part.origin.display_name += &format!(" ({full_name})");
        }
    }
}

/// A subject is a layer of its target. The array's name and the other coordinates say which target that is.
fn name_subject(
    part: &mut LayerPart,
    stem: &NameStem,
    subject: &Coordinate,
    other_coordinates: &[Coordinate],
) {
    part.name = match &subject.label {
        Some(label) => label.clone(),
        None => format!("{}.{}", stem.text, subject.text()),
    };
    part.layer_order.coordinates = vec![subject.sort_text()];

    if stem.is_needed {
        part.target.push(stem.text.clone());
    }
    part.model_order = SortKey::new(part.target.concat(), other_coordinates);
    for coordinate in other_coordinates {
        part.target
            .push(format!("{}={}", coordinate.axis, coordinate.text()));
    }
}

/// Names a part that is no subject. If its file gives it a name, as an RDM's title or as its label on an axis of
/// layers, that is its whole name. Otherwise the name is the stem and the coordinates, with dots between them, as in
/// `fc.0`. That form is also used if other arrays of its model may have the same labels.
fn name_layer(part: &mut LayerPart, stem: &NameStem, coordinates: &[Coordinate]) {
    let is_declared = part.stored.is_declared || !part.origin.fields.is_empty();
    let may_share_labels = is_declared && stem.is_needed;
    let label = match coordinates {
        [] => part.title.clone(),
        [only] if only.axis == Axis::Layer && !may_share_labels => only.label.clone(),
        _ => None,
    };

    part.name = match &label {
        Some(label) => label.clone(),
        None => {
            let mut texts = vec![stem.text.clone()];
            texts.extend(coordinates.iter().map(Coordinate::text));
            texts.join(".")
        }
    };
    part.title = if part.is_rdm() { label } else { None };
    part.layer_order = if is_declared && !coordinates.is_empty() {
        SortKey::new(stem.text.clone(), coordinates)
    } else {
        SortKey::of_text(part.name.clone())
    };
}

/// Renames the layers of one model that have the same name. A file of one array gains its extension, so that `fc.npy`
/// and `fc.csv` differ. Any other layer gains the name of its array.
pub fn make_distinct(parts: &mut [&mut LayerPart]) -> Result<()> {
    // For each layer's name, the arrays that have a layer of that name, as messages call them.
    let mut arrays_by_name = HashMap::<String, BTreeSet<String>>::new();
    for part in parts.iter() {
        if !part.is_fragment() && !part.origin.is_in_memory() {
            let arrays = arrays_by_name.entry(part.name.clone()).or_default();
            arrays.insert(part.display_name().into());
        }
    }
    arrays_by_name.retain(|_, arrays| arrays.len() > 1);

    for part in parts.iter_mut().filter(|part| !part.is_fragment()) {
        let Some(arrays) = arrays_by_name.get(&part.name) else {
            continue;
        };
        if !part.origin.fields.is_empty() && part.title.is_none() {
            let files = listed(arrays);
            return Err(Error::input(format!(
                "{files} are all {}/{}; tell them apart by a further field",
                part.model, part.name
            )));
        }

        // This is `FILE` or `FILE:TENSOR`.
        let without_folders = name_of(Path::new(part.display_name()));
        part.name = if part.origin.is_whole_file {
            without_folders
        } else {
            let array_name = without_folders.rsplit(':').next().unwrap_or_default();
            format!("{} ({array_name})", part.name)
        };
        part.layer_order = SortKey::of_text(part.name.clone());
    }
    Ok(())
}
