//! What is prepared once for each layer: a predictor's decomposed folds, and a predicted layer's standardised columns.
//!
//! Both are written to *spill files* on disk, and loaded from there when a pair of layers is scored. If all layers are
//! scored against each other, each layer has both roles.

use std::sync::{Arc, OnceLock};

use repsim_core::{Backend, Precision, Result, Undefined};
use repsim_devices::host;

use super::cost::SolverShares;
use super::decompose::FoldBudget;
use super::fold::Fold;
use super::pipeline::Pipeline;
use super::sizes::FoldSizes;
use super::spill::{self, FoldFiles};
use super::{cost, decompose};
use crate::plan::{Needs, Plan};
use crate::prepare::columns::{Block, SpilledColumns};
use crate::prepare::promotion::far_rows;
use crate::prepare::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};

/// Ridge's [`Preparation`]. It caches sizes that depend on the plan, so it must serve only one plan.
#[derive(Default)]
pub struct RidgeFolds {
    /// Cached, since the planner asks for these once for each pair of layers.
    sizes: OnceLock<FoldSizes>,
}

/// A prepared layer.
pub struct RidgeLayer<'a> {
    /// Empty unless the layer is a predictor.
    pub folds: Arc<[Fold<'a>]>,
    /// The columns that vary. Empty unless the layer is predicted.
    pub target_blocks: Vec<Block<'a>>,
    /// The number of the layer's columns, constant ones included.
    pub features: usize,
    /// How many blocks or folds may be solved at once. It is the same for all layers.
    pub tasks_at_once: usize,
    /// The CPU back end that this predictor is solved on, if the run's does not suit. Either the run's precision has
    /// [too few digits](crate::prepare::promotion) for it, or tasks run at once, and each has only a share of the memory.
    pub host_backend: Option<Arc<dyn Backend>>,
}

/// The layers of the result's rows are predictors.
fn is_predictor(plan: &Plan, layer: usize) -> bool {
    layer < plan.shape.result_rows()
}

/// The layers of the result's columns are predicted.
fn is_predicted(plan: &Plan, layer: usize) -> bool {
    layer >= plan.shape.column_layer(0)
}

impl RidgeFolds {
    fn sizes(&self, plan: &Plan) -> &FoldSizes {
        self.sizes.get_or_init(|| FoldSizes::of(plan))
    }

    /// Writes a layer's spill files, within `scratch` bytes.
    fn spill_layer(&self, context: &Context, layer: usize, scratch: u64) -> Result<()> {
        let plan = context.plan;
        if is_predictor(plan, layer) {
            let sizes = self.sizes(plan);
            let space = sizes.space(plan.shape.features[layer]);
            let files = FoldFiles::new(context, layer, sizes.has_groups())?;
            let budget = FoldBudget::new(scratch, cost::decomposition_bytes(plan, sizes), sizes.count);
            decompose::write_folds(context, layer, space, &files, budget)?;
        }
        if is_predicted(plan, layer) {
            let column_scratch = scratch / 2;
            SpilledColumns.write(context, layer, column_scratch)?;
        }
        context.step.advance(1.0);
        Ok(())
    }

    /// A layer's folds, or none if it is not a predictor.
    fn read_folds<'a>(&self, context: &Context, layer: usize) -> Result<Arc<[Fold<'a>]>> {
        let plan = context.plan;
        if !is_predictor(plan, layer) {
            return Ok(Arc::default());
        }
        let sizes = self.sizes(plan);
        let features = plan.shape.features[layer];
        let files = FoldFiles::new(context, layer, sizes.has_groups())?;
        Ok(spill::read_folds(context, &files, sizes.space(features), features)?.into())
    }
}

impl LayerRequirements for RidgeFolds {
    /// A predictor is computed in f64 if it has a *far row*: an outlier whose rounding error is large beside a typical
    /// distance between rows. Such a row's leverage is almost 1, so its leave-one-out error is a quotient of two tiny
    /// numbers. A run at f16 judges far rows as one at f32 does, since ridge's tolerance is wide.
    fn is_promoted(&self, layer: Surveyed) -> bool {
        // Ridge has no kernel, so errors are compared with the typical distance itself.
        let bandwidth = 1.0;
        let has_far_rows = |survey| far_rows(survey, Precision::F32, bandwidth) > 0;
        layer.request.precision != Precision::F64
            && layer.varying_survey_in_any_range().is_ok_and(has_far_rows)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        // Making the folds fails if one would be too small.
        plan.dependence().held_out()?;
        Ok(())
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        SpilledColumns.admit(layer)
    }
}

impl PreparationCost for RidgeFolds {
    fn needs(&self, plan: &Plan) -> Needs {
        cost::needs(plan, self.sizes(plan))
    }

    fn pair_flops(&self, plan: &Plan, predictor: usize, predicted: usize) -> f64 {
        let features = &plan.shape.features;
        cost::pair_flops(plan, self.sizes(plan), features[predictor], features[predicted])
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        cost::loaded_bytes(plan, self.sizes(plan))
    }
}

impl Preparation for RidgeFolds {
    type Ready<'a> = RidgeLayer<'a>;

    const NAME: &'static str = spill::FOLDS;

    fn spill_kinds(&self, plan: &Plan, layer: usize) -> Vec<&'static str> {
        let mut kinds = Vec::new();
        if is_predictor(plan, layer) {
            kinds.push(spill::FOLDS);
            if self.sizes(plan).has_groups() {
                kinds.push(spill::CORRECTIONS);
            }
        }
        if is_predicted(plan, layer) {
            kinds.push(SpilledColumns::NAME);
        }
        kinds
    }

    /// Prepares as many layers at once as the scratch memory holds, up to one for each thread.
    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let plan = context.plan;
        let scratch = context.budget.scratch;
        let decomposition_bytes = cost::decomposition_bytes(plan, self.sizes(plan));
        let bytes_per_layer = (2 * decomposition_bytes).max(SpilledColumns.needs(plan).scratch);
        let most_layers = rayon::current_num_threads().min(layers.len());
        let layers_at_once = ((scratch / bytes_per_layer) as usize).min(most_layers).max(1);

        let pipeline = Pipeline {
            threads: layers_at_once,
            window: layers.len(),
        };
        let spill_layer =
            |&&layer: &&usize| self.spill_layer(context, layer, scratch / layers_at_once as u64);
        pipeline.run(layers.iter(), spill_layer, |_, ()| Ok(()))
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<RidgeLayer<'a>> {
        let plan = context.plan;
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let shares = SolverShares::new(plan, self.sizes(plan), context.budget.scratch);
        let needs_host_backend = is_promoted || shares.tasks_at_once > 1;
        context.in_f64_if(is_promoted, |context| {
            let host_backend = || host::backend(context.plan.request.precision, shares.scratch_per_task);
            let folds = self.read_folds(context, layer)?;
            let target_blocks = if is_predicted(plan, layer) {
                SpilledColumns.read(context, layer)?
            } else {
                Vec::new()
            };
            Ok(RidgeLayer {
                folds,
                target_blocks,
                features: plan.shape.features[layer],
                tasks_at_once: shares.tasks_at_once,
                host_backend: needs_host_backend.then(host_backend),
            })
        })
    }

    /// A shuffle permutes only the predicted layer, so the shuffled layers need no folds.
    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&RidgeLayer<'a>, &Rows)],
    ) -> Result<Vec<RidgeLayer<'a>>> {
        let blocks_and_permutations: Vec<_> = layers
            .iter()
            .map(|&(layer, permutation)| (&layer.target_blocks, permutation))
            .collect();
        let shuffled_blocks = SpilledColumns.shuffled(&blocks_and_permutations);

        let mut shuffled = Vec::with_capacity(layers.len());
        for (target_blocks, (layer, _)) in shuffled_blocks.into_iter().zip(layers) {
            shuffled.push(RidgeLayer {
                folds: Arc::default(),
                target_blocks,
                features: layer.features,
                tasks_at_once: layer.tasks_at_once,
                host_backend: None,
            });
        }
        Ok(shuffled)
    }
}
