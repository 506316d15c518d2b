//! A finished run that grows by further layers and measures. Its scores are copied, and keep their bits.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use ndarray::{Array2, s};
use repsim_core::{Design, Error, Measure, Result};
use repsim_io::Dataset;

use super::frozen::FrozenPlan;
use super::inputs::first_changed;
use super::parts::{Layout, depends_on_models};
use super::tables::{Results, Table, blocks};
use super::upgrade::{self, doubt_without_hashes, is_alike};
use crate::plan::PriorRun;

/// The options that may differ, since they only choose the work, or where it is done.
const FREE: [&str; 4] = ["measures", "layers", "device", "tile"];
/// Those that may differ if the old layers are still read as they were, which their hashes show.
const FOR_SOME_LAYERS: [&str; 4] = ["pool_for", "channels_last", "axes", "skip_bad"];
/// Those that a run may gain if it had none of them, and none of its figures depends on them.
const DESIGN: [&str; 4] = ["groups", "test", "time_series", "independent"];

/// Whether a run declared nothing about its samples, and had no need to.
fn is_without_design(run: &FrozenPlan) -> bool {
    let request = &run.plan.request;
    run.plan.shape.design == Design::default()
        && request.bootstrap.is_none()
        && request.permutations.is_none()
        && !request
            .measures
            .iter()
            .any(|measure| measure.about().options.contains(&"folds"))
}

impl Results {
    /// What this run holds of the larger one `asked`, or why that one does not extend it.
    pub(crate) fn part_of(&self, asked: &FrozenPlan, zoo: &Dataset) -> Result<Result<PriorRun, String>> {
        let old = &self.record.frozen;
        let hashes = self.record.hashes();
        // So may the options of the new measures alone, unless the old ones' shuffles depend on them.
        let owned = |run: &FrozenPlan| {
            Vec::from_iter(
                run.plan
                    .request
                    .measures
                    .iter()
                    .flat_map(|own| own.about().options)
                    .copied(),
            )
        };
        let regroups = old.plan.request.permutations.is_some()
            && asked.plan.request.folds.by_groups() != old.plan.request.folds.by_groups();
        let of_new = owned(asked)
            .into_iter()
            .filter(|&name| !(owned(old).contains(&name) || regroups && name == "folds"));
        let harmless = Vec::from_iter(
            FREE.into_iter()
                .chain(of_new)
                .chain(DESIGN.into_iter().filter(|_| is_without_design(old))),
        );
        let free = [
            &harmless[..],
            if hashes.is_some() { &FOR_SOME_LAYERS } else { &[] },
        ]
        .concat();
        let reasons = self
            .record
            .undefined
            .values()
            .flatten()
            .map(|&(_, reason)| reason);
        let outdated = upgrade::outdated(old.first_format, &old.plan.request)
            .or_else(|| upgrade::short_of_digits(old.first_format, &old.notices, reasons));
        if let Some(how) = outdated.or_else(|| old.other_option(asked, &free)) {
            return Ok(Err(how));
        } else if let Some(lost) = self
            .record
            .measures()
            .iter()
            .find(|own| !asked.plan.request.measures.contains(own))
        {
            return Ok(Err(format!("it has {lost}, which ⟦measures⟧ must name too")));
        } else if (old.plan.shape.against == 0) != (asked.plan.shape.against == 0) {
            return Ok(Err("only one of the two has ⟦against⟧".into()));
        } else if old.plan.shape.samples != zoo.entries[0].layer.samples() {
            return Ok(Err(format!(
                "it has {} samples, and these inputs {}",
                old.plan.shape.samples, asked.plan.shape.samples
            )));
        }
        let mut places = vec![None; asked.layers.len()];
        let mut doubted = Vec::new();
        let is_read_alike = upgrade::reads_alike(old.first_format)
            && !zoo.is_reordered
            && old.other_option(asked, &harmless).is_none();
        for (place, found) in find_layers(old, asked).into_iter().enumerate() {
            let Some(layer) = found else {
                return Ok(Err(format!(
                    "{} is no longer among the inputs",
                    old.layers[place]
                )));
            };
            places[layer] = Some(place);
            let is_renamed = old.layers[place] != asked.layers[layer];
            match hashes.as_ref().and_then(|hashes| hashes.get(&place)) {
                _ if old.plan.shape.features[place] != asked.plan.shape.features[layer] => {
                    return Ok(Err(format!("{} has changed its width", old.layers[place])));
                }
                Some(_) if is_read_alike && !is_renamed && old.has_files_of(asked, zoo, layer) => {}
                Some(&hash) => doubted.push((layer, hash)),
                None => {
                    if let Some(why) =
                        doubt_without_hashes(&old.fingerprints, &asked.fingerprints, zoo, layer)
                    {
                        return Ok(Err(why));
                    }
                }
            }
        }
        let has_replicates = old.plan.request.bootstrap.is_some() || old.plan.request.permutations.is_some();
        let has_figures_of_models = if has_replicates {
            old.keeps_replicates()
        } else {
            old.by_models
        };
        let old_depths = old.depths();
        let depths = asked.depths();
        let mut whole = Vec::new();
        for model in &asked.plan.shape.models {
            let homes = Vec::from_iter(
                places[model.clone()]
                    .iter()
                    .map(|place| Some(old.plan.shape.model_of((*place)?))),
            );
            let is_the_same = |home: usize| {
                old.plan.shape.models[home].len() == model.len() && homes.iter().all(|&own| own == Some(home))
            };
            let has_its_depth =
                |layer: usize| places[layer].is_some_and(|place| old_depths[place] == depths[layer]);
            let is_unchanged = homes[0].is_some_and(is_the_same) && model.clone().all(has_its_depth);
            whole.resize(model.end, has_figures_of_models && is_unchanged);
        }
        let order = if zoo.is_reordered {
            ", or its rows now follow the ids of a new first input"
        } else {
            ""
        };
        Ok(match first_changed(zoo, doubted)? {
            Some(input) => Err(format!("{input} has changed, or is read in another way{order}")),
            None => Ok(PriorRun {
                run: self.hash.clone(),
                measures: self.record.measures().to_vec(),
                places,
                has_whole_model: whole,
            }),
        })
    }

    /// Fills in what the plan left to `old`, and so becomes a run like any other.
    pub(crate) fn complete_from(mut self, old: &Self) -> Result<Self> {
        let Some(known) = self.record.frozen.plan.prior_run.clone() else {
            return Ok(self);
        };
        let mut layers = vec![0; old.record.frozen.layers.len()];
        for (layer, place) in known
            .places
            .iter()
            .enumerate()
            .filter_map(|(layer, place)| Some((layer, (*place)?)))
        {
            if old.record.hashes().is_none()
                && !is_alike(&old.record.health[place], &self.record.health[layer])
            {
                return Err(Error::input(format!(
                    "{} is not read as it was by the release that made the folder, so its old scores cannot be kept; score \
                     all anew with another ⟦out⟧",
                    self.record.frozen.layers[layer]
                )));
            }
            layers[place] = layer;
        }
        for &array in old.tables.keys() {
            let table = self.with_old(old, array, &layers)?;
            self.tables.insert(array, table);
        }
        let record = &mut self.record;
        let shape = &record.frozen.plan.shape;
        let [_, old_targets] = old.record.frozen.plan.shape.sides();
        for (measure, ceilings) in &old.record.noise_ceilings {
            for (subjects, &ends) in old_targets
                .iter()
                .zip(ceilings)
                .filter(|(own, _)| known.has_whole_model[layers[own.start]])
            {
                let target = shape.model_of(layers[subjects.start]) - shape.sides()[0].len();
                record
                    .noise_ceilings
                    .get_mut(measure)
                    .into_iter()
                    .for_each(|all| all[target] = ends);
            }
        }
        for (measure, reasons) in &old.record.undefined {
            let all = record.undefined.entry(measure.clone()).or_default();
            all.retain(|&(layer, _)| known.places[layer].is_none());
            all.extend(
                reasons
                    .iter()
                    .filter_map(|&(place, reason)| Some((*layers.get(place)?, reason))),
            );
            all.sort_by_key(|&(layer, _)| layer);
        }
        for (measure, places) in &old.record.doubted {
            let all = record.doubted.entry(measure.clone()).or_default();
            *all = BTreeSet::from_iter(
                all.iter()
                    .copied()
                    .chain(places.iter().map(|&place| layers[place])),
            )
            .into_iter()
            .collect();
        }
        record.intervals.extend(old.record.intervals.clone());
        record
            .missing_intervals
            .extend(old.record.missing_intervals.clone());
        record
            .promoted
            .extend(old.record.promoted.iter().map(|&place| layers[place]));
        record.frozen.plan.prior_run = None;
        Ok(self)
    }

    /// One of its arrays, with all that still holds of the old one. `layers` has each old layer's new place.
    fn with_old(
        &mut self,
        old: &Self,
        (measure, part): (Measure, Option<&'static str>),
        layers: &[usize],
    ) -> Result<Table> {
        let plan = &self.record.frozen.plan;
        let own = self.tables.remove(&(measure, part));
        let [before, now] =
            [&old.record.frozen, &self.record.frozen].map(|run| Layout::of(run, measure, part));
        let holds = |pair| !depends_on_models(part) || plan.is_settled(measure, pair);
        let each_run = |copy: &mut dyn FnMut(_, &[f64])| {
            blocks(before.dim()).try_for_each(|rows| {
                let values = old
                    .matrix(measure, part, rows.clone())?
                    .into_raw_vec_and_offset()
                    .0;
                let mut rest = &values[..];
                for (row, &(column, len)) in
                    rows.flat_map(|row| before.columns.iter().map(move |run| (row, run)))
                {
                    let pair = (layers[before.rows[row]], layers[column]);
                    let run = rest.split_off(..len).unwrap_or_default();
                    holds(pair).then(|| copy(pair, run));
                }
                Ok::<_, Error>(())
            })
        };
        if now.is_of_pairs {
            let slots = plan.slots(measure);
            let mut values = if let Some(Table::BySlot(own)) = own {
                Arc::unwrap_or_clone(own)
            } else {
                vec![f64::NAN; slots.count()]
            };
            each_run(&mut |(a, b), run| values[slots.slot(a, b)] = run[0])?;
            return Ok(Table::BySlot(values.into()));
        }
        let mut values = if let Some(Table::Whole(own)) = own {
            Arc::unwrap_or_clone(own)
        } else {
            Array2::from_elem(now.dim(), f64::NAN)
        };
        let starts = Vec::from_iter(
            now.columns
                .iter()
                .scan(0, |end, (_, len)| Some(std::mem::replace(end, *end + len))),
        );
        each_run(&mut |(a, b), run| {
            let row = now.rows.partition_point(|&own| own <= a) - 1;
            let column = now.columns.partition_point(|own| own.0 <= b) - 1;
            values
                .slice_mut(s![row, starts[column]..starts[column] + run.len()])
                .assign(&ndarray::aview1(run));
        })?;
        Ok(Table::Whole(values.into()))
    }
}

/// The place in `asked` of each old layer, on the same side. A layer whose name is gone is sought in the new models, among
/// those from files that look like old ones, since a model is renamed with its folder.
fn find_layers(old: &FrozenPlan, asked: &FrozenPlan) -> Vec<Option<usize>> {
    let key = |run: &FrozenPlan, place: usize| {
        (
            place < run.plan.shape.result_rows(),
            run.layers[place].layer.clone(),
        )
    };
    let mut namesakes = HashMap::<_, Vec<usize>>::new();
    (0..asked.layers.len()).for_each(|layer| namesakes.entry(key(asked, layer)).or_default().push(layer));
    let old_models = BTreeSet::from_iter(old.layers.iter().map(|name| &name.model));
    let file_of = |run: &FrozenPlan, place: usize| {
        run.fingerprint(run.manifest.arrays[place].file.as_ref()?)
            .cloned()
    };
    let mut found = Vec::new();
    for (place, name) in old.layers.iter().enumerate() {
        let candidates = namesakes.entry(key(old, place)).or_default();
        let likeness = |&layer: &usize| {
            let model = &asked.layers[layer].model;
            let file = file_of(asked, layer).filter(|_| !old_models.contains(model))?;
            let is_same_file = file_of(old, place).is_some_and(|old| old.looks_like(&file));
            let is_copied = old.fingerprints.iter().any(|old| old.looks_like(&file));
            is_copied.then(|| {
                (
                    is_same_file,
                    Path::new(model).ends_with(&name.model),
                    Reverse(layer),
                )
            })
        };
        let same = candidates
            .iter()
            .copied()
            .find(|&layer| asked.layers[layer] == *name);
        let layer = same.or_else(|| {
            candidates
                .iter()
                .filter_map(likeness)
                .max()
                .map(|(.., Reverse(layer))| layer)
        });
        candidates.retain(|&candidate| Some(candidate) != layer);
        found.push(layer);
    }
    found
}
