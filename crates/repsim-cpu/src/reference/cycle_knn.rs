//! The cycle consistency of nearest neighbours.

use super::Pair;
use super::neighbours::{Neighbours, mean_over_samples};

/// The share of samples i that are a neighbour, in layer X, of one of their own neighbours in layer Y.
pub fn score(pair: &Pair) -> f64 {
    mean_over_samples(pair, |i, Neighbours { in_x, in_y }| {
        let leads_back = in_y[i].iter().any(|&j| in_x[j].contains(&i));
        f64::from(leads_back)
    })
}
