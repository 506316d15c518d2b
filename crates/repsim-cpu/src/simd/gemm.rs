//! The GEMM kernel: left · rightᵀ, for operands that are packed as [`Strips`].
//!
//! The product is covered by *micro-tiles*, whose sums stay in registers. A micro-tile is a few rows tall, and up to
//! three vector registers wide. Its terms are summed in *runs* of [`TERMS_PER_SUM`].
//!
//! An entry's terms are added in the same order, by fused multiply-adds, wherever the entry lies and whatever the width
//! of a register. So AVX-512, AVX2 and NEON give the same bits.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{float32x4_t, float64x2_t};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};
use std::ops::Range;

use repsim_core::backend::integers::RUN_FEATURES;

use super::isa::{Isa, Level};
#[cfg(target_arch = "x86_64")]
use super::pairs::Pairs;
use super::prefetch::{prefetch_l1, prefetch_l2};
use super::strips::{STRIP, Strips};
use super::vector::Vector;

/// Terms summed in a register before they join the result. Short sums bound rounding error, and keep the
/// right operand's columns in the first-level cache. A term of integers is a pair of features, and a sum of them must be
/// one run, which has one scale.
pub const TERMS_PER_SUM: usize = RUN_FEATURES / 2;

/// The most registers across a micro-tile.
const REGISTERS: usize = 3;

/// How many terms ahead the left operand is prefetched.
const LEFT_PREFETCH_DISTANCE: usize = 8;

/// Which entries (i, j) of a product are needed. Others near the boundary are computed too.
#[derive(Clone, Copy)]
pub enum Keep {
    All,
    /// The upper triangle, and a margin of this many diagonals below it: j + margin ≥ i.
    Upper(usize),
    /// The lower triangle, and a margin of this many diagonals above it: j ≤ i + margin.
    Lower(usize),
}

impl Keep {
    /// The lower triangle, with its diagonal.
    pub const LOWER_TRIANGLE: Self = Self::Lower(0);
}

/// out(i, j) = Σₖ left(i, k)·right(j, k), for k in `terms`.
pub struct Product<'a, T> {
    pub left: Strips<'a, T>,
    pub right: Strips<'a, T>,
    pub terms: Range<usize>,
    pub keep: Keep,
    /// Row-major, with room for whole strips in both directions.
    pub out: &'a mut [T],
    /// The distance from one row of `out` to the next.
    pub stride: usize,
}

impl<T> Product<'_, T> {
    /// Panics unless both operands and the output have room for whole strips. The kernel's pointers rely on that.
    #[inline(always)]
    fn assert_in_bounds(&self) {
        let padded = |rows: usize| rows.next_multiple_of(STRIP);
        for side in [&self.left, &self.right] {
            assert!(!self.terms.is_empty() && self.terms.end <= side.depth);
            let last_strip_start = padded(side.rows).saturating_sub(STRIP) * side.depth;
            assert!(side.values.len() >= last_strip_start + self.terms.end * STRIP);
        }
        assert!(self.stride >= padded(self.right.rows));
        assert!(self.out.len() >= padded(self.left.rows) * self.stride);
    }
}

/// A type that the kernel can multiply.
pub trait Multiply: Copy {
    fn multiply(isa: Isa, product: Product<Self>);
}

/// Implements [`Multiply`] from a scalar's register in each instruction set. A micro-tile has 8 rows where the
/// processor has 32 registers, and otherwise 4.
macro_rules! impl_multiply {
    ($scalar:ty, avx512: $avx512:ty, avx2: $avx2:ty, neon: $neon:ty $(, pairs: $multiply_i16:expr)?) => {
        impl Multiply for $scalar {
            fn multiply(isa: Isa, product: Product<$scalar>) {
                $(
                    #[cfg(target_arch = "x86_64")]
                    if product.left.is_i16 {
                        return $multiply_i16(isa, product);
                    }
                )?
                // SAFETY: each register belongs to the instructions that `isa` has detected.
                unsafe {
                    match isa.level {
                        #[cfg(target_arch = "x86_64")]
                        Level::Avx512(simd) => simd.vectorize(
                            #[inline(always)]
                            || gemm::<$avx512, 8, 3>(product),
                        ),
                        #[cfg(target_arch = "x86_64")]
                        Level::Avx2(simd) => simd.vectorize(
                            #[inline(always)]
                            || gemm::<$avx2, 4, 3>(product),
                        ),
                        #[cfg(target_arch = "aarch64")]
                        Level::Neon(_) => gemm::<$neon, 8, 3>(product),
                        Level::Portable => gemm::<[$scalar; 4], 4, 3>(product),
                    }
                }
            }
        }
    };
}

impl_multiply!(f32, avx512: __m512, avx2: __m256, neon: float32x4_t, pairs: multiply_i16);
impl_multiply!(f64, avx512: __m512d, avx2: __m256d, neon: float64x2_t);

/// Multiplies operands that [hold pairs](Strips::is_i16), over all their terms.
#[cfg(target_arch = "x86_64")]
fn multiply_i16(isa: Isa, product: Product<f32>) {
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    unsafe fn with_avx512_vnni(product: Product<f32>) {
        // SAFETY: this function has the register's instructions.
        unsafe { gemm::<Pairs<__m512, true>, 8, 3>(product) }
    }

    #[target_feature(enable = "avx2,avxvnni")]
    unsafe fn with_avx_vnni(product: Product<f32>) {
        // SAFETY: this function has the register's instructions.
        unsafe { gemm::<Pairs<__m256, true>, 4, 3>(product) }
    }

    // SAFETY: each register belongs to the instructions that `isa` has detected.
    unsafe {
        match (isa.level, isa.has_vnni) {
            (Level::Avx512(_), true) => with_avx512_vnni(product),
            (Level::Avx512(simd), false) => simd.vectorize(
                #[inline(always)]
                || gemm::<Pairs<__m512, false>, 8, 3>(product),
            ),
            (Level::Avx2(_), true) => with_avx_vnni(product),
            (Level::Avx2(simd), false) => simd.vectorize(
                #[inline(always)]
                // The products need a register on their way to the sums, which leaves too few for a width of three.
                || gemm::<Pairs<__m256, false>, 4, 2>(product),
            ),
            (Level::Portable, _) => unreachable!("pairs are packed only for a set that multiplies them"),
        }
    }
}

/// Covers the product with micro-tiles of `ROWS` rows, which must divide [`STRIP`], and up to `WIDTH` registers.
///
/// # Safety
/// The processor must have `V`'s instructions.
#[inline(always)]
unsafe fn gemm<V: Vector, const ROWS: usize, const WIDTH: usize>(product: Product<V::Scalar>) {
    product.assert_in_bounds();
    let Product {
        left,
        right,
        terms,
        keep,
        out,
        stride,
    } = product;
    // A run of integers is followed by a column of scales.
    let scale_columns = usize::from(V::HOLDS_PAIRS);

    for col in (0..right.rows).step_by(WIDTH * V::LANES) {
        let registers = (right.rows - col).div_ceil(V::LANES).min(WIDTH);
        // The rows that need any of these columns. They start at a multiple of `ROWS`.
        let rows = match keep {
            Keep::All => 0..left.rows,
            Keep::Upper(margin) => 0..left.rows.min(col + registers * V::LANES + margin),
            Keep::Lower(margin) => col.saturating_sub(margin) / ROWS * ROWS..left.rows,
        };

        for first_term in terms.clone().step_by(TERMS_PER_SUM + scale_columns) {
            let run_len = TERMS_PER_SUM.min(terms.end - first_term - scale_columns);
            let right_columns =
                [0, 1, 2].map(|register| right.address(col + register * V::LANES, first_term));

            for row in rows.clone().step_by(ROWS) {
                let mut micro_tile = MicroTile {
                    left: left.address(row, first_term),
                    right: right_columns,
                    terms: run_len,
                    out: out.as_mut_ptr().wrapping_add(row * stride + col),
                    stride,
                    overwrites: first_term == terms.start,
                    prefetch: part_of_next_run(right_columns, row / ROWS),
                };

                // A micro-tile on the triangle's edge skips the registers whose columns lie wholly outside the
                // triangle.
                let needed_registers = match keep {
                    Keep::All => 0..registers,
                    Keep::Upper(margin) => row.saturating_sub(col + margin) / V::LANES..registers,
                    Keep::Lower(margin) => 0..(row + ROWS + margin - col).div_ceil(V::LANES).min(registers),
                };
                if needed_registers.start > 0 {
                    // The needed registers move to the front. They are [1, 2], [1] or [2], so a second one can only be
                    // register 2. The entries after them are not read.
                    let last = right_columns[REGISTERS - 1];
                    micro_tile.right = [right_columns[needed_registers.start], last, last];
                    micro_tile.out = micro_tile.out.wrapping_add(needed_registers.start * V::LANES);
                }

                // SAFETY: the caller vouches for the instructions. `ROWS` and `LANES` divide a strip, so a micro-tile
                // stays within the padded rows and columns that `assert_in_bounds` found room for.
                unsafe {
                    match needed_registers.end - needed_registers.start {
                        3 => multiply_micro_tile::<V, ROWS, 3>(micro_tile),
                        2 => multiply_micro_tile::<V, ROWS, 2>(micro_tile),
                        _ => multiply_micro_tile::<V, ROWS, 1>(micro_tile),
                    }
                }
            }
        }
    }
}

/// The micro-tiles below each other share the prefetching of the right operand's next run. This is where number `turn`
/// of them starts. Each takes a quarter of the run for one of the three registers, so twelve of them fetch it all.
#[inline(always)]
fn part_of_next_run<T>(right_columns: [*const T; REGISTERS], turn: usize) -> *const T {
    let register = turn % REGISTERS;
    let quarter = turn / REGISTERS % 4;
    let terms_ahead = TERMS_PER_SUM + quarter * TERMS_PER_SUM / 4;
    right_columns[register].wrapping_add(terms_ahead * STRIP)
}

/// One run of the terms of a micro-tile.
#[derive(Clone, Copy)]
struct MicroTile<T> {
    /// The first term of its first row, in a strip of the left operand.
    left: *const T,
    /// For each register, the first term of its first column, in a strip of the right operand.
    right: [*const T; REGISTERS],
    /// The number of terms, which is at most [`TERMS_PER_SUM`].
    terms: usize,
    /// Its first entry in the output.
    out: *mut T,
    stride: usize,
    /// The first run overwrites the output, and later runs add to it.
    overwrites: bool,
    /// The values from here on are fetched for a later run. Any address will do.
    prefetch: *const T,
}

/// Sums the terms of `ROWS` rows by `WIDTH` registers, and writes them or adds them to the output.
///
/// # Safety
/// The processor must have `V`'s instructions. `left` must point into a strip with `terms` more columns and `ROWS` more
/// rows, and each of the first `WIDTH` of `right` into one with `terms` more columns and `LANES` more rows. `out` must
/// be valid for `ROWS` rows of `WIDTH` registers, `stride` scalars apart. Strips of pairs must have one more column.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]
unsafe fn multiply_micro_tile<V: Vector, const ROWS: usize, const WIDTH: usize>(
    micro_tile: MicroTile<V::Scalar>,
) {
    let MicroTile {
        left,
        right,
        terms,
        out,
        stride,
        overwrites,
        prefetch,
    } = micro_tile;

    let mut sums = [[V::zero(); WIDTH]; ROWS];
    // One term of the next run is prefetched for every four that are added, which makes this micro-tile's quarter.
    for group in 0..terms / 4 {
        prefetch_l2(prefetch.wrapping_add(group * STRIP));
        for k in 4 * group..4 * group + 4 {
            add_term(&mut sums, left, right, k);
        }
    }
    for k in terms / 4 * 4..terms {
        add_term(&mut sums, left, right, k);
    }

    for i in 0..ROWS {
        for j in 0..WIDTH {
            let entries = out.add(i * stride + j * V::LANES);
            let mut total = sums[i][j];
            if V::HOLDS_PAIRS {
                let left_scale = V::splat(*left.add(terms * STRIP + i));
                total = total.scaled(left_scale, V::load(right[j].add(terms * STRIP)));
            }
            if !overwrites {
                total = total.plus(V::load(entries));
            }
            total.store(entries);
        }
    }
}

/// Adds term `k` to the sums of a micro-tile.
///
/// # Safety
/// The processor, `left` and `right` must be as [`multiply_micro_tile`] requires, and `k` below its `terms`.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]
unsafe fn add_term<V: Vector, const ROWS: usize, const WIDTH: usize>(
    sums: &mut [[V; WIDTH]; ROWS],
    left: *const V::Scalar,
    right: [*const V::Scalar; REGISTERS],
    k: usize,
) {
    prefetch_l1(left.wrapping_add((k + LEFT_PREFETCH_DISTANCE) * STRIP));

    let mut right_values = [V::zero(); WIDTH];
    for j in 0..WIDTH {
        right_values[j] = V::load(right[j].add(k * STRIP));
    }
    for i in 0..ROWS {
        let left_value = V::splat(*left.add(k * STRIP + i));
        for j in 0..WIDTH {
            sums[i][j] = sums[i][j].plus_product(left_value, right_values[j]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::real::Real;

    const LEFT_SEED: usize = 1;
    const RIGHT_SEED: usize = 2;

    /// Small integers make every sum exact, so the kernel must match a naive product to the bit.
    fn entry(seed: usize, row: usize, k: usize) -> f64 {
        ((row * 31 + k * k + seed * row * k) % 13) as f64 - 6.0
    }

    fn packed<T: Real>(isa: Isa, seed: usize, rows: usize, depth: usize) -> Vec<T> {
        let row = |row: usize| -> Vec<T> { (0..depth).map(|k| T::from_f64(entry(seed, row, k))).collect() };
        let mut values = vec![T::ZERO; rows.next_multiple_of(STRIP) * depth];
        for (index, strip) in values.chunks_mut(STRIP * depth).enumerate() {
            let strip_rows: [Vec<T>; STRIP] = std::array::from_fn(|lane| row(index * STRIP + lane));
            T::interleave(isa, &strip_rows.each_ref().map(Vec::as_slice), strip);
        }
        values
    }

    fn is_needed(keep: Keep, i: usize, j: usize) -> bool {
        match keep {
            Keep::All => true,
            Keep::Upper(margin) => j + margin >= i,
            Keep::Lower(margin) => j <= i + margin,
        }
    }

    fn assert_matches_naive<T: Real>(isa: Isa, rows: usize, cols: usize, depth: usize, keep: Keep) {
        let left = packed::<T>(isa, LEFT_SEED, rows, depth);
        let right = packed::<T>(isa, RIGHT_SEED, cols, depth);
        let terms = depth / 4..depth;
        let stride = cols.next_multiple_of(STRIP);
        let mut out = vec![T::from_f64(f64::NAN); rows.next_multiple_of(STRIP) * stride];

        let product = Product {
            left: Strips {
                values: &left,
                rows,
                depth,
                is_i16: false,
            },
            right: Strips {
                values: &right,
                rows: cols,
                depth,
                is_i16: false,
            },
            terms: terms.clone(),
            keep,
            out: &mut out,
            stride,
        };
        T::multiply(isa, product);

        for i in 0..rows {
            for j in (0..cols).filter(|&j| is_needed(keep, i, j)) {
                let expected: f64 = terms
                    .clone()
                    .map(|k| entry(LEFT_SEED, i, k) * entry(RIGHT_SEED, j, k))
                    .sum();
                let actual = out[i * stride + j].to_f64();
                assert_eq!(actual, expected, "{isa} {rows}×{cols}×{depth} at ({i}, {j})");
            }
        }
    }

    #[test]
    fn every_instruction_set_matches_a_naive_product() {
        let shapes = [
            (1, 1, 1),
            (17, 33, 5),
            (50, 97, 700),
            (64, 48, 256),
            (101, 7, 131),
        ];
        let keeps = [
            Keep::All,
            Keep::Upper(0),
            Keep::Upper(32),
            Keep::Lower(0),
            Keep::Lower(16),
        ];
        for isa in Isa::available() {
            for (rows, cols, depth) in shapes {
                for keep in keeps {
                    assert_matches_naive::<f32>(isa, rows, cols, depth, keep);
                    assert_matches_naive::<f64>(isa, rows, cols, depth, keep);
                }
            }
        }
    }
}
