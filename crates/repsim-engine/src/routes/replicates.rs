//! A replicate is a weighting of the samples, or an order of them. Routes score them, and `inference` draws them.

use repsim_core::Precision;

use crate::plan::Plan;
use crate::prepare::Rows;
use crate::request::IntervalMethod;

/// One unit's resamples.
pub struct Resamples {
    /// Tells them from all others of the plan.
    pub name: String,
    /// How often each sample occurs in each, row by row.
    pub weights: Vec<f32>,
    pub method: IntervalMethod,
}

impl Resamples {
    /// A resample's pairs: those of two original rows, and those of one row with a copy of itself, which
    /// only the plain bootstrap counts.
    pub fn pair_counts(&self, weights: &[f32]) -> (f64, f64) {
        let weights = weights.iter().map(|&weight| f64::from(weight));
        let (sum, squares) = weights.fold((0.0, 0.0), |(sum, squares), w| (sum + w, squares + w * w));
        (
            (sum * sum - squares) / 2.0,
            if self.method == IntervalMethod::Percentile {
                (squares - sum) / 2.0
            } else {
                0.0
            },
        )
    }
}

/// The rows of a resample, each as often as it occurs.
pub fn resampled_rows(weights: &[f32]) -> Vec<usize> {
    weights
        .iter()
        .enumerate()
        .flat_map(|(row, &count)| std::iter::repeat_n(row, count as usize))
        .collect()
}

/// One unit's shuffles.
pub struct Shuffles {
    /// Tells them from all others of the plan.
    pub name: String,
    pub orders: Vec<Rows>,
}

/// The flops of a unit of replicates, and the most that its memory allows.
#[derive(Clone, Copy)]
pub struct ReplicateCost {
    pub fixed: f64,
    pub each: f64,
    pub most: usize,
}

/// How far below a real sum of products a shuffle's may lie and still tie with it, since the same terms
/// in another order round differently. `norms` is the product of the two factors' norms.
pub fn tie_tolerance(plan: &Plan, sum: f64, norms: f64) -> f64 {
    let rounding = match plan.request.precision {
        Precision::F64 => 1e-12,
        // Tensor cores truncate their sums, by as much as the shape of the product has them.
        Precision::F16 => 2e-5,
        _ => 1e-6,
    };
    rounding * (sum.abs() + norms / (plan.shape.samples as f64).sqrt())
}
