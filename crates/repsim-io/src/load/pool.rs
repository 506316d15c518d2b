//! Pools the token and position axes of an array: by their mean, by their first or last index, or by flattening them.
//!
//! A part is a layer or one repeat of it, and a piece is a block of its consecutive rows, such as a batch. In `Pooled`,
//! a position is one combination of indices along all pooled axes, be they tokens or pixels.

use std::ops::Range;

use repsim_core::{Dtype, Error, Layer, Result, Source};

use super::joined::joined;
use crate::array::{Array, copied, row_major};
use crate::infer::{LayerPart, Pooling};
use crate::manifest::Axis;
use crate::options::Pool;

/// Pools each piece of a part, and joins their rows.
pub fn pool_and_join<'a>(part: &LayerPart<'a>, pooling: &Pooling<'a>) -> Result<Layer<'a>> {
    // A mask without padding changes no value, so a single piece does without it. Several pieces keep their masks,
    // since they must come out in one type to be joined: pooling with a mask gives f64, but `first_or_last` keeps the
    // type.
    let needs_masks = pooling.has_padding || part.pieces.len() > 1;

    let mut layers = Vec::<Layer>::new();
    let mut start_row = 0;
    for (piece, mask) in part.pieces.iter().zip(&pooling.masks) {
        if piece.shape().len() != part.axes.len() {
            return Err(join_error(piece, start_row, &part.pieces[0]));
        }
        let mask = if needs_masks { mask.clone() } else { None };
        let layer = pooled(piece, &part.axes, pooling.rule, mask);
        if let Some(first) = layers.first()
            && (first.features() != layer.features() || first.dtype() != layer.dtype())
        {
            return Err(join_error(piece, start_row, &part.pieces[0]));
        }
        layers.push(layer);
        start_row += piece.samples();
    }
    Ok(joined(layers))
}

/// The error for a piece, from row `start` on, whose shape or type does not fit the first piece.
fn join_error(piece: &Array, start: usize, first: &Array) -> Error {
    let advice = if piece.shape().len() > 2 && piece.dtype() == first.dtype() {
        "; give ⟦pool⟧"
    } else {
        ""
    };
    Error::input(format!(
        "its piece from row {start} on is {:?} of {:?}, and its first is {:?} of {:?}, so they cannot be joined{advice}",
        piece.shape(),
        piece.dtype(),
        first.shape(),
        first.dtype()
    ))
}

/// One piece as samples × features. `mask` is samples × tokens, with 0 for padding.
fn pooled<'a>(piece: &Array<'a>, axes: &[Axis], rule: Pool, mask: Option<Layer<'a>>) -> Layer<'a> {
    let (pooled_axes, feature_axes): (Vec<_>, Vec<_>) =
        (1..axes.len()).partition(|&axis| axes[axis].is_pooled());
    if pooled_axes.is_empty() || rule == Pool::Flatten {
        return piece.layer();
    }
    if rule != Pool::Mean && mask.is_none() {
        return first_or_last(piece, &pooled_axes, rule).layer();
    }

    let shape = piece.shape();
    let strides = row_major(shape);
    // There may be several, as in an attention map of tokens × tokens.
    let mut masked_axes = Vec::new();
    for &axis in &pooled_axes {
        let may_be_tokens = axes[axis] == Axis::Token || pooled_axes.len() == 1;
        let fits_mask = mask.as_ref().is_some_and(|mask| mask.features() == shape[axis]);
        if may_be_tokens && fits_mask {
            masked_axes.push(MaskedAxis {
                len: shape[axis],
                stride: strides[axis],
            });
        }
    }
    copied(Pooled {
        unpooled: piece.layer(),
        rule,
        position_offsets: offsets(shape, &pooled_axes),
        feature_offsets: offsets(shape, &feature_axes),
        masked_axes,
        mask,
    })
}

/// The view at the first or the last index of each pooled axis.
fn first_or_last<'a>(piece: &Array<'a>, pooled_axes: &[usize], rule: Pool) -> Array<'a> {
    let mut view = piece.clone();
    // `along` removes an axis. Later axes are removed first, so that the earlier axes keep their indices.
    for &axis in pooled_axes.iter().rev() {
        let index = if rule == Pool::First {
            0
        } else {
            piece.shape()[axis] - 1
        };
        view = view.along(axis, index);
    }
    view
}

/// The offset within a row of each combination of the indices along `axes`, in row-major order.
fn offsets(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    let strides = row_major(shape);
    let mut offsets = vec![0];
    for &axis in axes {
        let mut extended = Vec::with_capacity(offsets.len() * shape[axis]);
        for start in offsets {
            extended.extend((0..shape[axis]).map(|index| start + index * strides[axis]));
        }
        offsets = extended;
    }
    offsets
}

/// An axis of tokens that the mask applies to.
struct MaskedAxis {
    len: usize,
    stride: usize,
}

impl MaskedAxis {
    /// The token that the value at this offset within a row belongs to.
    fn token(&self, offset: usize) -> usize {
        offset / self.stride % self.len
    }
}

/// Each feature's mean over the kept positions of a row. Within an unpooled row, the value of position p and feature f
/// is at `position_offsets[p] + feature_offsets[f]`. The rules `First` and `Last` keep one position.
struct Pooled<'a> {
    unpooled: Layer<'a>,
    rule: Pool,
    position_offsets: Vec<usize>,
    feature_offsets: Vec<usize>,
    masked_axes: Vec<MaskedAxis>,
    /// Samples × tokens, with 0 for padding.
    mask: Option<Layer<'a>>,
}

impl Pooled<'_> {
    /// The offsets of the positions that a row is pooled over.
    fn kept_positions(&self, row: usize) -> Result<Vec<usize>> {
        let mask = match &self.mask {
            Some(mask) => mask.read_f64(row..row + 1)?,
            None => Vec::new(),
        };
        let is_unmasked = |&offset: &usize| {
            self.masked_axes
                .iter()
                .all(|axis| mask[axis.token(offset)] != 0.0)
        };
        let unmasked = self.position_offsets.iter().copied().filter(is_unmasked);
        Ok(match self.rule {
            Pool::First => unmasked.take(1).collect(),
            Pool::Last => unmasked.rev().take(1).collect(),
            Pool::Mean | Pool::Flatten => unmasked.collect(),
        })
    }
}

impl Source for Pooled<'_> {
    fn samples(&self) -> usize {
        self.unpooled.samples()
    }

    fn features(&self) -> usize {
        self.feature_offsets.len()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F64
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        for (row, out_row) in rows.zip(out.chunks_exact_mut(self.row_bytes())) {
            let kept_offsets = self.kept_positions(row)?;
            let values = self.unpooled.read_f64(row..row + 1)?;
            let (out_values, _) = out_row.as_chunks_mut();
            for (feature_offset, out_value) in self.feature_offsets.iter().zip(out_values) {
                let sum: f64 = kept_offsets
                    .iter()
                    .map(|position_offset| values[position_offset + feature_offset])
                    .sum();
                *out_value = (sum / kept_offsets.len() as f64).to_le_bytes();
            }
        }
        Ok(())
    }
}
