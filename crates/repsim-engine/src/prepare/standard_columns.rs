//! A layer's standardised columns, read from the layer itself where that is possible. Only a layer that is too wide to be
//! multiplied whole is written out [in blocks](super::columns).

use repsim_core::{Error, Recipe, Result, RowNorm, Survey, Undefined};

use super::columns::{Block, LENGTH, SpilledColumns, block_width};
use super::factors::product_scratch;
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};

/// The most values that the reduced products of one call to the back end may hold.
pub const MOST_REDUCED_VALUES: usize = 1 << 17;

/// The preparation that gives each layer's columns mean 0 and the length [`LENGTH`].
pub struct StandardColumns;

/// The most columns of a layer that is multiplied whole.
pub fn whole_width(plan: &Plan) -> usize {
    const AMPLE_MEMORY: u64 = 1 << 30;

    let width = if plan.memory >= AMPLE_MEMORY { 2048 } else { 256 };
    width.max(block_width(plan)).min(plan.shape.widest())
}

fn is_whole(plan: &Plan, layer: usize) -> bool {
    plan.shape.features[layer] <= whole_width(plan)
}

/// The recipe that standardises a layer's columns, and turns the constant ones into zeros. It is `None` if the survey has
/// too few digits for some column.
fn recipe_from_survey(survey: &Survey) -> Option<Recipe> {
    /// The squares of a column whose scaled values are smaller may have underflowed.
    const LEAST_SCALED_PEAK: f64 = 1e-100;
    /// One subtraction in f64 cannot centre a column whose values vary by a smaller share of their size.
    const LEAST_VARYING_SHARE: f64 = 1e-8;

    let samples = survey.squared_norms.len() as f64;
    let mut recipe = survey.centred_recipe();
    for (column, scale) in recipe.scale.iter_mut().enumerate() {
        let peak = survey.peaks[column];
        if peak == 0.0 {
            *scale = 0.0;
            continue;
        }
        let squared_length = survey.column_sums_of_squares[column] - samples * survey.mean[column].powi(2);
        *scale *= LENGTH / squared_length.sqrt();

        let has_digits = peak * survey.scale > LEAST_SCALED_PEAK
            && peak > LEAST_VARYING_SHARE * survey.shift[column].abs();
        if !(has_digits && scale.is_normal()) {
            return None;
        }
    }
    Some(recipe)
}

/// All of a layer's columns as one block.
fn whole_block<'a>(context: &Context<'a>, layer: usize) -> Result<Block<'a>> {
    let source = &context.layers[layer];
    let survey = context
        .surveyed(layer)
        .varying_survey_in_any_range()
        .map_err(Error::failure)?;
    let (values, recipe) = match recipe_from_survey(survey) {
        Some(recipe) => (source.clone(), recipe),
        None => {
            // That view has variance 1, and is slower to read.
            let scale = LENGTH / (source.samples() as f64).sqrt();
            let recipe = Recipe::new(RowNorm::None, vec![0.0; source.features()], scale);
            (source.standardized(), recipe)
        }
    };
    Ok(Block {
        values,
        columns: (0..source.features()).collect(),
        varies: survey.peaks.iter().map(|&peak| peak > 0.0).collect(),
        recipe: recipe.into(),
    })
}

impl LayerRequirements for StandardColumns {
    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        SpilledColumns.admit(layer)
    }
}

impl PreparationCost for StandardColumns {
    fn needs(&self, plan: &Plan) -> Needs {
        /// A product, and a GPU's download of it.
        const PRODUCT_COPIES: usize = 2;
        /// The reduced values, and about as much for the list of the pairs that they belong to.
        const REDUCED_BYTES: usize = 2 * MOST_REDUCED_VALUES * size_of::<f64>();

        let in_blocks = SpilledColumns.needs(plan);
        let columns_of = |layer: usize| plan.shape.features[layer] as f64;
        let layers = 0..plan.shape.layers();
        let spilled_columns: f64 = layers
            .clone()
            .filter(|&layer| !is_whole(plan, layer))
            .map(columns_of)
            .sum();
        let spilled_share = spilled_columns / layers.map(columns_of).sum::<f64>().max(1.0);
        let writing_scratch = if spilled_share > 0.0 { in_blocks.scratch } else { 0 };
        Needs {
            unit: in_blocks.unit + REDUCED_BYTES as u64,
            scratch: product_scratch(plan, whole_width(plan), PRODUCT_COPIES).max(writing_scratch),
            disk: (spilled_share * in_blocks.disk as f64) as u64,
            flops: spilled_share * in_blocks.flops,
            ..in_blocks
        }
    }

    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        SpilledColumns.pair_flops(plan, a, b)
    }
}

impl Preparation for StandardColumns {
    type Ready<'a> = Vec<Block<'a>>;

    const NAME: &'static str = SpilledColumns::NAME;

    fn spill_kinds(&self, plan: &Plan, layer: usize) -> Vec<&'static str> {
        if is_whole(plan, layer) {
            Vec::new()
        } else {
            vec![Self::NAME]
        }
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        for &layer in layers {
            SpilledColumns.write(context, layer, context.budget.scratch / 2)?;
            context.step.advance(1.0);
        }
        Ok(())
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Vec<Block<'a>>> {
        if is_whole(context.plan, layer) {
            Ok(vec![whole_block(context, layer)?])
        } else {
            SpilledColumns.read(context, layer)
        }
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&Vec<Block<'a>>, &Rows)],
    ) -> Result<Vec<Vec<Block<'a>>>> {
        Ok(SpilledColumns.shuffled(layers))
    }
}
