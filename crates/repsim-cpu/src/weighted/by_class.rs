//! For a jackknife. Its samples fall into a few classes that every resample weighs alike. So one pass takes the sums by
//! pairs of classes, and each resample adds up those that it keeps.

use repsim_core::backend::{Stacked, Weights};
use repsim_core::{Result, Slots, Tile};

use crate::pairs::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::real::{Real, sum};
use crate::simd::STRIP;
use crate::tile::BLOCK_ROWS;
use crate::{Cpu, Stack, workers};

const MOST_CLASSES: usize = 20;

/// The tile's rows, and its columns, class by class. Both count from its corner.
pub struct Classes([Vec<Vec<usize>>; 2]);

impl Classes {
    /// `None` if there are too many.
    pub fn of(tile: &Tile, weights: Weights) -> Option<Self> {
        let alike = |a: usize, b: usize| weights.counts.chunks_exact(weights.samples).all(|w| w[a] == w[b]);
        let [rows, cols] = [&tile.rows, &tile.cols].map(|side| {
            let mut classes = Vec::<Vec<usize>>::new();
            for place in 0..side.len() {
                match classes
                    .iter()
                    .position(|class| alike(side.start + class[0], side.start + place))
                {
                    Some(class) => classes[class].push(place),
                    None if classes.len() == MOST_CLASSES => return None,
                    None => classes.push(vec![place]),
                }
            }
            Some(classes)
        });
        // With fewer pairs, adding up the classes would take longer than multiplying them.
        let rows = rows?;
        let cols = cols?;
        (tile.len() >= 8 * rows.len() * cols.len()).then_some(Self([rows, cols]))
    }

    /// Adds to each resample's row of `sums`: the slots' sums, and the rows' totals if it has room for them.
    pub fn add<T: Real>(
        &self,
        cpu: &Cpu,
        at: &Stacked<Stack>,
        slots: Slots,
        weights: Weights,
        sums: &mut [f64],
    ) -> Result<()> {
        let tile = at.tile;
        let rows = slots.layers();
        let width = sums.len() / weights.resamples();
        let pairs = Vec::from_iter(
            self.0[0]
                .iter()
                .flat_map(|own| self.0[1].iter().map(move |other| (own, other))),
        );
        let lanes = cpu.lanes(
            pairs.len(),
            Panel::<T>::bytes(2 * rows + BLOCK_ROWS, CHUNK) + 8 * width,
        );
        let room = |_| {
            let staged = vec![T::ZERO; STRIP * (CHUNK + STRIP)];
            let multiplier = Multiplier::new(cpu, slots, lanes)?;
            Ok((
                Panel::<T>::new(rows, CHUNK)?,
                staged,
                multiplier,
                vec![0.0; width],
            ))
        };
        let mut rooms = (0..lanes).map(room).collect::<Result<Vec<_>>>()?;
        for pairs in pairs.chunks(lanes) {
            workers::each(
                pairs.iter().zip(&mut rooms),
                lanes,
                |(&(own, other), (panel, staged, multiplier, part))| {
                    let places = Vec::from_iter(own.iter().flat_map(|&i| {
                        let kept = &other[other.partition_point(|&j| j < tile.first_col(i))..];
                        kept.iter()
                            .map(move |j| at.start + tile.row_start(i) + j - tile.first_col(i))
                    }));
                    part.fill(0.0);
                    let (products, totals) = part.split_at_mut(slots.count());
                    places.chunks(CHUNK).try_for_each(|places| {
                        cpu.isa.run(
                            #[inline(always)]
                            || pick(cpu, at.stack, places, staged, panel, totals),
                        );
                        multiplier.add([panel.all(); 2], places.len(), products)
                    })
                },
            )?;
            let resamples = sums.chunks_mut(width).zip(weights.counts.chunks(weights.samples));
            workers::each(resamples, if width < 1 << 12 { 1 } else { lanes }, |(sums, w)| {
                for ((own, other), (.., part)) in pairs.iter().zip(&rooms) {
                    let weight = f64::from(w[tile.rows.start + own[0]] * w[tile.cols.start + other[0]]);
                    sums.iter_mut()
                        .zip(part)
                        .for_each(|(sum, term)| *sum += weight * term);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Packs some columns of a stack, and adds each row's to its total, if it has one.
#[inline(always)]
fn pick<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    places: &[usize],
    staged: &mut [T],
    panel: &mut Panel<T>,
    totals: &mut [f64],
) {
    let rows = stack.rows();
    let depth = places.len();
    for (index, strip) in panel
        .reshape(rows, depth)
        .chunks_exact_mut(STRIP * depth)
        .enumerate()
    {
        for (row, out) in (index * STRIP..rows).zip(staged.chunks_mut(CHUNK + STRIP)) {
            let from = stack.row::<T>(row);
            out.iter_mut()
                .zip(places)
                .for_each(|(out, &place)| *out = from[place]);
            if let Some(total) = totals.get_mut(row) {
                *total += sum(&out[..depth]);
            }
        }
        T::interleave(
            cpu.isa,
            &std::array::from_fn(|r| &staged[r * (CHUNK + STRIP)..][..depth]),
            strip,
        );
    }
}
