//! Columns and rows so much larger than the rest that K could not hold the rest in f64.
//!
//! Such columns are shrunk, by whole decades of variance, until the rest has its digits again. They stay so far above it
//! that each penalty either leaves them unpenalised or silences the rest, as before. So the grid loses only decades in
//! which the fit does not change.

use repsim_core::{Error, Layer, Measure, Result, Survey};
use repsim_io::LayerName;

use super::penalties::non_zero;
use crate::prepare::Rows;

/// A gap is where a column has this many decades more variance than all smaller columns together.
const LEAST_GAP: f64 = 3.0;

/// The decades that all gaps together are narrowed to.
const TOTAL_GAP: f64 = 7.0;

/// No gap is narrowed to fewer decades.
const NARROWEST_GAP: f64 = 2.0;

/// Rows may have this many times the mean squared length of a typical row, on average.
const MOST_ROW_RATIO: f64 = 1e9;

/// The factor for each column, given the columns' variances. It is `None` if no column is massive.
fn shrinkage(variances: &[f64]) -> Option<Vec<f64>> {
    let mut rising = Vec::from_iter((0..variances.len()).filter(|&column| variances[column] > 0.0));
    rising.sort_by(|&a, &b| variances[a].total_cmp(&variances[b]));
    // Gaps below the median column do no harm, since no penalty is small enough to see what lies under them.
    let (lower, upper) = rising.split_at(rising.len().div_ceil(2));
    let mut smaller: f64 = lower.iter().map(|&column| variances[column]).sum();
    let mut gaps = Vec::new();
    for &column in upper {
        gaps.push((variances[column] / smaller).log10());
        smaller += variances[column];
    }
    let gap_count = gaps.iter().filter(|&&gap| gap >= LEAST_GAP).count();
    let allowed = (TOTAL_GAP / gap_count as f64).max(NARROWEST_GAP);
    let mut factors = vec![1.0; variances.len()];
    let mut decades = 0.0;
    for (&column, gap) in upper.iter().zip(gaps) {
        decades += (gap - allowed).floor().max(0.0);
        factors[column] = 10f64.powf(-decades / 2.0);
    }
    (decades > 0.0).then_some(factors)
}

/// Each value of some rows as (x − shift) · `scales`.
fn each_scaled_row(
    layer: &Layer,
    survey: &Survey,
    scales: &[f64],
    mut visit: impl FnMut(&[f64]),
) -> Result<()> {
    let mut scaled = vec![0.0; scales.len()];
    layer.each_row(|row| {
        for (column, value) in row.iter().enumerate() {
            scaled[column] = (value - survey.shift[column]) * scales[column];
        }
        visit(&scaled)
    })
}

fn variances(layer: &Layer, survey: &Survey) -> Result<Vec<f64>> {
    let mut sums = vec![0.0; layer.features()];
    let mut squares = vec![0.0; layer.features()];
    each_scaled_row(layer, survey, &vec![survey.scale; layer.features()], |row| {
        for (column, value) in row.iter().enumerate() {
            sums[column] += value;
            squares[column] += value * value;
        }
    })?;
    let count = layer.samples() as f64;
    Ok(squares.iter().zip(sums).map(|(square, sum)| square - sum * sum / count).collect())
}

fn longest_row(norms: &[f64]) -> Option<usize> {
    (0..norms.len()).max_by(|&a, &b| norms[a].total_cmp(&norms[b]))
}

/// The longest row, if the rows' squared lengths are too unequal.
fn massive_row(norms: &[f64]) -> Option<usize> {
    let mut positive = Vec::from_iter(norms.iter().copied().filter(|&norm| norm > 0.0));
    let middle = positive.len().checked_sub(1)? / 2;
    let typical = *positive.select_nth_unstable_by(middle, f64::total_cmp).1;
    let mean = norms.iter().sum::<f64>() / norms.len() as f64;
    longest_row(norms).filter(|_| mean > MOST_ROW_RATIO * typical)
}

fn refusal(name: &LayerName, sample: usize) -> Error {
    Error::input(format!(
        "{}: sample {} of {name} is so much larger than a typical one that even f64 loses the others to rounding. If it \
         holds a fill value, remove that sample; or leave the layer out with ⟦layers⟧",
        Measure::Ridge,
        sample + 1,
    ))
}

/// Whether a layer has anything massive. If not, every fold takes the survey's scale.
pub fn is_present(survey: &Survey) -> bool {
    shrinkage(&survey.squares).is_some() || massive_row(&survey.norms).is_some()
}

/// What a fold makes of a layer that has massive values.
pub struct Balanced {
    /// For each column.
    pub scales: Vec<f64>,
    /// A training sample that is massive even so.
    massive_sample: Option<usize>,
}

impl Balanced {
    /// For a fold that trains on these rows. It fails if a column is massive in one row alone, since shrinking it would change
    /// the fit that leaves that row out.
    pub fn of(name: &LayerName, layer: &Layer, survey: &Survey, train: &Rows) -> Result<Self> {
        let training_rows = layer.select(train.clone());
        let factors = shrinkage(&variances(&training_rows, survey)?);
        let factor = |column: usize| factors.as_ref().map_or(1.0, |factors| factors[column]);
        let scales = Vec::from_iter((0..layer.features()).map(|column| factor(column) * survey.scale));
        let mut norms = Vec::new();
        each_scaled_row(&training_rows, survey, &scales, |row| norms.push(row.iter().map(|x| x * x).sum()))?;
        let lone_row = longest_row(&norms).filter(|&row| norms[row] > 0.999 * norms.iter().sum::<f64>());
        match lone_row.filter(|_| factors.is_some()) {
            Some(row) => Err(refusal(name, train[row])),
            None => Ok(Self { scales, massive_sample: massive_row(&norms).map(|row| train[row]) }),
        }
    }

    /// Fails if most of the fold's rising eigenvalues were lost beside a massive sample.
    pub fn check(&self, name: &LayerName, eigenvalues: &[f64]) -> Result<()> {
        let are_lost = 2 * non_zero(eigenvalues).len() < eigenvalues.len();
        self.massive_sample.filter(|_| are_lost).map_or(Ok(()), |sample| Err(refusal(name, sample)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wide_gaps_above_the_median_column_are_narrowed() {
        assert_eq!(shrinkage(&[1.0, 0.0, 1e7, 1.0]), None);
        assert_eq!(shrinkage(&[1.0, 1e-40, 1.0, 1.0]), None);
        let shrunk = |variances: &[f64]| {
            let factors = shrinkage(variances).unwrap();
            Vec::from_iter(variances.iter().zip(factors).map(|(x, factor)| (x * factor * factor).round()))
        };
        assert_eq!(shrunk(&[1.0, 4e20, 1.0, 1.0, 8e20]), [1.0, 4e7, 1.0, 1.0, 8e7]);
        assert_eq!(shrunk(&[1.0, 4e20, 1.0, 1.0, 8e10]), [1.0, 4e8, 1.0, 1.0, 8e4]);
    }
}
