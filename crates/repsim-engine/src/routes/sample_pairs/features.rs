//! A shortcut for Gram matrices: their inner product is ‖XᵀY‖², which is cheaper where samples far outnumber features.
//! X and Y are two layers' centred activations, as samples × features. The identity is tr(XXᵀ·YYᵀ) = ‖XᵀY‖², in the
//! Frobenius norm.

use repsim_core::backend::CrossNorm;
use repsim_core::{Layer, Operand, Precision, Recipe, Result, RowNorm};

use super::measure::Description;
use super::moments::Margins;
use crate::plan::Plan;
use crate::prepare::factors::product_scratch;
use crate::prepare::{Context, Rows, Surveyed};
use crate::routes::Shuffles;
use crate::routes::blocks::{self, ReplicatedPair};
use crate::routes::scorable::Scorable;

/// The flops of XᵀY for a pair of layers.
pub fn flops(plan: &Plan, (a, b): (usize, usize)) -> f64 {
    2.0 * plan.shape.samples as f64 * (plan.shape.features[a] * plan.shape.features[b]) as f64
}

/// The scratch for XᵀY of the widest layers, and for one f64 copy of it.
pub fn scratch_bytes(plan: &Plan) -> u64 {
    const COPIES: usize = 1;
    product_scratch(plan, plan.shape.widest(), COPIES)
}

/// Whether the shortcut takes fewer flops than the tiles would, and its products are small beside the budget.
pub fn is_cheaper(plan: &Plan, flops_by_tiles: f64) -> bool {
    const MOST_SCRATCH: u64 = 1 << 30;

    let shape = &plan.shape;
    let total_width = |widths: &[usize]| widths.iter().sum::<usize>() as f64;
    let (row_widths, against_widths) = shape.features.split_at(shape.result_rows());
    let entries_with_itself: f64 = shape.features.iter().map(|&width| (width as f64).powi(2)).sum();
    let product_entries = if against_widths.is_empty() {
        (total_width(row_widths).powi(2) + entries_with_itself) / 2.0
    } else {
        total_width(row_widths) * total_width(against_widths) + entries_with_itself
    };
    let saves_flops = 2.0 * shape.samples as f64 * product_entries < flops_by_tiles;
    let fits = scratch_bytes(plan) <= (plan.memory / 8).min(MOST_SCRATCH);
    !plan.request.gram_route && saves_flops && fits
}

/// The shortcut gives the biased HSIC, and the debiased one is found by subtraction. This says whether the subtraction
/// leaves enough digits, given that a layer's biased HSIC with itself is at least tr(K)²/d, where K is its centred Gram
/// matrix and d is its number of features.
pub fn debiases_safely(layer: Surveyed, matrix: &Description) -> bool {
    // A layer without a survey has no score to spoil.
    let Ok(survey) = layer.survey(RowNorm::None) else {
        return true;
    };
    let margins = Margins::of_diagonal(&matrix.diagonal);
    let bias = margins.double_centring_terms(&margins, layer.samples);
    let least_hsic = (survey.variation() * matrix.gain()).powi(2) / survey.shift.len() as f64;
    let largest_share = if layer.request.precision == Precision::F16 {
        0.1
    } else {
        0.9
    };
    bias <= least_hsic * largest_share
}

/// The centred layers.
pub struct Features<'a> {
    context: &'a Context<'a>,
    recipes: Scorable<Recipe>,
}

impl<'a> Features<'a> {
    pub fn new(context: &'a Context<'a>, matrices: &Scorable<Description>) -> Self {
        let recipes = Scorable::new(context.plan, |layer| {
            // A layer without a matrix gets no recipe either.
            matrices.row_of_layer[layer]?;
            Ok(context.surveyed(layer).survey(RowNorm::None)?.centred_recipe())
        });
        Self { context, recipes }
    }

    /// A centred layer, if it has a score.
    fn operand(&self, layer: usize) -> Option<Operand<'_>> {
        Some(Operand {
            layer: &self.context.layers[layer],
            recipe: self.recipes.get(layer)?,
        })
    }

    /// ‖XᵀY‖² for each pair of operands, and NaN for each `None`.
    fn norms_of<'o>(
        &self,
        pairs: impl Iterator<Item = Option<(Operand<'o>, Operand<'o>)>> + Clone,
    ) -> Result<Vec<f64>> {
        let present: Vec<_> = pairs.clone().flatten().collect();
        let norms = if present.is_empty() {
            Vec::new()
        } else {
            self.context
                .backend
                .cross(&present, CrossNorm::FrobeniusSquared)?
        };
        let mut norms = norms.into_iter();
        let norm_of = |pair: Option<_>| match pair {
            Some(_) => norms.next().unwrap_or(f64::NAN),
            None => f64::NAN,
        };
        Ok(pairs.map(norm_of).collect())
    }

    /// ‖XᵀY‖² for pairs of layers, or NaN where one has no score.
    pub fn norms(&self, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Result<Vec<f64>> {
        self.norms_of(pairs.map(|(a, b)| self.operand(a).zip(self.operand(b))))
    }

    /// ‖XᵀY‖² with Y shuffled, as shuffles × slots.
    pub fn shuffled(&self, Shuffles { name, orders }: &Shuffles) -> Result<Vec<f64>> {
        let &Context { plan, layers, .. } = self.context;
        let slots = plan.shape.symmetric_slots();
        let shuffle_layers = |order: &Rows| layers.iter().map(|layer| layer.select(order.clone())).collect();
        let shuffled_layers: Vec<Vec<Layer>> = orders.iter().map(shuffle_layers).collect();
        let operands_of = |pair: &ReplicatedPair| {
            let x = self.operand(pair.row_layer)?;
            let y = Operand {
                layer: &shuffled_layers[pair.replicate][pair.column_layer],
                ..self.operand(pair.column_layer)?
            };
            Some((x, y))
        };

        let pairs = blocks::replicated(slots, orders.len());
        let blocks = blocks::cut(plan, pairs, |pair| flops(plan, pair.layers()));
        let table = vec![f64::NAN; orders.len() * slots.count()];
        self.context.resumable(name, table, blocks, |table, block| {
            let norms = self.norms_of(block.pairs.iter().map(operands_of))?;
            for (pair, norm) in block.pairs.iter().zip(norms) {
                table[pair.table_index(slots)] = norm;
            }
            Ok(())
        })
    }
}
