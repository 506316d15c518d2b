//! The few operations on one vector register that the GEMM kernel is written in, for each instruction set.

use std::ops::{Add, Mul};

/// One register of `LANES` scalars.
///
/// # Safety
/// Every method may only be called on a processor that has the register's instructions. The pointer of `load` and of
/// `store` must be valid for `LANES` scalars, and need not be aligned.
pub trait Vector: Copy {
    type Scalar: Copy;
    const LANES: usize;
    /// Whether it multiplies pairs of integers, whose sums must then be [scaled](Self::scaled).
    const HOLDS_PAIRS: bool = false;

    unsafe fn zero() -> Self;

    /// `value` in every lane.
    unsafe fn splat(value: Self::Scalar) -> Self;

    unsafe fn load(source: *const Self::Scalar) -> Self;

    unsafe fn store(self, destination: *mut Self::Scalar);

    unsafe fn plus(self, other: Self) -> Self;

    /// self + a·b, with one rounding unless the register is a portable one.
    unsafe fn plus_product(self, a: Self, b: Self) -> Self;

    /// Turns sums of integers into floats, and multiplies them by their operands' scales.
    #[inline(always)]
    unsafe fn scaled(self, _left_scale: Self, _right_scales: Self) -> Self {
        self
    }
}

/// Implements [`Vector`] from a register's intrinsics.
macro_rules! impl_vector {
    (
        $vector:ty, $scalar:ty,
        splat: $splat:expr,
        plus: $plus:expr,
        plus_product: |$sum:ident, $a:ident, $b:ident| $plus_product:expr,
    ) => {
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Vector for $vector {
            type Scalar = $scalar;
            const LANES: usize = size_of::<Self>() / size_of::<$scalar>();

            #[inline(always)]
            unsafe fn zero() -> Self {
                $splat(0.0)
            }

            #[inline(always)]
            unsafe fn splat(value: $scalar) -> Self {
                $splat(value)
            }

            #[inline(always)]
            unsafe fn load(source: *const $scalar) -> Self {
                source.cast::<Self>().read_unaligned()
            }

            #[inline(always)]
            unsafe fn store(self, destination: *mut $scalar) {
                destination.cast::<Self>().write_unaligned(self)
            }

            #[inline(always)]
            unsafe fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            unsafe fn plus_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                $plus_product
            }
        }
    };
}

#[inline(always)]
fn portable_plus<T: Copy + Add<Output = T>>(a: [T; 4], b: [T; 4]) -> [T; 4] {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn portable_plus_product<T: Copy + Add<Output = T> + Mul<Output = T>>(
    sum: [T; 4],
    a: [T; 4],
    b: [T; 4],
) -> [T; 4] {
    std::array::from_fn(|lane| sum[lane] + a[lane] * b[lane])
}

impl_vector! {
    [f32; 4], f32,
    splat: |value| [value; 4],
    plus: portable_plus,
    plus_product: |sum, a, b| portable_plus_product(sum, a, b),
}

impl_vector! {
    [f64; 4], f64,
    splat: |value| [value; 4],
    plus: portable_plus,
    plus_product: |sum, a, b| portable_plus_product(sum, a, b),
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::x86_64::*;

    use super::Vector;

    impl_vector! {
        __m512, f32,
        splat: _mm512_set1_ps,
        plus: _mm512_add_ps,
        plus_product: |sum, a, b| _mm512_fmadd_ps(a, b, sum),
    }

    impl_vector! {
        __m512d, f64,
        splat: _mm512_set1_pd,
        plus: _mm512_add_pd,
        plus_product: |sum, a, b| _mm512_fmadd_pd(a, b, sum),
    }

    impl_vector! {
        __m256, f32,
        splat: _mm256_set1_ps,
        plus: _mm256_add_ps,
        plus_product: |sum, a, b| _mm256_fmadd_ps(a, b, sum),
    }

    impl_vector! {
        __m256d, f64,
        splat: _mm256_set1_pd,
        plus: _mm256_add_pd,
        plus_product: |sum, a, b| _mm256_fmadd_pd(a, b, sum),
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::aarch64::*;

    use super::Vector;

    impl_vector! {
        float32x4_t, f32,
        splat: vdupq_n_f32,
        plus: vaddq_f32,
        plus_product: |sum, a, b| vfmaq_f32(sum, a, b),
    }

    impl_vector! {
        float64x2_t, f64,
        splat: vdupq_n_f64,
        plus: vaddq_f64,
        plus_product: |sum, a, b| vfmaq_f64(sum, a, b),
    }
}
