//! A few rows of many layers, in one download.

use rayon::prelude::*;
use repsim_core::{Layer, Result};

use crate::Cuda;
use crate::backend::require;
use crate::launch::{Grid, MAX_BATCH};

impl Cuda {
    pub(crate) fn pick_rows_of(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        let mut picked = Vec::new();
        for alike in layers.chunk_by(|a, b| a.features() == b.features() && a.dtype() == b.dtype()) {
            let layer_bytes = size_of::<f64>() * rows.len() * alike[0].features();
            for batch in alike.chunks(self.batch_of(layer_bytes).min(MAX_BATCH)) {
                picked.extend(self.pick_batch(batch, rows)?);
            }
        }
        Ok(picked)
    }

    /// For layers of one width and format. Unless all are on the device, their sources are read.
    fn pick_batch(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        let Some(raws) = layers
            .iter()
            .map(|layer| self.resident(layer))
            .collect::<Option<Vec<_>>>()
        else {
            return layers.par_iter().map(|layer| layer.pick_rows(rows)).collect();
        };
        let are_within = layers
            .iter()
            .all(|layer| rows.iter().all(|&row| row < layer.samples()));
        require(are_within, "rows that lie within their layers")?;
        let width = layers[0].features();
        let values = rows.len() * width;
        let table = self.send(&[&Vec::from_iter(raws.iter().map(|raw| raw.address))])?;
        let picks = self.send(&[rows])?;
        let picked = self.allocate(size_of::<f64>() * values * layers.len())?;
        let grid = Grid::threads(values).by(layers.len(), 1);
        // SAFETY: the rows lie in each layer, and `picked` has room for those of all.
        unsafe {
            self.kernels.pick_rows(
                grid,
                table.address,
                layers[0].dtype(),
                picks.address,
                rows.len(),
                width,
                picked.address,
            )
        }?;
        self.receive_parts(&picked, &vec![values; layers.len()], |_, values| values.to_vec())
    }
}
