//! An orthonormal basis of each layer's leading principal components. Its n × k wide values are its spill file.

use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;
use repsim_core::{Error, Layer, Operand, Recipe, Result, RowNorm, Undefined, scale_for};
use repsim_io::Tensor;
use repsim_io::store::Spill;

use super::factors::{nuclear_flops, nuclear_needs};
use super::host_products::HostProducts;
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};

pub struct Components {
    /// The share of a layer's variance that its components hold.
    pub kept: f64,
}

pub struct Subspace<'a> {
    vectors: Layer<'a>,
    recipe: Arc<Recipe>,
}

impl Subspace<'_> {
    /// Its vectors, each of the [same length](Self::length).
    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.vectors,
            recipe: &self.recipe,
        }
    }

    pub fn length(&self) -> f64 {
        self.recipe.scale[0]
    }

    pub fn count(&self) -> usize {
        self.vectors.features()
    }
}

/// The memory that finding one basis takes.
fn basis_bytes(plan: &Plan) -> u64 {
    let widest = plan.shape.widest();
    let rank = plan.shape.widest().min(plan.shape.samples);
    8 * (7 * rank * rank + 1100 * rank + 80 * widest) as u64 + (2 << 20)
}

impl Components {
    /// The fewest leading eigenvalues that hold enough, and their eigenvectors in rows.
    fn leading(&self, symmetric: Array2<f64>) -> Result<(Vec<f64>, Array2<f64>)> {
        let count = |falling: &[f64]| {
            let enough = self.kept * symmetric.diag().sum();
            let mut held = 0.0;
            let mut count = 0;
            while held < enough && count < falling.len() {
                (held, count) = (held + falling[count], count + 1);
            }
            count
        };
        let (mut values, vectors) = repsim_linalg::eigen(symmetric.view())?;
        values.reverse();
        values.truncate(count(&values));
        let falling = vectors
            .reversed_axes()
            .slice_move(s![..;-1, ..])
            .slice_move(s![..values.len(), ..]);
        Ok((values, falling))
    }

    fn write_basis(&self, context: &Context, layer: usize, scratch: u64) -> Result<()> {
        let products = HostProducts::new(scratch);
        let precision = context.plan.request.precision;
        let recipe = context
            .surveyed(layer)
            .in_any_range()
            .map_err(Error::failure)?
            .centred_recipe();
        let x = Operand {
            layer: &context.layers[layer],
            recipe: &recipe,
        };
        let spill = Spill::new(context.store, Self::NAME, layer)?;
        let mut writer = spill.writer()?;
        let mut write = |rows: Array2<f64>| {
            let mut bytes = vec![0; rows.len() * precision.wide_bytes()];
            let places = bytes.chunks_exact_mut(precision.wide_bytes());
            rows.iter()
                .zip(places)
                .for_each(|(&value, place)| precision.encode_wide(value, place));
            writer.write(&bytes)
        };
        if x.layer.features() >= x.layer.samples() {
            write(self.leading(products.gram(x)?)?.1.reversed_axes())?;
        } else {
            let (values, axes) = self.leading(products.scatter(x)?)?;
            products.project(x, axes / Array1::from(values).sqrt().insert_axis(Axis(1)), write)?;
        }
        writer.finish(|| (context.guard)(layer..layer + 1))?;
        context.step.advance(1.0);
        Ok(())
    }
}

impl LayerRequirements for Components {
    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.in_any_range().map(drop)
    }
}

impl PreparationCost for Components {
    fn needs(&self, plan: &Plan) -> Needs {
        let n = plan.shape.samples;
        let features = plan.shape.features.iter();
        let nuclear = nuclear_needs(plan);
        Needs {
            held: 32 * features.clone().sum::<usize>() as u64,
            scratch: nuclear.scratch.max(basis_bytes(plan) * 4 / 3),
            disk: (features.clone().map(|&d| d.min(n)).sum::<usize>() * n * plan.wide_bytes()) as u64,
            flops: features
                .map(|&d| d.min(n) as f64 * (3 * n * d + 9 * d.min(n).pow(2)) as f64)
                .sum(),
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
        let lanes = (scratch / (2 * basis_bytes(context.plan))).clamp(1, rayon::current_num_threads() as u64);
        layers.chunks(lanes as usize).try_for_each(|batch| {
            batch
                .par_iter()
                .try_for_each(|&layer| self.write_basis(context, layer, scratch / lanes / 4))
        })
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Subspace<'a>> {
        let spill = Spill::new(context.store, Self::NAME, layer)?;
        let plan = context.plan;
        let n = plan.shape.samples;
        let count = spill.check()? / (plan.shape.samples * plan.wide_bytes());
        let stored = Layer::new(Tensor::new(
            &spill.path,
            0,
            plan.request.precision.wide(),
            vec![n, count],
        ));
        let recipe = Recipe::new(RowNorm::None, vec![0.0; count], scale_for(1.0)).into();
        Ok(Subspace {
            vectors: context.control.stoppable(&stored),
            recipe,
        })
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&Subspace<'a>, &Rows)],
    ) -> Result<Vec<Subspace<'a>>> {
        let shuffled = |&(own, order): &(&Subspace<'a>, &Rows)| Subspace {
            vectors: own.vectors.select(order.clone()),
            recipe: own.recipe.clone(),
        };
        Ok(layers.iter().map(shuffled).collect())
    }
}
