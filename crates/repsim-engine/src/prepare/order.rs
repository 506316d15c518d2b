//! How a layer's distances are best put in order, and how well the precision can do it. A sample of the rows decides.

use half::f16;
use repsim_core::backend::keys::{UNIT, key_f32, key_f64};
use repsim_core::{Layer, Measure, Precision, RowNorm, Survey, scale_for, shuffled};
use serde::{Deserialize, Serialize};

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
    /// Whether the precision loses so much of the order that it must be found [in f64](super::promotion).
    pub is_promoted: bool,
}

fn normalise(row: &mut [f64], norm: RowNorm) {
    if norm == RowNorm::None {
        return;
    }
    let scale = scale_for(row.iter().fold(0.0, |peak, x| x.abs().max(peak)));
    let mean =
        if norm == RowNorm::CentredUnit { sum(row, row, |x, _| x * scale) / row.len() as f64 } else { 0.0 };
    row.iter_mut().for_each(|x| *x = *x * scale - mean);
    let length = sum(row, row, |x, y| x * y).sqrt();
    row.iter_mut().for_each(|x| *x /= length);
}

#[inline(always)]
fn sum(u: &[f64], v: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((left, few), (right, others), mut sums) = (u.as_chunks::<8>(), v.as_chunks::<8>(), [0.0; 8]);
    for (x, y) in left.iter().zip(right) {
        (0..8).for_each(|lane| sums[lane] += term(x[lane], y[lane]));
    }
    sums.into_iter().chain(few.iter().zip(others).map(|(&x, &y)| term(x, y))).sum()
}

/// Each value's mean rank.
pub fn ranks(values: &[f64], sorted: impl Iterator<Item = usize>, out: &mut [f64]) {
    let (sorted, mut below) = (Vec::from_iter(sorted), 0);
    for ties in sorted.chunk_by(|&a, &b| values[a] == values[b]) {
        ties.iter().for_each(|&at| out[at] = below as f64 + ties.len() as f64 / 2.0);
        below += ties.len();
    }
}

/// 1 less the correlation between the ranks of some values and those of their rounded forms. Values that f64 itself can hardly tell apart may come in any order.
fn loss(exact: &[f64], rounded: &[f64]) -> f64 {
    let coarse = |at: usize| exact[at].to_bits().saturating_add(1 << 7) >> 8;
    let mut order = Vec::from_iter(0..exact.len());
    order.sort_by(|&a, &b| coarse(a).cmp(&coarse(b)).then(rounded[a].total_cmp(&rounded[b])));
    let (mut due, mut got, mut step) =
        (vec![0.0; exact.len()], vec![0.0; exact.len()], vec![0.0; exact.len()]);
    for pair in order.windows(2) {
        let is_tie = coarse(pair[0]) == coarse(pair[1]) && rounded[pair[0]] == rounded[pair[1]];
        step[pair[1]] = step[pair[0]] + f64::from(!is_tie);
    }
    ranks(&step, order.iter().copied(), &mut due);
    order.sort_by(|&a, &b| rounded[a].total_cmp(&rounded[b]));
    ranks(rounded, order.into_iter(), &mut got);
    6.0 * sum(&due, &got, |a, b| (a - b) * (a - b)) / (exact.len().max(1) as f64).powi(3)
}

/// The loss is a bias, and there is noise beside it.
fn allowed_loss(precision: Precision) -> f64 {
    let [_, at_f32, at_f16] = Measure::RSA.about().tolerance;
    if precision == Precision::F16 { at_f16 / 4.0 } else { at_f32 / 4.0 }
}

fn squared(u: &[f64], v: &[f64]) -> f64 {
    sum(u, v, |x, y| (x - y) * (x - y))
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
    let pairs = (0..rows.len()).flat_map(|i| (0..i).map(move |j| (i, j)));
    pairs.map(|(i, j)| sum(&rows[i], &rows[j], |x, y| ((x - y) * survey.scale).powi(2))).collect()
}

fn sample_size(layer: &Layer) -> usize {
    (MOST_VALUES / layer.features()).clamp(8, SAMPLE).min(layer.samples())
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
        let count = sample_size(layer);
        let mut rows = normalised(layer, picked, norm);
        let pairs = || (0..count).flat_map(|i| (0..i).map(move |j| (i, j)));
        let is_keyed = norm != RowNorm::None
            && pairs().any(|(i, j)| sum(&rows[i], &rows[j], |x, y| (x * y).abs()) < 0.05);
        if precision == Precision::F64 || survey.outruns(precision) {
            return Self { is_keyed, is_promoted: precision != Precision::F64 };
        }
        let exact = Vec::from_iter(pairs().map(|(i, j)| match squared(&rows[i], &rows[j]) {
            s if is_keyed => key_f64(UNIT * UNIT * sum(&rows[i], &rows[j], |x, y| x * y), UNIT * UNIT * s),
            s => s,
        }));
        for (x, shift) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&survey.shift)) {
            let wide = if is_keyed { *x * UNIT } else { (*x - shift) * survey.scale } as f32;
            *x = if precision == Precision::F16 { f16::from_f32(wide).into() } else { wide.into() };
        }
        let norms = Vec::from_iter(rows.iter().map(|row| sum(row, row, |x, y| x * y) as f32));
        let rounded = Vec::from_iter(pairs().map(|(i, j)| {
            let (g, both) = (sum(&rows[i], &rows[j], |x, y| x * y) as f32, norms[i] + norms[j]);
            let s = Some(both - 2.0 * g)
                .filter(|&s| s >= CLOSE as f32 * both)
                .unwrap_or_else(|| squared(&rows[i], &rows[j]) as f32);
            f64::from(if is_keyed { key_f32(g, s) } else { s })
        }));
        Self { is_keyed, is_promoted: loss(&exact, &rounded) > allowed_loss(precision) }
    }
}
