//! Fits an attention mask to a layer's tokens, and doubts a layer whose axes or pooling do not go with its mask.
//!
//! A doubt is the message for an input that has two likely readings. It names the flag for each. A part is a layer or
//! one repeat of it, and a piece is a block of its consecutive rows, such as a batch.

use repsim_core::{Error, Layer, Result, Source};

use super::layer_part::{LayerPart, Mask, Pooling};
use crate::array::{Array, row_ends};
use crate::manifest::Axis::{self, Feature, Position, Sample, Token};
use crate::options::Pool;

/// The length of the axis that a mask is for: the tokens, or else the only axis of positions.
pub fn masked_axis_len(axes: &[Axis], shape: &[usize]) -> Option<usize> {
    if let Some(token_axis) = axes.iter().position(|&axis| axis == Token) {
        return Some(shape[token_axis]);
    }
    let pooled_axes: Vec<usize> = (0..axes.len()).filter(|&index| axes[index].is_pooled()).collect();
    match pooled_axes[..] {
        [only] => Some(shape[only]),
        _ => None,
    }
}

/// Pairs `rule`, such as the mean over tokens, with each piece's rows of the mask. A piece that the mask does not fit
/// gets none. Fails if the mask has values other than 0 and 1, or a row without a token.
pub fn pooling_with_masks<'a>(part: &LayerPart<'a>, rule: Pool) -> Result<Pooling<'a>> {
    let mut pooling = Pooling {
        rule,
        masks: vec![None; part.pieces.len()],
        has_padding: false,
    };
    let Some(mask) = &part.mask else {
        return Ok(pooling);
    };

    let mask_rows = MaskRows::new(mask, part);
    let mut first_row = 0;
    for (index, piece) in part.pieces.iter().enumerate() {
        if let Some(piece_mask) = mask_of_piece(part, &mask_rows, piece, first_row) {
            pooling.has_padding |= shows_padding(&piece_mask, first_row)
                .map_err(|error| error.about(&mask.display_name).about(part.display_name()))?;
            pooling.masks[index] = Some(piece_mask);
        }
        first_row += piece.samples();
    }
    Ok(pooling)
}

/// A mask's pieces, with where each lies among the rows of a part.
struct MaskRows<'m, 'a> {
    pieces: &'m [Array<'a>],
    /// For each piece, the end of its range of rows.
    ends: Vec<usize>,
    /// A mask with more or fewer rows than the part is of other samples.
    has_same_samples: bool,
}

impl<'m, 'a> MaskRows<'m, 'a> {
    fn new(mask: &'m Mask<'a>, part: &LayerPart) -> Self {
        Self {
            pieces: &mask.pieces,
            ends: row_ends(mask.pieces.iter().map(Source::samples)),
            has_same_samples: mask.samples() == part.samples(),
        }
    }
}

/// The rows of `mask` for one piece of `part`, which starts at `first_row`. They must lie in one piece of the mask.
fn mask_of_piece<'a>(
    part: &LayerPart<'a>,
    mask: &MaskRows<'_, 'a>,
    piece: &Array,
    first_row: usize,
) -> Option<Layer<'a>> {
    let tokens = masked_axis_len(&part.axes, piece.shape())?;
    let rows = piece.samples();
    // If the part's axes are declared, a mask of tokens × samples cannot mean that the part is read wrongly. So it is
    // the mask that is transposed.
    if let [whole_mask] = mask.pieces
        && part.stored.is_declared
        && rows != tokens
        && whole_mask.shape() == [tokens, rows]
    {
        return Some(whole_mask.to_front(1).layer());
    }

    if !mask.has_same_samples {
        return None;
    }

    // Find the piece of the mask that holds `first_row`, and that row's offset within it.
    let index = mask.ends.partition_point(|&end| end <= first_row);
    let mask_piece = mask.pieces.get(index)?;
    let piece_start = mask.ends[index] - mask_piece.samples();
    let offset = first_row - piece_start;
    if mask_piece.features() != tokens || offset + rows > mask_piece.samples() {
        return None;
    }
    Some(mask_piece.layer().select((offset..offset + rows).collect()))
}

/// Whether a mask leaves out any token. It fails unless each row has nothing but 0 and 1, and at least one 1.
/// Messages count the rows from `first_row`.
fn shows_padding(mask: &Layer, first_row: usize) -> Result<bool> {
    let mut row = first_row;
    let mut first_fault = None;
    let mut has_padding = false;
    mask.each_row(|marks| {
        if let Some(mark) = marks.iter().find(|&&mark| mark != 0.0 && mark != 1.0) {
            first_fault.get_or_insert(format!("row {row} holds {mark}"));
        } else if !marks.contains(&1.0) {
            first_fault.get_or_insert(format!("row {row} has no token"));
        }
        has_padding |= marks.contains(&0.0);
        row += 1;
    })?;

    match first_fault {
        Some(cause) => Err(Error::input(format!(
            "{cause}, and a mask has 1 for a token and 0 for padding"
        ))),
        None => Ok(has_padding),
    }
}

/// Whether a mask that is not applied leaves out any token. A faulty piece counts as having no padding.
fn any_piece_shows_padding(mask: &Mask) -> bool {
    // The row number appears only in the error, which is dropped.
    let first_row = 0;
    mask.pieces
        .iter()
        .any(|piece| shows_padding(&piece.layer(), first_row).unwrap_or(false))
}

/// The setting which says that a layer's tokens have no padding. It calls them positions, which need no mask.
pub fn flag_as_unpadded(part: &LayerPart) -> String {
    part.axes_flag(&Axis::replaced(&part.axes, Token, Position))
}

/// A doubt if the part has a mask, but the part's padding would be scored all the same: the mask does not fit, or the
/// tokens are flattened.
pub fn doubt_about_mask(part: &LayerPart, pooling: &Pooling) -> Option<String> {
    let mask = part.mask.as_ref()?;
    let may_have_tokens = part.shape().len() > 2 || part.axes.contains(&Token);
    if !may_have_tokens {
        return None;
    }

    let is_flattened = pooling.rule == Pool::Flatten;
    let does_mask_fit = pooling.masks.iter().all(Option::is_some);
    if !does_mask_fit {
        doubt_about_unused_mask(part, mask, pooling.rule)
    } else if is_flattened && pooling.has_padding {
        Some(doubt_about_flattening(part))
    } else {
        None
    }
}

fn doubt_about_flattening(part: &LayerPart) -> String {
    let flat_axes: Vec<Axis> = part
        .axes
        .iter()
        .map(|&axis| if axis == Sample { Sample } else { Feature })
        .collect();
    format!(
        "it would be flattened with its padding, which the mask beside it shows; give ⟦pool mean⟧, or {} to \
         keep the padding",
        part.axes_flag(&flat_axes)
    )
}

/// A doubt if a mask that does not fit a part's axes may be meant for that part nonetheless.
fn doubt_about_unused_mask(part: &LayerPart, mask: &Mask, rule: Pool) -> Option<String> {
    let shape = part.shape();
    let is_flattened = rule == Pool::Flatten;
    if let Some(doubt) = doubt_about_row_count(part, mask) {
        return Some(doubt);
    }
    if !part.stored.is_declared {
        if mask.samples() != shape[0] {
            return doubt_about_tokens_first(part, mask);
        }
        if let Some(doubt) = doubt_about_token_axis(part, mask) {
            let is_harmless = is_flattened && !any_piece_shows_padding(mask);
            return if is_harmless { None } else { Some(doubt) };
        }
    }
    if is_flattened {
        return None;
    }

    let has_pooled_axis = part.axes.iter().any(|axis| axis.is_pooled());
    if !has_pooled_axis && shape[1..].contains(&mask.tokens()) && any_piece_shows_padding(mask) {
        let doubt = "it has no axis for ⟦pool⟧, and would be flattened with the padding that the mask beside \
                     it shows; call that axis 'token' in ⟦axes⟧, or give this layer ⟦pool flatten⟧ to keep \
                     the padding";
        Some(doubt.into())
    } else if part.axes.contains(&Token) && mask.samples() == shape[0] {
        Some(format!(
            "the mask beside it is {} × {}, which does not fit its tokens; mend the mask, or give {} if it \
             has no padding",
            mask.samples(),
            mask.tokens(),
            flag_as_unpadded(part)
        ))
    } else {
        None
    }
}

/// A doubt if the mask shows padding and fits the part's tokens, but has another number of rows.
fn doubt_about_row_count(part: &LayerPart, mask: &Mask) -> Option<String> {
    let token_axis = part.axes.iter().position(|&axis| axis == Token)?;
    let fits_tokens = part.shape()[token_axis] == mask.tokens();
    if !fits_tokens || mask.samples() == part.samples() || !any_piece_shows_padding(mask) {
        return None;
    }
    Some(format!(
        "it has {} samples, and the mask beside it has {} rows; mend the mask, or give {} if it has no padding",
        part.samples(),
        mask.samples(),
        flag_as_unpadded(part)
    ))
}

/// A doubt if the mask fits the part's first two axes the other way round.
fn doubt_about_tokens_first(part: &LayerPart, mask: &Mask) -> Option<String> {
    let shape = part.shape();
    if [mask.samples(), mask.tokens()] != [shape[1], shape[0]] {
        return None;
    }
    let flag_as_swapped = part.axes_flag(&[Token, Sample, Feature]);
    let flag_as_read = part.axes_flag(&[Sample, Position, Feature]);
    Some(format!(
        "by the mask beside it, its first axis is tokens; if so, give {flag_as_swapped}, and if not, \
         {flag_as_read}"
    ))
}

/// A doubt if an axis after the first is as long as the mask has tokens. It is for a part whose axes were inferred,
/// and whose mask is not applied to that axis.
pub fn doubt_about_token_axis(part: &LayerPart, mask: &Mask) -> Option<String> {
    let shape = part.shape();
    let token_axis = (1..shape.len()).find(|&index| shape[index] == mask.tokens())?;
    let mut with_tokens = vec![Feature; shape.len()];
    with_tokens[0] = Sample;
    with_tokens[token_axis] = Token;
    Some(format!(
        "the mask beside it fits its axis {token_axis}; if those are tokens, give {}, with 'layer' for an \
         axis of layers, and if not, {}",
        part.axes_flag(&with_tokens),
        flag_as_unpadded(part)
    ))
}
