//! The weighted sums of each row and each column of one tile, for every resample.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{Stacked, Weights};

use super::band::{Band, bands, pack_weights};
use crate::real::Real;
use crate::{Cpu, Stack, parallel};

/// A band of the tile.
enum Task {
    Rows(Range<usize>),
    Columns(Range<usize>),
}

/// The margins of one band.
struct Part<T> {
    /// The band's indices among a resample's margins.
    positions: Range<usize>,
    /// Resamples × positions.
    sums: Vec<T>,
}

/// For each resample, Σⱼ wⱼS(i, j) for each row i of the tile S in `stack_row`, and then Σᵢ wᵢS(i, j) for each
/// column j. wᵢ is how often sample i occurs in the resample.
pub fn margins<T: Real>(
    cpu: &Cpu,
    stacked: &Stacked<Stack>,
    stack_row: usize,
    weights: Weights,
) -> Result<Vec<f64>> {
    let tile = stacked.tile;
    let height = tile.rows.len();
    let width = tile.cols.len();
    let row_weights = pack_weights::<T>(cpu, weights, &tile.rows)?;
    let col_weights = pack_weights::<T>(cpu, weights, &tile.cols)?;

    let tasks = bands(height)
        .map(Task::Rows)
        .chain(bands(width).map(Task::Columns));
    let concurrency = Band::<T>::concurrency(cpu, tile, weights);
    let new_band = || Band::<T>::new(tile, weights);
    let parts = parallel::map_with_scratch(tasks, concurrency, new_band, |band, task| match task {
        Task::Rows(rows) => {
            band.load_rows(cpu, stacked, (stack_row, None), rows.clone());
            Ok(Part::new(rows, band.weighted_sums(cpu, &col_weights)))
        }
        Task::Columns(cols) => {
            let positions = height + cols.start..height + cols.end;
            band.load_columns(stacked, stack_row, cols);
            Ok(Part::new(positions, band.weighted_sums(cpu, &row_weights)))
        }
    })?;

    let mut margins = vec![0.0; weights.resamples() * (height + width)];
    for Part { positions, sums } in parts {
        for (margins, sums) in margins
            .chunks_mut(height + width)
            .zip(sums.chunks(positions.len()))
        {
            for (margin, sum) in margins[positions.clone()].iter_mut().zip(sums) {
                *margin = sum.to_f64();
            }
        }
    }
    Ok(margins)
}

impl<T: Real> Part<T> {
    fn new<'a>(positions: Range<usize>, by_resample: impl Iterator<Item = &'a [T]>) -> Self {
        Self {
            positions,
            sums: Vec::from_iter(by_resample).concat(),
        }
    }
}
