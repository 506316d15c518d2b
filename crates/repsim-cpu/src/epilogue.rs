//! Turns part of one row of products into a tile's entries. [`Epilogue`] and [`Curve`] give the formulas, in which g is
//! a product, s a squared distance and t a Gaussian's exponent.

use repsim_core::backend::{Curve, Epilogue, GaussianForm, exponential_distance};

use crate::panel::Panel;
use crate::real::Real;
use crate::simd::STRIP;

/// One operand of a tile, packed.
#[derive(Clone, Copy)]
pub struct Side<'a, T> {
    pub panel: &'a Panel<T>,
    /// The sample in the panel's first row.
    pub first_sample: usize,
    /// Each panel row's squared norm. It is empty unless distances are needed.
    pub squared_norms: &'a [T],
}

/// Part of a tile's row. It pairs row `i` of the left panel with the right panel's rows from `first_j` on.
#[derive(Clone, Copy)]
pub struct RowPart<'a, T> {
    pub left: Side<'a, T>,
    pub right: Side<'a, T>,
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
            // A sort key for cosine distances needs both the product and the squared distance that replaces it.
            if let Curve::Key = curve {
                out.copy_from_slice(products);
            }
            products_to_squared_distances(T::from_f64(close), part, products);
            apply_curve(curve, part, products, out);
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
            for (g, &s) in out.iter_mut().zip(&*squared_distances) {
                *g = g.cosine_key(s);
            }
        }
        Curve::Gaussian { rates, form } => {
            let rates = &rates[part.first_right_sample()..];
            for (s, rate) in squared_distances.iter_mut().zip(rates) {
                *s = T::from_f64(s.to_f64() * rate);
            }
            apply_gaussian(form, squared_distances, out);
        }
        Curve::Exponential { left, right, gain } => {
            let a = left[part.left_sample()];
            let right = &right[part.first_right_sample()..];
            for ((out, s), &b) in out.iter_mut().zip(&*squared_distances).zip(right) {
                *out = T::from_f64(exponential_distance(a, b, s.to_f64() * gain));
            }
        }
    }
}

#[inline(always)]
fn apply_gaussian<T: Real>(form: GaussianForm, exponents: &[T], out: &mut [T]) {
    let two = T::from_f64(2.0);
    match form {
        GaussianForm::Kernel => {
            for (out, t) in out.iter_mut().zip(exponents) {
                *out = t.decay().exp;
            }
        }
        GaussianForm::DistanceSquared => {
            for (out, t) in out.iter_mut().zip(exponents) {
                *out = two * t.decay().one_minus_exp;
            }
        }
        GaussianForm::Distance => {
            for (out, t) in out.iter_mut().zip(exponents) {
                *out = (two * t.decay().one_minus_exp).sqrt();
            }
        }
    }
}

/// Replaces products by squared distances. A distance below `close` times its two squared norms has been spoiled by
/// cancellation, and is recomputed from the differences of the rows.
#[inline(always)]
fn products_to_squared_distances<T: Real>(close: T, part: RowPart<T>, values: &mut [T]) {
    let RowPart {
        left,
        right,
        i,
        first_j,
    } = part;
    let left_norm = left.squared_norms[i];
    let right_norms = &right.squared_norms[first_j..][..values.len()];

    let mut any_close = false;
    for (value, &right_norm) in values.iter_mut().zip(right_norms) {
        *value = (left_norm + right_norm) - (*value + *value);
        any_close |= *value < close * (left_norm + right_norm);
    }
    if !any_close {
        return;
    }

    // The exact distances come a strip at a time, and are kept for the next close pair.
    let mut exact = [T::ZERO; STRIP];
    let mut strip_of_exact = None;
    for ((value, &right_norm), j) in values.iter_mut().zip(right_norms).zip(first_j..) {
        if *value < close * (left_norm + right_norm) {
            if strip_of_exact != Some(j / STRIP) {
                strip_of_exact = Some(j / STRIP);
                exact = exact_squared_distances(left.panel.strip_of(i), i % STRIP, right.panel.strip_of(j));
            }
            *value = exact[j % STRIP];
        }
    }
}

/// The squared distance Σₖ(xₖ − wₖ)² from the row x at `left_lane` of the `left` strip to every row w of the `right`
/// strip. A whole strip costs what one row does.
#[inline(always)]
fn exact_squared_distances<T: Real>(
    left: &[[T; STRIP]],
    left_lane: usize,
    right: &[[T; STRIP]],
) -> [T; STRIP] {
    // Terms summed in the wide type before they are added in f64.
    const CHUNK: usize = 64;

    let mut totals = [0.0; STRIP];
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
    totals.map(T::from_f64)
}
