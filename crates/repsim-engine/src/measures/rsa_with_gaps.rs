//! RSA where RDMs lack some pairs of samples. Two layers are correlated over the pairs that both have, and
//! are ranked among those alone. So a layer's ranks depend on the layer that it is compared with, and
//! each pair of layers must be scored by itself.
//!
//! This file only picks and centres the shared pairs. The formulas are those of RSA without gaps.

use repsim_core::{Backend, Measure, Method, Metric, Result};

use super::Route;
use super::spearman::rank_correlation;
use crate::prepare::condensed_rdm::{CondensedRdm, CondensedRdms};
use crate::prepare::midranks::midranks;
use crate::routes::layer_pairs::LayerPairMeasure;
use crate::routes::sample_pairs::InnerProducts;

/// A correlation needs this many shared pairs of samples.
const FEWEST_PAIRS: usize = 3;

/// RSA over the pairs of samples that both layers have.
pub struct WithGaps {
    pub metric: Metric,
    pub method: Method,
}

pub fn route(metric: Metric, method: Method) -> Route {
    Route::layer_pairs(Measure::Rsa(metric, method), WithGaps { metric, method })
}

impl WithGaps {
    fn is_by_rank(&self) -> bool {
        self.method != Method::Pearson
    }

    /// The distances or ranks of `rdm` where `other` has a distance too, less their mean.
    fn centred(&self, rdm: &CondensedRdm, other: &CondensedRdm) -> Vec<f64> {
        // An *entry* is the index of a pair of samples in a condensed RDM, which has NaN for a gap.
        let is_shared = |&entry: &usize| !(rdm.values[entry].is_nan() || other.values[entry].is_nan());
        let mut values = rdm.values.clone();
        if self.is_by_rank() {
            let ascending = rdm.sorted.iter().map(|&entry| entry as usize);
            midranks(&rdm.values, ascending.filter(is_shared), &mut values);
        }
        let mut entry = 0;
        values.retain(|_| {
            let is_kept = is_shared(&entry);
            entry += 1;
            is_kept
        });

        // Subtracting one of the values first makes a constant RDM exactly 0. Distances are also divided by their
        // peak, so that their squares cannot overflow. Ranks keep their scale, which the formula for ρₐ relies on.
        let shift = values.first().copied().unwrap_or(0.0);
        let peak = values.iter().fold(0.0, |peak, value| value.abs().max(peak));
        let scale = if self.is_by_rank() { 1.0 } else { peak };
        let sum: f64 = values.iter().map(|value| (value - shift) / scale).sum();
        let mean = sum / values.len() as f64;
        for value in &mut values {
            *value = (*value - shift) / scale - mean;
        }
        values
    }

    fn correlation(&self, first: &CondensedRdm, second: &CondensedRdm) -> f64 {
        let a = self.centred(first, second);
        let b = self.centred(second, first);
        if a.len() < FEWEST_PAIRS {
            return f64::NAN;
        }
        let pairs = a.len() as f64;
        let products = InnerProducts {
            ab: dot(&a, &b),
            aa: dot(&a, &a),
            bb: dot(&b, &b),
            pairs,
        };
        if !self.is_by_rank() {
            return products.cosine();
        }
        // Without ties, the squares of m = `pairs` centred ranks add up to (m³ − m)/12.
        rank_correlation(self.method, products, |product| {
            12.0 * product / (pairs * pairs * pairs - pairs)
        })
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl LayerPairMeasure for WithGaps {
    type Prepared = CondensedRdms;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> CondensedRdms {
        CondensedRdms {
            norm: self.metric.into(),
            by_order: self.is_by_rank(),
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&CondensedRdm; 2]]) -> Result<Vec<f64>> {
        let scores = pairs
            .iter()
            .map(|[first, second]| self.correlation(first, second));
        Ok(scores.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_taken_among_the_shared_pairs() {
        let measure = WithGaps {
            metric: Metric::Euclidean,
            method: Method::Spearman,
        };
        let x = measure
            .prepare()
            .with_values(vec![1.0, 2.0, 3.0, f64::NAN, 5.0, 6.0]);
        let y = measure
            .prepare()
            .with_values(vec![10.0, f64::NAN, 40.0, 0.0, 20.0, 90.0]);
        // The shared pairs have the ranks (1, 2, 3, 4) and (1, 3, 2, 4).
        assert!((measure.correlation(&x, &y) - 0.8).abs() < 1e-15);
    }
}
