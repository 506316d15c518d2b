//! Which layers keep their tolerance if their rows are multiplied [as 16-bit integers](repsim_core::backend::integers).
//!
//! Integers round a row by about 1e-4 of its length. That is harmless where the errors of many different rows average
//! out, and are small beside the differences between pairs. It is not for outlying rows, few or close rows, tight clusters,
//! nearly equal distances, ties, or a mean far from the medians. Such a layer keeps its floats.

use repsim_core::Survey;
use repsim_core::backend::integers::{FEWEST_FEATURES, RUN_ERROR, RUN_FEATURES, RUN_LENGTH};
use repsim_devices::host;

use super::promotion::CLOSE_SHARE;
use super::sums::{dot, sum_of};
use super::triangle::lower_pairs;

/// The rows that are sampled to judge a layer whose distances are not sorted.
pub const SAMPLED_ROWS: usize = 16;

/// Fewer rows than this cannot show the ties and the tight clusters that would harm ranks.
const FEWEST_ROWS_FOR_RANKS: usize = 20;

/// With fewer samples, the errors do not average out enough, and rounding the rows takes as long as it saves.
const FEWEST_SAMPLES: usize = 192;

/// No row's squared norm may be over this many times the mean.
const MOST_SQUARED_NORM_RATIO: f64 = 16.0;

/// The entries' relative error may be this much for each distinct row. Among n rows, an error of ε moves a score by
/// about 2ε/n, which is then an eighth of f32's tolerance.
const ERROR_PER_ROW: f64 = 6e-7;

/// The relative error may never exceed this. An error of ε also lowers a score by about ε².
const MOST_ERROR: f64 = 1e-3;

/// The most that the errors which a row brings to all its distances may move a score, as a standard deviation. It is a
/// fifth of f32's tolerance.
const MOST_SCORE_ERROR_FROM_ROWS: f64 = 2e-6;

/// Whether a layer of this size may gain from integers.
pub fn is_large_enough(samples: usize, features: usize) -> bool {
    samples >= FEWEST_SAMPLES && features >= FEWEST_FEATURES
}

/// Whether integers suit the values of a layer's products. `rows` are sampled and normalised. `squares` has the squared
/// distances between them, after the survey's scale and in the order of [`lower_pairs`].
pub fn keeps_values(survey: &Survey, rows: &[Vec<f64>], squares: &[f64]) -> bool {
    is_large_enough(survey.squared_norms.len(), survey.shift.len())
        && has_no_outlier_or_close_pair(survey, squares)
        && has_no_tight_clusters(survey, squares)
        && has_few_near_repeats(survey)
        && is_precise_enough(survey, rows, u_centred_spread(squares, rows.len()))
}

/// Like [`keeps_values`], for the order of the distances. `ascending` has the same squares, sorted.
pub fn keeps_order(survey: &Survey, rows: &[Vec<f64>], ascending: &[f64]) -> bool {
    /// Squares that differ by less than this share are tied, but for rounding.
    const TIE: f64 = 1e-13;

    if rows.len() < FEWEST_ROWS_FOR_RANKS || !is_large_enough(survey.squared_norms.len(), survey.shift.len())
    {
        return false;
    }
    let has_tie = ascending
        .windows(2)
        .any(|pair| pair[1] - pair[0] <= TIE * pair[1]);
    !has_tie
        && has_no_outlier_or_close_pair(survey, ascending)
        && is_precise_enough(survey, rows, spread_by_density(ascending))
}

/// Whether integers keep every entry of a layer's matrices about as well as f16 does. They do unless some columns dwarf the
/// others, whose digits f16 would keep.
pub fn is_as_precise_as_f16(survey: &Survey) -> bool {
    const MOST_PEAK_RATIO: f64 = 30.0;

    let least_peak = survey.peak() / MOST_PEAK_RATIO;
    let dwarfed_columns = survey
        .peaks
        .iter()
        .filter(|&&peak| 0.0 < peak && peak < least_peak);
    survey.peaks.len() >= FEWEST_FEATURES && 2 * dwarfed_columns.count() < survey.peaks.len()
}

fn mean_squared_norm(survey: &Survey) -> f64 {
    survey.squared_norms.iter().sum::<f64>() / survey.squared_norms.len() as f64
}

fn has_no_outlier_or_close_pair(survey: &Survey, squares: &[f64]) -> bool {
    let mean_square = mean_squared_norm(survey);
    let least_square = CLOSE_SHARE * 2.0 * mean_square;
    (survey.squared_norms.iter()).all(|&square| square <= MOST_SQUARED_NORM_RATIO * mean_square)
        && squares.iter().all(|&square| square > least_square)
}

/// Among a few tight clusters, the median distance may lie within one. A Gaussian kernel then sees only the distances
/// within the clusters, which are small beside the rows' errors.
fn has_no_tight_clusters(survey: &Survey, squares: &[f64]) -> bool {
    /// Two rows are in one cluster if their square is below this share of two typical squared norms.
    const CLUSTER_SHARE: f64 = 0.1;

    let cluster_square = CLUSTER_SHARE * 2.0 * mean_squared_norm(survey);
    let pairs_in_clusters = squares.iter().filter(|&&square| square < cluster_square);
    3 * pairs_in_clusters.count() < squares.len()
}

/// Whether few rows nearly equal the row before them. The evenly sampled rows miss such rows if those are sorted by
/// their groups. Their errors do not average out, and their distances are mostly rounding.
fn has_few_near_repeats(survey: &Survey) -> bool {
    /// Two rows are near if their probes differ by less than this share of a typical norm. About 1 in 300 unrelated
    /// rows do.
    const NEAR_SHARE: f64 = 3e-3;
    const ROWS_PER_REPEAT: usize = 20;

    let near_gap = NEAR_SHARE * mean_squared_norm(survey).sqrt();
    let gaps = survey.probes.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let near_repeats = gaps.filter(|&gap| 0.0 < gap && gap < near_gap).count();
    ROWS_PER_REPEAT * near_repeats < survey.probes.len()
}

/// Whether the errors of the squared distances are small beside this `spread` of the squared distances.
fn is_precise_enough(survey: &Survey, rows: &[Vec<f64>], spread: f64) -> bool {
    let distinct_rows = (survey.squared_norms.len() - survey.duplicate_rows()) as f64;
    let most_pair_error = spread * (ERROR_PER_ROW * distinct_rows).min(MOST_ERROR);
    // An error of ε in all of each row's distances moves a correlation of distances by up to ε√(2/n).
    let most_row_error = spread * MOST_SCORE_ERROR_FROM_ROWS * (distinct_rows / 2.0).sqrt();
    pair_error(survey) <= most_pair_error && row_error(survey, rows) <= most_row_error
}

/// A bound on the standard deviation of the error in one squared distance.
fn pair_error(survey: &Survey) -> f64 {
    let samples = survey.squared_norms.len() as f64;
    let mean_squared_run_lengths = survey
        .column_sums_of_squares
        .chunks(RUN_FEATURES)
        .map(|run| run.iter().sum::<f64>() / samples);
    // The runs' errors are independent, and a squared distance has twice the error of a product.
    let sum_of_squares: f64 = mean_squared_run_lengths
        .map(|squared_length| squared_length.powi(2))
        .sum();
    2.0 * RUN_ERROR * sum_of_squares.sqrt()
}

/// The root mean square of the error that a row brings to all its squared distances alike. That is twice the product of
/// its rounding error with the mean row. It is large for skewed columns, whose medians are far from their means.
///
/// The sampled rows are really rounded, since equal values round alike and their errors then add up.
fn row_error(survey: &Survey, rows: &[Vec<f64>]) -> f64 {
    host::vectorised(
        #[inline(always)]
        || {
            let mut operand = vec![0.0; survey.shift.len()];
            let mut sum_of_squares = 0.0;
            for row in &rows[..SAMPLED_ROWS] {
                for ((scaled, value), shift) in operand.iter_mut().zip(row).zip(&survey.shift) {
                    *scaled = (value - shift) * survey.scale;
                }
                let mut error = 0.0;
                for (run, mean) in operand.chunks(RUN_FEATURES).zip(survey.mean.chunks(RUN_FEATURES)) {
                    error += 2.0 * rounding_error_along(run, mean);
                }
                sum_of_squares += error * error;
            }
            (sum_of_squares / SAMPLED_ROWS as f64).sqrt()
        },
    )
}

/// The product of `direction` with the error from rounding a run to integers.
#[inline(always)]
fn rounding_error_along(run: &[f64], direction: &[f64]) -> f64 {
    let squared_length = dot(run, run);
    if squared_length == 0.0 {
        return 0.0;
    }
    let peak = f64::from_bits(run.iter().map(|x| x.abs().to_bits()).max().unwrap_or(0));
    let factor = (f64::from(RUN_LENGTH) / squared_length.sqrt()).min(f64::from(i16::MAX) / peak);
    let error_times = |x: f64, other: f64| ((x * factor).round_ties_even() - x * factor) * other;

    // A back end fits the run's scale by least squares, which takes out the error along the run itself.
    let fitted_share = sum_of(run, run, error_times) / squared_length;
    (sum_of(run, direction, error_times) - fitted_share * dot(run, direction)) / factor
}

/// The standard deviation of a normal distribution that has the same mean squared density as these values. Ranks are lost
/// where the distances lie densely, as they do within clusters or near the points of a grid.
fn spread_by_density(ascending: &[f64]) -> f64 {
    /// A density is estimated from the width of this many consecutive gaps.
    const GAPS: usize = 4;
    /// The mean of (count · density · width)⁻² for such a width: 1/((`GAPS` − 1)(`GAPS` − 2)).
    const MEAN_INVERSE_SQUARE: f64 = 1.0 / 6.0;
    /// The root mean square of a standard normal density at its own draws: (2π√3)^(−1/2).
    const NORMAL_DENSITY: f64 = 0.303;

    let widths = ascending.windows(GAPS + 1).map(|values| values[GAPS] - values[0]);
    let count = widths.len() as f64;
    let mean_inverse_square = widths.map(|width| 1.0 / (width * width)).sum::<f64>() / count;
    let density = (mean_inverse_square / MEAN_INVERSE_SQUARE).sqrt() / count;
    NORMAL_DENSITY / density
}

/// The spread of the squares, once each row's own contribution to its distances is taken out. No measure centres its
/// entries more than that. It comes from a median, since one close pair weighs far more among the sampled rows than in
/// the layer.
fn u_centred_spread(squares: &[f64], row_count: usize) -> f64 {
    /// The median magnitude of a standard normal value.
    const NORMAL_MEDIAN: f64 = 0.6745;

    let mut row_sums = vec![0.0; row_count];
    for ((i, j), square) in lower_pairs(row_count).zip(squares) {
        row_sums[i] += square;
        row_sums[j] += square;
    }
    let m = row_count as f64;
    let grand_term = row_sums.iter().sum::<f64>() / ((m - 1.0) * (m - 2.0));
    let magnitude = |((i, j), square): ((usize, usize), &f64)| {
        (square - (row_sums[i] + row_sums[j]) / (m - 2.0) + grand_term).abs()
    };
    let mut magnitudes = Vec::from_iter(lower_pairs(row_count).zip(squares).map(magnitude));
    let (_, median, _) = magnitudes.select_nth_unstable_by(squares.len() / 2, f64::total_cmp);
    *median / NORMAL_MEDIAN
}

#[cfg(test)]
mod tests {
    use repsim_core::probe_weight;

    use super::*;

    #[test]
    fn values_near_a_grid_have_the_spread_of_their_jitter() {
        let spread_of = |value: fn(usize) -> f64| {
            let mut values = Vec::from_iter((0..780).map(value));
            values.sort_by(f64::total_cmp);
            spread_by_density(&values)
        };
        // A uniform density of 1 is that of a normal distribution whose standard deviation is 0.3.
        assert!((0.25..0.36).contains(&spread_of(probe_weight)));
        assert!(spread_of(|index| (index % 10) as f64 + 1e-4 * probe_weight(index)) < 1e-3);
    }

    #[test]
    fn orthogonal_rows_of_any_lengths_have_no_spread() {
        let squares = Vec::from_iter(lower_pairs(6).map(|(i, j)| (i * i + j * j) as f64));
        assert!(u_centred_spread(&squares, 6) < 1e-13);
        let on_a_line = Vec::from_iter(lower_pairs(6).map(|(i, j)| (i - j).pow(2) as f64));
        assert!(u_centred_spread(&on_a_line, 6) > 1.0);
    }
}
