//! SVCCA: ‖UᵀV‖_* / min(k, l), for orthonormal bases U and V of the k and l leading principal components that hold
//! 99% of each layer's variance.

use repsim_core::backend::CrossNorm;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::components::{Components, Subspace};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

struct Svcca;

pub fn route(measure: Measure, _: &Request) -> Route {
    Route::layer_pairs(measure, Svcca)
}

impl LayerPairMeasure for Svcca {
    type Prepared = Components;

    fn prepare(&self) -> Components {
        Components { kept: 0.99 }
    }

    /// A subspace that fills most of the n − 1 dimensions holds most of any other.
    fn fixed_by(&self, shape @ &Shape { samples, .. }: &Shape) -> Option<String> {
        let why = "so even unrelated layers may score near 1; use more samples, or cka-debiased with ⟦permutations⟧";
        (4 * shape.widest() >= 3 * samples).then(|| {
            format!(
                "{samples} samples are too few for {} features, {why}",
                shape.widest()
            )
        })
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Subspace; 2]]) -> Result<Vec<f64>> {
        let operands = Vec::from_iter(pairs.iter().map(|[u, v]| (u.operand(), v.operand())));
        let nuclear = backend.cross(&operands, CrossNorm::Nuclear(repsim_linalg::nuclear_norm))?;
        let score = |([u, v], nuclear): (&[&Subspace; 2], f64)| {
            (nuclear / (u.length() * v.length() * u.count().min(v.count()) as f64)).clamp(0.0, 1.0)
        };
        Ok(pairs.iter().zip(nuclear).map(score).collect())
    }
}
