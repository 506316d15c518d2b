//! The squared exponential distance, exp(u·u) + exp(v·v) − 2·exp(u·v). Here u = Ωᵀx and v = Ωᵀw, where x and w are rows
//! of the inputs X and W, and Ω is the projection matrix `omega`.

use ndarray::{Array1, Array2};
use rayon::prelude::*;
use repsim_core::backend::{BackendExt, Epilogue, Job, Purpose};
use repsim_core::{Backend, Layer, Operand, Recipe, Result, RowNorm, Tile};

use super::grid::Grid;
use super::item::{Item, NamedLayer, Sides};
use super::options::Matrix;
use super::setup::{Projection, Setup, survey_items};
use super::sizes::PROJECTION_EDGE;
use crate::prepare::job_tile;

/// A loop over fewer projected rows is not worth sharing.
const ROWS_PER_TASK: usize = 1 << 12;

/// XΩ or WΩ.
struct Projected {
    side: NamedLayer<'static>,
    squared_norms: Vec<f64>,
}

/// Multiplies X or W by Ω. A Gram matrix has the products of two inputs' rows, so XΩ is that of X with Ωᵀ.
fn project(backend: &dyn Backend, side: &NamedLayer, omega: &Array2<f64>) -> Result<Projected> {
    let omega_side = NamedLayer {
        name: "⟦omega⟧".into(),
        layer: Layer::new(omega.t()),
    };
    let item = Item {
        x: side.clone(),
        w: Some(omega_side),
    };
    let projected = match multiply_unscaled(backend, &item.layers())? {
        Some(projected) => projected,
        None => multiply_scaled(backend, &item)?,
    };
    Ok(Projected {
        squared_norms: projected.rows().into_iter().map(|row| row.dot(&row)).collect(),
        side: NamedLayer {
            name: format!("{}, projected by ⟦omega⟧", side.name),
            layer: Layer::new(projected),
        },
    })
}

/// The products of a row that is marked as repeated depend on its values alone, and not on its place in a tile. All
/// rows are marked, so that a row of X and an equal row of W have equal projections.
fn all_rows_marked(layer: &Layer) -> Vec<bool> {
    vec![true; layer.samples()]
}

/// The products in one pass over X, if the back end is the host and they all come out finite. In f64 they need no
/// scale, so only a flaw is worth the second pass that a survey takes.
fn multiply_unscaled(backend: &dyn Backend, layers: &Sides<Layer>) -> Result<Option<Array2<f64>>> {
    if backend.on_host().is_none() || layers.w.samples() > PROJECTION_EDGE {
        return Ok(None);
    }
    let recipe = &Recipe::new(RowNorm::None, vec![0.0; layers.x.features()], 1.0);
    let [left, right] = [&layers.x, &layers.w].map(|layer| Operand { layer, recipe });
    let job = Job {
        repeated: [&all_rows_marked(&layers.x), &[]],
        ..Job::new(left, right, Epilogue::Product { gain: 1.0 })
    };
    let whole = Tile::full(0..layers.x.samples(), 0..layers.w.samples());
    let products = job_tile(backend, job, &whole)?;
    let all_finite = products.fold(true, |finite, product| finite & product.is_finite());
    Ok(all_finite.then_some(products))
}

/// The products tile by tile, after a survey, which names a row that has non-finite values.
fn multiply_scaled(backend: &dyn Backend, item: &Item) -> Result<Array2<f64>> {
    let surveys = survey_items(backend, std::slice::from_ref(item), RowNorm::None)?;
    let setup = Setup::gram(item, &surveys[0]);
    let layers = item.layers();
    let job = Job {
        repeated: [&all_rows_marked(&layers.x), &[]],
        ..setup.job()
    };
    let grid = Grid {
        rows: layers.x.samples(),
        cols: layers.w.samples(),
        height: PROJECTION_EDGE,
        width: PROJECTION_EDGE,
        condensed: false,
    };
    let mut products = Array2::zeros((grid.rows, grid.cols));
    let mut stack = backend.stack(1, grid.tile_len(), Purpose::Output)?;
    for tile in grid.tiles() {
        backend.fill(&[job], &tile, &mut stack, 0)?;
        for (entry, value) in tile.pairs().zip(backend.download_f64(&stack, 0, tile.len())?) {
            products[entry] = value;
        }
    }
    Ok(products)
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
    let roots_of = |squared_norms: &[f64]| {
        let norms = squared_norms.par_iter().with_min_len(ROWS_PER_TASK);
        norms.map(|squared_norm| (squared_norm / 2.0).exp()).collect()
    };
    setup.projection = Some(Projection {
        originals: item.layers(),
        roots: Sides {
            x: roots_of(&squared_norms.x),
            w: roots_of(&squared_norms.w),
        },
        squared_norms,
    });
    Ok(setup)
}

impl Projection<'_> {
    /// Recomputes the distances of very close pairs from δ = Ωᵀ(x − w), since u − v has lost their digits. `values` has
    /// a tile's entries from number `first_entry` on. If the inputs lie on a GPU, nothing is recomputed, and those
    /// distances have only the accuracy of f32.
    pub fn refine(
        &self,
        omega: &Array2<f64>,
        tile: &Tile,
        first_entry: usize,
        mut values: &mut [f64],
    ) -> Result<()> {
        if self.originals.x.device_address().is_some() {
            return Ok(());
        }
        // The exponential distance has no condensed form, so its tiles are rectangles.
        let mut i = tile.rows.start + first_entry / tile.cols.len();
        let mut first_j = tile.cols.start + first_entry % tile.cols.len();
        while !values.is_empty() {
            let (row, later_rows) = values.split_at_mut(values.len().min(tile.cols.end - first_j));
            self.refine_row(omega, i, first_j, row)?;
            values = later_rows;
            i += 1;
            first_j = tile.cols.start;
        }
        Ok(())
    }

    fn refine_row(&self, omega: &Array2<f64>, i: usize, first_j: usize, values: &mut [f64]) -> Result<()> {
        let uu = self.squared_norms.x[i];
        // For close u and v, the distance is at most about (1 + u·u)·exp(u·u)·‖u − v‖². So every pair with
        // ‖u − v‖² < 1e-8·(1 + u·u) falls below this threshold.
        let threshold = 1e-8 * ((1.0 + uu) * self.roots.x[i]).powi(2);
        // Unlike `any`, this vectorises.
        let has_close_pair = values
            .iter()
            .fold(false, |found, &value| found | (value < threshold));
        if !has_close_pair {
            return Ok(());
        }

        for (value, j) in values.iter_mut().zip(first_j..) {
            let vv = self.squared_norms.w[j];
            // Equal rows have equal projections, so their distance is exactly 0 already.
            let rows_may_differ = *value > 0.0 || uu != vv;
            if *value < threshold && rows_may_differ {
                let x = Array1::from(self.originals.x.read_f64(i..i + 1)?);
                let w = Array1::from(self.originals.w.read_f64(j..j + 1)?);
                let difference = (&x - &w).dot(omega);
                let sum = (&x + &w).dot(omega);
                // u·u − v·v = (u − v)·(u + v).
                let gap = difference.dot(&sum);
                let squared_distance = difference.dot(&difference);
                *value = distance_from_gap(uu.max(vv), gap, squared_distance);
            }
        }
        Ok(())
    }
}

/// The exponential distance, from `greater` = max(u·u, v·v), `gap` = u·u − v·v and s = ‖u − v‖².
fn distance_from_gap(greater: f64, gap: f64, s: f64) -> f64 {
    // With h = |gap|/2, the distance is exp(greater) · t, where t = (exp(−h) − 1)² − 2·exp(−h)·(exp(−s/2) − 1).
    // Neither term of t is negative, so nothing cancels.
    let half_gap = gap.abs() / 2.0;
    let t = (-half_gap).exp_m1().powi(2) - 2.0 * (-half_gap).exp() * (-s / 2.0).exp_m1();
    // exp(greater) may overflow where its product with t does not, so its square root is applied twice. Even that may
    // be infinite, so a distance of 0 is returned without multiplying.
    let root = (greater / 2.0).exp();
    if s == 0.0 || t == 0.0 {
        0.0
    } else {
        root * t * root
    }
}
