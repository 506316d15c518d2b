//! Ranks and correlations by their textbook formulas.

use ndarray::Array1;

pub fn z_scores(values: &Array1<f64>) -> Array1<f64> {
    (values - values.mean().unwrap()) / values.std(0.0)
}

/// The rank of each value, where ties share their mean rank.
pub fn ranks(values: &Array1<f64>) -> Array1<f64> {
    values.mapv(|value| {
        let below = values.iter().filter(|&&other| other < value).count();
        let tied = values.iter().filter(|&&other| other == value).count();
        below as f64 + tied as f64 / 2.0
    })
}

pub fn pearson(x: &Array1<f64>, y: &Array1<f64>) -> f64 {
    z_scores(x).dot(&z_scores(y)) / x.len() as f64
}
