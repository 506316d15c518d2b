//! The step after a GEMM: turns the dot products of one sample with some others into a tile's entries.
//!
//! [`Epilogue`] and [`Curve`] give the formulas, in which g is a dot product, s a squared distance and t a Gaussian's
//! exponent. A `gain` is a constant factor.

use repsim_core::backend::integers::RUN_FEATURES;
use repsim_core::backend::{Curve, Epilogue, GaussianForm};

use crate::integers::{RUN_COLUMNS, unpack_run};
use crate::packing::PackedSamples;
use crate::real::{Real, greater, lesser};
use crate::simd::STRIP;

/// Part of a tile's row. It pairs row `i` of the left panel with the right panel's rows from `first_j` on.
#[derive(Clone, Copy)]
pub struct RowPart<'a, T> {
    pub left: &'a PackedSamples<T>,
    pub right: &'a PackedSamples<T>,
    pub i: usize,
    pub first_j: usize,
}

impl<T> RowPart<'_, T> {
    #[inline(always)]
    fn left_sample(&self) -> usize {
        self.left.first_sample + self.i
    }

    #[inline(always)]
    fn first_right_sample(&self) -> usize {
        self.right.first_sample + self.first_j
    }
}

/// Writes the entries of `part` to `out`. It may overwrite `products`.
#[inline(always)]
pub fn apply<T: Real>(epilogue: Epilogue, part: RowPart<T>, products: &mut [T], out: &mut [T]) {
    match epilogue {
        Epilogue::Product { gain } => {
            for (out, g) in out.iter_mut().zip(&*products) {
                *out = T::from_f64(g.to_f64() * gain);
            }
        }
        Epilogue::Centred { offsets, gain } => {
            let row_offset = T::from_f64(offsets[part.left_sample()]);
            let col_offsets = &offsets[part.first_right_sample()..];
            let gain = T::from_f64(gain);
            for ((out, &g), &col_offset) in out.iter_mut().zip(&*products).zip(col_offsets) {
                *out = (g - (row_offset + T::from_f64(col_offset))) * gain;
            }
        }
        Epilogue::Distance { close, curve } => {
            // `Curve::Key` needs both g and s. The next step overwrites g with s, so g is saved in `out`.
            if let Curve::Key = curve {
                out.copy_from_slice(products);
            }
            products_to_squared_distances(T::from_f64(close), part, products);
            let squared_distances = products;
            apply_curve(curve, part, squared_distances, out);
        }
    }
}

/// Writes the curve's value at each squared distance to `out`. For [`Curve::Key`], `out` must hold the products.
#[inline(always)]
fn apply_curve<T: Real>(curve: Curve, part: RowPart<T>, squared_distances: &mut [T], out: &mut [T]) {
    match curve {
        Curve::Squared { offset, gain } => {
            for (out, s) in out.iter_mut().zip(&*squared_distances) {
                *out = T::from_f64((s.to_f64() - offset) * gain);
            }
        }
        Curve::Root { offset, gain } => {
            for (out, s) in out.iter_mut().zip(&*squared_distances) {
                *out = T::from_f64((s.sqrt().to_f64() - offset) * gain);
            }
        }
        Curve::Key => {
            for (out, &s) in out.iter_mut().zip(&*squared_distances) {
                let g = *out;
                *out = g.cosine_key(s);
            }
        }
        Curve::Gaussian { rates, form } => {
            let rates = &rates[part.first_right_sample()..];
            for (s, rate) in squared_distances.iter_mut().zip(rates) {
                *s = T::from_f64(s.to_f64() * rate);
            }
            let exponents = squared_distances;
            apply_gaussian(form, exponents, out);
        }
        Curve::Exponential {
            roots: [left, right],
            gain,
            ..
        } => {
            let left_root = left[part.left_sample()];
            let right_roots = &right[part.first_right_sample()..][..out.len()];
            let terms = &mut *squared_distances;
            for s in &mut *terms {
                *s = T::from_f64(s.to_f64() * gain / 2.0);
            }
            map_by_vectors(
                terms,
                out,
                #[inline(always)]
                |half_s| half_s.decay().one_minus_exp,
            );
            for (out, &right_root) in out.iter_mut().zip(right_roots) {
                *out = T::from_f64(exponential_distance(left_root, right_root, out.to_f64()));
            }
        }
    }
}

/// Writes `function` of each value to `out`. The last values take a whole vector too, since a slow function would take
/// longer for them, one by one, than for all the others of a short row.
#[inline(always)]
fn map_by_vectors<T: Real>(values: &[T], out: &mut [T], function: impl Fn(T) -> T) {
    let len = values.len();
    let by_loop = if len < STRIP { len } else { len / STRIP * STRIP };
    for (out, &value) in out[..by_loop].iter_mut().zip(values) {
        *out = function(value);
    }
    // This vector overlaps the one before.
    if by_loop < len
        && let (Some(last_out), Some(last_values)) =
            (out.last_chunk_mut::<STRIP>(), values.last_chunk::<STRIP>())
    {
        let mut results = *last_values;
        for result in &mut results {
            *result = function(*result);
        }
        *last_out = results;
    }
}

/// exp(u·u) + exp(v·v) − 2·exp(u·v), from the square roots of the first two terms, and 1 − exp(−s/2) for
/// s = ‖u − v‖².
#[inline(always)]
fn exponential_distance(left_root: f64, right_root: f64, one_minus_exp: f64) -> f64 {
    // exp(u·v) is the product of the roots and exp(−s/2). In this form neither term is negative, so they cannot cancel.
    // The roots may be infinite, so neither ∞ − ∞ nor 0·∞ may be used.
    let gap = if left_root == right_root {
        0.0
    } else {
        left_root - right_root
    };
    let distance =
        gap * gap + 2.0 * (lesser(left_root, right_root) * one_minus_exp) * greater(left_root, right_root);
    if one_minus_exp == 0.0 { 0.0 } else { distance }
}

/// Writes `form` of each exponent t to `out`. [`Real::decay`] gives exp(−t) and 1 − exp(−t).
#[inline(always)]
fn apply_gaussian<T: Real>(form: GaussianForm, exponents: &[T], out: &mut [T]) {
    let two = T::from_f64(2.0);
    match form {
        GaussianForm::Kernel => map_by_vectors(
            exponents,
            out,
            #[inline(always)]
            |t| t.decay().exp,
        ),
        GaussianForm::DistanceSquared => map_by_vectors(
            exponents,
            out,
            #[inline(always)]
            |t| two * t.decay().one_minus_exp,
        ),
        GaussianForm::Distance => map_by_vectors(
            exponents,
            out,
            #[inline(always)]
            |t| (two * t.decay().one_minus_exp).sqrt(),
        ),
    }
}

/// Replaces each product x·w by the squared distance (‖x‖² + ‖w‖²) − 2x·w. A pair is *close* if that is below
/// `close_ratio`·(‖x‖² + ‖w‖²). Cancellation has then spoiled it, so it is recomputed from the differences of the rows.
#[inline(always)]
fn products_to_squared_distances<T: Real>(close_ratio: T, part: RowPart<T>, values: &mut [T]) {
    let RowPart {
        left,
        right,
        i,
        first_j,
    } = part;
    let left_squared_norm = left.squared_norms[i];
    let right_squared_norms = &right.squared_norms[first_j..][..values.len()];

    let mut any_close = false;
    for (value, &right_squared_norm) in values.iter_mut().zip(right_squared_norms) {
        *value = (left_squared_norm + right_squared_norm) - (*value + *value);
        any_close |= *value < close_ratio * (left_squared_norm + right_squared_norm);
    }
    if !any_close {
        return;
    }

    // A strip is `STRIP` rows of a panel, stored by column as `strip[feature][row]`. `exact` caches the distances to all
    // rows of one strip of the right panel, for that strip's other close pairs.
    let mut exact = [T::ZERO; STRIP];
    let mut cached_strip = None;
    for ((value, &right_squared_norm), j) in values.iter_mut().zip(right_squared_norms).zip(first_j..) {
        if *value < close_ratio * (left_squared_norm + right_squared_norm) {
            if cached_strip != Some(j / STRIP) {
                cached_strip = Some(j / STRIP);
                exact = exact_squared_distances(left, i, right, j);
            }
            *value = exact[j % STRIP];
        }
    }
}

/// The squared distance Σₖ(xₖ − wₖ)² from row `i` of `left` to every row w of the strip of `right` that holds row `j`.
/// The rows w lie in the lanes of a vector, so all of them cost what one does.
#[inline(always)]
fn exact_squared_distances<T: Real>(
    left: &PackedSamples<T>,
    i: usize,
    right: &PackedSamples<T>,
    j: usize,
) -> [T; STRIP] {
    let left_strip = left.panel.strip_of(i);
    let right_strip = right.panel.strip_of(j);
    let mut totals = [0.0; STRIP];
    if left.is_i16 {
        let mut runs = [[[0.0; STRIP]; RUN_FEATURES]; 2];
        let [left_run, right_run] = &mut runs;
        for (left, right) in left_strip
            .chunks(RUN_COLUMNS)
            .zip(right_strip.chunks(RUN_COLUMNS))
        {
            let left = unpack_run(bytemuck::cast_slice(left), left_run);
            let right = unpack_run(bytemuck::cast_slice(right), right_run);
            add_squared_differences(left, i % STRIP, right, &mut totals);
        }
    } else {
        add_squared_differences(left_strip, i % STRIP, right_strip, &mut totals);
    }
    totals.map(T::from_f64)
}

/// Adds the squared differences between the row at `left_lane` of the `left` strip and each row of the `right` strip.
#[inline(always)]
fn add_squared_differences<T: Real>(
    left: &[[T; STRIP]],
    left_lane: usize,
    right: &[[T; STRIP]],
    totals: &mut [f64; STRIP],
) {
    // Terms summed in the wide type before they are added in f64.
    const CHUNK: usize = 64;

    for (left, right) in left.chunks(CHUNK).zip(right.chunks(CHUNK)) {
        let mut sums = [T::ZERO; STRIP];
        for (x, w) in left.iter().zip(right) {
            for lane in 0..STRIP {
                let difference = x[left_lane] - w[lane];
                sums[lane] += difference * difference;
            }
        }
        for lane in 0..STRIP {
            totals[lane] += sums[lane].to_f64();
        }
    }
}
