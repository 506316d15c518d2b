//! Turns one X and W into a job: recipes for both, and the kind's epilogue.

use std::sync::Arc;

use ndarray::{Array1, Array2};
use rayon::prelude::*;
use repsim_core::backend::{BackendExt, Curve, Epilogue, Job, Purpose, exponential_distance_by_gap};
use repsim_core::{
    Backend, Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Survey, Tile, Undefined, scale_for,
};
use repsim_devices::host;

use super::Item;
use super::grid::Grid;
use super::kind::{Bandwidth, Kind, Matrix};
use crate::prepare::median;
use crate::prepare::promotion::{far_rows, kernel_needs_f64};
use crate::request::Control;

/// Below this share of two rows' squared norms, a squared distance is recomputed from differences.
const CLOSE: f64 = 1.0 / 16.0;

pub struct Setup<'a> {
    kind: Kind,
    layers: [Layer<'a>; 2],
    /// Distances use the first for both sides.
    recipes: Vec<Recipe>,
    /// What the product of the operands has been multiplied by, as two factors.
    scales: [f64; 2],
    /// A Gaussian's 1/2σ² for each column, or the exponential distance's u·u and v·v.
    per_sample: [Vec<f64>; 2],
    /// The rows of X and of W that equal another of theirs.
    repeated: [Vec<bool>; 2],
    /// Whether X and W are the same, so that the result should be exactly symmetric.
    is_mirrored: bool,
    /// X and W, where `layers` are their projections.
    unprojected: Option<[Layer<'a>; 2]>,
    /// Whether its tiles must be computed [in f64](crate::prepare::promotion).
    pub is_promoted: bool,
}

/// Surveys each item's X and W together, so that a device can batch them.
fn survey(backend: &dyn Backend, items: &[Item], norm: RowNorm) -> Result<Vec<[Arc<Survey>; 2]>> {
    let sides: Vec<_> = items
        .iter()
        .flat_map(|item| std::iter::once(&item.x).chain(&item.w))
        .collect();
    let found = backend.survey(&sides.iter().map(|(_, layer)| layer).collect::<Vec<_>>(), norm)?;
    let sound = found.into_iter().zip(sides).map(|(survey, (name, _))| {
        survey.map(Arc::new).map_err(|flaw| {
            let problem = match flaw.reason {
                Undefined::ZeroRow => "is all zeros, so it has no cosine",
                Undefined::ConstantRow => "is constant, so it has no correlation",
                _ => "has non-finite values",
            };
            Error::input(format!("{name}: row {} {problem}", flaw.row))
        })
    });
    let sound = sound.collect::<Result<Vec<_>>>()?;
    let mut next = 0;
    Ok(items
        .iter()
        .map(|item| {
            let own = &sound[next..=next + usize::from(item.w.is_some())];
            next += own.len();
            [own[0].clone(), own[own.len() - 1].clone()]
        })
        .collect())
}

/// The median of a job's entries, none of which is negative.
fn median_entry(backend: &dyn Backend, job: Job, grid: &Grid) -> Result<f64> {
    if grid.whole().is_empty() {
        return Err(Error::input(
            "one row has no median distance; give ⟦sigma⟧ a number",
        ));
    }
    let mut stack = backend.stack(1, grid.tile_len(), Purpose::Output)?;
    median::of(backend, grid.whole().len(), |mut digits| {
        for tile in grid.tiles() {
            backend.fill(&[job], &tile, &mut stack, 0)?;
            digits.count(backend, &stack, 0, 0..tile.len())?;
        }
        Ok(digits)
    })
}

/// The same on the host, in tiles that take no more memory than the grid's.
fn median_in_f64(job: Job, grid: &Grid) -> Result<f64> {
    let edge = (grid.height.min(grid.width) / 2).clamp(1, 256);
    median_entry(
        &*host::f64_backend(0),
        job,
        &Grid {
            height: edge,
            width: edge,
            ..*grid
        },
    )
}

/// XΩ. Every row counts as repeated, since it may equal one of the other side, and must stay equal to it.
fn project(
    backend: &dyn Backend,
    (name, layer): &(String, Layer),
    omega: &Array2<f64>,
) -> Result<(String, Layer<'static>, Vec<f64>)> {
    const EDGE: usize = 256;
    let item = Item {
        x: (name.clone(), layer.clone()),
        w: Some(("⟦omega⟧".into(), Layer::new(omega.t()))),
    };
    let setup = Setup::gram(
        &item,
        &survey(backend, std::slice::from_ref(&item), RowNorm::None)?[0],
    );
    let mut projected = Array2::zeros((layer.samples(), omega.ncols()));
    let all = vec![true; layer.samples()];
    let mut stack = backend.stack(1, EDGE * EDGE, Purpose::Output)?;
    for tile in (Grid {
        rows: projected.nrows(),
        cols: projected.ncols(),
        height: EDGE,
        width: EDGE,
        condensed: false,
    })
    .tiles()
    {
        backend.fill(
            &[Job {
                repeated: [&all, &[]],
                ..setup.job()
            }],
            &tile,
            &mut stack,
            0,
        )?;
        Tile::pairs(&tile)
            .zip(backend.download_f64(&stack, 0, tile.len())?)
            .for_each(|(at, value)| projected[at] = value);
    }
    let squares = projected.rows().into_iter().map(|row| row.dot(&row)).collect();
    Ok((
        format!("{name}, projected by ⟦omega⟧"),
        Layer::new(projected),
        squares,
    ))
}

impl<'a> Setup<'a> {
    pub fn all(
        backend: &dyn Backend,
        matrix: &Matrix,
        items: &[Item<'a>],
        grid: &Grid,
        control: &Control,
    ) -> Result<Vec<Self>> {
        if let Some(omega) = &matrix.omega {
            return items
                .iter()
                .map(|item| Self::exponential(backend, matrix, item, omega))
                .collect();
        }
        let norm = match matrix.kind {
            Kind::Cosine => RowNorm::Unit,
            Kind::Correlation => RowNorm::CentredUnit,
            _ => RowNorm::None,
        };
        let precision = backend.precision();
        let setups = items
            .par_iter()
            .zip(survey(backend, items, norm)?)
            .map(|(item, surveys)| {
                if matrix.kind == Kind::Gram {
                    return Ok(Self::gram(item, &surveys));
                }
                if surveys.iter().any(|survey| survey.outruns(Precision::F64)) {
                    return Err(Error::input(format!(
                        "{}: {}, even for f64",
                        item.x.0,
                        Undefined::RangeTooWide
                    )));
                }
                let needs_f64 = |survey: &Arc<Survey>| match matrix.kind.gaussian_form() {
                    Some(_) => kernel_needs_f64(survey, precision, 1.0),
                    None if precision == Precision::F64 => false,
                    // Plain distances have a bound that is relative to the largest, so at f16 too only very far rows matter.
                    None => survey.outruns(precision) || far_rows(survey, Precision::F32, 1.0) > 1,
                };
                Ok(Self {
                    is_promoted: surveys.iter().any(needs_f64),
                    ..Self::distance(matrix, item, &surveys, norm)
                })
            });
        let setups = setups
            .collect::<Vec<_>>()
            .into_iter()
            .zip(items)
            .map(|(setup, item)| {
                let mut setup = setup?;
                let rate = |scaled_sigma: f64| (0.5 / scaled_sigma / scaled_sigma).min(f64::MAX);
                setup.per_sample[1] = match (&matrix.bandwidth, setup.scales[0]) {
                    _ if matrix.kind.gaussian_form().is_none() => Vec::new(),
                    (Some(Bandwidth::Sigma(sigma)), scale) => vec![rate(sigma * scale); grid.cols],
                    (Some(Bandwidth::PerRow(sigmas)), scale) => {
                        sigmas.iter().map(|sigma| rate(sigma * scale)).collect()
                    }
                    (None | Some(Bandwidth::Median), scale) => {
                        let job = Job {
                            epilogue: Epilogue::Distance {
                                close: CLOSE,
                                curve: Curve::Squared {
                                    offset: 0.0,
                                    gain: 1.0,
                                },
                            },
                            ..setup.job()
                        };
                        let pairs = Grid {
                            condensed: item.w.is_none(),
                            ..*grid
                        };
                        let median = if setup.is_promoted {
                            median_in_f64(job, &pairs)
                        } else {
                            median_entry(backend, job, &pairs)
                        };
                        let sigma = median?.sqrt();
                        if sigma == 0.0 {
                            return Err(Error::input(format!(
                                "{}: the median distance is 0, so it cannot be σ; give ⟦sigma⟧ a number",
                                item.x.0
                            )));
                        }
                        control.note(format!(
                            "{}: σ = {}, the median distance",
                            item.x.0,
                            sigma / scale
                        ));
                        vec![rate(sigma); grid.cols]
                    }
                };
                Ok(setup)
            });
        setups.collect()
    }

    fn gram(item: &Item<'a>, surveys: &[Arc<Survey>; 2]) -> Self {
        let scales = surveys
            .each_ref()
            .map(|survey| scale_for(survey.unshifted_peak()));
        let recipes =
            scales.map(|scale| Recipe::new(RowNorm::None, vec![0.0; surveys[0].shift.len()], scale));
        Self {
            kind: Kind::Gram,
            layers: item.layers(),
            recipes: recipes.into(),
            scales,
            per_sample: Default::default(),
            repeated: Default::default(),
            is_mirrored: item.w.is_none(),
            is_promoted: false,
            unprojected: None,
        }
    }

    /// Both sides take the shift of the one with more rows, and one scale.
    fn distance(matrix: &Matrix, item: &Item<'a>, [x, w]: &[Arc<Survey>; 2], norm: RowNorm) -> Self {
        let (main, other) = if x.norms.len() >= w.norms.len() {
            (x, w)
        } else {
            (w, x)
        };
        let weight = |column: usize| {
            matrix
                .relevances
                .as_ref()
                .map_or(1.0, |relevances| relevances[column].sqrt())
        };
        let peak =
            |j: usize| weight(j) * main.peaks[j].max(other.peaks[j] + (other.shift[j] - main.shift[j]).abs());
        let scale = scale_for((0..main.shift.len()).map(peak).fold(0.0, f64::max));
        let recipe = Recipe {
            scale: (0..main.shift.len())
                .map(|j| (weight(j) * scale).min(f64::MAX))
                .collect(),
            ..main.recipe(norm)
        };
        Self {
            kind: matrix.kind,
            layers: item.layers(),
            recipes: vec![recipe],
            scales: [scale; 2],
            per_sample: Default::default(),
            repeated: [x, w].map(|survey| survey.repeated_rows()),
            // Equal layers have equal surveys.
            is_mirrored: x == w,
            is_promoted: false,
            unprojected: None,
        }
    }

    fn exponential(
        backend: &dyn Backend,
        matrix: &Matrix,
        item: &Item<'a>,
        omega: &Array2<f64>,
    ) -> Result<Self> {
        let (name, u, uu) = project(backend, &item.x, omega)?;
        let w = item.w.as_ref().map(|w| project(backend, w, omega)).transpose()?;
        let vv = w.as_ref().map_or(&uu, |(.., vv)| vv).clone();
        let projected = [Item {
            x: (name, u),
            w: w.map(|(name, v, _)| (name, v)),
        }];
        let setup = Self::distance(
            matrix,
            &projected[0],
            &survey(backend, &projected, RowNorm::None)?[0],
            RowNorm::None,
        );
        Ok(Self {
            per_sample: [uu, vv],
            unprojected: Some(item.layers()),
            ..setup
        })
    }

    /// Recomputes the exponential distances of very close pairs from δ = Ωᵀ(x − w), since u − v has lost
    /// their digits. Rows that lie on a GPU keep their first values, which are good to f32.
    pub fn refine(
        &self,
        omega: &Array2<f64>,
        values: &mut [f64],
        pairs: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let Some([x, w]) = self
            .unprojected
            .as_ref()
            .filter(|[x, _]| x.device_address().is_none())
        else {
            return Ok(());
        };
        let mut row = usize::MAX;
        let mut limit = 0.0;
        for (value, (i, j)) in values.iter_mut().zip(pairs) {
            let a = self.per_sample[0][i];
            if row != i {
                (row, limit) = (i, 1e-8 * (1.0 + a).powi(2) * a.exp());
            }
            if *value < limit && (*value > 0.0 || a != self.per_sample[1][j]) {
                let x = Array1::from(x.read_f64(i..i + 1)?);
                let w = Array1::from(w.read_f64(j..j + 1)?);
                let delta = (&x - &w).dot(omega);
                let sum = (&x + &w).dot(omega);
                *value = exponential_distance_by_gap(
                    a.max(self.per_sample[1][j]),
                    delta.dot(&sum),
                    delta.dot(&delta),
                );
            }
        }
        Ok(())
    }

    pub fn job(&self) -> Job<'_> {
        let gain = (1.0 / self.scales[0] / self.scales[1]).min(f64::MAX);
        let distance = |curve| Epilogue::Distance { close: CLOSE, curve };
        let epilogue = match (self.kind, self.kind.gaussian_form()) {
            (_, Some(form)) => distance(Curve::Gaussian {
                rates: &self.per_sample[1],
                form,
            }),
            (Kind::Gram, _) => Epilogue::Product { gain },
            (Kind::Euclidean, _) => distance(Curve::Root {
                offset: 0.0,
                gain: 1.0 / self.scales[0],
            }),
            (Kind::Cosine | Kind::Correlation, _) => distance(Curve::Squared {
                offset: 0.0,
                gain: gain / 2.0,
            }),
            (Kind::ExponentialDistanceSquared, _) => distance(Curve::Exponential {
                left: &self.per_sample[0],
                right: &self.per_sample[1],
                gain,
            }),
            _ => distance(Curve::Squared { offset: 0.0, gain }),
        };
        let left = Operand {
            layer: &self.layers[0],
            recipe: &self.recipes[0],
        };
        let right = Operand {
            layer: &self.layers[1],
            recipe: &self.recipes[self.recipes.len() - 1],
        };
        Job {
            repeated: self.repeated.each_ref().map(Vec::as_slice),
            may_split: !self.is_mirrored,
            ..Job::new(left, right, epilogue)
        }
    }
}
