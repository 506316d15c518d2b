//! The distance correlation: the square root of the cosine between double-centred Euclidean distances.

use repsim_core::backend::RadialFunction;
use repsim_core::{Measure, RowNorm, Undefined};

use super::Route;
use crate::prepare::{FEWEST_TO_VARY, Surveyed};
use crate::request::Request;
use crate::routes::sample_pairs::{Basis, Centring, Description, InnerProducts, SamplePairMeasure};

struct DistanceCorrelation;

pub fn route(_: Measure, _: &Request) -> Route {
    Route::sample_pairs(DistanceCorrelation)
}

impl SamplePairMeasure for DistanceCorrelation {
    fn basis(&self) -> Basis {
        Basis::Kernel("root")
    }

    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let survey = layer.varying_survey(RowNorm::None, FEWEST_TO_VARY)?;
        Ok(Description::kernel(survey, RadialFunction::Root))
    }

    fn centring(&self) -> Centring {
        Centring::Double
    }

    /// Only rounding makes this cosine negative.
    fn score(&self, inner: InnerProducts) -> f64 {
        inner.cosine().clamp(0.0, 1.0).sqrt()
    }
}
