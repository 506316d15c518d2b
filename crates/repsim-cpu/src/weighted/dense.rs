//! For few layers. Each term's tile is multiplied with the weights of all resamples at once.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{Stacked, Weights};

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::{Keep, Product, STRIP};
use crate::{Cpu, Stack, workers};

/// The lines of a tile that are multiplied together.
const BAND: usize = 64;

/// The tile's values in stack row `row`, in the tile's row `i`.
#[inline(always)]
pub fn tile_row<'a, T: Real>(at: &Stacked<'a, Stack>, row: usize, i: usize) -> &'a [T] {
    &at.stack.row(row)[at.start + at.tile.row_start(i)..at.start + at.tile.row_start(i + 1)]
}

/// The weights of `samples`, with one row per resample.
fn weight_panel<T: Real>(cpu: &Cpu, weights: Weights, samples: &Range<usize>) -> Result<Panel<T>> {
    let rows = weights.counts.chunks_exact(weights.samples);
    let rows: Vec<Vec<T>> = rows
        .map(|w| w[samples.clone()].iter().map(|&w| T::of(w.into())).collect())
        .collect();
    let mut panel = Panel::new(rows.len(), samples.len())?;
    panel.pack(cpu, rows.len(), samples.len(), |resample| &rows[resample]);
    Ok(panel)
}

fn bands(lines: usize) -> impl Iterator<Item = Range<usize>> + Send {
    (0..lines)
        .step_by(BAND)
        .map(move |top| top..lines.min(top + BAND))
}

/// One thread's room for a band of a tile's rows or columns, with zeros for the pairs that the tile leaves out.
struct Band<T> {
    staged: Vec<T>,
    panel: Panel<T>,
    /// Resamples × [`BAND`].
    weighed: Buffer<T>,
}

impl<T: Real> Band<T> {
    fn new(at: &Stacked<Stack>, weights: Weights) -> Result<Self> {
        let depth = at.tile.rows.len().max(at.tile.cols.len());
        let weighed = Buffer::new(weights.resamples().next_multiple_of(STRIP) * BAND)?;
        Ok(Self {
            staged: vec![T::ZERO; BAND * depth],
            panel: Panel::new(BAND, depth)?,
            weighed,
        })
    }

    fn lanes(cpu: &Cpu, at: &Stacked<Stack>, weights: Weights) -> usize {
        cpu.lanes(
            usize::MAX,
            BAND * 16 * (at.tile.cols.len() + weights.resamples()) + (512 << 10),
        )
    }

    /// Multiplies the panel with the weights from sample `first` on, and gives each resample's results.
    fn weigh(
        &mut self,
        cpu: &Cpu,
        weights: &Panel<T>,
        first: usize,
    ) -> impl Iterator<Item = &[T]> + use<'_, T> {
        let left = weights.all().skipping(first);
        let right = self.panel.all();
        let terms = 0..right.depth;
        let out = &mut *self.weighed;
        let lines = right.rows;
        T::multiply(
            cpu.isa,
            Product {
                left,
                right,
                terms,
                keep: Keep::All,
                out,
                stride: BAND,
            },
        );
        self.weighed
            .chunks(BAND)
            .take(left.rows)
            .map(move |own| &own[..lines])
    }

    /// Packs some of a term's rows, from the column that it returns.
    fn take_rows(
        &mut self,
        cpu: &Cpu,
        at: &Stacked<Stack>,
        (a, b): (usize, Option<usize>),
        rows: Range<usize>,
    ) -> usize {
        let first = if at.tile.upper { rows.start } else { 0 };
        let depth = at.tile.cols.len() - first;
        cpu.isa.run(
            #[inline(always)]
            || {
                for (i, out) in rows.clone().zip(self.staged.chunks_exact_mut(depth)) {
                    let (absent, out) = out.split_at_mut(at.tile.first_col(i) - first);
                    absent.fill(T::ZERO);
                    out.copy_from_slice(tile_row(at, a, i));
                    if let Some(b) = b {
                        out.iter_mut()
                            .zip(tile_row::<T>(at, b, i))
                            .for_each(|(out, &other)| *out = *out * other);
                    }
                }
                self.panel
                    .pack(cpu, rows.len(), depth, |row| &self.staged[row * depth..][..depth]);
            },
        );
        first
    }

    /// Packs some columns of a stack row's tile.
    fn take_columns(&mut self, at: &Stacked<Stack>, row: usize, cols: Range<usize>) {
        let depth = if at.tile.upper {
            cols.end.min(at.tile.rows.len())
        } else {
            at.tile.rows.len()
        };
        let packed = self.panel.reshape(cols.len(), depth).as_chunks_mut::<STRIP>().0;
        for i in 0..depth {
            let mut line = [T::ZERO; BAND];
            let own = at.tile.first_col(i);
            let first = own.clamp(cols.start, cols.end);
            line[first - cols.start..cols.len()]
                .copy_from_slice(&tile_row(at, row, i)[first - own..cols.end - own]);
            for (strip, values) in line
                .as_chunks()
                .0
                .iter()
                .enumerate()
                .take(cols.len().div_ceil(STRIP))
            {
                packed[strip * depth + i] = *values;
            }
        }
    }
}

/// Adds the terms' sums to the end of each resample's row of `sums`.
pub fn add<T: Real>(
    cpu: &Cpu,
    at: &Stacked<Stack>,
    terms: &[(usize, Option<usize>)],
    weights: Weights,
    sums: &mut [f64],
) -> Result<()> {
    let tile = at.tile;
    let width = sums.len() / weights.resamples();
    let right = weight_panel::<T>(cpu, weights, &tile.cols)?;
    for terms in Vec::from_iter((width - terms.len()..).zip(terms)).chunks(64) {
        let tasks = terms
            .iter()
            .flat_map(|&term| bands(tile.rows.len()).map(move |rows| (term, rows)));
        let lanes = Band::<T>::lanes(cpu, at, weights);
        let room = || Band::<T>::new(at, weights);
        let parts = workers::each_with(tasks, lanes, room, |band, ((place, &term), rows)| {
            let first = band.take_rows(cpu, at, term, rows.clone());
            let each = band
                .weigh(cpu, &right, first)
                .zip(weights.counts.chunks_exact(weights.samples));
            let part = each.map(|(weighed, w)| {
                weighed
                    .iter()
                    .zip(&w[tile.rows.start + rows.start..])
                    .map(|(sum, &w)| sum.get() * f64::from(w))
                    .sum()
            });
            Ok((place, part.collect::<Vec<f64>>()))
        })?;
        for (place, part) in parts {
            sums[place..]
                .iter_mut()
                .step_by(width)
                .zip(part)
                .for_each(|(sum, term)| *sum += term);
        }
    }
    Ok(())
}

pub fn margins<T: Real>(cpu: &Cpu, at: &Stacked<Stack>, row: usize, weights: Weights) -> Result<Vec<f64>> {
    let height = at.tile.rows.len();
    let width = at.tile.cols.len();
    let [by_row, by_col] = [
        weight_panel::<T>(cpu, weights, &at.tile.rows)?,
        weight_panel(cpu, weights, &at.tile.cols)?,
    ];
    let tasks = bands(height)
        .map(|rows| (0, rows))
        .chain(bands(width).map(|cols| (height, cols)));
    let lanes = Band::<T>::lanes(cpu, at, weights);
    let room = || Band::<T>::new(at, weights);
    let parts = workers::each_with(tasks, lanes, room, |band, (before, lines)| {
        let (weights, first) = if before == 0 {
            (&by_col, band.take_rows(cpu, at, (row, None), lines.clone()))
        } else {
            band.take_columns(at, row, lines.clone());
            (&by_row, 0)
        };
        Ok((
            before + lines.start,
            lines.len(),
            Vec::from_iter(band.weigh(cpu, weights, first)).concat(),
        ))
    })?;
    let mut margins = vec![0.0; weights.resamples() * (height + width)];
    for (start, len, part) in parts {
        for (margins, part) in margins.chunks_mut(height + width).zip(part.chunks(len)) {
            margins[start..]
                .iter_mut()
                .zip(part)
                .for_each(|(margin, sum)| *margin = sum.get());
        }
    }
    Ok(margins)
}
