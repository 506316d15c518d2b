//! Mutual nearest neighbours: the mean share of a sample's k neighbours that two layers agree on.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{Lists, Neighbours};
use crate::prepare::overlaps::{shared, sums};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

struct MutualKnn {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, MutualKnn { k: request.neighbors })
}

impl LayerPairMeasure for MutualKnn {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        Neighbours { k: self.k }
    }

    fn fixed_by(&self, &Shape { samples, .. }: &Shape) -> Option<String> {
        let k = self.k;
        let others = samples - 1;
        let least = (2 * k).checked_sub(others).filter(|&shared| shared > 0)? as f64 / k as f64;
        Some(format!(
            "with ⟦neighbors {k}⟧ among {samples} samples, any two layers score at least {least:.2}"
        ))
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Lists; 2]]) -> Result<Vec<f64>> {
        let counts = sums(
            pairs,
            #[inline(always)]
            |list, places| shared(list, places).map(f64::from),
        );
        let most = pairs[0][0].nearest.len();
        Ok(counts.into_iter().map(|count| count / most as f64).collect())
    }
}
