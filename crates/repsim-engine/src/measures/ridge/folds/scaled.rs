//! Matrices in f64 on their way to a spill file or to a device.

use ndarray::ArrayView2;
use repsim_core::{Layer, Operand, Precision, Recipe, RowNorm, scale_for};

/// The largest magnitude.
pub fn peak<'v>(values: impl IntoIterator<Item = &'v f64>) -> f64 {
    values.into_iter().fold(0.0, |peak, value| value.abs().max(peak))
}

/// Values as a spill file holds them.
pub fn wide_bytes<'v>(
    values: impl IntoIterator<Item = &'v f64, IntoIter: ExactSizeIterator>,
    precision: Precision,
) -> Vec<u8> {
    let values = values.into_iter();
    let mut bytes = vec![0; values.len() * precision.wide_bytes()];
    for (&value, place) in values.zip(bytes.chunks_exact_mut(precision.wide_bytes())) {
        precision.encode_wide(value, place);
    }
    bytes
}

/// A matrix as an operand, with a scale that suits any precision.
pub struct Scaled<'a> {
    pub layer: Layer<'a>,
    recipe: Recipe,
}

impl<'a> Scaled<'a> {
    /// `peak` is its largest magnitude.
    pub fn new(layer: Layer<'a>, peak: f64) -> Self {
        Self {
            recipe: Recipe::new(
                RowNorm::None,
                vec![0.0; layer.features()],
                scale_for(peak.max(1e-100)),
            ),
            layer,
        }
    }

    pub fn of(matrix: ArrayView2<f64>) -> Self {
        Self::new(Layer::new(matrix.as_standard_layout().into_owned()), peak(matrix))
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }

    /// What the operand's values have been multiplied by.
    pub fn scale(&self) -> f64 {
        self.recipe.scale[0]
    }
}
