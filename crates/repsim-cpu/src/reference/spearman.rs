//! RSA by Spearman's ρ, and by its variant ρₐ.

use repsim_core::{Measure, Method, Metric};

use super::basics::{centre, cosine};
use super::{Pair, rdm};

/// The correlation between the ranks of the m distances. ρₐ divides by the variance that ranks have without ties.
pub fn score(pair: &Pair, metric: Metric) -> f64 {
    let keys = pair
        .layers
        .map(|layer| pair.condensed(&rdm::sort_keys(metric, layer)));
    if keys.iter().flatten().any(|key| !key.is_finite()) {
        return f64::NAN;
    }

    let [a, b] = keys.map(|keys| centre(&average_ranks(&keys)));
    let spearman = cosine(&a, &b);
    if pair.measure == Measure::Rsa(metric, Method::Spearman) || spearman.is_nan() {
        return spearman;
    }

    let m = a.len() as f64;
    let ab: f64 = a.iter().zip(&b).map(|(a, b)| a * b).sum();
    // ρₐ = a·b / ((m³ − m)/12). The divisor is the sum of squares of m centred ranks without ties.
    12.0 * ab / (m.powi(3) - m)
}

/// Ranks from 1, where tied values share the mean of their ranks.
fn average_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let first_rank = sorted.partition_point(|other| other < value) + 1;
        let last_rank = sorted.partition_point(|other| other <= value);
        (first_rank + last_rank) as f64 / 2.0
    };
    values.iter().map(rank).collect()
}
