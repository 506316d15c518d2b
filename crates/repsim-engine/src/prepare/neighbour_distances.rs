//! Each sample's neighbours, with cosine distances. Beside the lists, one spill file has the distance to each neighbour.
//! Where it is needed, another gives any other distance: a table of them all, or the layer's rows if those are far smaller.

use std::sync::Arc;

use bytemuck::Pod;
use rayon::prelude::*;
use repsim_core::{Error, Precision, Result, RowNorm, Undefined, scale_for};
use repsim_io::store::Spill;

use super::layer_matrix::LayerMatrix;
use super::neighbours::{Lists, Neighbours};
use super::sweep::Sweep;
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::Shape;

#[derive(Clone, Copy)]
pub struct NeighbourDistances {
    pub search: Neighbours,
    /// Whether the measure needs the distances of samples that are no neighbours.
    pub any_pair: bool,
    /// The fewest samples that have a score.
    pub fewest: usize,
}

/// The kind of that other file.
const ALL: &str = "distances";

/// A wide type.
trait Wide: Pod + Into<f64> + Send + Sync {
    fn from(value: f64) -> Self;
}

impl Wide for f32 {
    fn from(value: f64) -> Self {
        value as Self
    }
}

impl Wide for f64 {
    fn from(value: f64) -> Self {
        value
    }
}

/// The distances of the pairs i < j, row by row. Or, where there is no table, each sample's unit vector less a shift.
struct Stored<T> {
    values: Vec<T>,
    is_table: bool,
    samples: usize,
    width: usize,
}

fn is_table(plan: &Plan, layer: usize) -> bool {
    plan.shape.samples <= 2048.max(2 * plan.shape.features[layer])
}

/// Where a table has the pair i < j.
#[inline(always)]
fn place(samples: usize, i: usize, j: usize) -> usize {
    i * (2 * samples - i - 1) / 2 + (j - i - 1)
}

fn stored_values(plan: &Plan, layer: usize) -> usize {
    let shape = &plan.shape;
    if is_table(plan, layer) {
        shape.sample_pairs()
    } else {
        shape.samples * shape.features[layer]
    }
}

fn stored_bytes(plan: &Plan, layer: usize) -> usize {
    plan.wide_bytes() * stored_values(plan, layer)
}

impl<T: Wide> Stored<T> {
    fn zeros(plan: &Plan, layer: usize) -> Self {
        Self {
            values: bytemuck::zeroed_vec(stored_values(plan, layer)),
            is_table: is_table(plan, layer),
            samples: plan.shape.samples,
            width: plan.shape.features[layer],
        }
    }

    /// Writes the distance from `i` to each of some other samples.
    #[inline(always)]
    fn distances_to<'a>(&self, i: usize, others: impl Iterator<Item = (usize, &'a mut f64)>) {
        let values: &[T] = &self.values;
        if self.is_table {
            for (j, distance) in others {
                *distance = values[place(self.samples, i.min(j), i.max(j))].into();
            }
        } else {
            others.for_each(|(j, distance)| *distance = self.between_rows(i, j));
        }
    }

    fn between_rows(&self, i: usize, j: usize) -> f64 {
        let [u, v] = [i, j].map(|row| &self.values[row * self.width..][..self.width]);
        let mut sums = [0.0; 8];
        for (u, v) in u.chunks(8).zip(v.chunks(8)) {
            sums.iter_mut()
                .zip(u)
                .zip(v)
                .for_each(|((sum, &a), &b)| *sum += (a.into() - b.into()).powi(2));
        }
        sums.iter().sum::<f64>() / 2.0
    }

    /// `squares` has the squared distances of the layer's operand, tile by tile, if it is to be a table.
    fn write(context: &Context, lists: &Lists, mut squares: &[u8], keep_all: bool) -> Result<()> {
        let plan = context.plan;
        let layer = lists.layer;
        let mut own = Self::zeros(context.plan, lists.layer);
        let survey = context
            .surveyed(layer)
            .sound(RowNorm::Unit)
            .map_err(Error::failure)?;
        if own.is_table {
            let gain = 0.5 / survey.scale / survey.scale;
            for (tile, row, i) in plan.tiles().flat_map(|at| {
                at.tile
                    .rows
                    .clone()
                    .enumerate()
                    .map(move |(row, i)| (at.tile.clone(), row, i))
            }) {
                let columns = tile.cols.start + tile.first_col(row)..tile.cols.end;
                let (row, rest) = squares.split_at(columns.len() * size_of::<T>());
                let places = &mut own.values[place(own.samples, i, columns.start)..];
                for (place, square) in places.iter_mut().zip(row.chunks_exact(size_of::<T>())) {
                    *place = T::from(gain * bytemuck::pod_read_unaligned::<T>(square).into());
                }
                squares = rest;
            }
        } else {
            let mut places = own.values.iter_mut();
            context.layers[layer].each_row(|row| {
                let scale = scale_for(row.iter().fold(0.0, |peak, value| value.abs().max(peak)));
                let norm = row
                    .iter()
                    .map(|value| (value * scale).powi(2))
                    .sum::<f64>()
                    .sqrt();
                let shifted = row
                    .iter()
                    .zip(&survey.shift)
                    .map(|(value, shift)| value * scale / norm - shift);
                shifted
                    .zip(&mut places)
                    .for_each(|(value, place)| *place = T::from(value));
            })?;
        }
        let mut near = vec![0.0; lists.nearest.len()];
        for (i, near) in near.chunks_exact_mut(lists.k).enumerate() {
            own.distances_to(i, lists.of(i).iter().map(|&j| j as usize).zip(near));
        }
        let save = |kind, bytes| {
            Spill::new(context.store, kind, layer)?.save(bytes, || (context.guard)(layer..layer + 1))
        };
        keep_all
            .then(|| save(ALL, bytemuck::cast_slice(&own.values)))
            .transpose()?;
        save(NeighbourDistances::NAME, bytemuck::cast_slice(&near))
    }

    fn read(context: &Context, lists: &Lists) -> Result<Self> {
        let mut own = Self::zeros(context.plan, lists.layer);
        let spill = Spill::new(context.store, ALL, lists.layer)?;
        spill
            .read(0, 0, bytemuck::cast_slice_mut(&mut own.values))
            .map(|()| own)
    }
}

enum Distances {
    Single(Stored<f32>),
    Double(Stored<f64>),
    NotRead,
}

pub struct Surrounded {
    pub lists: Lists,
    /// The distance to each neighbour in the lists.
    pub distances: Vec<f64>,
    all: Arc<Distances>,
    /// If it is shuffled.
    order: Option<Rows>,
}

impl Surrounded {
    /// Writes a sample's distance to each of `others`, if [that was asked for](Surroundings::any_pair).
    #[inline(always)]
    pub fn distances_to<'a>(&self, sample: usize, others: &[u32], out: impl Iterator<Item = &'a mut f64>) {
        let order = self.order.as_deref();
        let stored = |sample: usize| order.map_or(sample, |order| order[sample]);
        let i = stored(sample);
        let others = others.iter().map(|&other| stored(other as usize)).zip(out);
        match &*self.all {
            Distances::Single(all) => all.distances_to(i, others),
            Distances::Double(all) => all.distances_to(i, others),
            Distances::NotRead => others.for_each(|(_, distance)| *distance = f64::NAN),
        }
    }
}

fn most_stored_bytes(plan: &Plan) -> usize {
    (0..plan.shape.layers())
        .map(|layer| stored_bytes(plan, layer))
        .max()
        .unwrap_or(0)
}

impl NeighbourDistances {
    /// A shuffle may break ties another way, and so bring in other neighbours.
    fn reads_all(&self, plan: &Plan) -> bool {
        self.any_pair || plan.request.permutations.is_some()
    }

    /// A layer's squared distances, tile by tile. They come from its row of the search's sweep, if that still holds them.
    fn squares<'a>(&self, search: &mut Sweep<'a>, row: usize, layer: usize) -> Result<Vec<u8>> {
        let context = search.context;
        let mut squares = Vec::with_capacity(stored_bytes(search.context.plan, layer));
        let is_keyed = context.surveyed(layer).order(self.norm()).is_keyed;
        let is_held = !is_keyed && (search.whole().is_some() || context.plan.tiles().nth(1).is_none());
        let matrix = if is_keyed {
            LayerMatrix::distances
        } else {
            LayerMatrix::ordered
        };
        let matrix = matrix(context, layer, self.norm()).map_err(Error::failure)?;
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let mut anew = Sweep::new(context, vec![matrix.promoted_if(context, is_promoted)]);
        let (sweep, row) = if is_held { (search, row) } else { (&mut anew, 0) };
        for placed in context.plan.tiles().filter(|_| is_table(context.plan, layer)) {
            let at = sweep.load(&placed)?;
            context
                .backend
                .download(at.stack, row, at.columns(), &mut |bytes| {
                    squares.extend_from_slice(bytes);
                    Ok(())
                })?;
        }
        Ok(squares)
    }
}

impl LayerRequirements for NeighbourDistances {
    fn norm(&self) -> RowNorm {
        self.search.norm()
    }

    fn goes_by_order(&self) -> bool {
        true
    }

    fn is_promoted(&self, layer: Surveyed) -> bool {
        self.search.is_promoted(layer)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.search.check(plan)
    }

    fn fixed_by(&self, shape: &Shape) -> Option<String> {
        self.search.fixed_by(shape)
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.varied(self.norm(), self.fewest).map(drop)
    }
}

impl PreparationCost for NeighbourDistances {
    fn needs(&self, plan: &Plan) -> Needs {
        let needs = self.search.needs(plan);
        let stored = (0..plan.shape.layers()).map(|layer| stored_bytes(plan, layer));
        Needs {
            stacks: 2 * needs.stacks,
            unit: needs.unit + (2 * most_stored_bytes(plan) + 800 * plan.shape.samples + (8 << 20)) as u64,
            scratch: needs.scratch.max(4 * self.ready_bytes(plan) as u64),
            disk: 2 * needs.disk
                + if self.reads_all(plan) {
                    stored.sum::<usize>() as u64
                } else {
                    0
                },
            ..needs
        }
    }

    fn pair_flops(&self, plan: &Plan, a: usize, b: usize) -> f64 {
        let by_rows = [a, b].map(|layer| {
            if self.any_pair && !is_table(plan, layer) {
                plan.shape.features[layer]
            } else {
                0
            }
        });
        self.search.pair_flops(plan, a, b) * (2.0 + (by_rows[0] + by_rows[1]) as f64 / 4.0)
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        3 * self.search.ready_bytes(plan)
            + if self.reads_all(plan) {
                most_stored_bytes(plan)
            } else {
                0
            }
    }
}

impl Preparation for NeighbourDistances {
    type Ready<'a> = Surrounded;

    const NAME: &'static str = "surroundings";

    fn spills(&self, plan: &Plan, _: usize) -> Vec<&'static str> {
        [Neighbours::NAME, Self::NAME]
            .into_iter()
            .chain(self.reads_all(plan).then_some(ALL))
            .collect()
    }

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        let lanes = (1 + context.budget.scratch as usize / (4 * most_stored_bytes(context.plan)))
            .min(rayon::current_num_threads());
        let write = if context.plan.request.precision == Precision::F64 {
            Stored::<f64>::write
        } else {
            Stored::<f32>::write
        };
        self.search.search(
            context,
            layers,
            layers.iter().all(|&layer| is_table(context.plan, layer)),
            |sweep, found| {
                for (first, batch) in (0..).step_by(lanes).zip(found.chunks(lanes)) {
                    let squares = batch
                        .iter()
                        .zip(first..)
                        .map(|(lists, row)| self.squares(sweep, row, lists.layer));
                    let squares = squares.collect::<Result<Vec<_>>>()?;
                    batch.par_iter().zip(squares).try_for_each(|(lists, squares)| {
                        write(context, lists, &squares, self.reads_all(context.plan))
                    })?;
                }
                Ok(())
            },
        )
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Surrounded> {
        let lists = self.search.load(context, layer)?;
        let mut distances = vec![0.0; lists.nearest.len()];
        Spill::new(context.store, Self::NAME, layer)?.read(0, 0, bytemuck::cast_slice_mut(&mut distances))?;
        let surveyed = context.surveyed(layer);
        let all = match surveyed.precision(self.is_promoted(surveyed)) {
            _ if !self.reads_all(context.plan) => Distances::NotRead,
            Precision::F64 => Distances::Double(Stored::read(context, &lists)?),
            _ => Distances::Single(Stored::read(context, &lists)?),
        };
        Ok(Surrounded {
            lists,
            distances,
            all: all.into(),
            order: None,
        })
    }

    fn load_all<'a>(&self, context: &'a Context<'a>, layers: &[usize]) -> Result<Vec<Surrounded>> {
        layers
            .par_iter()
            .map(|&layer| self.load(context, layer))
            .collect()
    }

    fn shuffled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&Surrounded, &Rows)],
    ) -> Result<Vec<Surrounded>> {
        let lists = self.search.shuffled(
            context,
            &Vec::from_iter(layers.iter().map(|&(own, order)| (&own.lists, order))),
        )?;
        let shuffled = |(lists, &(own, order)): (Lists, &(&Surrounded, &Rows))| {
            let mut distances = vec![0.0; lists.nearest.len()];
            let moved = Surrounded {
                lists,
                distances: Vec::new(),
                all: own.all.clone(),
                order: Some(order.clone()),
            };
            for (at, own) in distances.chunks_exact_mut(moved.lists.k).enumerate() {
                moved.distances_to(at, moved.lists.of(at), own.iter_mut());
            }
            Surrounded { distances, ..moved }
        };
        Ok(lists.into_iter().zip(layers).map(shuffled).collect())
    }
}
