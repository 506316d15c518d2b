//! Representational dissimilarity matrices: the distances between all rows of a layer.

use ndarray::{Array2, ArrayView1, ArrayView2};
use repsim_core::Metric;

/// The square matrix of distances.
pub fn distances(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let x = normalise(metric, x);
    let n = x.nrows();
    let mut rdm = Array2::zeros((n, n));
    for i in 0..n {
        for j in 0..i {
            rdm[(i, j)] = distance(metric, x.row(i), x.row(j));
            rdm[(j, i)] = rdm[(i, j)];
        }
    }
    rdm
}

/// Rows of length 1 for cosine, and of mean 0 too for correlation.
pub fn normalise(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let mut x = x.as_standard_layout().into_owned();
    for mut row in x.rows_mut() {
        if metric == Metric::Correlation {
            // Taking off the first value before the mean makes a constant row exactly 0.
            row -= row[0];
            row -= row.sum() / row.len() as f64;
        }
        if metric != Metric::Euclidean {
            row /= row.dot(&row).sqrt();
        }
    }
    x
}

/// The distance between two [`normalise`]d rows. For unit rows, ‖u − v‖²/2 equals 1 − u·v, but is exactly 0 for
/// equal rows, so those tie.
pub fn distance(metric: Metric, u: ArrayView1<f64>, v: ArrayView1<f64>) -> f64 {
    let difference = &u - &v;
    let squared = difference.dot(&difference);
    if metric == Metric::Euclidean {
        squared.sqrt()
    } else {
        squared / 2.0
    }
}

/// A square matrix whose entries have the order of the distances, and are 0 for equal rows.
pub fn sort_keys(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let distances = distances(metric, x);
    if metric == Metric::Euclidean || distances.iter().any(|distance| distance.is_nan()) {
        return distances;
    }

    let unit = normalise(metric, x);
    let keys = Array2::from_shape_fn(distances.dim(), |(i, j)| {
        let is_far = distances[(i, j)] > 0.5;
        // `total_cmp` tells −0 from 0. Unlike a negation, subtracting from 0 never gives −0.
        let value = if is_far {
            0.0 - unit.row(i).dot(&unit.row(j))
        } else {
            distances[(i, j)]
        };
        CosineKey { is_far, value }
    });

    // Each key becomes the number of keys below it.
    let mut sorted: Vec<CosineKey> = keys.iter().copied().collect();
    sorted.sort_by(|a, b| a.is_far.cmp(&b.is_far).then(a.value.total_cmp(&b.value)));
    keys.mapv(|key| sorted.partition_point(|other| *other < key) as f64)
}

/// Orders the cosine distances of unit rows u and v. `value` is ‖u − v‖²/2 for a distance up to 1/2, and −u·v for a
/// *far* one, since each formula is the more precise in its range. Far pairs sort after all others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct CosineKey {
    is_far: bool,
    value: f64,
}
