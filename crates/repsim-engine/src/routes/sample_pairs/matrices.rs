//! Sets up each layer's matrix on a device.
//!
//! Ranks and median distances take all of a layer's distances to find. The prepare stage usually finds them, and writes
//! them to a spill file for each layer. A *resident* group has no such files: it finds them here, with all its tiles
//! in memory.

use rayon::prelude::*;
use repsim_core::backend::Spread;
use repsim_core::{Error, Result};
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
    /// For each layer, its median squared distance, or for ranks (max − min)/max of its squared distances. It is NaN
    /// if the group needs neither.
    pub statistics: Vec<f64>,
    /// For each row of the stack, the least and greatest of the values that were ranked, and how many were 0. Empty
    /// unless the matrices are ranks.
    pub spreads: Vec<Spread>,
    /// For each family, how each layer's entries are computed.
    pub descriptions: Vec<Scorable<Description>>,
    /// For each family, the sweep that fills its stack.
    pub sweeps: Vec<Sweep<'a>>,
}

impl<'a> Matrices<'a> {
    pub fn load(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        if group.is_ranked() {
            Self::load_ranks(group, context)
        } else if group.stays_resident(context.plan, context.budget) {
            Self::load_unranked_resident(group, context)
        } else {
            Self::load_unranked(group, context)
        }
    }

    fn load_ranks(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let plan = context.plan;
        let (sweep, spreads) = if group.stays_resident(plan, context.budget) {
            rank_in_memory(group, context)?
        } else {
            open_spilled_ranks(group, context)?
        };

        let mut ranges = vec![f64::NAN; plan.shape.layers()];
        for (row, &spread) in sweep.rows.iter().zip(&spreads) {
            // Some layers' cosine distances are ranked by their *keys*, which are other numbers in the same order: see
            // `repsim_core::backend::keys`. But a promoted layer is first ranked in f64, and those ranks then replace
            // its keys.
            let order = context.surveyed(row.layer).order(group.norm);
            let is_promoted = order.loses_ranks;
            let is_spread_of_keys = order.is_keyed && !is_promoted;
            ranges[row.layer] = ranks::relative_range(is_spread_of_keys, spread, plan.request.precision);
        }
        Ok(Self {
            descriptions: describe_families(group, context, &ranges),
            statistics: ranges,
            spreads,
            sweeps: vec![sweep],
        })
    }

    /// Gram matrices, distances and kernels. No tile is computed until a unit needs it.
    fn load_unranked(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let layers = UnrankedLayers::new(group, context);
        let medians = spilled_medians(group, context)?;
        let descriptions = describe_families(group, context, &medians);
        Ok(Self {
            sweeps: layers.sweeps(&descriptions),
            statistics: medians,
            spreads: Vec::new(),
            descriptions,
        })
    }

    /// Like [`Self::load_unranked`], but it computes all tiles now, and takes the medians from them.
    ///
    /// A kernel's stack is first filled with squared distances. The kernel is applied afterwards, so its description
    /// can stay provisional until those distances have given the median.
    fn load_unranked_resident(group: &SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let layers = UnrankedLayers::new(group, context);
        let mut medians = promoted_medians(group, context)?;
        let provisional_descriptions = describe_families(group, context, &medians);
        let mut sweeps = layers.sweeps(&provisional_descriptions);
        drop(provisional_descriptions);

        let mut descriptions = Vec::new();
        let before_kernels = |filled_sweeps: &mut [Sweep<'a>]| {
            find_unpromoted_medians(group, filled_sweeps, &mut medians)?;
            descriptions = describe_families(group, context, &medians);
            layers.replace_rows(filled_sweeps, &descriptions);
            Ok(())
        };
        Sweep::hold_all_tiles_together(&mut sweeps, before_kernels)?;
        Ok(Self {
            statistics: medians,
            spreads: Vec::new(),
            descriptions,
            sweeps,
        })
    }
}

/// Turns the descriptions of Gram matrices, distances and kernels into the rows of sweeps.
struct UnrankedLayers<'a> {
    context: &'a Context<'a>,
    has_kernel: bool,
    /// Each layer's squared distances. Every family's matrix is a copy with other entries, from the same product.
    distances: Scorable<LayerMatrix<'a>>,
}

impl<'a> UnrankedLayers<'a> {
    fn new(group: &SamplePairs, context: &'a Context<'a>) -> Self {
        let distances_of = |layer| LayerMatrix::distances(context, layer, group.norm);
        Self {
            context,
            has_kernel: group.has_kernel(),
            distances: Scorable::new(context.plan, distances_of),
        }
    }

    /// The rows of one family's stack.
    fn rows(&self, descriptions: &Scorable<Description>) -> Vec<LayerMatrix<'a>> {
        let row_of = |(layer, description): (usize, &Description)| {
            let row = self.distances.get(layer)?.with_entries(&description.entries);
            Some(row.promoted_if(self.context, description.is_promoted))
        };
        descriptions.iter().filter_map(row_of).collect()
    }

    /// A sweep for each family. A kernel needs a stack of wide values, and sweeps that are loaded together must agree
    /// on that, so one kernel makes them all wide.
    fn sweeps(&self, by_family: &[Scorable<Description>]) -> Vec<Sweep<'a>> {
        by_family
            .iter()
            .map(|descriptions| Sweep::new(self.context, self.rows(descriptions)).wide_if(self.has_kernel))
            .collect()
    }

    /// Gives each family's sweep the rows of new descriptions. Its stack stays as it is.
    fn replace_rows(&self, sweeps: &mut [Sweep<'a>], by_family: &[Scorable<Description>]) {
        for (sweep, descriptions) in sweeps.iter_mut().zip(by_family) {
            sweep.rows = self.rows(descriptions);
        }
    }
}

/// A sweep that holds all ranks of each layer that can be scored, and the spread of each of its rows.
fn rank_in_memory<'a>(group: &SamplePairs, context: &'a Context<'a>) -> Result<(Sweep<'a>, Vec<Spread>)> {
    // A group of ranks has only one family.
    let provisional = group.families[0].describe_provisionally(context.plan, context.surveys);
    let scorable_layers = provisional.layer_of_row;
    let distances = scorable_layers
        .into_par_iter()
        .map(|layer| LayerMatrix::for_ranks(context, layer, group.norm).map_err(Error::failure))
        .collect::<Result<_>>()?;
    ranks::in_memory(context, distances)
}

/// A sweep that reads its tiles from the spill files of ranks, and the spread of each of its rows.
fn open_spilled_ranks<'a>(group: &SamplePairs, context: &'a Context<'a>) -> Result<(Sweep<'a>, Vec<Spread>)> {
    let mut rows = Vec::new();
    let mut spreads = Vec::new();
    for (layer, file) in spill_files(group, context)? {
        spreads.push(ranks::read_spread(context.plan, &file)?);
        rows.push(LayerMatrix::spilled(layer, file));
    }
    Ok((Sweep::new(context, rows), spreads))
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
        if group.has_spill_file(context.surveyed(layer)) {
            files.push((layer, Spill::new(context.store, &group.name(), layer)));
        }
    }
    Ok(files)
}

/// Each layer's median squared distance, or NaN if it has no spill file. So all are NaN in a group that needs no
/// medians, such as that of linear CKA.
fn spilled_medians(group: &SamplePairs, context: &Context) -> Result<Vec<f64>> {
    let mut medians = vec![f64::NAN; context.plan.shape.layers()];
    for (layer, file) in spill_files(group, context)? {
        file.read_first_block(bytemuck::bytes_of_mut(&mut medians[layer]))?;
    }
    Ok(medians)
}

/// The medians of the promoted layers, and NaN for the others. The host scales a promoted layer's squared distances by
/// its kernel's bandwidth before it rounds them, so that layer's median must be known before its tiles are loaded.
fn promoted_medians(group: &SamplePairs, context: &Context) -> Result<Vec<f64>> {
    let mut medians = vec![f64::NAN; context.plan.shape.layers()];
    let Some(family) = group.family_with_statistic() else {
        return Ok(medians);
    };
    let provisional = family.describe_provisionally(context.plan, context.surveys);
    for (layer, description) in provisional.iter() {
        if description.is_promoted
            && let Some(distances) = squared_distances(context, layer, group.norm, description)
        {
            medians[layer] = median::of_promoted(context, &group.name(), &distances)?;
        }
    }
    Ok(medians)
}

/// Fills in the medians of the layers that are not promoted, from sweeps that hold all their squared distances.
fn find_unpromoted_medians(group: &SamplePairs, sweeps: &mut [Sweep], medians: &mut [f64]) -> Result<()> {
    for (sweep, family) in sweeps.iter_mut().zip(&group.families) {
        if !family.needs_median() {
            continue;
        }
        let medians_by_row = median::of_held_tiles(sweep)?;
        for (row, median) in sweep.rows.iter().zip(medians_by_row) {
            if !row.is_promoted() {
                medians[row.layer] = median;
            }
        }
    }
    Ok(())
}
