//! A shortcut for Gram matrices: their inner product is ‖XᵀY‖², which is cheaper where samples far outnumber features.
//! X and Y are two layers' centred activations, as samples × features. The identity is tr(XXᵀ·YYᵀ) = ‖XᵀY‖², in the
//! Frobenius norm. The code calls ‖XᵀY‖² the *squared cross norm*.

use repsim_core::backend::CrossNorm;
use repsim_core::{Layer, Operand, Precision, Recipe, Result, RowNorm};
use repsim_io::PROCESS_BYTES;

use super::measure::Description;
use super::moments::Margins;
use crate::plan::Plan;
use crate::prepare::factors::product_scratch;
use crate::prepare::{Context, Rows, Surveyed, Surveys};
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

/// Whether the shortcut takes fewer flops than the tiles would, and XᵀY leaves half of the free memory to the rest.
pub fn is_cheaper(plan: &Plan, flops_by_tiles: f64) -> bool {
    /// The surveys, their checkpoint, and about as much for the descriptions of the matrices.
    const SURVEY_COPIES: u64 = 3;

    let shape = &plan.shape;
    let total_width = |widths: &[usize]| widths.iter().sum::<usize>() as f64;
    let (row_widths, against_widths) = shape.features.split_at(shape.result_rows());
    // The entries of XᵀX for all layers, and then of XᵀY for all slots, which include each layer with itself.
    let entries_with_itself: f64 = shape.features.iter().map(|&width| (width as f64).powi(2)).sum();
    let product_entries = if against_widths.is_empty() {
        (total_width(row_widths).powi(2) + entries_with_itself) / 2.0
    } else {
        total_width(row_widths) * total_width(against_widths) + entries_with_itself
    };
    let saves_flops = 2.0 * shape.samples as f64 * product_entries < flops_by_tiles;
    let norms = 1;
    let held_bytes = PROCESS_BYTES + SURVEY_COPIES * Surveys::bytes(shape, norms);
    let fits = scratch_bytes(plan) <= plan.memory.saturating_sub(held_bytes) / 2;
    let are_tiles_forced = plan.request.gram_route;
    !are_tiles_forced && saves_flops && fits
}

/// Whether the shortcut leaves a layer's debiased HSIC enough digits.
///
/// The shortcut gives the biased HSIC, and the debiased one is found by subtracting the bias. So the bias must not be
/// nearly all of it. A layer's biased HSIC with itself is at least tr(K)²/d, where K is its centred Gram matrix and d
/// is its number of features.
pub fn debiases_safely(layer: Surveyed, matrix: &Description) -> bool {
    // A layer without a survey has no score to spoil.
    let Ok(survey) = layer.survey(RowNorm::None) else {
        return true;
    };
    let margins = Margins::of_diagonal(&matrix.diagonal);
    let bias = margins.double_centring_terms(&margins, layer.samples);
    // The margins are scaled by the matrix's gain, so the trace must be too.
    let trace = survey.centred_sum_of_squares() * matrix.gain();
    let features = survey.shift.len();
    let least_hsic = trace.powi(2) / features as f64;
    let largest_share = if layer.request.precision == Precision::F16 {
        0.1
    } else {
        0.9
    };
    bias <= least_hsic * largest_share
}

/// Multiplies the centred layers with each other.
pub struct FeatureSpace<'a> {
    context: &'a Context<'a>,
    /// How each layer is centred and scaled as it is read.
    recipes: Scorable<Recipe>,
}

impl<'a> FeatureSpace<'a> {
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
    fn multiply<'o>(
        &self,
        pairs: impl Iterator<Item = Option<(Operand<'o>, Operand<'o>)>> + Clone,
    ) -> Result<Vec<f64>> {
        let present: Vec<_> = pairs.clone().flatten().collect();
        let computed = if present.is_empty() {
            Vec::new()
        } else {
            self.context
                .backend
                .cross(&present, CrossNorm::FrobeniusSquared)?
        };
        let mut computed = computed.into_iter();
        let next_if_present = |pair: Option<_>| match pair {
            Some(_) => computed.next().unwrap_or(f64::NAN),
            None => f64::NAN,
        };
        Ok(pairs.map(next_if_present).collect())
    }

    /// ‖XᵀY‖² for pairs of layers, or NaN where one has no score.
    pub fn squared_cross_norms(
        &self,
        pairs: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> Result<Vec<f64>> {
        self.multiply(pairs.map(|(a, b)| self.operand(a).zip(self.operand(b))))
    }

    /// ‖XᵀY‖² with Y shuffled, as shuffles × slots.
    pub fn shuffled_squared_cross_norms(&self, Shuffles { name, orders }: &Shuffles) -> Result<Vec<f64>> {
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
            let squared_norms = self.multiply(block.pairs.iter().map(operands_of))?;
            for (pair, squared_norm) in block.pairs.iter().zip(squared_norms) {
                table[pair.table_index(slots)] = squared_norm;
            }
            Ok(())
        })
    }
}
