use ndarray::Axis;

use super::{Pair, centre_columns};

/// The mean of each column's highest correlation with a column of the other layer, for one layer and for the other.
pub fn score(pair: &Pair) -> f64 {
    let [x, y] = pair.chosen().map(|layer| {
        let centred = centre_columns(layer.view());
        let lengths = centred.pow2().sum_axis(Axis(0)).sqrt();
        (centred / &lengths).select(
            Axis(1),
            &Vec::from_iter((0..lengths.len()).filter(|&column| lengths[column] != 0.0)),
        )
    });
    let correlations = x.t().dot(&y);
    let mean_highest = |axis| {
        correlations
            .fold_axis(Axis(axis), f64::NAN, |a, b| a.max(*b))
            .mean()
            .unwrap_or(f64::NAN)
    };
    (mean_highest(0) + mean_highest(1)) / 2.0
}
