//! The order of models and layers, and each layer's depth.

use std::cmp::Ordering;
use std::collections::HashMap;

use repsim_core::numbered;

use super::layer_part::{LayerPart, SortKey};

/// Puts `layer.2` before `layer.10`. Only equal names compare equal.
pub fn natural(a: &str, b: &str) -> Ordering {
    natord::compare(a, b).then_with(|| a.cmp(b))
}

/// Compares numbers by value, as the times −0.1, 0 and 0.05 need. Texts that are no numbers come last.
fn compare_coordinates(a: &str, b: &str) -> Ordering {
    let value = |text: &str| match text.parse::<f64>() {
        Ok(number) if number.is_finite() => number,
        _ => f64::INFINITY,
    };
    value(a).total_cmp(&value(b)).then_with(|| natural(a, b))
}

fn compare_keys(a: &SortKey, b: &SortKey) -> Ordering {
    let mut ordering = natural(&a.text, &b.text);
    for (a_coordinate, b_coordinate) in a.coordinates.iter().zip(&b.coordinates) {
        ordering = ordering.then_with(|| compare_coordinates(a_coordinate, b_coordinate));
    }
    ordering.then(a.coordinates.len().cmp(&b.coordinates.len()))
}

/// Numbers the layers of one model. Depth follows the order within the model's file. If the file's order is merely
/// alphabetical, or if each layer has a file of its own, depth follows the natural order of the names.
pub fn set_depths(parts: &mut [&mut LayerPart]) {
    let has_its_own_file = |part: &LayerPart| {
        // A path such as `layer{layer}.npy` has fields, which give each file its coordinates.
        let is_ordered_by_fields = !part.origin.fields.is_empty() && !part.coordinates.is_empty();
        part.origin.is_layer_of_folder() || is_ordered_by_fields
    };
    let is_alphabetical = parts.is_sorted_by_key(|part| &part.name);
    if is_alphabetical || parts.iter().all(|part| has_its_own_file(part)) {
        parts.sort_by(|a, b| compare_keys(&a.layer_order, &b.layer_order));
    }

    // Parts of one name get one depth, be they a layer's repeats, or the same layer in the zoo and in `against`.
    let depths = numbered(parts.iter().map(|part| &part.name));
    for (part, depth) in parts.iter_mut().zip(depths) {
        part.depth = depth;
    }
}

/// Sorts the parts of one side by model and layer. Arrays in memory keep their order, except that each target's
/// subjects are brought together.
pub fn sort_side(parts: &mut [LayerPart]) {
    if parts.iter().all(|part| !part.origin.is_in_memory()) {
        parts.sort_by(|a, b| {
            compare_keys(&a.model_order, &b.model_order)
                .then_with(|| natural(&a.model, &b.model))
                .then_with(|| compare_keys(&a.layer_order, &b.layer_order))
        });
    } else if parts.iter().any(|part| !part.target.is_empty()) {
        let mut first_index_by_model = HashMap::new();
        for (index, part) in parts.iter().enumerate() {
            first_index_by_model.entry(part.model.clone()).or_insert(index);
        }
        parts.sort_by_key(|part| first_index_by_model[&part.model]);
    }
}
