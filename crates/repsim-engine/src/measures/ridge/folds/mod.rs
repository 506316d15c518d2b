//! For regression: one decomposition of a layer for each fold, which serves every penalty and every target.
//!
//! Let K = XXᵀ on a fold's t centred training rows, with eigenvalues λ in units of tr(K)/t. The fold keeps a basis B with a
//! row for every sample. For a centred target y and c = Bᵀy on the training rows, the predictions under the penalty α are
//! B(g ⊙ c), where g = (λ + α₀)/(λ + α) and α₀ is the least penalty. No column of B is longer than 1 on the training rows.
//!
//! A layer that is about as wide as tall is decomposed in sample space. Its training rows of B are then K's eigenvectors,
//! and B(α/(λ + α) ⊙ c) gives the residuals, which would otherwise cancel.

mod cholesky;
mod decompose;
mod fold;
mod left_out;
mod massive;
mod penalties;
mod scaled;

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use repsim_core::{Backend, Error, Measure, Operand, Precision, Recipe, Result, RowNorm, Undefined};
use repsim_devices::host;
use repsim_io::store::Spill;

pub use fold::{Fit, LeftOut};
pub use left_out::{Corrections, left_out_errors};
pub use scaled::Scaled;

use crate::plan::{Needs, Plan};
use crate::prepare::HostProducts;
use crate::prepare::columns::{Block, Columns, block_width};
use crate::prepare::factors::product_scratch;
use crate::prepare::promotion::far_rows;
use crate::prepare::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::request::Split;
use decompose::{Files, write_in_feature_space, write_in_sample_space};
use fold::{Layout, Matrices};
use massive::ColumnScales;

/// The kind of spill file that holds a layer's [`Corrections`].
const CORRECTIONS: &str = "corrections";

/// It serves one plan.
#[derive(Default)]
pub struct RidgeFolds {
    /// A planner asks for these once for each pair of layers.
    sizes: OnceLock<FoldSizes>,
}

/// A layer as a predictor, if it is one of the result's rows, and as targets, if it is one of its columns.
pub struct Fitted<'a> {
    pub folds: Arc<[Fit<'a>]>,
    pub targets: Vec<Block<'a>>,
    pub features: usize,
    /// The CPU in f64, which takes its products if it is [promoted](crate::prepare::promotion).
    pub host: Option<Arc<dyn Backend>>,
}

/// What the cost of a plan's folds depends on.
struct FoldSizes {
    count: usize,
    /// About how many rows a fold trains on, or for groups and blocks the most.
    training_rows: usize,
    /// The most rows that the choice of a penalty leaves out at once, or 0 for single rows.
    largest_group: usize,
}

impl FoldSizes {
    fn of(plan: &Plan) -> Self {
        let dependence = plan.dependence();
        let splits = if dependence.is_independent() {
            Vec::new()
        } else {
            dependence.splits().unwrap_or_default()
        };
        let most_training_rows = splits.iter().map(|split| split.train.len()).max();
        Self {
            count: dependence.fold_count(),
            training_rows: most_training_rows.unwrap_or_else(|| dependence.training_rows()),
            largest_group: splits
                .iter()
                .flat_map(|split| &split.group_sizes)
                .copied()
                .max()
                .unwrap_or(0),
        }
    }
}

fn predicts(plan: &Plan, layer: usize) -> bool {
    layer < plan.shape.result_rows()
}

fn is_predicted(plan: &Plan, layer: usize) -> bool {
    layer >= plan.shape.column_layer(0)
}

/// Fails if a predictor is constant on either side of a fold. `first_equal` has the first row that equals each row.
fn check_varies(context: &Context, layer: usize, first_equal: &[usize], splits: &[Split]) -> Result<()> {
    let is_constant = |rows: &Rows| {
        rows.array_windows()
            .all(|&[a, b]| first_equal[a] == first_equal[b])
    };
    for (fold, split) in splits.iter().enumerate() {
        let sides = [("held-out", &split.test), ("training", &split.train)];
        let Some((side, rows)) = sides.into_iter().find(|(_, rows)| is_constant(rows)) else {
            continue;
        };
        let place = if splits.len() > 1 {
            format!(" of fold {}", fold + 1)
        } else {
            String::new()
        };
        return Err(Error::input(format!(
            "{}: {} is the same on all {} {side} samples{place}, so it predicts a constant, which has no correlation. \
             Hold out several stimuli at a time, as ⟦groups⟧ with a small number of ⟦folds⟧ does, or leave the layer \
             out with ⟦layers⟧",
            Measure::Ridge,
            context.names[layer],
            rows.len()
        )));
    }
    Ok(())
}

impl RidgeFolds {
    fn sizes(&self, plan: &Plan) -> &FoldSizes {
        self.sizes.get_or_init(|| FoldSizes::of(plan))
    }

    /// About how many columns B has.
    fn rank(&self, plan: &Plan, layer: usize) -> usize {
        plan.shape.features[layer].min(self.sizes(plan).training_rows)
    }

    fn in_sample_space(&self, plan: &Plan, layer: usize) -> bool {
        5 * plan.shape.features[layer] >= 4 * self.sizes(plan).training_rows
    }

    /// The most rows of one of a layer's corrections, or 0 if it has none.
    fn correction_order(&self, plan: &Plan, layer: usize) -> usize {
        let largest_group = self.sizes(plan).largest_group;
        if self.in_sample_space(plan, layer) {
            return largest_group;
        }
        left_out::largest_order(largest_group, plan.shape.features[layer])
    }

    /// The memory that decomposing one layer takes.
    fn fit_bytes(&self, plan: &Plan) -> u64 {
        let values = |layer: usize| {
            let n = plan.shape.samples;
            let d = plan.shape.features[layer];
            let in_sample_space = self.in_sample_space(plan, layer);
            let decomposition = if in_sample_space {
                7 * n * n
            } else {
                7 * d * d + 3300 * d + 16 * n
            };
            let corrections = match self.correction_order(plan, layer) {
                0 => 0,
                order => left_out::writer_values(order, if in_sample_space { n } else { d }),
            };
            80 * d + decomposition + corrections
        };
        8 * (0..plan.shape.result_rows()).map(values).max().unwrap_or(0) as u64 + (2 << 20)
    }

    fn write(&self, context: &Context, layer: usize, scratch: u64) -> Result<()> {
        let plan = context.plan;
        let source = &context.layers[layer];
        let name = &context.names[layer];
        let survey = context.surveyed(layer).in_any_range().map_err(Error::failure)?;
        let splits = plan.dependence().splits()?;
        check_varies(context, layer, &survey.first_equal_rows(), &splits)?;
        let products = HostProducts::new(scratch);
        let has_massive_values = massive::is_present(survey);
        let mut recipe = survey.recipe(RowNorm::None);
        let mut gram = None;
        let fits = Spill::new(context.store, Self::NAME, layer)?;
        let corrections = self.corrections_file(context, layer)?;
        let mut files = Files {
            fits: fits.writer()?,
            corrections: corrections.as_ref().map(Spill::writer).transpose()?,
            precision: plan.request.precision,
        };
        for split in &splits {
            context.control.check()?;
            let column_scales = has_massive_values
                .then(|| ColumnScales::of(source, survey, &split.train))
                .transpose()?;
            if let Some(ColumnScales { scales, .. }) = &column_scales
                && *scales != recipe.scale
            {
                recipe = Recipe {
                    scale: scales.clone(),
                    ..survey.recipe(RowNorm::None)
                };
                gram = None;
            }
            let operand = Operand {
                layer: source,
                recipe: &recipe,
            };
            if gram.is_none() && self.in_sample_space(plan, layer) {
                gram = Some(products.gram(operand)?);
            }
            let eigenvalues = match &gram {
                Some(gram) => write_in_sample_space(&mut files, gram, split)?,
                None => write_in_feature_space(&mut files, &products, operand, split)?,
            };
            column_scales.map_or(Ok(()), |column_scales| {
                column_scales.check_spectrum(name, &eigenvalues)
            })?;
        }
        let guard = || (context.guard)(layer..layer + 1);
        files
            .corrections
            .into_iter()
            .chain([files.fits])
            .try_for_each(|file| file.finish(guard))
    }

    fn corrections_file(&self, context: &Context, layer: usize) -> Result<Option<Spill>> {
        let has_groups = self.sizes(context.plan).largest_group > 0;
        has_groups
            .then(|| Spill::new(context.store, CORRECTIONS, layer))
            .transpose()
    }

    fn read(&self, context: &Context, layer: usize) -> Result<Vec<Fit<'static>>> {
        let fits = Spill::new(context.store, Self::NAME, layer)?;
        let corrections = self.corrections_file(context, layer)?;
        corrections
            .iter()
            .chain([&fits])
            .try_for_each(|file| file.check().map(drop))?;
        let mut corrections = corrections.as_ref().map(Matrices::of);
        let mut fits = Matrices::of(&fits);
        let layout = Layout {
            in_sample_space: self.in_sample_space(context.plan, layer),
            features: context.plan.shape.features[layer],
        };
        let splits = context.plan.dependence().splits()?.into_iter();
        splits
            .map(|split| Fit::read(context, layout, split, &mut fits, corrections.as_mut()))
            .collect()
    }

    /// The bytes of a predictor's spill files.
    fn disk_bytes(&self, plan: &Plan, layer: usize) -> usize {
        let basis_row = self.rank(plan, layer) * plan.wide_bytes() + 8 * penalties::USUAL_COUNT;
        let correction_rows = penalties::USUAL_COUNT * self.correction_order(plan, layer) * plan.wide_bytes();
        self.sizes(plan).count * plan.shape.samples * (basis_row + correction_rows)
    }

    /// The work of making them.
    fn fit_flops(&self, plan: &Plan, layer: usize) -> f64 {
        let n = plan.shape.samples;
        let folds = self.sizes(plan).count;
        let rank = self.rank(plan, layer);
        let order = self.correction_order(plan, layer);
        let decompositions =
            (folds * rank) as f64 * (3 * n * plan.shape.features[layer] + 9 * rank * rank) as f64;
        let corrections =
            (folds * penalties::USUAL_COUNT * n) as f64 * (order * (2 * rank + 4 * order)) as f64;
        decompositions + corrections
    }
}

impl LayerRequirements for RidgeFolds {
    /// A far row's leverage is all but 1, so its error when it is left out is a quotient of two tiny numbers. Ridge's tolerance
    /// is wide, so at f16 too only rows that are far by f32's standard matter.
    fn is_promoted(&self, layer: Surveyed) -> bool {
        let has_far_rows = |survey| far_rows(survey, Precision::F32, 1.0) > 0;
        layer.request.precision != Precision::F64 && layer.in_any_range().is_ok_and(has_far_rows)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        plan.dependence().held_out().map(drop)
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        Columns.admit(layer)
    }
}

impl PreparationCost for RidgeFolds {
    fn needs(&self, plan: &Plan) -> Needs {
        let n = plan.shape.samples;
        let width = block_width(plan);
        let columns = Columns.needs(plan);
        let predictors = 0..plan.shape.result_rows();
        let most_rank = predictors
            .clone()
            .map(|layer| self.rank(plan, layer) * 5 / 4)
            .max()
            .unwrap_or(0);
        // A large group's residuals are copied, and then multiplied.
        let of_one_group = 3 * self.sizes(plan).largest_group;
        Needs {
            unit: (8 * width * (4 * n + 4 * most_rank + of_one_group) + 64 * plan.shape.widest()) as u64,
            stacks: (width * n.min(1024) * plan.wide_bytes()) as u64,
            scratch: (self.fit_bytes(plan) * 4 / 3)
                .max(columns.scratch)
                .max(product_scratch(plan, most_rank.max(width), 2))
                .max(4 * self.ready_bytes(plan) as u64),
            disk: columns.disk
                + predictors
                    .clone()
                    .map(|layer| self.disk_bytes(plan, layer))
                    .sum::<usize>() as u64,
            flops: columns.flops + predictors.map(|layer| self.fit_flops(plan, layer)).sum::<f64>(),
            ..columns
        }
    }

    /// The coefficients, the residuals under about three penalties, and the host's passes over those. Groups take the
    /// residuals under about three more, and correct all six.
    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        let rank = self.rank(plan, a);
        let for_groups = match self.correction_order(plan, a) {
            0 => 0,
            order => 6 * rank + 12 * order,
        };
        (self.sizes(plan).count * plan.shape.samples) as f64
            * ((8 * rank + 1000 + for_groups) * plan.shape.features[b]) as f64
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        8 * self.sizes(plan).count * plan.shape.samples * (penalties::USUAL_COUNT + 6)
    }
}

impl Preparation for RidgeFolds {
    type Ready<'a> = Fitted<'a>;

    const NAME: &'static str = "fits";

    fn spills(&self, plan: &Plan, layer: usize) -> Vec<&'static str> {
        let kinds = [
            (Self::NAME, predicts(plan, layer)),
            (
                CORRECTIONS,
                predicts(plan, layer) && self.sizes(plan).largest_group > 0,
            ),
            (Columns::NAME, is_predicted(plan, layer)),
        ];
        kinds
            .into_iter()
            .filter_map(|(kind, is_needed)| is_needed.then_some(kind))
            .collect()
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let plan = context.plan;
        let scratch = context.budget.scratch;
        let lanes = (scratch / (2 * self.fit_bytes(plan)).max(Columns.needs(plan).scratch))
            .clamp(1, rayon::current_num_threads() as u64);
        let write = |&layer: &usize| {
            predicts(plan, layer)
                .then(|| self.write(context, layer, scratch / lanes / 4))
                .transpose()?;
            is_predicted(plan, layer)
                .then(|| Columns.write(context, layer, scratch / lanes / 2))
                .transpose()?;
            context.step.advance(1.0);
            Ok(())
        };
        layers
            .chunks(lanes as usize)
            .try_for_each(|batch| batch.par_iter().try_for_each(write))
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Fitted<'a>> {
        let plan = context.plan;
        let is_promoted = self.is_promoted(context.surveyed(layer));
        context.in_f64_if(is_promoted, |context| {
            Ok(Fitted {
                folds: if predicts(plan, layer) {
                    self.read(context, layer)?.into()
                } else {
                    Arc::default()
                },
                targets: if is_predicted(plan, layer) {
                    Columns.read(context, layer)?
                } else {
                    Vec::new()
                },
                features: plan.shape.features[layer],
                host: is_promoted.then(|| host::f64_backend(context.budget.scratch)),
            })
        })
    }

    /// Only targets are shuffled.
    fn shuffled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&Fitted<'a>, &Rows)],
    ) -> Result<Vec<Fitted<'a>>> {
        let targets = Vec::from_iter(layers.iter().map(|&(layer, order)| (&layer.targets, order)));
        let shuffled = Columns.shuffled(context, &targets)?.into_iter().zip(layers);
        Ok(shuffled
            .map(|(targets, (layer, _))| Fitted {
                folds: Arc::default(),
                targets,
                features: layer.features,
                host: None,
            })
            .collect())
    }
}
