//! A model's layers, from its items.

use repsim_core::{Error, Result};

use super::axes::{self, Arranged};
use super::beside::{Companions, is_annotation};
use super::declared::Declaration;
use super::found::Found;
use super::item::Item;
use super::reading::Reading;
use super::roles::{self, Candidate};
use super::sidecars::Sidecars;
use super::{name_axes, names, split};
use crate::node::Unfit;
use crate::notices::listed;

/// The items that share their ids and masks: those of one file, or the single arrays of one folder.
pub struct Model<'a> {
    pub label: String,
    pub items: Vec<Item<'a>>,
    /// The tensors that the user named. None stands for all.
    pub wanted: Vec<String>,
}

struct Skipped<'c, 'a> {
    candidate: &'c Candidate<'a>,
    unfit: Unfit,
}

/// Whether `FILE:WANTED` stands for a name: its own, or that of a group which holds it.
fn stands_for(wanted: &str, name: &str) -> bool {
    name.strip_prefix(wanted)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
}

impl<'a> Model<'a> {
    /// Its layers in its own order. `in_folder` is what lies in its folder.
    pub fn layers(mut self, in_folder: &Companions<'a>, reading: &mut Reading) -> Result<Vec<Found<'a>>> {
        let mut companions = Companions::default();
        let candidates = roles::candidates(
            std::mem::take(&mut self.items),
            &self.wanted,
            &mut companions,
            reading,
        )?;
        let sidecars = Sidecars {
            in_model: &companions,
            in_folder,
            items: candidates.len(),
        };
        let mut skipped = Vec::new();
        let mut all = Vec::new();
        let mut by_names = Vec::new();
        let mut name_axes = None;
        for (candidate, arranged) in candidates.iter().zip(arrange(&candidates, reading)?) {
            let parts = arranged.and_then(|arranged| {
                let parts = split::parts(&candidate.item, &arranged);
                Ok((
                    parts.map_err(|cause| Unfit {
                        cause,
                        may_be_data: true,
                    })?,
                    arranged,
                ))
            });
            match parts {
                Ok((mut parts, arranged)) => {
                    sidecars.attach(&mut parts, &candidate.item, &arranged, reading.options)?;
                    if arranged.name_axes.is_none() {
                        all.push(parts);
                    } else {
                        by_names.extend(parts);
                        name_axes = arranged.name_axes;
                    }
                }
                Err(unfit) => skipped.push(Skipped { candidate, unfit }),
            }
        }
        by_names.retain(|part| self.wanted.is_empty() || self.wants(&part.array));
        if let Some(name_axes) = name_axes.filter(|_| !by_names.is_empty()) {
            name_axes::place(&mut by_names, &name_axes)
                .map_err(|cause| Error::input(cause).about(&self.label))?;
            all.push(by_names);
        }
        let has_several = all.len() > 1;
        all.iter_mut()
            .for_each(|parts| names::name_parts(parts, has_several));
        let all = all.concat();
        if self.wanted.is_empty() {
            let reported = report(&skipped, all.is_empty(), reading);
            return reported
                .map(|()| all)
                .map_err(|error| reading.declarations.misfit().unwrap_or(error));
        }
        self.pick(all, &candidates, &skipped)
    }

    fn wants(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| stands_for(wanted, name))
    }

    /// The layers that the user named with the file.
    fn pick(
        &self,
        mut all: Vec<Found<'a>>,
        candidates: &[Candidate],
        skipped: &[Skipped],
    ) -> Result<Vec<Found<'a>>> {
        for wanted in &self.wanted {
            if let Some(skipped) = skipped
                .iter()
                .find(|skipped| skipped.candidate.item.name == *wanted)
            {
                return Err(Error::input(&skipped.unfit.cause).about(&skipped.candidate.item.origin.label));
            }
            let items = candidates.iter().map(|candidate| &candidate.item.name);
            if !all
                .iter()
                .map(|found| &found.name)
                .chain(items)
                .any(|name| stands_for(wanted, name))
            {
                let names = listed(all.iter().map(|found| &found.name));
                let cause = format!("it has no tensor '{wanted}'; pick one as FILE:TENSOR, from {names}");
                return Err(Error::input(cause).about(&self.label));
            }
        }
        all.retain(|found| found.array.is_empty() || self.wants(&found.array) || self.wants(&found.name));
        Ok(all)
    }
}

/// The candidates' axes where a declaration runs over their names. It takes two names or more.
fn declared_over_names<'a>(candidates: &[Candidate<'a>], reading: &Reading) -> Vec<Option<Arranged<'a>>> {
    let fit = |candidate: &Candidate<'a>| {
        axes::declared_over_names(&candidate.item, reading).filter(|_| candidate.may_be_layer())
    };
    let fits = Vec::from_iter(candidates.iter().map(fit));
    let fitting = candidates.iter().zip(&fits).filter(|(_, fit)| fit.is_some());
    let arrays = fitting.filter_map(|(candidate, _)| candidate.item.numbers());
    let names: usize = arrays.map(|numbers| numbers.titles.len().max(1)).sum();
    let accept = |(arranged, declaration): (Arranged<'a>, &Declaration)| {
        declaration.note_use();
        arranged
    };
    fits.into_iter()
        .map(|fit| fit.filter(|_| names > 1).map(accept))
        .collect()
}

/// Each candidate's axes, or why it is no layer.
fn arrange<'a>(
    candidates: &[Candidate<'a>],
    reading: &mut Reading,
) -> Result<Vec<Result<Arranged<'a>, Unfit>>> {
    let declare = |candidate: &Candidate<'a>| {
        candidate
            .may_be_layer()
            .then(|| axes::declared(&candidate.item, reading))?
    };
    let mut declared = Vec::from_iter(candidates.iter().map(declare));
    if declared.iter().all(Option::is_none) {
        declared = declared_over_names(candidates, reading);
    }
    let mut all = Vec::new();
    for (candidate, mut arranged) in candidates.iter().zip(declared) {
        let item = &candidate.item;
        if arranged.is_none() && candidate.may_be_layer() {
            match axes::named(item) {
                Ok(named) => arranged = named,
                Err(doubt) => return Err(Error::input(doubt).about(&item.origin.label)),
            }
        }
        all.push(
            match arranged.map_or_else(|| axes::inferred(item, reading.options.layer_axis), Ok) {
                Ok(_) if !candidate.may_be_layer() => Err(Unfit {
                    cause: "its name says that it is not activations".into(),
                    may_be_data: false,
                }),
                arranged => arranged,
            },
        );
    }
    Ok(all)
}

/// Tells of the items that are no layers. That is an error where the user can have meant nothing else.
fn report(skipped: &[Skipped], has_no_layers: bool, reading: &mut Reading) -> Result<()> {
    for Skipped { candidate, unfit } in skipped {
        let origin = &candidate.item.origin;
        let is_fault = if origin.is_in_memory() {
            true
        } else if origin.is_alone {
            let has_axes = candidate.item.rank() > 1 && !is_annotation(&candidate.item);
            origin.is_named || origin.has_fields_in_name || unfit.may_be_data || has_axes
        } else {
            has_no_layers && (candidate.is_meant || unfit.may_be_data)
        };
        if is_fault {
            reading.excuse::<()>(Err(Error::input(&unfit.cause).about(&origin.label)))?;
        } else if unfit.may_be_data {
            reading
                .notices
                .lose(&origin.label, format!("skipped, since {}", unfit.cause));
        } else {
            reading
                .notices
                .skip(&origin.label, format!("skipped, since {}", unfit.cause));
        }
    }
    let Some(Skipped {
        candidate: Candidate { item, .. },
        unfit,
    }) = skipped.first()
    else {
        return Ok(());
    };
    if !has_no_layers || !item.origin.is_named || reading.options.skip_bad {
        return Ok(());
    }
    let may_be_samples = skipped.len() > 2 && !item.origin.is_rdm;
    let hint = if may_be_samples {
        ". If each array is one sample, give ⟦join true⟧"
    } else {
        ""
    };
    let wanted = if item.origin.is_rdm {
        "RDM"
    } else {
        "tensor of activations"
    };
    let cause = format!("it holds no {wanted}; of '{}', {}{hint}", item.name, unfit.cause);
    Err(Error::bad_file(&item.origin.files[0], cause))
}
