//! An order of models in which those that are alike lie side by side.

use ndarray::Array2;
use repsim_core::About;

/// The leaves of an average-linkage tree over the models, given the scores of all pairs of models.
pub fn order(about: &About, scores: &Array2<f64>) -> Vec<usize> {
    let model_count = scores.nrows();
    let distance = |a, b| model_distance(about, scores, a, b);

    let mut condensed_distances = Vec::new();
    for a in 0..model_count {
        for b in a + 1..model_count {
            condensed_distances.push(distance(a, b));
        }
    }
    let dendrogram = kodama::linkage(&mut condensed_distances, model_count, kodama::Method::Average);

    // kodama numbers the single models first, and then the cluster that each step forms. The last one holds all models.
    let mut clusters = Vec::from_iter((0..model_count).map(|model| vec![model]));
    for step in dendrogram.steps() {
        let left = std::mem::take(&mut clusters[step.cluster1]);
        let right = std::mem::take(&mut clusters[step.cluster2]);
        clusters.push(join_at_closest_ends(left, right, distance));
    }
    clusters.pop().unwrap_or_default()
}

/// The mean of the two models' scores in both directions, signed so that lower is closer. It may be negative.
/// Two models without a score count as farther apart than any others.
fn model_distance(about: &About, scores: &Array2<f64>, a: usize, b: usize) -> f64 {
    let distance = -about.closeness(scores[(a, b)] + scores[(b, a)]) / 2.0;
    if distance.is_nan() {
        let [lowest, highest] = about.finite_range();
        return 2.0 * (highest - lowest);
    }
    distance
}

/// Joins two lists of models. Either list may be reversed, so that the two models that become neighbours are as close as
/// possible.
fn join_at_closest_ends(
    mut left: Vec<usize>,
    mut right: Vec<usize>,
    distance: impl Fn(usize, usize) -> f64,
) -> Vec<usize> {
    let left_last = left.len() - 1;
    let right_last = right.len() - 1;

    // A seam is the index in `left` and the index in `right` of the two models that become neighbours. The first
    // seam reverses neither list, and wins a tie.
    let seams = [(left_last, 0), (left_last, right_last), (0, 0), (0, right_last)];
    let gap = |&(left_end, right_end): &(usize, usize)| distance(left[left_end], right[right_end]);
    let closest_seam = seams.into_iter().min_by(|a, b| gap(a).total_cmp(&gap(b)));
    let (left_end, right_end) = closest_seam.unwrap_or_default();

    if left_end == 0 {
        left.reverse();
    }
    if right_end > 0 {
        right.reverse();
    }
    left.extend(right);
    left
}
