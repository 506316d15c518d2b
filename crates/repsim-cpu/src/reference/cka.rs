//! Linear centred kernel alignment, biased and debiased.

use ndarray::{Array2, ArrayView2, Axis};
use repsim_core::Measure;

use super::Pair;
use super::basics::{centre_columns, cosine};

/// The cosine between the double-centred Gram matrices K = XXᵀ and L = YYᵀ of the layers X and Y. The debiased score
/// takes the U-centred ones.
pub fn score(pair: &Pair) -> f64 {
    if pair.distinct_pairs {
        // Of the two measures, only `cka-debiased` has this bootstrap. It U-centres once over all the samples, and then
        // takes the entries at the resample's pairs, except those of a sample with its copy.
        let [k, l] = pair.layers.map(|layer| pair.condensed(&u_centred_gram(layer)));
        return cosine(&k, &l);
    }

    // The unbiased estimator needs four samples.
    let is_biased = pair.measure == Measure::Cka || pair.rows.len() < 4;
    let gram = if is_biased { centred_gram } else { u_centred_gram };
    let [k, l] = pair.chosen_rows().map(|layer| gram(layer.view()));
    cosine(&k, &l)
}

fn centred_gram(x: ArrayView2<f64>) -> Array2<f64> {
    let x = centre_columns(x);
    x.dot(&x.t())
}

/// Kᵢⱼ − (Σₖ Kᵢₖ + Σₖ Kₖⱼ)/(n − 2) + Σₖₗ Kₖₗ/((n − 1)(n − 2)), where K and the result have a diagonal of 0.
/// K is the Gram matrix of the centred layer, and n is the number of samples.
fn u_centred_gram(x: ArrayView2<f64>) -> Array2<f64> {
    let mut gram = centred_gram(x);
    gram.diag_mut().fill(0.0);

    let n = gram.nrows() as f64;
    let row_sums = gram.sum_axis(Axis(1));
    let grand_term = row_sums.sum() / ((n - 1.0) * (n - 2.0));
    for ((i, j), entry) in gram.indexed_iter_mut() {
        if i != j {
            *entry = *entry - (row_sums[i] + row_sums[j]) / (n - 2.0) + grand_term;
        }
    }
    gram
}
