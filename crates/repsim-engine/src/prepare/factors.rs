//! Layers for measures that see them only through their Gram matrices. One that is wider than tall is replaced by an
//! n × n factor of that matrix, which is its spill file.

use std::sync::Arc;

use repsim_core::{
    Backend, Dtype, Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Survey, Undefined, scale_for,
};
use repsim_io::Tensor;
use repsim_io::store::{Passing, Spill};

use super::host_products::HostProducts;
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};

/// A square factor has half the digits of f64. A resample whose norm is below this share of the whole layer's, as when it lacks
/// an outlier, would keep too few of them.
const LEAST_NORM_SHARE: f64 = 1e-3;

pub struct Factors {
    /// Whether each column's mean comes off.
    pub center: bool,
}

/// A matrix with a layer's Gram matrix, but for a power of two.
pub struct Factor<'a> {
    layer: Layer<'a>,
    recipe: Arc<Recipe>,
    /// The operand's Frobenius norm.
    pub norm: f64,
    /// The operand stands for the layer times 2^`log_scale`.
    pub log_scale: f64,
    /// The layer of the zoo that it stands for.
    source: usize,
    /// Its file, if it was made for one resample.
    _file: Option<Arc<Passing>>,
}

impl Factor<'_> {
    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }

    /// An n × n matrix with the same Gram matrix, row by row.
    fn square_factor(&self, context: &Context) -> Result<Vec<f64>> {
        let gram = HostProducts::new(context.budget.scratch).gram(self.operand())?;
        Ok(repsim_linalg::gram_factor(gram.view())?
            .into_raw_vec_and_offset()
            .0)
    }

    /// The same layer, as the [square factor](Self::square_factor) in a file.
    fn reduced(self, context: &Context, spill: &Spill) -> Result<Self> {
        let n = self.layer.samples();
        let mut values = vec![0f64; n * n];
        spill.read(0, 0, bytemuck::cast_slice_mut(&mut values))?;
        let scale = scale_for(values.into_iter().fold(0.0, |peak, value| value.abs().max(peak)));
        let stored = Layer::new(Tensor::new(&spill.path, 0, Dtype::F64, vec![n, n]));
        let factor = Factor {
            layer: context.control.stoppable(&stored),
            recipe: Recipe::new(RowNorm::None, vec![0.0; n], scale).into(),
            norm: self.norm * scale,
            log_scale: self.log_scale + scale.log2(),
            ..self
        };
        factor.measured(context.backend)
    }

    /// log₂ of the norm, in the layer's own units.
    fn log_norm(&self) -> f64 {
        self.norm.log2() - self.log_scale
    }

    /// Whether it is large enough beside the square factor that its rows were taken from.
    fn keeps_digits_of(&self, whole: &Self) -> bool {
        self.log_norm() > whole.log_norm() + LEAST_NORM_SHARE.log2()
    }

    /// Rounding to f16 moves the norm by more than a score's tolerance, so there it is measured, as the trace of XᵀX.
    fn measured(self, backend: &dyn Backend) -> Result<Self> {
        if backend.precision() != Precision::F16 {
            return Ok(self);
        }
        let product = backend.product(self.operand(), self.operand())?;
        Ok(Self {
            norm: product
                .iter()
                .step_by(self.layer.features() + 1)
                .sum::<f64>()
                .sqrt(),
            ..self
        })
    }
}

impl Factors {
    /// A layer as its own factor.
    fn of<'a>(&self, source: usize, layer: Layer<'a>, survey: &Survey) -> Option<Factor<'a>> {
        let mut recipe = survey.centred_recipe();
        let mut norm = survey.variation().sqrt();
        if !self.center {
            let scale = scale_for(survey.unshifted_peak());
            let means: f64 = recipe.shift.iter().map(|mean| (mean * scale).powi(2)).sum();
            norm = ((norm / survey.scale * scale).powi(2) + survey.norms.len() as f64 * means).sqrt();
            recipe = Recipe::new(RowNorm::None, vec![0.0; survey.shift.len()], scale);
        }
        (self.peak(survey) > 0.0).then(|| Factor {
            layer,
            log_scale: recipe.scale[0].log2(),
            recipe: recipe.into(),
            norm,
            source,
            _file: None,
        })
    }

    fn peak(&self, survey: &Survey) -> f64 {
        if self.center {
            survey.peak()
        } else {
            survey.unshifted_peak()
        }
    }

    fn stored<'a>(&self, context: &Context<'a>, layer: usize) -> Result<Factor<'a>> {
        let survey = context.surveyed(layer).sound(RowNorm::None).ok();
        survey
            .and_then(|survey| self.of(layer, context.layers[layer].clone(), survey))
            .ok_or_else(|| Error::failure("a layer has no factor"))
    }

    /// From some rows of the factor `whole`, with their survey.
    fn of_rows<'a>(&self, whole: &Factor, rows: Layer<'a>, survey: &Survey) -> Option<Factor<'a>> {
        let file_log_scale = whole.log_scale - whole.recipe.scale[0].log2();
        let factor = self.of(whole.source, rows, survey)?;
        Some(Factor {
            log_scale: factor.log_scale + file_log_scale,
            ..factor
        })
    }

    /// The factor of some rows of a wide layer, from the layer itself.
    fn factor_from_source<'a>(
        &self,
        context: &Context<'a>,
        source: usize,
        rows: &Rows,
    ) -> Result<Option<Factor<'a>>> {
        let layer = context.layers[source].select(rows.clone());
        let survey = context.backend.survey(&[&layer], RowNorm::None)?.remove(0);
        let Some(wide) = survey.ok().and_then(|survey| self.of(source, layer, &survey)) else {
            return Ok(None);
        };
        let file = Passing::new(context.store)?;
        file.0
            .save(bytemuck::cast_slice(&wide.square_factor(context)?), || Ok(()))?;
        let factor = wide.reduced(context, &file.0)?;
        Ok(Some(Factor {
            _file: Some(file.into()),
            ..factor
        }))
    }
}

fn is_reduced(plan: &Plan, layer: usize) -> bool {
    plan.shape.features[layer] > plan.shape.samples
}

/// What a product of layers needs, and its nuclear norm, which a GPU cannot cut up.
pub fn nuclear_needs(plan: &Plan) -> Needs {
    let width = plan.shape.widest().min(plan.shape.samples);
    let gpu_scratch = (40 * (width + 8).pow(2)) as u64;
    Needs {
        scratch: product_scratch(plan, width, 5),
        gpu_scratch,
        ..Needs::default()
    }
}

/// The least scratch for products of layers `width` wide, and `matrices` f64 copies of one.
pub fn product_scratch(plan: &Plan, width: usize, matrices: usize) -> u64 {
    let panels = 2 * (width + 16) * plan.shape.samples.min(1024) * plan.wide_bytes();
    (panels + matrices * 8 * width * width + (2 << 20)) as u64
}

/// The product of two layers, that with its transpose, and the eigenvalues of that.
pub fn nuclear_flops(plan: &Plan, a: usize, b: usize) -> f64 {
    let [a, b] = [a, b].map(|layer| plan.shape.features[layer].min(plan.shape.samples) as f64);
    let narrow = a.min(b);
    let wide = a.max(b);
    narrow * (2.0 * plan.shape.samples as f64 * wide + narrow * wide + narrow * narrow * 4.0 / 3.0)
}

impl LayerRequirements for Factors {
    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        match self.peak(layer.sound(RowNorm::None)?) {
            _ if self.center && layer.samples < 2 => Err(Undefined::TooFewSamples),
            0.0 => Err(Undefined::Constant),
            _ => Ok(()),
        }
    }
}

impl PreparationCost for Factors {
    fn needs(&self, plan: &Plan) -> Needs {
        let shape = &plan.shape;
        let n = plan.shape.samples;
        let nuclear = nuclear_needs(plan);
        let reduced = Vec::from_iter(shape.features.iter().copied().filter(|&features| features > n));
        let reduction = if reduced.is_empty() {
            0
        } else {
            8 * (6 * n * n + 80 * shape.widest())
        };
        Needs {
            held: 64 * shape.features.iter().sum::<usize>() as u64,
            unit: plan
                .request
                .bootstrap
                .map_or(0, |_| 24 * shape.layers().max(64) * n) as u64,
            scratch: nuclear.scratch.max(reduction as u64),
            disk: (8 * n * n * reduced.len()) as u64,
            flops: reduced
                .iter()
                .map(|&features| (n * n) as f64 * (2 * features + 9 * n) as f64)
                .sum(),
            ..nuclear
        }
    }

    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        nuclear_flops(plan, a, b)
    }
}

impl Preparation for Factors {
    type Ready<'a> = Factor<'a>;

    const NAME: &'static str = "factor";

    fn spills(&self, plan: &Plan, layer: usize) -> Vec<&'static str> {
        Vec::from_iter(is_reduced(plan, layer).then_some(Self::NAME))
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        layers.iter().try_for_each(|&layer| {
            let factor = self.stored(context, layer)?.square_factor(context)?;
            context.spill(Self::NAME, layer, bytemuck::cast_slice(&factor))
        })
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Factor<'a>> {
        let stored = self.stored(context, layer)?;
        if is_reduced(context.plan, layer) {
            stored.reduced(context, &Spill::new(context.store, Self::NAME, layer)?)
        } else {
            stored.measured(context.backend)
        }
    }

    fn shuffled<'a>(&self, _: &'a Context<'a>, layers: &[(&Factor<'a>, &Rows)]) -> Result<Vec<Factor<'a>>> {
        let shuffled = |&(own, order): &(&Factor<'a>, &Rows)| Factor {
            layer: own.layer.select(order.clone()),
            recipe: own.recipe.clone(),
            _file: None,
            ..*own
        };
        Ok(layers.iter().map(shuffled).collect())
    }

    fn resampled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&Factor<'a>, &Rows)],
    ) -> Result<Vec<Option<Factor<'a>>>> {
        let chosen = Vec::from_iter(
            layers
                .iter()
                .map(|(own, rows)| own.layer.select(Rows::clone(rows))),
        );
        let surveys = context.backend.survey(&Vec::from_iter(&chosen), RowNorm::None)?;
        let mut factors = Vec::new();
        for ((layer, survey), &(whole, rows)) in chosen.into_iter().zip(surveys).zip(layers) {
            let factor = survey.ok().and_then(|survey| self.of_rows(whole, layer, &survey));
            let has_digits = factor
                .as_ref()
                .is_some_and(|factor| factor.keeps_digits_of(whole));
            factors.push(if is_reduced(context.plan, whole.source) && !has_digits {
                self.factor_from_source(context, whole.source, rows)?
            } else {
                factor
                    .map(|factor| factor.measured(context.backend))
                    .transpose()?
            });
        }
        Ok(factors)
    }
}
