//! Axes that run over the names of a file's arrays, such as `subject,repeat` over `sub1_ses1`, `sub1_ses2`, ….
//!
//! A part is a slice of an array that is to be a layer or a repeat, and a coordinate is its label on one such axis.

use std::collections::{BTreeSet, HashSet};

use super::axes::NameAxes;
use super::layer_part::{Coordinate, LayerPart};
use super::name_segments;
use crate::manifest::Axis;
use crate::notices::listed;

/// Gives each part the coordinates that its name stands for. The parts then count as parts of one array without a
/// name.
pub fn add_coordinates(parts: &mut [LayerPart], name_axes: &NameAxes) -> Result<(), String> {
    let axes = &name_axes.axes;
    let mut names = Vec::new();
    for part in parts.iter_mut() {
        names.push(take_name(part, name_axes));
    }
    let Some(labels_by_part) = labels_of(&names, axes.len()) else {
        // The names that differ most in length are the likeliest to show the cause.
        let shortest = names.iter().min_by_key(|name| name.len());
        let longest = names.iter().max_by_key(|name| name.len());
        let examples = listed(BTreeSet::from_iter(shortest.into_iter().chain(longest)));
        return Err(format!(
            "its arrays' names ({examples}) do not have one part for each of the axes {}",
            Axis::joined(axes)
        ));
    };

    let mut seen_coordinates = HashSet::new();
    for (part, labels) in parts.iter_mut().zip(labels_by_part) {
        let within_array: Vec<String> = part.coordinates.iter().map(Coordinate::sort_text).collect();
        let is_new = seen_coordinates.insert((labels.clone(), within_array));
        // Repeats are averaged, so they may share their coordinates.
        if !is_new && !axes.contains(&Axis::Repeat) {
            return Err(format!("two of its arrays are both '{}'", labels.join(" ")));
        }

        let coordinates = axes
            .iter()
            .zip(labels)
            .map(|(&axis, label)| Coordinate::labelled(axis, label));
        part.coordinates.splice(0..0, coordinates);
        part.array_name.clear();
    }
    Ok(())
}

/// The name that the axes run over. It is the first of these that the part has:
///
/// 1. its label within a stack of RDMs, which is its last coordinate,
/// 2. its title, such as the name of its column in a table,
/// 3. its array's name.
///
/// The declared axes replace that coordinate and the title, so those are taken out of the part.
fn take_name(part: &mut LayerPart, name_axes: &NameAxes) -> String {
    let title = part.title.take();
    if name_axes.are_within_stack
        && let Some(in_stack) = part.coordinates.pop()
    {
        return in_stack.text();
    }
    title.unwrap_or_else(|| part.array_name.clone())
}

/// Each name's label on each of `axis_count` axes, or `None` if the names cannot be cut into that many labels. A single
/// axis takes the whole name.
fn labels_of(names: &[String], axis_count: usize) -> Option<Vec<Vec<String>>> {
    if axis_count == 1 {
        return Some(names.iter().map(|name| vec![name.clone()]).collect());
    }
    labels_from_segments(names, axis_count, name_segments::split)
        .or_else(|| labels_from_segments(names, axis_count, name_segments::split_letters_and_digits))
}

/// Cuts each name by `split` into segments: `sub1_ses2` gives `sub1` and `ses2`. The segments that vary among the names
/// are the labels, if there is one for each axis. Otherwise all segments are, if every name has one for each axis.
fn labels_from_segments(
    names: &[String],
    axis_count: usize,
    split: fn(&str) -> Vec<String>,
) -> Option<Vec<Vec<String>>> {
    let split_names: Vec<Vec<String>> = names.iter().map(|name| split(name)).collect();
    let varying_positions = name_segments::varying_positions(&split_names);
    let positions = if varying_positions.len() == axis_count {
        varying_positions
    } else if split_names.iter().all(|segments| segments.len() == axis_count) {
        (0..axis_count).collect()
    } else {
        return None;
    };

    let mut labels_by_name = Vec::new();
    for segments in &split_names {
        let labels: Option<Vec<String>> = positions
            .iter()
            .map(|&position| segments.get(position).cloned())
            .collect();
        labels_by_name.push(labels?);
    }
    Some(labels_by_name)
}
