//! Sets up each layer's matrix on a device, from its spill file or by keeping all its tiles in memory.

use rayon::prelude::*;
use repsim_core::Result;
use repsim_core::backend::Spread;
use repsim_io::store::Spill;

use super::group::SamplePairs;
use super::measure::Description;
use super::preparation::squared_distances;
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, median, ranks};
use crate::routes::GroupPreparation;
use crate::routes::scorable::Scorable;

/// A group's matrices, ready to be swept.
pub struct Matrices<'a> {
    /// For each layer, its median squared distance or the range of its distances, or NaN if the group needs neither.
    pub statistics: Vec<f64>,
    /// The spread of the distances in each row of the stack. Empty unless the matrices are ranks.
    pub spreads: Vec<Spread>,
    /// For each family.
    pub descriptions: Vec<Scorable<Description>>,
    /// For each family.
    pub sweeps: Vec<Sweep<'a>>,
}

impl<'a> Matrices<'a> {
    pub fn load(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        if group.is_ranked() {
            Self::load_ranks(group, context)
        } else {
            Self::load_grams(group, context)
        }
    }

    fn load_ranks(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let plan = context.plan;
        let (sweep, spreads) = if group.stays_resident(plan, context.budget) {
            let outlines = group.families[0].outlines(plan, context.surveys);
            let distances = outlines
                .layer_of_row
                .into_par_iter()
                .flat_map_iter(|layer| LayerMatrix::for_ranks(context, layer, group.norm));
            ranks::in_memory(context, distances.collect())?
        } else {
            let mut rows = Vec::new();
            let mut spreads = Vec::new();
            for (layer, file) in spill_files(group, context)? {
                spreads.push(ranks::read_spread(plan, &file)?);
                rows.push(LayerMatrix::spilled(layer, file));
            }
            (Sweep::new(context, rows), spreads)
        };

        let mut ranges = vec![f64::NAN; plan.shape.layers()];
        for (row, &spread) in sweep.rows.iter().zip(&spreads) {
            // Cosine distances may be ranked by their keys: see `repsim_core::backend::keys`. But the spread of a
            // promoted layer is that of its ranks in f64.
            let order = context.surveyed(row.layer).order(group.norm);
            let is_keyed = order.is_keyed && !order.loses_ranks;
            ranges[row.layer] = ranks::relative_range(is_keyed, spread, plan.request.precision);
        }
        Ok(Self {
            descriptions: describe_families(group, context, &ranges),
            statistics: ranges,
            spreads,
            sweeps: vec![sweep],
        })
    }

    fn load_grams(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let plan = context.plan;
        let distances = Scorable::new(plan, |layer| LayerMatrix::distances(context, layer, group.norm));
        let rows_of = |descriptions: &Scorable<Description>| -> Vec<LayerMatrix<'a>> {
            let row_of = |(layer, matrix): (usize, &Description)| {
                let row = distances.get(layer)?.with_entries(&matrix.entries);
                Some(row.promoted_if(context, matrix.is_promoted))
            };
            descriptions.iter().filter_map(row_of).collect()
        };

        // A resident group keeps all its tiles in memory, and has no spill files.
        let is_resident = group.stays_resident(plan, context.budget);
        let mut medians = if is_resident {
            promoted_medians(group, context)?
        } else {
            spilled_medians(group, context)?
        };
        let mut descriptions = describe_families(group, context, &medians);
        let mut sweeps: Vec<Sweep> = descriptions
            .iter()
            .map(|family| Sweep::new(context, rows_of(family)).wide_if(group.has_kernel()))
            .collect();
        if is_resident {
            // The other medians are found while the stacks hold squared distances, before those become kernels.
            Sweep::load_all_tiles(&mut sweeps, |sweeps| {
                find_resident_medians(group, sweeps, &mut medians)?;
                descriptions = describe_families(group, context, &medians);
                for (sweep, family) in sweeps.iter_mut().zip(&descriptions) {
                    sweep.rows = rows_of(family);
                }
                Ok(())
            })?;
        }
        Ok(Self {
            statistics: medians,
            spreads: Vec::new(),
            descriptions,
            sweeps,
        })
    }
}

fn describe_families(
    group: &SamplePairs,
    context: &Context,
    statistics: &[f64],
) -> Vec<Scorable<Description>> {
    group
        .families
        .iter()
        .map(|family| family.describe(context.plan, context.surveys, statistics))
        .collect()
}

/// Each layer that has a spill file, with that file.
fn spill_files(group: &SamplePairs, context: &Context) -> Result<Vec<(usize, Spill)>> {
    let mut files = Vec::new();
    for layer in 0..context.plan.shape.layers() {
        if let Some(kind) = group.spills(context.plan, context.surveys, layer).pop() {
            files.push((layer, Spill::new(context.store, &kind, layer)?));
        }
    }
    Ok(files)
}

fn spilled_medians(group: &SamplePairs, context: &Context) -> Result<Vec<f64>> {
    let mut medians = vec![f64::NAN; context.plan.shape.layers()];
    for (layer, file) in spill_files(group, context)? {
        file.read_first_block(bytemuck::bytes_of_mut(&mut medians[layer]))?;
    }
    Ok(medians)
}

/// The medians of the promoted layers, and NaN for the others. A promoted layer's tiles depend on its median, so the
/// median must be known before the tiles are loaded.
fn promoted_medians(group: &SamplePairs, context: &Context) -> Result<Vec<f64>> {
    let mut medians = vec![f64::NAN; context.plan.shape.layers()];
    let Some(family) = group.prepared_family() else {
        return Ok(medians);
    };
    for (layer, matrix) in family.outlines(context.plan, context.surveys).iter() {
        if matrix.is_promoted
            && let Some(distances) = squared_distances(context, layer, group.norm, matrix)
        {
            medians[layer] = median::of_promoted(context, &group.name(), &distances)?;
        }
    }
    Ok(medians)
}

/// Fills in the medians of the layers that are not promoted, from sweeps that hold all their squared distances.
fn find_resident_medians(group: &SamplePairs, sweeps: &mut [Sweep], medians: &mut [f64]) -> Result<()> {
    for (sweep, family) in sweeps.iter_mut().zip(&group.families) {
        if !family.needs_median() {
            continue;
        }
        let medians_by_row = median::of_whole(sweep)?;
        for (row, median) in sweep.rows.iter().zip(medians_by_row) {
            if !row.is_promoted() {
                medians[row.layer] = median;
            }
        }
    }
    Ok(())
}
