//! The names of models and layers, and their order.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result, numbered};

use super::found::{Coordinate, Found, SortKey};
use super::item::{Owner, Side};
use crate::manifest::Axis;
use crate::notices::listed;

/// `layer.2` before `layer.10`. Only equal names compare equal.
pub fn natural(a: &str, b: &str) -> Ordering {
    natord::compare(a, b).then_with(|| a.cmp(b))
}

/// Numbers by their value, such as times from −0.1 on, and then texts.
fn by_value(a: &str, b: &str) -> Ordering {
    let value = |text: &str| {
        text.parse::<f64>()
            .ok()
            .filter(|value| value.is_finite())
            .unwrap_or(f64::INFINITY)
    };
    value(a).total_cmp(&value(b)).then_with(|| natural(a, b))
}

fn compare(a: &SortKey, b: &SortKey) -> Ordering {
    let places = a.places.iter().zip(&b.places).map(|(a, b)| by_value(a, b));
    places
        .fold(natural(&a.text, &b.text), Ordering::then)
        .then(a.places.len().cmp(&b.places.len()))
}

/// The coordinates that tell a part from the other layers of its array. A stack of one RDM has none of its own.
fn places(part: &Found, parts: usize) -> Vec<Coordinate> {
    let is_single_rdm = part.is_rdm() && parts == 1 && !part.stored.is_declared;
    let tells_apart = |place: &&Coordinate| !place.merges() && (place.index.is_none() || !is_single_rdm);
    part.coordinates.iter().filter(tells_apart).cloned().collect()
}

/// Whether a file of one array is a model of its own, and no layer of its folder's. That holds for a stack, for a name with
/// fields, and for an RDM that the user named. Its folder, often the working one, says nothing about it.
fn is_a_model(parts: &[Found]) -> bool {
    let first = &parts[0];
    let origin = &first.origin;
    if !origin.is_alone
        || parts
            .iter()
            .any(|part| part.origin.files.first() != origin.files.first())
    {
        return false;
    }
    let is_stack = first.array.is_empty()
        || places(first, parts.len())
            .iter()
            .any(|place| place.index.is_some());
    origin.has_fields_in_name
        || first.coordinate(Axis::Subject).is_some()
        || origin.files.len() == 1 && (is_stack || first.is_rdm() && origin.is_named)
}

/// Names the parts of one array. `has_siblings` says whether its model has other arrays.
pub fn name_parts(parts: &mut [Found], has_siblings: bool) {
    let first = &parts[0];
    let file = first.origin.file_owner.clone().filter(|_| is_a_model(parts));
    let is_nameless = file.is_some() || first.array.is_empty();
    let kind = if first.is_rdm() { "rdm" } else { "layer" };
    let stem = if is_nameless {
        kind.to_owned()
    } else {
        first.array.clone()
    };
    let needs_stem = !is_nameless && (has_siblings || first.origin.owner == Owner::Named(String::new()));
    let count = parts.len();
    for part in parts {
        if let Some(file) = &file {
            part.origin.owner = file.clone();
        }
        let mut places = places(part, count);
        let is_one_of_several = count > 1 && places.iter().any(|place| place.index.is_some());
        match places.iter().position(|place| place.axis == Axis::Subject) {
            Some(subject) => name_subject(part, &stem, needs_stem, &places.remove(subject), &places),
            None => name_layer(part, &stem, needs_stem, &places),
        }
        if is_one_of_several {
            part.origin.label += &format!(
                " ({})",
                with_target(&part.target.join("/"), std::slice::from_ref(&part.name))
            );
        }
    }
}

/// A subject is a layer. Its array and its `others` coordinates say of which target.
fn name_subject(part: &mut Found, stem: &str, needs_stem: bool, subject: &Coordinate, others: &[Coordinate]) {
    part.name = subject
        .label
        .clone()
        .unwrap_or_else(|| format!("{stem}.{}", subject.text()));
    part.layer_order.places = vec![subject.order()];
    part.target.extend(needs_stem.then(|| stem.to_owned()));
    part.model_order = SortKey {
        text: part.target.concat(),
        places: others.iter().map(Coordinate::order).collect(),
    };
    part.target.extend(
        others
            .iter()
            .map(|place| format!("{}={}", place.axis, place.text())),
    );
}

/// A layer's label is its whole name, unless other arrays of its model may have the same.
fn name_layer(part: &mut Found, stem: &str, needs_stem: bool, places: &[Coordinate]) {
    let is_declared = part.stored.is_declared || !part.origin.fields.is_empty();
    let label = match places {
        [
            Coordinate {
                axis: Axis::Layer,
                label: Some(label),
                ..
            },
        ] if !(is_declared && needs_stem) => Some(label.clone()),
        [] => part.title.clone(),
        _ => None,
    };
    let numbered = || {
        places
            .iter()
            .fold(stem.to_owned(), |name, place| format!("{name}.{}", place.text()))
    };
    part.name = label.clone().unwrap_or_else(numbered);
    part.title = label.filter(|_| part.is_rdm());
    part.layer_order = if is_declared && !places.is_empty() {
        SortKey {
            text: stem.into(),
            places: places.iter().map(Coordinate::order).collect(),
        }
    } else {
        SortKey {
            text: part.name.clone(),
            places: Vec::new(),
        }
    };
}

/// Each owner's path below its root. If two roots have models of one name, all of their models gain folders. If two
/// files differ in their endings alone, they keep those.
fn model_names(roots: &BTreeMap<Owner, PathBuf>) -> BTreeMap<Owner, String> {
    let mut more_folders = HashMap::<&Path, usize>::new();
    let mut with_ending = HashSet::<&Owner>::new();
    loop {
        let name = |owner: &Owner, root: &Path| {
            owner.name(
                root,
                more_folders.get(root).copied().unwrap_or(0),
                with_ending.contains(owner),
            )
        };
        let mut namesakes = BTreeMap::<String, Vec<&Owner>>::new();
        roots
            .iter()
            .for_each(|(owner, root)| namesakes.entry(name(owner, root)).or_default().push(owner));
        let mut growing = BTreeSet::new();
        let endings = with_ending.len();
        for owners in namesakes.values().filter(|owners| owners.len() > 1) {
            let paths =
                HashSet::<String>::from_iter(owners.iter().map(|owner| owner.name(Path::new(""), 0, false)));
            if paths.len() < owners.len() && !owners.iter().all(|owner| with_ending.contains(owner)) {
                with_ending.extend(owners);
            } else {
                growing.extend(owners.iter().map(|&owner| &*roots[owner]));
            }
        }
        growing.retain(|root| more_folders.get(root).copied().unwrap_or(0) < root.components().count());
        if growing.is_empty() && with_ending.len() == endings {
            let each = |(name, owners): (String, Vec<&Owner>)| {
                Vec::from_iter(owners.into_iter().map(|owner| (owner.clone(), name.clone())))
            };
            return namesakes.into_iter().flat_map(each).collect();
        }
        growing
            .into_iter()
            .for_each(|root| *more_folders.entry(root).or_default() += 1);
    }
}

fn with_target(model: &str, target: &[String]) -> String {
    let names = [model].into_iter().chain(target.iter().map(String::as_str));
    Vec::from_iter(names.filter(|name| !name.is_empty())).join("/")
}

/// Where some subjects' files have an array for each target, that of a subject who has just one is such a target too.
fn complete_targets(all: &mut [Found]) {
    let is_named_by_array = |found: &Found| found.target.first() == Some(&found.array);
    let owners = all
        .iter()
        .filter(|found| is_named_by_array(found))
        .map(|found| found.origin.owner.clone());
    let owners = HashSet::<Owner>::from_iter(owners);
    for found in all
        .iter_mut()
        .filter(|found| owners.contains(&found.origin.owner))
    {
        let has_array_name = !found.origin.is_alone && !found.array.is_empty();
        if has_array_name && found.coordinate(Axis::Subject).is_some() && !is_named_by_array(found) {
            found.target.insert(0, found.array.clone());
            found.model_order.text.clone_from(&found.array);
        }
    }
}

/// Gives each layer its model's name, a name that is its own within that model, and its depth. Then puts those of
/// files in natural order.
pub fn assign(all: &mut [Found]) -> Result<()> {
    complete_targets(all);
    let mut by_input = Vec::from_iter(all.iter());
    by_input.sort_by_key(|found| (found.side, found.origin.input));
    let mut roots = BTreeMap::new();
    for found in by_input {
        roots
            .entry(found.origin.owner.clone())
            .or_insert_with(|| found.origin.root.clone());
    }
    let names = model_names(&roots);
    let roots_of = |side: Side| {
        BTreeSet::from_iter(
            all.iter()
                .filter(|found| found.side == side)
                .map(|found| &found.origin.root),
        )
        .len()
    };
    let crowded = Vec::from_iter(
        [Side::Zoo, Side::Against]
            .into_iter()
            .filter(|&side| roots_of(side) > 1),
    );
    let mut models = BTreeMap::<String, Vec<&mut Found>>::new();
    for found in all.iter_mut() {
        let owner = &found.origin.owner;
        found.model = with_target(&names[owner], &found.target);
        found.model_order.text = with_target(&names[owner], std::slice::from_ref(&found.model_order.text));
        found.long_model = crowded
            .contains(&found.side)
            .then(|| with_target(&owner.name(&roots[owner], 1, false), &found.target));
        models.entry(found.model.clone()).or_default().push(found);
    }
    for layers in models.values_mut() {
        tell_apart(layers)?;
        set_depths(layers);
    }
    for side in all.chunk_by_mut(|a, b| a.side == b.side) {
        sort(side);
    }
    Ok(())
}

/// Layers of one name gain their file's or their array's.
fn tell_apart(layers: &mut [&mut Found]) -> Result<()> {
    let mut labels = HashMap::<String, BTreeSet<String>>::new();
    for found in layers
        .iter()
        .filter(|found| !found.is_fragment() && !found.origin.is_in_memory())
    {
        labels
            .entry(found.name.clone())
            .or_default()
            .insert(found.label().into());
    }
    for found in layers.iter_mut().filter(|found| !found.is_fragment()) {
        let Some(labels) = labels.get(&found.name).filter(|labels| labels.len() > 1) else {
            continue;
        };
        if !found.origin.fields.is_empty() && found.title.is_none() {
            let files = listed(labels);
            return Err(Error::input(format!(
                "{files} are all {}/{}; tell them apart by a further field",
                found.model, found.name
            )));
        }
        let file = Path::new(found.label())
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let array = file.rsplit(':').next().unwrap_or_default();
        found.name = if found.origin.is_alone {
            file.clone()
        } else {
            format!("{} ({array})", found.name)
        };
        found.layer_order = SortKey {
            text: found.name.clone(),
            places: Vec::new(),
        };
    }
    Ok(())
}

/// Depth follows a file's own order, unless that is merely alphabetical.
fn set_depths(layers: &mut [&mut Found]) {
    let is_a_file_each = |found: &&mut Found| {
        found.origin.is_alone && matches!(found.origin.owner, Owner::Folder(_))
            || !found.origin.fields.is_empty() && !found.coordinates.is_empty()
    };
    if layers.is_sorted_by_key(|found| found.name.clone()) || layers.iter().all(is_a_file_each) {
        layers.sort_by(|a, b| compare(&a.layer_order, &b.layer_order));
    }
    // A layer that is on both sides has one depth.
    let depths = numbered(layers.iter().map(|found| &found.name));
    for (found, depth) in layers.iter_mut().zip(depths) {
        found.depth = depth;
    }
}

/// Arrays in memory keep their order, but each target's subjects must follow each other.
fn sort(side: &mut [Found]) {
    if side.iter().all(|found| !found.origin.is_in_memory()) {
        side.sort_by(|a, b| {
            let models = compare(&a.model_order, &b.model_order).then_with(|| natural(&a.model, &b.model));
            models.then_with(|| compare(&a.layer_order, &b.layer_order))
        });
    } else if side.iter().any(|found| !found.target.is_empty()) {
        let firsts: HashMap<String, usize> = side
            .iter()
            .enumerate()
            .rev()
            .map(|(place, found)| (found.model.clone(), place))
            .collect();
        side.sort_by_key(|found| firsts[&found.model]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(owners: &[(&str, &str)]) -> Vec<String> {
        let owner = |path: &str| {
            if path.ends_with(".safetensors") {
                Owner::File(path.into())
            } else {
                Owner::Folder(path.into())
            }
        };
        let names = model_names(
            &owners
                .iter()
                .map(|&(path, root)| (owner(path), root.into()))
                .collect(),
        );
        owners
            .iter()
            .map(|(path, _)| names[&owner(path)].clone())
            .collect()
    }

    #[test]
    fn a_model_is_named_by_its_path_below_its_argument() {
        let paths = [
            "/z/a/model.safetensors",
            "/z/b/model.safetensors",
            "/z/b/other.safetensors",
            "/z/net.safetensors",
            "/z/net",
            "/z/gpt-1.5",
            "/z",
        ];
        let found = names(&paths.map(|path| (path, "/z")));
        assert_eq!(
            found,
            [
                "a/model",
                "b/model",
                "b/other",
                "net.safetensors",
                "net",
                "gpt-1.5",
                "z"
            ]
        );
    }

    #[test]
    fn only_the_arguments_whose_names_collide_gain_a_folder() {
        let found = names(&[
            ("/z/a/model.safetensors", "/z/a"),
            ("/z/b/model.safetensors", "/z/b"),
            ("/z/b/other.safetensors", "/z/b"),
            ("/z/c/third.safetensors", "/z/c"),
        ]);
        assert_eq!(found, ["a/model", "b/model", "b/other", "third"]);
    }
}
