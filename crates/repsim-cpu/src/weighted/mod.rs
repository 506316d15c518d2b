//! Sums over a tile in which the pair (i, j) counts wᵢwⱼ times, where w is how often each sample occurs in a resample.
//!
//! There is a sum for each *slot*, which is a pair of layers, and there are three methods:
//!
//! - [`dense`] multiplies each slot's tile with the weights of all resamples at once. It suits few layers.
//! - [`sparse`] multiplies all layers with each other, for one resample at a time. It suits many layers.
//! - [`by_class`] sums once for each class of samples that always have the same weight. It suits a jackknife.
//!
//! The choice follows from the shapes and the weights alone, so the bits do not depend on the threads or the memory
//! budget.

mod band;
mod by_class;
mod dense;
mod margins;
mod ranks;
mod sparse;

use repsim_core::backend::{StackedTile, Weights, weighted_terms};
use repsim_core::{Result, Slots};

use self::by_class::Classes;
pub use self::margins::margins;
pub use self::ranks::{reweigh, tally};
use crate::real::Real;
use crate::{Cpu, Stack};

/// With fewer slots per layer than this, the dense method is always taken.
const ALWAYS_DENSE_SLOTS_PER_LAYER: usize = 3;
/// With fewer slots per layer than this and at least [`DENSE_MIN_RESAMPLES`], dense is preferred to sparse.
const DENSE_SLOTS_PER_LAYER: usize = 11;
const DENSE_MIN_RESAMPLES: usize = 16;

/// The least bytes of scratch for the weighted sums of this many resamples, over tiles of this edge. They come on top
/// of the scratch for unweighted sums.
pub fn for_weighted_sums(resamples: usize, edge: usize, wide_bytes: usize) -> usize {
    /// The tile's rows and its columns each have three lists of `edge` values: the weights, a packed copy of them, and
    /// the margins. No value is wider than f64.
    const LISTS_PER_RESAMPLE: usize = 2 * 3;

    if resamples == 0 {
        return 0;
    }
    let weights_and_margins = resamples * LISTS_PER_RESAMPLE * edge * size_of::<f64>();
    let one_weighted_tile = edge * edge * wide_bytes;
    weights_and_margins + one_weighted_tile
}

enum Method {
    Dense,
    Sparse,
    ByClass(Classes),
}

fn choose_method(stacked: &StackedTile<Stack>, slots: Slots, weights: Weights) -> Method {
    if slots.count() < ALWAYS_DENSE_SLOTS_PER_LAYER * slots.layers() {
        return Method::Dense;
    }
    if let Some(classes) = Classes::find(stacked.tile, weights) {
        return Method::ByClass(classes);
    }
    if slots.count() < DENSE_SLOTS_PER_LAYER * slots.layers() && weights.resamples() >= DENSE_MIN_RESAMPLES {
        return Method::Dense;
    }
    Method::Sparse
}

/// For each resample, the weighted product of each slot's pair of rows, and then, if `with_totals` is set, each
/// row's weighted sum.
pub fn sums<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    slots: Slots,
    with_totals: bool,
    weights: Weights,
) -> Result<Vec<f64>> {
    let row_total_count = if with_totals { slots.layers() } else { 0 };
    let mut sums = vec![0.0; weights.resamples() * (slots.count() + row_total_count)];

    match choose_method(stacked, slots, weights) {
        Method::Dense => {
            let terms = weighted_terms(slots, with_totals);
            dense::add::<T>(cpu, stacked, &terms, weights, &mut sums)?;
        }
        Method::Sparse => {
            sparse::add::<T>(cpu, stacked, slots, weights, &mut sums)?;
            // The sparse method computes only the products, so the dense one adds each row's total.
            let total_terms: Vec<_> = (0..row_total_count).map(|row| (row, None)).collect();
            dense::add::<T>(cpu, stacked, &total_terms, weights, &mut sums)?;
        }
        Method::ByClass(classes) => classes.add::<T>(cpu, stacked, slots, weights, &mut sums)?,
    }
    Ok(sums)
}

#[cfg(test)]
mod tests {
    use repsim_core::backend::{Purpose, StackOps};
    use repsim_core::{Precision, Tile, draws};

    use super::band::Term;
    use super::*;

    const SAMPLES: usize = 130;
    const RESAMPLES: usize = 20;
    /// The stack's column where the tile starts.
    const START: usize = 5;

    fn naive_sum(stacked: &StackedTile<Stack>, (a, b): Term, w: &[f32]) -> f64 {
        let entry = |row: usize, pair: usize| stacked.stack.row::<f64>(row)[START + pair];
        let mut sum = 0.0;
        for (pair, (i, j)) in stacked.tile.pairs().enumerate() {
            sum += f64::from(w[i] * w[j]) * entry(a, pair) * b.map_or(1.0, |b| entry(b, pair));
        }
        sum
    }

    fn assert_matches_naive(cpu: &Cpu, stacked: &StackedTile<Stack>, slots: Slots, counts: &[f32]) {
        let with_totals = true;
        let weights = Weights {
            counts,
            samples: SAMPLES,
        };
        let sums = sums::<f64>(cpu, stacked, slots, with_totals, weights).unwrap();

        let terms = weighted_terms(slots, with_totals);
        for (w, sums) in counts.chunks(SAMPLES).zip(sums.chunks(terms.len())) {
            for (&term, sum) in terms.iter().zip(sums).step_by(3) {
                let expected = naive_sum(stacked, term, w);
                assert!(
                    (sum - expected).abs() < 1e-7,
                    "{slots:?} {term:?}: {sum} for {expected}"
                );
            }
        }
    }

    #[test]
    fn every_method_matches_a_naive_sum() {
        let cpu = Cpu::new(Precision::F64, 1 << 30);
        let mut draw = draws(0, 0);
        let bootstrap: Vec<f32> = (0..RESAMPLES * SAMPLES).map(|_| draw(3) as f32).collect();
        let mut jackknife = Vec::new();
        for left_out in 0..RESAMPLES {
            jackknife.extend((0..SAMPLES).map(|sample| f32::from(sample % RESAMPLES != left_out)));
        }

        let upper = Tile {
            rows: 0..110,
            cols: 0..110,
            upper: true,
        };
        let full = Tile::full(0..70, 70..130);
        let cases = [
            (Slots::Triangle(2), &upper),
            (Slots::Triangle(9), &full),
            (Slots::Triangle(25), &upper),
            (
                Slots::Against {
                    rows: 21,
                    columns: 27,
                },
                &full,
            ),
        ];
        for (slots, tile) in cases {
            let mut stack = cpu
                .stack(slots.layers(), START + tile.len(), Purpose::Products)
                .unwrap();
            let stack = stack.downcast_mut::<Stack>().unwrap();
            for value in stack.rows_mut::<f64>().flatten() {
                *value = draw(19) as f64 - 9.0;
            }

            let stacked = StackedTile {
                stack: &*stack,
                start: START,
                tile,
            };
            assert_matches_naive(&cpu, &stacked, slots, &bootstrap);
            assert_matches_naive(&cpu, &stacked, slots, &bootstrap[..7 * SAMPLES]);
            assert_matches_naive(&cpu, &stacked, slots, &jackknife);
        }
    }
}
