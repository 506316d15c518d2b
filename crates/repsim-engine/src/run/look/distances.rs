//! The distances between a few hundred of a layer's rows, which are taken in windows of consecutive ones.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::{Layer, Result, probe_weight, scale_for};

const WINDOWS: usize = 16;
const WINDOW_ROWS: usize = 16;

/// A layer of up to so many rows has the distances of all.
pub const MOST_ROWS: usize = WINDOWS * WINDOW_ROWS;

/// A wider row is summed into so many columns, with signs that follow no pattern. That keeps distances on average.
const SKETCH_WIDTH: usize = 32;

pub struct Distances {
    /// Rising.
    pub rows: Vec<usize>,
    /// Between each of those and the later ones. They are squared for activations, and not finite where one is missing.
    pub upper: Array2<f64>,
}

/// Evenly spread. If the samples are few, they have them all.
fn windows(samples: usize) -> impl Iterator<Item = Range<usize>> {
    let start = move |window: usize| window * samples / WINDOWS;
    (0..WINDOWS).map(move |window| start(window)..start(window + 1).min(start(window) + WINDOW_ROWS))
}

/// What those of activations cost, counted in values that are read.
pub fn cost(samples: usize, width: usize) -> usize {
    let rows = samples.min(MOST_ROWS);
    rows * width + rows * rows * (width.min(SKETCH_WIDTH) + 16) / 8
}

fn sketch(row: &[f64], signs: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; row.len().min(SKETCH_WIDTH)];
    for (values, signs) in row.chunks(SKETCH_WIDTH).zip(signs.chunks(SKETCH_WIDTH)) {
        sums.iter_mut()
            .zip(values)
            .zip(signs)
            .for_each(|((sum, value), sign)| *sum += value * sign);
    }
    sums
}

impl Distances {
    pub fn of_activations(layer: &Layer) -> Result<Self> {
        let rows = Vec::from_iter(windows(layer.samples()).flatten());
        let signs = Vec::from_iter((0..layer.features()).map(|column| (probe_weight(column) - 0.5).signum()));
        let mut sketches = Vec::new();
        layer
            .select(rows.as_slice().into())
            .each_row(|row| sketches.push(sketch(row, &signs)))?;
        let finite = sketches.iter().flatten().filter(|value| value.is_finite());
        let scale = scale_for(finite.fold(0.0, |peak, value| value.abs().max(peak)));
        sketches.iter_mut().flatten().for_each(|value| *value *= scale);
        let squared = |(i, j): (usize, usize)| match i < j {
            true => sketches[i]
                .iter()
                .zip(&sketches[j])
                .map(|(a, b)| (a - b) * (a - b))
                .sum(),
            false => 0.0,
        };
        Ok(Self {
            upper: Array2::from_shape_fn((rows.len(), rows.len()), squared),
            rows,
        })
    }

    /// It reads the whole RDM once, since single rows of a condensed one are slow to read, and shows `visit` every row.
    pub fn of_rdm(rdm: &Layer, mut visit: impl FnMut(&[f64])) -> Result<Self> {
        let rows = Vec::from_iter(windows(rdm.samples()).flatten());
        let mut upper = Array2::zeros((rows.len(), rows.len()));
        let mut sample = 0;
        rdm.each_row(|distances| {
            if let Ok(place) = rows.binary_search(&sample) {
                upper
                    .row_mut(place)
                    .iter_mut()
                    .zip(&rows)
                    .for_each(|(entry, &row)| *entry = distances[row]);
            }
            visit(distances);
            sample += 1;
        })?;
        // Similarities have been negated, so their least stands for a distance of 0.
        let least = upper
            .iter()
            .filter(|entry| entry.is_finite())
            .fold(0.0, |least, entry| entry.min(least));
        Ok(Self {
            rows,
            upper: upper - least,
        })
    }

    /// Those from one row to the later ones.
    pub fn after(&self, place: usize) -> impl Iterator<Item = f64> + Clone {
        (place + 1..self.rows.len()).map(move |other| self.upper[(place, other)])
    }

    /// All that are not missing, rising.
    pub fn sorted(&self) -> Vec<f64> {
        let mut all = Vec::from_iter((0..self.rows.len()).flat_map(|place| self.after(place)));
        all.retain(|distance| distance.is_finite());
        all.sort_unstable_by(f64::total_cmp);
        all
    }

    /// Whether they take only a few values.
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
