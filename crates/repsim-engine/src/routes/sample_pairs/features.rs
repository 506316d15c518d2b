//! A shortcut for Gram matrices: their inner product is ‖XᵀY‖², which is cheaper where samples far outnumber features.

use repsim_core::backend::CrossNorm;
use repsim_core::{Operand, Precision, Recipe, Result, RowNorm};

use super::measure::{Centring, Description};
use super::moments::Margins;
use crate::plan::Plan;
use crate::prepare::factors::product_scratch;
use crate::prepare::{Context, Scorable, Surveyed};
use crate::routes::{Shuffles, blocks};

pub fn flops(plan: &Plan, (a, b): (usize, usize)) -> f64 {
    2.0 * plan.shape.samples as f64 * (plan.shape.features[a] * plan.shape.features[b]) as f64
}

/// Whether it takes fewer flops than `by_tiles`, and its products are small beside the budget.
pub fn is_cheaper(plan: &Plan, by_tiles: f64) -> bool {
    let shape = &plan.shape;
    let width = |layers: &[usize]| layers.iter().sum::<usize>() as f64;
    let squares: f64 = shape.features.iter().map(|&d| (d as f64).powi(2)).sum();
    let (rows, against) = shape.features.split_at(shape.result_rows());
    let entries = if against.is_empty() {
        (width(rows).powi(2) + squares) / 2.0
    } else {
        width(rows) * width(against) + squares
    };
    !plan.request.gram_route
        && 2.0 * shape.samples as f64 * entries < by_tiles
        && product_scratch(plan, shape.widest(), 1) <= (plan.memory / 8).min(1 << 30)
}

/// Whether taking the bias from the biased HSIC, which is at least tr²/d, leaves enough digits.
pub fn debiases_safely(layer: Surveyed, matrix: &Description) -> bool {
    let (Ok(survey), margins) = (layer.sound(RowNorm::None), Margins::of_diagonal(&matrix.diagonal)) else {
        return true;
    };
    let bias = Centring::Double.inner(layer.samples, 0.0, &margins, &margins);
    let least = (survey.variation() * matrix.gain()).powi(2) / survey.shift.len() as f64;
    bias <= least
        * if layer.request.precision == Precision::F16 {
            0.1
        } else {
            0.9
        }
}

/// The centred layers.
pub struct Features<'a> {
    context: &'a Context<'a>,
    recipes: Scorable<Recipe>,
}

impl<'a> Features<'a> {
    pub fn new(context: &'a Context<'a>, matrices: &Scorable<Description>) -> Self {
        let recipe = |layer: usize| {
            matrices.places[layer]
                .and_then(|_| Ok(context.surveyed(layer).sound(RowNorm::None)?.centred_recipe()))
        };
        Self {
            context,
            recipes: Scorable::new(context.plan, recipe),
        }
    }

    fn operand(&self, layer: usize) -> Option<Operand<'_>> {
        Some(Operand {
            layer: &self.context.layers[layer],
            recipe: self.recipes.get(layer)?,
        })
    }

    fn norms_of<'o>(
        &self,
        pairs: impl Iterator<Item = Option<(Operand<'o>, Operand<'o>)>> + Clone,
    ) -> Result<Vec<f64>> {
        let present = Vec::from_iter(pairs.clone().flatten());
        let norms = if present.is_empty() {
            Vec::new()
        } else {
            self.context
                .backend
                .cross(&present, CrossNorm::FrobeniusSquared)?
        };
        let mut norms = norms.into_iter();
        Ok(pairs
            .map(|pair| pair.and_then(|_| norms.next()).unwrap_or(f64::NAN))
            .collect())
    }

    /// ‖XᵀY‖² for pairs of layers, or NaN where one has no score.
    pub fn norms(&self, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Result<Vec<f64>> {
        self.norms_of(pairs.map(|(a, b)| self.operand(a).zip(self.operand(b))))
    }

    /// The same with Y shuffled, as shuffles × slots.
    pub fn shuffled(&self, Shuffles { name, orders }: &Shuffles) -> Result<Vec<f64>> {
        let &Context { plan, layers, .. } = self.context;
        let slots = self.context.plan.shape.slots(true);
        let moved = Vec::from_iter(
            orders
                .iter()
                .map(|order| Vec::from_iter(layers.iter().map(|layer| layer.select(order.clone())))),
        );
        let blocks = blocks::cut(plan, blocks::replicated(slots, orders.len()), |&(_, pair)| {
            flops(plan, pair)
        });
        self.context.resumable(
            name,
            vec![f64::NAN; orders.len() * slots.count()],
            blocks,
            |all, (block, _)| {
                let pair = |&(k, (a, b)): &(usize, (usize, usize))| {
                    Some((
                        self.operand(a)?,
                        Operand {
                            layer: &moved[k][b],
                            ..self.operand(b)?
                        },
                    ))
                };
                for (&(k, (a, b)), norm) in block.iter().zip(self.norms_of(block.iter().map(pair))?) {
                    all[k * slots.count() + slots.slot(a, b)] = norm;
                }
                Ok(())
            },
        )
    }
}
