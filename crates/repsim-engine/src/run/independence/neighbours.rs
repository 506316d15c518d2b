//! Whether a row is closer to the next one than to others. *Neighbours* here are consecutive rows of a layer.

use super::distances::Distances;
use crate::inference::subjects::mean;

/// Independent rows seem alike in at most this share of runs, however many layers are examined.
const FALSE_ALARM_RATE: f64 = 5e-4;

/// Distances are capped at this many times their median. Otherwise a few outliers would decide the means.
const CAP_IN_MEDIANS: f64 = 4.0;

/// 1 − (mean distance of neighbouring rows) / (mean distance of all pairs). It is 0 if chance could account
/// for it in one of `layers_examined` layers.
pub fn likeness(distances: &Distances, layers_examined: usize) -> f64 {
    // The z-score has tails no heavier than the normal distribution's, so exp(−z²/2) bounds its chance of passing z.
    // `critical_z` makes that chance FALSE_ALARM_RATE / layers_examined, which is Bonferroni's correction.
    let critical_z = (2.0 * (layers_examined as f64 / FALSE_ALARM_RATE).ln()).sqrt();
    if rank_z_score(distances) <= critical_z {
        return 0.0;
    }
    Baseline::of(distances).likeness(distances_to_next(distances).map(|(_, distance)| distance))
}

/// The [`likeness`] of rows that are 1, 2 or more steps apart, for as long as it is positive. No significance
/// test is applied.
///
/// A lag counts sampled rows, so every row must be sampled: thin the layer to [`MOST_ROWS`](super::distances::MOST_ROWS)
/// first.
pub fn likeness_by_lag(distances: &Distances) -> Vec<f64> {
    let baseline = Baseline::of(distances);
    let count = distances.rows.len();
    let at_lag =
        |lag: usize| baseline.likeness((lag..count).map(|index| distances.upper[(index - lag, index)]));
    (1..=count / 2)
        .map(at_lag)
        .take_while(|&likeness| likeness > 0.0)
        .collect()
}

/// The mean distance of all pairs, which that of neighbours is compared with.
struct Baseline {
    cap: f64,
    mean: f64,
}

impl Baseline {
    fn of(distances: &Distances) -> Self {
        let sorted = distances.sorted();
        let median = sorted.get(sorted.len() / 2).filter(|&&median| median > 0.0);
        let cap = median.map_or(f64::INFINITY, |median| CAP_IN_MEDIANS * median);
        Self {
            cap,
            mean: capped_mean(sorted.into_iter(), cap),
        }
    }

    fn likeness(&self, distances: impl Iterator<Item = f64>) -> f64 {
        // `f64::max` ignores NaN, so a layer without distances gives 0.
        (1.0 - capped_mean(distances, self.cap) / self.mean).max(0.0)
    }
}

fn capped_mean(distances: impl Iterator<Item = f64>, cap: f64) -> f64 {
    mean(
        distances
            .filter(|distance| distance.is_finite())
            .map(|distance| distance.min(cap)),
    )
}

/// The index of each sampled row whose successor in the layer is sampled too, and the distance between the two.
fn distances_to_next(distances: &Distances) -> impl Iterator<Item = (usize, f64)> {
    let rows = &distances.rows;
    (1..rows.len())
        .filter(|&next| rows[next - 1] + 1 == rows[next])
        .map(|next| (next - 1, distances.upper[(next - 1, next)]))
        .filter(|(_, distance)| distance.is_finite())
}

/// A z-score for how low each row's next one ranks, by distance, among all later rows.
///
/// If the order of the rows means nothing, the next row is equally likely to be any of the later ones. So its rank is
/// uniform and independent of the earlier rows' ranks, whatever the distribution of the layer's values.
fn rank_z_score(distances: &Distances) -> f64 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for (index, to_next) in distances_to_next(distances) {
        let later = distances.after(index).filter(|distance| distance.is_finite());
        // +1 for a row that is farther than the next one, −1 for a nearer one, and 0 for a tie.
        let signs = later
            .clone()
            .map(|distance| f64::from(distance > to_next) - f64::from(distance < to_next));
        sum += signs.sum::<f64>() / later.count() as f64;
        count += 1.0;
    }
    // Each term of `sum` is a rank scaled to lie within ±1. A uniform rank has a mean of 0, and a variance of at
    // most 1/3.
    if count > 0.0 {
        sum / (count / 3.0f64).sqrt()
    } else {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;
    use repsim_core::{Layer, shuffled};

    use super::*;

    fn of_column(values: Vec<f64>) -> f64 {
        let layer = Layer::new(Array2::from_shape_vec((values.len(), 1), values).unwrap());
        likeness(&Distances::of_activations(&layer).unwrap(), 2)
    }

    #[test]
    fn a_wave_is_alike_at_any_scale_and_its_shuffle_is_not() {
        let wave = |row: usize| (row as f64 / 5.0).sin();
        for scale in [1e-200, 1.0, 1e200] {
            assert!(of_column((0..500).map(|row| scale * wave(row)).collect()) > 0.9);
        }
        assert_eq!(
            of_column(shuffled(1, 0, 500).into_iter().map(wave).collect()),
            0.0
        );
    }

    #[test]
    fn two_outliers_side_by_side_are_no_evidence() {
        assert_eq!(
            of_column(
                (0..200)
                    .map(|row| if row / 2 == 40 { 1e6 } else { 0.0 })
                    .collect()
            ),
            0.0
        );
    }

    #[test]
    fn massive_rows_do_not_hide_a_series() {
        let value = |row: usize| {
            if row % 15 == 7 {
                1e4
            } else {
                (row as f64 / 5.0).sin()
            }
        };
        assert!(of_column((0..250).map(value).collect()) > 0.5);
    }

    #[test]
    fn layers_without_distances_are_not_alike() {
        for values in [vec![1.0], vec![2.0; 50], vec![f64::NAN; 50]] {
            assert_eq!(of_column(values), 0.0);
        }
    }
}
