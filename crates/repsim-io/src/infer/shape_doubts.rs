//! The signs that an array whose axes were inferred is not the usual activations: its channels may come last, its
//! samples second, or it may be an RDM.
//!
//! A doubt is the message for an input that has two likely readings. It names the flag for each.

use repsim_core::Source;

use super::layer_part::LayerPart;
use super::masks;
use super::name_hints::words;
use super::variable::SampleCountDoubt;
use crate::array::Array;
use crate::manifest::Axis;
use crate::options::{Pool, RdmSide};

/// A last axis that is this many times as long as the others is taken for channels.
const CHANNEL_RATIO: usize = 4;
/// A first axis is short if its length is below both this number and the length of the second axis.
const FEW_SAMPLES: usize = 20;
/// A first axis is also short if the second is this many times as long.
const SHORT_AXIS_RATIO: usize = 10;
/// The last word of an RDM's name.
const RDM_WORDS: [&str; 3] = ["rdm", "rdms", "dissimilarities"];
/// The fewest rows of a square whose symmetry counts as a sign of an RDM. With fewer, it is too easily an accident.
const SMALLEST_RDM: usize = 3;
/// The same for the squares in an array of three axes.
const SMALLEST_STACKED_RDM: usize = 4;
/// How many of a square matrix's first rows and columns are compared. They make its corner.
const CORNER_SIZE: usize = 8;
/// The relative difference up to which entry (i, j) counts as equal to entry (j, i).
const SYMMETRY_TOLERANCE: f64 = 1e-5;
/// If no off-diagonal entry of a corner exceeds this, its symmetry is an accident, as with one-hot codes.
const NEGLIGIBLE_ENTRY: f64 = 1e-3;

/// Where the shape of a feature map suggests that its channels are.
#[derive(Clone, Copy, PartialEq)]
enum Channels {
    First,
    Last,
}

/// Guesses from two habits of feature maps: height equals width, and the channels outnumber both.
fn likely_channels(shape: &[usize]) -> Option<Channels> {
    // The shape is either samples × channels × height × width, or samples × height × width × channels.
    let &[_, second, third, fourth] = shape else {
        return None;
    };
    if third == fourth && second != third {
        Some(Channels::First)
    } else if (second == third && third != fourth) || fourth >= CHANNEL_RATIO * second.max(third) {
        Some(Channels::Last)
    } else {
        None
    }
}

/// A doubt if an array of four axes or more would be pooled over the wrong axes, or if pooling by the first or the last
/// position would keep just one corner of a feature map.
pub fn doubt_about_feature_map(part: &LayerPart, pool: Pool) -> Option<String> {
    let shape = part.shape();
    if shape.len() < 4 || part.stored.is_declared || pool == Pool::Flatten {
        return None;
    }
    if let Some(mask) = &part.mask
        && mask.samples() == shape[0]
        && let Some(doubt) = masks::doubt_about_token_axis(part, mask)
    {
        return Some(doubt);
    }

    let flag_as_read = part.axes_flag(&part.axes);
    let is_read_channels_first = part.axes[1] == Axis::Feature;
    match likely_channels(&shape) {
        Some(Channels::Last) if is_read_channels_first => Some(format!(
            "it looks like (samples, height, width, channels); if so, give ⟦channels_last⟧, and if its \
             channels come first, {flag_as_read}. For heads or layers beside tokens, name each axis with ⟦axes⟧"
        )),
        Some(Channels::First) if !is_read_channels_first => Some(format!(
            "it looks like (samples, channels, height, width); if so, give ⟦channels_last⟧ a glob that \
             leaves it out, and if not, {flag_as_read}"
        )),
        _ if matches!(pool, Pool::First | Pool::Last) => Some(format!(
            "it is a feature map, of which ⟦pool⟧ would keep one corner; give it ⟦pool mean⟧, or {flag_as_read} \
             for that corner"
        )),
        _ => None,
    }
}

/// A doubt if an array of three axes may be layers × samples × features, and not samples × tokens × features.
pub fn doubt_about_short_first_axis(part: &LayerPart) -> Option<SampleCountDoubt> {
    let &[samples, tokens, _] = &part.shape()[..] else {
        return None;
    };
    let is_short = samples < tokens.min(FEW_SAMPLES) || SHORT_AXIS_RATIO * samples <= tokens;
    let does_mask_fit = part
        .mask
        .as_ref()
        .is_some_and(|mask| mask.samples() == samples && mask.tokens() == tokens);
    if !is_short || does_mask_fit || part.stored.is_declared || part.pieces.len() != 1 {
        return None;
    }

    let flag_as_read = part.axes_flag(&part.axes);
    let flag_as_layers = part.axes_flag(&[Axis::Layer, Axis::Sample, Axis::Feature]);
    Some(SampleCountDoubt {
        display_name: part.display_name().into(),
        text: format!(
            "its first axis is short, so its samples may lie along its second axis; give {flag_as_read} if the \
             first is samples, and else {flag_as_layers}, or the same with 'token', 'time' or 'subject' in front"
        ),
        is_settled_by_ids: true,
    })
}

/// A doubt if activations have the name of an RDM, or if their first values look like those of an RDM or a stack of
/// RDMs. `rdm_sides` is the option `rdm`, which says whether the zoo, `against` or both hold RDMs.
pub fn doubt_about_rdm(part: &LayerPart, rdm_sides: Option<RdmSide>) -> Option<String> {
    if part.stored.is_declared {
        return None;
    }
    let has_name_of_rdm = words(&part.name)
        .last()
        .is_some_and(|word| RDM_WORDS.contains(&word.as_str()));
    if !has_name_of_rdm && !begins_like_rdms(&part.pieces[0]) {
        return None;
    }

    // If the option already names the other side, naming this side instead would only move the error there.
    let names_other_side = rdm_sides.is_some() && !part.side.is_among(rdm_sides);
    let flag_as_rdm = if names_other_side {
        "⟦rdm both⟧"
    } else {
        "⟦rdm⟧ with its side"
    };
    let flag_as_read = part.axes_flag(&part.axes);
    Some(format!(
        "it looks like an RDM; if it is one, give {flag_as_rdm}, and if it is activations, {flag_as_read}"
    ))
}

/// Whether an array, or the first matrix of a stack, looks like an RDM in its top left corner.
fn begins_like_rdms(array: &Array) -> bool {
    match *array.shape() {
        [rows, columns] => rows == columns && rows >= SMALLEST_RDM && has_corner_of_rdm(array),
        // The RDMs may be stacked along the first axis or the last, and an n × n × n array allows both.
        [_, _, _] => is_stacked_along_first_axis(array) || is_stacked_along_last_axis(array),
        _ => false,
    }
}

/// Whether an array of three axes looks like RDMs × n × n.
fn is_stacked_along_first_axis(array: &Array) -> bool {
    let &[_, rows, columns] = array.shape() else {
        return false;
    };
    if rows != columns || rows < SMALLEST_STACKED_RDM {
        return false;
    }
    // Activations may have a symmetric matrix for each sample, so entry (0, 0) must also be 0 or NaN.
    let first_square = array.along(0, 0);
    has_corner_of_rdm(&first_square) && first_square.read_f64(0..1).is_ok_and(|row| is_blank(row[0]))
}

/// Whether an array of three axes looks like n × n × RDMs, which is how MATLAB's toolboxes stack them.
fn is_stacked_along_last_axis(array: &Array) -> bool {
    const LAST_AXIS: usize = 2;

    let &[rows, columns, _] = array.shape() else {
        return false;
    };
    rows == columns && rows >= SMALLEST_STACKED_RDM && has_corner_of_rdm(&array.along(LAST_AXIS, 0))
}

fn is_blank(value: f64) -> bool {
    value == 0.0 || value.is_nan()
}

/// Whether the top left corner of an n × n matrix is symmetric, or has values on just one side of its diagonal.
fn has_corner_of_rdm(square: &Array) -> bool {
    let n = square.samples();
    let corner_size = n.min(CORNER_SIZE);
    let Ok(values) = square.read_f64(0..corner_size) else {
        return false;
    };

    let mut is_upper_triangle = true;
    let mut is_lower_triangle = true;
    let mut is_symmetric = true;
    let mut has_sizeable_entry = false;
    for i in 0..corner_size {
        for j in 0..i {
            let below = values[i * n + j];
            let above = values[j * n + i];
            is_upper_triangle &= is_blank(below) && !is_blank(above);
            is_lower_triangle &= is_blank(above) && !is_blank(below);
            is_symmetric &= (below.is_nan() && above.is_nan())
                || (below - above).abs() <= SYMMETRY_TOLERANCE * below.abs();
            has_sizeable_entry |= below.abs() > NEGLIGIBLE_ENTRY;
        }
    }
    is_upper_triangle || is_lower_triangle || (is_symmetric && has_sizeable_entry)
}
