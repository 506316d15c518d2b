//! Linear CKA, biased and debiased, from one matrix.
//!
//! For a layer's n rows z, take Kᵢⱼ = zᵢ·zⱼ − aᵢ − aⱼ. The offsets a *U-centre* the Gram matrix: they make each row of
//! K sum to 0 without its diagonal entry. For two layers' matrices K and L:
//!
//! - The unbiased HSIC is, up to a factor, the sum of KᵢⱼLᵢⱼ over the pairs i ≠ j.
//! - The biased HSIC needs double-centring, on which the offsets have no effect. Let k and l be the diagonals of K and
//!   L. By the U-centring, they are also the row sums. So the biased HSIC is the same sum over i ≠ j, plus
//!   (1 − 2/n)·k·l + Σk·Σl/n². No digits are lost to cancellation in it.

use ndarray::aview1;
use repsim_core::{Measure, RowNorm, Survey, Undefined, largest_magnitude, power_of_two_scale};

use super::Route;
use crate::prepare::layer_matrix::{Entries, TOP_EXPONENT};
use crate::prepare::promotion::relative_error;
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
struct TopSquaredNorms {
    largest: f64,
    second: f64,
}

impl TopSquaredNorms {
    fn of(squared_norms: &[f64]) -> Self {
        let mut largest: f64 = 0.0;
        let mut second: f64 = 0.0;
        for &square in squared_norms {
            if square > second {
                second = largest.min(square);
                largest = largest.max(square);
            }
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
    fn of(survey: &Survey, top: &TopSquaredNorms) -> Self {
        let squared_norms = &survey.squared_norms;
        let n = squared_norms.len() as f64;
        // `survey.dots` has each row's product with the mean row, so n · dot = Σⱼ zᵢ·zⱼ over all j.
        let mut sums: Vec<f64> = survey
            .dots_with_mean
            .iter()
            .zip(squared_norms)
            .map(|(dot, square)| n * dot - square)
            .collect();

        // For a massive row, that subtraction leaves only rounding error. But each other row's sum is then almost
        // exactly its product with the massive row, so the total of the other sums is the massive row's sum.
        if top.second > 0.0
            && top.largest > MASSIVE_RATIO * top.second
            && let Some(massive) = squared_norms.iter().position(|&square| square == top.largest)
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
    let total: f64 = aview1(row_sums).sum();
    let sum_of_offsets = total / (2.0 * (n - 1.0));
    row_sums
        .iter()
        .map(|sum| (sum - sum_of_offsets) / (n - 2.0))
        .collect()
}

/// The root mean square of ‖zᵢ‖‖zⱼ‖ over the pairs i < j.
fn typical_norm_product(squared_norms: &[f64]) -> f64 {
    let n = squared_norms.len() as f64;
    let mut sum_before = 0.0;
    let mut sum_over_pairs = 0.0;
    for square in squared_norms {
        sum_over_pairs += sum_before * square;
        sum_before += square;
    }
    (2.0 * sum_over_pairs / (n * (n - 1.0))).sqrt()
}

impl SamplePairMeasure for Cka {
    fn basis(&self) -> Basis {
        Basis::Gram
    }

    fn describe(&self, layer: Surveyed, _: f64) -> Result<Description, Undefined> {
        let survey = layer.varying_survey(RowNorm::None, FEWEST_TO_VARY)?;
        let top = TopSquaredNorms::of(&survey.squared_norms);
        let row_sums = RowSums::of(survey, &top);
        let offsets = u_centring_offsets(&row_sums.sums);

        // The gain scales the entries to the top of f16's range. By Cauchy–Schwarz, no zᵢ·zⱼ with i ≠ j exceeds the
        // product of the two largest norms.
        let largest_offset = largest_magnitude(&offsets).max(row_sums.error);
        let largest_entry = (top.largest * top.second).sqrt() + 2.0 * largest_offset;
        let gain = power_of_two_scale(largest_entry, TOP_EXPONENT);

        // The floor is the mean square of the entries that rounding error alone could give.
        let is_promoted = layer.needs_f64_for_values(RowNorm::None);
        let features = survey.shift.len();
        let relative_error = relative_error(layer.precision(is_promoted), features);
        let product_error = relative_error * typical_norm_product(&survey.squared_norms);
        let entry_error = product_error + OFFSET_ERROR_MARGIN * row_sums.error;

        let diagonal = survey
            .squared_norms
            .iter()
            .zip(&offsets)
            .map(|(square, offset)| (square - 2.0 * offset) * gain);
        Ok(Description {
            diagonal: diagonal.collect(),
            entries: Entries::Centred {
                offsets: offsets.into(),
                gain,
            },
            noise_floor: (gain * entry_error).powi(2),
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
        let top = TopSquaredNorms::of(&[2.0, 9.0, 4.0, 9.0]);
        assert_eq!([top.largest, top.second], [9.0, 9.0]);
    }

    #[test]
    fn two_rows_have_the_product_of_their_norms() {
        assert_eq!(typical_norm_product(&[4.0, 9.0]), 6.0);
    }
}
