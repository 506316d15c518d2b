//! Distance correlation.

use repsim_core::Metric;

use super::basics::{cosine, double_centre};
use super::{Pair, rdm};

/// The square root of the cosine between the double-centred distance matrices A and B of the two layers.
pub fn score(pair: &Pair) -> f64 {
    let [a, b] = pair
        .chosen_rows()
        .map(|layer| double_centre(rdm::distances(Metric::Euclidean, layer.view())));
    cosine(&a, &b).clamp(0.0, 1.0).sqrt()
}
