//! A group's units on one device, and what is kept from one to the next.

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::backend::{Pending, Spread, Sums};
use repsim_core::{Measure, Result};
use repsim_io::store::{Passing, Spill};

use super::features::Features;
use super::mixed::Mixer;
use super::moments::{Centred, Margins, Moments, by_slot, product_of_norm};
use super::stand_ins::Resampling;
use super::{Centring, Description, SamplePairs, Unit, distances_of, reranked};
use crate::plan::PlacedTile;
use crate::prepare::layer_matrix::LayerMatrix;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Scorable, median, ranks};
use crate::routes::{GroupPreparation, Partial, Resamples, Scorer, Shuffles, Sum, Values};

pub struct StackScorer<'a> {
    group: &'a SamplePairs,
    context: &'a Context<'a>,
    units: Vec<(Unit, f64)>,
    /// For each layer.
    statistics: Vec<f64>,
    /// For each row, if they are ranks.
    spreads: Vec<Spread>,
    /// These three have an entry for each member. The moments are the real ones, once shuffles need them.
    matrices: Vec<Scorable<Description>>,
    sweeps: Vec<Sweep<'a>>,
    moments: Vec<Moments>,
    features: Option<Features<'a>>,
    mixer: Mixer,
}

impl<'a> StackScorer<'a> {
    pub fn new(group: &'a SamplePairs, context: &'a Context<'a>) -> Result<Self> {
        let plan = context.plan;
        let (statistics, spreads, matrices, sweeps, moments, mixer) = Default::default();
        let units = group.typed_units(plan, Some(context.surveys));
        let mut scorer = Self {
            group,
            context,
            units,
            statistics,
            spreads,
            matrices,
            sweeps,
            moments,
            features: None,
            mixer,
        };
        scorer.statistics.resize(plan.shape.layers(), f64::NAN);
        if group.is_ranked() {
            scorer.load_ranks()
        } else {
            scorer.load_grams()
        }?;
        if let Some((Unit::Features(_), _)) = scorer.units.first() {
            scorer.features = Some(Features::new(context, &scorer.matrices[0]));
        }
        Ok(scorer)
    }

    fn spill_files(&self) -> Result<Vec<(usize, Spill)>> {
        let &Context {
            plan, surveys, store, ..
        } = self.context;
        let kinds = (0..plan.shape.layers())
            .filter_map(|layer| Some((layer, self.group.spills(plan, surveys, layer).pop()?)));
        kinds
            .map(|(layer, kind)| Ok((layer, Spill::new(store, &kind, layer)?)))
            .collect()
    }

    fn load_ranks(&mut self) -> Result<()> {
        let context = self.context;
        let plan = self.context.plan;
        let member = &self.group.members[0];
        let norm = self.group.norm;
        let sweep = if self.group.stays_resident(plan, context.budget) {
            let layers = member.matrices(plan, context.surveys, &[]).rows.into_par_iter();
            let rows = layers.flat_map_iter(|(layer, _)| LayerMatrix::for_ranks(context, layer, norm));
            ranks::in_memory(context, rows.collect())
                .map(|(sweep, spreads)| (self.spreads = spreads, sweep).1)?
        } else {
            let files = self.spill_files()?;
            self.spreads = files
                .iter()
                .map(|(_, file)| ranks::read_spread(plan, file))
                .collect::<Result<_>>()?;
            Sweep::new(
                context,
                files
                    .into_iter()
                    .map(|(layer, file)| LayerMatrix::spilled(layer, file))
                    .collect(),
            )
        };
        for (row, &spread) in sweep.rows.iter().zip(&self.spreads) {
            // The spread of a promoted layer is that of its ranks in f64.
            let order = context.surveyed(row.layer).order(norm);
            let is_keyed = order.is_keyed && !order.loses_ranks;
            self.statistics[row.layer] = ranks::relative_range(is_keyed, spread, plan.request.precision);
        }
        (self.matrices, self.sweeps) = (
            vec![member.matrices(plan, context.surveys, &self.statistics)],
            vec![sweep],
        );
        Ok(())
    }

    /// They come first, since a promoted row's tiles depend on its median.
    fn find_promoted_medians(&mut self) -> Result<()> {
        let context = self.context;
        let Some(member) = self.group.prepared() else {
            return Ok(());
        };
        let matrices = member.matrices(context.plan, context.surveys, &[]);
        for (layer, matrix) in matrices.rows.iter().filter(|(_, matrix)| matrix.is_promoted) {
            if let Some(row) = distances_of(context, *layer, self.group.norm, matrix) {
                self.statistics[*layer] = median::of_promoted(context, &self.group.name(), &row)?;
            }
        }
        Ok(())
    }

    fn load_grams(&mut self) -> Result<()> {
        let context = self.context;
        let plan = self.context.plan;
        let group = self.group;
        let distances = Scorable::new(plan, |layer| LayerMatrix::distances(context, layer, group.norm));
        let rows = |matrices: &Scorable<Description>| {
            let row = |(layer, matrix): &(usize, Description)| {
                Some(
                    distances
                        .get(*layer)?
                        .with(&matrix.entries)
                        .promoted_if(context, matrix.is_promoted),
                )
            };
            Vec::from_iter(matrices.rows.iter().filter_map(row))
        };
        let matrices = |medians: &[f64]| {
            Vec::from_iter(
                group
                    .members
                    .iter()
                    .map(|member| member.matrices(plan, context.surveys, medians)),
            )
        };
        let resident = group.stays_resident(plan, context.budget);
        for (layer, file) in if resident { Vec::new() } else { self.spill_files()? } {
            file.read(0, 0, bytemuck::bytes_of_mut(&mut self.statistics[layer]))?;
        }
        if resident {
            self.find_promoted_medians()?;
        }
        self.matrices = matrices(&self.statistics);
        self.sweeps = self
            .matrices
            .iter()
            .map(|own| Sweep::new(context, rows(own)).wide_if(group.has_kernel()))
            .collect();
        if !resident {
            return Ok(());
        }
        Sweep::load_whole(&mut self.sweeps, |sweeps| {
            for (sweep, _) in sweeps
                .iter_mut()
                .zip(&group.members)
                .filter(|(_, member)| member.wants_median())
            {
                let found = median::of_whole(sweep)?;
                for (row, median) in sweep.rows.iter().zip(found).filter(|(row, _)| !row.is_promoted()) {
                    self.statistics[row.layer] = median;
                }
            }
            self.matrices = matrices(&self.statistics);
            sweeps
                .iter_mut()
                .zip(&self.matrices)
                .for_each(|(sweep, own)| sweep.rows = rows(own));
            Ok(())
        })
    }

    /// Queues each member's sums over a tile. For kernels, it adds each sample's share of its margin over n.
    fn tile(
        &mut self,
        placed: &PlacedTile,
        queued: &mut Vec<(usize, Pending)>,
        partial: &mut Partial,
    ) -> Result<()> {
        Sweep::load_all(&mut self.sweeps, placed)?;
        let shape = &self.context.plan.shape;
        let tile = &placed.tile;
        for (member, sweep) in self
            .sweeps
            .iter_mut()
            .enumerate()
            .filter(|(_, sweep)| !sweep.rows.is_empty())
        {
            let at = sweep.load(placed)?;
            let by_mean = self.group.members[member].centres(Centring::Mean);
            let slots = self.matrices[member].slots(shape);
            queued.push((
                member,
                self.context
                    .backend
                    .accumulate_later(at.stack, at.columns(), slots, by_mean)?,
            ));
            let Some(margins) = sweep.margins(placed) else {
                continue;
            };
            for (samples, skip) in [(&tile.rows, 0), (&tile.cols, tile.rows.len())] {
                let rows = margins.chunks_exact(tile.rows.len() + tile.cols.len());
                let shares = rows.flat_map(|row| {
                    row[skip..][..samples.len()]
                        .iter()
                        .map(|sum| sum / shape.samples as f64)
                });
                partial.add(
                    Sum::Margins {
                        member,
                        first: samples.start,
                    },
                    &Vec::from_iter(shares),
                )?;
            }
        }
        Ok(())
    }

    /// Adds the queued tiles' shares of the means over all pairs i < j.
    fn collect(&self, queued: &mut Vec<(usize, Pending)>, partial: &mut Partial) -> Result<()> {
        if queued.is_empty() {
            return Ok(());
        }
        let (members, pending): (Vec<_>, _) = queued.drain(..).unzip();
        for (member, Sums { mut products, totals }) in
            members.into_iter().zip(self.context.backend.collect(pending)?)
        {
            products.extend(totals);
            products
                .iter_mut()
                .for_each(|sum| *sum /= self.context.plan.shape.sample_pairs() as f64);
            partial.add(Sum::Means { member }, &products)?;
        }
        Ok(())
    }

    fn centred(&self, member: usize) -> impl Iterator<Item = Centred<'_>> {
        let measures = self.group.members[member].measures.iter();
        measures.map(move |(_, measure)| {
            Centred::new(
                self.context.plan,
                &**measure,
                &self.matrices[member],
                &self.moments[member],
            )
        })
    }

    /// As [`Mixer::products`] gives them.
    fn shuffled_tiles(&mut self, member: usize, shuffles: &Shuffles) -> Result<super::mixed::Means> {
        let context = self.context;
        let group = self.group;
        let sweep = &mut self.sweeps[member];
        let mut files = Vec::new();
        if group.is_ranked() && sweep.whole().is_none() {
            sweep.release();
        }
        let name = format!("{}-{member}", shuffles.name);
        let slots = self.matrices[member].slots(&context.plan.shape);
        let may_pack = group.may_pack(context.plan, context.budget);
        self.mixer.products(
            sweep,
            slots,
            (member, may_pack),
            (&name, shuffles),
            |row, order| {
                if !group.is_ranked() {
                    return row.shuffled(order);
                }
                // Ranks on disk cannot be gathered in reasonable time, so a shuffled layer is ranked anew.
                let distances = LayerMatrix::for_ranks(context, row.layer, group.norm)
                    .map_err(repsim_core::Error::failure)?;
                let file = files.push_mut(Passing::new(context.store)?);
                ranks::spill(
                    context,
                    vec![distances.shuffled(order)?],
                    std::slice::from_ref(&file.0),
                )?;
                Ok(LayerMatrix::spilled(row.layer, file.0.clone()))
            },
        )
    }
}

impl Scorer for StackScorer<'_> {
    fn unit(&mut self, index: usize) -> Result<Partial> {
        self.units(index..index + 1)
    }

    fn units(&mut self, indices: Range<usize>) -> Result<Partial> {
        let &Context { plan, budget, .. } = self.context;
        let mut queued = Vec::new();
        let mut all = Partial::default();
        let slots = plan.shape.slots(true);
        let most =
            (budget.scratch / 4).min(plan.gpu_memory / 128) as usize / (8 * (slots.count() + slots.layers()));
        for index in indices {
            match self.units[index].0.clone() {
                Unit::Statistics => {
                    all.absorb(Partial::piece(Values::Statistics, 0, self.statistics.clone()))
                }
                Unit::Tile(placed) => self.tile(&placed, &mut queued, &mut all)?,
                Unit::Features(block) => {
                    let pairs = block.clone().map(|slot| slots.pair(slot));
                    let norms = self
                        .features
                        .as_ref()
                        .map(|features| features.norms(pairs))
                        .transpose()?;
                    all.absorb(Partial::piece(
                        Values::Slots,
                        block.start,
                        norms.unwrap_or_default(),
                    ));
                }
            }
            if queued.len() >= most {
                self.collect(&mut queued, &mut all)?;
            }
        }
        self.collect(&mut queued, &mut all).map(|()| all)
    }

    fn resampled(&mut self, wanted: Measure, resamples: &Resamples) -> Result<Vec<f64>> {
        for ((member, sweep), matrices) in self
            .group
            .members
            .iter()
            .zip(&mut self.sweeps)
            .zip(&self.matrices)
        {
            match member
                .measures
                .iter()
                .find(|(name, _)| *name == wanted && !matrices.rows.is_empty())
            {
                Some((_, measure)) if self.group.ranks_anew(self.context.plan, resamples.method) => {
                    return reranked::scores(sweep, &self.spreads, matrices, &**measure, resamples);
                }
                Some((_, measure)) => {
                    let resampling = Resampling {
                        context: self.context,
                        measure: &**measure,
                        statistics: &self.statistics,
                        resamples,
                    };
                    return resampling.scores(sweep, matrices);
                }
                None => {}
            }
        }
        Ok(Vec::new())
    }

    fn null_thresholds(&mut self) -> Result<Vec<Vec<f64>>> {
        let context = self.context;
        let plan = self.context.plan;
        let group = self.group;
        if self.features.is_none()
            && group.fits_whole(plan, context.budget)
            && !group.stays_resident(plan, context.budget)
        {
            Sweep::load_whole(&mut self.sweeps, |_| Ok(()))?;
        }
        let all = context.resumable(
            &format!("{}-real", group.name()),
            Partial::default(),
            0..self.units.len(),
            |all, index| self.unit(index).map(|part| all.absorb(part)),
        )?;
        self.moments = self
            .matrices
            .iter()
            .enumerate()
            .map(|(member, matrices)| Moments::new(plan, matrices, &all, member))
            .collect();
        Ok((0..group.members.len())
            .flat_map(|member| self.centred(member))
            .map(|centred| centred.null_thresholds())
            .collect())
    }

    fn shuffled(&mut self, shuffles: &Shuffles) -> Result<Vec<Vec<f64>>> {
        let plan = self.context.plan;
        let slots = self.context.plan.shape.slots(true);
        let mut scores = Vec::new();
        for member in 0..self.group.members.len() {
            let norms = self
                .features
                .as_ref()
                .map(|features| features.shuffled(shuffles))
                .transpose()?;
            let tiles = norms
                .is_none()
                .then(|| self.shuffled_tiles(member, shuffles))
                .transpose()?;
            let rows = &self.matrices[member].rows;
            let real = &self.moments[member].margins;
            let [_, columns] = self.matrices[member].slots(&plan.shape).sides();
            let moved = |order: &[usize]| {
                real[columns.clone()]
                    .iter()
                    .map(|own| own.shuffled(order))
                    .collect()
            };
            let moved: Vec<Vec<Margins>> = shuffles.orders.iter().map(|order| moved(order)).collect();
            scores.extend(self.centred(member).map(|centred| {
                by_slot(plan, &centred.places, moved.len(), |k, a, b| {
                    let margins = &moved[k][b - columns.start];
                    let [(x, left), (y, right)] = [&rows[a], &rows[b]];
                    let by_norm = |norms: &Vec<f64>| {
                        product_of_norm(
                            norms[k * slots.count() + slots.slot(*x, *y)],
                            [left, right],
                            [&real[a], margins],
                        )
                    };
                    let product = tiles
                        .as_ref()
                        .map(|tiles| tiles(k, a, b))
                        .or(norms.as_ref().map(by_norm));
                    centred.score(a, b, product.unwrap_or(f64::NAN), margins)
                })
            }));
        }
        Ok(scores)
    }
}
