//! Which layers keep their tolerance if their rows are multiplied [as 16-bit integers](repsim_core::backend::integers).
//!
//! Integers round a row by about 1e-4 of its length. That is harmless where the errors of many different rows average
//! out, and are small beside the differences between pairs. It is not for outlying rows, few or close rows, nearly equal
//! distances, or ties. Such a layer keeps its floats.

use repsim_core::Survey;
use repsim_core::backend::integers::{FEWEST_FEATURES, RUN_ERROR, RUN_FEATURES};

use super::promotion::CLOSE_SHARE;
use super::triangle::lower_pairs;

/// The rows that are sampled to judge a layer whose distances are not sorted.
pub const SAMPLED_ROWS: usize = 16;

/// Fewer rows than this cannot show the ties and the tight clusters that would harm ranks.
const FEWEST_ROWS_FOR_RANKS: usize = 20;

/// With fewer samples, the errors do not average out enough, and rounding the rows takes as long as it saves.
const FEWEST_SAMPLES: usize = 192;

/// No row's squared norm may be over this many times the mean.
const MOST_NORM_RATIO: f64 = 16.0;

/// The entries' relative error may be this much for each distinct row. Among n rows, an error of ε moves a score by
/// about 2ε/n, which is then an eighth of f32's tolerance.
const ERROR_PER_ROW: f64 = 6e-7;

/// The relative error may never exceed this. An error of ε also lowers a score by about ε².
const MOST_ERROR: f64 = 1e-3;

/// Whether a layer of this size may gain from integers.
pub fn suit_size(samples: usize, features: usize) -> bool {
    samples >= FEWEST_SAMPLES && features >= FEWEST_FEATURES
}

/// Whether integers suit the values of a layer's products. `squares` has the squared distances between `row_count`
/// sampled rows, after the survey's scale and in the order of [`lower_pairs`].
pub fn suit_values(survey: &Survey, squares: &[f64], row_count: usize) -> bool {
    suit_size(survey.squared_norms.len(), survey.shift.len())
        && has_no_outlier_or_close_pair(survey, squares)
        && is_precise_enough(survey, u_centred_spread(squares, row_count))
}

/// Like [`suit_values`], for the order of the distances. `ascending` has the same squares, sorted.
pub fn suit_order(survey: &Survey, ascending: &[f64], row_count: usize) -> bool {
    /// The interquartile range of a normal distribution, in standard deviations.
    const NORMAL_QUARTILE_RANGE: f64 = 1.35;
    /// Squares that differ by less than this share are tied, but for rounding.
    const TIE: f64 = 1e-13;

    if row_count < FEWEST_ROWS_FOR_RANKS || !suit_size(survey.squared_norms.len(), survey.shift.len()) {
        return false;
    }
    let has_tie = ascending
        .windows(2)
        .any(|pair| pair[1] - pair[0] <= TIE * pair[1]);
    // Ranks are lost where the distances lie densely, and the quartiles show that whatever the tails are.
    let quarter = ascending.len() / 4;
    let spread = (ascending[3 * quarter] - ascending[quarter]) / NORMAL_QUARTILE_RANGE;
    !has_tie && has_no_outlier_or_close_pair(survey, ascending) && is_precise_enough(survey, spread)
}

/// Whether integers keep every entry of a layer's matrices about as well as f16 does. They do unless some columns dwarf the
/// others, whose digits f16 would keep.
pub fn rival_f16(survey: &Survey) -> bool {
    const MOST_PEAK_RATIO: f64 = 30.0;

    let least_peak = survey.peak() / MOST_PEAK_RATIO;
    let dwarfed_columns = survey
        .peaks
        .iter()
        .filter(|&&peak| 0.0 < peak && peak < least_peak);
    survey.peaks.len() >= FEWEST_FEATURES && 2 * dwarfed_columns.count() < survey.peaks.len()
}

fn has_no_outlier_or_close_pair(survey: &Survey, squares: &[f64]) -> bool {
    let norms = &survey.squared_norms;
    let mean_norm = norms.iter().sum::<f64>() / norms.len() as f64;
    let least_square = CLOSE_SHARE * 2.0 * mean_norm;
    norms.iter().all(|&norm| norm <= MOST_NORM_RATIO * mean_norm)
        && squares.iter().all(|&square| square > least_square)
}

/// Whether the error of a squared distance is small beside this `spread` of the squared distances.
fn is_precise_enough(survey: &Survey, spread: f64) -> bool {
    let samples = survey.squared_norms.len() as f64;
    let mean_squared_run_lengths = survey
        .column_sums_of_squares
        .chunks(RUN_FEATURES)
        .map(|run| run.iter().sum::<f64>() / samples);
    // The runs' errors are independent, and a squared distance has twice the error of a product.
    let error = 2.0
        * RUN_ERROR
        * mean_squared_run_lengths
            .map(|length| length * length)
            .sum::<f64>()
            .sqrt();

    let distinct_rows = samples - survey.duplicate_rows() as f64;
    error <= spread * (ERROR_PER_ROW * distinct_rows).min(MOST_ERROR)
}

/// The standard deviation of the squares, once each row's own contribution to its distances is taken out. No measure
/// centres its entries more than that.
fn u_centred_spread(squares: &[f64], row_count: usize) -> f64 {
    let mut row_sums = vec![0.0; row_count];
    for ((i, j), square) in lower_pairs(row_count).zip(squares) {
        row_sums[i] += square;
        row_sums[j] += square;
    }
    let m = row_count as f64;
    let grand_term = row_sums.iter().sum::<f64>() / ((m - 1.0) * (m - 2.0));
    let centred = |((i, j), square): ((usize, usize), &f64)| {
        square - (row_sums[i] + row_sums[j]) / (m - 2.0) + grand_term
    };
    let sum_of_squares: f64 = lower_pairs(row_count)
        .zip(squares)
        .map(|pair| centred(pair).powi(2))
        .sum();
    (sum_of_squares / squares.len() as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orthogonal_rows_of_any_lengths_have_no_spread() {
        let squares = Vec::from_iter(lower_pairs(6).map(|(i, j)| (i * i + j * j) as f64));
        assert!(u_centred_spread(&squares, 6) < 1e-13);
        let on_a_line = Vec::from_iter(lower_pairs(6).map(|(i, j)| (i - j).pow(2) as f64));
        assert!(u_centred_spread(&on_a_line, 6) > 1.0);
    }
}
