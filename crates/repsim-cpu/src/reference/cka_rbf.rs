use ndarray::{Array2, ArrayView2, Axis};
use repsim_core::Metric;

use super::{Pair, cosine, double_centre, rdm};

/// The cosine between the double-centred Gaussian kernels.
pub fn score(pair: &Pair) -> f64 {
    let [k, l] = pair.layers.map(|layer| {
        double_centre(
            kernel(layer, pair.bandwidth)
                .select(Axis(0), &pair.rows)
                .select(Axis(1), &pair.rows),
        )
    });
    cosine(&k, &l)
}

/// The kernel less 1, which centring removes anyway, and which would cost a wide kernel its digits.
fn kernel(x: ArrayView2<f64>, bandwidth: f64) -> Array2<f64> {
    let squared = rdm::square(Metric::Euclidean, x).pow2();
    let mut sorted = Vec::from_iter(
        squared
            .indexed_iter()
            .filter(|((i, j), _)| i < j)
            .map(|(_, &s)| s),
    );
    sorted.sort_by(f64::total_cmp);
    let median = match sorted.len() {
        0 => f64::NAN,
        len => (sorted[(len - 1) / 2] + sorted[len / 2]) / 2.0,
    };
    squared.mapv(|s| (-s / (2.0 * median * bandwidth * bandwidth)).exp_m1())
}
