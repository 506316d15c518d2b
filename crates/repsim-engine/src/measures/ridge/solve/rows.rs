//! Loops over the rows of a matrix, and sums along them.

use rayon::prelude::*;

/// A sum is split into this many partial sums, so that it vectorises. Its bits do not depend on the instructions.
const LANES: usize = 8;

/// Fewer values than this are not worth handing to another thread.
const VALUES_PER_TASK: usize = 1 << 15;

/// The rows of a row-major matrix with at least one column, in parallel if there are enough values.
pub fn par_rows<T: Send>(matrix: &mut [T], columns: usize) -> impl IndexedParallelIterator<Item = &mut [T]> {
    matrix
        .par_chunks_mut(columns)
        .with_min_len(VALUES_PER_TASK.div_ceil(columns))
}

/// Σ term(aᵢ, bᵢ), for slices of one length.
#[inline(always)]
pub fn sum_of_pairs(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (a_chunks, a_rest) = a.as_chunks::<LANES>();
    let (b_chunks, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a_chunk, b_chunk) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            sums[lane] += term(a_chunk[lane], b_chunk[lane]);
        }
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    sums.iter().sum::<f64>() + rest
}

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_of_pairs(a, b, |a, b| a * b)
}

/// Subtracts the values' mean from them, and returns it.
#[inline(always)]
pub fn centre(values: &mut [f64]) -> f64 {
    let mean = sum_of_pairs(values, values, |value, _| value) / values.len() as f64;
    for value in values {
        *value -= mean;
    }
    mean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_has_every_term_whatever_its_length() {
        for len in 0..20 {
            let values = Vec::from_iter((1..=len).map(f64::from));
            assert_eq!(
                dot(&values, &values),
                f64::from(len * (len + 1) * (2 * len + 1) / 6)
            );
        }
    }
}
