//! A few fixed rows of a layer, on which the host simulates what rounding would do to the layer's
//! distances.

use repsim_core::{Layer, RowNorm, Survey, largest_magnitude, scale_for, shuffled};
use repsim_devices::host;

use super::sums::{LANES, dot, sum_of};

const FEWEST_ROWS: usize = 8;
const MOST_ROWS: usize = 40;
/// The most values in the sampled rows, unless that leaves fewer than [`FEWEST_ROWS`].
const MOST_VALUES: usize = 1 << 18;

fn row_count(layer: &Layer) -> usize {
    let fitting = MOST_VALUES / layer.features();
    fitting.clamp(FEWEST_ROWS, MOST_ROWS).min(layer.samples())
}

/// Which of a layer's rows are sampled.
pub fn indices(layer: &Layer) -> Vec<usize> {
    const FIXED_SEED: u64 = 0;
    const FIXED_STREAM: u64 = 0;

    let mut rows = shuffled(FIXED_SEED, FIXED_STREAM, layer.samples());
    rows.truncate(row_count(layer));
    rows
}

/// How many values the sampled rows have.
pub fn value_count(layer: &Layer) -> usize {
    row_count(layer) * layer.features()
}

/// The sampled rows under a row norm. `sampled_values` has their values end to end. Zeros pad each row, so that a sum
/// over it has no last terms to take one by one.
pub fn normalised(layer: &Layer, sampled_values: &[f64], norm: RowNorm) -> Vec<Vec<f64>> {
    let features = layer.features();
    host::vectorised(
        #[inline(always)]
        || {
            let mut rows = Vec::new();
            for values in sampled_values.chunks_exact(features) {
                let mut row = Vec::with_capacity(features.next_multiple_of(LANES));
                row.extend_from_slice(values);
                normalise(&mut row, norm);
                row.resize(features.next_multiple_of(LANES), 0.0);
                rows.push(row);
            }
            rows
        },
    )
}

/// The squared distances between [`normalised`] rows, after the survey's scale.
pub fn squared_distances(rows: &[Vec<f64>], survey: &Survey) -> Vec<f64> {
    map_pairs(
        rows,
        #[inline(always)]
        |u, v| squared_distance(u, v, survey.scale),
    )
}

/// `of_pair` for each of the rows' [lower pairs](super::triangle::lower_pairs), with the widest vector instructions.
#[inline(always)]
pub fn map_pairs(rows: &[Vec<f64>], of_pair: impl Fn(&[f64], &[f64]) -> f64) -> Vec<f64> {
    host::vectorised(
        #[inline(always)]
        || {
            let mut values = Vec::with_capacity(rows.len() * rows.len() / 2);
            for (i, row) in rows.iter().enumerate() {
                for earlier_row in &rows[..i] {
                    values.push(of_pair(row, earlier_row));
                }
            }
            values
        },
    )
}

#[inline(always)]
fn normalise(row: &mut [f64], norm: RowNorm) {
    if norm == RowNorm::None {
        return;
    }
    // The scale keeps the squares from overflowing.
    let peak = largest_magnitude(row);
    let scale = scale_for(peak);
    let mean = if norm == RowNorm::CentredUnit {
        let scaled_sum = sum_of(row, row, |x, _same| x * scale);
        scaled_sum / row.len() as f64
    } else {
        0.0
    };
    for x in row.iter_mut() {
        *x = *x * scale - mean;
    }

    let inverse_length = dot(row, row).sqrt().recip();
    for x in row {
        *x *= inverse_length;
    }
}

/// ‖(u − v) · `scale`‖².
#[inline(always)]
pub fn squared_distance(u: &[f64], v: &[f64], scale: f64) -> f64 {
    sum_of(u, v, |x, y| ((x - y) * scale).powi(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_get_unit_length_with_or_without_their_mean() {
        let mut row = [3.0, 4.0];
        normalise(&mut row, RowNorm::Unit);
        assert_eq!(row.map(|x| x as f32), [0.6, 0.8]);

        let mut row = [1.0, 1.0, 3.0, 3.0];
        normalise(&mut row, RowNorm::CentredUnit);
        assert_eq!(row, [-0.5, -0.5, 0.5, 0.5]);
    }
}
