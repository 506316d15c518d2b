//! The angular shape distance: the arccosine of the Procrustes similarity.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use super::procrustes::Procrustes;
use crate::prepare::factors::{Factor, Factors};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct Angle(Procrustes);

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(
        measure,
        Angle(Procrustes {
            center: request.center,
            scale: request.scale,
        }),
    )
}

impl LayerPairMeasure for Angle {
    type Prepared = Factors;
    const WITH_ITSELF: Option<f64> = Some(0.0);

    fn prepare(&self) -> Factors {
        self.0.prepare()
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Factor; 2]]) -> Result<Vec<f64>> {
        Ok(self.0.score(backend, pairs)?.into_iter().map(f64::acos).collect())
    }
}
