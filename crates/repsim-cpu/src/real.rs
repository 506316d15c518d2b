//! The wide type, f32 or f64, that the hot loops are generic over, and sums of its values.

use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::Pod;
use repsim_core::backend::keys;

use crate::simd::{Interleave, LANES, Lanes, Multiply};

/// The type that products are summed in. Every method is free of branches and calls, so that loops over it
/// vectorise.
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
    + Interleave
{
    const ZERO: Self;

    const INFINITY: Self;
    const IS_F64: bool = size_of::<Self>() == size_of::<f64>();

    /// The first eight of `values`, followed by zeros if there are fewer.
    fn to_lanes<L: Lanes>(values: &[Self]) -> L;

    fn from_lanes<L: Lanes>(lanes: L) -> [Self; LANES];

    fn from_f64(value: f64) -> Self;

    fn to_f64(self) -> f64;

    fn sqrt(self) -> Self;

    /// self·a + b, with one rounding.
    fn mul_add(self, a: Self, b: Self) -> Self;

    /// The nearest f16, for magnitudes below 65,520.
    fn to_half(self) -> Self;

    /// The key for a radix sort: the bits of the magnitude, as an integer. Values that are not negative have the same
    /// order as their keys.
    fn key(self) -> u64;

    /// The value whose [`Real::key`] is `key`.
    fn from_key(key: u64) -> Self;

    fn key_range(values: &[Self]) -> KeyRange;

    /// exp(−self) and 1 − exp(−self), for self ≥ 0.
    fn decay(self) -> Decay<Self>;

    /// A float that [orders cosine distances](keys), for two rows whose dot product is `self`. It has nothing to do
    /// with [`Real::key`].
    fn cosine_key(self, squared_distance: Self) -> Self;
}

/// The least and the greatest [`Real::key`] of some values.
#[derive(Clone, Copy)]
pub struct KeyRange {
    pub min: u64,
    pub max: u64,
}

/// An exponential decay for an exponent t ≥ 0. Each field keeps its digits where the other is near 1.
#[derive(Clone, Copy)]
pub struct Decay<T> {
    /// exp(−t).
    pub exp: T,
    /// 1 − exp(−t).
    pub one_minus_exp: T,
}

// The layout of an f32.
const MANTISSA_BITS: u32 = 23;
const EXPONENT_BIAS: u32 = 127;
const EXPONENT_MASK: u32 = 0x7f80_0000;

impl Real for f32 {
    const ZERO: Self = 0.0;

    const INFINITY: Self = f32::INFINITY;

    #[inline(always)]
    fn to_lanes<L: Lanes>(values: &[Self]) -> L {
        L::from_f32s(values)
    }

    #[inline(always)]
    fn from_lanes<L: Lanes>(lanes: L) -> [Self; LANES] {
        lanes.to_f32s()
    }

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f32::sqrt(self)
    }

    #[inline(always)]
    fn mul_add(self, a: Self, b: Self) -> Self {
        f32::mul_add(self, a, b)
    }

    #[inline(always)]
    fn to_half(self) -> Self {
        // Below 2⁻¹⁴, f16 is subnormal, and its spacing shrinks no further.
        const LEAST_EXPONENT: u32 = (EXPONENT_BIAS - 14) << MANTISSA_BITS;
        // f16 has 10 bits of mantissa.
        const DROPPED_BITS: u32 = MANTISSA_BITS - 10;
        const MANTISSA_OF_1_5: u32 = 1 << (MANTISSA_BITS - 1);

        // `rounder` is 1.5·2^(e + `DROPPED_BITS`), where e is this value's exponent. Floats of its size are spaced as
        // f16 is near this value. So adding it rounds to f16, and subtracting it again is exact.
        let exponent = (self.to_bits() & EXPONENT_MASK).max(LEAST_EXPONENT);
        let rounder = f32::from_bits(exponent + (DROPPED_BITS << MANTISSA_BITS) + MANTISSA_OF_1_5);
        (self + rounder) - rounder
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
    fn key_range(values: &[Self]) -> KeyRange {
        // In u32, a register holds twice as many keys.
        let mut min = u32::MAX;
        let mut max = 0;
        for value in values {
            let key = value.key() as u32;
            min = min.min(key);
            max = max.max(key);
        }
        KeyRange {
            min: min.into(),
            max: max.into(),
        }
    }

    /// exp(−t) = 2⁻ⁿ·(1 + expm1(r)), where n is the whole number nearest t / ln 2, and r = n·ln 2 − t is within ±0.35.
    #[inline(always)]
    fn decay(self) -> Decay<Self> {
        // t is `self`, capped at `MAX_T`. At that cap n is 127, for which `two_to_minus_n` comes out as 0.
        const MAX_T: f32 = 88.0;
        // Adding 1.5·2²³ rounds to a whole number, and leaves that number in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        // The high part of ln 2 has so few bits that its product with n is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

        let t = if self < MAX_T { self } else { MAX_T };
        let n_plus_rounder = t * std::f32::consts::LOG2_E + ROUNDER;
        let n = n_plus_rounder - ROUNDER;
        let r = (n * LN_2_HIGH - t) + n * LN_2_LOW;

        // expm1(r) = r + r²·(1/2! + r/3! + … + r⁵/7!), by Horner's rule.
        let series = [720.0, 120.0, 24.0, 6.0, 2.0]
            .iter()
            .fold(1.0 / 5040.0, |sum, factorial| sum * r + 1.0 / factorial);

        let n_as_integer = n_plus_rounder.to_bits() & 0xff;
        let two_to_minus_n = f32::from_bits(EXPONENT_BIAS.wrapping_sub(n_as_integer) << MANTISSA_BITS);
        let expm1_of_r = r + r * r * series;
        let tail = two_to_minus_n * expm1_of_r;
        Decay {
            exp: two_to_minus_n + tail,
            one_minus_exp: (1.0 - two_to_minus_n) - tail,
        }
    }

    #[inline(always)]
    fn cosine_key(self, squared_distance: Self) -> Self {
        keys::key_f32(self, squared_distance)
    }
}

impl Real for f64 {
    const ZERO: Self = 0.0;

    const INFINITY: Self = f64::INFINITY;

    #[inline(always)]
    fn to_lanes<L: Lanes>(values: &[Self]) -> L {
        L::from_f64s(values)
    }

    #[inline(always)]
    fn from_lanes<L: Lanes>(lanes: L) -> [Self; LANES] {
        lanes.to_f64s()
    }

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f64::sqrt(self)
    }

    #[inline(always)]
    fn mul_add(self, a: Self, b: Self) -> Self {
        f64::mul_add(self, a, b)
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
    fn key_range(values: &[Self]) -> KeyRange {
        let mut min = u64::MAX;
        let mut max = 0;
        for value in values {
            min = min.min(value.key());
            max = max.max(value.key());
        }
        KeyRange { min, max }
    }

    /// As for f32, with the constants of f64 and a longer series.
    #[inline(always)]
    fn decay(self) -> Decay<Self> {
        const MAX_T: f64 = 709.0;
        const ROUNDER: f64 = 6_755_399_441_055_744.0;
        const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
        const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
        /// 12!, 11!, …, 2!.
        const FACTORIALS: [f64; 11] = [
            479_001_600.0,
            39_916_800.0,
            3_628_800.0,
            362_880.0,
            40_320.0,
            5_040.0,
            720.0,
            120.0,
            24.0,
            6.0,
            2.0,
        ];

        let t = if self < MAX_T { self } else { MAX_T };
        let n_plus_rounder = t * std::f64::consts::LOG2_E + ROUNDER;
        let n = n_plus_rounder - ROUNDER;
        let r = (n * LN_2_HIGH - t) + n * LN_2_LOW;
        let series = FACTORIALS
            .iter()
            .fold(1.0 / (13.0 * FACTORIALS[0]), |sum, factorial| {
                sum * r + 1.0 / factorial
            });

        let two_to_minus_n = f64::from_bits(1023u64.wrapping_sub(n_plus_rounder.to_bits() & 0x7ff) << 52);
        let tail = two_to_minus_n * (r + r * r * series);
        Decay {
            exp: two_to_minus_n + tail,
            one_minus_exp: (1.0 - two_to_minus_n) - tail,
        }
    }

    #[inline(always)]
    fn cosine_key(self, squared_distance: Self) -> Self {
        keys::key_f64(self, squared_distance)
    }
}

/// Rounds `values` to f16 in place.
#[inline(always)]
pub fn round_to_half<T: Real>(values: &mut [T]) {
    for value in values {
        *value = value.to_half();
    }
}

/// Adds each term to its sum, as far as the shorter slice goes.
#[inline(always)]
pub fn add_to<T: Real>(sums: &mut [f64], terms: &[T]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term.to_f64();
    }
}

/// Reduces `term(a[k], b[k])` over all k by `join`. There are 16 running results, so every instruction set can
/// vectorise the loop, and all of them join the terms in the same order. To reduce one slice, pass it twice.
#[inline(always)]
pub fn fold_lanes<T: Copy>(
    a: &[T],
    b: &[T],
    term: impl Fn(T, T) -> f64,
    join: impl Fn(f64, f64) -> f64,
) -> f64 {
    const LANES: usize = 16;
    let (a_chunks, a_rest) = a.as_chunks::<LANES>();
    let (b_chunks, b_rest) = b.as_chunks::<LANES>();

    let mut lanes = [0.0; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }

    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
    lanes.into_iter().chain(rest).fold(0.0, join)
}

#[inline(always)]
pub fn sum<T: Real>(values: &[T]) -> f64 {
    fold_lanes(values, values, |value, _| value.to_f64(), f64::add)
}

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    fold_lanes(a, b, f64::mul, f64::add)
}

/// The greater value, as one instruction. Unlike `f64::max`, it makes no promise about NaN.
#[inline(always)]
pub fn greater<T: Real>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// The lesser value, as one instruction. Unlike `f64::min`, it makes no promise about NaN.
#[inline(always)]
pub fn lesser<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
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
        let relative_error = |narrow: f32, exact: f64| (narrow.to_f64() / exact - 1.0).abs();
        for bits in (1e-30f32.to_bits()..87f32.to_bits()).step_by(4099) {
            let t = f32::from_bits(bits);
            let narrow = t.decay();
            let exact = t.to_f64().decay();
            assert!(relative_error(narrow.exp, exact.exp) < 3e-7, "{t}");
            assert!(
                relative_error(narrow.one_minus_exp, exact.one_minus_exp) < 3e-7,
                "{t}"
            );
        }

        for bits in (1e-300f64.to_bits()..708f64.to_bits()).step_by((1 << 46) + 4099) {
            let t = f64::from_bits(bits);
            assert!((t.decay().exp / (-t).exp() - 1.0).abs() < 5e-16, "{t}");
            assert!(
                (t.decay().one_minus_exp / -(-t).exp_m1() - 1.0).abs() < 7e-16,
                "{t}"
            );
        }
        assert_eq!(f64::INFINITY.decay().exp, 0.0);
        assert_eq!(0f32.decay().exp, 1.0);
        assert_eq!(0f32.decay().one_minus_exp, 0.0);
        assert_eq!(f32::INFINITY.decay().exp, 0.0);
        assert_eq!(f32::INFINITY.decay().one_minus_exp, 1.0);
    }
}
