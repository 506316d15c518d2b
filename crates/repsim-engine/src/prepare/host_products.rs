//! Products that are taken on the CPU in f64, whatever the device: those of a [promoted](super::promotion) layer, and those that
//! a decomposition follows, since a factor has only half the digits of its product.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Axis, s};
use repsim_core::backend::{BackendExt, Epilogue, Job, Purpose};
use repsim_core::{Backend, Error, Layer, Operand, Recipe, Result, RowNorm, Tile};
use repsim_devices::host;

/// One tile of XYᵀ.
fn product(backend: &dyn Backend, left: Operand, right: Operand, tile: &Tile) -> Result<Array2<f64>> {
    entries(
        backend,
        Job::new(left, right, Epilogue::Product { gain: 1.0 }),
        tile,
    )
}

/// One full tile of a job.
fn entries(backend: &dyn Backend, job: Job, tile: &Tile) -> Result<Array2<f64>> {
    let mut stack = backend.stack(1, tile.len(), Purpose::Output)?;
    backend.fill(&[job], tile, &mut stack, 0)?;
    Array2::from_shape_vec(
        (tile.rows.len(), tile.cols.len()),
        backend.download_f64(&stack, 0, tile.len())?,
    )
    .map_err(Error::failure)
}

/// XYᵀ on any back end, for an X of at most 1,024 rows.
pub fn multiply(backend: &dyn Backend, x: Operand, y: Operand) -> Result<Array2<f64>> {
    let rows = 0..x.layer.samples();
    let columns = y.layer.samples();
    let tiles = (0..columns)
        .step_by(1024)
        .map(|start| Tile::full(rows.clone(), start..columns.min(start + 1024)));
    let mut parts = tiles.map(|tile| product(backend, x, y, &tile));
    let first = parts
        .next()
        .unwrap_or_else(|| Ok(Array2::zeros((rows.len(), 0))))?;
    if first.ncols() == columns {
        return Ok(first);
    }
    let mut all = Array2::zeros((rows.len(), columns));
    for (mut place, part) in all
        .axis_chunks_iter_mut(Axis(1), 1024)
        .zip([Ok(first)].into_iter().chain(parts))
    {
        place.assign(&part?);
    }
    Ok(all)
}

#[derive(Clone)]
pub struct HostProducts {
    cpu: Arc<dyn Backend>,
    scratch: u64,
}

impl HostProducts {
    /// Beyond its results, it takes about `scratch` bytes.
    pub fn new(scratch: u64) -> Self {
        Self {
            cpu: host::f64_backend(scratch / 4),
            scratch,
        }
    }

    fn blocks(&self, operand: Operand, samples: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let edge = (self.scratch as usize / 64 / operand.layer.features().max(1024)).clamp(16, 1024);
        samples
            .clone()
            .step_by(edge)
            .map(move |start| start..samples.end.min(start + edge))
    }

    /// Hands each entry of a job's tile to `sink`, with its place in the tile.
    pub fn tile(&self, job: Job, tile: &Tile, mut sink: impl FnMut(usize, f64)) -> Result<()> {
        for rows in self.blocks(job.left, tile.rows.clone()) {
            let leftmost = tile.cols.start + tile.first_col(rows.start - tile.rows.start);
            for cols in self.blocks(job.right, leftmost..tile.cols.end) {
                let block = entries(&*self.cpu, job, &Tile::full(rows.clone(), cols.clone()))?;
                for (i, values) in rows.clone().zip(block.rows()) {
                    let row = i - tile.rows.start;
                    let first = tile.cols.start + tile.first_col(row);
                    for (j, &value) in cols.clone().zip(values).filter(|&(j, _)| j >= first) {
                        sink(tile.row_start(row) + j - first, value);
                    }
                }
            }
        }
        Ok(())
    }

    /// XXᵀ.
    pub fn gram(&self, x: Operand) -> Result<Array2<f64>> {
        let n = x.layer.samples();
        let mut gram = Array2::zeros((n, n));
        for rows in self.blocks(x, 0..n) {
            for cols in self.blocks(x, rows.start..n) {
                let tile = Tile::full(rows.clone(), cols.clone());
                gram.slice_mut(s![rows.clone(), cols])
                    .assign(&product(&*self.cpu, x, x, &tile)?);
            }
        }
        (0..n).for_each(|i| (0..i).for_each(|j| gram[(i, j)] = gram[(j, i)]));
        Ok(gram)
    }

    /// XᵀX.
    pub fn scatter(&self, x: Operand) -> Result<Array2<f64>> {
        Array2::from_shape_vec((x.layer.features(), x.layer.features()), self.cpu.product(x, x)?)
            .map_err(Error::failure)
    }

    /// Hands XWᵀ to `sink`, by blocks of rows.
    pub fn project(
        &self,
        x: Operand,
        w: Array2<f64>,
        mut sink: impl FnMut(Array2<f64>) -> Result<()>,
    ) -> Result<()> {
        let count = w.nrows();
        let recipe = Recipe::new(RowNorm::None, vec![0.0; w.ncols()], 1.0);
        let w = Operand {
            layer: &Layer::new(w.as_standard_layout()),
            recipe: &recipe,
        };
        self.blocks(x, 0..x.layer.samples()).try_for_each(|rows| {
            let mut block = Array2::zeros((rows.len(), count));
            for cols in self.blocks(x, 0..count) {
                let tile = Tile::full(rows.clone(), cols.clone());
                block
                    .slice_mut(s![.., cols])
                    .assign(&product(&*self.cpu, x, w, &tile)?);
            }
            sink(block)
        })
    }
}
