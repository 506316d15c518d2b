//! Statistics over subjects: means, standard errors, the cross-validated choice of a layer, and Holm's correction.

use ndarray::{ArrayView2, s};
use repsim_core::About;

/// The mean of the values that are not NaN. It is NaN if there are none.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        if !value.is_nan() {
            sum += value;
            count += 1.0;
        }
    }
    sum / count
}

/// The mean and its standard error. The standard error of a single value is NaN.
///
/// The caller must exclude NaN from `values`: the mean would skip it, but the standard error would be NaN.
pub fn mean_and_error(values: &[f64]) -> [f64; 2] {
    let mean = mean(values.iter().copied());
    let count = values.len() as f64;
    let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let standard_error = (sum_of_squares / (count * (count - 1.0))).sqrt();
    [mean, standard_error]
}

/// The index of the closest score: the highest similarity, or the lowest distance. The first wins a tie. It is `None`
/// if all scores are NaN.
pub fn closest(about: &About, scores: impl IntoIterator<Item = f64>) -> Option<usize> {
    let mut best_index = None;
    let mut best_closeness = f64::NEG_INFINITY;
    for (index, score) in scores.into_iter().enumerate() {
        let closeness = about.closeness(score);
        let is_first_score = best_index.is_none() && !closeness.is_nan();
        if is_first_score || closeness > best_closeness {
            best_index = Some(index);
            best_closeness = closeness;
        }
    }
    best_index
}

/// Leave-one-subject-out cross-validation: each subject's score at a layer that is chosen without that subject. The
/// chosen layer has the best sum of the other subjects' scores: the highest for a similarity, and the lowest for a
/// distance.
///
/// `scores` are layers × subjects, and the caller leaves out the layers that have a NaN. With no layer to choose, a
/// subject's score is NaN.
pub fn held_out(about: &About, scores: ArrayView2<f64>) -> Vec<f64> {
    let mut held_out = Vec::with_capacity(scores.ncols());
    for subject in 0..scores.ncols() {
        let sums_of_others = scores
            .outer_iter()
            .map(|layer| layer.slice(s![..subject]).sum() + layer.slice(s![subject + 1..]).sum());
        let chosen_layer = closest(about, sums_of_others);
        held_out.push(chosen_layer.map_or(f64::NAN, |layer| scores[(layer, subject)]));
    }
    held_out
}

/// Holm's step-down correction, for a family of this many `tests`. Returns the adjusted p-values, in the order of
/// `p_values`. The tests that are not in `p_values` count as p = 1.
pub fn holm(p_values: &[f64], tests: usize) -> Vec<f64> {
    let mut ascending = Vec::from_iter(0..p_values.len());
    ascending.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));

    let mut adjusted = p_values.to_vec();
    let mut running_maximum = 0.0;
    for (rank, index) in ascending.into_iter().enumerate() {
        let remaining_tests = (tests - rank) as f64;
        // An adjusted p-value is never below that of a smaller p-value, nor above 1.
        running_maximum = (remaining_tests * p_values[index]).clamp(running_maximum, 1.0);
        adjusted[index] = running_maximum;
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use repsim_core::Measure;

    use super::*;
    use crate::inference::assert_close;

    #[test]
    fn a_mean_leaves_out_nan() {
        assert_eq!(mean([1.0, f64::NAN, 3.0]), 2.0);
        assert!(mean([f64::NAN]).is_nan());
    }

    #[test]
    fn the_standard_error_is_the_sample_deviation_over_the_root_of_the_count() {
        let [mean, standard_error] = mean_and_error(&[2.0, 4.0, 6.0]);
        assert_eq!(mean, 4.0);
        assert_close(standard_error, 2.0 / 3.0_f64.sqrt());

        let [_, of_one_value] = mean_and_error(&[2.0]);
        assert!(of_one_value.is_nan());
    }

    #[test]
    fn the_closest_score_is_the_first_highest_similarity_or_lowest_distance() {
        let scores = [f64::NAN, 0.5, 0.9, 0.1, 0.9, 0.1, f64::NAN];
        assert_eq!(closest(&Measure::Cka.about(), scores), Some(2));
        assert_eq!(closest(&Measure::AngularShape.about(), scores), Some(3));
        assert_eq!(closest(&Measure::Cka.about(), [f64::NAN; 2]), None);
    }

    #[test]
    fn a_held_out_subject_has_no_say_in_its_layer() {
        let scores = array![[0.9, 0.1, 0.2], [0.3, 0.4, 0.35]];
        assert_eq!(held_out(&Measure::Cka.about(), scores.view()), [0.3, 0.1, 0.2]);
    }

    #[test]
    fn holm_multiplies_by_the_remaining_tests_and_keeps_the_order() {
        assert_eq!(holm(&[0.25, 0.0625, 0.1875], 3), [0.375, 0.1875, 0.375]);
        assert_eq!(holm(&[0.0625, 0.5], 4), [0.25, 1.0]);
    }
}
