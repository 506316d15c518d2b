use std::collections::BTreeSet;

use repsim_core::Metric;

use super::{Pair, cosine, mutual_knn, rdm};

/// The mean cosine between a sample's two lists of distances to the union of its neighbours.
pub fn score(pair: &Pair) -> f64 {
    let distances = pair
        .chosen()
        .map(|layer| rdm::square(Metric::Cosine, layer.view()));
    mutual_knn::mean(pair, |i, x, y| {
        let union = BTreeSet::from_iter(x[i].iter().chain(&y[i]));
        let [a, b] = distances
            .each_ref()
            .map(|all| Vec::from_iter(union.iter().map(|&&j| all[(i, j)])));
        match [&a, &b].map(|own| own.iter().all(|&distance| distance == 0.0)) {
            [false, false] => cosine(&a, &b),
            [first, second] => f64::from(first && second),
        }
    })
}
