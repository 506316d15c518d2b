//! Shuffled tiles. One *mixed* stack has the result's row layers as they are, and then its column layers under each
//! shuffle of a unit, so that one product serves them all.
//!
//! The *row layers* and *column layers* are those of the result's rows and columns. Without `against`, every layer is
//! both. With row layers A, B, column layers C, D and two shuffles, the mixed stack's rows are A, B, C₁, D₁, C₂, D₂.

use std::collections::BTreeMap;

use repsim_core::backend::{BackendExt, FullTriangle, Purpose, Shuffler, Stack};
use repsim_core::{Result, Slots};

use crate::plan::Plan;
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Rows};

/// The most shuffles in a unit, or 0 without a permutation test. The mixed stack gets about as many shuffled rows as
/// unshuffled ones, or more if it would be too small for an efficient product.
pub fn shuffles_per_unit(plan: &Plan) -> usize {
    /// The shuffled rows match the number of unshuffled ones only up to this many.
    const MOST_ROWS_FOR_BALANCE: usize = 256;
    /// A product is efficient from this many rows on.
    const EFFICIENT_ROWS: usize = 32;
    /// No rows are added for efficiency beyond this many entries in all.
    const MOST_ENTRIES: usize = 1 << 26;

    let Some(permutations) = plan.request.permutations else {
        return 0;
    };
    let (row_layers, column_layers) = plan.shape.result_size();
    let affordable_rows = MOST_ENTRIES / plan.shape.sample_pairs().max(1);
    let rows_for_efficiency = affordable_rows.min(EFFICIENT_ROWS).saturating_sub(row_layers);
    let rows_for_balance = row_layers.min(MOST_ROWS_FOR_BALANCE);
    let shuffled_rows = rows_for_balance.max(rows_for_efficiency);
    (shuffled_rows / column_layers).clamp(1, permutations.count)
}

/// The pairs of the largest mixed stack's rows. There are none without a permutation test.
pub fn slots(plan: &Plan) -> Slots {
    let (rows, columns) = plan.shape.result_size();
    match shuffles_per_unit(plan) {
        0 => Slots::Against { rows: 0, columns: 0 },
        shuffles => Slots::Against {
            rows,
            columns: shuffles * columns,
        },
    }
}

/// One unit's shuffles of one family's stack.
pub struct ShuffleJob<'j> {
    /// Names its bookmark.
    pub name: String,
    pub family: usize,
    /// The pairs of the unshuffled stack's rows.
    pub slots: Slots,
    /// A permutation of the samples for each shuffle.
    pub orders: &'j [Rows],
    /// Whether there is memory for the back end's shuffler, which needs no mixed stack.
    pub fits_shuffler: bool,
}

impl ShuffleJob<'_> {
    fn layout(&self) -> MixedLayout {
        let [row_layers, column_layers] = self.slots.sides();
        MixedLayout {
            row_layers: row_layers.len(),
            first_column_layer: column_layers.start,
            column_layers: column_layers.len(),
            shuffles: self.orders.len(),
        }
    }
}

/// Where the rows of an unshuffled stack lie in its mixed stack.
#[derive(Clone, Copy)]
struct MixedLayout {
    row_layers: usize,
    /// The row of the unshuffled stack that holds its first column layer.
    first_column_layer: usize,
    column_layers: usize,
    shuffles: usize,
}

impl MixedLayout {
    fn slots(self) -> Slots {
        Slots::Against {
            rows: self.row_layers,
            columns: self.shuffles * self.column_layers,
        }
    }

    /// The mixed stack's slot for a with a shuffled b, where a and b are rows of the unshuffled stack.
    fn slot(self, shuffle: usize, a: usize, b: usize) -> usize {
        let shuffled_b = self.row_layers + shuffle * self.column_layers + b - self.first_column_layer;
        self.slots().slot(a, shuffled_b)
    }

    /// A mean of 0 for each slot.
    fn zeros(self) -> Vec<f64> {
        vec![0.0; self.slots().count()]
    }

    /// Adds one tile's share of the mean products. The tile has `len` pairs of samples, and lies at the start of
    /// `mixed`.
    fn add_tile(self, context: &Context, mixed: &Stack, len: usize, means: &mut [f64]) -> Result<()> {
        let needs_totals = false;
        let sums = context
            .backend
            .accumulate(mixed, 0..len, self.slots(), needs_totals)?;
        for (mean, sum) in means.iter_mut().zip(sums.products) {
            *mean += sum / context.plan.shape.sample_pairs() as f64;
        }
        Ok(())
    }
}

/// Mean products of a stack's rows with its shuffled rows.
pub struct ShuffledMeans {
    layout: MixedLayout,
    means: Vec<f64>,
}

impl ShuffledMeans {
    /// The mean product of row a with row b under a shuffle.
    pub fn get(&self, shuffle: usize, a: usize, b: usize) -> f64 {
        self.means[self.layout.slot(shuffle, a, b)]
    }
}

struct MixedStack {
    rows: usize,
    stack: Stack,
}

/// Takes the products of shuffles, and keeps its memory from one unit to the next.
#[derive(Default)]
pub struct Mixer {
    mixed: Option<MixedStack>,
    /// The shuffler of each family that has asked for one, or `None` if the back end offers no shuffler.
    shufflers: BTreeMap<usize, Option<Box<dyn Shuffler>>>,
}

impl Mixer {
    /// Multiplies the sweep's rows with its rows under each of the job's shuffles.
    ///
    /// If the sweep holds all its tiles, the shuffled entries come from those: the back end's shuffler multiplies them
    /// directly, or else they are *gathered*, which copies them into a mixed stack. Otherwise they are computed again,
    /// from the matrices that `shuffle_layer` gives.
    pub fn products<'a>(
        &mut self,
        sweep: &mut Sweep<'a>,
        job: &ShuffleJob,
        shuffle_layer: impl FnMut(&LayerMatrix<'a>, &Rows) -> Result<LayerMatrix<'a>>,
    ) -> Result<ShuffledMeans> {
        let context = sweep.context;
        let layout = job.layout();
        let means = if layout.row_layers == 0 || layout.column_layers == 0 {
            layout.zeros()
        } else if let Some(stack) = sweep.full_stack() {
            let triangle = FullTriangle {
                stack,
                samples: context.plan.shape.samples,
                edge: context.plan.tile,
            };
            match self.shuffler(context, &triangle, job)? {
                Some(shuffler) => means_by_shuffler(context, shuffler, job)?,
                None => self.means_by_gathering(context, &triangle, job)?,
            }
        } else {
            means_by_recomputing(sweep, job, shuffle_layer)?
        };
        Ok(ShuffledMeans { layout, means })
    }

    /// The family's shuffler, made on first use. It is `None` if there is no memory for one, or the back end has none.
    fn shuffler(
        &mut self,
        context: &Context,
        triangle: &FullTriangle,
        job: &ShuffleJob,
    ) -> Result<Option<&dyn Shuffler>> {
        if job.fits_shuffler && !self.shufflers.contains_key(&job.family) {
            let shuffler = context.backend.replicates().shuffler(triangle, job.slots)?;
            self.shufflers.insert(job.family, shuffler);
        }
        Ok(self.shufflers.get(&job.family).and_then(Option::as_deref))
    }

    /// The last unit's mixed stack if it has this many rows, or else a new one.
    fn mixed_stack(&mut self, context: &Context, rows: usize) -> Result<&mut Stack> {
        let plan = context.plan;
        // A stack of another size is freed before the new one is made.
        let reusable = self.mixed.take().filter(|mixed| mixed.rows == rows);
        let stack = match reusable {
            Some(mixed) => mixed.stack,
            None => context
                .backend
                .stack(rows, plan.tile_len(), Purpose::Wide { edge: plan.tile })?,
        };
        Ok(&mut self.mixed.insert(MixedStack { rows, stack }).stack)
    }

    fn means_by_gathering(
        &mut self,
        context: &Context,
        triangle: &FullTriangle,
        job: &ShuffleJob,
    ) -> Result<Vec<f64>> {
        let layout = job.layout();
        let [row_layers, column_layers] = job.slots.sides();
        let mixed = self.mixed_stack(context, layout.slots().layers())?;
        let identity: Vec<usize> = (0..triangle.samples).collect();
        let orders: Vec<&[usize]> = job.orders.iter().map(|order| &**order).collect();
        let backend = context.backend.replicates();
        context.resumable(
            &job.name,
            layout.zeros(),
            context.plan.tiles(),
            |means, placed| {
                let tile = &placed.tile;
                // The row layers go first, unshuffled, and the shuffled column layers follow them.
                backend.gather(triangle, row_layers.clone(), &[&identity], tile, (mixed, 0))?;
                backend.gather(
                    triangle,
                    column_layers.clone(),
                    &orders,
                    tile,
                    (mixed, row_layers.len()),
                )?;
                layout.add_tile(context, mixed, tile.len(), means)
            },
        )
    }
}

fn means_by_shuffler(context: &Context, shuffler: &dyn Shuffler, job: &ShuffleJob) -> Result<Vec<f64>> {
    let layout = job.layout();
    let sample_pairs = context.plan.shape.sample_pairs() as f64;
    // The shuffler needs this to give the same bits as a mixed stack would.
    let mixed_row_count = layout.slots().layers();
    context.resumable(
        &job.name,
        layout.zeros(),
        context.plan.tiles(),
        |means, placed| {
            for (shuffle, order) in job.orders.iter().enumerate() {
                let sums = shuffler.products(order, (&placed.tile, placed.start), mixed_row_count)?;
                for ((a, b), sum) in job.slots.pairs().zip(sums) {
                    // The shuffler leaves the slots of a layer with itself unspecified.
                    if job.slots.is_scored((a, b)) {
                        means[layout.slot(shuffle, a, b)] += sum / sample_pairs;
                    }
                }
            }
            Ok(())
        },
    )
}

fn means_by_recomputing<'a>(
    sweep: &Sweep<'a>,
    job: &ShuffleJob,
    mut shuffle_layer: impl FnMut(&LayerMatrix<'a>, &Rows) -> Result<LayerMatrix<'a>>,
) -> Result<Vec<f64>> {
    let context = sweep.context;
    let layout = job.layout();
    let [row_layers, column_layers] = job.slots.sides();
    let mut mixed_rows = sweep.rows[row_layers].to_vec();
    for order in job.orders {
        for row in &sweep.rows[column_layers.clone()] {
            mixed_rows.push(shuffle_layer(row, order)?);
        }
    }
    Sweep::new(context, mixed_rows).fold(&job.name, layout.zeros(), |means, stacked| {
        layout.add_tile(context, stacked.stack, stacked.tile.len(), means)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_shuffled_pair_has_a_slot_to_itself() {
        // Three row layers against two column layers, which are rows 3 and 4 of their stack.
        let layout = MixedLayout {
            row_layers: 3,
            first_column_layer: 3,
            column_layers: 2,
            shuffles: 4,
        };
        let mut taken = BTreeSet::new();
        for shuffle in 0..4 {
            for (a, b) in (0..3).flat_map(|a| [(a, 3), (a, 4)]) {
                let slot = layout.slot(shuffle, a, b);
                assert_eq!(layout.slots().pair(slot), (a, b + 2 * shuffle));
                assert!(taken.insert(slot));
            }
        }
    }
}
