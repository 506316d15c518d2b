//! Ranks of whole RDMs, in memory or in spill files.
//!
//! A spill file has one block of ranks per tile, then one block with the RDM's [`Spread`]: its lowest and highest
//! values, and its number of zeros. A *row* here is a row of a stack, and so one layer's RDM.

use repsim_core::backend::{Spread, centred_rank, keys};
use repsim_core::{Precision, Result};
use repsim_io::store::{Spill, SpillWriter, TemporarySpill};

pub use super::disk_rank::BUFFER_BYTES;
use super::layer_matrix::LayerMatrix;
use super::promotion::relative_error;
use super::sweep::{self, Sweep};
use super::{Context, disk_rank};
use crate::plan::{Plan, ROW_PADDING};

/// Ranking an entry takes about as long as this many flops of a product.
pub const FLOPS_PER_ENTRY: f64 = 300.0;

/// The [relative range](relative_range) that rounding alone could give.
pub fn least_range(precision: Precision, features: usize) -> f64 {
    8.0 * relative_error(precision, features)
}

/// (highest − lowest) / highest for some squared distances. If `is_keyed`, `spread` is that of their keys.
pub fn relative_range(is_keyed: bool, spread: Spread, precision: Precision) -> f64 {
    let squared = |value: f64| {
        if !is_keyed {
            value
        } else if precision == Precision::F64 {
            keys::squared_f64(value)
        } else {
            keys::squared_f32(value as f32)
        }
    };
    let highest = squared(spread.highest);
    (highest - squared(spread.lowest)) / highest.max(f64::MIN_POSITIVE)
}

/// If a row is [promoted](super::promotion), this ranks it in f64, and returns a row whose entries are those ranks.
/// They keep their order at any precision, so they can be ranked again like the other rows' distances.
fn pre_ranked_if_promoted<'a>(context: &Context, row: LayerMatrix<'a>) -> Result<LayerMatrix<'a>> {
    if !row.is_promoted() || context.plan.request.precision == Precision::F64 {
        return Ok(row);
    }
    let file = TemporarySpill::new(context.store);
    let TemporarySpill(ranks) = &file;
    let spread = context.in_f64(|context| {
        spill(context, vec![row.clone()], std::slice::from_ref(ranks))?;
        read_spread(context.plan, ranks)
    })?;

    // The new entries are (rank − rank_of_zero) · gain, so a distance of 0 stays 0.
    let rank_of_zero = centred_rank(0, spread.zeros, context.plan.shape.sample_pairs() as u64);
    let range = relative_range(row.is_keyed(), spread, Precision::F64);
    // At f64, the noise does not depend on the number of features.
    let features = 0;
    let is_constant = range <= least_range(Precision::F64, features);
    // Ranks would hide that the distances differ by rounding alone. A gain of 0 makes such an RDM constant again.
    let gain = if is_constant { 0.0 } else { 1.0 };
    Ok(LayerMatrix::of_ranks(row.layer, file, rank_of_zero, gain))
}

/// Ranks some rows of distances. Returns a sweep that holds all the ranks, and each row's spread.
pub fn in_memory<'a>(
    context: &'a Context<'a>,
    rows: Vec<LayerMatrix<'a>>,
) -> Result<(Sweep<'a>, Vec<Spread>)> {
    let rows = rows.into_iter().map(|row| pre_ranked_if_promoted(context, row));
    let mut sweep = Sweep::new(context, rows.collect::<Result<_>>()?);
    sweep.hold_all_tiles()?;

    let pairs = context.plan.shape.sample_pairs();
    // Each row is a whole RDM.
    let lesser_values_elsewhere = 0;
    let spreads = match sweep.full_stack() {
        Some(stack) => context
            .backend
            .order()
            .rank(stack, pairs, lesser_values_elsewhere, pairs as u64)?,
        None => Vec::new(),
    };
    Ok((sweep, spreads))
}

/// How many rows [`spill`] takes at once.
pub fn rows_at_once(context: &Context) -> usize {
    let pairs = context.plan.shape.sample_pairs();
    let limits = sweep::value_limits(context.plan, context.budget);
    let is_ranked_on_disk = pairs > limits.sorted;
    if is_ranked_on_disk {
        return 1;
    }
    let fitting = limits.stacked / (pairs + ROW_PADDING);
    let most = (2 * rayon::current_num_threads()).next_multiple_of(context.plan.layers_per_gpu_batch());
    fitting.clamp(1, most)
}

/// Writes each row's ranks to its file. An RDM that is too large for one sort is ranked on disk.
pub fn spill<'a>(context: &'a Context<'a>, rows: Vec<LayerMatrix<'a>>, spills: &[Spill]) -> Result<()> {
    let plan = context.plan;
    let layers: Vec<usize> = rows.iter().map(|row| row.layer).collect();
    let sort_limit = sweep::value_limits(plan, context.budget).sorted;
    if plan.shape.sample_pairs() > sort_limit {
        for (row, spill) in rows.into_iter().zip(spills) {
            let mut writer = spill.writer()?;
            let sweep = Sweep::new(context, vec![pre_ranked_if_promoted(context, row)?]);
            let spread = disk_rank::rank(sweep, sort_limit, &mut writer)?;
            finish_with_spread(context, &layers, writer, spread)?;
        }
        return Ok(());
    }

    let (mut sweep, spreads) = in_memory(context, rows)?;
    for (row, (spill, spread)) in spills.iter().zip(spreads).enumerate() {
        let mut writer = spill.writer()?;
        for placed in plan.tiles() {
            let stacked = sweep.load(&placed)?;
            context
                .backend
                .download(stacked.stack, row, stacked.columns(), &mut |bytes| {
                    writer.write(bytes)
                })?;
            writer.end_block()?;
        }
        finish_with_spread(context, &layers, writer, spread)?;
    }
    Ok(())
}

/// Writes a file's last block, and keeps the file if the inputs of `layers` have not changed.
fn finish_with_spread(
    context: &Context,
    layers: &[usize],
    mut writer: SpillWriter,
    spread: Spread,
) -> Result<()> {
    let values = [spread.lowest, spread.highest, spread.zeros as f64];
    writer.write(bytemuck::bytes_of(&values))?;
    writer.finish(|| {
        for &layer in layers {
            context.check_layer_input(layer)?;
        }
        Ok(())
    })
}

/// The RDM's spread, from the last block of its file of ranks.
pub fn read_spread(plan: &Plan, spill: &Spill) -> Result<Spread> {
    let mut values = [0f64; 3];
    let last_block = plan.tiles().count();
    let bytes_before = plan.shape.sample_pairs() * plan.wide_bytes();
    spill.read(last_block, bytes_before, bytemuck::bytes_of_mut(&mut values))?;
    let [lowest, highest, zeros] = values;
    Ok(Spread {
        lowest,
        highest,
        zeros: zeros as u64,
    })
}
