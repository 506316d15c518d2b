//! Each sample's neighbours, with their cosine distances.
//!
//! A layer has up to three spill files: its candidates for neighbours, the distance to each neighbour at the run's
//! largest k, and a [*lookup*](super::distance_lookup), which gives the distance between any two samples. A lookup is
//! either a *table* of all distances, or the layer's rows. It is kept only where other distances than the neighbours'
//! are needed.

use std::sync::Arc;

use rayon::prelude::*;
use repsim_core::{Error, Precision, Result, RowNorm, Undefined};
use repsim_io::store::Spill;

use super::distance_lookup::{self, DistanceLookup, Wide, is_table};
use super::layer_matrix::LayerMatrix;
use super::neighbour_candidates::first_columns;
use super::neighbours::{Keep, NeighbourLists, Neighbours, READY_LAYERS_IN_SCRATCH};
use super::sweep::{self, Sweep};
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::Shape;

/// The preparation that finds each layer's [`NeighbourGraph`].
#[derive(Clone, Copy)]
pub struct NeighbourDistances {
    pub search: Neighbours,
    /// Whether the measure needs the distances between samples that are not neighbours.
    pub needs_any_pair: bool,
    /// The fewest samples that have a score.
    pub fewest_samples: usize,
}

/// A layer's lookup, in the type of its precision.
enum Lookup {
    F32(DistanceLookup<f32>),
    F64(DistanceLookup<f64>),
    NotLoaded,
}

/// One layer's k-nearest-neighbour graph, weighted by cosine distance.
pub struct NeighbourGraph {
    pub lists: NeighbourLists,
    /// The distance to each neighbour in the lists: samples × k.
    pub distances: Vec<f64>,
    /// The distances between any two samples, indexed as in the unshuffled layer.
    lookup: Arc<Lookup>,
    /// The permutation of the samples, if the layer is shuffled.
    order: Option<Rows>,
}

impl NeighbourGraph {
    /// The distances to a sample's neighbours.
    #[inline(always)]
    pub fn distances_of(&self, sample: usize) -> &[f64] {
        &self.distances[sample * self.lists.k..][..self.lists.k]
    }

    /// Writes a sample's distance to each of `others`. This needs a lookup, which is kept only with
    /// [`NeighbourDistances::needs_any_pair`] or a permutation test. Without one, the distances are NaN.
    #[inline(always)]
    pub fn distances_to<'a>(&self, sample: usize, others: &[u32], out: impl Iterator<Item = &'a mut f64>) {
        let order = self.order.as_deref();
        let unshuffled = |sample: usize| order.map_or(sample, |order| order[sample]);
        let i = unshuffled(sample);
        let others = others.iter().map(|&other| unshuffled(other as usize)).zip(out);
        match &*self.lookup {
            Lookup::F32(lookup) => lookup.distances_to(i, others),
            Lookup::F64(lookup) => lookup.distances_to(i, others),
            Lookup::NotLoaded => {
                for (_, distance) in others {
                    *distance = f64::NAN;
                }
            }
        }
    }

    /// The graph of the shuffled layer, given its lists.
    fn shuffled(&self, lists: NeighbourLists, order: &Rows) -> Self {
        let mut distances = vec![0.0; lists.nearest.len()];
        let graph = Self {
            lists,
            distances: Vec::new(),
            lookup: self.lookup.clone(),
            order: Some(order.clone()),
        };
        for (sample, out) in distances.chunks_exact_mut(graph.lists.k).enumerate() {
            let neighbours = graph.lists.of(sample);
            let old_sample = order[sample];
            let old_neighbours = self.lists.of(old_sample).iter().map(|&near| near as usize);
            // Only a tie can change a list's neighbours, or their order.
            let is_unchanged = neighbours
                .iter()
                .map(|&near| order[near as usize])
                .eq(old_neighbours);
            if is_unchanged {
                out.copy_from_slice(self.distances_of(old_sample));
            } else {
                graph.distances_to(sample, neighbours, out.iter_mut());
            }
        }
        Self { distances, ..graph }
    }
}

/// All tiles of the matrix in one row of a sweep's stack, end to end.
fn download_row(sweep: &mut Sweep, row: usize) -> Result<Vec<u8>> {
    let Context { plan, backend, .. } = sweep.context;
    let mut row_bytes = Vec::with_capacity(plan.shape.sample_pairs() * plan.wide_bytes());
    for placed in plan.tiles() {
        let stacked = sweep.load(&placed)?;
        backend.download(stacked.stack, row, stacked.columns(), &mut |bytes| {
            row_bytes.extend_from_slice(bytes);
            Ok(())
        })?;
    }
    Ok(row_bytes)
}

impl NeighbourDistances {
    /// Shuffles need the lookup too, since a shuffle may break ties another way, and so bring in other neighbours.
    fn keeps_lookup(&self, plan: &Plan) -> bool {
        self.needs_any_pair || plan.request.permutations.is_some()
    }

    /// The size of a layer's file of distances to its neighbours.
    fn distance_file_bytes(&self, plan: &Plan) -> usize {
        size_of::<f64>() * plan.shape.samples * self.search.searched_k
    }

    /// The bytes of the squared distances for a layer's table, tile by tile. They are empty if its lookup is no table.
    /// They are taken from `stack_row` of the neighbour search's sweep if that still holds them, and otherwise computed
    /// again.
    fn table_squares(&self, search: &mut Sweep, stack_row: usize, layer: usize) -> Result<Vec<u8>> {
        let context = search.context;
        if !is_table(context.plan, layer) {
            return Ok(Vec::new());
        }
        // If the layer is keyed, the search holds sort keys in place of squared distances.
        let is_keyed = context.surveyed(layer).order(self.norm()).is_keyed;
        let holds_all_tiles = search.full_stack().is_some() || !sweep::has_several_tiles(context.plan);
        if holds_all_tiles && !is_keyed {
            return download_row(search, stack_row);
        }

        let matrix = if is_keyed {
            LayerMatrix::distances(context, layer, self.norm())
        } else {
            LayerMatrix::for_sorting(context, layer, self.norm())
        };
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let matrix = matrix.map_err(Error::failure)?.promoted_if(context, is_promoted);
        download_row(&mut Sweep::new(context, vec![matrix]), 0)
    }

    /// Writes the distances to a layer's neighbours, and its lookup if that is kept.
    fn spill_layer<T: Wide>(&self, context: &Context, lists: &NeighbourLists, squares: &[u8]) -> Result<()> {
        let layer = lists.layer;
        let lookup = DistanceLookup::<T>::new(context, layer, squares)?;
        let mut distances = vec![0.0; lists.nearest.len()];
        for (sample, out) in distances.chunks_exact_mut(lists.k).enumerate() {
            let neighbours = lists.of(sample).iter().map(|&near| near as usize);
            lookup.distances_to(sample, neighbours.zip(out));
        }

        if self.keeps_lookup(context.plan) {
            lookup.save(context, layer)?;
        }
        let spill = Spill::new(context.store, Self::NAME, layer);
        spill.save(bytemuck::cast_slice(&distances), || {
            context.check_layer_input(layer)
        })
    }

    /// Writes the files of the layers that one sweep has searched, on as many threads as the scratch has room
    /// for.
    fn spill_searched(&self, search: &mut Sweep, searched: &[NeighbourLists]) -> Result<()> {
        let context = search.context;
        // Each thread holds one layer's squared distances and its lookup. `Needs::unit` has room for one thread's.
        // Any more threads may take half of the scratch.
        let bytes_per_thread = 2 * distance_lookup::most_bytes(context.plan);
        let more_threads = context.budget.scratch as usize / (2 * bytes_per_thread);
        let threads = (1 + more_threads).min(rayon::current_num_threads());

        for (batch_index, batch) in searched.chunks(threads).enumerate() {
            let first_stack_row = batch_index * threads;
            let mut squares = Vec::new();
            for (stack_row, lists) in (first_stack_row..).zip(batch) {
                squares.push(self.table_squares(search, stack_row, lists.layer)?);
            }
            batch.par_iter().zip(squares).try_for_each(|(lists, squares)| {
                // A promoted layer is spilled in a context whose precision is f64.
                if context.plan.request.precision == Precision::F64 {
                    self.spill_layer::<f64>(context, lists, &squares)
                } else {
                    self.spill_layer::<f32>(context, lists, &squares)
                }
            })?;
        }
        Ok(())
    }
}

impl LayerRequirements for NeighbourDistances {
    fn norm(&self) -> RowNorm {
        self.search.norm()
    }

    fn sorts_distances(&self) -> bool {
        true
    }

    fn is_promoted(&self, layer: Surveyed) -> bool {
        self.search.is_promoted(layer)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.search.check(plan)
    }

    fn shape_warning(&self, shape: &Shape) -> Option<String> {
        self.search.shape_warning(shape)
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.varying_survey(self.norm(), self.fewest_samples)?;
        Ok(())
    }
}

impl PreparationCost for NeighbourDistances {
    fn needs(&self, plan: &Plan) -> Needs {
        /// An allowance for the sums that a measure keeps for each sample while it scores a block of pairs.
        const SCORING_BYTES_PER_SAMPLE: usize = 800;
        /// An allowance for its other sums.
        const SCORING_BYTES: usize = 8 << 20;

        let search = self.search.needs(plan);
        let squares_and_lookup = 2 * distance_lookup::most_bytes(plan);
        let scoring = SCORING_BYTES_PER_SAMPLE * plan.shape.samples + SCORING_BYTES;

        let mut disk = search.disk + (plan.shape.layers() * self.distance_file_bytes(plan)) as u64;
        if self.keeps_lookup(plan) {
            for layer in 0..plan.shape.layers() {
                disk += distance_lookup::bytes(plan, layer) as u64;
            }
        }
        Needs {
            // The search's stack, and one in which `table_squares` computes squared distances again.
            stacks: 2 * search.stacks,
            unit: search.unit + (squares_and_lookup + scoring) as u64,
            scratch: search
                .scratch
                .max(READY_LAYERS_IN_SCRATCH * self.ready_bytes(plan) as u64),
            disk,
            ..search
        }
    }

    /// Each layer's neighbours are looked up in the other, which is twice the cost of [`Neighbours`]. A layer without a
    /// table also computes each distance from two rows.
    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        /// Reading this many features of two rows takes about as long as looking up one neighbour.
        const FEATURES_PER_LOOKUP: f64 = 4.0;

        let mut features_read = 0;
        for layer in [a, b] {
            if self.needs_any_pair && !is_table(plan, layer) {
                features_read += plan.shape.features[layer];
            }
        }
        self.search.pair_flops(plan, a, b) * (2.0 + features_read as f64 / FEATURES_PER_LOOKUP)
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        let lists = self.search.ready_bytes(plan);
        // The distances, and their file while they are loaded. The values that a measure derives from them take its place.
        let distances =
            size_of::<f64>() * plan.shape.samples * self.search.k + self.distance_file_bytes(plan);
        let lookup = if self.keeps_lookup(plan) {
            distance_lookup::most_bytes(plan)
        } else {
            0
        };
        lists + distances + lookup
    }
}

impl Preparation for NeighbourDistances {
    type Ready<'a> = NeighbourGraph;

    const NAME: &'static str = "surroundings";

    fn spill_kinds(&self, plan: &Plan, _: usize) -> Vec<&'static str> {
        let mut kinds = vec![Neighbours::NAME, Self::NAME];
        if self.keeps_lookup(plan) {
            kinds.push(distance_lookup::SPILL_KIND);
        }
        kinds
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let keep = if layers.iter().all(|&layer| is_table(context.plan, layer)) {
            Keep::AllTiles
        } else {
            Keep::LastTile
        };
        self.search
            .search_and_spill(context, layers, keep, |sweep, searched| {
                self.spill_searched(sweep, searched)
            })
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<NeighbourGraph> {
        let lists = self.search.load(context, layer)?;
        let Neighbours { k, searched_k } = self.search;
        let mut distances = vec![0.0; lists.samples() * searched_k];
        let spill = Spill::new(context.store, Self::NAME, layer);
        spill.read_first_block(bytemuck::cast_slice_mut(&mut distances))?;
        distances = first_columns(&distances, searched_k, k);

        let surveyed = context.surveyed(layer);
        let lookup = if !self.keeps_lookup(context.plan) {
            Lookup::NotLoaded
        } else if surveyed.precision(self.is_promoted(surveyed)) == Precision::F64 {
            Lookup::F64(DistanceLookup::load(context, layer)?)
        } else {
            Lookup::F32(DistanceLookup::load(context, layer)?)
        };
        Ok(NeighbourGraph {
            lists,
            distances,
            lookup: lookup.into(),
            order: None,
        })
    }

    fn load_all<'a>(&self, context: &'a Context<'a>, layers: &[usize]) -> Result<Vec<NeighbourGraph>> {
        layers
            .par_iter()
            .map(|&layer| self.load(context, layer))
            .collect()
    }

    fn shuffled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&NeighbourGraph, &Rows)],
    ) -> Result<Vec<NeighbourGraph>> {
        let lists: Vec<_> = layers
            .iter()
            .map(|&(graph, order)| (&graph.lists, order))
            .collect();
        let shuffled_lists = self.search.shuffled(context, &lists)?;
        let graphs = layers
            .par_iter()
            .zip(shuffled_lists)
            .map(|(&(graph, order), lists)| graph.shuffled(lists, order));
        Ok(graphs.collect())
    }
}
