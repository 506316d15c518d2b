//! Converts f64 matrices to the run's precision: scaled for a product on a device, or encoded for a spill file. A
//! matrix's *peak* is its largest absolute value.

use std::io::Write;

use ndarray::{Array2, ArrayView2};
use repsim_core::backend::{BackendExt, Job, Purpose};
use repsim_core::{Backend, Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Tile, scale_for};

use crate::prepare::columns::encode_wide_into;

/// A smaller peak counts as this, so that a matrix of zeros has a finite scale.
const LEAST_PEAK: f64 = 1e-100;

/// The largest absolute value, or 0 if there are no values.
pub fn peak<'v>(values: impl IntoIterator<Item = &'v f64>) -> f64 {
    values.into_iter().fold(0.0, |peak, value| value.abs().max(peak))
}

/// The bytes of some values in the *wide* type, which spill files hold: f64 if that is the precision, and otherwise
/// f32.
pub fn encode_wide(values: &[f64], precision: Precision) -> Vec<u8> {
    let mut bytes = vec![0; values.len() * precision.wide_bytes()];
    encode_wide_into(values, precision, &mut bytes);
    bytes
}

/// A row-major matrix's values, as a slice that loops can vectorise over.
pub fn row_major(matrix: &Array2<f64>) -> Result<&[f64]> {
    matrix
        .as_slice()
        .ok_or_else(|| Error::failure("a matrix is not stored by rows"))
}

/// Computes a tile on any back end, and leaves its wide values in `out`.
pub fn fill_on_host(backend: &dyn Backend, job: Job, tile: &Tile, mut out: &mut [u8]) -> Result<()> {
    if let Some(host) = backend.on_host() {
        return host.fill_in_place(job, tile, out);
    }
    let mut stack = backend.stack(1, tile.len(), Purpose::Output)?;
    backend.fill(&[job], tile, &mut stack, 0)?;
    backend.download(&stack, 0, 0..tile.len(), &mut |bytes| {
        out.write_all(bytes).map_err(Error::failure)
    })
}

/// A matrix as an operand of a product. It is scaled by a power of two that suits any precision, so the product must be
/// divided by [`Self::scale`].
pub struct ScaledMatrix<'a> {
    pub layer: Layer<'a>,
    recipe: Recipe,
}

impl<'a> ScaledMatrix<'a> {
    /// `peak` is the largest absolute value in `layer`, or a bound on it.
    pub fn new(layer: Layer<'a>, peak: f64) -> Self {
        let no_shift = vec![0.0; layer.features()];
        let recipe = Recipe::new(RowNorm::None, no_shift, scale_for(peak.max(LEAST_PEAK)));
        Self { layer, recipe }
    }

    pub fn copy_of(matrix: ArrayView2<f64>) -> Self {
        Self::new(Layer::new(matrix.as_standard_layout().into_owned()), peak(matrix))
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }

    /// What the operand's values have been multiplied by. All columns have the same scale.
    pub fn scale(&self) -> f64 {
        self.recipe.scale[0]
    }
}
