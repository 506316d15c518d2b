//! The first stage's work: surveying the layers, and finding which of them lack spill files.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use repsim_core::{Backend, Layer, Result, RowNorm};
use repsim_devices::FLOPS_PER_VALUE_READ;
use repsim_io::ContentHash;
use repsim_io::store::{Spill, Store};

use crate::measures;
use crate::plan::{MemoryBudget, Plan};
use crate::prepare::Surveys;
use crate::request::DeviceKind;
use crate::routes::Group;

/// Cuts layers into the batches that are surveyed in one call. Reading a batch takes at most about as long as a unit of
/// the score stage, but a batch has room for a layer on every thread.
pub fn survey_batches(plan: &Plan, layers: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const MOST_ON_GPU: usize = 256;
    const MOST_PER_THREAD: usize = 24;

    let threads = rayon::current_num_threads();
    let values_per_unit = (plan.unit_flops() / FLOPS_PER_VALUE_READ) as usize;
    let layers_per_unit = values_per_unit / (plan.shape.samples * plan.shape.widest().max(1));
    let most = if plan.device == DeviceKind::Cuda {
        MOST_ON_GPU
    } else {
        MOST_PER_THREAD * threads
    };
    let batch_size = layers_per_unit.min(most).max(threads);
    let end = layers.end;
    layers
        .step_by(batch_size)
        .map(move |start| start..end.min(start + batch_size))
}

/// Surveys layers as a plan needs, and records the hashes of their values.
pub struct Surveyor<'a> {
    layers: &'a [Layer<'a>],
    content_hashes: &'a [Arc<ContentHash>],
    norms: Vec<RowNorm>,
    /// Those row norms under which some measure sorts distances.
    ordered_norms: Vec<RowNorm>,
    /// Those under which some measure takes the values of products that may be in integers.
    integer_norms: Vec<RowNorm>,
    is_resumable: bool,
}

impl<'a> Surveyor<'a> {
    pub fn new(
        plan: &Plan,
        store: &Store,
        layers: &'a [Layer<'a>],
        content_hashes: &'a [Arc<ContentHash>],
    ) -> Self {
        Self {
            layers,
            content_hashes,
            norms: plan.row_norms(),
            ordered_norms: plan.ordered_norms(),
            integer_norms: plan.integer_norms(),
            is_resumable: matches!(store, Store::Resumable { .. }),
        }
    }

    pub fn survey(&self, backend: &dyn Backend, batch: Range<usize>) -> Result<Surveys> {
        let mut surveys = Surveys::of_layers(
            backend,
            &self.norms,
            &self.ordered_norms,
            self.layers,
            batch.clone(),
        )?;
        surveys.find_integer_layers(backend, &self.integer_norms, self.layers, batch.clone())?;
        for (layer, content_hash) in batch.filter_map(|layer| Some((layer, self.content_hashes.get(layer)?)))
        {
            let mut hash = content_hash.hash();
            // A layer is hashed as the host reads it. One that lies on a GPU was surveyed there, and so has no hash yet.
            // A run that can be resumed needs the hash, and reads the layer just for that.
            if hash.is_none() && self.is_resumable {
                hash = ContentHash::of(&self.layers[layer])?;
            }
            if let Some(hash) = hash {
                surveys.layer_hashes.insert(layer, hash);
            }
        }
        Ok(surveys)
    }
}

/// The groups of measures that work from spill files, those with the largest files first. One group's files may include
/// another's, as the neighbour distances include the neighbour lists. The smaller group then finds its files made.
pub fn spilling_groups(plan: &Plan, budget: MemoryBudget) -> Vec<Box<dyn Group>> {
    let mut groups = measures::groups(plan);
    groups.retain(|group| !group.stays_resident(plan, budget));
    groups.sort_by_cached_key(|group| Reverse(group.needs(plan).disk));
    groups
}

/// Those of `layers` that lack one of a group's spill files.
pub fn lacking_spills(
    group: &dyn Group,
    plan: &Plan,
    surveys: &Surveys,
    store: &Store,
    layers: Range<usize>,
) -> Result<Vec<usize>> {
    let mut lacking = Vec::new();
    for layer in layers {
        for kind in group.spill_kinds(plan, surveys, layer) {
            if !Spill::new(store, &kind, layer).exists() {
                lacking.push(layer);
                break;
            }
        }
    }
    Ok(lacking)
}
