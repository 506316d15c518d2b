use ndarray::{Array2, ArrayView2, Axis};
use repsim_core::Measure;

use super::{Pair, centre_columns, cosine};

/// The cosine between the double-centred Gram matrices, or between the U-centred ones.
pub fn score(pair: &Pair) -> f64 {
    if pair.distinct_pairs {
        let [k, l] = pair.layers.map(|layer| pair.at_pairs(&u_centred_gram(layer)));
        return cosine(&k, &l);
    }
    let gram = if pair.measure == Measure::Cka || pair.rows.len() < 4 {
        centred_gram
    } else {
        u_centred_gram
    };
    let [k, l] = pair.chosen().map(|layer| gram(layer.view()));
    cosine(&k, &l)
}

fn centred_gram(x: ArrayView2<f64>) -> Array2<f64> {
    let x = centre_columns(x);
    x.dot(&x.t())
}

fn u_centred_gram(x: ArrayView2<f64>) -> Array2<f64> {
    let mut gram = centred_gram(x);
    let n = gram.nrows() as f64;
    gram.diag_mut().fill(0.0);
    let sums = gram.sum_axis(Axis(1));
    let total = sums.sum() / ((n - 1.0) * (n - 2.0));
    for ((i, j), entry) in gram.indexed_iter_mut() {
        *entry = if i == j {
            0.0
        } else {
            *entry - (sums[i] + sums[j]) / (n - 2.0) + total
        };
    }
    gram
}
