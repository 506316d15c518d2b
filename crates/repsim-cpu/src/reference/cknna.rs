use ndarray::Array2;
use repsim_core::Metric;

use super::{Pair, mutual_knn, rdm};

/// The unbiased HSIC of the cosines between shared neighbours, over that of each layer with itself.
pub fn score(pair: &Pair) -> f64 {
    let Some(lists) = mutual_knn::neighbours(pair).filter(|[x, _]| x.len() >= 4) else {
        return f64::NAN;
    };
    let cosines = pair
        .chosen()
        .map(|layer| 1.0 - rdm::square(Metric::Cosine, layer.view()));
    let n = pair.rows.len() as f64;
    let h = |p: usize, q: usize| {
        let mask = Array2::from_shape_fn(cosines[p].dim(), |(i, j)| {
            f64::from(lists[p][i].contains(&j) && lists[q][i].contains(&j))
        });
        let a = &cosines[p] * &mask;
        let b = &cosines[q] * &mask;
        let product = a.dot(&b);
        product.diag().sum() + a.sum() * b.sum() / ((n - 1.0) * (n - 2.0)) - 2.0 * product.sum() / (n - 2.0)
    };
    h(0, 1) / (h(0, 0).sqrt() * h(1, 1).sqrt())
}
