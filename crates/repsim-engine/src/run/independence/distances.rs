//! The distances between a few hundred of a layer's rows, which are taken in windows of consecutive ones.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::{Layer, Result, probe_weight, scale_for};
use repsim_devices::host::vectorised;

const WINDOWS: usize = 16;
const WINDOW_ROWS: usize = 16;

/// A layer of up to this many rows has all of its rows sampled.
pub const MOST_ROWS: usize = WINDOWS * WINDOW_ROWS;

/// A row with more columns than this is replaced by its [`sketch`] of this width.
const SKETCH_WIDTH: usize = 32;

/// The distances between a layer's sampled rows.
pub struct Distances {
    /// The sampled rows, ascending.
    pub rows: Vec<usize>,
    /// The upper triangle of their distances, which are squared for activations. A missing one is not finite.
    pub upper: Array2<f64>,
}

/// Evenly spread runs of consecutive rows. With up to `MOST_ROWS` samples, the runs cover every row.
fn windows(samples: usize) -> impl Iterator<Item = Range<usize>> {
    let start = move |window: usize| window * samples / WINDOWS;
    (0..WINDOWS).map(move |window| start(window)..start(window + 1).min(start(window) + WINDOW_ROWS))
}

/// The work of [`Distances::of_activations`], counted in values that are read.
pub fn cost(samples: usize, width: usize) -> usize {
    let rows = samples.min(MOST_ROWS);
    let reading = rows * width;
    // A rough cost of finding and sorting the distances between the sketches.
    let comparing = rows * rows * (width.min(SKETCH_WIDTH) + 16) / 8;
    reading + comparing
}

/// A random projection of a row, by a count sketch: column c is added to sum c mod [`SKETCH_WIDTH`], with a sign that
/// follows no pattern. That keeps squared distances on average.
fn sketch(row: &[f64], signs: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; row.len().min(SKETCH_WIDTH)];
    for (values, signs) in row.chunks(SKETCH_WIDTH).zip(signs.chunks(SKETCH_WIDTH)) {
        for ((sum, value), sign) in sums.iter_mut().zip(values).zip(signs) {
            *sum += value * sign;
        }
    }
    sums
}

/// The upper triangle of the squared distances between some sketches.
fn squared_distances(sketches: &[Vec<f64>]) -> Array2<f64> {
    let count = sketches.len();
    let width = sketches.first().map_or(0, Vec::len);
    // With the sketches stored by column, the distances from one to the later ones vectorise.
    let column_of = |column: usize| Vec::from_iter(sketches.iter().map(|sketch| sketch[column]));
    let columns = Vec::from_iter((0..width).map(column_of));

    let mut upper = Array2::zeros((count, count));
    for (i, row) in upper.rows_mut().into_iter().enumerate() {
        let to_later = &mut row.into_slice().unwrap_or_default()[i + 1..];
        vectorised(
            #[inline(always)]
            || {
                for column in &columns {
                    let value = column[i];
                    for (sum, later) in to_later.iter_mut().zip(&column[i + 1..]) {
                        *sum += (value - later) * (value - later);
                    }
                }
            },
        );
    }
    upper
}

impl Distances {
    pub fn of_activations(layer: &Layer) -> Result<Self> {
        let rows = Vec::from_iter(windows(layer.samples()).flatten());
        // `probe_weight` is a hash of the column, between 0 and 1.
        let sign_of = |column: usize| (probe_weight(column) - 0.5).signum();
        let signs = Vec::from_iter((0..layer.features()).map(sign_of));
        let mut sketches = Vec::new();
        layer
            .select(rows.as_slice().into())
            .each_row(|row| sketches.push(sketch(row, &signs)))?;
        // The scale keeps the squares from overflowing or underflowing.
        let finite = sketches.iter().flatten().filter(|value| value.is_finite());
        let scale = scale_for(finite.fold(0.0, |peak, value| value.abs().max(peak)));
        for value in sketches.iter_mut().flatten() {
            *value *= scale;
        }
        Ok(Self {
            upper: squared_distances(&sketches),
            rows,
        })
    }

    /// Reads the whole RDM once, since single rows of a condensed one are slow to read. `visit` gets every row on the way.
    pub fn of_rdm(rdm: &Layer, mut visit: impl FnMut(&[f64])) -> Result<Self> {
        let rows = Vec::from_iter(windows(rdm.samples()).flatten());
        let mut upper = Array2::zeros((rows.len(), rows.len()));
        let mut sample = 0;
        rdm.each_row(|distances| {
            if let Ok(index) = rows.binary_search(&sample) {
                for (entry, &row) in upper.row_mut(index).iter_mut().zip(&rows) {
                    *entry = distances[row];
                }
            }
            visit(distances);
            sample += 1;
        })?;
        // An RDM that was given as similarities holds them negated. So if any entry is negative, all are raised until
        // the least is 0.
        let least_or_zero = upper
            .iter()
            .filter(|entry| entry.is_finite())
            .fold(0.0, |least, entry| entry.min(least));
        Ok(Self {
            rows,
            upper: upper - least_or_zero,
        })
    }

    /// The distances from the sampled row `rows[index]` to the later ones.
    pub fn after(&self, index: usize) -> impl Iterator<Item = f64> + Clone {
        (index + 1..self.rows.len()).map(move |other| self.upper[(index, other)])
    }

    /// All distances that are not missing, ascending.
    pub fn sorted(&self) -> Vec<f64> {
        let mut distances = Vec::from_iter((0..self.rows.len()).flat_map(|index| self.after(index)));
        distances.retain(|distance| distance.is_finite());
        distances.sort_unstable_by(f64::total_cmp);
        distances
    }

    /// Whether the distances take only a few values.
    pub fn is_categorical(&self) -> bool {
        const MOST_LEVELS: usize = 16;
        let mut levels = self.sorted();
        levels.dedup();
        levels.len() <= MOST_LEVELS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_hold_every_row_of_a_short_layer_and_span_a_long_one() {
        for samples in [1, 5, 100, 256] {
            assert!(windows(samples).flatten().eq(0..samples));
        }
        let long = Vec::from_iter(windows(1600));
        assert!(long.iter().all(|window| window.len() == 16) && long.last() == Some(&(1500..1516)));
    }
}
