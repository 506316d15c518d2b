//! RSA by rank. Spearman's correlation is the cosine of the centred ranks. ρₐ instead divides their inner product
//! by the squared norm that they would have without ties.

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

/// Spearman's ρ or ρₐ, from the inner products of two lists of centred ranks. `normalise_as_untied` divides an inner
/// product by the squared norm of such a list without ties, which depends on how the caller scales its ranks.
pub fn rank_correlation(
    method: Method,
    products: InnerProducts,
    normalise_as_untied: impl Fn(f64) -> f64,
) -> f64 {
    let cosine = products.cosine();
    if method == Method::Spearman || cosine.is_nan() {
        return cosine;
    }
    normalise_as_untied(products.ab).clamp(-1.0, 1.0)
}

impl SamplePairMeasure for ByRank {
    fn basis(&self) -> Basis {
        Basis::Ranks
    }

    fn norm(&self) -> RowNorm {
        self.metric.into()
    }

    /// The squared distances are ranked, since they have the same order as the distances. `relative_range` is their
    /// (highest − lowest) / highest. If rounding alone could give that range, their ranks mean nothing.
    fn describe(&self, layer: Surveyed, relative_range: f64) -> Result<Description, Undefined> {
        let features = if layer.rdm()?.is_some() {
            // A precomputed RDM has no features.
            0
        } else {
            let survey = layer.varying_survey(self.norm(), FEWEST_FOR_RSA)?;
            // The survey has one shift for each feature.
            survey.shift.len()
        };
        let is_constant = relative_range <= least_range(layer.request.precision, features);
        Ok(Description {
            entries: Entries::Squared,
            // RSA takes only the pairs of different samples, so it needs no diagonal.
            diagonal: ArcArray1::zeros(0),
            noise_floor: 0.0,
            fault: is_constant.then_some(Undefined::ConstantRdm),
            is_promoted: layer.order(self.norm()).loses_ranks,
        })
    }

    fn centring(&self) -> Centring {
        // The ranks are centred as they are made.
        Centring::AlreadyCentred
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
