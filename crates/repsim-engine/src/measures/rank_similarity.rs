//! Rank similarity: the mean over samples of Σ 2/((1 + |r − s|)(r + s)) over the c shared neighbours, at the places r and s
//! from 1, divided by 1 + 1/2 + … + 1/c.

use std::array::from_fn;

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbours::{Lists, Neighbours};
use crate::prepare::overlaps::{LANES, shared, sums};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct RankSimilarity {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, RankSimilarity { k: request.neighbors })
}

impl LayerPairMeasure for RankSimilarity {
    type Prepared = Neighbours;

    fn prepare(&self) -> Neighbours {
        Neighbours { k: self.k }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Lists; 2]]) -> Result<Vec<f64>> {
        let harmonic = |count: usize| (1..=count.max(1)).map(|term| 1.0 / term as f64).sum::<f64>();
        let weights = Vec::from_iter((0..=self.k).map(|count| 2.0 / harmonic(count)));
        let found = sums(
            pairs,
            #[inline(always)]
            |list, places| {
                let mut sums = [0.0; LANES];
                let counts = shared(list, places);
                for (at, &near) in list.iter().enumerate() {
                    let r = f64::from(at as i32 + 1);
                    let s = places.of(near).map(f64::from);
                    sums = from_fn(|lane| {
                        sums[lane] + f64::from(s[lane] > 0.0) / ((1.0 + (r - s[lane]).abs()) * (r + s[lane]))
                    });
                }
                from_fn(|lane| sums[lane] * weights[counts[lane] as usize])
            },
        );
        Ok(found
            .into_iter()
            .map(|sum| (sum / pairs[0][0].samples() as f64).min(1.0))
            .collect())
    }
}
