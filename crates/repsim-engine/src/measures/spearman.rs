//! RSA by rank. Spearman's correlation is the cosine of the centred ranks. ρₐ divides their product by the variance
//! that ranks have without ties.

use ndarray::ArcArray1;
use repsim_core::{Method, Metric, RowNorm, Undefined};

use super::Route;
use crate::prepare::Surveyed;
use crate::prepare::layer_matrix::Entries;
use crate::prepare::ranks::least_range;
use crate::routes::sample_pairs::{Basis, Centring, Description, Inner, SamplePairMeasure};

struct ByRank(Metric, Method);

pub fn route(metric: Metric, method: Method) -> Route {
    Route::sample_pairs(ByRank(metric, method))
}

impl SamplePairMeasure for ByRank {
    fn basis(&self) -> Basis {
        Basis::Ranks
    }

    fn norm(&self) -> RowNorm {
        self.0.into()
    }

    /// Squared distances rank as distances do. If they differ by rounding alone, their ranks mean nothing.
    fn describe(&self, layer: Surveyed, range: f64) -> Result<Description, Undefined> {
        let features = if layer.rdm()?.is_some() {
            0
        } else {
            layer.varied(self.norm(), 3)?.shift.len()
        };
        let fault =
            (range <= least_range(layer.request.precision, features)).then_some(Undefined::ConstantRdm);
        let is_promoted = layer.order(self.norm()).loses_ranks;
        Ok(Description {
            entries: Entries::Squared,
            diagonal: ArcArray1::zeros(0),
            floor: 0.0,
            fault,
            is_promoted,
        })
    }

    fn centring(&self) -> Centring {
        Centring::Done
    }

    fn score(&self, inner @ Inner { ab, pairs: m, .. }: Inner) -> f64 {
        match inner.cosine() {
            cosine if self.1 == Method::Spearman || cosine.is_nan() => cosine,
            _ => (3.0 * ab * m * m / (m * m - 1.0)).clamp(-1.0, 1.0),
        }
    }
}
