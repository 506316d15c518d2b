//! Statistics over subjects.

use ndarray::{ArrayView1, ArrayView2, s};
use repsim_core::About;

/// Of the values that are not NaN.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let known = values.into_iter().filter(|value| !value.is_nan());
    let (sum, count) = known.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The mean, and its standard error, which is NaN for one value.
pub fn mean_and_error(values: &[f64]) -> [f64; 2] {
    let centre = mean(values.iter().copied());
    let count = values.len() as f64;
    [
        centre,
        (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (count * (count - 1.0))).sqrt(),
    ]
}

/// The place of the first of the closest scores, unless all are NaN.
pub fn closest(about: &About, scores: impl IntoIterator<Item = f64>) -> Option<usize> {
    let known = scores
        .into_iter()
        .map(|score| about.closeness(score))
        .enumerate()
        .filter(|(_, own)| !own.is_nan());
    known
        .reduce(|best, own| if own.1 > best.1 { own } else { best })
        .map(|(place, _)| place)
}

/// Each subject's score at the layer that the other subjects prefer. `scores` are layers × subjects.
pub fn held_out(about: &About, scores: ArrayView2<f64>) -> Vec<f64> {
    let at_choice = |subject: usize| {
        let of_others =
            |layer: ArrayView1<f64>| layer.slice(s![..subject]).sum() + layer.slice(s![subject + 1..]).sum();
        closest(about, scores.outer_iter().map(of_others)).map_or(f64::NAN, |layer| scores[(layer, subject)])
    };
    (0..scores.ncols()).map(at_choice).collect()
}

/// Holm's correction, for a family of `tests`. Those of them that are not in `p_values` count as p = 1.
pub fn holm(p_values: &[f64], tests: usize) -> Vec<f64> {
    let mut rising = Vec::from_iter(0..p_values.len());
    rising.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = p_values.to_vec();
    let mut most = 0.0;
    for (before, place) in rising.into_iter().enumerate() {
        most = ((tests - before) as f64 * p_values[place]).clamp(most, 1.0);
        adjusted[place] = most;
    }
    adjusted
}
