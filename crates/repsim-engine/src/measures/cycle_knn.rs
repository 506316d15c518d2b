//! The share of samples that are a neighbour in X of one of their neighbours in Y.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{Lists, Neighbours};
use crate::prepare::overlaps::{RUN, block_sums, by_blocks, shared};
use crate::request::{Request, Shape};
use crate::routes::layer_pairs::LayerPairMeasure;

struct Cycle {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, Cycle { k: request.neighbors })
}

/// For each sample, those that have it as a neighbour.
struct Leading {
    samples: Vec<u32>,
    starts: Vec<usize>,
}

impl Leading {
    fn new(lists: &Lists) -> Self {
        let (mut samples, mut starts) = (vec![0; lists.nearest.len()], vec![0; lists.samples() + 1]);
        lists.nearest.iter().for_each(|&near| starts[near as usize] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        for (list, sample) in lists.nearest.chunks_exact(lists.k).zip(0..) {
            for &near in list {
                starts[near as usize] -= 1;
                samples[starts[near as usize]] = sample;
            }
        }
        Self { samples, starts }
    }

    fn to(&self, sample: usize) -> &[u32] {
        &self.samples[self.starts[sample]..self.starts[sample + 1]]
    }
}

impl LayerPairMeasure for Cycle {
    type Prepared = Neighbours;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> Neighbours {
        Neighbours { k: self.k }
    }

    fn fixed_by(&self, &Shape { samples, .. }: &Shape) -> Option<String> {
        let k = self.k;
        (k * k >= 2 * samples).then(|| {
            format!("with ⟦neighbors {k}⟧ among {samples} samples, even unrelated layers score near 1")
        })
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Lists; 2]]) -> Result<Vec<f64>> {
        let counts = by_blocks(pairs, 0, RUN, |xs, ys| {
            let leading = Vec::from_iter(xs.iter().map(|x| Leading::new(x)));
            block_sums(
                xs.len(),
                |lane, sample| leading[lane].to(sample),
                ys,
                #[inline(always)]
                |list, places| shared(list, places).map(|count| count.min(1).into()),
            )
        });
        Ok(counts
            .into_iter()
            .map(|count| count / pairs[0][0].samples() as f64)
            .collect())
    }
}
