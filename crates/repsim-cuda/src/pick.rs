//! A few rows of many layers, in one download.

use rayon::prelude::*;
use repsim_core::{Layer, Result};

use crate::Cuda;
use crate::error::require;
use crate::launch::{Grid, MAX_BATCH_LEN};

impl Cuda {
    /// For each layer, its `rows` end to end, in f64.
    pub(crate) fn pick_rows_of(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        let mut picked = Vec::new();
        for alike in layers.chunk_by(|a, b| a.features() == b.features() && a.dtype() == b.dtype()) {
            let layer_bytes = size_of::<f64>() * rows.len() * alike[0].features();
            for batch in alike.chunks(self.count_per_batch(layer_bytes).min(MAX_BATCH_LEN)) {
                picked.extend(self.pick_batch(batch, rows)?);
            }
        }
        Ok(picked)
    }

    /// For layers of one width and type. Unless all of them are on the device, the host reads the rows from their sources.
    fn pick_batch(&self, layers: &[&Layer], rows: &[usize]) -> Result<Vec<Vec<f64>>> {
        let on_device: Option<Vec<_>> = layers.iter().map(|layer| self.find_on_device(layer)).collect();
        let Some(raws) = on_device else {
            return layers.par_iter().map(|layer| layer.pick_rows(rows)).collect();
        };
        let are_within = layers
            .iter()
            .all(|layer| rows.iter().all(|&row| row < layer.samples()));
        require(are_within, "rows that lie within their layers")?;

        let width = layers[0].features();
        let layer_len = rows.len() * width;
        let table = self.send(&[&Vec::from_iter(raws.iter().map(|raw| raw.address))])?;
        let picks = self.send(&[rows])?;
        let picked = self.allocate(size_of::<f64>() * layer_len * layers.len())?;
        let grid = Grid::threads(layer_len).by(layers.len(), 1);
        // SAFETY: the rows lie in each layer, and `picked` has room for the rows of all layers.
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
        self.receive_parts(&picked, &vec![layer_len; layers.len()], |_, values| {
            values.to_vec()
        })
    }
}
