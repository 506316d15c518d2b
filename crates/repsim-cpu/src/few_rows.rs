//! The products of a stack's rows where those are few, as for one pair of layers. The GEMM kernel would pad them to 16.
//!
//! Here the lanes of a vector hold 16 consecutive sums of one row, and not 16 rows. Each product's terms are added in
//! the order that the [`Multiplier`](crate::multiplier::Multiplier) adds them in, so both give the same bits.

use std::ops::Range;

use repsim_core::{Result, Slots};

use crate::buffer::Buffer;
use crate::multiplier::CHUNK;
use crate::real::{Real, round_to_half};
use crate::simd::{STRIP, TERMS_PER_SUM};
use crate::{Cpu, Stack};

/// With more rows, the kernel is quicker.
const MOST_ROWS: usize = 4;

/// The columns of the stack that are multiplied at once.
const SPAN: usize = STRIP * TERMS_PER_SUM;

/// Whether [`add_products`] is the better way. It needs fused multiply-adds to match the kernel.
pub fn suits(cpu: &Cpu, stack: &Stack) -> bool {
    stack.rows() <= MOST_ROWS && cpu.isa.has_fused_multiply_add()
}

/// Adds the product of each slot's two rows over `columns` to that slot's sum.
pub fn add_products<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    slots: Slots,
    columns: Range<usize>,
    needs_rounding: bool,
    sums: &mut [f64],
) -> Result<()> {
    let mut buffer = Buffer::<T>::unspecified((stack.rows() + 1) * SPAN)?;
    let (padded, packed) = buffer.split_at_mut(SPAN);
    let pairs = Vec::from_iter((0..slots.count()).map(|slot| slots.pair(slot)));
    cpu.isa.run(
        #[inline(always)]
        || {
            for start in columns.clone().step_by(SPAN) {
                let len = SPAN.min(columns.end - start);
                for (row, strip) in packed.chunks_exact_mut(SPAN).enumerate() {
                    let mut values = &stack.row::<T>(row)[start..][..len];
                    if len < SPAN {
                        padded[..len].copy_from_slice(values);
                        padded[len..].fill(T::ZERO);
                        values = padded;
                    }
                    T::interleave(
                        cpu.isa,
                        &std::array::from_fn(|run| &values[run * TERMS_PER_SUM..]),
                        strip,
                    );
                }
                if needs_rounding {
                    round_to_half(packed);
                }

                for (sum, &(a, b)) in sums.iter_mut().zip(&pairs) {
                    let by_run = run_products(&packed[a * SPAN..][..SPAN], &packed[b * SPAN..][..SPAN]);
                    for runs_of_chunk in by_run.chunks_exact(CHUNK / TERMS_PER_SUM) {
                        *sum += runs_of_chunk
                            .iter()
                            .fold(T::ZERO, |total, &run| total + run)
                            .to_f64();
                    }
                }
            }
        },
    );
    Ok(())
}

#[inline(always)]
fn run_products<T: Real>(a: &[T], b: &[T]) -> [T; STRIP] {
    let mut sums = [T::ZERO; STRIP];
    for (a, b) in a.as_chunks::<STRIP>().0.iter().zip(b.as_chunks::<STRIP>().0) {
        for lane in 0..STRIP {
            sums[lane] = a[lane].mul_add(b[lane], sums[lane]);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use repsim_core::backend::Purpose;
    use repsim_core::{Precision, probe_weight};

    use super::*;
    use crate::accumulate::accumulate;

    fn sums_of_first_rows(cpu: &Cpu, rows: usize, len: usize) -> Vec<f64> {
        let mut stack = Stack::new(rows, len, size_of::<f32>(), Purpose::Output).unwrap();
        for (row, values) in stack.rows_mut::<f32>().enumerate() {
            for (column, value) in values.iter_mut().enumerate() {
                *value = probe_weight(7 * column + row) as f32 - 0.4;
            }
        }
        let sums = accumulate::<f32>(cpu, &stack, 1..len, Slots::Triangle(rows), true).unwrap();
        [&sums.products[..3], &sums.totals[..2]].concat()
    }

    #[test]
    fn two_rows_alone_have_the_sums_that_they_have_among_many() {
        for precision in [Precision::F32, Precision::F16] {
            let cpu = &Cpu::new(precision, 1 << 30);
            for len in [2, 130, 1025, 2049, 40_001] {
                assert_eq!(
                    sums_of_first_rows(cpu, 2, len),
                    sums_of_first_rows(cpu, 9, len),
                    "{len}"
                );
            }
        }
    }
}
