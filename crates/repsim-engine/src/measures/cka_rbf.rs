//! CKA on the Gaussian kernel exp(−s / 2σ²), where s is a squared distance, and σ² = bandwidth² · median(s).
//!
//! The matrix is one minus that kernel. That leaves CKA unchanged, and keeps the digits of a wide kernel, whose entries
//! are all near 1.

use repsim_core::backend::RadialFunction;
use repsim_core::{Measure, Precision, RowNorm, Survey, Undefined};

use super::Route;
use crate::prepare::promotion::{kernel_needs_f64, rounding};
use crate::prepare::{FEWEST_TO_VARY, Surveyed};
use crate::request::Request;
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

struct CkaRbf {
    bandwidth: f64,
}

pub fn route(_: Measure, request: &Request) -> Route {
    Route::sample_pairs(CkaRbf {
        bandwidth: request.bandwidth,
    })
}

/// Whether over a twentieth of the rows lie so far out that rounding moves them by a hundredth of the median
/// distance. The kernel between such rows would be wrong if they are close to each other.
fn has_many_far_rows(survey: &Survey, precision: Precision, median_squared_distance: f64) -> bool {
    // Both sides are squared, so a hundredth becomes 1e-4.
    let is_far_out =
        |squared_norm: f64| rounding(precision).powi(2) * squared_norm > 1e-4 * median_squared_distance;
    let far_rows = survey
        .squared_norms
        .iter()
        .filter(|&&square| is_far_out(square))
        .count();
    20 * far_rows > survey.squared_norms.len()
}

impl SamplePairMeasure for CkaRbf {
    fn basis(&self) -> Basis {
        Basis::KernelAtMedian("gaussian")
    }

    fn describe(&self, layer: Surveyed, median_squared_distance: f64) -> Result<Description, Undefined> {
        let survey = layer.varying_survey(RowNorm::None, FEWEST_TO_VARY)?;
        // The kernel is exp(−rate · s). The cap keeps the rate finite if the median is 0.
        let rate = (0.5 / median_squared_distance / self.bandwidth.powi(2)).min(f64::MAX);
        let is_promoted = kernel_needs_f64(survey, layer.request.precision, self.bandwidth);
        let fault = if median_squared_distance == 0.0 {
            Some(Undefined::ZeroMedian)
        } else if has_many_far_rows(survey, layer.precision(is_promoted), median_squared_distance) {
            Some(Undefined::RangeTooWide)
        } else {
            None
        };
        Ok(Description {
            fault,
            is_promoted,
            ..Description::kernel(survey, RadialFunction::Gaussian(rate))
        })
    }

    fn centring(&self) -> Centring {
        Centring::Double
    }
}
