//! The bandwidth σ of a Gaussian kernel exp(−‖x − w‖²/2σ²), as it was given or from the median distance.

use repsim_core::backend::{BackendExt, Job, Purpose};
use repsim_core::{Backend, Error, Precision, Result};
use repsim_devices::host;

use super::grid::Grid;
use super::item::Item;
use super::options::{Bandwidth, Matrix};
use super::setup::Setup;
use crate::prepare::median;
use crate::request::Control;

/// The rate 1/(2σ²) for each column of the matrix, and so for each row of W. The inputs are scaled before their
/// distances are taken, so σ is scaled with them.
pub fn gaussian_rates(
    backend: &dyn Backend,
    matrix: &Matrix,
    item: &Item,
    setup: &Setup,
    grid: &Grid,
    control: &Control,
) -> Result<Vec<f64>> {
    let scale = setup.scales.x;
    let rate = |scaled_sigma: f64| (0.5 / scaled_sigma / scaled_sigma).min(f64::MAX);
    let scaled_sigma = match &matrix.bandwidth {
        Some(Bandwidth::PerRow(sigmas)) => {
            return Ok(sigmas.iter().map(|sigma| rate(sigma * scale)).collect());
        }
        Some(Bandwidth::Sigma(sigma)) => sigma * scale,
        Some(Bandwidth::Median) | None => {
            let median = median_distance(backend, item, setup, grid)?;
            control.note(format!(
                "{}: σ = {}, the median distance",
                item.x.name,
                median / scale
            ));
            median
        }
    };
    Ok(vec![rate(scaled_sigma); grid.cols])
}

/// The root of the median squared distance, in the operands' units. If the item has no second input `w`, the median is
/// over pairs i < j.
fn median_distance(backend: &dyn Backend, item: &Item, setup: &Setup, grid: &Grid) -> Result<f64> {
    const MOST_HOST_EDGE: usize = 256;
    /// With no budget, a back end takes only the memory that one job needs.
    const LEAST_SCRATCH: u64 = 0;

    let job = setup.squared_distance_job();
    let median_grid = Grid {
        condensed: item.w.is_none(),
        ..*grid
    };
    let median_square = if setup.is_promoted {
        // With half the edge, a tile in f64 takes no more memory than one of the grid's does in f32.
        let edge = (grid.height.min(grid.width) / 2).clamp(1, MOST_HOST_EDGE);
        median_entry(
            &*host::backend(Precision::F64, LEAST_SCRATCH),
            job,
            &Grid {
                height: edge,
                width: edge,
                ..median_grid
            },
        )?
    } else {
        median_entry(backend, job, &median_grid)?
    };
    if median_square == 0.0 {
        return Err(Error::input(format!(
            "{}: the median distance is 0, so it cannot be σ; give ⟦sigma⟧ a number",
            item.x.name
        )));
    }
    Ok(median_square.sqrt())
}

/// The median of a job's entries, none of which is negative.
fn median_entry(backend: &dyn Backend, job: Job, grid: &Grid) -> Result<f64> {
    if grid.whole().is_empty() {
        return Err(Error::input(
            "one row has no median distance; give ⟦sigma⟧ a number",
        ));
    }
    let mut stack = backend.stack(1, grid.tile_len(), Purpose::Output)?;
    // A radix selection: each pass computes all tiles again, and counts one digit of their entries.
    median::of(backend, grid.whole().len(), |mut digits| {
        for tile in grid.tiles() {
            backend.fill(&[job], &tile, &mut stack, 0)?;
            digits.count(backend, &stack, 0, 0..tile.len())?;
        }
        Ok(digits)
    })
}
