//! The axes of an array of RDMs, as its shape suggests them.

use std::collections::HashSet;

use repsim_core::Source;

use crate::array::{Array, samples_of};
use crate::manifest::Axis;

fn wrong_size(shape: &[usize]) -> String {
    let advice = match *shape {
        [pairs] | [pairs, 1] | [1, pairs] if pairs > 1 => {
            let n = (8 * pairs + 1).isqrt().div_ceil(2);
            format!(
                ": {n} samples have {}, and {} have {}",
                n * (n - 1) / 2,
                n + 1,
                (n + 1) * n / 2
            )
        }
        _ => "; a table of labelled pairs must be pivoted".into(),
    };
    format!("its shape is {shape:?}, and an RDM is n × n, or a list of n(n − 1)/2 distances{advice}")
}

/// Whether the first two columns, or the last two, number the samples of each pair.
fn lists_pairs(array: &Array) -> bool {
    let rows = array.samples();
    let most = samples_of(rows).unwrap_or(0) as f64;
    let column = |at: usize| array.along(1, at).read_f64(0..rows).unwrap_or_default();
    let is_number = |value: f64| value.fract() == 0.0 && (0.0..=most).contains(&value);
    let number_pairs = |at: usize| {
        let mut pairs = HashSet::new();
        let is_new = |(i, j): (f64, f64)| {
            is_number(i) && is_number(j) && i != j && pairs.insert((i.min(j) as u64, i.max(j) as u64))
        };
        column(at).into_iter().zip(column(at + 1)).all(is_new)
    };
    array.features() > 2 && (number_pairs(0) || number_pairs(array.features() - 2))
}

/// Those that stack the RDMs are layers. A single column of distances has just one axis.
pub fn axes(array: &Array) -> Result<Vec<Axis>, String> {
    const SQUARE: &[Axis] = &[Axis::Sample, Axis::Sample];
    const CONDENSED: &[Axis] = &[Axis::Pair];
    let shape = array.shape();
    let is_list = |len: usize| samples_of(len).is_some();
    let stack = |inner: &[Axis]| vec![Axis::Layer; shape.len() - inner.len()];
    let stacked_before = |inner: &[Axis]| [&stack(inner), inner].concat();
    let stacked_after = |inner: &[Axis]| [inner, &stack(inner)].concat();
    Ok(match *shape {
        _ if shape.contains(&0) => return Err(wrong_size(shape)),
        [rows, columns] if rows == columns && rows > 1 => SQUARE.to_vec(),
        [pairs] | [pairs, 1] if is_list(pairs) => CONDENSED.to_vec(),
        [count, pairs] if is_list(pairs) && (count < pairs || pairs > 3 && !is_list(count)) => {
            stacked_before(CONDENSED)
        }
        [pairs, count] if is_list(pairs) && count < pairs && !lists_pairs(array) => stacked_after(CONDENSED),
        [_, .., rows, columns] if rows == columns && rows > 1 => stacked_before(SQUARE),
        [first, second, .., pairs] if is_list(pairs) && (first != second || pairs > first * second) => {
            stacked_before(CONDENSED)
        }
        [rows, columns, _, ..] if rows == columns && rows > 1 => stacked_after(SQUARE),
        _ => return Err(wrong_size(shape)),
    })
}
