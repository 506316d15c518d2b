//! How much of the order of a layer's distances is lost to rounding. The distances between some
//! [sampled rows](super::sampled_rows) are computed twice: in f64, and as a device would.

use half::f16;
use repsim_core::backend::keys::{UNIT, key_f32, key_f64};
use repsim_core::{Precision, Survey, largest_magnitude};

use super::midranks::midranks;
use super::promotion::{CLOSE_SHARE, rounding};
use super::sampled_rows::{map_pairs, squared_distance};
use super::sums::{dot, sum_of};
use super::triangle::{lower_index, lower_pairs};

/// What rounding does to the distances between some rows.
pub struct Losses {
    /// 1 − ρ, for Spearman's ρ between the rounded and the exact distances.
    pub of_ranks: f64,
    /// The mean relative error of each row's least distance.
    pub of_nearest: f64,
}

impl Losses {
    /// A bound on the losses from this many [far rows](super::promotion::far_rows): outliers whose distances to each
    /// other may come in any order. The bound is needed since the sampled rows may include none of them.
    pub fn of_far_rows(far_count: usize, samples: usize) -> Self {
        let share = far_count as f64 / samples as f64;
        Self {
            of_ranks: (4.0 * share).powi(3),
            // A row needs two others near it before their order matters.
            of_nearest: if far_count > 2 { share } else { 0.0 },
        }
    }

    /// A bound on what [`Self::of_sampled_rows`] would find at f32 for a layer that is not keyed, which takes far less
    /// time. `ascending` has the exact squared distances, sorted.
    pub fn bound_at_f32(ascending: &[f64], survey: &Survey) -> Self {
        /// A square is off by at most this many half-units in the last place of the largest squared norm: 8 from
        /// rounding the rows, and 10 from the arithmetic.
        const MOST_ROUNDINGS: f64 = 18.0;

        let largest_norm = largest_magnitude(&survey.squared_norms);
        let error = MOST_ROUNDINGS * f64::from(f32::EPSILON / 2.0) * largest_norm;
        // Only values that are chained by small gaps can change places. Reversing l of them makes 6Σd² = 2(l³ − l).
        let chain_lengths = ascending
            .chunk_by(|a, b| b - a <= 2.0 * error)
            .map(|chain| chain.len() as f64);
        let worst_sum: f64 = chain_lengths.map(|length| 2.0 * (length.powi(3) - length)).sum();
        Self {
            of_ranks: worst_sum / (ascending.len().max(1) as f64).powi(3),
            of_nearest: ascending.first().map_or(0.0, |least| error / least),
        }
    }

    /// The losses that rounding causes among the sampled `rows`, which are normalised already.
    pub fn of_sampled_rows(
        rows: Vec<Vec<f64>>,
        exact: &Distances,
        is_keyed: bool,
        survey: &Survey,
        precision: Precision,
    ) -> Self {
        let row_count = rows.len();
        let rounded = Distances::rounded(rows, is_keyed, survey, precision);
        // In any layer, rounding may swap two distances by chance, so one swap is forgiven. It moves two ranks by 1,
        // which makes 6Σd² = 12 in `rank_loss`.
        let pair_count = exact.keys.len().max(1) as f64;
        let loss_of_one_swap = 12.0 / pair_count.powi(3);
        Self {
            of_ranks: rank_loss(&exact.keys, &rounded.keys) - loss_of_one_swap,
            of_nearest: nearest_error(row_count, &exact.squares, &rounded.squares, precision),
        }
    }
}

/// The distances between some rows, in the order of [`lower_pairs`] and scaled as the device scales the rows.
#[derive(Default)]
pub struct Distances {
    pub squares: Vec<f64>,
    /// The values that the distances are sorted by: their keys if the layer is [keyed](super::order::Order::is_keyed),
    /// and otherwise their squares.
    keys: Vec<f64>,
}

impl Distances {
    pub fn exact(rows: &[Vec<f64>], is_keyed: bool, survey: &Survey) -> Self {
        let scale = if is_keyed { UNIT } else { survey.scale };
        let squares = map_pairs(
            rows,
            #[inline(always)]
            |u, v| squared_distance(u, v, scale),
        );
        let keys = if is_keyed {
            let key = |(product, &square)| key_f64(UNIT * UNIT * product, square);
            products(rows).into_iter().zip(&squares).map(key).collect()
        } else {
            squares.clone()
        };
        Self { squares, keys }
    }

    /// As a device would compute them.
    fn rounded(mut rows: Vec<Vec<f64>>, is_keyed: bool, survey: &Survey, precision: Precision) -> Self {
        for row in &mut rows {
            round_to_operand(row, is_keyed, survey, precision);
        }
        let squared_norms: Vec<f32> = rows.iter().map(|row| dot(row, row) as f32).collect();

        let mut distances = Self::default();
        for ((i, j), product) in lower_pairs(rows.len()).zip(products(&rows)) {
            let product = product as f32;
            let sum_of_squared_norms = squared_norms[i] + squared_norms[j];
            let from_product = sum_of_squared_norms - 2.0 * product;
            // Like a device, recompute from differences where cancellation has spoiled the square.
            let square = if from_product >= CLOSE_SHARE as f32 * sum_of_squared_norms {
                from_product
            } else {
                squared_distance(&rows[i], &rows[j], 1.0) as f32
            };
            let key = if is_keyed {
                key_f32(product, square)
            } else {
                square
            };
            distances.squares.push(square.into());
            distances.keys.push(key.into());
        }
        distances
    }
}

fn products(rows: &[Vec<f64>]) -> Vec<f64> {
    map_pairs(rows, dot)
}

/// Shifts, scales and rounds a normalised row, as a device does before it multiplies.
fn round_to_operand(row: &mut [f64], is_keyed: bool, survey: &Survey, precision: Precision) {
    for (x, shift) in row.iter_mut().zip(&survey.shift) {
        let scaled = if is_keyed {
            *x * UNIT
        } else {
            (*x - shift) * survey.scale
        };
        let single = scaled as f32;
        *x = if precision == Precision::F16 {
            f16::from_f32(single).into()
        } else {
            single.into()
        };
    }
}

/// 1 − ρ, for Spearman's ρ between some values and their rounded forms, which is 6Σd²/m³ for m
/// differences d in rank. Values that f64 itself can hardly tell apart may come in any order.
fn rank_loss(exact: &[f64], rounded: &[f64]) -> f64 {
    /// This many last bits of an exact value are rounded away.
    const DOUBTFUL_BITS: u32 = 8;

    let count = exact.len();
    // An exact value without its doubtful bits. No value is negative, so these integers sort as the values do.
    let coarse =
        |index: usize| exact[index].to_bits().saturating_add(1 << (DOUBTFUL_BITS - 1)) >> DOUBTFUL_BITS;

    // The right order is that of the coarse values. Where those tie, the rounded values decide, so that their order
    // counts as right. The dense ranks 0, 1, 2, … put both criteria in one number, which `midranks` can take.
    let mut ascending: Vec<usize> = (0..count).collect();
    ascending.sort_by(|&a, &b| coarse(a).cmp(&coarse(b)).then(rounded[a].total_cmp(&rounded[b])));
    let mut dense_ranks = vec![0.0; count];
    for (&lower, &higher) in ascending.iter().zip(ascending.iter().skip(1)) {
        let is_tie = coarse(lower) == coarse(higher) && rounded[lower] == rounded[higher];
        dense_ranks[higher] = dense_ranks[lower] + if is_tie { 0.0 } else { 1.0 };
    }
    let mut exact_ranks = vec![0.0; count];
    midranks(&dense_ranks, ascending.iter().copied(), &mut exact_ranks);

    ascending.sort_by(|&a, &b| rounded[a].total_cmp(&rounded[b]));
    let mut rounded_ranks = vec![0.0; count];
    midranks(rounded, ascending.into_iter(), &mut rounded_ranks);

    6.0 * sum_of(&exact_ranks, &rounded_ranks, |a, b| (a - b) * (a - b)) / (count.max(1) as f64).powi(3)
}

/// The relative error in each row's least squared distance, as a mean over the rows. `exact` and `rounded` have the
/// squared distances of the [`lower_pairs`].
///
/// A row may be so close to its nearest that rounding would make the two tie, as neighbours of any third row. Its
/// error then counts as 1.
fn nearest_error(row_count: usize, exact: &[f64], rounded: &[f64], precision: Precision) -> f64 {
    /// Rows tie if they are closer than this many rounding errors of a typical distance.
    const TIE_IN_ROUNDING_ERRORS: f64 = 10.0;

    let mean_square = exact.iter().sum::<f64>() / exact.len() as f64;
    let tie_threshold = (TIE_IN_ROUNDING_ERRORS * rounding(precision)).powi(2) * mean_square;

    let mut total_error = 0.0;
    for row in 0..row_count {
        let nearest = (0..row_count)
            .filter(|&other| other != row)
            .map(|other| lower_index(row, other))
            .filter(|&pair| exact[pair] > 0.0)
            .min_by(|&a, &b| exact[a].total_cmp(&exact[b]));
        total_error += match nearest {
            None => 0.0,
            Some(pair) if exact[pair] < tie_threshold => 1.0,
            Some(pair) => (rounded[pair] / exact[pair] - 1.0).abs(),
        };
    }
    total_error / row_count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_swap_among_m_values_loses_12_over_m_cubed() {
        let exact = [1.0, 2.0, 3.0, 4.0];
        assert_eq!(rank_loss(&exact, &exact), 0.0);
        assert_eq!(rank_loss(&exact, &[1.0, 3.0, 2.0, 4.0]), 12.0 / 64.0);
    }

    #[test]
    fn values_that_f64_hardly_tells_apart_may_swap() {
        assert_eq!(rank_loss(&[1.0, 1.0 + f64::EPSILON], &[2.0, 1.0]), 0.0);
    }

    #[test]
    fn only_each_rows_least_distance_counts() {
        // The pair (1, 0) is the nearest of rows 0 and 1, and (2, 0) is that of row 2.
        let error = nearest_error(3, &[1.0, 4.0, 9.0], &[1.5, 4.0, 20.0], Precision::F32);
        assert_eq!(error, 1.0 / 3.0);
    }
}
