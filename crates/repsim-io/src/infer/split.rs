//! Cuts an array into one part for each of its layers, subjects, times and repeats.

use std::collections::HashSet;
use std::sync::Arc;

use super::axes::Arranged;
use super::found::{Coordinate, Form, Found, LabelList, Pooling, RowMap, SortKey, StoredAxes};
use super::item::Item;
use super::words::{IdNameConfidence, name_confidence};
use crate::array::Array;
use crate::labels::Ids;
use crate::limits;
use crate::manifest::{Axis, Extraction};
use crate::node::{Dimension, Node, Numbers};
use crate::options::ReadOptions;
use repsim_core::Source;

/// How the file describes one of the arranged axes. Those lack the last few axes of length 1, if fewer were declared.
fn dimension_at<'n>(numbers: &'n Numbers, arranged: &Arranged, place: usize) -> Option<&'n Dimension> {
    let mut kept = Vec::from_iter(numbers.dimensions.iter().zip(numbers.array.shape()));
    while kept.len() > arranged.axes.len() {
        kept.remove(kept.iter().rposition(|&(_, &len)| len == 1)?);
    }
    kept.get(place)
        .filter(|_| kept.len() == arranged.axes.len())
        .map(|&(dimension, _)| dimension)
}

/// The labels that a file gives one axis: a coordinate, or the names of a table's columns or of a stack's RDMs.
fn labels_along<'n>(numbers: &'n Numbers, arranged: &Arranged, place: usize) -> Option<&'n [String]> {
    let axes = &arranged.axes;
    let coordinate = dimension_at(numbers, arranged, place);
    let is_titled = if Axis::make_rdms(axes) {
        axes[place].splits() && axes.iter().filter(|axis| axis.splits()).count() == 1
    } else {
        place == 1 && axes.len() == 2
    };
    let labels = coordinate.and_then(|dimension| dimension.labels.as_deref());
    let labels = labels.or(is_titled.then_some(&numbers.titles[..]))?;
    Some(labels).filter(|labels| labels.len() == arranged.pieces[0].shape()[place])
}

/// The further coordinate, such as `stimulus_id`, whose name and values say most surely that it holds the ids.
fn likely_ids(numbers: &Numbers, samples: usize) -> Option<Arc<Ids>> {
    let coordinates = numbers.labels.iter().filter(|_| !numbers.dimensions.is_empty());
    let likely = coordinates.filter(|(name, ids)| {
        name_confidence(name) >= IdNameConfidence::Likely && ids.values.len() == samples
    });
    likely
        .max_by_key(|(name, ids)| (ids.kind, name_confidence(name)))
        .map(|(_, ids)| ids.clone())
}

/// The ids that a table, an RDM or a coordinate gives an array.
pub fn carried_ids(item: &Item, arranged: &Arranged, options: &ReadOptions) -> Option<LabelList> {
    let place = arranged.axes.iter().position(|&axis| axis == Axis::Sample);
    let of_piece = |piece: &Node| {
        let Node::Numbers(numbers) = piece else {
            return None;
        };
        let name = place
            .and_then(|place| dimension_at(numbers, arranged, place))
            .map(|dimension| &dimension.name);
        let labels = place.and_then(|place| labels_along(numbers, arranged, place));
        let source = name.map_or("its header".into(), |name| format!("coordinate '{name}'"));
        let along =
            labels.map(|labels| Ids::new(labels, source, name.is_some() && name == options.ids.as_ref()));
        let of_rows = numbers
            .ids
            .clone()
            .filter(|_| place == Some(0) || Axis::make_rdms(&arranged.axes));
        let asked = numbers
            .labels
            .iter()
            .find(|(name, _)| Some(name) == options.ids.as_ref());
        let asked = asked.map(|(_, ids)| Ids::new(&ids.values, ids.source.clone(), true));
        let unasked = of_rows.or(along);
        let samples = arranged.pieces[0].shape()[place.unwrap_or(0)];
        let further = likely_ids(numbers, samples)
            .filter(|ids| unasked.as_ref().is_none_or(|unasked| unasked.kind < ids.kind));
        asked.or(further).or(unasked)
    };
    let ids = match &item.pieces.iter().map(of_piece).collect::<Option<Vec<_>>>()?[..] {
        [only] => only.clone(),
        all => Ids::new(
            all.iter().flat_map(|ids| &ids.values),
            all[0].source.clone(),
            all[0].is_asked,
        ),
    };
    Some(LabelList {
        is_listed: item.list.is_some(),
        ..LabelList::carried("", ids)
    })
}

/// The labels of this name that an array carries: a table's column, or a coordinate of its samples.
pub fn carried_labels(item: &Item, name: &str) -> Option<LabelList> {
    let of_piece = |piece: &Node| {
        let Node::Numbers(numbers) = piece else {
            return None;
        };
        let column = numbers
            .labels
            .iter()
            .find(|(column, _)| column == name)
            .map(|(_, ids)| ids.values.clone());
        column.or_else(|| {
            numbers
                .dimensions
                .iter()
                .find(|dimension| dimension.name == name)?
                .labels
                .clone()
        })
    };
    let labels = item
        .pieces
        .iter()
        .map(of_piece)
        .collect::<Option<Vec<_>>>()?
        .concat();
    Some(LabelList::carried(
        name,
        Ids::new(labels, format!("'{name}'"), false),
    ))
}

struct Part<'a> {
    pieces: Vec<Array<'a>>,
    coordinates: Vec<Coordinate>,
}

/// Each index of the axis at `place`, with its label if each has its own.
fn coordinates(item: &Item, arranged: &Arranged, place: usize) -> Result<Vec<Coordinate>, String> {
    let axis = arranged.axes[place];
    let len = arranged.pieces[0].shape()[place];
    if arranged
        .pieces
        .iter()
        .any(|piece| piece.shape().get(place) != Some(&len))
    {
        return Err(format!("its pieces differ along their axis '{axis}'"));
    }
    let labels = item
        .numbers()
        .and_then(|numbers| labels_along(numbers, arranged, place));
    let are_distinct = labels.is_some_and(|labels| HashSet::<&String>::from_iter(labels).len() == len);
    if labels.is_some() && !are_distinct && axis == Axis::Subject {
        return Err(
            "its axis 'subject' has a label twice; give each subject's sessions an axis 'repeat'".into(),
        );
    }
    let label = |index: usize| {
        labels
            .filter(|_| are_distinct)
            .map(|labels| labels[index].clone())
    };
    Ok((0..len)
        .map(|index| Coordinate {
            axis,
            index: Some(index),
            label: label(index),
        })
        .collect())
}

/// The parts, with their samples in front. They have no names yet.
pub fn parts<'a>(item: &Item<'a>, arranged: &Arranged<'a>) -> Result<Vec<Found<'a>>, String> {
    let places = Vec::from_iter((0..arranged.axes.len()).filter(|&place| arranged.axes[place].splits()));
    let mut shape = arranged.pieces[0].shape().to_vec();
    let count = places
        .iter()
        .fold(1u64, |count, &place| count.saturating_mul(shape[place] as u64));
    limits::check("layers or RDMs along its axes", count, limits::TENSORS)?;

    let field = |field: &super::Field| {
        let axis = field.axis().filter(|&axis| axis != Axis::Sample)?;
        Some(Coordinate {
            axis,
            index: None,
            label: Some(field.value.clone()),
        })
    };
    let of_path = Vec::from_iter(item.origin.fields.iter().filter_map(field));
    let is_twice =
        |axis: &Axis| arranged.axes.contains(axis) && of_path.iter().any(|field| field.axis == *axis);
    if let Some(axis) = [Axis::Subject, Axis::Time].into_iter().find(is_twice) {
        return Err(format!("it has an axis '{axis}', and so has its path"));
    }
    let mut parts = vec![Part {
        pieces: arranged.pieces.clone(),
        coordinates: of_path,
    }];
    for (removed, &place) in places.iter().enumerate() {
        let along = coordinates(item, arranged, place)?;
        let cut = |part: &Part<'a>, index: usize| Part {
            pieces: part
                .pieces
                .iter()
                .map(|piece| piece.along(place - removed, index))
                .collect(),
            coordinates: [&part.coordinates[..], &along[index..=index]].concat(),
        };
        parts = parts
            .iter()
            .flat_map(|part| (0..along.len()).map(|index| cut(part, index)))
            .collect();
    }

    let mut axes = Vec::from_iter(arranged.axes.iter().copied().filter(|axis| !axis.splits()));
    let is_of_rows = |axis: &Axis| *axis == Axis::Sample || axis.is_condensed();
    let front = axes.iter().position(is_of_rows).unwrap_or(0);
    axes[..=front].rotate_right(1);
    let stored_front = arranged.axes.iter().position(is_of_rows).unwrap_or(0);
    shape[stored_front] = parts[0]
        .pieces
        .iter()
        .map(|piece| piece.to_front(front).samples())
        .sum();
    let stored = StoredAxes {
        shape,
        axes: arranged.axes.clone(),
        is_declared: arranged.is_declared,
    };
    let title = item.numbers().and_then(|numbers| match &numbers.titles[..] {
        [only] if Axis::make_rdms(&axes) && count == 1 => Some(only.clone()),
        _ => None,
    });
    let features = arranged.axes.iter().position(|&axis| axis == Axis::Feature);
    let column_names = item
        .numbers()
        .zip(features)
        .and_then(|(numbers, place)| labels_along(numbers, arranged, place));
    let column_names: Arc<[String]> = column_names.unwrap_or_default().into();
    let found = |part: Part<'a>| Found {
        side: item.origin.side,
        model: String::new(),
        target: Vec::new(),
        long_model: None,
        name: String::new(),
        depth: 0,
        model_order: SortKey::default(),
        layer_order: SortKey::default(),
        origin: item.origin.clone(),
        array: item.name.clone(),
        title: title.clone(),
        column_names: column_names.clone(),
        stored: stored.clone(),
        extraction: Extraction::shared(item.pieces.iter().map(Node::extraction)),
        coordinates: part.coordinates,
        pieces: part.pieces.iter().map(|piece| piece.to_front(front)).collect(),
        axes: axes.clone(),
        form: Form::Activations(Pooling::default()),
        ids: None,
        design_lists: Vec::new(),
        mask: None,
        padding_hints: Vec::new(),
        count_doubt: item.count_doubt.clone().filter(|_| !arranged.is_declared),
        rows: RowMap::default(),
    };
    Ok(parts.into_iter().map(found).collect())
}
