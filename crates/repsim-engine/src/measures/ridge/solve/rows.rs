//! Loops over the rows of a matrix.

use rayon::prelude::*;

use crate::prepare::sums::sum_of;

/// Fewer values than this are not worth handing to another thread.
const VALUES_PER_TASK: usize = 1 << 15;

/// The rows of a row-major matrix with at least one column, in parallel if there are enough values.
pub fn par_rows<T: Send>(matrix: &mut [T], columns: usize) -> impl IndexedParallelIterator<Item = &mut [T]> {
    matrix
        .par_chunks_mut(columns)
        .with_min_len(VALUES_PER_TASK.div_ceil(columns))
}

/// Subtracts the values' mean from them, and returns it.
#[inline(always)]
pub fn centre(values: &mut [f64]) -> f64 {
    let mean = sum_of(values, values, |value, _| value) / values.len() as f64;
    for value in values {
        *value -= mean;
    }
    mean
}
