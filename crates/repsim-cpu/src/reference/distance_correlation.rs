use repsim_core::Metric;

use super::{Pair, cosine, double_centre, rdm};

/// The square root of the cosine between the double-centred distance matrices.
pub fn score(pair: &Pair) -> f64 {
    let [a, b] = pair
        .chosen()
        .map(|layer| double_centre(rdm::square(Metric::Euclidean, layer.view())));
    cosine(&a, &b).clamp(0.0, 1.0).sqrt()
}
