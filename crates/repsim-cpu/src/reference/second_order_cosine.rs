//! The second-order cosine similarity.

use std::collections::BTreeSet;

use repsim_core::Metric;

use super::basics::cosine;
use super::neighbours::{Neighbours, mean_over_samples};
use super::{Pair, rdm};

/// The mean cosine between a sample's two lists of distances to the union of its neighbours. A list of zeros has the
/// cosine 1 with another such list, and 0 with any other.
pub fn score(pair: &Pair) -> f64 {
    let [x_distances, y_distances] = pair
        .chosen_rows()
        .map(|layer| rdm::distances(Metric::Cosine, layer.view()));
    mean_over_samples(pair, |i, Neighbours { in_x, in_y }| {
        let union: BTreeSet<usize> = in_x[i].iter().chain(&in_y[i]).copied().collect();
        let a: Vec<f64> = union.iter().map(|&j| x_distances[(i, j)]).collect();
        let b: Vec<f64> = union.iter().map(|&j| y_distances[(i, j)]).collect();

        if is_zero(&a) && is_zero(&b) {
            1.0
        } else if is_zero(&a) || is_zero(&b) {
            0.0
        } else {
            cosine(&a, &b)
        }
    })
}

fn is_zero(distances: &[f64]) -> bool {
    distances.iter().all(|&distance| distance == 0.0)
}
