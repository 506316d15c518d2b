//! Finds the kth least value of many columns at once, without a branch.

use crate::real::{Real, greater, lesser};
use crate::simd::LANES;

/// This many columns are sorted together, which keeps them in cache from one step to the next.
const COLUMNS_AT_ONCE: usize = 128;

/// The most rows that can be sorted.
const MOST_ROWS: usize = 32;

/// Batcher's odd–even merge sort, as the pairs of rows that it compares in turn. The first row of a pair is the upper.
const NETWORK: [[u8; 2]; 191] = {
    let mut pairs = [[0; 2]; 191];
    let mut count = 0;
    // Sorted runs of `run` rows are merged, by comparing rows that are `gap` apart.
    let mut run = 1;
    while run < MOST_ROWS {
        let mut gap = run;
        while gap > 0 {
            let mut row = 0;
            while row + gap < MOST_ROWS {
                let is_within_merge = row / (2 * run) == (row + gap) / (2 * run);
                let is_upper = (row / gap % 2 == 0) == (gap == run);
                if is_within_merge && is_upper {
                    pairs[count] = [row as u8, (row + gap) as u8];
                    count += 1;
                }
                row += 1;
            }
            gap /= 2;
        }
        run *= 2;
    }
    pairs
};

/// The `k`th least value of each column of a row-major matrix with up to 32 rows, where k = 1 is the minimum. It sorts the
/// columns.
#[inline(always)]
pub fn kth_least_of_columns<T: Real>(matrix: &mut [T], width: usize, k: usize) -> Vec<T> {
    let rows = matrix.len() / width;
    assert!(rows <= MOST_ROWS);
    for start in (0..width).step_by(COLUMNS_AT_ONCE) {
        let columns = start..width.min(start + COLUMNS_AT_ONCE);
        for [upper, lower] in NETWORK {
            // A missing row counts as infinite, and would stay where it is.
            if usize::from(lower) < rows {
                let (earlier_rows, lower_row) = matrix.split_at_mut(usize::from(lower) * width);
                let upper_row = &mut earlier_rows[usize::from(upper) * width..];
                compare_and_swap(&mut upper_row[columns.clone()], &mut lower_row[columns.clone()]);
            }
        }
    }
    matrix[(k - 1) * width..][..width].to_vec()
}

/// Leaves the lesser value of each column in `lows`, and the greater in `highs`.
#[inline(always)]
fn compare_and_swap<T: Real>(lows: &mut [T], highs: &mut [T]) {
    #[inline(always)]
    fn order<T: Real>(low: &mut T, high: &mut T) {
        let min = lesser(*high, *low);
        let max = greater(*low, *high);
        *low = min;
        *high = max;
    }

    // The rows may be too short for the compiler's own vector loop.
    let (low_groups, last_lows) = lows.as_chunks_mut::<LANES>();
    let (high_groups, last_highs) = highs.as_chunks_mut::<LANES>();
    for (low_group, high_group) in low_groups.iter_mut().zip(high_groups) {
        let mut lows = *low_group;
        let mut highs = *high_group;
        for lane in 0..LANES {
            order(&mut lows[lane], &mut highs[lane]);
        }
        *low_group = lows;
        *high_group = highs;
    }
    for (low, high) in last_lows.iter_mut().zip(last_highs) {
        order(low, high);
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::probe_weight;

    use super::*;

    #[test]
    fn every_column_is_sorted_whatever_the_number_of_rows() {
        const WIDTH: usize = 301;

        for rows in 1..=MOST_ROWS {
            let mut matrix = Vec::from_iter((0..rows * WIDTH).map(probe_weight));
            let column_of = |matrix: &[f64], column: usize| {
                Vec::from_iter(matrix[column..].iter().copied().step_by(WIDTH))
            };
            let mut expected = Vec::from_iter((0..WIDTH).map(|column| column_of(&matrix, column)));
            let kth = kth_least_of_columns(&mut matrix, WIDTH, rows.div_ceil(2));
            for (column, expected) in expected.iter_mut().enumerate() {
                expected.sort_by(f64::total_cmp);
                assert_eq!(column_of(&matrix, column), *expected);
                assert_eq!(kth[column], expected[(rows - 1) / 2]);
            }
        }
    }
}
