use super::{Pair, mutual_knn};

pub fn score(pair: &Pair) -> f64 {
    mutual_knn::mean(pair, |i, x, y| {
        let places = |(r, j)| Some((r as f64 + 1.0, y[i].iter().position(|own| own == j)? as f64 + 1.0));
        let shared = Vec::from_iter(x[i].iter().enumerate().filter_map(places));
        let sum: f64 = shared
            .iter()
            .map(|(r, s)| 2.0 / ((1.0 + (r - s).abs()) * (r + s)))
            .sum();
        if shared.is_empty() {
            0.0
        } else {
            sum / (1..=shared.len()).map(|c| 1.0 / c as f64).sum::<f64>()
        }
    })
}
