//! RSA by rank. Spearman's correlation is the cosine of the centred ranks. ρₐ divides their product by the
//! variance that ranks have without ties.

use ndarray::ArcArray1;
use repsim_core::{Method, Metric, RowNorm, Undefined};

use super::Route;
use crate::prepare::layer_matrix::Entries;
use crate::prepare::ranks::least_range;
use crate::prepare::{FEWEST_FOR_RSA, Surveyed};
use crate::routes::sample_pairs::{Basis, Centring, Description, InnerProducts, SamplePairMeasure};

struct ByRank {
    metric: Metric,
    method: Method,
}

pub fn route(metric: Metric, method: Method) -> Route {
    Route::sample_pairs(ByRank { metric, method })
}

/// Spearman's ρ or ρₐ, from the inner products of two lists of centred ranks. `over_untied_square` divides its argument
/// by a · a, for centred ranks a without ties.
pub fn rank_correlation(
    method: Method,
    products: InnerProducts,
    over_untied_square: impl Fn(f64) -> f64,
) -> f64 {
    let cosine = products.cosine();
    if method == Method::Spearman || cosine.is_nan() {
        return cosine;
    }
    over_untied_square(products.ab).clamp(-1.0, 1.0)
}

impl SamplePairMeasure for ByRank {
    fn basis(&self) -> Basis {
        Basis::Ranks
    }

    fn norm(&self) -> RowNorm {
        self.metric.into()
    }

    /// Squared distances rank as distances do. `range` is their (highest − lowest) / highest. If it is no more than
    /// rounding could give, their ranks mean nothing.
    fn describe(&self, layer: Surveyed, range: f64) -> Result<Description, Undefined> {
        let features = if layer.rdm()?.is_some() {
            // A precomputed RDM has no features.
            0
        } else {
            layer.varying_survey(self.norm(), FEWEST_FOR_RSA)?.shift.len()
        };
        let is_constant = range <= least_range(layer.request.precision, features);
        Ok(Description {
            entries: Entries::Squared,
            diagonal: ArcArray1::zeros(0),
            floor: 0.0,
            fault: is_constant.then_some(Undefined::ConstantRdm),
            is_promoted: layer.order(self.norm()).loses_ranks,
        })
    }

    fn centring(&self) -> Centring {
        Centring::Done
    }

    /// The products are means over m ranks, one for each pair of samples. The ranks are scaled to lie within (−1, 1),
    /// so their variance without ties is (m² − 1)/3m².
    fn score(&self, products: InnerProducts) -> f64 {
        let m = products.pairs;
        rank_correlation(self.method, products, |product| {
            3.0 * product * m * m / (m * m - 1.0)
        })
    }
}
