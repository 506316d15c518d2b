//! Each sample's k nearest other samples by cosine distance, nearest first.
//!
//! A search finds a layer's [candidates](super::neighbour_candidates), which are its spill file. The lists are taken
//! from those, also under a shuffle.

use rayon::prelude::*;
use repsim_core::backend::Near;
use repsim_core::{Error, Measure, Result, RowNorm, Undefined};
use repsim_io::store::Spill;
use xxhash_rust::xxh3::xxh3_64;

use super::layer_matrix::LayerMatrix;
use super::neighbour_candidates::{CandidateLayout, Candidates, RenumberedLists};
use super::open_ties::{self, Scan};
use super::sweep::{self, Sweep};
use super::{Context, FEWEST_TO_VARY, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::{Request, Shape};

/// To score a pair, the scratch must hold this many loaded layers: the pair's two, and a shuffled copy of each.
pub(super) const READY_LAYERS_IN_SCRATCH: u64 = 4;

/// The preparation that finds each layer's k-nearest-neighbour graph.
#[derive(Clone, Copy)]
pub struct Neighbours {
    pub k: usize,
    /// The largest k of the run's measures. One search at that k serves them all.
    pub(super) searched_k: usize,
}

/// One layer's k-nearest-neighbour graph, as a list for each sample.
pub struct NeighbourLists {
    pub layer: usize,
    pub k: usize,
    /// Samples × k. Of equally near neighbours, the one with the lower number comes first.
    pub nearest: Vec<u32>,
    /// What the lists of its shuffles are taken from. `None` in a run without shuffles, and for a shuffled layer.
    candidates: Option<Candidates>,
}

impl NeighbourLists {
    pub fn samples(&self) -> usize {
        self.nearest.len() / self.k
    }

    /// A sample's neighbours.
    pub fn of(&self, sample: usize) -> &[u32] {
        &self.nearest[sample * self.k..][..self.k]
    }

    /// The lists of the layer whose sample i is this one's `order[i]`, apart from their open ties.
    fn renumbered(&self, order: &[usize]) -> Result<RenumberedLists> {
        let Some(candidates) = &self.candidates else {
            return Err(Error::failure("these neighbours were not prepared for shuffles"));
        };
        Ok(candidates.renumbered(self.k, order))
    }
}

/// A unique name for the bookmark of a search: a hash of its layers.
fn bookmark_name(layers: &[usize]) -> String {
    format!("{}-{:x}", Neighbours::NAME, xxh3_64(bytemuck::cast_slice(layers)))
}

/// What a search's sweep holds afterwards.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    LastTile,
    /// All tiles, if they fit. This is for a caller that wants the distances too.
    AllTiles,
}

impl Neighbours {
    /// The preparation for one of a request's measures.
    pub fn of(measure: Measure, request: &Request) -> Self {
        let k = request.k_of(measure);
        let sharing = request
            .measures
            .iter()
            .filter(|other| other.compares_neighbours());
        let searched_k = sharing.map(|&other| request.k_of(other)).fold(k, usize::max);
        Self { k, searched_k }
    }

    fn layout(&self, plan: &Plan) -> CandidateLayout {
        CandidateLayout::new(plan, self.searched_k)
    }

    /// The size of a layer's spill file.
    fn file_bytes(&self, plan: &Plan) -> usize {
        self.layout(plan).bytes()
    }

    /// The host memory that finding one layer's lists takes, beside its stack: the heaps, and a copy for
    /// their bookmark.
    fn heap_bytes(&self, plan: &Plan) -> u64 {
        (2 * size_of::<Near>() * self.layout(plan).entries()) as u64
    }

    /// How many layers' lists are found at once. They may take half of the memory for stacks.
    fn layers_at_once(&self, context: &Context) -> usize {
        const LAYERS_PER_THREAD: usize = 8;

        let plan = context.plan;
        let stack_bytes = sweep::stack_bytes(plan, 1);
        let heap_bytes = self.heap_bytes(plan);
        let host_bytes = context.budget.host_stacks / 2;
        let fitting = match context.budget.gpu_stacks {
            Some(gpu_bytes) => (gpu_bytes / 2 / stack_bytes).min(host_bytes / heap_bytes),
            None => host_bytes / (stack_bytes + heap_bytes),
        };
        let most =
            (LAYERS_PER_THREAD * rayon::current_num_threads()).next_multiple_of(plan.layers_per_gpu_batch());
        (fitting as usize).clamp(1, most)
    }

    fn distance_matrix<'a>(&self, context: &Context<'a>, layer: usize) -> Result<LayerMatrix<'a>> {
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let matrix = LayerMatrix::for_sorting(context, layer, self.norm()).map_err(Error::failure)?;
        Ok(matrix.promoted_if(context, is_promoted))
    }

    /// Searches as many layers as [fit](Self::layers_at_once), in one pass over the tiles.
    fn search_batch(&self, sweep: &mut Sweep, layers: &[usize], keep: Keep) -> Result<Vec<Candidates>> {
        let context = sweep.context;
        let plan = context.plan;
        let matrices = layers.iter().map(|&layer| self.distance_matrix(context, layer));
        sweep.restart(matrices.collect::<Result<_>>()?);
        // Ask for room for twice the layers, so that the search takes at most half of what stacks may.
        let layers_with_all_tiles = 2 * layers.len();
        let layers_with_one_tile = 0;
        if keep == Keep::AllTiles
            && sweep::has_several_tiles(plan)
            && sweep::can_hold_all_tiles(plan, context.budget, layers_with_all_tiles, layers_with_one_tile)
        {
            sweep.hold_all_tiles()?;
        }

        let layout = self.layout(plan);
        let heaps = vec![Near::NONE; layers.len() * layout.entries()];
        let mut heaps = sweep.fold(&bookmark_name(layers), heaps, |heaps, stacked| {
            context.backend.order().nearest(stacked, layout.depth, heaps)
        })?;
        if heaps.contains(&Near::NONE) {
            return Err(Error::failure(
                "a layer's distances are not finite: an input has changed during the run",
            ));
        }

        let heaps_by_layer = heaps.par_chunks_exact_mut(layout.entries());
        Ok(heaps_by_layer
            .map(|heaps| Candidates::from_heaps(layout, heaps))
            .collect())
    }

    /// A shuffled layer's lists, with their open ties settled.
    fn settled(
        &self,
        context: &Context,
        layer: usize,
        order: &Rows,
        lists: RenumberedLists,
    ) -> Result<Vec<u32>> {
        if lists.open_ties.is_empty() {
            return Ok(lists.nearest);
        }
        // The route runs `spill` in f64 for promoted layers. It does not do so for shuffles, so that is done here.
        let is_promoted = self.is_promoted(context.surveyed(layer));
        context.in_f64_if(is_promoted, |context| {
            let scan = Scan {
                context,
                matrix: self.distance_matrix(context, layer)?,
                order,
            };
            scan.settle(self.k, lists.nearest, lists.open_ties)
        })
    }

    /// Writes the candidates of `layers`, some at a time. `after_batch` gets each batch's lists at the run's largest k,
    /// with the sweep that found them.
    pub fn search_and_spill<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[usize],
        keep: Keep,
        mut after_batch: impl FnMut(&mut Sweep<'a>, &[NeighbourLists]) -> Result<()>,
    ) -> Result<()> {
        let mut sweep = Sweep::new(context, Vec::new());
        let batch_size = self.layers_at_once(context);
        // `layers` may have gaps. A batch ends where the layers' indices reach a multiple of `batch_size`. That is
        // a multiple of the GPU's batches, so none of those is cut in two.
        for batch in layers.chunk_by(|a, b| a / batch_size == b / batch_size) {
            let mut batch_lists = Vec::new();
            for (&layer, candidates) in batch.iter().zip(self.search_batch(&mut sweep, batch, keep)?) {
                let spill = Spill::new(context.store, Self::NAME, layer);
                spill.save(&candidates.to_bytes(), || context.check_layer_input(layer))?;
                batch_lists.push(NeighbourLists {
                    layer,
                    k: self.searched_k,
                    nearest: candidates.lists(self.searched_k),
                    candidates: None,
                });
            }
            after_batch(&mut sweep, &batch_lists)?;

            context.step.advance(batch.len() as f64);
            // The batch's spill files are written, so its search will not be resumed.
            for bookmark in context.take_bookmarks() {
                bookmark.remove();
            }
        }
        Ok(())
    }
}

impl LayerRequirements for Neighbours {
    fn norm(&self) -> RowNorm {
        RowNorm::Unit
    }

    fn sorts_distances(&self) -> bool {
        true
    }

    fn is_promoted(&self, layer: Surveyed) -> bool {
        layer.order(self.norm()).loses_neighbours
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        let k = self.k;
        let n = plan.shape.samples;
        if k >= n {
            return Err(Error::input(format!(
                "a search needs more samples than neighbours, and there are {n} samples for ⟦neighbors {k}⟧"
            )));
        }
        // This keeps a sample's index within a u32, and a layer's lists within 16 GiB.
        if k * n > u32::MAX as usize {
            return Err(Error::input(format!(
                "⟦neighbors {k}⟧ is too many for {n} samples"
            )));
        }
        Ok(())
    }

    fn shape_warning(&self, shape: &Shape) -> Option<String> {
        let k = self.k;
        let samples = shape.samples;
        (2 * k >= samples)
            .then(|| format!("with ⟦neighbors {k}⟧ among {samples} samples, any two layers share neighbours"))
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.varying_survey(self.norm(), FEWEST_TO_VARY)?;
        Ok(())
    }
}

impl PreparationCost for Neighbours {
    fn needs(&self, plan: &Plan) -> Needs {
        let sweep_needs = sweep::needs(plan, 1);
        let ready_bytes = self.ready_bytes(plan) as u64;
        let scan_bytes = if self.layout(plan).keeps_ties {
            open_ties::scan_bytes(plan)
        } else {
            0
        };
        Needs {
            unit: self.heap_bytes(plan).max(scan_bytes),
            disk: (plan.shape.layers() * self.file_bytes(plan)) as u64,
            flops: sweep::gram_flops(plan),
            scratch: sweep_needs.scratch.max(READY_LAYERS_IN_SCRATCH * ready_bytes),
            ..sweep_needs
        }
    }

    fn pair_flops(&self, plan: &Plan, _: usize, _: usize) -> f64 {
        /// Looking up a neighbour takes about as long as this many flops of a product.
        const FLOPS_PER_LOOKUP: f64 = 100.0;

        FLOPS_PER_LOOKUP * (plan.shape.samples * self.k) as f64
    }

    /// The lists, and the candidates that they are taken from. A shuffled layer has its open ties in place of those.
    fn ready_bytes(&self, plan: &Plan) -> usize {
        size_of::<u32>() * plan.shape.samples * self.k + self.file_bytes(plan)
    }
}

impl Preparation for Neighbours {
    type Ready<'a> = NeighbourLists;

    const NAME: &'static str = "neighbours";

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        self.search_and_spill(context, layers, Keep::LastTile, |_, _| Ok(()))
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<NeighbourLists> {
        let layout = self.layout(context.plan);
        let bytes = Spill::new(context.store, Self::NAME, layer).load()?;
        let candidates = Candidates::from_bytes(layout, &bytes)?;
        drop(bytes);
        Ok(NeighbourLists {
            layer,
            k: self.k,
            nearest: candidates.lists(self.k),
            candidates: layout.keeps_ties.then_some(candidates),
        })
    }

    /// Most lists need only be renumbered. Only those with an open tie need distances.
    fn shuffled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&NeighbourLists, &Rows)],
    ) -> Result<Vec<NeighbourLists>> {
        let renumbered: Vec<_> = layers
            .par_iter()
            .map(|&(lists, order)| lists.renumbered(order))
            .collect::<Result<_>>()?;

        let mut shuffled = Vec::new();
        for (&(lists, order), renumbered) in layers.iter().zip(renumbered) {
            shuffled.push(NeighbourLists {
                nearest: self.settled(context, lists.layer, order, renumbered)?,
                candidates: None,
                ..*lists
            });
        }
        Ok(shuffled)
    }
}
