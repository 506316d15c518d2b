use std::collections::BTreeSet;

use ndarray::{Array1, Array2, Axis};

use super::svd::left_singular;
use super::{Pair, centre_columns, cosine};

/// The inverse of a positive definite matrix, by Gauss and Jordan.
fn inverse(mut matrix: Array2<f64>) -> Array2<f64> {
    for pivot in 0..matrix.nrows() {
        let divisor = std::mem::replace(&mut matrix[(pivot, pivot)], 1.0);
        let row = &matrix.row(pivot) / divisor;
        for mut other in matrix.rows_mut() {
            let factor = std::mem::take(&mut other[pivot]);
            other.scaled_add(-factor, &row);
        }
        matrix.row_mut(pivot).assign(&row);
    }
    matrix
}

/// Some samples of both layers.
struct Samples {
    x: Array2<f64>,
    y: Array2<f64>,
}

impl Samples {
    fn select(&self, is_chosen: impl Fn(usize) -> bool) -> Self {
        let rows = Vec::from_iter((0..self.x.nrows()).filter(|&row| is_chosen(row)));
        Self {
            x: self.x.select(Axis(0), &rows),
            y: self.y.select(Axis(0), &rows),
        }
    }

    /// Less the means of `train`. A column that is constant in both is exactly 0.
    fn centred_by(&self, train: &Self) -> Self {
        let centred = |values: &Array2<f64>, train: &Array2<f64>| {
            values - &train.row(0) + centre_columns(train.view()).row(0)
        };
        Self {
            x: centred(&self.x, &train.x),
            y: centred(&self.y, &train.y),
        }
    }

    /// Fits these samples, and predicts the rows of `x`. Both are centred.
    fn predict(&self, x: &Array2<f64>, penalty: f64) -> Array2<f64> {
        let penalised_inverse =
            |matrix: Array2<f64>| inverse(Array2::<f64>::eye(matrix.nrows()) * penalty + matrix);
        if self.x.ncols() < self.x.nrows() {
            return x
                .dot(&penalised_inverse(self.x.t().dot(&self.x)))
                .dot(&self.x.t().dot(&self.y));
        }
        x.dot(&self.x.t())
            .dot(&penalised_inverse(self.x.dot(&self.x.t())))
            .dot(&self.y)
    }

    /// Each target's squared error on rows that are left out one at a time. These samples are centred.
    fn errors_by_rows(&self, penalty: f64) -> Array1<f64> {
        let count = self.x.nrows();
        let inverse = inverse(self.x.dot(&self.x.t()) + Array2::<f64>::eye(count) * penalty);
        // The residuals are this times y, and its diagonal is 1 less each leverage.
        let residual = inverse * penalty - 1.0 / count as f64;
        (residual.dot(&self.y) / residual.diag().insert_axis(Axis(1)))
            .pow2()
            .sum_axis(Axis(0))
    }

    /// The same for whole groups, each by a new fit to the others.
    fn errors_by_groups(&self, groups: &[usize], penalty: f64) -> Array1<f64> {
        let mut errors = Array1::zeros(self.y.ncols());
        for &group in BTreeSet::from_iter(groups) {
            let others = self.select(|row| groups[row] != group);
            let left_out = self.select(|row| groups[row] == group).centred_by(&others);
            let predictions = others.centred_by(&others).predict(&left_out.x, penalty);
            errors += &(predictions - left_out.y).pow2().sum_axis(Axis(0));
        }
        errors
    }
}

/// The groups of a fold's training rows. If they are all one, it is cut into five blocks.
fn training_groups(pair: &Pair, fold: usize) -> Option<Vec<usize>> {
    let of_training_rows = pair
        .groups
        .as_ref()?
        .iter()
        .zip(&pair.folds)
        .filter(|&(_, &other)| other != fold);
    let groups = Vec::from_iter(of_training_rows.map(|(&group, _)| group));
    let is_one = groups.iter().all(|&group| group == groups[0]);
    Some(if is_one {
        (0..groups.len()).map(|row| 5 * row / groups.len()).collect()
    } else {
        groups
    })
}

/// The rising penalties for centred training rows.
fn penalties(x: &Array2<f64>) -> Vec<f64> {
    let unit = x.pow2().sum() / x.nrows() as f64;
    let mut eigenvalues = Vec::from_iter(left_singular(x.view()).0.iter().map(|value| value * value));
    let largest = eigenvalues[0];
    eigenvalues.retain(|&value| value > 1e-13 * largest);
    let count = eigenvalues.len();
    let median = if count == 0 {
        unit
    } else {
        (eigenvalues[(count - 1) / 2] + eigenvalues[count / 2]) / 2.0
    };
    let mut lowest = -3;
    while 10f64.powi(lowest) * unit > median / 10.0 {
        lowest -= 1;
    }
    (lowest..=4).map(|power| 10f64.powi(power) * unit).collect()
}

/// Each target's correlation with its predictions in one fold, or 0 if either is constant.
fn correlations(pair: &Pair, all: &Samples, fold: usize) -> Array1<f64> {
    let centred = |samples: Samples| samples.centred_by(&samples);
    let train = centred(all.select(|row| pair.folds[row] != fold));
    let test = centred(all.select(|row| pair.folds[row] == fold));
    let groups = training_groups(pair, fold);
    let mut least_errors = vec![f64::INFINITY; all.y.ncols()];
    let mut correlations = Array1::zeros(all.y.ncols());
    for penalty in penalties(&train.x) {
        let errors = match &groups {
            Some(groups) => train.errors_by_groups(groups, penalty),
            None => train.errors_by_rows(penalty),
        };
        let predictions = centre_columns(train.predict(&test.x, penalty).view());
        for (column, &error) in errors.iter().enumerate() {
            if error < least_errors[column] {
                least_errors[column] = error;
                correlations[column] = cosine(predictions.column(column), test.y.column(column));
            }
        }
    }
    correlations.mapv(|correlation: f64| if correlation.is_nan() { 0.0 } else { correlation })
}

/// Each column of Y's correlation with its predictions, averaged over the folds. A constant column has NaN.
pub fn per_target(pair: &Pair) -> Array1<f64> {
    let [x, y] = pair.chosen();
    let mut scores = centre_columns(y.view()).map_axis(Axis(0), |column| {
        if column.iter().all(|&y| y == 0.0) {
            f64::NAN
        } else {
            0.0
        }
    });
    let all = Samples { x, y };
    let folds = pair
        .test_fold
        .map_or_else(|| BTreeSet::from_iter(pair.folds.clone()), |fold| [fold].into());
    for &fold in &folds {
        scores += &(correlations(pair, &all, fold) / folds.len() as f64);
    }
    scores
}

pub fn score(pair: &Pair) -> f64 {
    Array1::from_iter(per_target(pair).into_iter().filter(|score| !score.is_nan()))
        .mean()
        .unwrap_or(f64::NAN)
}
