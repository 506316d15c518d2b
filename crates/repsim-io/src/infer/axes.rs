//! What each axis of an array is: as the user declared it, as its file names it, or else as its shape suggests.
//!
//! A piece is a block of an array's consecutive rows, such as a batch. A stack is an array of several RDMs, and its
//! `titles` are their names. A declaration is one value of the option `axes`.

use super::declared::{Declaration, check_fit};
use super::reading::ReadContext;
use super::variable::Variable;
use super::{dimensions, rdm_axes};
use crate::array::Array;
use crate::manifest::Axis;
use crate::node::{Numbers, SkipReason};

/// Declared axes that run over names, as `subject` does over the arrays `sub1` and `sub2`.
#[derive(Clone)]
pub struct NameAxes {
    pub axes: Vec<Axis>,
    /// Whether the names are those of a stack's RDMs, and not those of a file's arrays.
    pub are_within_stack: bool,
}

/// A variable's pieces, with what each of their axes is.
pub struct ArrayWithAxes<'a> {
    pub pieces: Vec<Array<'a>>,
    pub axes: Vec<Axis>,
    /// Whether the user or the file named the axes.
    pub is_declared: bool,
    /// The declared axes on which the array's name is a coordinate, as `sub1` is on `subject`.
    pub name_axes: Option<NameAxes>,
}

impl<'a> ArrayWithAxes<'a> {
    fn inferred(pieces: Vec<Array<'a>>, axes: Vec<Axis>) -> Self {
        Self {
            pieces,
            axes,
            is_declared: false,
            name_axes: None,
        }
    }

    fn declared(pieces: Vec<Array<'a>>, axes: Vec<Axis>) -> Self {
        Self {
            is_declared: true,
            ..Self::inferred(pieces, axes)
        }
    }

    /// The length of an axis, in the first piece.
    pub fn axis_len(&self, axis_index: usize) -> usize {
        self.pieces[0].shape()[axis_index]
    }

    /// The index of the first axis of this kind.
    pub fn index_of(&self, axis: Axis) -> Option<usize> {
        self.axes.iter().position(|&other| other == axis)
    }
}

/// The usual axes of activations: samples × features, samples × tokens × features, or with four axes or more, samples ×
/// channels × positions.
pub fn usual(rank: usize) -> Vec<Axis> {
    if rank == 3 {
        return vec![Axis::Sample, Axis::Token, Axis::Feature];
    }
    let mut axes = vec![Axis::Sample, Axis::Feature];
    axes.resize(rank, Axis::Position);
    axes
}

/// Drops axes of length 1, from the last one on, until `rank` axes or no such axis is left.
fn squeeze<'a>(piece: &Array<'a>, rank: usize) -> Array<'a> {
    let mut squeezed = piece.clone();
    for (axis_index, &len) in piece.shape().iter().enumerate().rev() {
        if len == 1 && squeezed.shape().len() > rank {
            squeezed = squeezed.along(axis_index, 0);
        }
    }
    squeezed
}

/// The pieces with just these axes, or why they cannot have them. Further axes of length 1 are dropped.
fn fit_to_axes<'a>(pieces: &[Array<'a>], axes: &[Axis]) -> Result<Vec<Array<'a>>, String> {
    let mut fitted = Vec::new();
    for piece in pieces {
        let squeezed = squeeze(piece, axes.len());
        // If there are too many axes even so, the message gives the shape as it is stored.
        let shape = if squeezed.shape().len() == axes.len() {
            squeezed.shape()
        } else {
            piece.shape()
        };
        check_fit(axes, shape)?;
        fitted.push(squeezed);
    }
    Ok(fitted)
}

/// The declarations that match a variable's name, such as `states.3`, and then those that match the name of the list
/// that it lies in, `states`.
fn matching_declarations<'r>(variable: &Variable, reading: &'r ReadContext) -> Vec<&'r Declaration> {
    let mut declarations = reading.declarations.matching(&variable.origin, &variable.name);
    if let Some(list) = &variable.list {
        declarations.extend(reading.declarations.matching(&variable.origin, list));
    }
    declarations
}

/// Whether a matrix has a name for each of several rows or columns, and is not one square RDM with labels.
fn may_be_stack_with_names(numbers: &Numbers) -> bool {
    matches!(*numbers.array.shape(), [rows, columns] if rows != columns) && numbers.titles.len() > 1
}

/// Whether `axes` would put the pairs of samples on the axis that has one name for each RDM, and so read a stack of
/// condensed RDMs transposed.
fn takes_names_for_pairs(numbers: &Numbers, axes: &[Axis]) -> bool {
    let mut axes_and_lengths = axes.iter().zip(numbers.array.shape());
    may_be_stack_with_names(numbers)
        && axes_and_lengths.any(|(axis, &len)| axis.is_condensed() && len == numbers.titles.len())
}

/// The axes of the last declaration that matches a variable and fits it. Every declaration that fits counts as used.
pub fn from_declaration<'a>(variable: &Variable<'a>, reading: &ReadContext) -> Option<ArrayWithAxes<'a>> {
    let pieces = variable.arrays()?;
    let numbers = variable.numbers()?;
    let mut chosen = None;
    // The declarations come from the last to the first, so the first fit is kept.
    for declaration in matching_declarations(variable, reading) {
        match fit_to_axes(&pieces, &declaration.axes) {
            Ok(_) if takes_names_for_pairs(numbers, &declaration.axes) => {}
            Ok(fitted) => {
                declaration.mark_used();
                chosen.get_or_insert(ArrayWithAxes::declared(fitted, declaration.axes.clone()));
            }
            Err(cause) => declaration.record_misfit(&variable.origin.display_name, &cause),
        }
    }
    chosen
}

/// An array that fits a declaration once the declaration's first axes are taken to run over names.
pub struct FitOverNames<'a, 'r> {
    pub array: ArrayWithAxes<'a>,
    /// The caller marks the declaration as used if it accepts the fit.
    pub declaration: &'r Declaration,
}

/// Fits a variable to a declaration that has more axes than the variable. The surplus axes in front run over the names
/// of the file's arrays, or over the names of a stack's RDMs.
pub fn from_declaration_over_names<'a, 'r>(
    variable: &Variable<'a>,
    reading: &'r ReadContext,
) -> Option<FitOverNames<'a, 'r>> {
    let pieces = variable.arrays()?;
    let numbers = variable.numbers()?;
    let is_rdm_of_score_columns = variable.origin.is_rdm && reading.gives_score_columns(variable.origin.side);
    for declaration in matching_declarations(variable, reading) {
        // Without a glob, a declaration runs over names only for RDMs on the side `against`, or in a zoo that is
        // scored against itself.
        if !declaration.has_glob() && !is_rdm_of_score_columns {
            continue;
        }
        let array = if declaration.describes_rdms() && may_be_stack_with_names(numbers) {
            fit_over_rdm_names(&pieces, &declaration.axes)
        } else {
            fit_over_array_names(&pieces, &declaration.axes)
        };
        if let Some(array) = array {
            return Some(FitOverNames { array, declaration });
        }
    }
    None
}

/// How many of the first axes are of a kind that cuts an array, such as `subject`. Only these can run over names.
fn count_leading_splitting_axes(declared_axes: &[Axis]) -> usize {
    declared_axes
        .iter()
        .take_while(|axis| axis.splits_into_parts())
        .count()
}

/// The array takes the trailing declared axes, and the leading ones run over the names of the file's arrays. With
/// `subject,sample,feature`, the matrix `sub1` is samples × features, and its name is its subject.
fn fit_over_array_names<'a>(pieces: &[Array<'a>], declared_axes: &[Axis]) -> Option<ArrayWithAxes<'a>> {
    let name_axis_count = declared_axes.len().checked_sub(pieces[0].shape().len())?;
    if !(1..=count_leading_splitting_axes(declared_axes)).contains(&name_axis_count) {
        return None;
    }

    let (name_axes, array_axes) = declared_axes.split_at(name_axis_count);
    let fitted = fit_to_axes(pieces, array_axes).ok()?;
    let mut array = ArrayWithAxes::declared(fitted, array_axes.to_vec());
    array.name_axes = Some(NameAxes {
        axes: name_axes.to_vec(),
        are_within_stack: false,
    });
    Some(array)
}

/// Each RDM of a stack takes the trailing declared axes, and the leading ones run over the RDMs' names, as
/// `subject,repeat` do in `subject,repeat,pair`. The stack's shape says which of its axes stacks the RDMs.
fn fit_over_rdm_names<'a>(pieces: &[Array<'a>], declared_axes: &[Axis]) -> Option<ArrayWithAxes<'a>> {
    let (name_axes, axes_of_one_rdm) = declared_axes.split_at(count_leading_splitting_axes(declared_axes));
    let mut stack_axes = rdm_axes::from_shape(&pieces[0]).ok()?;
    if name_axes.is_empty() || stack_axes.len() != axes_of_one_rdm.len() + 1 {
        return None;
    }

    // The shape cannot tell `pair` from `lower-pair`, so the declared axes of one RDM replace the guessed ones.
    let guessed_axes = stack_axes.iter_mut().filter(|axis| !axis.splits_into_parts());
    for (guessed, &declared) in guessed_axes.zip(axes_of_one_rdm) {
        *guessed = declared;
    }
    check_fit(&stack_axes, pieces[0].shape()).ok()?;

    let mut array = ArrayWithAxes::declared(pieces.to_vec(), stack_axes);
    array.name_axes = Some(NameAxes {
        axes: name_axes.to_vec(),
        are_within_stack: true,
    });
    Some(array)
}

/// The axes that a NetCDF file or xarray names, if the names settle them. If the names allow several readings,
/// the error is the message for the user.
pub fn from_dimensions<'a>(variable: &Variable<'a>) -> Result<Option<ArrayWithAxes<'a>>, String> {
    let Some((numbers, pieces)) = variable.numbers().zip(variable.arrays()) else {
        return Ok(None);
    };
    let shape = numbers.array.shape();
    let is_rdm = variable.origin.is_rdm;
    let axes = match dimensions::axes(&numbers.dimensions, shape, is_rdm) {
        Ok(Some(axes)) => axes,
        Err(doubt) if shape.len() > 1 => return Err(doubt),
        // If the names settle nothing, or the doubt is only about a vector, the shape decides.
        Ok(None) | Err(_) => return Ok(None),
    };

    // A vector along the samples is a list of labels, and no layer with one feature.
    if shape.len() == 1 && !is_rdm && !Axis::are_of_rdms(&axes) {
        return Ok(None);
    }
    let Ok(fitted) = fit_to_axes(&pieces, &axes) else {
        return Ok(None);
    };
    Ok(Some(ArrayWithAxes::declared(fitted, axes)))
}

fn no_layer(cause: impl Into<String>) -> SkipReason {
    SkipReason {
        cause: cause.into(),
        may_be_data: false,
    }
}

/// The axes that a variable's shape suggests, or why it is no layer. `layer_axis` is the index of the axis that the
/// user has said runs over layers, in arrays of three axes or more.
pub fn from_shape<'a>(
    variable: &Variable<'a>,
    layer_axis: Option<usize>,
) -> Result<ArrayWithAxes<'a>, SkipReason> {
    let Some(pieces) = variable.arrays() else {
        let readers_reason = variable
            .pieces
            .iter()
            .find_map(|piece| piece.skip_reason().cloned());
        return Err(readers_reason.unwrap_or_else(|| no_layer("it holds text or labels")));
    };
    if variable.origin.is_rdm {
        return rdms_from_shape(&pieces);
    }

    for piece in &pieces {
        piece.check_layer().map_err(no_layer)?;
    }
    let rank = variable.rank();
    let axes = match layer_axis {
        Some(axis_index) if rank > 2 => {
            let mut axes = usual(rank - 1);
            axes.insert(axis_index, Axis::Layer);
            axes
        }
        _ => usual(rank),
    };
    Ok(ArrayWithAxes::inferred(pieces, axes))
}

fn rdms_from_shape<'a>(pieces: &[Array<'a>]) -> Result<ArrayWithAxes<'a>, SkipReason> {
    let [array] = pieces else {
        return Err(no_layer("⟦join⟧ does not apply to RDMs"));
    };
    let axes = rdm_axes::from_shape(array).map_err(no_layer)?;
    // An array of pairs × 1 has been given the one axis `pair`, so it loses its second axis.
    let is_column_of_distances = axes.len() < array.shape().len();
    let array = if is_column_of_distances {
        array.along(1, 0)
    } else {
        array.clone()
    };
    Ok(ArrayWithAxes::inferred(vec![array], axes))
}
