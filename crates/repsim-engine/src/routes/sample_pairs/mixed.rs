//! Shuffled tiles. One *mixed* stack has the result's row layers as they are, and then its column layers under each
//! shuffle of a unit, so that one product serves them all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use repsim_core::backend::{BackendExt, FullTriangle, Purpose, Shuffler, Stack};
use repsim_core::{Result, Slots};

use crate::plan::Plan;
use crate::prepare::Rows;
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::routes::Shuffles;

/// The most shuffles in a unit: enough to match the other rows, and to fill a product's strips while matrices are small.
pub fn batch(plan: &Plan) -> usize {
    let (rows, columns) = plan.shape.result();
    let filling = ((1 << 26) / plan.shape.sample_pairs().max(1))
        .min(32)
        .saturating_sub(rows);
    plan.request.permutations.map_or(0, |asked| {
        (rows.min(256).max(filling) / columns).clamp(1, asked.count)
    })
}

/// The pairs of the mixed stack's rows, of which there are none without a test.
pub fn slots(plan: &Plan) -> Slots {
    let (rows, columns) = plan.shape.result();
    Slots::Against {
        rows: rows * batch(plan).min(1),
        columns: batch(plan) * columns,
    }
}

/// The mean product of row a, and row b under shuffle k, as a function of (k, a, b).
pub type Means = Box<dyn Fn(usize, usize, usize) -> f64 + Sync>;

/// What is kept from one unit to the next.
#[derive(Default)]
pub struct Mixer {
    /// With its number of rows.
    mixed: Option<(usize, Stack)>,
    /// For each member, where the back end has one.
    shufflers: BTreeMap<usize, Option<Box<dyn Shuffler>>>,
}

impl Mixer {
    /// Multiplies the sweep's rows with its rows under each of the unit's shuffles.
    ///
    /// The shuffled tiles are gathered if `sweep` holds all of its own. Otherwise `remake` gives a row in a new order.
    /// If the member `may_pack`, there is room for the back end's shuffler, which needs no mixed stack.
    pub fn products<'a>(
        &mut self,
        sweep: &mut Sweep<'a>,
        slots: Slots,
        (member, may_pack): (usize, bool),
        (name, Shuffles { orders, .. }): (&str, &Shuffles),
        mut remake: impl FnMut(&LayerMatrix<'a>, &Rows) -> Result<LayerMatrix<'a>>,
    ) -> Result<Means> {
        let context = sweep.context;
        let [rows, columns] = slots.sides();
        let plan = context.plan;
        let backend = context.backend;
        let pairs = Slots::Against {
            rows: rows.len(),
            columns: orders.len() * columns.len(),
        };
        let add = |means: &mut Vec<f64>, stack: &Stack, len: usize| {
            let sums = backend.accumulate(stack, 0..len, pairs, false)?.products;
            means
                .iter_mut()
                .zip(sums)
                .for_each(|(mean, sum)| *mean += sum / plan.shape.sample_pairs() as f64);
            Ok(())
        };
        let zeros = vec![0.0; pairs.count()];
        let samples = plan.shape.samples;
        let edge = plan.tile;
        let split = rows.end;
        let first = columns.start;
        let width = columns.len();
        let place = move |k: usize, a: usize, b: usize| pairs.slot(a, split + k * width + b - first);
        if let (Some(stack), Entry::Vacant(entry)) =
            (sweep.whole().filter(|_| may_pack), self.shufflers.entry(member))
        {
            entry.insert(
                backend
                    .replicates()
                    .shuffler(&FullTriangle { stack, samples, edge }, slots)?,
            );
        }
        let means = match sweep.whole() {
            _ if rows.is_empty() || columns.is_empty() => zeros,
            _ if let Some(Some(shuffler)) = self.shufflers.get(&member) => {
                context.resumable(name, zeros, plan.tiles(), |means, placed| {
                    for (k, order) in orders.iter().enumerate() {
                        let sums = shuffler.products(order, (&placed.tile, placed.start), pairs.layers())?;
                        for ((a, b), sum) in
                            slots.pairs().zip(sums).filter(|&(pair, _)| slots.is_scored(pair))
                        {
                            means[place(k, a, b)] += sum / plan.shape.sample_pairs() as f64;
                        }
                    }
                    Ok(())
                })?
            }
            Some(stack) => {
                let mixed = match self.mixed.take().filter(|&(count, _)| count == pairs.layers()) {
                    Some(kept) => kept,
                    None => (
                        pairs.layers(),
                        backend.stack(pairs.layers(), plan.tile_len(), Purpose::Ranks { edge })?,
                    ),
                };
                let triangle = FullTriangle { stack, samples, edge };
                let mixed = &mut self.mixed.insert(mixed).1;
                let unchanged = Vec::from_iter(0..samples);
                let orders = Vec::from_iter(orders.iter().map(|order| &**order));
                context.resumable(name, zeros, plan.tiles(), |means, placed| {
                    backend.replicates().gather(
                        &triangle,
                        rows.clone(),
                        &[&unchanged],
                        &placed.tile,
                        (mixed, 0),
                    )?;
                    backend.replicates().gather(
                        &triangle,
                        columns.clone(),
                        &orders,
                        &placed.tile,
                        (mixed, rows.len()),
                    )?;
                    add(means, mixed, placed.tile.len())
                })?
            }
            None => {
                let mut mixed = sweep.rows[rows.clone()].to_vec();
                for order in orders {
                    sweep.rows[columns.clone()]
                        .iter()
                        .try_for_each(|row| remake(row, order).map(|row| mixed.push(row)))?;
                }
                Sweep::new(context, mixed)
                    .fold(name, zeros, |means, at| add(means, at.stack, at.tile.len()))?
            }
        };
        Ok(Box::new(move |k, a, b| means[place(k, a, b)]))
    }
}
