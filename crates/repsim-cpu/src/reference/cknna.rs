//! Centred kernel nearest-neighbour alignment.

use ndarray::Array2;
use repsim_core::Metric;

use super::neighbours::{NeighbourLists, Neighbours};
use super::{Pair, rdm};

/// What the score needs of one layer.
struct Side {
    cosines: Array2<f64>,
    neighbours: NeighbourLists,
}

/// HSIC(X, Y) / √(HSIC(X, X)·HSIC(Y, Y)), for the layers X and Y. HSIC, the Hilbert–Schmidt independence criterion, is
/// [`masked_hsic`] here.
pub fn score(pair: &Pair) -> f64 {
    let Some(Neighbours { in_x, in_y }) = Neighbours::find(pair) else {
        return f64::NAN;
    };
    // The unbiased estimator needs four samples.
    if pair.rows.len() < 4 {
        return f64::NAN;
    }

    let side = |layer: Array2<f64>, neighbours| Side {
        cosines: 1.0 - rdm::distances(Metric::Cosine, layer.view()),
        neighbours,
    };
    let [x, y] = pair.chosen_rows();
    let x = side(x, in_x);
    let y = side(y, in_y);
    masked_hsic(&x, &y) / (masked_hsic(&x, &x).sqrt() * masked_hsic(&y, &y).sqrt())
}

/// The unbiased HSIC, up to a constant factor, of K and L: the cosines between the n samples in `x`, and in `y`.
/// Entry (i, j) of both is set to 0 unless sample j is a neighbour of sample i on both sides.
fn masked_hsic(x: &Side, y: &Side) -> f64 {
    let mask = Array2::from_shape_fn(x.cosines.dim(), |(i, j)| {
        f64::from(x.neighbours[i].contains(&j) && y.neighbours[i].contains(&j))
    });
    let k = &x.cosines * &mask;
    let l = &y.cosines * &mask;

    let n = mask.nrows() as f64;
    // tr(KL) + (1ᵀK1)(1ᵀL1)/((n − 1)(n − 2)) − 2·1ᵀKL1/(n − 2).
    let kl = k.dot(&l);
    kl.diag().sum() + k.sum() * l.sum() / ((n - 1.0) * (n - 2.0)) - 2.0 * kl.sum() / (n - 2.0)
}
