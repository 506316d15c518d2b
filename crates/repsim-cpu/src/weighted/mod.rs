//! Sums over a tile in which the pair (i, j) counts wᵢwⱼ times. The route follows from the shapes and the weights alone.

mod by_class;
mod dense;
mod ranks;
mod sparse;

use repsim_core::backend::{Stacked, Weights, weighted_terms};
use repsim_core::{Result, Slots};

pub use self::dense::margins;
pub use self::ranks::{reweigh, tally};
use crate::real::Real;
use crate::{Cpu, Stack};

pub fn sums<T: Real>(
    cpu: &Cpu,
    at: &Stacked<Stack>,
    slots: Slots,
    totals: bool,
    weights: Weights,
) -> Result<Vec<f64>> {
    let rows = slots.layers();
    let count = weights.resamples();
    let width = slots.count() + if totals { rows } else { 0 };
    let mut sums = vec![0.0; count * width];
    let terms = if slots.count() < 3 * rows {
        weighted_terms(slots, totals)
    } else if let Some(classes) = by_class::Classes::of(at.tile, weights) {
        return classes
            .add::<T>(cpu, at, slots, weights, &mut sums)
            .map(|()| sums);
    } else if slots.count() < 11 * rows && count >= 16 {
        weighted_terms(slots, totals)
    } else {
        sparse::add::<T>(cpu, at, slots, weights, &mut sums)?;
        (0..width - slots.count()).map(|row| (row, None)).collect()
    };
    dense::add::<T>(cpu, at, &terms, weights, &mut sums).map(|()| sums)
}

#[cfg(test)]
mod tests {
    use repsim_core::backend::{Purpose, ReplicateOps, StackOps};
    use repsim_core::{Precision, Tile, draws};

    use super::*;

    #[test]
    fn every_route_matches_a_naive_sum() {
        let cpu = Cpu::new(Precision::F64, 1 << 30);
        let samples = 130;
        let mut draw = draws(0, 0);
        let bootstrap = Vec::from_iter((0..20 * samples).map(|_| draw(3) as f32));
        let jackknife =
            Vec::from_iter((0..20 * samples).map(|at| f32::from(at % samples % 20 != at / samples)));
        let tiles = [
            Tile {
                rows: 0..110,
                cols: 0..110,
                upper: true,
            },
            Tile::full(0..70, 70..130),
        ];
        let against = Slots::Against {
            rows: 21,
            columns: 27,
        };
        for (slots, tile) in [
            Slots::Triangle(2),
            Slots::Triangle(9),
            Slots::Triangle(25),
            against,
        ]
        .iter()
        .zip(tiles.iter().cycle())
        {
            let mut stack = cpu
                .stack(slots.layers(), tile.len() + 5, Purpose::Products)
                .unwrap();
            let rows = stack.downcast_mut::<Stack>().unwrap().rows_mut::<f64>();
            rows.flatten().for_each(|value| *value = draw(19) as f64 - 9.0);
            let at = Stacked {
                stack: &stack,
                start: 5,
                tile,
            };
            let row = |row: usize| &stack.downcast::<Stack>().unwrap().row::<f64>(row)[5..];
            for counts in [&bootstrap[..], &bootstrap[..7 * samples], &jackknife] {
                let sums = cpu
                    .weighted_sums(&at, *slots, true, Weights { counts, samples })
                    .unwrap();
                let terms = weighted_terms(*slots, true);
                for (w, sums) in counts.chunks(samples).zip(sums.chunks(terms.len())) {
                    for (&(a, b), sum) in terms.iter().zip(sums).step_by(3) {
                        let term = |(k, (i, j)): (usize, (usize, usize))| {
                            f64::from(w[i] * w[j]) * row(a)[k] * b.map_or(1.0, |b| row(b)[k])
                        };
                        let expected: f64 = tile.pairs().enumerate().map(term).sum();
                        assert!(
                            (sum - expected).abs() < 1e-7,
                            "{slots:?} {a} {b:?}: {sum} for {expected}"
                        );
                    }
                }
            }
        }
    }
}
