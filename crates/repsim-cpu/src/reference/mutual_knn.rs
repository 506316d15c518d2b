use repsim_core::Metric;

use super::{Pair, rdm};

/// Each sample's nearest other samples, from the nearest on.
pub type Lists = Vec<Vec<usize>>;

/// Those of both layers, if they have any.
pub fn neighbours(pair: &Pair) -> Option<[Lists; 2]> {
    let n = pair.rows.len();
    let k = pair.neighbors;
    let orders = pair
        .chosen()
        .map(|layer| rdm::order(Metric::Cosine, layer.view()));
    let lists = orders.each_ref().map(|order| {
        let nearest = |i: usize| {
            let mut others = Vec::from_iter((0..n).filter(|&j| j != i));
            // The sort is stable, so ties go to the lower index.
            others.sort_by(|&p, &q| order[(i, p)].total_cmp(&order[(i, q)]));
            others.into_iter().take(k).collect()
        };
        (0..n).map(nearest).collect()
    });
    (k < n && !orders.iter().flatten().any(|distance| distance.is_nan())).then_some(lists)
}

/// The mean over the samples of a function of a sample and of both layers' lists.
pub fn mean(pair: &Pair, of_sample: impl Fn(usize, &Lists, &Lists) -> f64) -> f64 {
    neighbours(pair).map_or(f64::NAN, |[x, y]| {
        (0..x.len()).map(|i| of_sample(i, &x, &y)).sum::<f64>() / x.len() as f64
    })
}

/// The mean share of each sample's neighbours that the layers agree on.
pub fn score(pair: &Pair) -> f64 {
    mean(pair, |i, x, y| {
        x[i].iter().filter(|j| y[i].contains(j)).count() as f64 / pair.neighbors as f64
    })
}
