//! The names that NetCDF and xarray give an array's axes, as a declaration.

use super::declared::{check_axes, check_fit};
use super::words::{is_among, words};
use crate::manifest::Axis;
use crate::node::Dimension;

const STIMULI: [&str; 6] = [
    "stimulus",
    "stimuli",
    "stim",
    "presentation",
    "image",
    "condition",
];
const UNITS: [&str; 8] = [
    "neuroid",
    "neuron",
    "unit",
    "voxel",
    "vertex",
    "channel",
    "electrode",
    "sensor",
];
const REPEATS: [&str; 5] = ["repetition", "rep", "trial", "session", "run"];

/// An axis's name, also as a plural. xarray needs two names for an RDM's samples, such as `sample` and `sample_2`.
fn axis_of(dimension: &Dimension) -> Option<Axis> {
    let words = words(&dimension.name);
    let first = words
        .first()
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit() || c == 's'));
    Axis::named(words.join("-").trim_end_matches('s')).or((first == Some("sample")).then_some(Axis::Sample))
}

/// Whether names that declare nothing suggest that the samples are not first, or that an axis is to be averaged. They only
/// ever stop a run.
fn suggest_other_axes(dimensions: &[Dimension]) -> bool {
    let is_named_as = |dimension: &Dimension, list: &[&str]| {
        words(&dimension.name)
            .first()
            .is_some_and(|word| is_among(word, list))
    };
    let Some((first, others)) = dimensions.split_first().filter(|(_, others)| !others.is_empty()) else {
        return false;
    };
    let has_samples = dimensions
        .iter()
        .any(|dimension| axis_of(dimension) == Some(Axis::Sample));
    let is_turned = axis_of(first).is_none()
        && !is_named_as(first, &STIMULI)
        && (is_named_as(first, &UNITS) || others.iter().any(|other| is_named_as(other, &STIMULI)));
    is_turned && !has_samples || others.len() > 1 && others.iter().any(|other| is_named_as(other, &REPEATS))
}

fn doubt(dimensions: &[Dimension]) -> String {
    let names = Vec::from_iter(dimensions.iter().map(|dimension| &*dimension.name)).join(", ");
    format!(
        "its dimensions are ({names}), which do not say what each axis is; name them sample, feature, repeat and so on, or \
         give ⟦axes⟧"
    )
}

/// The axes, if the names settle them. `None` if they say nothing that the shape does not. An error if they rule out
/// the usual reading, and leave several others.
pub fn axes(dimensions: &[Dimension], shape: &[usize], is_rdm: bool) -> Result<Option<Vec<Axis>>, String> {
    let mut named = Vec::from_iter(dimensions.iter().map(axis_of));
    if named.len() != shape.len() {
        return Ok(None);
    } else if !is_rdm && suggest_other_axes(dimensions) {
        return Err(doubt(dimensions));
    } else if named.iter().all(Option::is_none) {
        return Ok(None);
    }
    // In time × voxels, the times are the samples.
    if !is_rdm && matches!(named[..], [Some(Axis::Time), None | Some(Axis::Feature)]) {
        named[0] = Some(Axis::Sample);
    }
    let unknown = named.iter().filter(|axis| axis.is_none()).count();
    let has_samples = named
        .iter()
        .flatten()
        .any(|&axis| axis == Axis::Sample || axis.is_condensed());
    let fillers: &[Axis] = match unknown {
        0 => &[Axis::Feature],
        1 | 2 if is_rdm => &[Axis::Sample, Axis::Pair],
        1 if has_samples => &[Axis::Feature],
        1 => &[Axis::Sample],
        _ => &[],
    };
    let filled = fillers
        .iter()
        .map(|&filler| Vec::from_iter(named.iter().map(|axis| axis.unwrap_or(filler))));
    let mut sound = filled.filter(|axes| check_axes(axes).and(check_fit(axes, shape)).is_ok());
    if let Some(axes) = sound.find(|axes| !is_rdm || Axis::make_rdms(axes)) {
        return Ok(Some(axes));
    }
    let is_usual = |(place, axis): (usize, &Option<Axis>)| match axis {
        None => true,
        Some(Axis::Sample) => place == 0 || is_rdm,
        Some(Axis::Feature) => place == 1 && shape.len() != 3 || place == 2 && shape.len() == 3,
        Some(axis) => axis.is_pooled() && place == 1 && shape.len() == 3,
    };
    if named.iter().enumerate().all(is_usual) {
        return Ok(None);
    }
    Err(doubt(dimensions))
}
