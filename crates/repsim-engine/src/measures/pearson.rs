//! RSA by Pearson's correlation: the cosine between two RDMs less their means.

use ndarray::ArcArray1;
use repsim_core::{Method, Metric, RowNorm, Undefined, power_of_two_scale};

use super::Route;
use crate::prepare::Surveyed;
use crate::prepare::layer_matrix::Entries;
use crate::prepare::promotion::noise;
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

struct Pearson(Metric);

pub fn route(metric: Metric, _: Method) -> Route {
    Route::sample_pairs(Pearson(metric))
}

impl SamplePairMeasure for Pearson {
    fn basis(&self) -> Basis {
        Basis::Distances
    }

    fn norm(&self) -> RowNorm {
        self.0.into()
    }

    /// The offset is the mean distance, or for Euclidean ones their root mean square, which lies within one
    /// standard deviation of it. So little is left to cancel when the exact mean comes off.
    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let root = self.0 == Metric::Euclidean;
        let is_promoted = layer.needs_f64_for_values(self.norm());
        let (offset, gain, noise) = match layer.rdm()? {
            Some(extent) => (extent.mean, power_of_two_scale(extent.range(), 13), 0.0),
            None => {
                let survey = layer.varied(self.norm(), 3)?;
                let distance = |squared: f64| if root { squared.sqrt() } else { squared };
                let bound = distance(4.0 * survey.norms.iter().copied().fold(0.0, f64::max));
                (
                    distance(2.0 * survey.variation() / (layer.samples - 1) as f64),
                    power_of_two_scale(bound, 13),
                    noise(layer.precision(is_promoted), survey.shift.len()),
                )
            }
        };
        Ok(Description {
            entries: Entries::Distances { root, offset, gain },
            diagonal: ArcArray1::zeros(0),
            floor: (noise * offset * gain).powi(2),
            fault: None,
            is_promoted,
        })
    }

    fn centring(&self) -> Centring {
        Centring::Mean
    }
}
