//! The mean share of the neighbours in either layer that both layers give a sample.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{Lists, Neighbours};
use crate::prepare::overlaps::{shared, sums};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct Jaccard {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, Jaccard { k: request.neighbors })
}

impl LayerPairMeasure for Jaccard {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        Neighbours { k: self.k }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Lists; 2]]) -> Result<Vec<f64>> {
        let both = 2.0 * self.k as f64;
        let found = sums(
            pairs,
            #[inline(always)]
            |list, places| {
                shared(list, places)
                    .map(f64::from)
                    .map(|count| count / (both - count))
            },
        );
        Ok(found
            .into_iter()
            .map(|sum| sum / pairs[0][0].samples() as f64)
            .collect())
    }
}
