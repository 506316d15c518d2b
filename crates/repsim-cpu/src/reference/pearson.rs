//! RSA by Pearson's correlation.

use repsim_core::Metric;

use super::basics::{centre, cosine};
use super::{Pair, rdm};

/// The correlation between the distances.
pub fn score(pair: &Pair, metric: Metric) -> f64 {
    let [a, b] = pair
        .layers
        .map(|layer| pair.condensed(&rdm::distances(metric, layer)));
    cosine(&centre(&a), &centre(&b))
}
