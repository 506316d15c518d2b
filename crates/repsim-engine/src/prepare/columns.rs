//! A layer's columns that vary, each with mean 0 and length 1. Its spill file has them in blocks, so that a measure can
//! take a few columns of every sample at a time.

use std::sync::Arc;

use repsim_core::{Error, Layer, Operand, Recipe, Result, RowNorm, Survey, Undefined, scale_for};
use repsim_io::Tensor;
use repsim_io::store::Spill;

use super::factors::product_scratch;
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::DeviceKind;

pub struct Columns;

pub struct Block<'a> {
    /// Samples × some columns.
    pub values: Layer<'a>,
    /// Where those are among the layer's columns.
    pub places: Arc<[usize]>,
    recipe: Arc<Recipe>,
}

impl Block<'_> {
    /// Each of its columns has [this length](LENGTH).
    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.values,
            recipe: &self.recipe,
        }
    }
}

/// [`scale_for`] 1.
pub const LENGTH: f64 = 8192.0;

/// The most columns in a block.
pub fn block_width(plan: &Plan) -> usize {
    let values = if plan.device == DeviceKind::Cpu {
        1 << 20
    } else {
        1 << 24
    };
    (values / plan.shape.samples)
        .clamp(16, 1024)
        .min(plan.shape.widest())
}

fn varying(survey: &Survey) -> Vec<usize> {
    (0..survey.peaks.len())
        .filter(|&column| survey.peaks[column] > 0.0)
        .collect()
}

impl Columns {
    /// Each pass over the layer fills as many blocks as the scratch memory holds.
    pub fn write(&self, context: &Context, layer: usize, scratch: u64) -> Result<()> {
        let plan = context.plan;
        let survey = context.surveyed(layer).in_any_range().map_err(Error::failure)?;
        let n = plan.shape.samples;
        let width = block_width(plan);
        let wide = plan.wide_bytes();
        let spill = Spill::new(context.store, Self::NAME, layer)?;
        let source = &context.layers[layer];
        let mut writer = spill.writer()?;
        // A column that is tiny beside the others gets a scale of its own, at which its squares are taken anew.
        let columns = varying(survey);
        let mut sums = vec![[0.0; 2]; survey.peaks.len()];
        let scales = Vec::from_iter(survey.peaks.iter().map(|&peak| scale_for(peak)));
        let scaled = |row: &[f64], column: usize| (row[column] - survey.shift[column]) * scales[column];
        source.each_row(|row| {
            for (column, [sum, squares]) in sums.iter_mut().enumerate() {
                (*sum, *squares) = (*sum + scaled(row, column), *squares + scaled(row, column).powi(2));
            }
        })?;
        sums.iter_mut().for_each(|own @ &mut [sum, squares]| {
            *own = [sum / n as f64, (squares - sum * sum / n as f64).sqrt().recip()]
        });
        for pass in columns.chunks(width * (scratch as usize / (n * width * wide)).max(1)) {
            let mut blocks = Vec::from_iter(pass.chunks(width).map(|own| vec![0; n * own.len() * wide]));
            let mut sample = 0;
            source.each_row(|row| {
                for (own, bytes) in pass.chunks(width).zip(&mut blocks) {
                    for (&column, place) in own
                        .iter()
                        .zip(bytes[sample * own.len() * wide..].chunks_exact_mut(wide))
                    {
                        plan.request
                            .precision
                            .encode_wide((scaled(row, column) - sums[column][0]) * sums[column][1], place);
                    }
                }
                sample += 1;
            })?;
            blocks.iter().try_for_each(|bytes| writer.write(bytes))?;
        }
        writer.finish(|| (context.guard)(layer..layer + 1))
    }

    /// The blocks of a layer's spill file.
    pub fn read(&self, context: &Context, layer: usize) -> Result<Vec<Block<'static>>> {
        let plan = context.plan;
        let spill = Spill::new(context.store, Self::NAME, layer)?;
        let n = plan.shape.samples;
        let width = block_width(plan);
        let survey = context.surveyed(layer).in_any_range().map_err(Error::failure)?;
        spill.check()?;
        let block = |(at, places): (usize, &[usize])| {
            let stored = Tensor::new(
                &spill.path,
                (at * n * width * plan.wide_bytes()) as u64,
                plan.request.precision.wide(),
                vec![n, places.len()],
            );
            let recipe = Recipe::new(RowNorm::None, vec![0.0; places.len()], LENGTH).into();
            Block {
                values: context.control.stoppable(&Layer::new(stored)),
                places: places.into(),
                recipe,
            }
        };
        Ok(varying(survey).chunks(width).enumerate().map(block).collect())
    }
}

impl LayerRequirements for Columns {
    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.in_any_range().map(drop)
    }
}

impl PreparationCost for Columns {
    fn needs(&self, plan: &Plan) -> Needs {
        let shape = &plan.shape;
        let width = block_width(plan);
        let all = shape.features.iter().sum::<usize>();
        Needs {
            held: 32 * all as u64,
            unit: (16 * width * width + 64 * shape.widest()) as u64,
            scratch: product_scratch(plan, width, 2)
                .max((2 * shape.samples * width * plan.wide_bytes()) as u64),
            disk: (all * shape.samples * plan.wide_bytes()) as u64,
            // A value takes about as long to read as 200 flops.
            flops: 400.0 * (all * shape.samples) as f64,
            ..Needs::default()
        }
    }

    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        (2 * plan.shape.samples + 100) as f64 * (plan.shape.features[a] * plan.shape.features[b]) as f64
    }
}

impl Preparation for Columns {
    type Ready<'a> = Vec<Block<'a>>;

    const NAME: &'static str = "columns";

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        layers.iter().try_for_each(|&layer| {
            self.write(context, layer, context.budget.scratch / 2)
                .map(|()| context.step.advance(1.0))
        })
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Vec<Block<'a>>> {
        self.read(context, layer)
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&Vec<Block<'a>>, &Rows)],
    ) -> Result<Vec<Vec<Block<'a>>>> {
        let shuffled = |own: &Block<'a>, order: &Rows| Block {
            values: own.values.select(order.clone()),
            places: own.places.clone(),
            recipe: own.recipe.clone(),
        };
        Ok(layers
            .iter()
            .map(|(blocks, order)| blocks.iter().map(|own| shuffled(own, order)).collect())
            .collect())
    }
}
