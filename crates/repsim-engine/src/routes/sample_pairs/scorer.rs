//! Does a group's units on one device: the observed sums, the resamples and the shuffles.

use std::ops::Range;

use repsim_core::backend::{Pending, Sums};
use repsim_core::{Error, Measure, Result, Tile};
use repsim_io::store::TemporarySpill;

use super::features::FeatureSpace;
use super::group::{SamplePairs, Task, Unit};
use super::matrices::Matrices;
use super::measure::Centring;
use super::mixed::{Mixer, ShuffleJob, ShuffledMeans};
use super::moments::{CentredMeasure, Margins, Moments, by_slot, mean_product_from_features};
use super::reranked;
use super::stand_ins::Resampling;
use crate::plan::PlacedTile;
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Rows, ranks};
use crate::routes::{GroupPreparation, Partial, Resamples, Scorer, Shuffles, Sum, Values};

pub struct StackScorer<'a> {
    group: &'a SamplePairs,
    context: &'a Context<'a>,
    units: Vec<Unit>,
    matrices: Matrices<'a>,
    /// Each family's observed sums. It is empty until shuffles need them.
    moments: Vec<Moments>,
    /// `None` if the scores are taken from tiles.
    feature_space: Option<FeatureSpace<'a>>,
    mixer: Mixer,
}

/// One family's sums over a tile, which may still lie on the device.
struct QueuedSums {
    family: usize,
    pending: Pending,
}

/// What a unit's shuffles give for one family.
enum ShuffledProducts {
    /// ‖XᵀY‖² for two centred layers X and Y, with Y shuffled, as shuffles × slots of layers.
    SquaredCrossNorms(Vec<f64>),
    /// The mean products of the shuffled tiles.
    TileMeans(ShuffledMeans),
}

impl<'a> StackScorer<'a> {
    pub fn new(group: &'a SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let units = group.observed_units(context.plan, Some(context.surveys));
        let matrices = Matrices::load(group, context)?;
        let is_by_features = units
            .first()
            .is_some_and(|unit| matches!(unit.task, Task::Features(_)));
        // Only a group with a single family goes through feature space.
        let feature_space = is_by_features.then(|| FeatureSpace::new(context, &matrices.descriptions[0]));
        Ok(Self {
            group,
            context,
            units,
            matrices,
            moments: Vec::new(),
            feature_space,
            mixer: Mixer::default(),
        })
    }

    /// Queues each family's sums over a tile. The row sums of kernels are not queued, and go straight to `partial`.
    fn queue_tile(
        &mut self,
        placed: &PlacedTile,
        queue: &mut Vec<QueuedSums>,
        partial: &mut Partial,
    ) -> Result<()> {
        let shape = &self.context.plan.shape;
        // Loading the families together lets them share each layer's product. Each `load` below then finds its tile in
        // place.
        Sweep::load_all(&mut self.matrices.sweeps, placed)?;
        for (family, sweep) in self.matrices.sweeps.iter_mut().enumerate() {
            if sweep.rows.is_empty() {
                continue;
            }
            let stacked = sweep.load(placed)?;
            let slots = self.matrices.descriptions[family].slots(shape);
            let needs_totals = self.group.families[family].has_centring(Centring::Mean);
            let pending = self.context.backend.accumulate_later(
                stacked.stack,
                stacked.columns(),
                slots,
                needs_totals,
            )?;
            queue.push(QueuedSums { family, pending });
            if let Some(margins) = sweep.margins(placed) {
                add_margins(partial, family, &placed.tile, margins, shape.samples)?;
            }
        }
        Ok(())
    }

    /// Empties the queue into `partial`. Each tile's sums are divided by the number of all pairs i < j, so that they
    /// add up to means.
    fn drain_queue(&self, queue: &mut Vec<QueuedSums>, partial: &mut Partial) -> Result<()> {
        if queue.is_empty() {
            return Ok(());
        }
        let sample_pairs = self.context.plan.shape.sample_pairs() as f64;
        let (families, pending): (Vec<_>, Vec<_>) = queue
            .drain(..)
            .map(|queued| (queued.family, queued.pending))
            .unzip();
        for (family, Sums { products, totals }) in
            families.into_iter().zip(self.context.backend.collect(pending)?)
        {
            // `Moments` splits this list again.
            let mut shares = products;
            shares.extend(totals);
            for share in &mut shares {
                *share /= sample_pairs;
            }
            partial.add(Sum::Means { family }, &shares)?;
        }
        Ok(())
    }

    /// How many tiles' sums may wait on the device. On the CPU none may, since `plan.gpu_memory` is 0.
    fn queue_capacity(&self) -> usize {
        let plan = self.context.plan;
        let slots = plan.shape.symmetric_slots();
        let bytes_per_tile = (slots.count() + slots.layers()) * size_of::<f64>();
        let most_host_bytes = self.context.budget.scratch / 4;
        let most_gpu_bytes = plan.gpu_memory / 128;
        most_host_bytes.min(most_gpu_bytes) as usize / bytes_per_tile
    }

    /// ‖XᵀY‖² for the pairs of layers in some slots.
    fn squared_cross_norms(&self, block: Range<usize>) -> Result<Vec<f64>> {
        let slots = self.context.plan.shape.symmetric_slots();
        match &self.feature_space {
            Some(feature_space) => feature_space.squared_cross_norms(block.map(|slot| slots.pair(slot))),
            None => Ok(Vec::new()),
        }
    }

    fn centred_measures(&self, family: usize) -> impl Iterator<Item = CentredMeasure<'_>> {
        let descriptions = &self.matrices.descriptions[family];
        let moments = &self.moments[family];
        let formulas = self.group.families[family].formulas.iter();
        formulas
            .map(move |named| CentredMeasure::new(self.context.plan, &*named.formula, descriptions, moments))
    }

    fn shuffled_products(&mut self, family: usize, shuffles: &Shuffles) -> Result<ShuffledProducts> {
        if let Some(feature_space) = &self.feature_space {
            let squared_norms = feature_space.shuffled_squared_cross_norms(shuffles)?;
            return Ok(ShuffledProducts::SquaredCrossNorms(squared_norms));
        }
        let context = self.context;
        let group = self.group;
        let sweep = &mut self.matrices.sweeps[family];
        if group.is_ranked() && sweep.full_stack().is_none() {
            // The stack's memory goes to ranking the shuffled layers anew, below.
            sweep.release();
        }
        let job = ShuffleJob {
            name: format!("{}-{family}", shuffles.name),
            family,
            slots: self.matrices.descriptions[family].slots(&context.plan.shape),
            orders: &shuffles.orders,
            fits_shuffler: group.fits_shufflers(context.plan, context.budget),
        };

        // A temporary file is deleted when it is dropped, so this list keeps the files until the products are taken.
        let mut rank_files = Vec::new();
        let shuffle_row = |row: &LayerMatrix<'a>, order: &Rows| {
            if !group.is_ranked() {
                return row.shuffled(order);
            }
            // Reading ranks from disk in a shuffled order would be too slow, so the shuffled layer is ranked anew.
            let distances = LayerMatrix::for_ranks(context, row.layer, group.norm).map_err(Error::failure)?;
            let TemporarySpill(file) = &*rank_files.push_mut(TemporarySpill::new(context.store));
            ranks::spill(
                context,
                vec![distances.shuffled(order)?],
                std::slice::from_ref(file),
            )?;
            Ok(LayerMatrix::spilled(row.layer, file.clone()))
        };
        let means = self.mixer.products(sweep, &job, shuffle_row)?;
        Ok(ShuffledProducts::TileMeans(means))
    }

    /// For each of a family's measures, its scores as shuffles × slots.
    fn shuffled_scores(&self, family: usize, orders: &[Rows], products: &ShuffledProducts) -> Vec<Vec<f64>> {
        let plan = self.context.plan;
        let layer_slots = plan.shape.symmetric_slots();
        let matrices = &self.matrices.descriptions[family];
        let margins = &self.moments[family].margins;
        // Only the second layer of a pair is shuffled. These rows of the stack hold those layers.
        let shuffled_rows = matrices.slots(&plan.shape).columns();
        let shuffle_margins = |order: &Rows| {
            margins[shuffled_rows.clone()]
                .iter()
                .map(|margins| margins.shuffled(order))
                .collect()
        };
        let shuffled_margins: Vec<Vec<Margins>> = orders.iter().map(shuffle_margins).collect();

        let score = |measure: &CentredMeasure, shuffle: usize, a: usize, b: usize| {
            let margins_of_b = &shuffled_margins[shuffle][b - shuffled_rows.start];
            let mean_product = match products {
                ShuffledProducts::TileMeans(means) => means.get(shuffle, a, b),
                ShuffledProducts::SquaredCrossNorms(squared_norms) => {
                    let slot = layer_slots.slot(matrices.layer_of_row[a], matrices.layer_of_row[b]);
                    mean_product_from_features(
                        squared_norms[shuffle * layer_slots.count() + slot],
                        [&matrices.rows[a], &matrices.rows[b]],
                        [&margins[a], margins_of_b],
                    )
                }
            };
            measure.score(a, b, mean_product, margins_of_b)
        };
        let scores_of = |measure: CentredMeasure| {
            by_slot(plan, &measure.row_of_layer, orders.len(), |shuffle, a, b| {
                score(&measure, shuffle, a, b)
            })
        };
        self.centred_measures(family).map(scores_of).collect()
    }
}

/// Adds a tile's part of each sample's row mean. For each matrix, `margins` has the sums of the tile's rows, then of
/// its columns. The matrix is symmetric and only i < j is tiled, so a column's sum belongs to its sample's row too.
fn add_margins(
    partial: &mut Partial,
    family: usize,
    tile: &Tile,
    margins: &[f64],
    samples: usize,
) -> Result<()> {
    let sums_per_matrix = tile.rows.len() + tile.cols.len();
    for (tile_side, offset) in [(&tile.rows, 0), (&tile.cols, tile.rows.len())] {
        let shares: Vec<f64> = margins
            .chunks_exact(sums_per_matrix)
            .flat_map(|sums| &sums[offset..][..tile_side.len()])
            .map(|sum| sum / samples as f64)
            .collect();
        partial.add(
            Sum::Margins {
                family,
                first_sample: tile_side.start,
            },
            &shares,
        )?;
    }
    Ok(())
}

impl Scorer for StackScorer<'_> {
    fn unit(&mut self, index: usize) -> Result<Partial> {
        self.units(index..index + 1)
    }

    fn units(&mut self, indices: Range<usize>) -> Result<Partial> {
        let mut queue = Vec::new();
        let mut total = Partial::default();
        for index in indices {
            match self.units[index].task.clone() {
                Task::Statistics => {
                    let statistics = self.matrices.statistics.clone();
                    total.absorb(Partial::piece(Values::Statistics, 0, statistics));
                }
                Task::Tile(placed) => self.queue_tile(&placed, &mut queue, &mut total)?,
                Task::Features(block) => {
                    let squared_norms = self.squared_cross_norms(block.clone())?;
                    total.absorb(Partial::piece(Values::Slots, block.start, squared_norms));
                }
            }
            if queue.len() >= self.queue_capacity() {
                self.drain_queue(&mut queue, &mut total)?;
            }
        }
        self.drain_queue(&mut queue, &mut total)?;
        Ok(total)
    }

    fn resampled(&mut self, measure: Measure, resamples: &Resamples) -> Result<Vec<f64>> {
        let Matrices {
            statistics,
            spreads,
            descriptions,
            sweeps,
        } = &mut self.matrices;
        for (index, family) in self.group.families.iter().enumerate() {
            let Some(named) = family.formulas.iter().find(|named| named.measure == measure) else {
                continue;
            };
            let sweep = &mut sweeps[index];
            let matrices = &descriptions[index];
            if matrices.rows.is_empty() {
                continue;
            }
            if self.group.reranks(self.context.plan, resamples.method) {
                return reranked::scores(sweep, spreads, matrices, &*named.formula, resamples);
            }
            let resampling = Resampling {
                context: self.context,
                measure: &*named.formula,
                statistics,
                resamples,
            };
            return resampling.scores(sweep, matrices);
        }
        // No layer has a matrix for this measure.
        Ok(Vec::new())
    }

    fn null_thresholds(&mut self) -> Result<Vec<Vec<f64>>> {
        let context = self.context;
        let plan = context.plan;
        let group = self.group;

        // Shuffles are quickest where their entries can be copied from stacks that hold all tiles.
        let has_all_tiles = group.stays_resident(plan, context.budget);
        if self.feature_space.is_none() && group.fits_all_tiles(plan, context.budget) && !has_all_tiles {
            let before_kernels = |_: &mut [Sweep]| Ok(());
            Sweep::hold_all_tiles_together(&mut self.matrices.sweeps, before_kernels)?;
        }

        // Other shards may have the units of the observed sums, so all of them are done here too.
        let bookmark = format!("{}-real", group.name());
        let total = context.resumable(
            &bookmark,
            Partial::default(),
            0..self.units.len(),
            |total, index| {
                total.absorb(self.unit(index)?);
                Ok(())
            },
        )?;

        let families = self.matrices.descriptions.iter().enumerate();
        self.moments = families
            .map(|(family, matrices)| Moments::new(plan, matrices, &total, family))
            .collect();
        let measures = (0..group.families.len()).flat_map(|family| self.centred_measures(family));
        Ok(measures.map(|measure| measure.null_thresholds()).collect())
    }

    fn shuffled(&mut self, shuffles: &Shuffles) -> Result<Vec<Vec<f64>>> {
        let mut scores = Vec::new();
        for family in 0..self.group.families.len() {
            let products = self.shuffled_products(family, shuffles)?;
            scores.extend(self.shuffled_scores(family, &shuffles.orders, &products));
        }
        Ok(scores)
    }
}
