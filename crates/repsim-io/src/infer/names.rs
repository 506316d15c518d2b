//! Gives the layers of all inputs their final names and order. This has to wait until all are known, since a name
//! depends on the other names that it could be confused with.
//!
//! A model is named after its owner, which is its file or folder. If one file has several targets, such as the brain
//! regions `V1` and `IT`, each is a model of its own, named `OWNER/TARGET`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use repsim_core::Result;

use super::layer_part::LayerPart;
use super::model_names::{self, with_target};
use super::origin::{Owner, Side};
use super::{layer_names, order};

/// Gives each part its model's name, a layer's name that is distinct within that model, and its depth. Then sorts each
/// side.
pub fn name_and_sort(parts: &mut [LayerPart]) -> Result<()> {
    complete_targets(parts);
    name_models(parts);

    let mut parts_by_model = BTreeMap::<String, Vec<&mut LayerPart>>::new();
    for part in parts.iter_mut() {
        parts_by_model.entry(part.model.clone()).or_default().push(part);
    }
    for model_parts in parts_by_model.values_mut() {
        layer_names::make_distinct(model_parts)?;
        order::set_depths(model_parts);
    }

    for side_parts in parts.chunk_by_mut(|a, b| a.side == b.side) {
        order::sort_side(side_parts);
    }
    Ok(())
}

fn is_target_named_after_array(part: &LayerPart) -> bool {
    part.target.first() == Some(&part.array_name)
}

/// In a subject's file of several arrays, each array is a target. If another subject of the same owner has just one
/// array, this makes that array a target too, so that `V1` is the same model in both subjects.
fn complete_targets(parts: &mut [LayerPart]) {
    let owners_with_targets: HashSet<Owner> = parts
        .iter()
        .filter(|part| is_target_named_after_array(part))
        .map(|part| part.origin.owner.clone())
        .collect();

    for part in parts {
        let has_array_name = !part.origin.is_whole_file && !part.array_name.is_empty();
        let lacks_target = has_array_name && part.has_subject() && !is_target_named_after_array(part);
        if lacks_target && owners_with_targets.contains(&part.origin.owner) {
            part.target.insert(0, part.array_name.clone());
            part.model_order.text.clone_from(&part.array_name);
        }
    }
}

/// The folder below which each owner is named. Of several arguments that lead to an owner, the first one decides.
fn roots_by_owner(parts: &[LayerPart]) -> BTreeMap<Owner, PathBuf> {
    let mut by_argument: Vec<&LayerPart> = parts.iter().collect();
    by_argument.sort_by_key(|part| (part.side, part.origin.argument));

    let mut roots = BTreeMap::new();
    for part in by_argument {
        roots
            .entry(part.origin.owner.clone())
            .or_insert_with(|| part.origin.root.clone());
    }
    roots
}

/// Whether the models of a side are named below more than one folder, since they come from several arguments.
fn has_several_roots(parts: &[LayerPart], side: Side) -> bool {
    let parts_of_side = parts.iter().filter(|part| part.side == side);
    let roots: BTreeSet<&PathBuf> = parts_of_side.map(|part| &part.origin.root).collect();
    roots.len() > 1
}

/// Sets each part's `model` and `long_model`, and completes its `model_order`.
fn name_models(parts: &mut [LayerPart]) {
    let roots = roots_by_owner(parts);
    let owner_names = model_names::names_by_owner(&roots);
    let sides_with_several_roots: Vec<Side> = Side::BOTH
        .into_iter()
        .filter(|&side| has_several_roots(parts, side))
        .collect();

    for part in parts {
        let owner = &part.origin.owner;
        let owner_name = &owner_names[owner];
        part.model = with_target(owner_name, &part.target);
        // So far the sort key has only the name of the target's array, if there is one.
        part.model_order.text = with_target(owner_name, std::slice::from_ref(&part.model_order.text));
        if sides_with_several_roots.contains(&part.side) {
            let extra_folders = 1;
            let long_name = owner.name(&roots[owner], extra_folders);
            part.long_model = Some(with_target(&long_name, &part.target));
        }
    }
}
