//! The labels that an array carries itself: a table's header and columns of ids, or the coordinates of a NetCDF
//! variable.
//!
//! A coordinate is NetCDF's list of labels along one axis. Titles are the names of a table's columns or a stack's RDMs.

use std::sync::Arc;

use super::axes::ArrayWithAxes;
use super::label_list::{LabelList, asked_ids};
use super::name_hints::{IdNameConfidence, name_confidence};
use super::variable::Variable;
use crate::labels::Ids;
use crate::manifest::Axis;
use crate::node::{Dimension, Node, Numbers};
use crate::options::ReadOptions;

/// The name and the labels that the file gives one of `array`'s axes.
///
/// `array` may lack some stored axes of length 1, which were dropped, starting with the last, to fit a declaration. The
/// same axes are passed over here, so that `axis_index` leads to the right stored axis.
fn dimension_of<'n>(numbers: &'n Numbers, array: &ArrayWithAxes, axis_index: usize) -> Option<&'n Dimension> {
    let stored_shape = numbers.array.shape();
    let stored_rank = numbers.dimensions.len().min(stored_shape.len());
    let mut kept_indices: Vec<usize> = (0..stored_rank).collect();
    while kept_indices.len() > array.axes.len() {
        let last_unit_axis = kept_indices.iter().rposition(|&index| stored_shape[index] == 1)?;
        kept_indices.remove(last_unit_axis);
    }
    if kept_indices.len() != array.axes.len() {
        return None;
    }
    Some(&numbers.dimensions[*kept_indices.get(axis_index)?])
}

/// Whether an array's titles run along this axis: the one axis that stacks RDMs, or a table's columns.
fn has_titles(axes: &[Axis], axis_index: usize) -> bool {
    if Axis::are_of_rdms(axes) {
        let stacking_axes = axes.iter().filter(|axis| axis.splits_into_parts()).count();
        stacking_axes == 1 && axes[axis_index].splits_into_parts()
    } else {
        axes.len() == 2 && axis_index == 1
    }
}

/// The label of each index along one axis: a coordinate, or the names of a table's columns or of a stack's RDMs.
pub fn labels_along<'n>(
    numbers: &'n Numbers,
    array: &ArrayWithAxes,
    axis_index: usize,
) -> Option<&'n [String]> {
    let dimension = dimension_of(numbers, array, axis_index);
    let labels = match dimension.and_then(|dimension| dimension.labels.as_deref()) {
        Some(coordinate) => coordinate,
        None if has_titles(&array.axes, axis_index) => &numbers.titles,
        None => return None,
    };
    if labels.len() == array.axis_len(axis_index) {
        Some(labels)
    } else {
        None
    }
}

/// The labels along the axis of samples, as ids.
fn ids_along_samples(numbers: &Numbers, array: &ArrayWithAxes, options: &ReadOptions) -> Option<Arc<Ids>> {
    let sample_axis = array.index_of(Axis::Sample)?;
    let labels = labels_along(numbers, array, sample_axis)?;
    let Some(Dimension { name, .. }) = dimension_of(numbers, array, sample_axis) else {
        // Without a dimension, the labels can only be the titles.
        return Some(Ids::unasked(labels, "its header".into()));
    };
    let is_named_by_user = options.ids.as_ref() == Some(name);
    Some(Ids::new(labels, format!("coordinate '{name}'"), is_named_by_user))
}

/// The best ids among the auxiliary coordinates that are named like ids, such as `stimulus_id`. An auxiliary coordinate
/// is a further list of labels along an axis. Only an array with `dimensions` has such coordinates.
fn auxiliary_ids(numbers: &Numbers, samples: usize) -> Option<Arc<Ids>> {
    if numbers.dimensions.is_empty() {
        return None;
    }
    let (_, ids) = numbers
        .labels
        .iter()
        .filter(|(name, ids)| {
            name_confidence(name) >= IdNameConfidence::Likely && ids.values.len() == samples
        })
        .max_by_key(|(name, ids)| (ids.kind, name_confidence(name)))?;
    Some(ids.clone())
}

/// The column or coordinate of this name.
fn labels_named<'n>(numbers: &'n Numbers, wanted: &str) -> Option<&'n Ids> {
    let (_, ids) = numbers.labels.iter().find(|(name, _)| name == wanted)?;
    Some(ids)
}

/// The labels that the user named as the ids, or else the main ids: the labels of the rows or of the axis of samples.
/// An auxiliary coordinate replaces the main ids if its `LabelKind` is better, as unique names are better than a count
/// of the rows.
fn ids_of_piece(numbers: &Numbers, array: &ArrayWithAxes, options: &ReadOptions) -> Option<Arc<Ids>> {
    if let Some(name) = &options.ids
        && let Some(ids) = labels_named(numbers, name)
    {
        return Some(asked_ids(&ids.values, ids.source.clone()));
    }

    let sample_axis = array.index_of(Axis::Sample);
    let are_rows_samples = sample_axis == Some(0) || Axis::are_of_rdms(&array.axes);
    let main_ids = match &numbers.ids {
        Some(ids_of_rows) if are_rows_samples => Some(ids_of_rows.clone()),
        _ => ids_along_samples(numbers, array, options),
    };

    let samples = array.axis_len(sample_axis.unwrap_or(0));
    match auxiliary_ids(numbers, samples) {
        Some(auxiliary) if main_ids.as_ref().is_none_or(|main| main.kind < auxiliary.kind) => Some(auxiliary),
        _ => main_ids,
    }
}

/// The ids that a table, an RDM or a coordinate gives an array, if each of its pieces has some.
pub fn carried_ids(variable: &Variable, array: &ArrayWithAxes, options: &ReadOptions) -> Option<LabelList> {
    let mut ids_by_piece = Vec::new();
    for piece in &variable.pieces {
        let Node::Numbers(numbers) = piece else {
            return None;
        };
        ids_by_piece.push(ids_of_piece(numbers, array, options)?);
    }

    let first = &ids_by_piece[0];
    let ids = if ids_by_piece.len() == 1 {
        first.clone()
    } else {
        let values = ids_by_piece.iter().flat_map(|ids| &ids.values);
        Ids::new(values, first.source.clone(), first.is_named_by_user)
    };
    Some(LabelList {
        is_inside_container: variable.list.is_some(),
        ..LabelList::unnamed(ids)
    })
}

/// The labels of this name that each piece of an array carries: a table's column, or a coordinate of its samples.
pub fn carried_labels(variable: &Variable, name: &str) -> Option<LabelList> {
    let mut labels = Vec::<&String>::new();
    for piece in &variable.pieces {
        let Node::Numbers(numbers) = piece else {
            return None;
        };
        if let Some(column) = labels_named(numbers, name) {
            labels.extend(&column.values);
        } else {
            let dimension = numbers
                .dimensions
                .iter()
                .find(|dimension| dimension.name == name)?;
            labels.extend(dimension.labels.as_ref()?);
        }
    }
    Some(LabelList::carried(
        name,
        Ids::unasked(labels, format!("'{name}'")),
    ))
}
