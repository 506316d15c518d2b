//! Each sample's nearest other samples, by cosine and from the nearest on. A layer's lists are its spill file.

use std::cmp::Ordering;
use std::collections::VecDeque;

use rayon::prelude::*;
use repsim_core::backend::Near;
use repsim_core::{Error, Result, RowNorm, Undefined};
use repsim_io::store::Spill;
use xxhash_rust::xxh3::xxh3_64;

use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed};
use crate::plan::{Needs, Plan};
use crate::request::Shape;

#[derive(Clone, Copy)]
pub struct Neighbours {
    pub k: usize,
}

pub struct Lists {
    pub layer: usize,
    pub k: usize,
    /// Each sample's k neighbours in turn.
    pub nearest: Vec<u32>,
    /// The places in `nearest` whose neighbour is as near as the one before it.
    ties: Vec<u32>,
    /// Whether the order of the samples decided who is in some list.
    is_cut_in_a_tie: bool,
}

impl Lists {
    pub fn samples(&self) -> usize {
        self.nearest.len() / self.k
    }

    /// A sample's neighbours.
    pub fn of(&self, sample: usize) -> &[u32] {
        &self.nearest[sample * self.k..][..self.k]
    }

    /// From heaps of k + 1.
    fn new(layer: usize, k: usize, heaps: &mut [Near]) -> Self {
        let mut lists = Self {
            layer,
            k,
            nearest: Vec::new(),
            ties: Vec::new(),
            is_cut_in_a_tie: false,
        };
        for heap in heaps.chunks_exact_mut(k + 1) {
            heap.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            let is_tie = |at: &usize| heap[*at].distance == heap[at - 1].distance;
            let first = lists.nearest.len();
            lists.is_cut_in_a_tie |= is_tie(&k);
            lists
                .ties
                .extend((1..k).filter(is_tie).map(|at| (first + at) as u32));
            lists
                .nearest
                .extend(heap[..k].iter().map(|near| near.sample as u32));
        }
        lists
    }

    /// The lists of the shuffled layer, unless its ties would put other samples into them. They are not shuffled again.
    fn shuffled(&self, order: &[usize]) -> Option<Self> {
        let mut places = (!self.is_cut_in_a_tie).then(|| vec![0; order.len()])?;
        order
            .iter()
            .zip(0..)
            .for_each(|(&sample, place)| places[sample] = place);
        let mut renamed = Vec::from_iter(self.nearest.iter().map(|&near| places[near as usize]));
        for run in self.ties.chunk_by(|a, b| a + 1 == *b) {
            renamed[run[0] as usize - 1..][..=run.len()].sort_unstable();
        }
        let nearest = order
            .iter()
            .flat_map(|&sample| &renamed[sample * self.k..][..self.k])
            .copied()
            .collect();
        Some(Self {
            nearest,
            ties: Vec::new(),
            ..*self
        })
    }
}

impl Neighbours {
    /// The host memory that finding one layer's lists takes, beside its stack.
    fn heap_bytes(&self, plan: &Plan) -> u64 {
        (32 * plan.shape.samples * (self.k + 1)) as u64
    }

    /// How many layers' lists are found at once.
    fn at_once(&self, &Context { plan, budget, .. }: &Context) -> usize {
        let stack = sweep::stack_bytes(plan, 1);
        let heaps = self.heap_bytes(plan);
        let fitting = match budget.capacity {
            Some(bytes) => (bytes / 2 / stack).min(budget.stacks / 2 / heaps),
            None => budget.stacks / 2 / (stack + heaps),
        };
        (fitting as usize).clamp(
            1,
            (8 * rayon::current_num_threads()).next_multiple_of(plan.layers_per_gpu_batch()),
        )
    }

    /// Searches layers, each in the order that is given with it, if any. With `hold`, the sweep keeps all tiles if they fit.
    fn find(&self, sweep: &mut Sweep, layers: &[(usize, Option<&Rows>)], hold: bool) -> Result<Vec<Lists>> {
        let context = sweep.context;
        let k = self.k;
        let mut name = Vec::new();
        let mut rows = Vec::new();
        for &(layer, order) in layers {
            let matrix = LayerMatrix::ordered(context, layer, self.norm()).map_err(Error::failure)?;
            let matrix = matrix.promoted_if(context, self.is_promoted(context.surveyed(layer)));
            rows.push(order.map_or(Ok(matrix.clone()), |order| matrix.shuffled(order))?);
            name.extend([
                layer as u64,
                order.map_or(0, |order| xxh3_64(bytemuck::cast_slice(order))),
            ]);
        }
        sweep.restart(rows);
        if hold
            && context.plan.tiles().nth(1).is_some()
            && sweep::fits_whole(context.plan, context.budget, 2 * layers.len(), 0)
        {
            Sweep::load_whole(std::slice::from_mut(sweep), |_| Ok(()))?;
        }
        let name = format!("{}-{:x}", Self::NAME, xxh3_64(bytemuck::cast_slice(&name)));
        let each = context.plan.shape.samples * (k + 1);
        let heaps = vec![Near::NONE; layers.len() * each];
        let mut heaps = sweep.fold(&name, heaps, |heaps, at| {
            context.backend.order().nearest(at, k + 1, heaps)
        })?;
        if heaps
            .chunks_exact(k + 1)
            .any(|heap| heap[1..].contains(&Near::NONE))
        {
            return Err(Error::failure(
                "a layer's distances are not finite: an input has changed during the run",
            ));
        }
        Ok(layers
            .par_iter()
            .zip(heaps.par_chunks_exact_mut(each))
            .map(|(&(layer, _), heaps)| Lists::new(layer, k, heaps))
            .collect())
    }

    /// The same for any number of layers.
    fn find_all(&self, context: &Context, layers: &[(usize, Option<&Rows>)]) -> Result<Vec<Lists>> {
        let mut sweep = Sweep::new(context, Vec::new());
        let mut lists = Vec::new();
        for batch in layers.chunks(self.at_once(context)) {
            lists.extend(self.find(&mut sweep, batch, false)?);
        }
        Ok(lists)
    }

    /// Writes the lists of `layers`, some at a time, and hands each batch to `then` with the sweep that found it.
    pub fn search<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[usize],
        hold: bool,
        mut then: impl FnMut(&mut Sweep<'a>, &[Lists]) -> Result<()>,
    ) -> Result<()> {
        let mut sweep = Sweep::new(context, Vec::new());
        let at_once = self.at_once(context);
        for batch in layers.chunk_by(|a, b| a / at_once == b / at_once) {
            let found = self.find(
                &mut sweep,
                &Vec::from_iter(batch.iter().map(|&layer| (layer, None))),
                hold,
            )?;
            for lists in &found {
                let values = [&[lists.is_cut_in_a_tie.into()], &lists.nearest[..], &lists.ties].concat();
                let guard = || (context.guard)(lists.layer..lists.layer + 1);
                Spill::new(context.store, Self::NAME, lists.layer)?
                    .save(bytemuck::cast_slice(&values), guard)?;
            }
            then(&mut sweep, &found)?;
            context.step.advance(batch.len() as f64);
            context.take_bookmarks().iter().for_each(Spill::remove);
        }
        Ok(())
    }
}

impl LayerRequirements for Neighbours {
    fn norm(&self) -> RowNorm {
        RowNorm::Unit
    }

    fn goes_by_order(&self) -> bool {
        true
    }

    fn is_promoted(&self, layer: Surveyed) -> bool {
        layer.order(self.norm()).loses_neighbours
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        let k = self.k;
        let n = plan.shape.samples;
        let cause = format!(
            "a search needs more samples than neighbours, and there are {n} samples for ⟦neighbors {k}⟧"
        );
        if k < n && k * n >= 1 << 32 {
            return Err(Error::input(format!(
                "⟦neighbors {k}⟧ is too many for {n} samples"
            )));
        }
        if k < n { Ok(()) } else { Err(Error::input(cause)) }
    }

    fn fixed_by(&self, &Shape { samples, .. }: &Shape) -> Option<String> {
        let k = self.k;
        (2 * k >= samples)
            .then(|| format!("with ⟦neighbors {k}⟧ among {samples} samples, any two layers share neighbours"))
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        layer.varied(self.norm(), 2).map(drop)
    }
}

impl PreparationCost for Neighbours {
    fn needs(&self, plan: &Plan) -> Needs {
        let needs = sweep::needs(plan, 1);
        Needs {
            unit: self.heap_bytes(plan),
            disk: (plan.shape.layers() * self.ready_bytes(plan)) as u64,
            flops: sweep::gram_flops(plan),
            scratch: needs.scratch.max(4 * self.ready_bytes(plan) as u64),
            ..needs
        }
    }

    /// A lookup takes about as long as a hundred flops of a product.
    fn pair_flops(&self, plan: &Plan, _: usize, _: usize) -> f64 {
        100.0 * (plan.shape.samples * self.k) as f64
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        8 * plan.shape.samples * self.k
    }
}

impl Preparation for Neighbours {
    type Ready<'a> = Lists;

    const NAME: &'static str = "neighbours";

    fn spill(&self, context: &Context, layers: &[usize]) -> Result<()> {
        self.search(context, layers, false, |_, _| Ok(()))
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<Lists> {
        let bytes = Spill::new(context.store, Self::NAME, layer)?.load()?;
        let mut values = bytes.as_chunks().0.iter().map(|&own| u32::from_ne_bytes(own));
        let is_cut_in_a_tie = values.next() == Some(1);
        let nearest = values
            .by_ref()
            .take(context.plan.shape.samples * self.k)
            .collect();
        Ok(Lists {
            layer,
            k: self.k,
            nearest,
            ties: values.collect(),
            is_cut_in_a_tie,
        })
    }

    fn shuffled<'a>(&self, context: &'a Context<'a>, layers: &[(&Lists, &Rows)]) -> Result<Vec<Lists>> {
        let moved = Vec::from_iter(layers.iter().map(|(lists, order)| lists.shuffled(order)));
        let tied = layers.iter().zip(&moved).filter(|(_, moved)| moved.is_none());
        let tied = Vec::from_iter(tied.map(|(&(lists, order), _)| (lists.layer, Some(order))));
        let is_promoted = |layer: usize| self.is_promoted(context.surveyed(layer));
        let mut anew = VecDeque::new();
        for run in tied.chunk_by(|a, b| is_promoted(a.0) == is_promoted(b.0)) {
            anew.extend(context.in_f64_if(is_promoted(run[0].0), |context| self.find_all(context, run))?);
        }
        Ok(moved
            .into_iter()
            .filter_map(|moved| moved.or_else(|| anew.pop_front()))
            .collect())
    }
}
