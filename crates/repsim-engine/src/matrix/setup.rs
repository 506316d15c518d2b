//! Turns the inputs of one matrix, X for its rows and W for its columns, into a job for a back end.
//!
//! A job multiplies two *operands*: X and W after a *recipe* has normalised their rows, and shifted and scaled their
//! columns. Its *epilogue* then turns each product into an entry of the kind of matrix.

use std::sync::Arc;

use rayon::prelude::*;
use repsim_core::backend::{Curve, Epilogue, Job};
use repsim_core::{
    Backend, Error, Flaw, Layer, Operand, Precision, Recipe, Result, RowNorm, Survey, Undefined, scale_for,
};

use super::item::{Item, NamedLayer, Sides};
use super::kind::Kind;
use super::options::Matrix;
use crate::prepare::integer_products;
use crate::prepare::promotion::{far_rows, kernel_needs_f64};

/// Below this share of two rows' squared norms, a squared distance is recomputed from differences.
const CLOSE_SHARE: f64 = 1.0 / 16.0;

/// All that the tiles of one item are computed from.
pub struct Setup<'a> {
    kind: Kind,
    layers: Sides<Layer<'a>>,
    x_recipe: Recipe,
    /// `None` for distances, where W takes X's recipe, since both sides must be shifted and scaled alike.
    w_recipe: Option<Recipe>,
    /// What each operand has been multiplied by.
    pub scales: Sides<f64>,
    /// For each row of X, and each of W, whether it equals another row of the same input. Empty if none does.
    repeated: Sides<Vec<bool>>,
    /// Whether X and W are the same, so that the result should be exactly symmetric.
    is_symmetric: bool,
    /// Whether the tiles must be computed [in f64](crate::prepare::promotion).
    pub is_promoted: bool,
    /// For a Gaussian, each column's 1/2σ², where σ is the bandwidth in the operands' units. Empty for other kinds.
    pub rates: Vec<f64>,
    /// For the exponential distance, whose `layers` are XΩ and WΩ: the inputs times the projection matrix Ω.
    pub projection: Option<Projection<'a>>,
}

/// What the exponential distance keeps of its projection by Ω.
pub struct Projection<'a> {
    /// X and W as they were given.
    pub originals: Sides<Layer<'a>>,
    /// The squared norm of each projected row.
    pub squared_norms: Sides<Vec<f64>>,
    /// exp(u·u/2) for each projected row u.
    pub roots: Sides<Vec<f64>>,
}

/// Surveys all items' X and W in one call, so that a device can batch them.
pub fn survey_items(backend: &dyn Backend, items: &[Item], norm: RowNorm) -> Result<Vec<Sides<Arc<Survey>>>> {
    let sides: Vec<&NamedLayer> = items
        .iter()
        .flat_map(|item| std::iter::once(&item.x).chain(&item.w))
        .collect();
    let layers: Vec<&Layer> = sides.iter().map(|side| &side.layer).collect();
    let mut surveys = Vec::new();
    for (survey, side) in backend.survey(&layers, norm)?.into_iter().zip(sides) {
        surveys.push(Arc::new(survey.map_err(|flaw| flaw_error(&side.name, flaw))?));
    }

    // `surveys` has each item's X, followed by its W if it has one.
    let mut by_item = Vec::new();
    let mut x_index = 0;
    for item in items {
        let w_index = if item.w.is_some() { x_index + 1 } else { x_index };
        by_item.push(Sides {
            x: surveys[x_index].clone(),
            w: surveys[w_index].clone(),
        });
        x_index = w_index + 1;
    }
    Ok(by_item)
}

fn flaw_error(name: &str, flaw: Flaw) -> Error {
    let problem = match flaw.reason {
        Undefined::ZeroRow => "is all zeros, so it has no cosine",
        Undefined::ConstantRow => "is constant, so it has no correlation",
        _ => "has non-finite values",
    };
    Error::input(format!("{name}: row {} {problem}", flaw.row))
}

/// Whether a precision has too few digits for a layer's distances or kernel.
fn needs_f64(kind: Kind, survey: &Survey, precision: Precision) -> bool {
    /// Rounding errors are judged against this multiple of a typical distance.
    const BANDWIDTH: f64 = 1.0;

    if kind.gaussian_form().is_some() {
        return kernel_needs_f64(survey, precision, BANDWIDTH);
    }
    if precision == Precision::F64 {
        return false;
    }
    // Far rows are outliers whose distances to each other are spoiled by rounding, so it takes two. The error bound of
    // plain distances is relative to the largest distance, so even at f16 only the rows that are far at f32 matter.
    survey.underflows_at(precision) || far_rows(survey, Precision::F32, BANDWIDTH) > 1
}

impl<'a> Setup<'a> {
    /// Each item's setup, for any kind but the exponential distance. A Gaussian's still lacks its `rates`.
    pub fn of_items(
        matrix: &Matrix,
        items: &[Item<'a>],
        surveys: &[Sides<Arc<Survey>>],
        norm: RowNorm,
        precision: Precision,
    ) -> Vec<Result<Self>> {
        let set_up = |(item, surveys): (&Item<'a>, &Sides<Arc<Survey>>)| {
            let both = [&surveys.x, &surveys.w];
            let allows_integers = precision == Precision::F16
                && both
                    .iter()
                    .all(|survey| integer_products::is_as_precise_as_f16(survey));
            if matrix.kind == Kind::Gram {
                return Ok(Self::gram(item, surveys).allowing_integers(allows_integers));
            }
            if both.iter().any(|survey| survey.underflows_at(Precision::F64)) {
                return Err(Error::input(format!(
                    "{}: {}, even for f64",
                    item.x.name,
                    Undefined::RangeTooWide
                )));
            }
            let mut setup = Self::distance(matrix, item, surveys, norm);
            setup.is_promoted = both
                .iter()
                .any(|survey| needs_f64(matrix.kind, survey, precision));
            Ok(setup.allowing_integers(allows_integers && matrix.relevances.is_none()))
        };
        items.par_iter().zip(surveys).map(set_up).collect()
    }

    fn allowing_integers(mut self, allows_integers: bool) -> Self {
        for recipe in std::iter::once(&mut self.x_recipe).chain(&mut self.w_recipe) {
            recipe.allows_integers = allows_integers;
        }
        self
    }

    /// Whether an entry may be too large for f32.
    pub fn may_overflow(&self) -> bool {
        /// The operands' values are below 2¹⁴, so no squared difference or product of two exceeds this.
        const LARGEST_TERM: f64 = (1 << 30) as f64;

        let largest_entry = match &self.projection {
            Some(Projection { squared_norms, .. }) => {
                let largest_exponent = squared_norms
                    .x
                    .iter()
                    .chain(&squared_norms.w)
                    .copied()
                    .fold(0.0, f64::max);
                2.0 * largest_exponent.exp()
            }
            None if self.kind.gaussian_form().is_some() => return false,
            None => LARGEST_TERM * self.layers.x.features() as f64 / self.scales.x / self.scales.w,
        };
        largest_entry > f64::from(f32::MAX / 2.0)
    }

    /// The setup for a Gram matrix. A shift would change the products, so each side is only scaled.
    pub fn gram(item: &Item<'a>, surveys: &Sides<Arc<Survey>>) -> Self {
        let scales = Sides {
            x: scale_for(surveys.x.unshifted_peak()),
            w: scale_for(surveys.w.unshifted_peak()),
        };
        let recipe = |scale| Recipe::new(RowNorm::None, vec![0.0; surveys.x.shift.len()], scale);
        Self {
            kind: Kind::Gram,
            layers: item.layers(),
            x_recipe: recipe(scales.x),
            w_recipe: Some(recipe(scales.w)),
            scales,
            repeated: Sides::default(),
            is_symmetric: item.w.is_none(),
            is_promoted: false,
            rates: Vec::new(),
            projection: None,
        }
    }

    /// The setup for distances and kernels. Both sides take one scale, and the shift of the side with more rows.
    pub fn distance(
        matrix: &Matrix,
        item: &Item<'a>,
        Sides { x, w }: &Sides<Arc<Survey>>,
        norm: RowNorm,
    ) -> Self {
        let (taller, shorter) = if x.squared_norms.len() >= w.squared_norms.len() {
            (x, w)
        } else {
            (w, x)
        };
        let columns = 0..taller.shift.len();
        // A relevance weights a squared difference, so its root weights the column.
        let weight = |column: usize| match &matrix.relevances {
            Some(relevances) => relevances[column].sqrt(),
            None => 1.0,
        };
        // A survey's peak is a column's largest distance from that side's own shift. This bounds the column's values in
        // both sides, once the taller side's shift is subtracted.
        let weighted_peak = |column: usize| {
            let shift_gap = (shorter.shift[column] - taller.shift[column]).abs();
            weight(column) * taller.peaks[column].max(shorter.peaks[column] + shift_gap)
        };
        let scale = scale_for(columns.clone().map(weighted_peak).fold(0.0, f64::max));
        let column_scales = columns.map(|column| (weight(column) * scale).min(f64::MAX));
        Self {
            kind: matrix.kind,
            layers: item.layers(),
            x_recipe: Recipe {
                scale: column_scales.collect(),
                ..taller.recipe(norm)
            },
            w_recipe: None,
            scales: Sides { x: scale, w: scale },
            repeated: Sides {
                x: x.repeated_rows(),
                w: w.repeated_rows(),
            },
            // Equal layers have equal surveys.
            is_symmetric: x == w,
            is_promoted: false,
            rates: Vec::new(),
            projection: None,
        }
    }

    /// The job whose entries are the matrix's.
    pub fn job(&self) -> Job<'_> {
        self.job_with(self.epilogue())
    }

    /// The job whose entries are squared distances, in the operands' units.
    pub fn squared_distance_job(&self) -> Job<'_> {
        self.job_with(Epilogue::Distance {
            close: CLOSE_SHARE,
            curve: Curve::Squared {
                offset: 0.0,
                gain: 1.0,
            },
        })
    }

    fn epilogue(&self) -> Epilogue<'_> {
        // Undoes both operands' scales.
        let gain = (1.0 / self.scales.x / self.scales.w).min(f64::MAX);
        let curve = if let Some(form) = self.kind.gaussian_form() {
            Curve::Gaussian {
                rates: &self.rates,
                form,
            }
        } else if let Some(Projection {
            squared_norms, roots, ..
        }) = &self.projection
        {
            Curve::Exponential {
                left: &squared_norms.x,
                right: &squared_norms.w,
                roots: [&roots.x, &roots.w],
                gain,
            }
        } else {
            match self.kind {
                Kind::Gram => return Epilogue::Product { gain },
                Kind::Euclidean => Curve::Root {
                    offset: 0.0,
                    gain: 1.0 / self.scales.x,
                },
                // For unit rows, 1 − u·v is ‖u − v‖²/2.
                Kind::Cosine | Kind::Correlation => Curve::Squared {
                    offset: 0.0,
                    gain: gain / 2.0,
                },
                _ => Curve::Squared { offset: 0.0, gain },
            }
        };
        Epilogue::Distance {
            close: CLOSE_SHARE,
            curve,
        }
    }

    fn job_with<'s>(&'s self, epilogue: Epilogue<'s>) -> Job<'s> {
        let left = Operand {
            layer: &self.layers.x,
            recipe: &self.x_recipe,
        };
        let right = Operand {
            layer: &self.layers.w,
            recipe: self.w_recipe.as_ref().unwrap_or(&self.x_recipe),
        };
        Job {
            repeated: [&self.repeated.x, &self.repeated.w],
            // `may_use_tensor_cores` lets a GPU use its tensor cores, after which (i, j) and (j, i) may differ in their last bits.
            may_use_tensor_cores: !self.is_symmetric,
            ..Job::new(left, right, epilogue)
        }
    }
}
