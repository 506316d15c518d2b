//! Rank similarity: the mean over samples of Σ 2/((1 + |r − s|)(r + s)) over the c shared neighbours, divided
//! by 1 + 1/2 + … + 1/c. A shared neighbour has the ranks r and s in the two layers, counted from 1.

use std::array::from_fn;

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{NeighbourLists, Neighbours};
use crate::prepare::overlaps::{LANES, PerLane, RanksInLanes, sample_count, shared_counts, sum_over_samples};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct RankSimilarity {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, RankSimilarity { search })
}

/// 1 + 1/2 + … + 1/`count`. It is 1 for a count of 0, so that a sample with no shared neighbours scores 0.
fn harmonic_number(count: usize) -> f64 {
    (1..=count.max(1)).map(|term| 1.0 / term as f64).sum()
}

/// One sample's score for the layer X against several layers Y, each in a SIMD lane of its own.
///
/// `x_neighbours` come nearest first. `ranks_in_ys` gives a neighbour's rank in each Y, or 0 where it is not a
/// neighbour. `weights[c]` is 2 / (1 + 1/2 + … + 1/c).
#[inline(always)]
fn sample_scores(x_neighbours: &[u32], ranks_in_ys: &RanksInLanes, weights: &[f64]) -> PerLane<f64> {
    let counts = shared_counts(x_neighbours, ranks_in_ys);
    let mut sums = [0.0; LANES];
    for (index, &near) in x_neighbours.iter().enumerate() {
        let r = f64::from(index as i32 + 1);
        let ranks_of_near = ranks_in_ys.get(near).map(f64::from);
        sums = from_fn(|lane| {
            let s = ranks_of_near[lane];
            // A factor of 0 or 1 in place of a branch lets the lanes vectorise.
            let is_shared = f64::from(s > 0.0);
            sums[lane] + is_shared / ((1.0 + (r - s).abs()) * (r + s))
        });
    }
    from_fn(|lane| sums[lane] * weights[counts[lane] as usize])
}

impl LayerPairMeasure for RankSimilarity {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        self.search
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourLists; 2]]) -> Result<Vec<f64>> {
        let weights: Vec<f64> = (0..=self.search.k)
            .map(|count| 2.0 / harmonic_number(count))
            .collect();
        let sums = sum_over_samples(
            pairs,
            #[inline(always)]
            |x_neighbours, ranks_in_ys| sample_scores(x_neighbours, ranks_in_ys, &weights),
        );
        let samples = sample_count(pairs) as f64;
        Ok(sums.into_iter().map(|sum| (sum / samples).min(1.0)).collect())
    }
}
