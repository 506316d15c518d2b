//! Eight f64 values in vector registers, for the loops that read layers.
//!
//! The compiler vectorises a plain loop well only if it is long, and a row may have just a few columns. Every operation
//! here rounds as plain arithmetic does, so all instruction sets give the same bits.

use std::ops::{Add, Mul, Sub};

use super::isa::{Isa, Level};

/// The values in one [`Lanes`].
pub const LANES: usize = 8;

/// Eight f64 values. The types that implement this are private, so code gets one only from [`Isa::with_lanes`], on a
/// processor that has its instructions.
pub trait Lanes: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    /// `value` in every lane.
    fn splat(value: f64) -> Self;

    /// The first eight of `values`, followed by zeros if there are fewer.
    fn from_f64s(values: &[f64]) -> Self;

    /// Like [`Self::from_f64s`].
    fn from_f32s(values: &[f32]) -> Self;

    fn to_f64s(self) -> [f64; LANES];

    fn to_f32s(self) -> [f32; LANES];

    /// The first `count` lanes, followed by zeros.
    fn first(self, count: usize) -> Self;

    /// In each lane, the greater of this and the magnitude of `other`. It makes no promise about NaN.
    fn max_magnitude(self, other: Self) -> Self;

    /// Adds the upper half of the lanes to the lower half, until one lane is left.
    fn sum(self) -> f64;
}

/// Work that is generic over [`Lanes`]. `run`, and all that it calls, must be `#[inline(always)]`.
pub trait WithLanes {
    fn run<L: Lanes>(self);
}

impl Isa {
    /// Runs `work` with this instruction set's lanes.
    #[inline(always)]
    pub(crate) fn with_lanes(self, work: impl WithLanes) {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(simd) => simd.vectorize(
                #[inline(always)]
                || work.run::<x86_64::Avx512>(),
            ),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(simd) => simd.vectorize(
                #[inline(always)]
                || work.run::<x86_64::Avx2>(),
            ),
            _ => work.run::<Portable>(),
        }
    }
}

/// Implements `+`, `-` and `*` through a type's method `zip`, from the three operations on one of its parts.
macro_rules! impl_operators {
    ($lanes:ty: $($trait:ident, $method:ident, |$a:ident, $b:ident| $operation:expr;)*) => {$(
        impl $trait for $lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, #[inline(always)] |$a, $b| $operation)
            }
        }
    )*};
}

#[derive(Clone, Copy)]
struct Portable([f64; LANES]);

impl Portable {
    #[inline(always)]
    fn zip(self, other: Self, operation: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|lane| operation(self.0[lane], other.0[lane])))
    }
}

impl_operators!(Portable: Add, add, |a, b| a + b; Sub, sub, |a, b| a - b; Mul, mul, |a, b| a * b;);

impl Lanes for Portable {
    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn from_f64s(values: &[f64]) -> Self {
        Self(std::array::from_fn(|lane| {
            values.get(lane).copied().unwrap_or(0.0)
        }))
    }

    #[inline(always)]
    fn from_f32s(values: &[f32]) -> Self {
        Self(std::array::from_fn(|lane| {
            values.get(lane).map_or(0.0, |&value| value.into())
        }))
    }

    #[inline(always)]
    fn to_f64s(self) -> [f64; LANES] {
        self.0
    }

    #[inline(always)]
    fn to_f32s(self) -> [f32; LANES] {
        self.0.map(|value| value as f32)
    }

    #[inline(always)]
    fn first(self, count: usize) -> Self {
        Self::from_f64s(&self.0[..count])
    }

    #[inline(always)]
    fn max_magnitude(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b.abs() { a } else { b.abs() })
    }

    #[inline(always)]
    fn sum(self) -> f64 {
        let [a, b, c, d, e, f, g, h] = self.0;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }
}

/// Every `unsafe` here rests on two facts. The processor has the instructions, as [`Lanes`] explains. And a load reads
/// either eight values of a slice that has them, or only the lanes that its mask selects, which lie within the slice.
#[cfg(target_arch = "x86_64")]
#[allow(clippy::undocumented_unsafe_blocks)]
mod x86_64 {
    use std::arch::x86_64::*;
    use std::ops::{Add, Mul, Sub};

    use super::{LANES, Lanes};

    #[inline(always)]
    unsafe fn sum_of_four(values: __m256d) -> f64 {
        unsafe {
            let pair = _mm_add_pd(_mm256_castpd256_pd128(values), _mm256_extractf128_pd::<1>(values));
            _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)))
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx512(__m512d);

    impl Avx512 {
        #[inline(always)]
        fn zip(self, other: Self, operation: impl Fn(__m512d, __m512d) -> __m512d) -> Self {
            Self(operation(self.0, other.0))
        }

        /// Selects the first `count` lanes.
        #[inline(always)]
        fn mask(count: usize) -> __mmask8 {
            ((1u32 << count.min(LANES)) - 1) as __mmask8
        }
    }

    impl_operators!(Avx512:
        Add, add, |a, b| unsafe { _mm512_add_pd(a, b) };
        Sub, sub, |a, b| unsafe { _mm512_sub_pd(a, b) };
        Mul, mul, |a, b| unsafe { _mm512_mul_pd(a, b) };
    );

    impl Lanes for Avx512 {
        #[inline(always)]
        fn splat(value: f64) -> Self {
            Self(unsafe { _mm512_set1_pd(value) })
        }

        #[inline(always)]
        fn from_f64s(values: &[f64]) -> Self {
            Self(unsafe { _mm512_maskz_loadu_pd(Self::mask(values.len()), values.as_ptr()) })
        }

        #[inline(always)]
        fn from_f32s(values: &[f32]) -> Self {
            Self(unsafe { _mm512_cvtps_pd(_mm256_maskz_loadu_ps(Self::mask(values.len()), values.as_ptr())) })
        }

        #[inline(always)]
        fn to_f64s(self) -> [f64; LANES] {
            unsafe { std::mem::transmute(self.0) }
        }

        #[inline(always)]
        fn to_f32s(self) -> [f32; LANES] {
            unsafe { std::mem::transmute(_mm512_cvtpd_ps(self.0)) }
        }

        #[inline(always)]
        fn first(self, count: usize) -> Self {
            Self(unsafe { _mm512_maskz_mov_pd(Self::mask(count), self.0) })
        }

        #[inline(always)]
        fn max_magnitude(self, other: Self) -> Self {
            Self(unsafe { _mm512_max_pd(self.0, _mm512_abs_pd(other.0)) })
        }

        #[inline(always)]
        fn sum(self) -> f64 {
            unsafe {
                let upper = _mm512_extractf64x4_pd::<1>(self.0);
                sum_of_four(_mm256_add_pd(_mm512_castpd512_pd256(self.0), upper))
            }
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx2 {
        lower: __m256d,
        upper: __m256d,
    }

    impl Avx2 {
        #[inline(always)]
        fn zip(self, other: Self, operation: impl Fn(__m256d, __m256d) -> __m256d) -> Self {
            Self {
                lower: operation(self.lower, other.lower),
                upper: operation(self.upper, other.upper),
            }
        }

        /// All bits are set in the first `count` lanes.
        #[inline(always)]
        fn mask(count: usize) -> Self {
            let lane_numbers = Self::from_eight(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
            lane_numbers.zip(
                Self::splat(count as i32 as f64),
                #[inline(always)]
                |lane, count| unsafe { _mm256_cmp_pd::<_CMP_LT_OQ>(lane, count) },
            )
        }

        #[inline(always)]
        fn from_eight(values: &[f64; LANES]) -> Self {
            let [lower, upper] = unsafe { std::mem::transmute::<[f64; LANES], [__m256d; 2]>(*values) };
            Self { lower, upper }
        }
    }

    impl_operators!(Avx2:
        Add, add, |a, b| unsafe { _mm256_add_pd(a, b) };
        Sub, sub, |a, b| unsafe { _mm256_sub_pd(a, b) };
        Mul, mul, |a, b| unsafe { _mm256_mul_pd(a, b) };
    );

    impl Lanes for Avx2 {
        #[inline(always)]
        fn splat(value: f64) -> Self {
            Self::from_eight(&[value; LANES])
        }

        #[inline(always)]
        fn from_f64s(values: &[f64]) -> Self {
            if let Some(eight) = values.first_chunk() {
                return Self::from_eight(eight);
            }
            let mask = Self::mask(values.len());
            let start = values.as_ptr();
            unsafe {
                Self {
                    lower: _mm256_maskload_pd(start, _mm256_castpd_si256(mask.lower)),
                    upper: _mm256_maskload_pd(start.wrapping_add(LANES / 2), _mm256_castpd_si256(mask.upper)),
                }
            }
        }

        #[inline(always)]
        fn from_f32s(values: &[f32]) -> Self {
            unsafe {
                let singles = if values.len() >= LANES {
                    _mm256_loadu_ps(values.as_ptr())
                } else {
                    let lane_numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                    let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(values.len() as i32), lane_numbers);
                    _mm256_maskload_ps(values.as_ptr(), mask)
                };
                Self {
                    lower: _mm256_cvtps_pd(_mm256_castps256_ps128(singles)),
                    upper: _mm256_cvtps_pd(_mm256_extractf128_ps::<1>(singles)),
                }
            }
        }

        #[inline(always)]
        fn to_f64s(self) -> [f64; LANES] {
            unsafe { std::mem::transmute([self.lower, self.upper]) }
        }

        #[inline(always)]
        fn to_f32s(self) -> [f32; LANES] {
            unsafe { std::mem::transmute([_mm256_cvtpd_ps(self.lower), _mm256_cvtpd_ps(self.upper)]) }
        }

        #[inline(always)]
        fn first(self, count: usize) -> Self {
            if count >= LANES {
                return self;
            }
            self.zip(
                Self::mask(count),
                #[inline(always)]
                |values, mask| unsafe { _mm256_and_pd(values, mask) },
            )
        }

        #[inline(always)]
        fn max_magnitude(self, other: Self) -> Self {
            self.zip(
                other,
                #[inline(always)]
                |a, b| unsafe { _mm256_max_pd(a, _mm256_andnot_pd(_mm256_set1_pd(-0.0), b)) },
            )
        }

        #[inline(always)]
        fn sum(self) -> f64 {
            unsafe { sum_of_four(_mm256_add_pd(self.lower, self.upper)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every operation, on slices of every length.
    struct Exercise<'a>(&'a mut Vec<u64>);

    impl WithLanes for Exercise<'_> {
        #[inline(always)]
        fn run<L: Lanes>(self) {
            let doubles = Vec::from_iter((1..=10).map(|index| f64::from(index).sin() * 1.7f64.powi(index)));
            let singles = Vec::from_iter(doubles.iter().rev().map(|&value| value as f32));
            for len in 0..=doubles.len() {
                let a = L::from_f64s(&doubles[..len]);
                let b = L::from_f32s(&singles[..len]);
                let mixed = (a * b - L::splat(0.3) + a.max_magnitude(b)).first(len.min(LANES));
                self.0.extend(mixed.to_f64s().map(f64::to_bits));
                self.0
                    .extend(mixed.to_f32s().map(|value| u64::from(value.to_bits())));
                self.0.push(mixed.sum().to_bits());
            }
        }
    }

    #[test]
    fn every_instruction_set_has_the_bits_of_plain_arithmetic() {
        let mut expected = Vec::new();
        Exercise(&mut expected).run::<Portable>();
        for isa in Isa::available() {
            let mut actual = Vec::new();
            isa.with_lanes(Exercise(&mut actual));
            assert_eq!(actual, expected, "{isa}");
        }
    }
}
