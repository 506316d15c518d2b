//! Centred kernel alignment with a Gaussian kernel.

use ndarray::{Array2, ArrayView2, Axis};
use repsim_core::Metric;

use super::basics::{cosine, double_centre, median_of_sorted};
use super::{Pair, rdm};

/// The cosine between the double-centred Gaussian kernels K and L of the two layers.
pub fn score(pair: &Pair) -> f64 {
    let [k, l] = pair.layers.map(|layer| {
        let kernel = kernel_minus_one(layer, pair.bandwidth);
        double_centre(kernel.select(Axis(0), &pair.rows).select(Axis(1), &pair.rows))
    });
    cosine(&k, &l)
}

/// exp(−s / (2·median·bandwidth²)) − 1, for each squared distance s. Centring would remove the 1 anyway, and keeping it
/// would cost a wide kernel its digits. The median is that of the squared distances between different samples.
fn kernel_minus_one(x: ArrayView2<f64>, bandwidth: f64) -> Array2<f64> {
    let squared = rdm::distances(Metric::Euclidean, x).pow2();

    let mut above_diagonal = Vec::new();
    for ((i, j), &s) in squared.indexed_iter() {
        if i < j {
            above_diagonal.push(s);
        }
    }
    above_diagonal.sort_by(f64::total_cmp);
    let median = median_of_sorted(&above_diagonal).unwrap_or(f64::NAN);

    squared.mapv(|s| (-s / (2.0 * median * bandwidth * bandwidth)).exp_m1())
}
