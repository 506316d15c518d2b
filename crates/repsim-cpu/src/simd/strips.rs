//! The packed layout of a matrix. A *strip* is 16 rows, stored column by column.
//!
//! Both operands of a product have this layout, so one packed layer serves as either side.

use std::ops::Range;

use super::isa::Isa;

/// The rows in a strip.
pub const STRIP: usize = 16;

/// A view of some rows of a packed matrix. Its first row starts a strip.
#[derive(Clone, Copy)]
pub struct Strips<'a, T> {
    /// Strip after strip, each `depth` columns of 16 values. After [`Self::skip_columns`], the slice starts within the
    /// first strip, so it holds fewer than `depth` columns of the last.
    pub values: &'a [T],
    pub rows: usize,
    /// The number of columns in a whole strip.
    pub depth: usize,
    /// Whether the values are packed runs of [16-bit integers](crate::integers).
    pub is_i16: bool,
}

impl<T> Strips<'_, T> {
    /// A view of some rows, of which the first must start a strip.
    pub fn select_rows(self, rows: Range<usize>) -> Self {
        Self {
            values: &self.values[rows.start * self.depth..],
            rows: rows.len(),
            ..self
        }
    }

    /// A view of the same rows, in which column `count` has become column 0.
    pub fn skip_columns(self, count: usize) -> Self {
        Self {
            values: &self.values[count * STRIP..],
            ..self
        }
    }

    /// The address of an entry. It is not checked, and may lie outside the matrix.
    #[inline(always)]
    pub(super) fn address(&self, row: usize, column: usize) -> *const T {
        let offset = (row / STRIP * self.depth + column) * STRIP + row % STRIP;
        self.values.as_ptr().wrapping_add(offset)
    }
}

/// A type whose rows can be packed into strips.
pub trait Interleave: Copy {
    /// Writes 16 equally long `rows` as one strip.
    #[inline(always)]
    fn interleave(_: Isa, rows: &[&[Self]; STRIP], strip: &mut [Self]) {
        interleave_from(0, rows, strip);
    }
}

impl Interleave for f64 {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn interleave(isa: Isa, rows: &[&[f64]; STRIP], strip: &mut [f64]) {
        let avx_columns = columns_for_avx(isa, rows, strip, 2);
        for column in (0..avx_columns).step_by(2) {
            for first_row in [0, 4, 8, 12] {
                // SAFETY: by `columns_for_avx`, the processor has AVX, and the strip and every row have the two columns.
                unsafe { transpose_4_by_2(rows, first_row, column, strip) };
            }
        }
        interleave_from(avx_columns, rows, strip);
    }
}

impl Interleave for f32 {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn interleave(isa: Isa, rows: &[&[f32]; STRIP], strip: &mut [f32]) {
        let avx_columns = columns_for_avx(isa, rows, strip, 4);
        for column in (0..avx_columns).step_by(4) {
            for first_row in [0, 8] {
                // SAFETY: by `columns_for_avx`, the processor has AVX, and the strip and every row have the four columns.
                unsafe { transpose_8_by_4(rows, first_row, column, strip) };
            }
        }
        interleave_from(avx_columns, rows, strip);
    }
}

/// How many of the strip's columns AVX transposes, `at_once` at a time. It is 0 without AVX, and every row has so many.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn columns_for_avx<T>(isa: Isa, rows: &[&[T]; STRIP], strip: &[T], at_once: usize) -> usize {
    let has_avx = !matches!(isa.level, super::isa::Level::Portable);
    let depth = strip.len() / STRIP;
    let columns = if has_avx { depth / at_once * at_once } else { 0 };
    assert!(rows.iter().all(|row| row.len() >= columns));
    columns
}

/// Copies two columns of four rows to their places in the strip.
///
/// # Safety
/// The processor must have AVX. `first_row` must be 0, 4, 8 or 12. Every row, and the strip, must have the two columns
/// from `column` on.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe fn transpose_4_by_2(rows: &[&[f64]; STRIP], first_row: usize, column: usize, strip: &mut [f64]) {
    use std::arch::x86_64::*;

    // Each register holds the two columns of two rows that are two apart.
    let source = |row: usize| rows[first_row + row].as_ptr().add(column);
    let even_rows = _mm256_loadu2_m128d(source(2), source(0));
    let odd_rows = _mm256_loadu2_m128d(source(3), source(1));
    let out = strip.as_mut_ptr().add(column * STRIP + first_row);
    _mm256_storeu_pd(out, _mm256_unpacklo_pd(even_rows, odd_rows));
    _mm256_storeu_pd(out.add(STRIP), _mm256_unpackhi_pd(even_rows, odd_rows));
}

/// Fills the strip's columns from `first_column` on, one value at a time.
#[inline(always)]
fn interleave_from<T: Copy>(first_column: usize, rows: &[&[T]; STRIP], strip: &mut [T]) {
    let (columns, _) = strip.as_chunks_mut::<STRIP>();
    for (k, column) in columns.iter_mut().enumerate().skip(first_column) {
        *column = std::array::from_fn(|row| rows[row][k]);
    }
}

/// Copies four columns of eight rows to their places in the strip.
///
/// # Safety
/// The processor must have AVX. `first_row` must be 0 or 8. Every row, and the strip, must have the four columns from
/// `column` on.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe fn transpose_8_by_4(rows: &[&[f32]; STRIP], first_row: usize, column: usize, strip: &mut [f32]) {
    use std::arch::x86_64::*;

    // Each register holds the four columns of two rows that are four apart.
    let source = |row: usize| rows[first_row + row].as_ptr().add(column);
    let r0 = _mm256_loadu2_m128(source(4), source(0));
    let r1 = _mm256_loadu2_m128(source(5), source(1));
    let r2 = _mm256_loadu2_m128(source(6), source(2));
    let r3 = _mm256_loadu2_m128(source(7), source(3));

    // The unpacks and the shuffles transpose 4 × 4 values in each half of the registers. In each half, the mask 0x44
    // takes the first two values of both arguments, and 0xee the last two.
    let t0 = _mm256_unpacklo_ps(r0, r1);
    let t1 = _mm256_unpackhi_ps(r0, r1);
    let t2 = _mm256_unpacklo_ps(r2, r3);
    let t3 = _mm256_unpackhi_ps(r2, r3);
    let out = strip.as_mut_ptr().add(column * STRIP + first_row);
    _mm256_storeu_ps(out, _mm256_shuffle_ps::<0x44>(t0, t2));
    _mm256_storeu_ps(out.add(STRIP), _mm256_shuffle_ps::<0xee>(t0, t2));
    _mm256_storeu_ps(out.add(2 * STRIP), _mm256_shuffle_ps::<0x44>(t1, t3));
    _mm256_storeu_ps(out.add(3 * STRIP), _mm256_shuffle_ps::<0xee>(t1, t3));
}
