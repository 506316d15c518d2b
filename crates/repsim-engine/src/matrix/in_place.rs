//! Computes a matrix straight into the caller's array, with no stack in between. Only a back end on the host can.

use rayon::prelude::*;
use repsim_core::backend::HostTileOps;
use repsim_core::{Backend, Result, Tile};
use repsim_devices::host::scratch;

use super::float::{Float, count_infinite};
use super::grid::Grid;
use super::run::MatrixRun;
use super::setup::Setup;
use crate::prepare::HostProducts;

/// The exponential distance is computed in f64, about this many entries at a time on each thread, and then refined.
const REFINED_AT_ONCE: usize = 1 << 16;

/// Each of those tiles packs all of W's projected rows, which pays only with this many rows.
const FEWEST_REFINED_ROWS: usize = 16;

/// Each tile of a grid that has one tile across, with its part of the result.
fn tiles_with_entries<T>(grid: Grid, mut result: &mut [T]) -> impl Iterator<Item = (Tile, &mut [T])> {
    grid.tiles().filter_map(move |tile| {
        let entries = result.split_off_mut(..tile.len())?;
        Some((tile, entries))
    })
}

impl MatrixRun<'_> {
    /// Whether each tile's entries are consecutive in the result, and come out as `T`. Several small items are left to
    /// share a stack, and with it the threads.
    pub(super) fn suits_filling_in_place<T: Float>(&self) -> bool {
        let has_result_type = self.precision.wide() == T::DTYPE || self.matrix.omega.is_some();
        has_result_type && self.grid.width == self.grid.cols && self.items_per_stack == 1
    }

    /// Fills `result` with all items' matrices, and returns how many entries are infinite.
    pub(super) fn fill_in_place<T: Float>(
        &self,
        backend: &dyn Backend,
        host: &dyn HostTileOps,
        result: &mut [T],
    ) -> Result<usize> {
        let step = self.control.begin("computing", self.value_count() as f64);
        let item_len = self.grid.whole().len();
        let mut infinite_count = 0;
        for (index, item) in self.items.iter().enumerate() {
            let setup = &self.set_up(backend, std::slice::from_ref(item))?[0];
            for (tile, entries) in tiles_with_entries(self.grid, &mut result[index * item_len..]) {
                self.control.check()?;
                self.fill_tile(host, setup, &tile, entries)?;
                if setup.may_overflow() {
                    infinite_count += count_infinite::<T>(bytemuck::cast_slice(entries));
                }
                step.advance(tile.len() as f64);
            }
        }
        Ok(infinite_count)
    }

    fn fill_tile<T: Float>(
        &self,
        host: &dyn HostTileOps,
        setup: &Setup,
        tile: &Tile,
        entries: &mut [T],
    ) -> Result<()> {
        if setup.is_promoted {
            let store = |index: usize, value| entries[index] = T::from_f64(value);
            return HostProducts::new(self.scratch).tile(setup.job(), tile, store);
        }
        let (Some(projection), Some(omega)) = (&setup.projection, &self.matrix.omega) else {
            return host.fill_in_place(setup.job(), tile, bytemuck::cast_slice_mut(entries));
        };

        let height = (REFINED_AT_ONCE / tile.cols.len()).max(FEWEST_REFINED_ROWS);
        let mut rest = entries;
        let bands = tile
            .bands(height)
            .filter_map(|band| Some((rest.split_off_mut(..band.len())?, band)));
        let fill_band = |values: &mut Vec<f64>, (entries, band): &mut (&mut [T], Tile)| {
            values.resize(band.len(), 0.0);
            host.fill_in_place(setup.job(), band, bytemuck::cast_slice_mut(values))?;
            projection.refine(omega, band, 0, values)?;
            for (entry, &value) in entries.iter_mut().zip(&*values) {
                *entry = T::from_f64(value);
            }
            Ok(())
        };

        // A band holds its values, and panels of its own rows and of all the tile's columns.
        let panel_values = (height + tile.cols.len()) * omega.ncols();
        let band_bytes = (height * tile.cols.len() + panel_values) * size_of::<f64>() + scratch::FIXED_BYTES;
        let bands_at_once = (self.scratch as usize / band_bytes).max(1);
        Vec::from_iter(bands)
            .chunks_mut(bands_at_once)
            .try_for_each(|batch| batch.par_iter_mut().try_for_each_init(Vec::new, fill_band))
    }
}
