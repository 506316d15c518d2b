//! Procrustes similarity: 2‖XᵀY‖_* / (‖X‖² + ‖Y‖²).

use repsim_core::backend::CrossNorm;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::factors::{Factor, Factors};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

pub struct Procrustes {
    pub center: bool,
    /// Whether each layer is given unit norm.
    pub scale: bool,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(
        measure,
        Procrustes {
            center: request.center,
            scale: request.scale,
        },
    )
}

impl LayerPairMeasure for Procrustes {
    type Prepared = Factors;

    fn prepare(&self) -> Factors {
        Factors { center: self.center }
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Factor; 2]]) -> Result<Vec<f64>> {
        let operands = Vec::from_iter(pairs.iter().map(|[x, y]| (x.operand(), y.operand())));
        let nuclear = backend.cross(&operands, CrossNorm::Nuclear(repsim_linalg::nuclear_norm))?;
        let score = |([x, y], nuclear): (&[&Factor; 2], f64)| {
            // It goes by the ratio of the norms, since their squares could overflow.
            let ratio = if self.scale {
                1.0
            } else {
                x.norm / y.norm * (y.log_scale - x.log_scale).exp2()
            };
            (2.0 / (ratio + 1.0 / ratio) * nuclear / (x.norm * y.norm)).clamp(0.0, 1.0)
        };
        Ok(pairs.iter().zip(nuclear).map(score).collect())
    }
}
