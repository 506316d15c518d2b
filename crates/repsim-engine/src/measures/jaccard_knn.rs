//! Jaccard similarity: the mean over samples of |A ∩ B| / |A ∪ B|, where A and B are a sample's k neighbours
//! in the two layers.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{NeighbourLists, Neighbours};
use crate::prepare::overlaps::{sample_count, shared_counts, sum_over_samples};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct Jaccard {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, Jaccard { search })
}

impl LayerPairMeasure for Jaccard {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        self.search
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourLists; 2]]) -> Result<Vec<f64>> {
        let k = self.search.k as f64;
        let sums = sum_over_samples(
            pairs,
            #[inline(always)]
            |x_neighbours, ranks_in_ys| {
                // There is one count for each of several layers Y. The union has 2k neighbours, less the shared ones.
                let intersections = shared_counts(x_neighbours, ranks_in_ys).map(f64::from);
                intersections.map(|shared| shared / (2.0 * k - shared))
            },
        );
        let samples = sample_count(pairs) as f64;
        Ok(sums.into_iter().map(|sum| sum / samples).collect())
    }
}
