//! Measures and sets of measures that several tests go through.

use repsim::{Measure, Method, Metric};

/// RSA by Pearson's correlation of cosine distances.
pub const PEARSON: Measure = Measure::Rsa(Metric::Cosine, Method::Pearson);

/// RSA of Euclidean distances, by each method.
pub const EUCLIDEAN: [Measure; 3] = [
    Measure::Rsa(Metric::Euclidean, Method::Spearman),
    Measure::Rsa(Metric::Euclidean, Method::Pearson),
    Measure::Rsa(Metric::Euclidean, Method::RhoA),
];

/// The names of the measures in `tests/data/ridge-neighbour-shape-scores.csv`.
pub const RIDGE_NEIGHBOUR_AND_SHAPE_MEASURES: [&str; 8] = [
    "ridge",
    "jaccard-knn",
    "rank-similarity",
    "second-order-cosine",
    "cycle-knn",
    "cknna",
    "soft-match",
    "angular-shape",
];

/// The measures that have intervals.
pub fn resampled_measures() -> impl Iterator<Item = Measure> {
    Measure::all().filter(|measure| measure.about().intervals.is_some())
}

/// The six measures that compare nearest neighbours.
pub fn neighbour_measures() -> Vec<Measure> {
    Vec::from_iter(Measure::all().filter(|measure| measure.compares_neighbours()))
}
