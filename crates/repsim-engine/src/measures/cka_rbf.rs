//! CKA on the Gaussian kernel exp(−s / 2σ²), where σ² is the median of s times the bandwidth squared.
//!
//! The matrix is one minus that kernel. The cosine is the same, and a wide kernel keeps its digits.

use repsim_core::backend::Rise;
use repsim_core::{Measure, RowNorm, Undefined};

use super::Route;
use crate::prepare::Surveyed;
use crate::prepare::promotion::{blurs_a_kernel, squared_blur};
use crate::request::Request;
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

struct CkaRbf {
    bandwidth: f64,
}

pub fn route(_: Measure, request: &Request) -> Route {
    Route::sample_pairs(CkaRbf { bandwidth: request.bandwidth })
}

impl SamplePairMeasure for CkaRbf {
    fn basis(&self) -> Basis {
        Basis::KernelAtMedian("gaussian")
    }

    fn describe(&self, layer: Surveyed, median: f64) -> Result<Description, Undefined> {
        let survey = layer.varied(RowNorm::None, 2)?;
        let rate = (0.5 / median / self.bandwidth.powi(2)).min(f64::MAX);
        let is_promoted = blurs_a_kernel(survey, layer.request.precision, self.bandwidth);
        let is_blurred = squared_blur(survey, layer.precision(is_promoted)) > 1e-4 * median;
        let fault = match median {
            0.0 => Some(Undefined::ZeroMedian),
            _ => is_blurred.then_some(Undefined::RangeTooWide),
        };
        Ok(Description { fault, is_promoted, ..Description::kernel(survey, Rise::Gaussian(rate)) })
    }

    fn centring(&self) -> Centring {
        Centring::Double
    }
}
