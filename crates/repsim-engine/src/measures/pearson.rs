//! RSA by Pearson's correlation: the cosine between two RDMs less their means.

use ndarray::ArcArray1;
use repsim_core::{Method, Metric, RowNorm, Undefined, power_of_two_scale};

use super::Route;
use crate::prepare::layer_matrix::{Entries, TOP_EXPONENT};
use crate::prepare::promotion::relative_error;
use crate::prepare::{FEWEST_FOR_RSA, Surveyed};
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

struct Pearson {
    metric: Metric,
}

pub fn route(metric: Metric, _: Method) -> Route {
    Route::sample_pairs(Pearson { metric })
}

/// What is known of a layer's distances before they are computed.
struct DistanceSizes {
    /// The mean distance. For Euclidean distances it is their root mean square, which lies within one standard
    /// deviation of the mean.
    typical: f64,
    /// No distance differs from the typical one by more.
    largest_deviation: f64,
    /// The share of a typical distance that may be rounding error.
    relative_error: f64,
}

impl Pearson {
    /// Whether a distance is the root of the rows' squared distance. The other metrics are proportional to
    /// the square.
    fn takes_root(&self) -> bool {
        self.metric == Metric::Euclidean
    }

    fn distance_sizes(&self, layer: Surveyed, is_promoted: bool) -> Result<DistanceSizes, Undefined> {
        // A precomputed RDM comes with its mean and range.
        if let Some(extent) = layer.rdm()? {
            return Ok(DistanceSizes {
                typical: extent.mean,
                largest_deviation: extent.range(),
                relative_error: 0.0,
            });
        }
        let survey = layer.varying_survey(self.norm(), FEWEST_FOR_RSA)?;
        let distance = |square: f64| if self.takes_root() { square.sqrt() } else { square };
        let features = survey.shift.len();
        // The mean of ‖u − v‖² over the pairs of rows is 2/(n − 1) times their sum of squares about the mean row.
        let mean_square = 2.0 * survey.centred_sum_of_squares() / (layer.samples - 1) as f64;
        // ‖u − v‖² ≤ 4 · max ‖u‖².
        let largest_square = 4.0 * survey.squared_norms.iter().copied().fold(0.0, f64::max);
        Ok(DistanceSizes {
            typical: distance(mean_square),
            largest_deviation: distance(largest_square),
            relative_error: relative_error(layer.precision(is_promoted), features),
        })
    }
}

impl SamplePairMeasure for Pearson {
    fn basis(&self) -> Basis {
        Basis::Distances
    }

    fn norm(&self) -> RowNorm {
        self.metric.into()
    }

    /// The matrix is (distance − typical distance) · gain, where the gain scales it to the top of f16's range. The
    /// exact mean is subtracted later, and is by then so small that few digits cancel.
    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let is_promoted = layer.needs_f64_for_values(self.norm());
        let sizes = self.distance_sizes(layer, is_promoted)?;
        let gain = power_of_two_scale(sizes.largest_deviation, TOP_EXPONENT);
        Ok(Description {
            entries: Entries::Distances {
                root: self.takes_root(),
                offset: sizes.typical,
                gain,
            },
            // RSA takes only the pairs of different samples, so it needs no diagonal.
            diagonal: ArcArray1::zeros(0),
            // The mean square of the entries that rounding error alone could give.
            noise_floor: (sizes.relative_error * sizes.typical * gain).powi(2),
            fault: None,
            is_promoted,
        })
    }

    fn centring(&self) -> Centring {
        Centring::Mean
    }
}
