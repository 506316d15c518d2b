//! What each axis of an array is: as declared, as its file names it, or else as its shape suggests.

use super::declared::{Declaration, check_fit};
use super::item::Item;
use super::reading::Reading;
use super::{dimensions, stacks};
use crate::array::Array;
use crate::manifest::Axis;
use crate::node::Unfit;

/// Axes that run over names.
#[derive(Clone)]
pub struct NameAxes {
    pub axes: Vec<Axis>,
    /// Whether those are the names of a stack's RDMs, and not of arrays.
    pub are_within_stack: bool,
}

/// An item's pieces, with what each of their axes is.
pub struct Arranged<'a> {
    pub pieces: Vec<Array<'a>>,
    pub axes: Vec<Axis>,
    pub is_declared: bool,
    /// The axes that it lies along with the other arrays of its file, by their names.
    pub name_axes: Option<NameAxes>,
}

impl<'a> Arranged<'a> {
    fn new(pieces: Vec<Array<'a>>, axes: Vec<Axis>, is_declared: bool) -> Self {
        Self {
            pieces,
            axes,
            is_declared,
            name_axes: None,
        }
    }
}

/// Samples × features, samples × tokens × features, or samples × channels × positions.
pub fn usual(rank: usize) -> Vec<Axis> {
    match rank {
        3 => vec![Axis::Sample, Axis::Token, Axis::Feature],
        _ => [Axis::Sample, Axis::Feature]
            .into_iter()
            .chain([Axis::Position].repeat(rank))
            .take(rank)
            .collect(),
    }
}

/// The pieces, if they can have these axes. Further axes of length 1 do no harm.
fn fitted<'a>(pieces: &[Array<'a>], axes: &[Axis]) -> Result<Vec<Array<'a>>, String> {
    let fit = |piece: &Array<'a>| {
        let mut slim = piece.clone();
        for axis in (0..piece.shape().len())
            .rev()
            .filter(|&axis| piece.shape()[axis] == 1)
        {
            if slim.shape().len() > axes.len() {
                slim = slim.along(axis, 0);
            }
        }
        let shape = if slim.shape().len() == axes.len() {
            slim.shape()
        } else {
            piece.shape()
        };
        check_fit(axes, shape).map(|()| slim.clone())
    };
    pieces.iter().map(fit).collect()
}

fn matching<'r>(item: &Item, reading: &'r Reading) -> Vec<&'r Declaration> {
    let mut all = reading.declarations.matching(&item.origin, &item.name);
    all.extend(
        item.list
            .iter()
            .flat_map(|list| reading.declarations.matching(&item.origin, list)),
    );
    all
}

/// Whether it has a name for each of several rows or columns, and is not one square RDM with labels.
fn has_named_rdms(item: &Item) -> bool {
    item.numbers()
        .is_some_and(|numbers| match *numbers.array.shape() {
            [rows, columns] => numbers.titles.len() > 1 && rows != columns,
            _ => false,
        })
}

/// Whether these axes would take the named rows or columns of a stack for its pairs.
fn takes_names_for_pairs(item: &Item, axes: &[Axis]) -> bool {
    let Some(numbers) = item.numbers().filter(|_| has_named_rdms(item)) else {
        return false;
    };
    axes.iter()
        .zip(numbers.array.shape())
        .any(|(axis, &len)| axis.is_condensed() && len == numbers.titles.len())
}

/// By the last declaration that matches it and fits it.
pub fn declared<'a>(item: &Item<'a>, reading: &Reading) -> Option<Arranged<'a>> {
    let pieces = item.arrays()?;
    let mut first = None;
    for declaration in matching(item, reading) {
        match fitted(&pieces, &declaration.axes) {
            Ok(_) if takes_names_for_pairs(item, &declaration.axes) => {}
            Ok(pieces) => {
                declaration.note_use();
                first.get_or_insert(Arranged::new(pieces, declaration.axes.clone(), true));
            }
            Err(cause) => declaration.note_misfit(&item.origin.label, &cause),
        }
    }
    first
}

/// By a declaration that has more axes than the array. The first of them run over the names of the file's arrays, or
/// over those of a stack's RDMs.
pub fn declared_over_names<'a, 'r>(
    item: &Item<'a>,
    reading: &'r Reading,
) -> Option<(Arranged<'a>, &'r Declaration)> {
    let pieces = item.arrays()?;
    let is_target = item.origin.is_rdm && reading.holds_targets(item.origin.side);
    let fit = |declaration: &'r Declaration| {
        let leading = declaration.axes.iter().take_while(|axis| axis.splits()).count();
        let are_within_stack = declaration.makes_rdms() && has_named_rdms(item);
        let (name_axes, arranged) = if are_within_stack {
            let (name_axes, inner) = declaration.axes.split_at(leading);
            let mut axes = stacks::axes(&pieces[0])
                .ok()
                .filter(|axes| axes.len() == inner.len() + 1)?;
            axes.iter_mut()
                .filter(|axis| !axis.splits())
                .zip(inner)
                .for_each(|(axis, declared)| *axis = *declared);
            check_fit(&axes, pieces[0].shape()).ok()?;
            (name_axes, Arranged::new(pieces.clone(), axes, true))
        } else {
            let (name_axes, inner) = declaration
                .axes
                .split_at(declaration.axes.len().checked_sub(item.rank())?);
            (
                name_axes,
                Arranged::new(fitted(&pieces, inner).ok()?, inner.to_vec(), true),
            )
        };
        let is_sound = (1..=leading).contains(&name_axes.len()) && (!declaration.is_for_all() || is_target);
        let name_axes = Some(NameAxes {
            axes: name_axes.to_vec(),
            are_within_stack,
        });
        is_sound.then_some((
            Arranged {
                name_axes,
                ..arranged
            },
            declaration,
        ))
    };
    matching(item, reading).into_iter().find_map(fit)
}

/// By the names that its file gives its axes. `Err` is a doubt.
pub fn named<'a>(item: &Item<'a>) -> Result<Option<Arranged<'a>>, String> {
    let Some((numbers, pieces)) = item.numbers().zip(item.arrays()) else {
        return Ok(None);
    };
    let shape = numbers.array.shape();
    let is_list = shape.len() == 1 && !item.origin.is_rdm;
    match dimensions::axes(&numbers.dimensions, shape, item.origin.is_rdm) {
        Ok(Some(axes)) if !is_list || Axis::make_rdms(&axes) => Ok(fitted(&pieces, &axes)
            .ok()
            .map(|pieces| Arranged::new(pieces, axes, true))),
        Err(doubt) if shape.len() > 1 => Err(doubt),
        _ => Ok(None),
    }
}

/// By its shape, and by the short ways to say what some axes are.
pub fn inferred<'a>(item: &Item<'a>, layer_axis: Option<usize>) -> Result<Arranged<'a>, Unfit> {
    let unfit = |cause: String| Unfit {
        cause,
        may_be_data: false,
    };
    let Some(pieces) = item.arrays() else {
        let first = item.pieces.iter().find_map(|piece| piece.unfit().cloned());
        return Err(first.unwrap_or_else(|| unfit("it holds text or labels".into())));
    };
    if item.origin.is_rdm {
        let [array] = &pieces[..] else {
            return Err(unfit("⟦join⟧ does not apply to RDMs".into()));
        };
        let axes = stacks::axes(array).map_err(unfit)?;
        let array = if axes.len() < array.shape().len() {
            array.along(1, 0)
        } else {
            array.clone()
        };
        return Ok(Arranged::new(vec![array], axes, false));
    }
    pieces.iter().try_for_each(Array::check_layer).map_err(unfit)?;
    let rank = item.rank();
    let axes = match layer_axis.filter(|_| rank > 2) {
        Some(place) => {
            let mut axes = usual(rank - 1);
            axes.insert(place, Axis::Layer);
            axes
        }
        None => usual(rank),
    };
    Ok(Arranged::new(pieces, axes, false))
}
