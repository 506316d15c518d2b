//! Each sample's k nearest other samples by cosine distance, nearest first.
//!
//! A sample's list is *cut in a tie* if its kth and (k + 1)th nearest are equally near. The samples' numbers then decide
//! which of the two is in the list, so a shuffle may change that.
//!
//! A layer's spill file has u32s. The first is 1 if some list is cut in a tie, and otherwise 0. The lists follow, and
//! then their [ties](NeighbourLists::ties).

use std::cmp::Ordering;
use std::collections::VecDeque;

use rayon::prelude::*;
use repsim_core::backend::Near;
use repsim_core::{Error, Result, RowNorm, Undefined};
use repsim_io::store::Spill;
use xxhash_rust::xxh3::xxh3_64;

use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};
use super::{Context, FEWEST_TO_VARY, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::Shape;

/// To score a pair, the scratch must hold this many loaded layers: the pair's two, and a shuffled copy of each.
pub(super) const READY_LAYERS_IN_SCRATCH: u64 = 4;

/// The preparation that finds each layer's k-nearest-neighbour graph.
#[derive(Clone, Copy)]
pub struct Neighbours {
    pub k: usize,
}

/// One layer's k-nearest-neighbour graph, as a list for each sample.
pub struct NeighbourLists {
    pub layer: usize,
    pub k: usize,
    /// Samples × k. Of equally near neighbours, the one with the lower number comes first.
    pub nearest: Vec<u32>,
    /// The indices in `nearest` whose neighbour is as near as the one before it.
    ties: Vec<u32>,
    /// Whether some sample's kth neighbour ties with the next, so that the order of the samples decided which of the
    /// two is in the list.
    is_cut_in_a_tie: bool,
}

impl NeighbourLists {
    pub fn samples(&self) -> usize {
        self.nearest.len() / self.k
    }

    /// A sample's neighbours.
    pub fn of(&self, sample: usize) -> &[u32] {
        &self.nearest[sample * self.k..][..self.k]
    }

    /// `heaps` has each sample's k + 1 nearest. The extra one shows whether the list is cut in a tie.
    fn from_heaps(layer: usize, k: usize, heaps: &mut [Near]) -> Self {
        let mut lists = Self {
            layer,
            k,
            nearest: Vec::new(),
            ties: Vec::new(),
            is_cut_in_a_tie: false,
        };
        for heap in heaps.chunks_exact_mut(k + 1) {
            heap.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            let ties_with_previous = |rank: usize| heap[rank].distance == heap[rank - 1].distance;
            let list_start = lists.nearest.len();
            for rank in 1..k {
                if ties_with_previous(rank) {
                    lists.ties.push((list_start + rank) as u32);
                }
            }
            lists.is_cut_in_a_tie |= ties_with_previous(k);
            lists
                .nearest
                .extend(heap[..k].iter().map(|near| near.sample as u32));
        }
        lists
    }

    /// The lists of the layer whose sample i is this one's `order[i]`, or `None` if a list is cut in a tie. The result
    /// has no record of its ties, so it must not be shuffled again.
    fn shuffled(&self, order: &[usize]) -> Option<Self> {
        if self.is_cut_in_a_tie {
            return None;
        }
        let mut new_index = vec![0; order.len()];
        for (position, &sample) in order.iter().enumerate() {
            new_index[sample] = position as u32;
        }
        let mut renumbered: Vec<u32> = self
            .nearest
            .iter()
            .map(|&near| new_index[near as usize])
            .collect();

        // Tied neighbours are sorted by their new indices. If `nearest[4..=6]` are equally near, `ties` has 5 and 6.
        for consecutive in self.ties.chunk_by(|a, b| a + 1 == *b) {
            let first_tied = consecutive[0] as usize - 1;
            renumbered[first_tied..=first_tied + consecutive.len()].sort_unstable();
        }

        let mut nearest = Vec::with_capacity(renumbered.len());
        for &sample in order {
            nearest.extend_from_slice(&renumbered[sample * self.k..][..self.k]);
        }
        Some(Self {
            nearest,
            ties: Vec::new(),
            ..*self
        })
    }

    fn save(&self, context: &Context) -> Result<()> {
        let words = [&[self.is_cut_in_a_tie.into()], &self.nearest[..], &self.ties].concat();
        let spill = Spill::new(context.store, Neighbours::NAME, self.layer)?;
        spill.save(bytemuck::cast_slice(&words), || {
            context.check_layer_input(self.layer)
        })
    }

    fn load(context: &Context, layer: usize, k: usize) -> Result<Self> {
        let bytes = Spill::new(context.store, Neighbours::NAME, layer)?.load()?;
        let (words, _) = bytes.as_chunks();
        let mut words = words.iter().map(|&word| u32::from_ne_bytes(word));
        let is_cut_in_a_tie = words.next() == Some(1);
        let nearest = words.by_ref().take(context.plan.shape.samples * k).collect();
        Ok(Self {
            layer,
            k,
            nearest,
            ties: words.collect(),
            is_cut_in_a_tie,
        })
    }
}

/// A layer to be searched.
struct Query<'r> {
    layer: usize,
    /// The permutation of its samples, if it is shuffled.
    order: Option<&'r Rows>,
}

/// A unique name for the bookmark of a search: a hash of its layers and their permutations.
fn bookmark_name(queries: &[Query]) -> String {
    let mut words = Vec::new();
    for query in queries {
        words.push(query.layer as u64);
        words.push(
            query
                .order
                .map_or(0, |order| xxh3_64(bytemuck::cast_slice(order))),
        );
    }
    format!("{}-{:x}", Neighbours::NAME, xxh3_64(bytemuck::cast_slice(&words)))
}

/// What a search's sweep holds afterwards.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    LastTile,
    /// All tiles, if they fit. This is for a caller that wants the distances too.
    AllTiles,
}

impl Neighbours {
    /// The host memory that finding one layer's lists takes, beside its stack: the heaps, and a copy for
    /// their bookmark.
    fn heap_bytes(&self, plan: &Plan) -> u64 {
        (2 * size_of::<Near>() * plan.shape.samples * (self.k + 1)) as u64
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

    fn distance_matrix<'a>(&self, context: &Context<'a>, query: &Query) -> Result<LayerMatrix<'a>> {
        let is_promoted = self.is_promoted(context.surveyed(query.layer));
        let matrix = LayerMatrix::for_sorting(context, query.layer, self.norm()).map_err(Error::failure)?;
        let matrix = matrix.promoted_if(context, is_promoted);
        match query.order {
            Some(order) => matrix.shuffled(order),
            None => Ok(matrix),
        }
    }

    /// Searches as many layers as [fit](Self::layers_at_once), in one pass over the tiles.
    fn search_batch(&self, sweep: &mut Sweep, queries: &[Query], keep: Keep) -> Result<Vec<NeighbourLists>> {
        let context = sweep.context;
        let plan = context.plan;
        let matrices = queries.iter().map(|query| self.distance_matrix(context, query));
        sweep.restart(matrices.collect::<Result<_>>()?);
        // Ask for room for twice the layers, so that the search takes at most half of what stacks may.
        let layers_with_all_tiles = 2 * queries.len();
        let layers_with_one_tile = 0;
        if keep == Keep::AllTiles
            && sweep::has_several_tiles(plan)
            && sweep::can_hold_all_tiles(plan, context.budget, layers_with_all_tiles, layers_with_one_tile)
        {
            sweep.hold_all_tiles()?;
        }

        let heap_len = self.k + 1;
        let entries_per_layer = plan.shape.samples * heap_len;
        let heaps = vec![Near::NONE; queries.len() * entries_per_layer];
        let mut heaps = sweep.fold(&bookmark_name(queries), heaps, |heaps, stacked| {
            context.backend.order().nearest(stacked, heap_len, heaps)
        })?;
        // These are max-heaps, not yet sorted. So `heap[0]` is the farthest of the k + 1, and rightly stays `NONE` if
        // there are only k other samples. Any other `NONE` is a missing neighbour.
        let lacks_a_neighbour = |heap: &[Near]| heap[1..].contains(&Near::NONE);
        if heaps.chunks_exact(heap_len).any(lacks_a_neighbour) {
            return Err(Error::failure(
                "a layer's distances are not finite: an input has changed during the run",
            ));
        }

        let lists = queries
            .par_iter()
            .zip(heaps.par_chunks_exact_mut(entries_per_layer))
            .map(|(query, heaps)| NeighbourLists::from_heaps(query.layer, self.k, heaps));
        Ok(lists.collect())
    }

    /// Searches any number of layers.
    fn search_all(&self, context: &Context, queries: &[Query]) -> Result<Vec<NeighbourLists>> {
        let mut sweep = Sweep::new(context, Vec::new());
        let mut lists = Vec::new();
        for batch in queries.chunks(self.layers_at_once(context)) {
            lists.extend(self.search_batch(&mut sweep, batch, Keep::LastTile)?);
        }
        Ok(lists)
    }

    /// Writes the lists of `layers`, some at a time, and hands each batch to `after_batch` with the sweep
    /// that found it.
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
            let queries: Vec<_> = batch.iter().map(|&layer| Query { layer, order: None }).collect();
            let batch_lists = self.search_batch(&mut sweep, &queries, keep)?;
            for lists in &batch_lists {
                lists.save(context)?;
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
        // An index into the lists is a u32.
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
        Needs {
            unit: self.heap_bytes(plan),
            disk: plan.shape.layers() as u64 * ready_bytes,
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

    /// The lists, and at most as many ties.
    fn ready_bytes(&self, plan: &Plan) -> usize {
        2 * size_of::<u32>() * plan.shape.samples * self.k
    }
}

impl Preparation for Neighbours {
    type Ready<'a> = NeighbourLists;

    const NAME: &'static str = "neighbours";

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        self.search_and_spill(context, layers, Keep::LastTile, |_, _| Ok(()))
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<NeighbourLists> {
        NeighbourLists::load(context, layer, self.k)
    }

    /// Most lists need only be renumbered. A layer whose lists are cut in a tie is searched again.
    fn shuffled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&NeighbourLists, &Rows)],
    ) -> Result<Vec<NeighbourLists>> {
        let mut renumbered = Vec::new();
        let mut queries = Vec::new();
        for &(lists, order) in layers {
            let shuffled = lists.shuffled(order);
            if shuffled.is_none() {
                queries.push(Query {
                    layer: lists.layer,
                    order: Some(order),
                });
            }
            renumbered.push(shuffled);
        }

        // The route runs `spill` in f64 for promoted layers. It does not do so for shuffles, so that is done here.
        let is_promoted = |query: &Query| self.is_promoted(context.surveyed(query.layer));
        let mut searched = VecDeque::new();
        for same_precision in queries.chunk_by(|a, b| is_promoted(a) == is_promoted(b)) {
            let search = |context: &Context| self.search_all(context, same_precision);
            searched.extend(context.in_f64_if(is_promoted(&same_precision[0]), search)?);
        }

        // `searched` has one entry for each `None` in `renumbered`, in the same order.
        let in_order = renumbered
            .into_iter()
            .filter_map(|lists| lists.or_else(|| searched.pop_front()));
        Ok(in_order.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lists of some points on a line.
    fn lists_of(points: &[f64], k: usize) -> NeighbourLists {
        let mut heaps = vec![Near::NONE; points.len() * (k + 1)];
        for (i, heap) in heaps.chunks_exact_mut(k + 1).enumerate() {
            for j in (0..points.len()).filter(|&j| j != i) {
                let near = Near {
                    distance: (points[i] - points[j]).abs(),
                    sample: j as u64,
                };
                near.offer(heap);
            }
        }
        NeighbourLists::from_heaps(0, k, &mut heaps)
    }

    #[test]
    fn shuffled_lists_are_those_of_the_shuffled_points() {
        let points = [0.0, 1.0, 2.0, 9.0];
        let lists = lists_of(&points, 2);
        assert_eq!(lists.nearest, [1, 2, 0, 2, 1, 0, 2, 1]);
        assert_eq!(lists.ties, [3]);

        let order = [2, 3, 1, 0];
        let expected = lists_of(&order.map(|sample| points[sample]), 2);
        assert_eq!(lists.shuffled(&order).unwrap().nearest, expected.nearest);
    }

    #[test]
    fn lists_that_are_cut_in_a_tie_cannot_be_renumbered() {
        assert!(lists_of(&[0.0, 1.0, 2.0], 1).shuffled(&[2, 1, 0]).is_none());
    }
}
