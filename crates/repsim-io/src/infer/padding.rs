//! The signs that a layer's tokens are padded, where no mask says which.
//!
//! A doubt is the message for an input that has two likely readings. A part is a layer or one repeat of it, and a piece
//! is a block of its consecutive rows.

use repsim_core::{Result, Source};

use super::layer_part::{LayerPart, PaddingHint, Pooling, total_rows};
use super::masks::{flag_as_unpadded, masked_axis_len};
use crate::array::Array;
use crate::manifest::Axis;
use crate::options::Pool;

/// How many samples are searched for tokens of zeros.
const SEARCHED_SAMPLES: usize = 6;
/// A sample of more bytes than this is not searched, since reading it would be slow.
const MOST_SEARCHED_BYTES: usize = 8 << 20;
/// With fewer features than this, a real token may well be all zeros.
const LEAST_SEARCHED_FEATURES: usize = 4;

/// A doubt if a part's tokens have no mask, and seem to be padded.
pub fn doubt_about_padding(part: &LayerPart, pooling: &Pooling) -> Result<Option<String>> {
    if !part.axes.contains(&Axis::Token) || pooling.masks.iter().any(Option::is_some) {
        return Ok(None);
    }

    let tokens = masked_axis_len(&part.axes, &part.shape()).unwrap_or(0);
    for hint in part.padding_hints.iter() {
        if hint_shows_padding(hint, part.samples(), tokens)? {
            let name = &hint.name;
            return Ok(Some(format!(
                "'{name}' may tell of padding, and is not used; {}",
                advice(part)
            )));
        }
    }

    let first_piece = &part.pieces[0];
    let is_searched = part.axes == [Axis::Sample, Axis::Token, Axis::Feature]
        && first_piece.row_bytes() <= MOST_SEARCHED_BYTES;
    if is_searched && has_zero_padding(first_piece, pooling.rule)? {
        return Ok(Some(format!(
            "some samples end or begin with tokens that are all 0, as padding does; {}",
            advice(part)
        )));
    }
    Ok(None)
}

fn advice(part: &LayerPart) -> String {
    format!(
        "save a mask of samples × tokens as attention_mask and give ⟦pool⟧, or give {} if it has no padding",
        flag_as_unpadded(part)
    )
}

/// Whether a hint, which is an array saved beside a layer of `samples` × `tokens`, fits that layer and shows padding:
///
/// - a column of lengths does if some are below `tokens`,
/// - token ids do if [`has_pad_tokens`] says so,
/// - a mask does if its values are not all the same.
fn hint_shows_padding(hint: &PaddingHint, samples: usize, tokens: usize) -> Result<bool> {
    let width = hint.pieces[0].features();
    if total_rows(&hint.pieces) != samples || (width != 1 && width != tokens) {
        return Ok(false);
    }
    let mut values = Vec::new();
    for piece in &hint.pieces {
        values.extend(piece.read_all()?);
    }

    if width == 1 {
        let full_length = tokens as f64;
        let are_lengths = values.iter().all(|&len| len.fract() == 0.0 && len <= full_length);
        Ok(are_lengths && values.iter().any(|&len| len < full_length))
    } else if hint.holds_token_ids {
        Ok(has_pad_tokens(&values, tokens))
    } else {
        Ok(values.iter().any(|&mark| mark != values[0]))
    }
}

/// Whether over a tenth of the texts begin or end with the same token twice. A few may do so without any padding.
fn has_pad_tokens(token_ids: &[f64], tokens: usize) -> bool {
    let is_padded =
        |text: &[f64]| matches!(text, [a, b, ..] if a == b) || matches!(text, [.., a, b] if a == b);
    let texts = token_ids.len() / tokens;
    let padded_texts = token_ids.chunks(tokens).filter(|text| is_padded(text)).count();
    10 * padded_texts > texts
}

/// The end of a sequence that is padded.
#[derive(Clone, Copy, PartialEq)]
enum PaddingSide {
    Left,
    Right,
}

/// Whether the first samples of a piece are padded with zeros, on a side that the pooling `rule` reads. Pooling by the
/// first token never reads padding on the right, and pooling by the last never reads padding on the left.
fn has_zero_padding(piece: &Array, rule: Pool) -> Result<bool> {
    let &[_, tokens, features] = piece.shape() else {
        return Ok(false);
    };
    let Some(values) = piece.first_rows(SEARCHED_SAMPLES)? else {
        return Ok(false);
    };
    if features < LEAST_SEARCHED_FEATURES {
        return Ok(false);
    }

    // Padding varies with the length of the text, so the same number of zero tokens in every sample is no padding.
    let is_padded_on = |side: PaddingSide| {
        let counts: Option<Vec<usize>> = values
            .chunks(tokens * features)
            .map(|sample| count_zero_tokens(sample, features, side))
            .collect();
        counts.is_some_and(|counts| counts.iter().any(|&count| count != counts[0]))
    };
    let reads_right_padding = rule != Pool::First && is_padded_on(PaddingSide::Right);
    let reads_left_padding = || rule != Pool::Last && is_padded_on(PaddingSide::Left);
    Ok(reads_right_padding || reads_left_padding())
}

/// How many tokens of zeros a sample has on one side. `None` if it has such tokens elsewhere too, or no other tokens.
fn count_zero_tokens(sample: &[f64], features: usize, side: PaddingSide) -> Option<usize> {
    let mut is_zero_by_token: Vec<bool> = sample
        .chunks(features)
        .map(|token| token.iter().all(|&value| value == 0.0))
        .collect();
    if side == PaddingSide::Right {
        is_zero_by_token.reverse();
    }

    let count = is_zero_by_token.iter().position(|&is_zero| !is_zero)?;
    if is_zero_by_token[count..].contains(&true) {
        None
    } else {
        Some(count)
    }
}
