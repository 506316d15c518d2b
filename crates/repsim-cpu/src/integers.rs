//! Rounds a strip's rows to [16-bit integers](repsim_core::backend::integers), one run at a time.
//!
//! A packed run has a column for each pair of features, with two integers in the bits of each f32. One more column
//! follows, with each row's *scale*: the factor that turns its integers back into its values.

use repsim_core::backend::integers::{RUN_FEATURES, RUN_LENGTH};

use crate::real::{greater, lesser};
use crate::simd::STRIP;

/// One value of each of a strip's rows.
type Column = [f32; STRIP];

/// The columns of a whole packed run.
pub const RUN_COLUMNS: usize = packed_columns(RUN_FEATURES);

/// The columns that this many features take once they are packed.
pub const fn packed_columns(features: usize) -> usize {
    features.div_ceil(2) + features.div_ceil(RUN_FEATURES)
}

/// Packs a run, which must have an even number of columns.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn pack_run(run: &[Column], packed: &mut [Column]) {
    /// Adding 1.5·2²³ rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// A run with a smaller squared length is rounded to zeros. An operand's largest value is about 1e4.
    const LEAST_SQUARED_LENGTH: f32 = 1e-30;

    let (pairs, _) = run.as_chunks::<2>();
    let mut squared_lengths = [0.0; STRIP];
    let mut peaks = [0.0; STRIP];
    for [even, odd] in pairs {
        for lane in 0..STRIP {
            squared_lengths[lane] += even[lane] * even[lane] + odd[lane] * odd[lane];
            peaks[lane] = greater(greater(even[lane].abs(), odd[lane].abs()), peaks[lane]);
        }
    }

    let mut factors = [0.0; STRIP];
    for lane in 0..STRIP {
        let factor = lesser(
            RUN_LENGTH / squared_lengths[lane].sqrt(),
            f32::from(i16::MAX) / peaks[lane],
        );
        factors[lane] = if squared_lengths[lane] > LEAST_SQUARED_LENGTH {
            factor
        } else {
            0.0
        };
    }

    // Σ(x − q)·q for each row's scaled values x and integers q.
    let mut errors_along_run = [0.0; STRIP];
    for ([even, odd], out) in pairs.iter().zip(&mut *packed) {
        let mut words = [0.0; STRIP];
        for lane in 0..STRIP {
            let x = even[lane] * factors[lane];
            let y = odd[lane] * factors[lane];
            let rounded_x = (x + ROUNDER) - ROUNDER;
            let rounded_y = (y + ROUNDER) - ROUNDER;
            errors_along_run[lane] += (x - rounded_x) * rounded_x + (y - rounded_y) * rounded_y;
            let low = (x + ROUNDER).to_bits() & 0xffff;
            let high = (y + ROUNDER).to_bits() << 16;
            words[lane] = f32::from_bits(low | high);
        }
        *out = words;
    }

    // The scale is fitted by least squares: Σxq/Σq² ≈ 1 + Σ(x − q)q/Σx², over the factor. If a run has few distinct
    // values, their rounding errors do not average out, and 1/factor would leave its length off by up to 1e-4.
    let mut scales = [0.0; STRIP];
    for lane in 0..STRIP {
        let scaled_squared_length = squared_lengths[lane] * factors[lane] * factors[lane];
        let scale = (1.0 + errors_along_run[lane] / scaled_squared_length) / factors[lane];
        scales[lane] = if factors[lane] > 0.0 { scale } else { 0.0 };
    }
    packed[pairs.len()] = scales;
}

/// The values that a packed run stands for. They are written to `run`, whose used part is returned.
#[inline(always)]
pub fn unpack_run<'r>(packed: &[Column], run: &'r mut [Column; RUN_FEATURES]) -> &'r [Column] {
    let Some((scales, words)) = packed.split_last() else {
        return &[];
    };
    for (words, [even, odd]) in words.iter().zip(run.as_chunks_mut::<2>().0) {
        for lane in 0..STRIP {
            let word = words[lane].to_bits() as i32;
            even[lane] = (word << 16 >> 16) as f32 * scales[lane];
            odd[lane] = (word >> 16) as f32 * scales[lane];
        }
    }
    &run[..2 * words.len()]
}

#[cfg(test)]
mod tests {
    use repsim_core::probe_weight;

    use super::*;

    /// The worst row's distance from its rounded form, as a share of its length.
    fn worst_error(value: impl Fn(usize, usize) -> f32) -> f32 {
        let run =
            Vec::from_iter((0..RUN_FEATURES).map(|feature| std::array::from_fn(|row| value(row, feature))));
        let mut packed = [[0.0; STRIP]; RUN_COLUMNS];
        pack_run(&run, &mut packed);
        let mut unpacked = [[0.0; STRIP]; RUN_FEATURES];
        unpack_run(&packed, &mut unpacked);

        let error_of = |row: usize| {
            let errors = run.iter().zip(&unpacked).map(|(x, y)| (x[row] - y[row]).powi(2));
            let squared_length: f32 = run.iter().map(|x| x[row].powi(2)).sum();
            (errors.sum::<f32>() / squared_length.max(f32::MIN_POSITIVE)).sqrt()
        };
        (0..STRIP).map(error_of).max_by(f32::total_cmp).unwrap()
    }

    #[test]
    fn a_run_keeps_four_digits_at_any_scale_and_beside_a_massive_value() {
        let random = |row, feature| probe_weight(1000 * row + feature) as f32 - 0.5;
        assert!(worst_error(|row, feature| random(row, feature) * 0.2f32.powi(row as i32)) < 1.2e-4);
        assert!(
            worst_error(|row, feature| if feature == row {
                -1e4
            } else {
                random(row, feature)
            }) < 1.6e-4
        );
    }

    #[test]
    fn a_run_of_zeros_and_one_other_value_is_exact() {
        assert!(worst_error(|row, feature| if feature % 16 < row { 3.7 } else { 0.0 }) < 3e-7);
    }
}
