//! An order of models in which those that are alike lie side by side.

use ndarray::Array2;
use repsim_core::About;

/// The leaves of an average-linkage tree. Each two branches are joined by their closest ends.
pub fn order(about: &About, scores: &Array2<f64>) -> Vec<usize> {
    let count = scores.nrows();
    // Models without a score count as farther apart than any others.
    let [lowest, highest] = about.finite_range();
    let unknown = 2.0 * (highest - lowest);
    let distance = |a: usize, b: usize| {
        Some(-about.closeness(scores[(a, b)] + scores[(b, a)]) / 2.0)
            .filter(|own| !own.is_nan())
            .unwrap_or(unknown)
    };
    let mut condensed = Vec::from_iter((0..count).flat_map(|a| (a + 1..count).map(move |b| distance(a, b))));
    let mut branches = Vec::from_iter((0..count).map(|model| vec![model]));
    for step in kodama::linkage(&mut condensed, count, kodama::Method::Average).steps() {
        let [mut left, mut right] =
            [step.cluster1, step.cluster2].map(|at| std::mem::take(&mut branches[at]));
        let gap = |&(a, b): &(usize, usize)| distance(left[a], right[b]);
        let ends = [left.len() - 1, 0]
            .into_iter()
            .flat_map(|a| [(a, 0), (a, right.len() - 1)]);
        let (a, b) = ends.min_by(|p, q| gap(p).total_cmp(&gap(q))).unwrap_or_default();
        (a == 0).then(|| left.reverse());
        (b > 0).then(|| right.reverse());
        branches.push([left, right].concat());
    }
    branches.pop().unwrap_or_default()
}
