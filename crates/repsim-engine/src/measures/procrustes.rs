//! Procrustes similarity: 2‖XᵀY‖_* / (‖X‖² + ‖Y‖²), where X and Y are the two layers, ‖·‖_* is the nuclear norm, and
//! ‖·‖ is the Frobenius norm.

use repsim_core::backend::CrossNorm;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::factors::{Factor, Factors};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

pub struct Procrustes {
    /// Whether each column's mean is subtracted.
    center: bool,
    /// Whether each layer is given unit norm.
    scale: bool,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, Procrustes::new(request))
}

impl Procrustes {
    pub fn new(request: &Request) -> Self {
        Self {
            center: request.center,
            scale: request.scale,
        }
    }

    /// The formula as 2/(r + 1/r) · ‖XᵀY‖_* / (‖X‖‖Y‖) with r = ‖X‖/‖Y‖, since the squared norms could
    /// overflow. A [`Factor`] stands for its layer times 2^`log_scale`, and those scales cancel everywhere but in r.
    fn similarity(&self, x: &Factor, y: &Factor, nuclear_norm: f64) -> f64 {
        let ratio = if self.scale {
            1.0
        } else {
            x.norm / y.norm * (y.log_scale - x.log_scale).exp2()
        };
        (2.0 / (ratio + 1.0 / ratio) * nuclear_norm / (x.norm * y.norm)).clamp(0.0, 1.0)
    }
}

impl LayerPairMeasure for Procrustes {
    type Prepared = Factors;

    fn prepare(&self) -> Factors {
        Factors { center: self.center }
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Factor; 2]]) -> Result<Vec<f64>> {
        let operands: Vec<_> = pairs.iter().map(|[x, y]| (x.operand(), y.operand())).collect();
        // ‖XᵀY‖_* for each pair.
        let nuclear_norms = backend.cross(&operands, CrossNorm::Nuclear(repsim_linalg::nuclear_norm))?;
        let scores = pairs
            .iter()
            .zip(nuclear_norms)
            .map(|([x, y], nuclear_norm)| self.similarity(x, y, nuclear_norm));
        Ok(scores.collect())
    }
}
