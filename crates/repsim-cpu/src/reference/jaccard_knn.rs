//! The Jaccard similarity of nearest neighbours.

use std::collections::BTreeSet;

use super::Pair;
use super::neighbours::{Neighbours, mean_over_samples};

/// The mean of |A ∩ B| / |A ∪ B|, where A and B are a sample's neighbours in the two layers.
pub fn score(pair: &Pair) -> f64 {
    mean_over_samples(pair, |i, Neighbours { in_x, in_y }| {
        let a = BTreeSet::from_iter(&in_x[i]);
        let b = BTreeSet::from_iter(&in_y[i]);
        a.intersection(&b).count() as f64 / a.union(&b).count() as f64
    })
}
