//! Linear CKA, biased and debiased, from one matrix.
//!
//! Take Kᵢⱼ = zᵢ·zⱼ − aᵢ − aⱼ, with the offsets a that U-centre the Gram matrix of a layer's n rows z. For two layers'
//! matrices K and L, the sum of KᵢⱼLᵢⱼ over the pairs i ≠ j gives the unbiased HSIC. The offsets do not change the
//! double-centred matrix. Let k and l be the two matrices' diagonals, which are also their row sums. So the biased HSIC
//! is the sum over those pairs plus (1 − 2/n)·k·l + Σk·Σl/n², in which nothing cancels.

use repsim_core::{Measure, RowNorm, Survey, Undefined, power_of_two_scale};

use super::Route;
use crate::prepare::layer_matrix::{Entries, TOP_EXPONENT};
use crate::prepare::promotion::noise;
use crate::prepare::{FEWEST_TO_VARY, Surveyed};
use crate::request::Request;
use crate::routes::sample_pairs::{Basis, Centring, Description, SamplePairMeasure};

/// A row is massive if its squared norm is this many times any other's, as that of a row of fill values is.
const MASSIVE_RATIO: f64 = 1e22;

/// An entry's error from its two offsets is taken as this many times that of a row sum.
const OFFSET_ERROR_MARGIN: f64 = 16.0;

struct Cka {
    centring: Centring,
}

pub fn route(measure: Measure, _: &Request) -> Route {
    let centring = if measure == Measure::CkaDebiased {
        Centring::U
    } else {
        Centring::Double
    };
    Route::sample_pairs(Cka { centring })
}

/// The two largest of the rows' squared norms.
struct TopNorms {
    largest: f64,
    second: f64,
}

impl TopNorms {
    fn of(norms: &[f64]) -> Self {
        let mut largest: f64 = 0.0;
        let mut second: f64 = 0.0;
        for &norm in norms {
            second = second.max(largest.min(norm));
            largest = largest.max(norm);
        }
        Self { largest, second }
    }
}

/// The row sums of the Gram matrix without its diagonal: Σⱼ zᵢ·zⱼ over j ≠ i.
struct RowSums {
    sums: Vec<f64>,
    /// About the largest rounding error in a sum. It comes from subtracting the row's squared norm.
    error: f64,
}

impl RowSums {
    fn of(survey: &Survey, top: &TopNorms) -> Self {
        let norms = &survey.squared_norms;
        let n = norms.len() as f64;
        // `survey.dots` has each row's product with the mean row, so n · dot = Σⱼ zᵢ·zⱼ over all j.
        let mut sums: Vec<f64> = survey
            .dots
            .iter()
            .zip(norms)
            .map(|(dot, norm)| n * dot - norm)
            .collect();

        // A massive row's sum would be all rounding error. But every other row's sum is then almost exactly its product
        // with the massive row, so the other sums add up to the massive row's.
        if top.second > 0.0
            && top.largest > MASSIVE_RATIO * top.second
            && let Some(massive) = norms.iter().position(|&norm| norm == top.largest)
        {
            sums[massive] = 0.0;
            sums[massive] = sums.iter().sum();
            return Self { sums, error: 0.0 };
        }
        Self {
            sums,
            error: top.largest * f64::EPSILON,
        }
    }
}

/// The offsets a for which Σⱼ (Mᵢⱼ − aᵢ − aⱼ) = 0 in every row i, given `row_sums` = Σⱼ Mᵢⱼ. M is a symmetric matrix,
/// and both sums are over j ≠ i.
fn u_centring_offsets(row_sums: &[f64]) -> Vec<f64> {
    // The general formula divides by n − 2. Two samples have one pair, whose entry the two offsets share equally.
    if row_sums.len() <= 2 {
        return row_sums.iter().map(|sum| sum / 2.0).collect();
    }
    let n = row_sums.len() as f64;
    let total: f64 = row_sums.iter().sum();
    let sum_of_offsets = total / (2.0 * (n - 1.0));
    row_sums
        .iter()
        .map(|sum| (sum - sum_of_offsets) / (n - 2.0))
        .collect()
}

/// The root mean square of ‖zᵢ‖‖zⱼ‖ over the pairs i < j, from the squared norms.
fn typical_norm_product(norms: &[f64]) -> f64 {
    let n = norms.len() as f64;
    let mut sum_before = 0.0;
    let mut sum_over_pairs = 0.0;
    for norm in norms {
        sum_over_pairs += sum_before * norm;
        sum_before += norm;
    }
    (2.0 * sum_over_pairs / (n * (n - 1.0))).sqrt()
}

impl SamplePairMeasure for Cka {
    fn basis(&self) -> Basis {
        Basis::Gram
    }

    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let survey = layer.varying_survey(RowNorm::None, FEWEST_TO_VARY)?;
        let top = TopNorms::of(&survey.squared_norms);
        let row_sums = RowSums::of(survey, &top);
        let offsets = u_centring_offsets(&row_sums.sums);

        let largest_offset = offsets
            .iter()
            .fold(row_sums.error, |largest, offset| largest.max(offset.abs()));
        let largest_entry = (top.largest * top.second).sqrt() + 2.0 * largest_offset;
        let gain = power_of_two_scale(largest_entry, TOP_EXPONENT);

        let is_promoted = layer.needs_f64_for_values(RowNorm::None);
        let relative_error = noise(layer.precision(is_promoted), survey.shift.len());
        let product_error = relative_error * typical_norm_product(&survey.squared_norms);
        let entry_error = product_error + OFFSET_ERROR_MARGIN * row_sums.error;

        let diagonal = survey
            .squared_norms
            .iter()
            .zip(&offsets)
            .map(|(norm, offset)| (norm - 2.0 * offset) * gain);
        Ok(Description {
            diagonal: diagonal.collect(),
            entries: Entries::Centred {
                offsets: offsets.into(),
                gain,
            },
            floor: (gain * entry_error).powi(2),
            fault: None,
            is_promoted,
        })
    }

    fn centring(&self) -> Centring {
        self.centring
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offsets_of_a_matrix_of_sums_are_its_terms() {
        // The entries aᵢ + aⱼ for a = (1, 2, 3, 4) have these row sums.
        assert_eq!(
            u_centring_offsets(&[12.0, 14.0, 16.0, 18.0]),
            [1.0, 2.0, 3.0, 4.0]
        );
    }

    #[test]
    fn the_top_norms_may_tie() {
        let top = TopNorms::of(&[2.0, 9.0, 4.0, 9.0]);
        assert_eq!([top.largest, top.second], [9.0, 9.0]);
    }

    #[test]
    fn two_rows_have_the_product_of_their_norms() {
        assert_eq!(typical_norm_product(&[4.0, 9.0]), 6.0);
    }
}
