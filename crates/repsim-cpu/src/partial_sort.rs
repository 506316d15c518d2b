//! Finds the few least values of many columns at once, without a branch.

use crate::real::{Real, greater, lesser};

/// This many columns are sorted together, which keeps them in cache from one pass to the next.
const COLUMNS_AT_ONCE: usize = 128;

/// The `k`th least value of each column of a row-major matrix, where k = 1 is the minimum.
///
/// It makes k passes of an exchange sort, which leave the k least values of each column in the first k rows.
#[inline(always)]
pub fn kth_least_of_columns<T: Real>(matrix: &mut [T], width: usize, k: usize) -> Vec<T> {
    for start in (0..width).step_by(COLUMNS_AT_ONCE) {
        let columns = start..width.min(start + COLUMNS_AT_ONCE);
        for pass in 0..k {
            let (top_row, later_rows) = matrix[pass * width..].split_at_mut(width);
            for later_row in later_rows.chunks_exact_mut(width) {
                compare_and_swap(&mut top_row[columns.clone()], &mut later_row[columns.clone()]);
            }
        }
    }
    matrix[(k - 1) * width..][..width].to_vec()
}

/// Leaves the lesser value of each column in `lows`, and the greater in `highs`.
#[inline(always)]
fn compare_and_swap<T: Real>(lows: &mut [T], highs: &mut [T]) {
    for (low, high) in lows.iter_mut().zip(highs) {
        let min = lesser(*high, *low);
        let max = greater(*low, *high);
        *low = min;
        *high = max;
    }
}
