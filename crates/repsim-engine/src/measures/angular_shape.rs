//! The angular shape distance: the arccosine of the Procrustes similarity.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use super::procrustes::Procrustes;
use crate::prepare::factors::{Factor, Factors};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct AngularShape {
    procrustes: Procrustes,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let procrustes = Procrustes::new(request);
    Route::layer_pairs(measure, AngularShape { procrustes })
}

impl LayerPairMeasure for AngularShape {
    type Prepared = Factors;
    const WITH_ITSELF: Option<f64> = Some(0.0);

    fn prepare(&self) -> Factors {
        self.procrustes.prepare()
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Factor; 2]]) -> Result<Vec<f64>> {
        let similarities = self.procrustes.score(backend, pairs)?;
        Ok(similarities.into_iter().map(f64::acos).collect())
    }
}
