//! Cycle k-NN: the share of samples i that have a neighbour j in Y whose neighbours in X include i.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{NeighbourLists, Neighbours};
use crate::prepare::overlaps::{
    OTHERS_PER_BLOCK, PerLane, Side, block_sums, sample_count, score_by_blocks, shared_counts,
};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

struct Cycle {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, Cycle { search })
}

/// The reverse of a neighbour graph: for each sample, the samples that have it as a neighbour.
struct ReverseNeighbours {
    /// Each sample's list, end to end.
    lists: Vec<u32>,
    /// Where each sample's list starts, and where the last one ends.
    starts: Vec<usize>,
}

impl ReverseNeighbours {
    /// A counting sort of `nearest`, which has k neighbours for each sample.
    fn new(nearest: &[u32], k: usize) -> Self {
        // Count each list's entries. The running totals of those counts are then where the lists end.
        let samples = nearest.len() / k;
        let mut bounds = vec![0; samples + 1];
        for &near in nearest {
            bounds[near as usize] += 1;
        }
        for sample in 1..bounds.len() {
            bounds[sample] += bounds[sample - 1];
        }

        // Each list is filled from its end, so its bound moves to its start.
        let mut lists = vec![0; nearest.len()];
        for (sample, list) in nearest.chunks_exact(k).enumerate() {
            for &near in list {
                let bound = &mut bounds[near as usize];
                *bound -= 1;
                lists[*bound] = sample as u32;
            }
        }
        Self {
            lists,
            starts: bounds,
        }
    }

    fn of(&self, sample: usize) -> &[u32] {
        &self.lists[self.starts[sample]..self.starts[sample + 1]]
    }
}

/// For each Y and each X, the number of samples whose neighbours in Y include one of their reverse neighbours in X.
/// Each X has a SIMD lane of its own.
fn count_cycles(xs: &[&NeighbourLists], ys: &[&NeighbourLists]) -> Vec<PerLane<f64>> {
    let reverse: Vec<_> = xs
        .iter()
        .map(|x| ReverseNeighbours::new(&x.nearest, x.k))
        .collect();
    block_sums(
        xs.len(),
        |lane, sample| reverse[lane].of(sample),
        ys,
        #[inline(always)]
        |y_neighbours, reverse_in_xs| {
            // A sample counts once, however many of its neighbours lead back to it.
            shared_counts(y_neighbours, reverse_in_xs).map(|count| count.min(1).into())
        },
    )
}

impl LayerPairMeasure for Cycle {
    type Prepared = Neighbours;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> Neighbours {
        self.search
    }

    /// Warns if k² is large beside the number of samples. A sample's neighbours have up to k² neighbours of their own,
    /// which then include the sample itself by chance.
    fn shape_warning(&self, shape: &Shape) -> Option<String> {
        let k = self.search.k;
        let samples = shape.samples;
        (k * k >= 2 * samples).then(|| {
            format!("with ⟦neighbors {k}⟧ among {samples} samples, even unrelated layers score near 1")
        })
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourLists; 2]]) -> Result<Vec<f64>> {
        let side_in_lanes = Side::X;
        let counts = score_by_blocks(pairs, side_in_lanes, OTHERS_PER_BLOCK, count_cycles);
        let samples = sample_count(pairs) as f64;
        Ok(counts.into_iter().map(|count| count / samples).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reverse_neighbours_are_the_samples_that_point_to_one() {
        let reverse = ReverseNeighbours::new(&[1, 0, 1], 1);
        assert_eq!(reverse.of(0), [1]);
        assert_eq!(reverse.of(1), [2, 0]);
        assert!(reverse.of(2).is_empty());
    }
}
