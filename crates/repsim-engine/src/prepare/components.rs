//! An orthonormal basis of each layer's k leading principal components. Its spill file holds the basis as samples × k,
//! in the wide type (f64 if the run's precision is f64, and otherwise f32).

use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;
use repsim_core::{Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Undefined, scale_for};
use repsim_devices::host::scratch::FIXED_BYTES;
use repsim_devices::host::{self, LeadingEigenpairs};
use repsim_io::store::Spill;

use super::factors::{nuclear_flops, nuclear_needs};
use super::host_products::{BLOCK_ROWS_IN_FLIGHT, HostProducts};
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};

/// The scratch for finding a basis is cut into this many parts. One is for the matrix products, and the rest are for
/// the eigendecomposition.
const SCRATCH_PARTS: u64 = 4;

/// The preparation that finds each layer's principal subspace.
pub struct Components {
    /// The least share of a layer's variance that the kept components must hold.
    pub variance_share: f64,
}

/// A layer's principal subspace, as orthogonal vectors over the samples.
pub struct Subspace<'a> {
    /// Samples × components.
    vectors: Layer<'a>,
    recipe: Arc<Recipe>,
}

impl Subspace<'_> {
    /// The vectors as they are multiplied.
    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.vectors,
            recipe: &self.recipe,
        }
    }

    /// The Euclidean length of each vector in the [operand](Self::operand). The stored vectors have length 1, so it is
    /// the scale of their recipe.
    pub fn length(&self) -> f64 {
        self.recipe.scale[0]
    }

    /// The number of components.
    pub fn count(&self) -> usize {
        self.vectors.features()
    }
}

/// The fewest leading eigenvalues that add up to at least `variance`, or the number of all if they fall short.
fn count_to_reach(descending: &[f64], variance: f64) -> usize {
    let mut sum = 0.0;
    let mut count = 0;
    while sum < variance && count < descending.len() {
        sum += descending[count];
        count += 1;
    }
    count
}

/// The memory that finding one basis takes.
fn basis_bytes(plan: &Plan) -> u64 {
    /// The Gram or scatter matrix, its eigenvectors, and the solver's copies.
    const SQUARE_MATRICES: usize = 7;
    /// An allowance for the solver's work space, in vectors as long as a side of that matrix.
    const SOLVER_VECTORS: usize = 1100;

    let widest = plan.shape.widest();
    let side = widest.min(plan.shape.samples);
    let values = SQUARE_MATRICES * side * side + SOLVER_VECTORS * side + BLOCK_ROWS_IN_FLIGHT * widest;
    (values * size_of::<f64>() + FIXED_BYTES) as u64
}

/// The flops of one layer's basis: the Gram or scatter matrix and the projection, and then the decomposition.
fn basis_flops(samples: usize, features: usize) -> f64 {
    let rank = features.min(samples);
    rank as f64 * (3 * samples * features + 9 * rank.pow(2)) as f64
}

/// A matrix's wide values, row by row.
fn encode_wide(matrix: &Array2<f64>, precision: Precision) -> Vec<u8> {
    let values = matrix.as_standard_layout();
    let values = values.as_slice().unwrap_or_default();
    if precision == Precision::F64 {
        return bytemuck::cast_slice(values).to_vec();
    }
    let singles = values.iter().map(|&value| (value as f32).to_le_bytes());
    Vec::from_iter(singles).into_flattened()
}

impl Components {
    /// The fewest leading eigenpairs that hold the [kept](Self::variance_share) share of the trace.
    fn leading(&self, symmetric: Array2<f64>, precision: Precision) -> Result<LeadingEigenpairs> {
        let kept_variance = self.variance_share * symmetric.diag().sum();
        let choose_count = |descending: &[f64]| count_to_reach(descending, kept_variance);

        // The fast solver's vectors may be off by 1e-6, which is too much for f64. It also declines some matrices.
        if precision != Precision::F64
            && let Some(entries) = symmetric.as_slice()
            && let Some(eigenpairs) = host::leading_eigenpairs(entries, symmetric.nrows(), choose_count)?
        {
            return Ok(eigenpairs);
        }

        let (mut values, ascending_columns) = repsim_linalg::eigen(symmetric.view())?;
        values.reverse();
        let count = choose_count(&values);
        values.truncate(count);

        // `eigen` gives the eigenvectors as columns, least eigenvalue first. They are wanted as rows, greatest first.
        let descending_rows = ascending_columns.reversed_axes().slice_move(s![..;-1, ..]);
        let vectors = descending_rows.slice_move(s![..count, ..]);
        Ok(LeadingEigenpairs { values, vectors })
    }

    /// Finds one layer's basis, and writes its spill file. `scratch` is the budget for the products.
    fn write_basis(&self, context: &Context, layer: usize, scratch: u64) -> Result<()> {
        let products = HostProducts::new(scratch);
        let precision = context.plan.request.precision;
        let survey = context
            .surveyed(layer)
            .varying_survey_in_any_range()
            .map_err(Error::failure)?;
        let recipe = survey.centred_recipe();
        let x = Operand {
            layer: &context.layers[layer],
            recipe: &recipe,
        };
        let spill = Spill::new(context.store, Self::NAME, layer);
        let mut writer = spill.writer()?;
        let mut write_rows = |rows: Array2<f64>| writer.write(&encode_wide(&rows, precision));

        // With the singular value decomposition X = USVᵀ, the basis is U, which holds the eigenvectors of XXᵀ. If XᵀX
        // is the smaller matrix, U is found as XV/S from its eigenvectors V.
        if x.layer.features() >= x.layer.samples() {
            let eigenpairs = self.leading(products.gram(x)?, precision)?;
            write_rows(eigenpairs.vectors.reversed_axes())?;
        } else {
            let eigenpairs = self.leading(products.scatter(x)?, precision)?;
            let singular_values = Array1::from(eigenpairs.values).sqrt().insert_axis(Axis(1));
            products.project(x, eigenpairs.vectors / singular_values, write_rows)?;
        }
        writer.finish(|| context.check_layer_input(layer))?;
        context.step.advance(1.0);
        Ok(())
    }
}

impl LayerRequirements for Components {
    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.varying_survey_in_any_range()?;
        Ok(())
    }
}

impl PreparationCost for Components {
    fn needs(&self, plan: &Plan) -> Needs {
        /// A shift and a scale, in the layer's recipe and in that of its [`Subspace`].
        const RECIPE_BYTES_PER_FEATURE: usize = 4 * size_of::<f64>();

        let samples = plan.shape.samples;
        let widths = &plan.shape.features;
        let most_components: usize = widths.iter().map(|&width| width.min(samples)).sum();
        let basis_scratch = basis_bytes(plan) * SCRATCH_PARTS / (SCRATCH_PARTS - 1);
        let nuclear = nuclear_needs(plan, plan.shape.widest().min(samples));
        Needs {
            held: (RECIPE_BYTES_PER_FEATURE * widths.iter().sum::<usize>()) as u64,
            scratch: nuclear.scratch.max(basis_scratch),
            disk: (most_components * samples * plan.wide_bytes()) as u64,
            flops: widths.iter().map(|&width| basis_flops(samples, width)).sum(),
            ..nuclear
        }
    }

    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        nuclear_flops(plan, a, b)
    }
}

impl Preparation for Components {
    type Ready<'a> = Subspace<'a>;

    const NAME: &'static str = "components";

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let scratch = context.budget.scratch;
        // The decompositions that run at once may take half of the scratch.
        let bases_in_budget = scratch / (2 * basis_bytes(context.plan));
        let threads = bases_in_budget.clamp(1, rayon::current_num_threads() as u64);
        let product_scratch = scratch / threads / SCRATCH_PARTS;
        for batch in layers.chunks(threads as usize) {
            batch
                .par_iter()
                .try_for_each(|&layer| self.write_basis(context, layer, product_scratch))?;
        }
        Ok(())
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Subspace<'a>> {
        let plan = context.plan;
        let samples = plan.shape.samples;
        let spill = Spill::new(context.store, Self::NAME, layer);
        let file_bytes = spill.verified_len()?;
        let component_count = file_bytes / (samples * plan.wide_bytes());
        let stored = spill.matrix(0, plan.request.precision.wide(), [samples, component_count]);
        // No entry of a unit vector is larger.
        let peak = 1.0;
        Ok(Subspace {
            vectors: context.control.stoppable(&stored),
            recipe: Recipe::new(RowNorm::None, vec![0.0; component_count], scale_for(peak)).into(),
        })
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&Subspace<'a>, &Rows)],
    ) -> Result<Vec<Subspace<'a>>> {
        let shuffled = layers.iter().map(|&(subspace, permutation)| Subspace {
            vectors: subspace.vectors.select(permutation.clone()),
            recipe: subspace.recipe.clone(),
        });
        Ok(shuffled.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn components_are_counted_until_they_hold_the_variance() {
        let descending = [5.0, 3.0, 2.0];
        assert_eq!(count_to_reach(&descending, 8.0), 2);
        assert_eq!(count_to_reach(&descending, 8.1), 3);
        assert_eq!(count_to_reach(&descending, 11.0), 3);
    }
}
