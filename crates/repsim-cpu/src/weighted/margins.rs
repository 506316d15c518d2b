//! The *margins* of one tile in every resample: the weighted sum of each of its rows, and then of each of its columns.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{StackedTile, Weights};

use super::band::{Band, bands, pack_weights};
use crate::real::Real;
use crate::{Cpu, Stack, parallel};

/// A band of the tile's rows, or of its columns.
enum Task {
    Rows(Range<usize>),
    Columns(Range<usize>),
}

/// The margins of one band.
struct BandMargins<T> {
    /// The band's indices among a resample's margins.
    positions: Range<usize>,
    /// Resamples × positions.
    sums: Vec<T>,
}

/// For each resample, Σⱼ wⱼS(i, j) for each row i of the tile S in `stack_row`, and then Σᵢ wᵢS(i, j) for each
/// column j. wᵢ is how often sample i occurs in the resample.
pub fn margins<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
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
    let by_band = parallel::map_with_scratch(tasks, concurrency, new_band, |band, task| match task {
        Task::Rows(rows) => {
            band.load_rows(cpu, stacked, (stack_row, None), rows.clone());
            Ok(BandMargins::new(rows, band.weighted_sums(cpu, &col_weights)))
        }
        Task::Columns(cols) => {
            let positions = height + cols.start..height + cols.end;
            band.load_columns(stacked, stack_row, cols);
            Ok(BandMargins::new(positions, band.weighted_sums(cpu, &row_weights)))
        }
    })?;

    let mut margins = vec![0.0; weights.resamples() * (height + width)];
    for BandMargins { positions, sums } in by_band {
        let margins_by_resample = margins.chunks_mut(height + width);
        let sums_by_resample = sums.chunks(positions.len());
        for (resample_margins, band_sums) in margins_by_resample.zip(sums_by_resample) {
            for (margin, sum) in resample_margins[positions.clone()].iter_mut().zip(band_sums) {
                *margin = sum.to_f64();
            }
        }
    }
    Ok(margins)
}

impl<T: Real> BandMargins<T> {
    fn new<'a>(positions: Range<usize>, by_resample: impl Iterator<Item = &'a [T]>) -> Self {
        Self {
            positions,
            sums: Vec::from_iter(by_resample).concat(),
        }
    }
}
