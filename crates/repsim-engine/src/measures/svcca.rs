//! SVCCA: ‖UᵀV‖_* / min(k, l), for orthonormal bases U and V of the k and l leading principal components that hold 99%
//! of each layer's variance. ‖·‖_* is the nuclear norm, which here is the sum of the canonical correlations.

use repsim_core::backend::CrossNorm;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::components::{Components, Subspace};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

/// The share of a layer's variance that its components hold.
const KEPT_VARIANCE: f64 = 0.99;

struct Svcca;

pub fn route(measure: Measure, _: &Request) -> Route {
    Route::layer_pairs(measure, Svcca)
}

impl LayerPairMeasure for Svcca {
    type Prepared = Components;

    fn prepare(&self) -> Components {
        Components {
            variance_share: KEPT_VARIANCE,
        }
    }

    /// Warns if some layer has at least 3/4 as many features as samples. Centred layers of n samples span at most n − 1
    /// dimensions, and a subspace with most of those overlaps much of any other subspace.
    fn shape_warning(&self, shape: &Shape) -> Option<String> {
        let samples = shape.samples;
        let features = shape.widest();
        if 4 * features < 3 * samples {
            return None;
        }
        Some(format!(
            "{samples} samples are too few for {features} features, \
             so even unrelated layers may score near 1; use more samples, or cka-debiased with ⟦permutations⟧"
        ))
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Subspace; 2]]) -> Result<Vec<f64>> {
        let operands: Vec<_> = pairs.iter().map(|[u, v]| (u.operand(), v.operand())).collect();
        let nuclear_norms = backend.cross(&operands, CrossNorm::Nuclear(repsim_linalg::nuclear_norm))?;

        let mut scores = Vec::new();
        for ([u, v], nuclear_norm) in pairs.iter().zip(nuclear_norms) {
            let canonical_pairs = u.count().min(v.count()) as f64;
            // The operands' basis vectors are scaled to `length()` rather than to 1.
            let mean_correlation = nuclear_norm / (u.length() * v.length() * canonical_pairs);
            scores.push(mean_correlation.clamp(0.0, 1.0));
        }
        Ok(scores)
    }
}
