use repsim_core::Metric;

use super::{Pair, cosine, rdm};

/// The correlation between the distances.
pub fn score(pair: &Pair, metric: Metric) -> f64 {
    let [a, b] = pair
        .layers
        .map(|layer| rdm::centred(&pair.at_pairs(&rdm::square(metric, layer))));
    cosine(&a, &b)
}
