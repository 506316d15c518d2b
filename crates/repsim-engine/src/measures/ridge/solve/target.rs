//! One predicted column, cut into a fold's training and test values.

use ndarray::{Array1, ArrayView1};

use crate::request::Split;

/// One column of the predicted layer, in one fold.
pub struct Target {
    /// The target's index in its block of the predicted layer's columns.
    pub index_in_block: usize,
    /// The values on the training rows, less `training_mean`, times `scale`.
    pub train: Array1<f64>,
    /// The values on the test rows, less their own mean.
    pub test: Array1<f64>,
    /// Whether both the training values and the test values vary.
    pub varies: bool,
    pub training_mean: f64,
    /// The factor that gives `train` length 1, or 1 if the target does not vary.
    pub scale: f64,
}

impl Target {
    /// `values` has one value for each sample.
    pub fn new(index_in_block: usize, values: ArrayView1<f64>, split: &Split) -> Self {
        let select = |rows: &[usize]| Array1::from_iter(rows.iter().map(|&row| values[row]));
        let train = select(&split.train);
        let test = select(&split.test);
        let varies = !is_constant(&train) && !is_constant(&test);

        let training_mean = mean(&train);
        let train = train - training_mean;
        let scale = if varies {
            train.dot(&train).sqrt().recip()
        } else {
            1.0
        };
        Self {
            index_in_block,
            train: train * scale,
            test: &test - mean(&test),
            varies,
            training_mean,
            scale,
        }
    }
}

fn is_constant(values: &Array1<f64>) -> bool {
    values.iter().all(|&value| value == values[0])
}

fn mean(values: &Array1<f64>) -> f64 {
    values.sum() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    fn last_two_held_out(values: Array1<f64>) -> Target {
        let split = Split {
            train: [0, 1, 2, 3].into(),
            test: [4, 5].into(),
            group_sizes: Vec::new(),
        };
        Target::new(0, values.view(), &split)
    }

    #[test]
    fn each_side_is_centred_and_the_training_side_has_length_one() {
        let target = last_two_held_out(array![1.0, 3.0, 1.0, 3.0, 10.0, 20.0]);
        assert!(target.varies);
        assert_eq!(target.train, array![-0.5, 0.5, -0.5, 0.5]);
        assert_eq!(target.test, array![-5.0, 5.0]);
    }

    #[test]
    fn a_target_must_vary_on_both_sides() {
        assert!(!last_two_held_out(array![1.0, 3.0, 1.0, 3.0, 7.0, 7.0]).varies);
        assert!(!last_two_held_out(array![1.0, 1.0, 1.0, 1.0, 7.0, 8.0]).varies);
    }
}
