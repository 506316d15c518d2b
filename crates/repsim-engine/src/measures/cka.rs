//! Linear CKA, biased and debiased, from one matrix.
//!
//! Take Kᵢⱼ = zᵢ·zⱼ − aᵢ − aⱼ, with the offsets a that U-centre the Gram matrix. The pairs i ≠ j of K
//! give the unbiased HSIC. Double-centring is blind to the offsets, and K's rows sum to their diagonal
//! entries k, so the biased HSIC is that plus (1 − 2/n)·k·l + Σk·Σl/n². Nothing cancels on that way.

use repsim_core::{Measure, RowNorm, Undefined, power_of_two_scale};

use super::Route;
use crate::prepare::Surveyed;
use crate::prepare::layer_matrix::Entries;
use crate::prepare::promotion::noise;
use crate::request::Request;
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

/// If one row's squared norm is this many times any other's, as that of a fill value is, its sum would be all rounding error. But
/// each other row's sum is then as good as its product with that row, so those add up to it.
const MASSIVE: f64 = 1e22;

struct Cka(Centring);

pub fn route(measure: Measure, _: &Request) -> Route {
    Route::sample_pairs(Cka(if measure == Measure::CkaDebiased {
        Centring::U
    } else {
        Centring::Double
    }))
}

impl SamplePairMeasure for Cka {
    fn basis(&self) -> Basis {
        Basis::Gram
    }

    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let survey = layer.varied(RowNorm::None, 2)?;
        let norms = &survey.norms;
        let n = survey.norms.len() as f64;
        let (largest, second) = norms.iter().fold((0.0, 0.0), |(a, b): (f64, f64), &norm| {
            (a.max(norm), b.max(a.min(norm)))
        });
        // Each row's products with all others. Its own norm cancels, and leaves some rounding error.
        let mut sums: Vec<f64> = survey
            .dots
            .iter()
            .zip(norms)
            .map(|(dot, norm)| n * dot - norm)
            .collect();
        let mut dust = largest * f64::EPSILON;
        if second > 0.0
            && largest > MASSIVE * second
            && let Some(massive) = norms.iter().position(|&norm| norm == largest)
        {
            sums[massive] = 0.0;
            sums[massive] = sums.iter().sum();
            dust = 0.0;
        }
        let total: f64 = sums.iter().sum();
        let offset = |sum: &f64| {
            if n > 2.0 {
                (sum - total / (2.0 * (n - 1.0))) / (n - 2.0)
            } else {
                sum / 2.0
            }
        };
        let offsets: Vec<f64> = sums.iter().map(offset).collect();

        // The gain brings the largest entry that there can be near the top of f16's range.
        let bound = (largest * second).sqrt() + 2.0 * offsets.iter().fold(dust, |most, a| most.max(a.abs()));
        let gain = power_of_two_scale(bound, 13);
        let (_, crossed) = norms.iter().fold((0.0, 0.0), |(before, crossed), norm| {
            (before + norm, crossed + before * norm)
        });
        let typical = (2.0 * crossed / (n * (n - 1.0))).sqrt();
        let is_promoted = layer.needs_f64_for_values(RowNorm::None);
        let noise = noise(layer.precision(is_promoted), survey.shift.len()) * typical + 16.0 * dust;
        Ok(Description {
            diagonal: norms
                .iter()
                .zip(&offsets)
                .map(|(norm, offset)| (norm - 2.0 * offset) * gain)
                .collect(),
            entries: Entries::Centred {
                offsets: offsets.into(),
                gain,
            },
            floor: (gain * noise).powi(2),
            fault: None,
            is_promoted,
        })
    }

    fn centring(&self) -> Centring {
        self.0
    }
}
