//! How a layer's distances are best put in order, and how well the precision can do it. A sample of the rows decides.

use half::f16;
use repsim_core::backend::keys::{UNIT, key_f32, key_f64};
use repsim_core::{Layer, Measure, Precision, RowNorm, Survey, pair_index, scale_for, shuffled};
use serde::{Deserialize, Serialize};

use super::midranks::midranks;
use super::promotion::{far_rows, rounding};

const SAMPLE: usize = 40;
/// The most values of the sample, unless that leaves fewer than 8 rows.
const MOST_VALUES: usize = 1 << 18;
/// Below this share of two rows' squared norms, a squared distance is recomputed from differences.
pub const CLOSE: f64 = 0.01;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Order {
    /// Whether it goes by [keys](repsim_core::backend::keys) of the rows as they are. That is needed where some rows
    /// have their weight in different columns, as sparse codes and probabilities do. Other layers are shifted, which
    /// keeps more digits where all rows point the same way.
    pub is_keyed: bool,
    /// Whether the precision loses so much of the order of all distances that their ranks need [f64](super::promotion).
    pub loses_ranks: bool,
    /// The same for the order of each row's least distances.
    pub loses_neighbours: bool,
}

/// What rounding does to the distances between some rows.
struct Losses {
    /// 1 less the correlation between their ranks and the right ones.
    of_ranks: f64,
    /// The mean relative error of each row's least distance.
    of_nearest: f64,
}

fn normalise(row: &mut [f64], norm: RowNorm) {
    if norm == RowNorm::None {
        return;
    }
    let scale = scale_for(row.iter().fold(0.0, |peak, x| x.abs().max(peak)));
    let mean = if norm == RowNorm::CentredUnit {
        sum(row, row, |x, _| x * scale) / row.len() as f64
    } else {
        0.0
    };
    row.iter_mut().for_each(|x| *x = *x * scale - mean);
    let length = sum(row, row, |x, y| x * y).sqrt();
    row.iter_mut().for_each(|x| *x /= length);
}

#[inline(always)]
fn sum(u: &[f64], v: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (left, few) = u.as_chunks::<8>();
    let (right, others) = v.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (x, y) in left.iter().zip(right) {
        (0..8).for_each(|lane| sums[lane] += term(x[lane], y[lane]));
    }
    sums.into_iter()
        .chain(few.iter().zip(others).map(|(&x, &y)| term(x, y)))
        .sum()
}

/// 1 less the correlation between the ranks of some values and those of their rounded forms. Values that f64 itself can hardly tell apart may come in any order.
fn loss(exact: &[f64], rounded: &[f64]) -> f64 {
    let coarse = |at: usize| exact[at].to_bits().saturating_add(1 << 7) >> 8;
    let mut order = Vec::from_iter(0..exact.len());
    order.sort_by(|&a, &b| coarse(a).cmp(&coarse(b)).then(rounded[a].total_cmp(&rounded[b])));
    let mut due = vec![0.0; exact.len()];
    let mut got = vec![0.0; exact.len()];
    let mut step = vec![0.0; exact.len()];
    for pair in order.windows(2) {
        let is_tie = coarse(pair[0]) == coarse(pair[1]) && rounded[pair[0]] == rounded[pair[1]];
        step[pair[1]] = step[pair[0]] + f64::from(!is_tie);
    }
    midranks(&step, order.iter().copied(), &mut due);
    order.sort_by(|&a, &b| rounded[a].total_cmp(&rounded[b]));
    midranks(rounded, order.into_iter(), &mut got);
    6.0 * sum(&due, &got, |a, b| (a - b) * (a - b)) / (exact.len().max(1) as f64).powi(3)
}

/// The most that a layer of so many samples may [lose](Losses::of_ranks). The loss is a bias in a correlation, and adds a
/// noise of √(2 · loss / pairs) to it. The tolerances hold from 128 samples on.
fn allowed_rank_loss(precision: Precision, samples: usize) -> f64 {
    let [_, at_f32, at_f16] = Measure::RSA.about().tolerance;
    let tolerance = if precision == Precision::F16 {
        at_f16
    } else {
        at_f32
    };
    let pairs = samples.max(128).pow(2) as f64 / 2.0;
    (tolerance / 4.0).min(pairs / 2.0 * (tolerance / 3.0).powi(2))
}

/// A relative error in the least distances moves the share of common neighbours about ten times as far.
fn allowed_nearest_loss(precision: Precision) -> f64 {
    let [_, at_f32, at_f16] = Measure::MutualKnn.about().tolerance;
    if precision == Precision::F16 {
        at_f16 / 10.0
    } else {
        at_f32 / 10.0
    }
}

/// The squared distance between two rows that are multiplied by `scale`.
fn scaled_square(u: &[f64], v: &[f64], scale: f64) -> f64 {
    sum(u, v, |x, y| ((x - y) * scale).powi(2))
}

fn pairs_of(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(|i| (0..i).map(move |j| (i, j)))
}

/// The rows of a [sample](Order::sample), from their values.
fn normalised(layer: &Layer, picked: &[f64], norm: RowNorm) -> Vec<Vec<f64>> {
    let mut rows = Vec::from_iter(picked.chunks_exact(layer.features()).map(<[f64]>::to_vec));
    rows.iter_mut().for_each(|row| normalise(row, norm));
    rows
}

/// The squared distances between the rows of a layer's [sample](Order::sample), in its survey's units.
pub fn sampled_distances(layer: &Layer, picked: &[f64], norm: RowNorm, survey: &Survey) -> Vec<f64> {
    let rows = normalised(layer, picked, norm);
    pairs_of(rows.len())
        .map(|(i, j)| scaled_square(&rows[i], &rows[j], survey.scale))
        .collect()
}

fn sample_size(layer: &Layer) -> usize {
    (MOST_VALUES / layer.features())
        .clamp(8, SAMPLE)
        .min(layer.samples())
}

impl Order {
    /// The rows that decide for a layer.
    pub fn sample(layer: &Layer) -> Vec<usize> {
        let mut rows = shuffled(0, 0, layer.samples());
        rows.truncate(sample_size(layer));
        rows
    }

    /// How many values those rows have.
    pub fn sample_values(layer: &Layer) -> usize {
        sample_size(layer) * layer.features()
    }

    /// `picked` has the values of the layer's [sample](Self::sample).
    pub fn of(layer: &Layer, picked: &[f64], norm: RowNorm, survey: &Survey, precision: Precision) -> Self {
        let rows = normalised(layer, picked, norm);
        let is_keyed = norm != RowNorm::None
            && pairs_of(rows.len()).any(|(i, j)| sum(&rows[i], &rows[j], |x, y| (x * y).abs()) < 0.05);
        let order = Self {
            is_keyed,
            ..Self::default()
        };
        if precision == Precision::F64 {
            return order;
        } else if survey.outruns(precision) {
            return order.promoted();
        }
        let sampled = Losses::of(rows, is_keyed, survey, precision);
        // Keyed rows are not shifted, so none is farther out than another.
        let far = Losses::of_far_rows(
            if is_keyed {
                0
            } else {
                far_rows(survey, precision, 1.0)
            },
            layer.samples(),
        );
        let loses_ranks = sampled.of_ranks.max(far.of_ranks) > allowed_rank_loss(precision, layer.samples());
        let loses_nearest = sampled.of_nearest.max(far.of_nearest) > allowed_nearest_loss(precision);
        Self {
            is_keyed,
            loses_ranks,
            loses_neighbours: loses_ranks || loses_nearest,
        }
    }

    /// The same, with every order found in f64.
    pub fn promoted(self) -> Self {
        Self {
            loses_ranks: true,
            loses_neighbours: true,
            ..self
        }
    }
}

impl Losses {
    /// The most that some [far rows](far_rows) can lose, which a sample may miss. Their pairs may come in any order.
    fn of_far_rows(far: usize, samples: usize) -> Self {
        let share = far as f64 / samples as f64;
        // A row needs two others near it before their order matters.
        Self {
            of_ranks: (4.0 * share).powi(3),
            of_nearest: if far > 2 { share } else { 0.0 },
        }
    }

    /// From normalised rows.
    fn of(rows: Vec<Vec<f64>>, is_keyed: bool, survey: &Survey, precision: Precision) -> Self {
        let count = rows.len();
        let exact = Distances::exact(&rows, is_keyed, survey);
        let rounded = Distances::rounded(rows, is_keyed, survey, precision);
        // Any layer may have two distances that rounding swaps by chance.
        let one_swap = 12.0 / (exact.keys.len().max(1) as f64).powi(3);
        Self {
            of_ranks: loss(&exact.keys, &rounded.keys) - one_swap,
            of_nearest: nearest_error(count, &exact.squares, &rounded.squares, precision),
        }
    }
}

/// Those between some rows, in the order of [`pairs_of`] and in the units of their operand.
#[derive(Default)]
struct Distances {
    squares: Vec<f64>,
    /// What they are put in order by.
    keys: Vec<f64>,
}

impl Distances {
    fn exact(rows: &[Vec<f64>], is_keyed: bool, survey: &Survey) -> Self {
        let mut distances = Self::default();
        for (i, j) in pairs_of(rows.len()) {
            let square = scaled_square(&rows[i], &rows[j], if is_keyed { UNIT } else { survey.scale });
            let product = || UNIT * UNIT * sum(&rows[i], &rows[j], |x, y| x * y);
            distances.squares.push(square);
            distances.keys.push(if is_keyed {
                key_f64(product(), square)
            } else {
                square
            });
        }
        distances
    }

    /// As a device would compute them.
    fn rounded(mut rows: Vec<Vec<f64>>, is_keyed: bool, survey: &Survey, precision: Precision) -> Self {
        for (x, shift) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&survey.shift)) {
            let wide = if is_keyed {
                *x * UNIT
            } else {
                (*x - shift) * survey.scale
            } as f32;
            *x = if precision == Precision::F16 {
                f16::from_f32(wide).into()
            } else {
                wide.into()
            };
        }
        let norms = Vec::from_iter(rows.iter().map(|row| sum(row, row, |x, y| x * y) as f32));
        let mut distances = Self::default();
        for (i, j) in pairs_of(rows.len()) {
            let product = sum(&rows[i], &rows[j], |x, y| x * y) as f32;
            let norm_sum = norms[i] + norms[j];
            let square = Some(norm_sum - 2.0 * product)
                .filter(|&square| square >= CLOSE as f32 * norm_sum)
                .unwrap_or_else(|| scaled_square(&rows[i], &rows[j], 1.0) as f32);
            distances.squares.push(square.into());
            distances.keys.push(
                if is_keyed {
                    key_f32(product, square)
                } else {
                    square
                }
                .into(),
            );
        }
        distances
    }
}

/// The mean over some rows of the relative error in each one's least squared distance. Two rows that are so close that they
/// would tie, as seen from any third, count as wholly wrong.
fn nearest_error(rows: usize, exact: &[f64], rounded: &[f64], precision: Precision) -> f64 {
    let mean_square = exact.iter().sum::<f64>() / exact.len() as f64;
    let tie_threshold = (10.0 * rounding(precision)).powi(2) * mean_square;
    let error = |row: usize| {
        let others = (0..rows).filter(|&other| other != row);
        let pairs = others.map(|other| pair_index(row.min(other), row.max(other) - 1));
        match pairs
            .filter(|&pair| exact[pair] > 0.0)
            .min_by(|&a, &b| exact[a].total_cmp(&exact[b]))
        {
            None => 0.0,
            Some(nearest) if exact[nearest] < tie_threshold => 1.0,
            Some(nearest) => (rounded[nearest] / exact[nearest] - 1.0).abs(),
        }
    };
    (0..rows).map(error).sum::<f64>() / rows as f64
}
