//! Whether more of a layer's rows are equal than chance explains, as when stimuli were shown again. Chance explains
//! many equal rows if a layer has few columns with few distinct values each.

use std::collections::HashSet;

use repsim_core::{Layer, Result, draws, shuffled};
use xxhash_rust::xxh3::xxh3_64;

/// Repeats are many once they are more than one in this many rows.
const ROWS_PER_REPEAT: usize = 20;

/// This many random pairs of rows are compared, to estimate how often a column has the same value in two rows.
const COMPARED_PAIRS: usize = 1024;

/// The random rows come from two streams of a fixed seed, so every run gives the same verdict.
const SEED: u64 = 0;
const SCREENING_STREAM: u64 = 0;
const WALK_STREAM: u64 = 1;

/// For [`EqualRows::many_repeats`], where no rows are expected to be equal by chance.
pub const NONE_BY_CHANCE: f64 = 0.0;

/// Counts the rows that equal an earlier row. Rows of zeros do not count, since any sparse layer has them.
#[derive(Default)]
pub struct EqualRows {
    hashes: HashSet<u64>,
    rows: usize,
    repeats: usize,
}

impl EqualRows {
    fn of(layer: &Layer) -> Result<Self> {
        let mut rows = Self::default();
        layer.each_row(|row| rows.add(row))?;
        Ok(rows)
    }

    pub fn add(&mut self, row: &[f64]) {
        self.rows += 1;
        let has_values = row.iter().any(|value| value.abs() > 0.0);
        if has_values && !self.hashes.insert(xxh3_64(bytemuck::cast_slice(row))) {
            self.repeats += 1;
        }
    }

    /// The number of repeats, if they are many and far exceed `by_chance`, the expected number of pairs of equal rows.
    pub fn many_repeats(&self, by_chance: f64) -> Option<usize> {
        const FEWEST_REPEATS: f64 = 4.0;
        const TIMES_CHANCE: f64 = 5.0;

        let are_many = ROWS_PER_REPEAT * self.repeats > self.rows;
        let exceed_chance = self.repeats as f64 >= FEWEST_REPEATS + TIMES_CHANCE * by_chance;
        (are_many && exceed_chance).then_some(self.repeats)
    }
}

/// The number of random rows that are searched first. All rows are searched only if those hold a repeat.
///
/// Of n rows, 12√n hold a share of about 144/n of all pairs. Many repeats make over n/20 pairs of equal rows, so at
/// least seven of those are expected among the screened rows.
pub fn screened_rows(samples: usize) -> usize {
    samples.min(12 * (samples.isqrt() + 1))
}

/// The number of rows that repeat an earlier one, if they are many.
pub fn of_activations(layer: &Layer) -> Result<Option<usize>> {
    let samples = layer.samples();
    let mut screened = shuffled(SEED, SCREENING_STREAM, samples);
    screened.truncate(screened_rows(samples));
    screened.sort_unstable();
    if EqualRows::of(&layer.select(screened.into()))?.repeats == 0 {
        return Ok(None);
    }
    let equal_rows = EqualRows::of(layer)?;
    // If the repeats are few even where chance explains none, there is no need to estimate that chance.
    if equal_rows.many_repeats(NONE_BY_CHANCE).is_none() {
        return Ok(None);
    }
    let pairs = (samples * (samples - 1) / 2) as f64;
    // Equal rows agree in every column. So this is a floor for each column's share, which is only an estimate.
    let least_share = equal_rows.repeats as f64 / pairs;
    let chance_of_equal_pair: f64 = column_agreements(layer)?
        .into_iter()
        .map(|share| share.max(least_share))
        .product();
    Ok(equal_rows.many_repeats(pairs * chance_of_equal_pair))
}

/// For each column, the share of pairs of rows that have the same value in it. The product of the shares is the chance
/// that two rows are equal, if the columns are independent. It is high for labels, counts and narrow binary codes.
fn column_agreements(layer: &Layer) -> Result<Vec<f64>> {
    let samples = layer.samples();
    let mut draw = draws(SEED, WALK_STREAM);
    // A random walk that never stays on a row, so each step is a pair of different rows.
    let walk = std::iter::successors(Some(0), |row| Some((row + 1 + draw(samples - 1)) % samples));
    let mut shares = vec![0.0; layer.features()];
    let mut previous = Vec::new();
    layer
        .select(walk.take(COMPARED_PAIRS + 1).collect())
        .each_row(|row| {
            for ((share, value), before) in shares.iter_mut().zip(row).zip(&previous) {
                *share += f64::from(value == before) / COMPARED_PAIRS as f64;
            }
            row.clone_into(&mut previous);
        })?;
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;
    use repsim_core::probe_weight;

    use super::*;

    fn repeats(shape: (usize, usize), value: impl Fn(usize, usize) -> f64) -> Option<usize> {
        of_activations(&Layer::new(Array2::from_shape_fn(shape, |(row, column)| {
            value(row, column)
        })))
        .unwrap()
    }

    fn random(row: usize, column: usize) -> f64 {
        probe_weight(1000 * row + column)
    }

    #[test]
    fn stimuli_that_are_shown_again_are_counted() {
        assert_eq!(
            repeats((20_000, 4), |row, column| random(row % 10_000, column)),
            Some(10_000)
        );
        assert_eq!(
            repeats((90, 100), |row, column| random(row % 30, column).round()),
            Some(60)
        );
        assert_eq!(repeats((200, 4), |row, column| random(row % 195, column)), None);
    }

    #[test]
    fn rows_that_are_equal_by_nature_are_not() {
        assert_eq!(repeats((500, 6), |row, column| random(row, column).round()), None);
        assert_eq!(
            repeats((500, 3), |row, column| (random(row, column) - 0.8).max(0.0)),
            None
        );
        assert_eq!(
            repeats((500, 10), |row, column| f64::from(row % 10 == column)),
            None
        );
        assert_eq!(
            repeats((500, 1), |row, column| (500.0 * random(row, column)).round()),
            None
        );
        assert_eq!(repeats((500, 40), |_, column| random(0, column)), None);
    }
}
