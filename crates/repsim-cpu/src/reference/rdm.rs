use ndarray::{Array2, ArrayView1, ArrayView2};
use repsim_core::Metric;

/// The distances between all rows.
pub fn square(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let (x, mut rdm) = (normalise(metric, x), Array2::zeros((x.nrows(), x.nrows())));
    for (i, j) in (0..x.nrows()).flat_map(|i| (0..i).map(move |j| (i, j))) {
        rdm[(i, j)] = distance(metric, x.row(i), x.row(j));
        rdm[(j, i)] = rdm[(i, j)];
    }
    rdm
}

/// Values less their mean, which are all exactly 0 if the values are equal.
pub fn centred(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64;
    values.iter().map(|value| value - values[0] - mean).collect()
}

/// Rows of length 1 for cosine, and of mean 0 too for correlation.
pub fn normalise(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let mut x = x.as_standard_layout().into_owned();
    for mut row in x.rows_mut() {
        if metric == Metric::Correlation {
            row -= row[0];
            row -= row.sum() / row.len() as f64;
        }
        if metric != Metric::Euclidean {
            row /= row.dot(&row).sqrt();
        }
    }
    x
}

/// The distance between two [`normalise`]d rows. ‖u − v‖²/2 is 1 − u·v, without splitting ties.
pub fn distance(metric: Metric, u: ArrayView1<f64>, v: ArrayView1<f64>) -> f64 {
    let difference = &u - &v;
    let squared = difference.dot(&difference);
    if metric == Metric::Euclidean {
        squared.sqrt()
    } else {
        squared / 2.0
    }
}

/// Values in the order of the distances between all rows, with 0 for equal rows. Cosine distances go by ‖u − v‖² up
/// to 1/2, and by −u·v beyond, since each keeps its digits there.
pub fn order(metric: Metric, x: ArrayView2<f64>) -> Array2<f64> {
    let distances = square(metric, x);
    if metric == Metric::Euclidean || distances.iter().any(|distance| distance.is_nan()) {
        return distances;
    }
    let unit = normalise(metric, x);
    let place = |(i, j): (usize, usize)| match distances[(i, j)] {
        close if close <= 0.5 => (false, close),
        _ => (true, 0.0 - unit.row(i).dot(&unit.row(j))),
    };
    let places = Array2::from_shape_fn(distances.dim(), place);
    let mut sorted = Vec::from_iter(places.iter().copied());
    sorted.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    places.mapv(|own| sorted.partition_point(|other| *other < own) as f64)
}
