//! Ranks of whole RDMs, in memory or in spill files.
//!
//! A spill file has one block of ranks per tile, then one block with the RDM's [`Spread`].

use repsim_core::backend::{Spread, centred_rank, keys};
use repsim_core::{Precision, Result};
use repsim_io::store::{Passing, Spill, Writer};

pub use super::disk_rank::BUFFER_BYTES;
use super::layer_matrix::LayerMatrix;
use super::promotion::noise;
use super::sweep::{self, Sweep};
use super::{Context, disk_rank};
use crate::plan::Plan;

/// Ranking an entry takes about as long as so many flops of a product.
pub const FLOPS_PER_ENTRY: f64 = 300.0;

/// The [relative range](relative_range) that rounding alone could give.
pub fn least_range(precision: Precision, features: usize) -> f64 {
    8.0 * noise(precision, features)
}

/// The range of some squared distances over the largest, from their spread or that of their keys.
pub fn relative_range(is_keyed: bool, spread: Spread, precision: Precision) -> f64 {
    let squared = |value: f64| match precision {
        _ if !is_keyed => value,
        Precision::F64 => keys::squared_f64(value),
        _ => keys::squared_f32(value as f32),
    };
    let highest = squared(spread.highest);
    (highest - squared(spread.lowest)) / highest.max(f64::MIN_POSITIVE)
}

/// A promoted row is ranked in f64 first. Its ranks then stand for its distances, since any precision keeps their order.
fn pre_ranked_if_promoted<'a>(context: &Context, row: LayerMatrix<'a>) -> Result<LayerMatrix<'a>> {
    if !row.is_promoted() || context.plan.request.precision == Precision::F64 {
        return Ok(row);
    }
    let file = Passing::new(context.store)?;
    let spread = context.in_f64(|context| {
        spill(context, vec![row.clone()], std::slice::from_ref(&file.0))?;
        read_spread(context.plan, &file.0)
    })?;
    let rank_of_zero = centred_rank(0, spread.zeros, context.plan.shape.sample_pairs() as u64);
    let is_constant =
        relative_range(row.is_keyed(), spread, Precision::F64) <= least_range(Precision::F64, 0);
    let gain = if is_constant { 0.0 } else { 1.0 };
    Ok(LayerMatrix::of_ranks(row.layer, file, rank_of_zero, gain))
}

fn all_pre_ranked<'a>(context: &Context, rows: Vec<LayerMatrix<'a>>) -> Result<Vec<LayerMatrix<'a>>> {
    rows.into_iter()
        .map(|row| pre_ranked_if_promoted(context, row))
        .collect()
}

/// A sweep that holds all the ranks of rows of distances.
pub fn in_memory<'a>(
    context: &'a Context<'a>,
    rows: Vec<LayerMatrix<'a>>,
) -> Result<(Sweep<'a>, Vec<Spread>)> {
    let mut sweep = Sweep::new(context, all_pre_ranked(context, rows)?);
    let pairs = context.plan.shape.sample_pairs();
    Sweep::load_whole(std::slice::from_mut(&mut sweep), |_| Ok(()))?;
    let spreads = sweep
        .whole()
        .map(|stack| context.backend.order().rank(stack, pairs, 0, pairs as u64))
        .transpose()?;
    Ok((sweep, spreads.unwrap_or_default()))
}

/// How many rows [`spill`] takes at once.
pub fn at_once(context: &Context) -> usize {
    let pairs = context.plan.shape.sample_pairs();
    let sweep::ValueLimits {
        stacked: held,
        sorted,
    } = sweep::value_limits(context.plan, context.budget);
    let most = (2 * rayon::current_num_threads()).next_multiple_of(context.plan.layers_per_gpu_batch());
    if pairs <= sorted {
        (held / (pairs + 32)).clamp(1, most)
    } else {
        1
    }
}

/// Writes each row's ranks to its file.
pub fn spill<'a>(context: &'a Context<'a>, rows: Vec<LayerMatrix<'a>>, spills: &[Spill]) -> Result<()> {
    let plan = context.plan;
    let sorted = sweep::value_limits(context.plan, context.budget).sorted;
    let layers = Vec::from_iter(rows.iter().map(|row| row.layer));
    let finish = |mut writer: Writer, spread: Spread| {
        writer.write(bytemuck::bytes_of(&[
            spread.lowest,
            spread.highest,
            spread.zeros as f64,
        ]))?;
        writer.finish(|| {
            layers
                .iter()
                .try_for_each(|&layer| (context.guard)(layer..layer + 1))
        })
    };
    if plan.shape.sample_pairs() > sorted {
        return rows.into_iter().zip(spills).try_for_each(|(row, spill)| {
            let mut writer = spill.writer()?;
            let spread = disk_rank::rank(
                Sweep::new(context, vec![pre_ranked_if_promoted(context, row)?]),
                sorted,
                &mut writer,
            )?;
            finish(writer, spread)
        });
    }
    let (mut sweep, spreads) = in_memory(context, rows)?;
    for (row, (spill, spread)) in spills.iter().zip(spreads).enumerate() {
        let mut writer = spill.writer()?;
        for placed in plan.tiles() {
            let at = sweep.load(&placed)?;
            context
                .backend
                .download(at.stack, row, at.columns(), &mut |bytes| writer.write(bytes))?;
            writer.end_block()?;
        }
        finish(writer, spread)?;
    }
    Ok(())
}

pub fn read_spread(plan: &Plan, spill: &Spill) -> Result<Spread> {
    let mut values = [0f64; 3];
    let before = plan.shape.sample_pairs() * plan.wide_bytes();
    spill.read(plan.tiles().count(), before, bytemuck::bytes_of_mut(&mut values))?;
    Ok(Spread {
        lowest: values[0],
        highest: values[1],
        zeros: values[2] as u64,
    })
}
