//! What becomes of tokens and positions.

use std::ops::Range;

use repsim_core::{Dtype, Error, Layer, Result, Source};

use super::joined::joined;
use crate::array::{Array, copied, row_major};
use crate::infer::{Found, Pooling};
use crate::manifest::Axis;
use crate::options::Pool;

/// Pools each piece, and joins them.
pub fn apply<'a>(found: &Found<'a>, pooling: &Pooling<'a>) -> Result<Layer<'a>> {
    let mut layers = Vec::<Layer>::new();
    let mut start = 0;
    // Pieces must come out in one type, whether or not each has padding.
    let needs_masks = pooling.has_padding || found.pieces.len() > 1;
    for (piece, mask) in found.pieces.iter().zip(&pooling.masks) {
        let fits = piece.shape().len() == found.axes.len();
        let layer = fits.then(|| {
            pooled(
                piece,
                &found.axes,
                pooling.rule,
                mask.clone().filter(|_| needs_masks),
            )
        });
        let is_alike = |layer: &Layer| {
            layers
                .first()
                .is_none_or(|first| first.features() == layer.features() && first.dtype() == layer.dtype())
        };
        layers.push(
            layer
                .filter(is_alike)
                .ok_or_else(|| unjoinable(piece, start, &found.pieces[0]))?,
        );
        start += piece.samples();
    }
    Ok(joined(layers))
}

fn unjoinable(piece: &Array, start: usize, first: &Array) -> Error {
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

fn pooled<'a>(piece: &Array<'a>, axes: &[Axis], rule: Pool, mask: Option<Layer<'a>>) -> Layer<'a> {
    let shape = piece.shape();
    let pooled = Vec::from_iter((1..axes.len()).filter(|&place| axes[place].is_pooled()));
    if pooled.is_empty() || rule == Pool::Flatten {
        return piece.layer();
    } else if rule != Pool::Mean && mask.is_none() {
        let end = |part: Array<'a>, &place: &usize| {
            part.along(place, if rule == Pool::First { 0 } else { shape[place] - 1 })
        };
        return pooled.iter().rev().fold(piece.clone(), end).layer();
    }
    let features = Vec::from_iter((1..axes.len()).filter(|place| !pooled.contains(place)));
    let is_masked = |&place: &usize| {
        (axes[place] == Axis::Token || pooled.len() == 1)
            && mask.as_ref().is_some_and(|mask| mask.features() == shape[place])
    };
    let strides = row_major(shape);
    let token_axes = pooled
        .iter()
        .copied()
        .filter(is_masked)
        .map(|place| TokenAxis {
            len: shape[place],
            stride: strides[place],
        })
        .collect();
    copied(Pooled {
        whole: piece.layer(),
        rule,
        positions: offsets(shape, &pooled),
        features: offsets(shape, &features),
        token_axes,
        mask,
    })
}

/// The offset within a row of each combination of the indices along `axes`, in row-major order.
fn offsets(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    let strides = row_major(shape);
    let along = |starts: Vec<usize>, &axis: &usize| {
        let stride = strides[axis];
        starts
            .into_iter()
            .flat_map(|start| (0..shape[axis]).map(move |index| start + index * stride))
            .collect()
    };
    axes.iter().fold(vec![0], along)
}

struct TokenAxis {
    len: usize,
    stride: usize,
}

/// A value of a row lies at the offset of its position plus that of its feature.
struct Pooled<'a> {
    whole: Layer<'a>,
    rule: Pool,
    positions: Vec<usize>,
    features: Vec<usize>,
    /// The axes that the mask is for.
    token_axes: Vec<TokenAxis>,
    mask: Option<Layer<'a>>,
}

impl Pooled<'_> {
    /// The offsets of the positions that a row is pooled over.
    fn kept(&self, row: usize) -> Result<Vec<usize>> {
        let marks = self
            .mask
            .as_ref()
            .map(|mask| mask.read_f64(row..row + 1))
            .transpose()?
            .unwrap_or_default();
        let is_unmasked = |offset: &usize| {
            self.token_axes
                .iter()
                .all(|axis| marks[offset / axis.stride % axis.len] != 0.0)
        };
        let all = self.positions.iter().copied().filter(is_unmasked);
        Ok(match self.rule {
            Pool::First => all.take(1).collect(),
            Pool::Last => all.rev().take(1).collect(),
            _ => all.collect(),
        })
    }
}

impl Source for Pooled<'_> {
    fn samples(&self) -> usize {
        self.whole.samples()
    }

    fn features(&self) -> usize {
        self.features.len()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F64
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        for (row, out) in rows.zip(out.chunks_exact_mut(self.row_bytes())) {
            let kept = self.kept(row)?;
            let values = self.whole.read_f64(row..row + 1)?;
            for (feature, out) in self.features.iter().zip(out.as_chunks_mut().0) {
                let sum: f64 = kept.iter().map(|position| values[position + feature]).sum();
                *out = (sum / kept.len() as f64).to_le_bytes();
            }
        }
        Ok(())
    }
}
