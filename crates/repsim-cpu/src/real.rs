use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::Pod;
use repsim_core::backend::keys;

use crate::simd::Multiply;

/// A wide type. Every method is free of branches and calls at f32, so that loops over it vectorise.
pub trait Real:
    Pod
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + Multiply
{
    const ZERO: Self;

    fn of(value: f64) -> Self;

    fn get(self) -> f64;

    fn root(self) -> Self;

    /// The nearest f16, for magnitudes below 65,520.
    fn to_half(self) -> Self;

    /// An integer that orders values that are not negative.
    fn key(self) -> u64;

    /// The value whose [`Real::key`] is `key`.
    fn from_key(key: u64) -> Self;

    /// The least and the greatest [`Real::key`].
    fn key_extent(values: &[Self]) -> (u64, u64);
    /// exp(−self) and 1 − exp(−self), for self ≥ 0.
    fn decay(self) -> (Self, Self);

    /// The [key](keys) of this product and its squared distance.
    fn cosine_key(self, squared: Self) -> Self;
}

impl Real for f32 {
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn cosine_key(self, squared: Self) -> Self {
        keys::key_f32(self, squared)
    }

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn get(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn to_half(self) -> Self {
        // Adding a number whose last bit is worth f16's last bit here makes the adder do the rounding.
        let exponent = (self.to_bits() & 0x7f80_0000).max((127 - 14) << 23);
        let pivot = f32::from_bits(exponent + (13 << 23) + (1 << 22));
        (self + pivot) - pivot
    }

    #[inline(always)]
    fn key(self) -> u64 {
        self.abs().to_bits().into()
    }

    #[inline(always)]
    fn from_key(key: u64) -> Self {
        Self::from_bits(key as u32)
    }

    #[inline(always)]
    fn key_extent(values: &[Self]) -> (u64, u64) {
        let mut least = u32::MAX;
        let mut most = 0;
        for value in values {
            (least, most) = (least.min(value.key() as u32), most.max(value.key() as u32));
        }
        (least.into(), most.into())
    }

    #[inline(always)]
    fn decay(self) -> (Self, Self) {
        // exp(−t) = 2⁻ⁿ·(1 + expm1(r)), with r = n·ln 2 − t within ±0.35. At n = 127 the power is 0.
        const ROUNDER: f32 = 12_582_912.0;
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let t = if self < 88.0 { self } else { 88.0 };
        let shifted = t * std::f32::consts::LOG2_E + ROUNDER;
        let n = shifted - ROUNDER;
        let r = (n * LN_2_HIGH - t) + n * LN_2_LOW;
        let series = [720.0, 120.0, 24.0, 6.0, 2.0]
            .iter()
            .fold(1.0 / 5040.0, |sum, k| sum * r + 1.0 / k);
        let power = f32::from_bits(127u32.wrapping_sub(shifted.to_bits() & 0xff) << 23);
        let tail = power * (r + r * r * series);
        (power + tail, (1.0 - power) - tail)
    }
}

impl Real for f64 {
    const ZERO: Self = 0.0;

    #[inline(always)]
    fn cosine_key(self, squared: Self) -> Self {
        keys::key_f64(self, squared)
    }

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn get(self) -> f64 {
        self
    }

    #[inline(always)]
    fn root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn to_half(self) -> Self {
        (self as f32).to_half().into()
    }

    #[inline(always)]
    fn key(self) -> u64 {
        self.abs().to_bits()
    }

    #[inline(always)]
    fn from_key(key: u64) -> Self {
        Self::from_bits(key)
    }

    #[inline(always)]
    fn key_extent(values: &[Self]) -> (u64, u64) {
        values.iter().fold((u64::MAX, 0), |(least, most), value| {
            (least.min(value.key()), most.max(value.key()))
        })
    }

    #[inline(always)]
    fn decay(self) -> (Self, Self) {
        ((-self).exp(), -(-self).exp_m1())
    }
}

/// Rounds `values` to f16 in place.
#[inline(always)]
pub fn round_to_half<T: Real>(values: &mut [T]) {
    for value in values {
        *value = value.to_half();
    }
}

/// Folds `term` of each pair of values into 16 running results, in an order that every instruction
/// set can vectorise and none can change.
#[inline(always)]
pub fn fold_lanes<T: Copy>(
    (a, b): (&[T], &[T]),
    term: impl Fn(T, T) -> f64,
    join: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (a, a_rest) = a.as_chunks::<16>();
    let (b, b_rest) = b.as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
    lanes.into_iter().chain(rest).fold(0.0, join)
}

#[inline(always)]
pub fn sum<T: Real>(values: &[T]) -> f64 {
    fold_lanes((values, values), |a, _| a.get(), f64::add)
}

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    fold_lanes((a, b), f64::mul, f64::add)
}

/// The greater value, as one instruction. Unlike `f64::max`, it makes no promise about NaN.
#[inline(always)]
pub fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_matches_f16() {
        for bits in (0..65_519f32.to_bits()).step_by(512) {
            for value in [f32::from_bits(bits), -f32::from_bits(bits + 1)] {
                assert_eq!(value.to_half(), half::f16::from_f32(value).to_f32(), "{value}");
            }
        }
    }

    #[test]
    fn decay_keeps_its_digits_at_both_ends() {
        for bits in (1e-30f32.to_bits()..87f32.to_bits()).step_by(4099) {
            let t = f32::from_bits(bits);
            let ours = t.decay();
            let exact = t.get().decay();
            assert!((ours.0.get() / exact.0 - 1.0).abs() < 3e-7, "{t}");
            assert!((ours.1.get() / exact.1 - 1.0).abs() < 3e-7, "{t}");
        }
        assert_eq!(0f32.decay(), (1.0, 0.0));
        assert_eq!(f32::INFINITY.decay(), (0.0, 1.0));
    }
}
