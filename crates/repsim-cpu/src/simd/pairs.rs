//! The registers of the GEMM kernel for [products in 16-bit integers](repsim_core::backend::integers).
//!
//! Two integers take the place of one f32, so a panel of them has the usual layout, and the kernel loads them as usual.
//! Only the multiplication differs: it adds the two products of each lane's pair to a 32-bit sum.

use std::arch::asm;
use std::arch::x86_64::*;

use super::vector::Vector;

/// A register of pairs. With `FUSED`, one VNNI instruction multiplies and adds. Both ways give the same sums.
#[derive(Clone, Copy)]
pub struct Pairs<V, const FUSED: bool>(V);

/// `_mm512_dpwssd_epi32`. The compiler would split that intrinsic into two instructions, to shorten a latency that does
/// not matter here.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn avx512_vnni(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: this function has the instruction, which touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sums,
            in(zmm_reg) a,
            in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// `_mm256_dpwssd_avx_epi32`, likewise.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn avx_vnni(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: this function has the instruction, which touches only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {}, {}, {}",
            inout(ymm_reg) sums,
            in(ymm_reg) a,
            in(ymm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

macro_rules! impl_pairs {
    ($floats:ty, $integers:ty, fused: $fused:expr, products: $products:expr, add: $add:expr, convert: $convert:expr, times: $times:expr) => {
        #[allow(unsafe_op_in_unsafe_fn)]
        impl<const FUSED: bool> Vector for Pairs<$floats, FUSED> {
            type Scalar = f32;
            const LANES: usize = <$floats>::LANES;
            const HOLDS_PAIRS: bool = true;

            #[inline(always)]
            unsafe fn zero() -> Self {
                Self(<$floats>::zero())
            }

            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                Self(<$floats>::splat(value))
            }

            #[inline(always)]
            unsafe fn load(source: *const f32) -> Self {
                Self(<$floats>::load(source))
            }

            #[inline(always)]
            unsafe fn store(self, destination: *mut f32) {
                self.0.store(destination)
            }

            #[inline(always)]
            unsafe fn plus(self, other: Self) -> Self {
                Self(self.0.plus(other.0))
            }

            #[inline(always)]
            unsafe fn plus_product(self, a: Self, b: Self) -> Self {
                let [sums, a, b] = std::mem::transmute::<[$floats; 3], [$integers; 3]>([self.0, a.0, b.0]);
                let sums = if FUSED {
                    $fused(sums, a, b)
                } else {
                    $add(sums, $products(a, b))
                };
                Self(std::mem::transmute::<$integers, $floats>(sums))
            }

            #[inline(always)]
            unsafe fn scaled(self, left_scale: Self, right_scales: Self) -> Self {
                let sums = $convert(std::mem::transmute::<$floats, $integers>(self.0));
                // The scales are multiplied first, so that the two operands may change places.
                Self($times(sums, $times(left_scale.0, right_scales.0)))
            }
        }
    };
}

impl_pairs!(
    __m512, __m512i,
    fused: avx512_vnni,
    products: _mm512_madd_epi16,
    add: _mm512_add_epi32,
    convert: _mm512_cvtepi32_ps,
    times: _mm512_mul_ps
);
impl_pairs!(
    __m256, __m256i,
    fused: avx_vnni,
    products: _mm256_madd_epi16,
    add: _mm256_add_epi32,
    convert: _mm256_cvtepi32_ps,
    times: _mm256_mul_ps
);
