//! Reads the names that NetCDF and xarray give an array's dimensions as a declaration of its axes.

use super::declared::{check_axes, check_fit};
use super::name_hints::{is_among, words};
use crate::manifest::Axis;
use crate::node::Dimension;

// The names in these three lists do not decide what an axis is. They only stop a run if they contradict the usual
// reading, which has the samples first and averages no axis.
const STIMULUS_NAMES: [&str; 6] = [
    "stimulus",
    "stimuli",
    "stim",
    "presentation",
    "image",
    "condition",
];
const UNIT_NAMES: [&str; 8] = [
    "neuroid",
    "neuron",
    "unit",
    "voxel",
    "vertex",
    "channel",
    "electrode",
    "sensor",
];
const REPEAT_NAMES: [&str; 5] = ["repetition", "rep", "trial", "session", "run"];

/// The axes, if the dimensions' names settle them, or `None` if the names add nothing to the shape. If the names rule
/// out the usual reading, with the samples first, and leave several others, the error is the message for the user.
pub fn axes(dimensions: &[Dimension], shape: &[usize], is_rdm: bool) -> Result<Option<Vec<Axis>>, String> {
    if dimensions.len() != shape.len() {
        return Ok(None);
    }
    if !is_rdm && contradict_usual_reading(dimensions) {
        return Err(ambiguity_message(dimensions));
    }
    let mut named_axes: Vec<Option<Axis>> = dimensions.iter().map(axis_of).collect();
    if named_axes.iter().all(Option::is_none) {
        return Ok(None);
    }

    // In time × voxels, the times are the samples.
    if !is_rdm && matches!(named_axes[..], [Some(Axis::Time), None | Some(Axis::Feature)]) {
        named_axes[0] = Some(Axis::Sample);
    }

    for axes in completions(&named_axes, is_rdm) {
        let is_possible = check_axes(&axes).is_ok() && check_fit(&axes, shape).is_ok();
        if is_possible && (!is_rdm || Axis::are_of_rdms(&axes)) {
            return Ok(Some(axes));
        }
    }

    if agree_with_usual_axes(&named_axes, is_rdm) {
        Ok(None)
    } else {
        Err(ambiguity_message(dimensions))
    }
}

/// The axis that a dimension is named after, also in the plural. xarray needs two names for an RDM's samples, so
/// `sample_2` and `sample2` count too.
fn axis_of(dimension: &Dimension) -> Option<Axis> {
    let words = words(&dimension.name);
    if let Some(axis) = Axis::named(words.join("-").trim_end_matches('s')) {
        return Some(axis);
    }
    let first_word = words
        .first()?
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == 's');
    if first_word == "sample" {
        Some(Axis::Sample)
    } else {
        None
    }
}

fn starts_with_any(dimension: &Dimension, names: &[&str]) -> bool {
    words(&dimension.name)
        .first()
        .is_some_and(|word| is_among(word, names))
}

/// Whether the names suggest that the samples are not first, as in `neuroid × presentation`, or that one of three or
/// more axes is to be averaged.
fn contradict_usual_reading(dimensions: &[Dimension]) -> bool {
    let [first, later @ ..] = dimensions else {
        return false;
    };
    if later.is_empty() {
        return false;
    }
    let later_has = |names: &[&str]| later.iter().any(|dimension| starts_with_any(dimension, names));

    let has_sample_axis = dimensions
        .iter()
        .any(|dimension| axis_of(dimension) == Some(Axis::Sample));
    let is_first_unexplained = axis_of(first).is_none() && !starts_with_any(first, &STIMULUS_NAMES);
    let seems_transposed = starts_with_any(first, &UNIT_NAMES) || later_has(&STIMULUS_NAMES);
    let has_repeats = later.len() > 1 && later_has(&REPEAT_NAMES);
    (!has_sample_axis && is_first_unexplained && seems_transposed) || has_repeats
}

/// The ways to fill in the axes whose names say nothing, with the likeliest first. There are none if too many axes are
/// unknown: more than two of an RDM, or more than one of activations.
fn completions(named_axes: &[Option<Axis>], is_rdm: bool) -> Vec<Vec<Axis>> {
    let filled_with =
        |filler: Axis| -> Vec<Axis> { named_axes.iter().map(|axis| axis.unwrap_or(filler)).collect() };
    let unknown_axes = named_axes.iter().filter(|axis| axis.is_none()).count();
    let has_samples = named_axes
        .iter()
        .flatten()
        .any(|&axis| axis == Axis::Sample || axis.is_condensed());
    match unknown_axes {
        0 => vec![named_axes.iter().flatten().copied().collect()],
        1 | 2 if is_rdm => vec![filled_with(Axis::Sample), filled_with(Axis::Pair)],
        1 if has_samples => vec![filled_with(Axis::Feature)],
        1 => vec![filled_with(Axis::Sample)],
        _ => Vec::new(),
    }
}

/// Whether each named axis is where the shape alone would put it.
fn agree_with_usual_axes(named_axes: &[Option<Axis>], is_rdm: bool) -> bool {
    let has_tokens = named_axes.len() == 3;
    let feature_index = if has_tokens { 2 } else { 1 };
    named_axes.iter().enumerate().all(|(index, axis)| match axis {
        None => true,
        Some(Axis::Sample) => index == 0 || is_rdm,
        Some(Axis::Feature) => index == feature_index,
        Some(axis) => axis.is_pooled() && has_tokens && index == 1,
    })
}

fn ambiguity_message(dimensions: &[Dimension]) -> String {
    let names: Vec<&str> = dimensions
        .iter()
        .map(|dimension| dimension.name.as_str())
        .collect();
    format!(
        "its dimensions are ({}), which do not say what each axis is; name them sample, feature, repeat and \
         so on, or give ⟦axes⟧",
        names.join(", ")
    )
}
