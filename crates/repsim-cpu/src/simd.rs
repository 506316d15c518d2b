//! The matrix-product kernel and the choice of instructions. All of this crate's `unsafe` is here.
//!
//! `pulp` finds the instructions and compiles for them. A dispatch by hand was no faster on any row of the benchmark.
//!
//! Both operands are *strips*: 16 rows, stored column by column. One packed layer therefore serves as
//! either side of a product. Each entry is summed in the same order wherever it lies in a block, and
//! with whichever fused instructions, so AVX-512, AVX2 and NEON give the same bits.

use std::fmt;
use std::ops::Range;

/// The rows in a strip.
pub const STRIP: usize = 16;

/// Terms summed in a register before they join the result. It bounds rounding error, and keeps the
/// right operand's columns in the first-level cache.
const RUN: usize = 128;

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable,
}

impl Isa {
    /// Every set that this processor has, the best first.
    pub fn available() -> Vec<Self> {
        let found = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Level::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Level::Neon),
            Some(Level::Portable),
        ];
        found.into_iter().flatten().map(Self).collect()
    }

    /// The fastest set that this processor has.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// Whether they include fused multiply-adds.
    #[inline(always)]
    pub(crate) fn fuses(self) -> bool {
        !matches!(self.0, Level::Portable)
    }

    /// Runs `work` compiled for these instructions. It and all that it calls must be `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(simd) => simd.vectorize(work),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(simd) => simd.vectorize(work),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(simd) => simd.vectorize(work),
            Level::Portable => work(),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            Level::Portable => "portable",
        })
    }
}

/// Rows of a packed matrix, from the start of a strip.
#[derive(Clone, Copy)]
pub struct Strips<'a, T> {
    /// Strip after strip, each `depth` × 16. The last may end with the last term that is used.
    pub values: &'a [T],
    pub rows: usize,
    pub depth: usize,
}

impl<T> Strips<'_, T> {
    /// Some rows, which start a strip.
    pub fn rows(self, rows: Range<usize>) -> Self {
        Self {
            values: &self.values[rows.start * self.depth..],
            rows: rows.len(),
            ..self
        }
    }

    /// The same rows, in which term `first` has become term 0.
    pub fn skipping(self, first: usize) -> Self {
        Self {
            values: &self.values[first * STRIP..],
            ..self
        }
    }
}

/// Which entries (i, j) of a product are needed. Others near the boundary are computed too.
#[derive(Clone, Copy)]
pub enum Keep {
    All,
    /// j + this ≥ i.
    Upper(usize),
    /// j ≤ i + this.
    Lower(usize),
}

/// out(i, j) = Σₖ left(i, k)·right(j, k) over `terms`.
pub struct Product<'a, T> {
    pub left: Strips<'a, T>,
    pub right: Strips<'a, T>,
    pub terms: Range<usize>,
    pub keep: Keep,
    /// Row-major, with room for whole strips in both directions.
    pub out: &'a mut [T],
    pub stride: usize,
}

/// The operations that have hand-written instructions.
pub trait Multiply: Copy {
    fn multiply(isa: Isa, product: Product<Self>);

    /// Writes 16 equally long `rows` as one strip.
    #[inline(always)]
    fn interleave(_: Isa, rows: &[&[Self]; STRIP], strip: &mut [Self]) {
        interleave_from(0, rows, strip);
    }
}

#[inline(always)]
fn interleave_from<T: Copy>(start: usize, rows: &[&[T]; STRIP], strip: &mut [T]) {
    for (k, column) in strip
        .as_chunks_mut::<STRIP>()
        .0
        .iter_mut()
        .enumerate()
        .skip(start)
    {
        *column = std::array::from_fn(|row| rows[row][k]);
    }
}

/// One register. Every method needs the register's instructions, and pointers to `LANES` values.
trait Vector: Copy {
    type Scalar: Copy;
    const LANES: usize;
    unsafe fn zero() -> Self;
    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(from: *const Self::Scalar) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar);
    unsafe fn plus(self, other: Self) -> Self;
    unsafe fn plus_product(self, a: Self, b: Self) -> Self;
}

macro_rules! vector {
    ($vector:ty, $scalar:ty, $splat:expr, $add:expr, |$sum:ident, $a:ident, $b:ident| $fused:expr) => {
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
            unsafe fn load(from: *const $scalar) -> Self {
                from.cast::<Self>().read_unaligned()
            }
            #[inline(always)]
            unsafe fn store(self, to: *mut $scalar) {
                to.cast::<Self>().write_unaligned(self)
            }
            #[inline(always)]
            unsafe fn plus(self, other: Self) -> Self {
                $add(self, other)
            }
            #[inline(always)]
            unsafe fn plus_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                $fused
            }
        }
    };
}

fn add_each<T: Copy + std::ops::Add<Output = T>>(a: [T; 4], b: [T; 4]) -> [T; 4] {
    std::array::from_fn(|lane| a[lane] + b[lane])
}
vector!(
    [f32; 4],
    f32,
    |x| [x; 4],
    add_each,
    |s, a, b| std::array::from_fn(|i| s[i] + a[i] * b[i])
);
vector!(
    [f64; 4],
    f64,
    |x| [x; 4],
    add_each,
    |s, a, b| std::array::from_fn(|i| s[i] + a[i] * b[i])
);

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(target_arch = "x86_64")]
const _: () = {
    vector!(__m512, f32, _mm512_set1_ps, _mm512_add_ps, |s, a, b| {
        _mm512_fmadd_ps(a, b, s)
    });
    vector!(__m512d, f64, _mm512_set1_pd, _mm512_add_pd, |s, a, b| {
        _mm512_fmadd_pd(a, b, s)
    });
    vector!(__m256, f32, _mm256_set1_ps, _mm256_add_ps, |s, a, b| {
        _mm256_fmadd_ps(a, b, s)
    });
    vector!(__m256d, f64, _mm256_set1_pd, _mm256_add_pd, |s, a, b| {
        _mm256_fmadd_pd(a, b, s)
    });
};

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "aarch64")]
const _: () = {
    vector!(float32x4_t, f32, vdupq_n_f32, vaddq_f32, |s, a, b| vfmaq_f32(
        s, a, b
    ));
    vector!(float64x2_t, f64, vdupq_n_f64, vaddq_f64, |s, a, b| vfmaq_f64(
        s, a, b
    ));
};

macro_rules! multiply {
    ($scalar:ty, $avx512:ty, $avx2:ty, $neon:ty) => {
        fn multiply(isa: Isa, product: Product<$scalar>) {
            // SAFETY: each register belongs to the instructions that `isa` has detected.
            unsafe {
                match isa.0 {
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx512(_) => isa.run(
                        #[inline(always)]
                        || sweep::<$avx512, 8>(product),
                    ),
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx2(_) => isa.run(
                        #[inline(always)]
                        || sweep::<$avx2, 4>(product),
                    ),
                    #[cfg(target_arch = "aarch64")]
                    Level::Neon(_) => sweep::<$neon, 8>(product),
                    Level::Portable => sweep::<[$scalar; 4], 4>(product),
                }
            }
        }
    };
}

impl Multiply for f64 {
    multiply!(f64, __m512d, __m256d, float64x2_t);
}

impl Multiply for f32 {
    multiply!(f32, __m512, __m256, float32x4_t);

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn interleave(isa: Isa, rows: &[&[f32]; STRIP], strip: &mut [f32]) {
        let whole = if isa.fuses() {
            strip.len() / STRIP / 4 * 4
        } else {
            0
        };
        assert!(rows.iter().all(|row| row.len() >= whole));
        for k in (0..whole).step_by(4) {
            for half in [0, 8] {
                // SAFETY: both other levels have AVX. Columns k..k + 4 are in every row and in the strip.
                unsafe {
                    // Each register holds four columns of two rows, four apart; then 4 × 4 transposes.
                    let load = |r: usize| rows[half + r].as_ptr().add(k);
                    let r0 = _mm256_loadu2_m128(load(4), load(0));
                    let r1 = _mm256_loadu2_m128(load(5), load(1));
                    let r2 = _mm256_loadu2_m128(load(6), load(2));
                    let r3 = _mm256_loadu2_m128(load(7), load(3));
                    let t0 = _mm256_unpacklo_ps(r0, r1);
                    let t1 = _mm256_unpackhi_ps(r0, r1);
                    let t2 = _mm256_unpacklo_ps(r2, r3);
                    let t3 = _mm256_unpackhi_ps(r2, r3);
                    let to = strip.as_mut_ptr().add(k * STRIP + half);
                    _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(t0, t2));
                    _mm256_storeu_ps(to.add(STRIP), _mm256_shuffle_ps::<0xee>(t0, t2));
                    _mm256_storeu_ps(to.add(2 * STRIP), _mm256_shuffle_ps::<0x44>(t1, t3));
                    _mm256_storeu_ps(to.add(3 * STRIP), _mm256_shuffle_ps::<0xee>(t1, t3));
                }
            }
        }
        interleave_from(whole, rows, strip);
    }
}

/// Covers the product with blocks of `ROWS` rows by three registers.
///
/// # Safety
/// The processor must have `V`'s instructions.
#[inline(always)]
unsafe fn sweep<V: Vector, const ROWS: usize>(product: Product<V::Scalar>) {
    let Product {
        left,
        right,
        terms,
        keep,
        out,
        stride,
    } = product;
    let padded = |rows: usize| rows.next_multiple_of(STRIP);
    for side in [left, right] {
        assert!(!terms.is_empty() && terms.end <= side.depth);
        assert!(
            side.values.len() >= padded(side.rows).saturating_sub(STRIP) * side.depth + terms.end * STRIP
        );
    }
    assert!(stride >= padded(right.rows) && out.len() >= padded(left.rows) * stride);
    let at = |side: Strips<V::Scalar>, row: usize, k: usize| {
        side.values
            .as_ptr()
            .wrapping_add((row / STRIP * side.depth + k) * STRIP + row % STRIP)
    };
    for col in (0..right.rows).step_by(3 * V::LANES) {
        let registers = (right.rows - col).div_ceil(V::LANES).min(3);
        let rows = match keep {
            Keep::All => 0..left.rows,
            Keep::Upper(lead) => 0..left.rows.min(col + registers * V::LANES + lead),
            Keep::Lower(lead) => col.saturating_sub(lead) / ROWS * ROWS..left.rows,
        };
        for k in terms.clone().step_by(RUN) {
            let run = RUN.min(terms.end - k);
            let first = k == terms.start;
            let b = [0, 1, 2].map(|register| at(right, col + register * V::LANES, k));
            for row in rows.clone().step_by(ROWS) {
                let a = at(left, row, k);
                let c = out.as_mut_ptr().wrapping_add(row * stride + col);
                // Twelve blocks in turn fetch a quarter each of a register's next run.
                let turn = row / ROWS;
                let next = b[turn % 3].wrapping_add((RUN + turn / 3 % 4 * RUN / 4) * STRIP);
                // A block on the diagonal does without the registers that lie wholly beyond it.
                let (skipped, end) = match keep {
                    Keep::All => (0, registers),
                    Keep::Upper(lead) => (row.saturating_sub(col + lead) / V::LANES, registers),
                    Keep::Lower(lead) => (0, (row + ROWS + lead - col).div_ceil(V::LANES).min(registers)),
                };
                let (b, c) = match skipped {
                    0 => (b, c),
                    _ => ([b[skipped], b[2], b[2]], c.wrapping_add(skipped * V::LANES)),
                };
                // SAFETY: `ROWS` and `LANES` divide a strip, so a block stays within the padded rows and
                // columns that the assertions above found room for.
                unsafe {
                    match end - skipped {
                        3 => block::<V, ROWS, 3>(run, a, b, c, stride, first, next),
                        2 => block::<V, ROWS, 2>(run, a, b, c, stride, first, next),
                        _ => block::<V, ROWS, 1>(run, a, b, c, stride, first, next),
                    }
                }
            }
        }
    }
}

/// Sums `run` terms of a block in registers, and stores them in `c` or adds them to it.
///
/// # Safety
/// `a` and the first `WIDE` of `b` point into strips with `run` more columns, with `ROWS` and `LANES` rows
/// left in them. `c` has `ROWS` rows of `WIDE` registers.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]
unsafe fn block<V: Vector, const ROWS: usize, const WIDE: usize>(
    run: usize,
    a: *const V::Scalar,
    b: [*const V::Scalar; 3],
    c: *mut V::Scalar,
    stride: usize,
    first: bool,
    next: *const V::Scalar,
) {
    let mut sums = [[V::zero(); WIDE]; ROWS];
    for four in 0..run / 4 {
        prefetch::<false, _>(next.wrapping_add(four * STRIP));
        for k in 4 * four..4 * four + 4 {
            step(&mut sums, a, b, k);
        }
    }
    for k in run / 4 * 4..run {
        step(&mut sums, a, b, k);
    }
    for i in 0..ROWS {
        for j in 0..WIDE {
            let to = c.add(i * stride + j * V::LANES);
            if first {
                sums[i][j]
            } else {
                sums[i][j].plus(V::load(to))
            }
            .store(to);
        }
    }
}

/// Adds term `k` to a block.
///
/// # Safety
/// As for [`block`], with `k` below its `run`.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]
unsafe fn step<V: Vector, const ROWS: usize, const WIDE: usize>(
    sums: &mut [[V; WIDE]; ROWS],
    a: *const V::Scalar,
    b: [*const V::Scalar; 3],
    k: usize,
) {
    prefetch::<true, _>(a.wrapping_add((k + 8) * STRIP));
    let mut right = [V::zero(); WIDE];
    for j in 0..WIDE {
        right[j] = V::load(b[j].add(k * STRIP));
    }
    for i in 0..ROWS {
        let left = V::splat(*a.add(k * STRIP + i));
        for j in 0..WIDE {
            sums[i][j] = sums[i][j].plus_product(left, right[j]);
        }
    }
}

/// Asks for a cache line, in the first level if it is needed `SOON` and else in the second.
#[inline(always)]
pub fn prefetch<const SOON: bool, T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has it, and it never faults, whatever the address.
    unsafe {
        if SOON {
            _mm_prefetch::<_MM_HINT_T0>(_address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(_address.cast())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::real::Real;

    /// Small integers make every sum exact, so the kernel must match a naive product to the bit.
    fn check<T: Real>(isa: Isa, (m, n, depth): (usize, usize, usize), keep: Keep) {
        let value =
            |seed: usize, row: usize, k: usize| ((row * 31 + k * k + seed * row * k) % 13) as f64 - 6.0;
        let pack = |seed: usize, rows: usize| {
            let mut values = vec![T::ZERO; rows.next_multiple_of(STRIP) * depth];
            for (s, strip) in values.chunks_mut(STRIP * depth).enumerate() {
                let rows: [Vec<T>; STRIP] = std::array::from_fn(|r| {
                    (0..depth).map(|k| T::of(value(seed, s * STRIP + r, k))).collect()
                });
                T::interleave(isa, &rows.each_ref().map(Vec::as_slice), strip);
            }
            values
        };
        let a = pack(1, m);
        let b = pack(2, n);
        let stride = n.next_multiple_of(STRIP);
        let mut out = vec![T::of(f64::NAN); m.next_multiple_of(STRIP) * stride];
        let left = Strips {
            values: &a,
            rows: m,
            depth,
        };
        let right = Strips {
            values: &b,
            rows: n,
            depth,
        };
        let terms = depth / 4..depth;
        T::multiply(
            isa,
            Product {
                left,
                right,
                terms: terms.clone(),
                keep,
                out: &mut out,
                stride,
            },
        );
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let needed = match keep {
                Keep::All => true,
                Keep::Upper(lead) => j + lead >= i,
                Keep::Lower(lead) => j <= i + lead,
            };
            let expected: f64 = terms.clone().map(|k| value(1, i, k) * value(2, j, k)).sum();
            assert!(
                !needed || out[i * stride + j].get() == expected,
                "{isa} {m}×{n}×{depth} at ({i}, {j})"
            );
        }
    }

    #[test]
    fn every_instruction_set_matches_a_naive_product() {
        for isa in Isa::available() {
            for shape in [
                (1, 1, 1),
                (17, 33, 5),
                (50, 97, 700),
                (64, 48, 256),
                (101, 7, 131),
            ] {
                for keep in [
                    Keep::All,
                    Keep::Upper(0),
                    Keep::Upper(32),
                    Keep::Lower(0),
                    Keep::Lower(16),
                ] {
                    check::<f32>(isa, shape, keep);
                    check::<f64>(isa, shape, keep);
                }
            }
        }
    }
}
