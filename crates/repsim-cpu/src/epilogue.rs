//! Turns part of one row of products into a tile's entries.

use repsim_core::backend::{Curve, Epilogue, GaussianForm, exponential_distance};

use crate::panel::Panel;
use crate::real::Real;
use crate::simd::STRIP;

/// One operand of a tile.
#[derive(Clone, Copy)]
pub struct Side<'a, T> {
    pub panel: &'a Panel<T>,
    /// The sample in the panel's first row.
    pub first: usize,
    /// Each panel row's squared norm, for distances.
    pub norms: &'a [T],
}

/// Finishes `products`, which pair the left panel's row `i` with the right panel's rows from `j`.
#[inline(always)]
pub fn apply<T: Real>(
    epilogue: Epilogue,
    (left, i): (Side<T>, usize),
    (right, j): (Side<T>, usize),
    products: &mut [T],
    out: &mut [T],
) {
    let row = left.first + i;
    let col = right.first + j;
    let curve = match epilogue {
        Epilogue::Product { gain } => {
            return map(
                products,
                out,
                #[inline(always)]
                |g| T::of(g.get() * gain),
            );
        }
        Epilogue::Centred { offsets, gain } => {
            let own = T::of(offsets[row]);
            let gain = T::of(gain);
            return map_with(
                products,
                &offsets[col..],
                out,
                #[inline(always)]
                |g, other| (g - (own + T::of(other))) * gain,
            );
        }
        Epilogue::Distance { close, curve } => {
            if let Curve::Key = curve {
                out.copy_from_slice(products);
            }
            squared_distances(T::of(close), (left, i), (right, j), products);
            curve
        }
    };
    match curve {
        Curve::Squared { offset, gain } => map(
            products,
            out,
            #[inline(always)]
            |s| T::of((s.get() - offset) * gain),
        ),
        Curve::Root { offset, gain } => map(
            products,
            out,
            #[inline(always)]
            |s| T::of((s.root().get() - offset) * gain),
        ),
        Curve::Key => out
            .iter_mut()
            .zip(&*products)
            .for_each(|(g, &s)| *g = g.cosine_key(s)),
        Curve::Gaussian { rates, form } => {
            products
                .iter_mut()
                .zip(&rates[col..])
                .for_each(|(s, rate)| *s = T::of(s.get() * rate));
            let two = T::of(2.0);
            match form {
                GaussianForm::Kernel => map(
                    products,
                    out,
                    #[inline(always)]
                    |t| t.decay().0,
                ),
                GaussianForm::DistanceSquared => map(
                    products,
                    out,
                    #[inline(always)]
                    |t| two * t.decay().1,
                ),
                GaussianForm::Distance => map(
                    products,
                    out,
                    #[inline(always)]
                    |t| (two * t.decay().1).root(),
                ),
            }
        }
        Curve::Exponential { left, right, gain } => {
            map_with(products, &right[col..], out, |s, b| {
                T::of(exponential_distance(left[row], b, s.get() * gain))
            });
        }
    }
}

#[inline(always)]
fn map<T: Real>(values: &[T], out: &mut [T], f: impl Fn(T) -> T) {
    for (out, &value) in out.iter_mut().zip(values) {
        *out = f(value);
    }
}

#[inline(always)]
fn map_with<T: Real>(values: &[T], columns: &[f64], out: &mut [T], f: impl Fn(T, f64) -> T) {
    for ((out, &value), &column) in out.iter_mut().zip(values).zip(columns) {
        *out = f(value, column);
    }
}

/// Replaces products by squared distances, and recomputes those that cancellation has spoiled.
#[inline(always)]
fn squared_distances<T: Real>(
    close: T,
    (left, i): (Side<T>, usize),
    (right, j): (Side<T>, usize),
    values: &mut [T],
) {
    let own = left.norms[i];
    let others = &right.norms[j..][..values.len()];
    let mut any_close = false;
    for (value, &other) in values.iter_mut().zip(others) {
        *value = (own + other) - (*value + *value);
        any_close |= *value < close * (own + other);
    }
    if !any_close {
        return;
    }
    let mut strip = usize::MAX;
    let mut exact = [T::ZERO; STRIP];
    for ((value, &other), col) in values.iter_mut().zip(others).zip(j..) {
        if *value < close * (own + other) {
            if strip != col / STRIP {
                (strip, exact) = (
                    col / STRIP,
                    differences(left.panel.strip_of(i), i % STRIP, right.panel.strip_of(col)),
                );
            }
            *value = exact[col % STRIP];
        }
    }
}

/// Σ(x − w)² from one row of a strip to all rows of another, which costs no more than to one of them.
#[inline(always)]
fn differences<T: Real>(left: &[[T; STRIP]], row: usize, right: &[[T; STRIP]]) -> [T; STRIP] {
    let mut totals = [0.0; STRIP];
    for (left, right) in left.chunks(64).zip(right.chunks(64)) {
        let mut sums = [T::ZERO; STRIP];
        for (x, w) in left.iter().zip(right) {
            for lane in 0..STRIP {
                let difference = x[row] - w[lane];
                sums[lane] += difference * difference;
            }
        }
        for lane in 0..STRIP {
            totals[lane] += sums[lane].get();
        }
    }
    totals.map(T::of)
}
