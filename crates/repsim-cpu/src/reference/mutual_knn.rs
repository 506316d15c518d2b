//! Mutual nearest neighbours.

use super::Pair;
use super::neighbours::{Neighbours, mean_over_samples};

/// The mean share of each sample's neighbours that the layers agree on.
pub fn score(pair: &Pair) -> f64 {
    mean_over_samples(pair, |i, Neighbours { in_x, in_y }| {
        let shared = in_x[i].iter().filter(|j| in_y[i].contains(j)).count();
        shared as f64 / pair.neighbors as f64
    })
}
