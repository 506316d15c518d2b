//! The axes of an RDM or a stack of RDMs, as its shape suggests them. An RDM of n samples is n × n, or is condensed to
//! one distance for each of the n(n − 1)/2 pairs.

use std::collections::HashSet;

use repsim_core::Source;

use crate::array::{Array, samples_of_pairs};
use crate::manifest::Axis;

const SQUARE: &[Axis] = &[Axis::Sample, Axis::Sample];
const CONDENSED: &[Axis] = &[Axis::Pair];

/// The axes of an array that is said to hold RDMs, or why it cannot. The axes that stack the RDMs are layers. A single
/// column of distances gets just one axis.
pub fn from_shape(array: &Array) -> Result<Vec<Axis>, String> {
    let shape = array.shape();
    if shape.contains(&0) {
        return Err(wrong_shape(shape));
    }

    let is_square = |rows: usize, columns: usize| rows == columns && rows > 1;
    let is_condensed = |len: usize| samples_of_pairs(len).is_some();
    // Given the axes of one RDM, the remaining axes of the shape are layers, which come before or after them.
    let stack_axes = |rdm_axes: &[Axis]| vec![Axis::Layer; shape.len() - rdm_axes.len()];
    let stack_first = |rdm_axes: &[Axis]| [&stack_axes(rdm_axes), rdm_axes].concat();
    let stack_last = |rdm_axes: &[Axis]| [rdm_axes, &stack_axes(rdm_axes)].concat();

    let axes = match *shape {
        [rows, columns] if is_square(rows, columns) => SQUARE.to_vec(),
        [pairs] | [pairs, 1] if is_condensed(pairs) => CONDENSED.to_vec(),
        // RDMs × pairs. The pairs are the longer axis, unless only the shorter has a length n(n − 1)/2. That exception
        // is not made for three columns, which may be the indices of two samples and their distance.
        [rdms, pairs] if is_condensed(pairs) && (rdms < pairs || (pairs > 3 && !is_condensed(rdms))) => {
            stack_first(CONDENSED)
        }
        [pairs, rdms] if is_condensed(pairs) && rdms < pairs && !is_table_of_pairs(array) => {
            stack_last(CONDENSED)
        }
        [_, .., rows, columns] if is_square(rows, columns) => stack_first(SQUARE),
        // Condensed RDMs along the last axis. But n × n × k is left to the next arm, as k square RDMs, unless k > n².
        [first, second, .., pairs] if is_condensed(pairs) && (first != second || pairs > first * second) => {
            stack_first(CONDENSED)
        }
        [rows, columns, _, ..] if is_square(rows, columns) => stack_last(SQUARE),
        _ => return Err(wrong_shape(shape)),
    };
    Ok(axes)
}

fn wrong_shape(shape: &[usize]) -> String {
    let advice = match *shape {
        [pairs] | [pairs, 1] | [1, pairs] if pairs > 1 => {
            // The largest n with n(n − 1)/2 ≤ pairs is ⌊(1 + √(8·pairs + 1))/2⌋.
            let n = (8 * pairs + 1).isqrt().div_ceil(2);
            let fewer_pairs = n * (n - 1) / 2;
            let more_pairs = (n + 1) * n / 2;
            format!(
                ": {n} samples have {fewer_pairs}, and {} have {more_pairs}",
                n + 1
            )
        }
        _ => "; a table of labelled pairs must be pivoted".into(),
    };
    format!("its shape is {shape:?}, and an RDM is n × n, or a list of n(n − 1)/2 distances{advice}")
}

/// Whether a matrix has a row for each pair, in which the first two columns or the last two number its samples.
fn is_table_of_pairs(array: &Array) -> bool {
    let columns = array.features();
    columns > 2 && (has_pair_indices(array, 0) || has_pair_indices(array, columns - 2))
}

/// Whether `first_column` and the next one hold the indices i ≠ j of two samples, with no pair twice.
fn has_pair_indices(array: &Array, first_column: usize) -> bool {
    let rows = array.samples();
    let samples = samples_of_pairs(rows).unwrap_or(0) as f64;
    let read_column = |column: usize| array.along(1, column).read_f64(0..rows).unwrap_or_default();
    // The indices may count from 0 or from 1.
    let is_index = |value: f64| value.fract() == 0.0 && (0.0..=samples).contains(&value);

    let mut seen_pairs = HashSet::new();
    for (i, j) in read_column(first_column)
        .into_iter()
        .zip(read_column(first_column + 1))
    {
        let is_pair = is_index(i) && is_index(j) && i != j;
        if !is_pair || !seen_pairs.insert((i.min(j) as u64, i.max(j) as u64)) {
            return false;
        }
    }
    true
}
