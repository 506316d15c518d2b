//! What measures on pairs of samples need of each layer first: the ranks of its RDM, or its median distance.

use repsim_core::{Result, RowNorm};
use repsim_io::store::Spill;

use super::group::SamplePairs;
use super::measure::Description;
use crate::plan::{MemoryBudget, Plan};
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::{Context, Surveyed, Surveys, median, ranks, sweep};
use crate::routes::GroupPreparation;

/// A layer's squared distances, in f64 if its matrix is promoted.
pub fn squared_distances<'a>(
    context: &Context<'a>,
    layer: usize,
    norm: RowNorm,
    description: &Description,
) -> Option<LayerMatrix<'a>> {
    let distances = LayerMatrix::distances(context, layer, norm).ok()?;
    Some(distances.promoted_if(context, description.is_promoted))
}

impl SamplePairs {
    /// Whether there are ranks or a median to store for a layer. They go in one file, of the kind [`Self::name`].
    pub(super) fn has_spill_file(&self, layer: Surveyed) -> bool {
        self.family_with_statistic()
            .is_some_and(|family| family.provisional_description(layer).is_some())
    }

    fn spill_medians(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let distances_of = |&layer: &usize| {
            let family = self.family_with_statistic()?;
            let description = family.provisional_description(context.surveyed(layer))?;
            squared_distances(context, layer, self.norm, &description)
        };
        median::spill(
            context,
            &self.name(),
            layers.iter().filter_map(distances_of).collect(),
        )
    }

    fn spill_ranks(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let batch_size = ranks::rows_at_once(context);
        // Batches end at multiples of `batch_size`, whichever layers are in the list.
        for batch in layers.chunk_by(|a, b| a / batch_size == b / batch_size) {
            // Every layer with a spill file has distances, so none is dropped, and they stay aligned with `files`.
            let distances = batch
                .iter()
                .filter_map(|&layer| LayerMatrix::for_ranks(context, layer, self.norm).ok())
                .collect();
            let files: Vec<Spill> = batch
                .iter()
                .map(|&layer| Spill::new(context.store, &self.name(), layer))
                .collect();
            ranks::spill(context, distances, &files)?;
            context.step.advance(batch.len() as f64);
        }
        Ok(())
    }
}

impl GroupPreparation for SamplePairs {
    fn norm(&self) -> RowNorm {
        self.norm
    }

    fn sorts_distances(&self) -> bool {
        self.is_ranked()
    }

    fn may_use_integers(&self, plan: &Plan) -> bool {
        // A narrow kernel magnifies the errors of the least distances.
        let has_narrow_kernel = self.family_with_statistic().is_some() && plan.request.bandwidth < 1.0;
        !self.is_ranked() && !has_narrow_kernel
    }

    fn is_promoted(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> bool {
        let layer = surveys.of(plan, layer);
        self.families
            .iter()
            .filter_map(|family| family.provisional_description(layer))
            .any(|description| description.is_promoted)
    }

    fn spill_kinds(&self, plan: &Plan, surveys: &Surveys, layer: usize) -> Vec<String> {
        if self.has_spill_file(surveys.of(plan, layer)) {
            vec![self.name()]
        } else {
            Vec::new()
        }
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        if self.is_ranked() {
            self.spill_ranks(context, layers)
        } else {
            self.spill_medians(context, layers)
        }
    }

    /// A resident group keeps all its tiles in memory, and takes its ranks or medians from the same products as its
    /// scores. A run that resumes must compute those products again, so only quick runs stay resident.
    fn stays_resident(&self, plan: &Plan, budget: MemoryBudget) -> bool {
        let needs_disk_to_rank =
            self.is_ranked() && plan.shape.sample_pairs() > sweep::value_limits(plan, budget).sorted;
        let is_quick = sweep::gram_flops(plan) <= 2.0 * plan.unit_flops();
        budget.is_only_process
            && self.family_with_statistic().is_some()
            && !needs_disk_to_rank
            && is_quick
            && self.fits_all_tiles(plan, budget)
    }
}
