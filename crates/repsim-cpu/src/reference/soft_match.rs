//! The soft matching of features by their correlations.

use ndarray::{Array2, ArrayView2, Axis};

use super::Pair;
use super::basics::centre_columns;

/// The mean of each column's highest correlation with a column of the other layer, averaged over both directions.
pub fn score(pair: &Pair) -> f64 {
    let [x, y] = pair.chosen_rows().map(|layer| unit_columns(layer.view()));
    let correlations = x.t().dot(&y);
    (mean_of_maxima(&correlations, Axis(0)) + mean_of_maxima(&correlations, Axis(1))) / 2.0
}

/// The columns that vary, each centred and scaled to length 1.
fn unit_columns(layer: ArrayView2<f64>) -> Array2<f64> {
    let centred = centre_columns(layer);
    let lengths = centred.pow2().sum_axis(Axis(0)).sqrt();
    let varying: Vec<usize> = (0..lengths.len())
        .filter(|&column| lengths[column] != 0.0)
        .collect();
    (centred / &lengths).select(Axis(1), &varying)
}

fn mean_of_maxima(matrix: &Array2<f64>, axis: Axis) -> f64 {
    // `max` ignores the NaN that it starts from, so NaN remains only where there are no values.
    let maxima = matrix.fold_axis(axis, f64::NAN, |maximum, &value| maximum.max(value));
    maxima.mean().unwrap_or(f64::NAN)
}
