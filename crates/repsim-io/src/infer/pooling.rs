//! Which axes are tokens or positions, what becomes of them, and the signs that an array is read wrongly.

use repsim_core::{Error, Layer, Result, Source};

use super::found::{Form, Found, Mask, PaddingHint, Pooling};
use super::item::CountDoubt;
use super::reading::Reading;
use super::select::Pattern;
use super::{axes, rdm};
use crate::array::Array;
use crate::manifest::Axis::{self, Feature, Position, Sample, Token};
use crate::options::{Pool, ReadOptions};

/// The samples that are searched for padding without a mask.
const SEARCHED_SAMPLES: usize = 6;
/// Larger samples are not searched, since that would be a read of some size.
const MOST_SEARCHED_BYTES: usize = 8 << 20;

/// The options that go by globs.
pub struct Rules {
    pools: Vec<(Pattern, Pool)>,
    channels_last: Vec<Pattern>,
}

impl Rules {
    pub fn new(all: &[Found], options: &ReadOptions) -> Result<Self> {
        let pools = options
            .pool_for
            .iter()
            .map(|(glob, rule)| Ok((Pattern::new("pool", glob, all)?, *rule)));
        let last = options
            .channels_last
            .iter()
            .map(|glob| Pattern::new("channels_last", glob, all));
        Ok(Self {
            pools: pools.collect::<Result<_>>()?,
            channels_last: last.collect::<Result<_>>()?,
        })
    }

    /// Settles a layer's pooling. It gives `false` for a faulty one that is passed over.
    pub fn decide(&self, found: &mut Found, reading: &mut Reading) -> Result<bool> {
        let for_layer = self.pools.iter().rfind(|(pattern, _)| pattern.matches(found));
        let rule = for_layer.map_or(reading.options.pool, |&(_, rule)| rule);
        let is_last = self.channels_last.iter().any(|pattern| pattern.matches(found));
        if is_last && !found.stored.is_declared && found.axes.len() > 3 {
            let inner = found.axes.len() - 1;
            let stored = found.stored.axes.len();
            found.axes[1..].rotate_left(1);
            found.stored.axes[stored - inner..].rotate_left(1);
        }
        let Some(pooling) = reading.excuse(with_masks(found, rule))? else {
            return Ok(false);
        };
        let doubt = match doubt_from_shape(found, rule).or_else(|| doubt_from_mask(found, &pooling)) {
            None => doubt_from_padding(found, &pooling)?,
            doubt => doubt,
        };
        let as_rdm = || rdm::if_it_looks_like_one(found).filter(|_| !reading.options.is_for_matrix);
        if let Some(text) = doubt.or_else(as_rdm) {
            return Err(Error::input(text).about(found.label()));
        }
        if found.count_doubt.is_none() && reading.options.layer_axis.is_none() {
            found.count_doubt = doubt_from_short_first_axis(found);
        }
        found.form = Form::Activations(pooling);
        Ok(true)
    }
}

/// The length of the axis that a mask is for: the tokens, or else the only positions.
fn masked_len(axes: &[Axis], shape: &[usize]) -> Option<usize> {
    let pooled = Vec::from_iter((0..axes.len()).filter(|&place| axes[place].is_pooled()));
    let sole = if let [only] = pooled[..] { Some(only) } else { None };
    axes.iter()
        .position(|&axis| axis == Token)
        .or(sole)
        .map(|place| shape[place])
}

/// The mask of the tokens in `piece`, which starts at row `start` of its layer.
fn rows_of<'a>(found: &Found<'a>, mask: &Mask<'a>, mut start: usize, piece: &Array) -> Option<Layer<'a>> {
    let tokens = masked_len(&found.axes, piece.shape())?;
    let rows = piece.samples();
    // Once the samples are declared, a mask of tokens × samples can mean nothing else.
    if let [only] = &mask.pieces[..]
        && found.stored.is_declared
        && rows != tokens
        && only.shape() == [tokens, rows]
    {
        return Some(only.to_front(1).layer());
    }
    for part in &mask.pieces {
        if start < part.samples() {
            let fits = part.features() == tokens && start + rows <= part.samples();
            return fits.then(|| part.layer().select((start..start + rows).collect()));
        }
        start -= part.samples();
    }
    None
}

/// Whether any token is masked.
fn check_mask(mask: &Layer, first_row: usize) -> Result<bool> {
    let mut row = first_row;
    let mut fault = None;
    let mut has_padding = false;
    mask.each_row(|marks| {
        if let Some(mark) = marks.iter().find(|&&mark| mark != 0.0 && mark != 1.0) {
            fault.get_or_insert(format!("row {row} holds {mark}"));
        } else if !marks.contains(&1.0) {
            fault.get_or_insert(format!("row {row} has no token"));
        }
        has_padding |= marks.contains(&0.0);
        row += 1;
    })?;
    let fail = |cause| {
        Err(Error::input(format!(
            "{cause}, and a mask has 1 for a token and 0 for padding"
        )))
    };
    fault.map_or(Ok(has_padding), fail)
}

fn with_masks<'a>(found: &Found<'a>, rule: Pool) -> Result<Pooling<'a>> {
    let mut pooling = Pooling {
        rule,
        ..Pooling::default()
    };
    let mut start = 0;
    for piece in &found.pieces {
        let rows = found
            .mask
            .as_ref()
            .and_then(|mask| rows_of(found, mask, start, piece));
        if let Some((rows, mask)) = rows.as_ref().zip(found.mask.as_ref()) {
            let has_padding = check_mask(rows, start);
            pooling.has_padding |=
                has_padding.map_err(|error| error.about(&mask.label).about(found.label()))?;
        }
        pooling.masks.push(rows);
        start += piece.samples();
    }
    Ok(pooling)
}

/// The other readings that a feature map's shape suggests.
fn doubt_from_shape(found: &Found, rule: Pool) -> Option<String> {
    let shape = found.shape();
    let &[_, second, third, fourth, ref rest @ ..] = &shape[..] else {
        return None;
    };
    if found.stored.is_declared || rule == Pool::Flatten {
        return None;
    }
    let is_last = found.axes[1] != Feature;
    let looks_first = rest.is_empty() && third == fourth && second != third;
    let looks_last = rest.is_empty()
        && (second == third && third != fourth || !looks_first && fourth >= 4 * second.max(third));
    let as_read = found.declaration(&found.axes);
    let mask = found.mask.as_ref().filter(|mask| mask.samples() == shape[0]);
    if let Some(text) = mask.and_then(|mask| doubt_from_further_axes(found, mask)) {
        Some(text)
    } else if looks_last && !is_last {
        Some(format!(
            "it looks like (samples, height, width, channels); if so, give ⟦channels_last⟧, and if its channels come \
             first, {as_read}. For heads or layers beside tokens, name each axis with ⟦axes⟧"
        ))
    } else if looks_first && is_last {
        Some(format!(
            "it looks like (samples, channels, height, width); if so, give ⟦channels_last⟧ a glob that leaves it out, and \
             if not, {as_read}"
        ))
    } else {
        matches!(rule, Pool::First | Pool::Last).then(|| {
            format!("it is a feature map, of which ⟦pool⟧ would keep one corner; give it ⟦pool mean⟧, or {as_read} for that corner")
        })
    }
}

/// An array whose axes were inferred, and that has the mask's length along one that is not taken for tokens.
fn doubt_from_further_axes(found: &Found, mask: &Mask) -> Option<String> {
    let shape = found.shape();
    let place = (1..shape.len()).find(|&place| shape[place] == mask.tokens())?;
    let mut with_tokens = vec![Feature; shape.len()];
    with_tokens[0] = Sample;
    with_tokens[place] = Token;
    Some(format!(
        "the mask beside it fits its axis {place}; if those are tokens, give {}, with 'layer' for an axis of layers, and if \
         not, {}",
        found.declaration(&with_tokens),
        unpadded(found)
    ))
}

/// What the mask beside it shows.
fn doubt_from_mask(found: &Found, pooling: &Pooling) -> Option<String> {
    let mask = found.mask.as_ref()?;
    let shape = found.shape();
    let is_flat = pooling.rule == Pool::Flatten;
    let is_fitted = pooling.masks.iter().all(Option::is_some);
    let has_padding = || {
        mask.pieces
            .iter()
            .any(|piece| check_mask(&piece.layer(), 0).unwrap_or(false))
    };
    if shape.len() < 3 && !found.axes.contains(&Token) {
        None
    } else if is_fitted {
        (is_flat && pooling.has_padding).then(|| flattened(found, "the mask beside it shows"))
    } else if !found.stored.is_declared && mask.samples() != shape[0] {
        ([mask.samples(), mask.tokens()] == [shape[1], shape[0]]).then(|| {
            let swapped = found.declaration(&[Token, Sample, Feature]);
            let as_read = found.declaration(&[Sample, Position, Feature]);
            format!("by the mask beside it, its first axis is tokens; if so, give {swapped}, and if not, {as_read}")
        })
    } else if let Some(text) = doubt_from_further_axes(found, mask).filter(|_| !found.stored.is_declared) {
        (!is_flat || has_padding()).then_some(text)
    } else if !found.axes.iter().any(|axis| axis.is_pooled()) {
        (!is_flat && shape[1..].contains(&mask.tokens()) && has_padding()).then(|| {
            "it has no axis for ⟦pool⟧, and would be flattened with the padding that the mask beside it shows; call that axis \
             'token' in ⟦axes⟧, or give this layer ⟦pool flatten⟧ to keep the padding"
                .into()
        })
    } else {
        (!is_flat && found.axes.contains(&Token) && mask.samples() == shape[0]).then(|| {
            format!(
                "the mask beside it is {} × {}, which does not fit its tokens; mend the mask, or give {} if it has no padding",
                mask.samples(),
                mask.tokens(),
                unpadded(found)
            )
        })
    }
}

/// The setting which says that a layer's tokens have no padding.
fn unpadded(found: &Found) -> String {
    found.declaration(&Axis::replaced(&found.axes, Token, Position))
}

fn flattened(found: &Found, evidence: &str) -> String {
    let as_features = found.declaration(&Vec::from_iter(
        found
            .axes
            .iter()
            .map(|&axis| if axis == Sample { axis } else { Feature }),
    ));
    format!(
        "it would be flattened with its padding, which {evidence}; give ⟦pool mean⟧, or {as_features} to keep the padding"
    )
}

/// Signs of padding that no mask covers.
fn doubt_from_padding(found: &Found, pooling: &Pooling) -> Result<Option<String>> {
    if !found.axes.contains(&Token) || pooling.masks.iter().any(Option::is_some) {
        return Ok(None);
    }
    let advice = || {
        format!(
            "save a mask of samples × tokens as attention_mask and give ⟦pool⟧, or give {} if it has no padding",
            unpadded(found)
        )
    };
    let tokens = masked_len(&found.axes, &found.shape()).unwrap_or(0);
    for hint in &found.padding_hints {
        if tells_of_padding(hint, found.samples(), tokens)? {
            return Ok(Some(format!(
                "'{}' may tell of padding, and is not used; {}",
                hint.name,
                advice()
            )));
        }
    }
    let is_searched = found.axes == axes::usual(3) && found.pieces[0].row_bytes() <= MOST_SEARCHED_BYTES;
    let is_padded = is_searched && has_zero_padding(&found.pieces[0], pooling.rule)?;
    Ok(is_padded.then(|| {
        format!(
            "some samples end or begin with tokens that are all 0, as padding does; {}",
            advice()
        )
    }))
}

/// Whether over a tenth of the texts begin or end with one token several times. A few may do so by themselves.
fn has_pad_tokens(ids: &[f64], tokens: usize) -> bool {
    let is_padded =
        |text: &&[f64]| matches!(text, [a, b, ..] if a == b) || matches!(text, [.., a, b] if a == b);
    10 * ids.chunks(tokens).filter(is_padded).count() > ids.len() / tokens
}

/// Lengths of which some are less than the tokens, token ids that are padded, or a mask of the tokens.
fn tells_of_padding(hint: &PaddingHint, samples: usize, tokens: usize) -> Result<bool> {
    let mut values = Vec::new();
    let width = hint.pieces[0].features();
    if hint.pieces.iter().map(Source::samples).sum::<usize>() != samples || ![1, tokens].contains(&width) {
        return Ok(false);
    }
    for piece in &hint.pieces {
        values.extend(piece.read_all()?);
    }
    let are_lengths = values
        .iter()
        .all(|&len| len.fract() == 0.0 && len <= tokens as f64);
    Ok(if width == 1 {
        are_lengths && values.iter().any(|&len| len < tokens as f64)
    } else if hint.holds_token_ids {
        has_pad_tokens(&values, tokens)
    } else {
        values.iter().any(|&mark| mark != values[0])
    })
}

/// Whether the first samples have different numbers of tokens of zeros, all at the end that `rule` would read.
fn has_zero_padding(piece: &Array, rule: Pool) -> Result<bool> {
    let &[_, tokens, features] = piece.shape() else {
        return Ok(false);
    };
    // A vector of a few zeros may be data.
    let Some(values) = piece.first_rows(SEARCHED_SAMPLES)?.filter(|_| features > 3) else {
        return Ok(false);
    };
    let is_padded_at = |at_end: bool| {
        let padding = |sample: &[f64]| {
            let mut are_zero = Vec::from_iter(
                sample
                    .chunks(features)
                    .map(|token| token.iter().all(|&value| value == 0.0)),
            );
            if at_end {
                are_zero.reverse();
            }
            let count = are_zero.iter().take_while(|&&is_zero| is_zero).count();
            (count < tokens && !are_zero[count..].contains(&true)).then_some(count)
        };
        let counts = values
            .chunks(tokens * features)
            .map(padding)
            .collect::<Option<Vec<_>>>();
        counts.is_some_and(|counts| counts.iter().any(|&count| count != counts[0]))
    };
    Ok(rule != Pool::First && is_padded_at(true) || rule != Pool::Last && is_padded_at(false))
}

fn doubt_from_short_first_axis(found: &Found) -> Option<CountDoubt> {
    let &[samples, second, _] = &found.shape()[..] else {
        return None;
    };
    let has_mask = found
        .mask
        .as_ref()
        .is_some_and(|mask| [mask.samples(), mask.tokens()] == [samples, second]);
    let is_short = samples < second.min(20) || 10 * samples <= second;
    (is_short && !has_mask && !found.stored.is_declared && found.pieces.len() == 1).then(|| CountDoubt {
        subject: found.label().into(),
        text: format!(
            "its first axis is short, so its samples may lie along its second axis; give {} if the first is samples, and \
             else {}, or the same with 'token', 'time' or 'subject' in front",
            found.declaration(&found.axes),
            found.declaration(&[Axis::Layer, Sample, Feature])
        ),
        ids_settle: true,
    })
}
