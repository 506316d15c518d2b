//! The rank similarity of nearest neighbours.

use super::Pair;
use super::neighbours::{Neighbours, mean_over_samples};

/// The mean over the samples of [`list_similarity`].
pub fn score(pair: &Pair) -> f64 {
    mean_over_samples(pair, |i, Neighbours { in_x, in_y }| {
        list_similarity(&in_x[i], &in_y[i])
    })
}

/// Σ 2/((1 + |r − s|)(r + s)) over the c shared neighbours, whose ranks in the two lists are r and s, divided by
/// 1 + 1/2 + … + 1/c. It is 0 if none is shared.
fn list_similarity(in_x: &[usize], in_y: &[usize]) -> f64 {
    let mut sum = 0.0;
    let mut shared = 0;
    for (x_position, neighbour) in in_x.iter().enumerate() {
        if let Some(y_position) = in_y.iter().position(|other| other == neighbour) {
            let r = x_position as f64 + 1.0;
            let s = y_position as f64 + 1.0;
            sum += 2.0 / ((1.0 + (r - s).abs()) * (r + s));
            shared += 1;
        }
    }
    if shared == 0 {
        return 0.0;
    }

    let harmonic_number: f64 = (1..=shared).map(|c| 1.0 / f64::from(c)).sum();
    sum / harmonic_number
}
