//! One pass of a radix select, which finds a median digit by digit without a sort.
//!
//! The digits are those of a value's *key*: the bits of its magnitude, read as an integer. Each has [`DIGIT_BITS`]
//! bits.

use repsim_core::backend::DIGIT_BITS;

use crate::Cpu;
use crate::bitmask::{MASK_LANES, bitmask, set_bits};
use crate::real::Real;

/// Counts in the histogram `counts` each value's digit whose lowest bit is bit `shift`. A value counts only if its bits
/// above that digit equal `leading_bits`.
pub fn count_digits<T: Real>(cpu: &Cpu, values: &[T], leading_bits: u64, shift: u32, counts: &mut [u64]) {
    let digit = |value: T| (value.key() >> shift) as usize % (1 << DIGIT_BITS);

    // No bits lie above the top digit, so every value counts.
    let is_top_digit = (shift + DIGIT_BITS) as usize == 8 * size_of::<T>();
    if is_top_digit {
        for &value in values {
            counts[digit(value)] += 1;
        }
        return;
    }

    let has_leading_bits = |value: T| value.key() >> (shift + DIGIT_BITS) == leading_bits;
    let (chunks, rest) = values.as_chunks::<MASK_LANES>();
    cpu.isa.run(
        #[inline(always)]
        || {
            for chunk in chunks {
                let matching = bitmask(chunk.iter().map(|&value| has_leading_bits(value)));
                for lane in set_bits(matching) {
                    counts[digit(chunk[lane])] += 1;
                }
            }
        },
    );
    for &value in rest {
        if has_leading_bits(value) {
            counts[digit(value)] += 1;
        }
    }
}
