//! Mutual nearest neighbours: the mean share of a sample's k neighbours that two layers agree on.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{NeighbourLists, Neighbours};
use crate::prepare::overlaps::{sample_count, shared_counts, sum_over_samples};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

struct MutualKnn {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, MutualKnn { search })
}

impl LayerPairMeasure for MutualKnn {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        self.search
    }

    /// Warns if any two lists must overlap. Both take their k neighbours from the same n − 1 other samples, so they
    /// share at least 2k − (n − 1).
    fn shape_warning(&self, shape: &Shape) -> Option<String> {
        let k = self.search.k;
        let samples = shape.samples;
        let fewest_shared = (2 * k).saturating_sub(samples - 1);
        if fewest_shared == 0 {
            return None;
        }
        let least = fewest_shared as f64 / k as f64;
        Some(format!(
            "with ⟦neighbors {k}⟧ among {samples} samples, any two layers score at least {least:.2}"
        ))
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourLists; 2]]) -> Result<Vec<f64>> {
        let counts = sum_over_samples(
            pairs,
            #[inline(always)]
            |x_neighbours, ranks_in_ys| shared_counts(x_neighbours, ranks_in_ys).map(f64::from),
        );
        let neighbours = (sample_count(pairs) * self.search.k) as f64;
        Ok(counts.into_iter().map(|count| count / neighbours).collect())
    }
}
