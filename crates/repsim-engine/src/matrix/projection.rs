//! The squared exponential distance, exp(u·u) + exp(v·v) − 2·exp(u·v). Here u = Ωᵀx and v = Ωᵀw, where x and w are rows
//! of the inputs X and W, and Ω is the projection matrix `omega`.

use ndarray::{Array1, Array2};
use repsim_core::backend::{BackendExt, Job, Purpose, exponential_distance_by_gap};
use repsim_core::{Backend, Layer, Result, RowNorm};

use super::grid::Grid;
use super::item::{Item, NamedLayer, Sides};
use super::options::Matrix;
use super::setup::{Projection, Setup, survey_items};
use super::sizes::PROJECTION_EDGE;

/// XΩ or WΩ.
struct Projected {
    side: NamedLayer<'static>,
    squared_norms: Vec<f64>,
}

fn project(backend: &dyn Backend, side: &NamedLayer, omega: &Array2<f64>) -> Result<Projected> {
    let omega_side = NamedLayer {
        name: "⟦omega⟧".into(),
        layer: Layer::new(omega.t()),
    };
    let item = Item {
        x: side.clone(),
        w: Some(omega_side),
    };
    let surveys = survey_items(backend, std::slice::from_ref(&item), RowNorm::None)?;
    let setup = Setup::gram(&item, &surveys[0]);
    // Every row is marked as repeated, since it may equal a row of the other side, and must then stay equal to it.
    let all_marked = vec![true; side.layer.samples()];
    let job = Job {
        repeated: [&all_marked, &[]],
        ..setup.job()
    };

    let grid = Grid {
        rows: side.layer.samples(),
        cols: omega.ncols(),
        height: PROJECTION_EDGE,
        width: PROJECTION_EDGE,
        condensed: false,
    };
    let mut projected = Array2::zeros((grid.rows, grid.cols));
    let mut stack = backend.stack(1, grid.tile_len(), Purpose::Output)?;
    for tile in grid.tiles() {
        backend.fill(&[job], &tile, &mut stack, 0)?;
        for (entry, value) in tile.pairs().zip(backend.download_f64(&stack, 0, tile.len())?) {
            projected[entry] = value;
        }
    }
    Ok(Projected {
        squared_norms: projected.rows().into_iter().map(|row| row.dot(&row)).collect(),
        side: NamedLayer {
            name: format!("{}, projected by ⟦omega⟧", side.name),
            layer: Layer::new(projected),
        },
    })
}

/// The setup for distances between an item's projected rows.
pub fn exponential_setup<'a>(
    backend: &dyn Backend,
    matrix: &Matrix,
    item: &Item<'a>,
    omega: &Array2<f64>,
) -> Result<Setup<'a>> {
    let u = project(backend, &item.x, omega)?;
    let v = item.w.as_ref().map(|w| project(backend, w, omega)).transpose()?;
    let squared_norms = Sides {
        w: v.as_ref().unwrap_or(&u).squared_norms.clone(),
        x: u.squared_norms,
    };
    let projected = Item {
        x: u.side,
        w: v.map(|v| v.side),
    };
    let surveys = survey_items(backend, std::slice::from_ref(&projected), RowNorm::None)?;

    let mut setup = Setup::distance(matrix, &projected, &surveys[0], RowNorm::None);
    setup.projection = Some(Projection {
        originals: item.layers(),
        squared_norms,
    });
    Ok(setup)
}

impl Projection<'_> {
    /// Recomputes the distances of very close pairs from δ = Ωᵀ(x − w), since u − v has lost their digits. `values` has
    /// a distance for each of the next `pairs`. Rows that lie on a GPU keep their first values, which are good to f32.
    pub fn refine(
        &self,
        omega: &Array2<f64>,
        values: &mut [f64],
        pairs: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        if self.originals.x.device_address().is_some() {
            return Ok(());
        }
        // The threshold depends on the row alone, and costs an exponential.
        let mut threshold_row = usize::MAX;
        let mut threshold = 0.0;
        for (value, (i, j)) in values.iter_mut().zip(pairs) {
            let uu = self.squared_norms.x[i];
            let vv = self.squared_norms.w[j];
            if threshold_row != i {
                threshold_row = i;
                // For close u and v, the distance is at most about (1 + u·u)·exp(u·u)·‖u − v‖². So every pair with
                // ‖u − v‖² < 1e-8·(1 + u·u) falls below this threshold.
                threshold = 1e-8 * (1.0 + uu).powi(2) * uu.exp();
            }
            let may_differ = *value > 0.0 || uu != vv;
            if *value < threshold && may_differ {
                let x = Array1::from(self.originals.x.read_f64(i..i + 1)?);
                let w = Array1::from(self.originals.w.read_f64(j..j + 1)?);
                let difference = (&x - &w).dot(omega);
                let sum = (&x + &w).dot(omega);
                *value = exponential_distance_by_gap(
                    uu.max(vv),
                    difference.dot(&sum),
                    difference.dot(&difference),
                );
            }
        }
        Ok(())
    }
}
