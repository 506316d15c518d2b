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

/// Defines a function that adds the products of `a` and `b` to `sums`, by the given instructions. With intrinsics, the
/// compiler would split a fused instruction in two, and reorder the integer sums until they no longer fit the registers.
macro_rules! multiply_and_add {
    ($name:ident, $features:literal, $vector:ty, $class:ident, [$($instruction:literal),*] $(, $temporary:ident)?) => {
        #[inline]
        #[allow(unused)]
        #[target_feature(enable = $features)]
        fn $name(mut sums: $vector, a: $vector, b: $vector) -> $vector {
            // The compiler needs a type even for an output that is not used.
            $(let $temporary: $vector;)?
            // SAFETY: this function has the instructions, which touch only these registers.
            unsafe {
                asm!(
                    $($instruction,)*
                    sums = inout($class) sums,
                    a = in($class) a,
                    b = in($class) b,
                    $($temporary = out($class) $temporary,)?
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}

multiply_and_add!(
    avx512_vnni,
    "avx512f,avx512vnni",
    __m512i,
    zmm_reg,
    ["vpdpwssd {sums}, {a}, {b}"]
);
multiply_and_add!(
    avx_vnni,
    "avx2,avxvnni",
    __m256i,
    ymm_reg,
    ["{{vex}} vpdpwssd {sums}, {a}, {b}"]
);
multiply_and_add!(
    avx512_in_two_steps,
    "avx512f,avx512bw",
    __m512i,
    zmm_reg,
    [
        "vpmaddwd {products}, {a}, {b}",
        "vpaddd {sums}, {sums}, {products}"
    ],
    products
);
multiply_and_add!(
    avx2_in_two_steps,
    "avx2",
    __m256i,
    ymm_reg,
    [
        "vpmaddwd {products}, {a}, {b}",
        "vpaddd {sums}, {sums}, {products}"
    ],
    products
);

macro_rules! impl_pairs {
    ($floats:ty, $integers:ty, fused: $fused:expr, unfused: $unfused:expr, convert: $convert:expr, times: $times:expr) => {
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
                    $unfused(sums, a, b)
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
    unfused: avx512_in_two_steps,
    convert: _mm512_cvtepi32_ps,
    times: _mm512_mul_ps
);
impl_pairs!(
    __m256, __m256i,
    fused: avx_vnni,
    unfused: avx2_in_two_steps,
    convert: _mm256_cvtepi32_ps,
    times: _mm256_mul_ps
);
