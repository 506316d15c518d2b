//! Which values a layer's distances are sorted by, and whether the run's precision has enough digits to sort them
//! right. Both are judged from a few [sampled rows](super::sampled_rows).

use repsim_core::{Layer, Measure, Precision, RowNorm, Survey};
use serde::{Deserialize, Serialize};

use super::integer_products;
use super::order_loss::{Distances, Losses};
use super::promotion::far_rows;
use super::sampled_rows::{self, map_pairs};
use super::sums::sum_of;

/// How one layer's distances are ordered under one row norm.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Order {
    /// Whether the distances are sorted by [keys](repsim_core::backend::keys), which also keep the digits of cosines
    /// near 0. That is needed where some rows have their large values in different columns, as sparse codes and
    /// probabilities do. Other layers are sorted by squared distances, after each column's median is subtracted. That
    /// shift keeps more digits where all rows point the same way.
    pub is_keyed: bool,
    /// Whether the precision loses so much of the order of all distances that their ranks need
    /// [f64](super::promotion).
    pub loses_ranks: bool,
    /// Whether it loses so much of the order of each row's least distances that the neighbours need f64.
    pub loses_neighbours: bool,
    /// Whether [integers](super::integer_products) keep enough of the order for ranks.
    pub suits_integers: bool,
}

impl Order {
    /// `sampled_values` has the values of the layer's [sampled rows](sampled_rows::indices).
    pub fn of(
        layer: &Layer,
        sampled_values: &[f64],
        norm: RowNorm,
        survey: &Survey,
        precision: Precision,
    ) -> Self {
        let rows = sampled_rows::normalised(layer, sampled_values, norm);
        let is_keyed = norm != RowNorm::None && has_disjoint_rows(&rows, layer.features());
        let lossless = Self {
            is_keyed,
            ..Self::default()
        };
        if precision == Precision::F64 {
            return lossless;
        }
        // Many rows would underflow at this precision.
        if survey.underflows_at(precision) {
            return lossless.promoted();
        }

        // A keyed layer's rows are not shifted and all have one length, so none of them is an outlier.
        let far_count = if is_keyed {
            0
        } else {
            let bandwidth = 1.0;
            far_rows(survey, precision, bandwidth)
        };
        let far_losses = Losses::of_far_rows(far_count, layer.samples());
        let exact = Distances::exact(&rows, is_keyed, survey);
        // No square is negative, so they sort as their bits do.
        let mut ascending_bits = Vec::from_iter(exact.squares.iter().map(|square| square.to_bits()));
        ascending_bits.sort_unstable();
        let ascending: &[f64] = bytemuck::cast_slice(&ascending_bits);
        let suits_integers = !is_keyed && integer_products::keeps_order(survey, &rows, ascending);

        let judge = |sampled_losses: Losses| {
            let rank_loss = sampled_losses.of_ranks.max(far_losses.of_ranks);
            let nearest_loss = sampled_losses.of_nearest.max(far_losses.of_nearest);
            let loses_ranks = rank_loss > allowed_rank_loss(precision, layer.samples());
            let loses_nearest = nearest_loss > allowed_nearest_loss(precision);
            Self {
                is_keyed,
                loses_ranks,
                loses_neighbours: loses_ranks || loses_nearest,
                suits_integers,
            }
        };
        if precision == Precision::F32 && !is_keyed {
            let at_worst = judge(Losses::bound_at_f32(ascending, survey));
            // A layer that loses its ranks loses its neighbours too.
            if !at_worst.loses_neighbours {
                return at_worst;
            }
        }
        judge(Losses::of_sampled_rows(rows, &exact, is_keyed, survey, precision))
    }

    /// This order, with both ranks and neighbours found in f64.
    pub fn promoted(self) -> Self {
        Self {
            loses_ranks: true,
            loses_neighbours: true,
            ..self
        }
    }
}

/// Whether there are two among these unit rows that have their large values in different columns.
fn has_disjoint_rows(rows: &[Vec<f64>], features: usize) -> bool {
    /// Two rows u and v are disjoint if Σ|uᵢvᵢ| is below this.
    const LEAST_OVERLAP: f64 = 0.05;

    /// If the magnitudes of two rows each have at least this cosine with (1, …, 1), they overlap: 2·0.73² − 1 > 0.05.
    const LEAST_EVENNESS: f64 = 0.73;

    let is_even =
        |row: &Vec<f64>| sum_of(row, row, |x, _same| x.abs()) >= LEAST_EVENNESS * (features as f64).sqrt();
    if rows.iter().all(is_even) {
        return false;
    }
    let overlaps = map_pairs(
        rows,
        #[inline(always)]
        |u, v| sum_of(u, v, |x, y| (x * y).abs()),
    );
    overlaps.into_iter().any(|overlap| overlap < LEAST_OVERLAP)
}

/// A measure's tolerance at f16 or f32.
fn tolerance(measure: Measure, precision: Precision) -> f64 {
    let [_, at_f32, at_f16] = measure.about().tolerance;
    if precision == Precision::F16 {
        at_f16
    } else {
        at_f32
    }
}

/// The largest [rank loss](Losses::of_ranks), 1 − Spearman's ρ, that a layer of this many samples may have.
///
/// The loss harms an RSA score in two ways. It is a bias, which may be up to a quarter of the score's tolerance. It
/// also adds a noise of √(2 · loss / pairs), which may be up to a third of the tolerance.
fn allowed_rank_loss(precision: Precision, samples: usize) -> f64 {
    /// The tolerances hold from this many samples on.
    const FEWEST_SAMPLES: usize = 128;

    let tolerance = tolerance(Measure::RSA, precision);
    let pairs = samples.max(FEWEST_SAMPLES).pow(2) as f64 / 2.0;
    let most_loss_for_bias = tolerance / 4.0;
    let most_loss_for_noise = pairs / 2.0 * (tolerance / 3.0).powi(2);
    most_loss_for_bias.min(most_loss_for_noise)
}

/// The largest [relative error](Losses::of_nearest) that the nearest distances may have. An error of ε in them changes
/// the mutual k-NN score by about 10ε.
fn allowed_nearest_loss(precision: Precision) -> f64 {
    tolerance(Measure::MutualKnn, precision) / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_disjoint_by_their_columns_and_not_by_their_angle() {
        assert!(has_disjoint_rows(&[vec![1.0, 0.0], vec![0.0, 1.0]], 2));
        assert!(!has_disjoint_rows(&[vec![0.6, 0.8], vec![0.8, -0.6]], 2));
    }
}
