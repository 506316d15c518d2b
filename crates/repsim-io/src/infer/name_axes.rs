//! Axes that run over the names of a file's arrays, such as `subject,repeat` over `sub1_ses1`, `sub1_ses2`, ….

use std::collections::HashSet;

use super::axes::NameAxes;
use super::found::{Coordinate, Found};
use super::words;
use crate::manifest::Axis;
use crate::notices::listed;

/// The places at which the parts of some names differ.
pub fn varying(names: &[Vec<String>]) -> Vec<usize> {
    let most = names.iter().map(Vec::len).max().unwrap_or(0);
    (0..most)
        .filter(|&place| names.iter().any(|name| name.get(place) != names[0].get(place)))
        .collect()
}

/// Each name's label for each of `count` axes. One axis takes the whole name. Several take the parts that vary, or else all.
fn labels(names: &[String], count: usize) -> Option<Vec<Vec<String>>> {
    if count == 1 {
        return Some(names.iter().map(|name| vec![name.clone()]).collect());
    }
    let cut_by = |cut: fn(&str) -> Vec<String>| -> Option<Vec<Vec<String>>> {
        let parts = Vec::from_iter(names.iter().map(|name| cut(name)));
        let all = Vec::from_iter(0..parts[0].len());
        let places = [varying(&parts), all]
            .into_iter()
            .find(|places| places.len() == count)?;
        parts
            .iter()
            .map(|name| places.iter().map(|&place| name.get(place).cloned()).collect())
            .collect()
    };
    cut_by(words::parts).or_else(|| cut_by(words::letters_and_digits))
}

/// Gives the parts their places along `axes`. They then count as one array.
pub fn place(
    parts: &mut [Found],
    NameAxes {
        axes,
        are_within_stack,
    }: &NameAxes,
) -> Result<(), String> {
    let mut names = Vec::new();
    for part in parts.iter_mut() {
        // A stack's own axis, along which its RDMs have their names, gives way to the declared ones.
        let in_stack = part
            .coordinates
            .pop_if(|_| *are_within_stack)
            .map(|coordinate| coordinate.text());
        names.push(
            in_stack
                .or(part.title.take())
                .unwrap_or_else(|| part.array.clone()),
        );
    }
    let distinct = || {
        listed(
            names
                .iter()
                .filter(|&name| name != &names[0])
                .take(2)
                .chain([&names[0]]),
        )
    };
    let labels = labels(&names, axes.len()).ok_or_else(|| {
        format!(
            "its arrays' names ({}) do not have one part for each of the axes {}",
            distinct(),
            Axis::joined(axes)
        )
    })?;
    let mut seen = HashSet::new();
    for (part, labels) in parts.iter_mut().zip(labels) {
        let inner = Vec::from_iter(part.coordinates.iter().map(Coordinate::order));
        if !seen.insert((labels.clone(), inner)) && !axes.contains(&Axis::Repeat) {
            return Err(format!("two of its arrays are both '{}'", labels.join(" ")));
        }
        let coordinates = axes.iter().zip(labels).map(|(&axis, label)| Coordinate {
            axis,
            index: None,
            label: Some(label),
        });
        part.coordinates.splice(0..0, coordinates);
        part.array.clear();
    }
    Ok(())
}
