use repsim_core::{Measure, Method, Metric};

use super::{Pair, cosine, rdm};

/// The correlation between the ranks of the distances. ρₐ divides by the variance of ranks without ties.
pub fn score(pair: &Pair, metric: Metric) -> f64 {
    let distances = pair.layers.map(|layer| pair.at_pairs(&rdm::order(metric, layer)));
    if distances.iter().flatten().any(|distance| !distance.is_finite()) {
        return f64::NAN;
    }
    let [a, b] = distances.map(|distances| rdm::centred(&average_ranks(&distances)));
    let spearman = cosine(&a, &b);
    let m = a.len() as f64;
    if pair.measure == Measure::Rsa(metric, Method::Spearman) || spearman.is_nan() {
        return spearman;
    }
    12.0 * a.iter().zip(&b).map(|(a, b)| a * b).sum::<f64>() / (m.powi(3) - m)
}

fn average_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let less = sorted.partition_point(|v| v < value);
        let at_most = sorted.partition_point(|v| v <= value);
        (less + 1 + at_most) as f64 / 2.0
    };
    values.iter().map(rank).collect()
}
