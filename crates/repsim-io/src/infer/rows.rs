//! Makes row i the same stimulus in every layer: by ids where there are some, and otherwise by position.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use repsim_core::{Error, Result, counted};

use super::found::Found;
use super::reading::Reading;
use super::{axes, repeated_ids, unused_ids};
use crate::labels::{Ids, LabelKind};
use crate::manifest::Axis;
use crate::notices::listed;

const BY_POSITION: &str = "⟦ids none⟧ to match rows by position";

/// The layers that have the same list of ids.
struct Listing {
    ids: Arc<Ids>,
    label: String,
    layers: Vec<usize>,
}

impl Listing {
    fn overlaps(&self, other: &Self) -> bool {
        !self.ids.set().is_disjoint(&other.ids.set())
    }

    fn is_a_shuffled_count(&self) -> bool {
        let is_small = |id: &String| {
            id.parse()
                .is_ok_and(|number: usize| number <= self.ids.values.len())
        };
        self.ids.kind == LabelKind::Naming
            && self.ids.values.iter().all(is_small)
            && !self.ids.values.is_sorted_by_key(|id| id.parse::<usize>().ok())
    }

    /// Whether two lists label the same things, but not row for row. Small numbers in two columns may be anything.
    fn contradicts(&self, other: &Self) -> bool {
        let ours = self.ids.set();
        let theirs = other.ids.set();
        let shares_most = 2 * ours.intersection(&theirs).count() >= ours.len().min(theirs.len());
        let are_distinct =
            2 * ours.len() > self.ids.values.len() && 2 * theirs.len() > other.ids.values.len();
        let are_counts = self.ids.kind == LabelKind::Counting && other.ids.kind == LabelKind::Counting;
        self.ids.values != other.ids.values
            && shares_most
            && !are_counts
            && (are_distinct || ours == theirs || self.ids.source == other.ids.source)
    }

    fn name(&self) -> String {
        format!("{} ({})", self.label, self.ids.source)
    }
}

/// In the order of the inputs.
fn listings(all: &[Found]) -> Vec<Listing> {
    let mut listings = Vec::<Listing>::new();
    let mut by_address = HashMap::new();
    let mut by_values = HashMap::new();
    let mut order = Vec::from_iter(0..all.len());
    order.sort_by_key(|&layer| (all[layer].side, all[layer].origin.input));
    for (layer, ids) in order
        .into_iter()
        .filter_map(|layer| Some((layer, all[layer].ids()?)))
    {
        let place = *by_address.entry(Arc::as_ptr(ids)).or_insert_with(|| {
            *by_values.entry((&ids.values, ids.kind)).or_insert_with(|| {
                listings.push(Listing {
                    ids: ids.clone(),
                    label: all[layer].label().into(),
                    layers: Vec::new(),
                });
                listings.len() - 1
            })
        });
        listings[place].layers.push(layer);
    }
    listings
}

/// A layer with the most common number of samples, and no RDM if there is a choice.
fn usual<'f, 'a>(all: &'f [Found<'a>]) -> Option<&'f Found<'a>> {
    let mut counts = HashMap::new();
    for samples in all.iter().map(Found::matched_samples) {
        // Arrays of a row or two are mostly parameters, so their votes count for less.
        *counts.entry(samples).or_insert(0) += samples.min(4);
    }
    all.iter()
        .rev()
        .max_by_key(|found| (!found.is_rdm(), counts[&found.matched_samples()]))
}

pub fn align(all: &mut Vec<Found>, reading: &mut Reading) -> Result<()> {
    drop_strays(all, reading);
    settle_count_doubts(all)?;
    check_ids(all, reading)?;
    repeated_ids::average(all, reading)?;
    match_ids(all, reading)?;
    check_counts(all, reading)?;
    unused_ids::check(all, reading)
}

/// Drops the arrays of an RDM file that only happen to have the length of some condensed RDM.
fn drop_strays(all: &mut Vec<Found>, reading: &mut Reading) {
    let Some(usual) = usual(all).map(Found::samples) else {
        return;
    };
    let file = |found: &Found| found.origin.files.first().filter(|_| found.is_rdm()).cloned();
    let mut sizes = BTreeMap::<_, BTreeSet<usize>>::new();
    for found in all.iter() {
        sizes.entry(file(found)).or_default().insert(found.samples());
    }
    all.retain(|found| {
        let in_file = &sizes[&file(found)];
        let kept = in_file.get(&usual).or(in_file.last()).copied().unwrap_or(usual);
        let stays = file(found).is_none() || found.samples() == kept;
        if !stays {
            reading.notices.skip(
                found.label(),
                format!("skipped, since it is no RDM of {kept} samples"),
            );
        }
        stays
    });
}

/// An array whose first axis may not be its samples is right if a layer without such a doubt has as many.
fn settle_count_doubts(all: &[Found]) -> Result<()> {
    let sure = HashSet::<usize>::from_iter(
        all.iter()
            .filter(|found| found.count_doubt.is_none())
            .map(Found::samples),
    );
    for (found, doubt) in all
        .iter()
        .filter_map(|found| Some((found, found.count_doubt.as_ref()?)))
    {
        let ids = found
            .ids
            .as_ref()
            .filter(|list| doubt.ids_settle && !list.is_listed);
        if !sure.contains(&found.samples()) && ids.is_none_or(|list| list.ids.values.len() != found.samples())
        {
            return Err(Error::input(&doubt.text).about(&doubt.subject));
        }
    }
    Ok(())
}

fn check_ids(all: &mut Vec<Found>, reading: &mut Reading) -> Result<()> {
    for found in std::mem::take(all) {
        let fault = found
            .ids()
            .filter(|ids| ids.values.len() != found.samples())
            .map(|ids| {
                let Ids { source, values, .. } = &**ids;
                let counts = format!(
                    "it has {} rows, and {source} has {} ids",
                    found.samples(),
                    values.len()
                );
                let turned =
                    turned(&found, values.len()).map_or(String::new(), |advice| format!(". Or {advice}"));
                let hints = reading.notices.hints(&[found.label()]);
                Error::input(format!(
                    "{counts}; mend that, or give {BY_POSITION}{turned}{hints}"
                ))
                .about(found.label())
            });
        all.extend(reading.excuse(fault.map_or(Ok(found), Err))?);
    }
    let is_found = all.iter().filter_map(Found::ids).any(|ids| ids.is_asked);
    if let Some(given) = reading.options.given_ids.as_ref().filter(|_| !is_found) {
        let count = counted(given.len(), "label");
        return Err(Error::input(format!(
            "⟦ids⟧ has {count}, and no input without ids has as many rows"
        )));
    }
    match reading
        .options
        .ids
        .as_ref()
        .filter(|_| reading.options.uses_ids() && !is_found)
    {
        Some(name) => Err(Error::input(format!(
            "no input has a column or an array named '{name}', which ⟦ids⟧ asks for"
        ))),
        None => Ok(()),
    }
}

/// What to declare if another axis of a layer has the length `samples`.
fn turned(found: &Found, samples: usize) -> Option<String> {
    let shape = found.shape();
    let place = (1..shape.len())
        .find(|&place| shape[place] == samples)
        .filter(|_| !found.is_rdm())?;
    let mut axes = vec![Axis::Feature; shape.len()];
    axes[place] = Axis::Sample;
    if place == 1 && shape.len() > 2 {
        axes = [vec![Axis::Layer], axes::usual(shape.len() - 1)].concat();
    } else if place + 1 < shape.len() {
        axes[0] = Axis::Layer;
    }
    let or_else = if place + 1 < shape.len() {
        ", or with 'token', 'time' or 'subject' for 'layer'"
    } else {
        ""
    };
    let which = if place == 1 {
        "its second axis".into()
    } else {
        format!("its axis {place}")
    };
    Some(format!(
        "its samples seem to lie along {which}, so say what its axes are, as in {}{or_else}",
        found.declaration(&axes)
    ))
}

fn check_counts(all: &mut Vec<Found>, reading: &mut Reading) -> Result<()> {
    let Some(usual) = usual(all).cloned() else {
        return Ok(());
    };
    let samples = usual.matched_samples();
    for odd in all.extract_if(.., |found| found.matched_samples() != samples) {
        let need = if odd.is_rdm() {
            "an RDM needs the distances between the same samples".into()
        } else if odd.shape()[1..] == [samples; 2] {
            "if it is a stack of RDMs, give ⟦rdm against⟧, or ⟦rdm zoo⟧".into()
        } else {
            let of_usual =
                || turned(&usual, odd.matched_samples()).map(|advice| format!("of the second, {advice}"));
            turned(&odd, samples)
                .or_else(of_usual)
                .unwrap_or("every layer needs the same samples along its first axis. If they are runs or batches of one layer, give ⟦join true⟧".into())
        };
        let hints = reading.notices.hints(&[odd.label(), usual.label()]);
        let cause = format!(
            "it has {} samples, but {} has {samples}; {need}{hints}",
            odd.matched_samples(),
            usual.label()
        );
        reading.excuse::<()>(Err(Error::input(cause).about(odd.label())))?;
    }
    Ok(())
}

fn match_ids(all: &mut [Found], reading: &mut Reading) -> Result<()> {
    let listings = listings(all);
    let intersect = reading.options.intersect;
    // Asked to intersect, a count is as good as any ids that it has some of.
    let is_useful = |count: &Listing| {
        let helps =
            |other: &Listing| other.ids.kind > LabelKind::Repeating && other.ids.values != count.ids.values;
        listings.iter().any(|other| helps(other) && other.overlaps(count))
    };
    let names = |listing: &&Listing| {
        listing.ids.kind == LabelKind::Naming
            || intersect && listing.ids.kind == LabelKind::Counting && is_useful(listing)
    };
    let naming = Vec::from_iter(listings.iter().filter(names));
    let (related, strangers): (Vec<&Listing>, Vec<&Listing>) =
        naming.iter().partition(|listing| naming[0].overlaps(listing));
    if related.len() > 1 {
        return reorder(all, &related, reading);
    } else if let Some(stranger) = strangers.first() {
        let text = format!(
            "its ids ({}), such as '{}', have none in common with those of {}, such as '{}'; spell them alike, or name \
             others with ⟦ids⟧, or give {BY_POSITION}",
            stranger.ids.source,
            stranger.ids.values[0],
            related[0].name(),
            related[0].ids.values[0]
        );
        return Err(Error::input(text).about(&stranger.label));
    }
    let some_lack_ids = all.iter().any(|found| found.ids.is_none());
    if intersect && (listings.len() > 1 || some_lack_ids) {
        let text = "some inputs lack ids that it could go by; name them with ⟦ids⟧, or leave it out to match rows by position";
        return Err(Error::input(text).about("⟦intersect⟧"));
    }
    for (place, listing) in listings.iter().enumerate() {
        let source = &listing.ids.source;
        if let Some(first) = listings[..place]
            .iter()
            .take(8)
            .find(|first| first.contradicts(listing))
        {
            let text = format!(
                "{source} has values of {} in another order; name them with ⟦ids⟧ to match rows by them, which averages the \
                 rows of one id, or give {BY_POSITION}",
                first.name()
            );
            return Err(Error::input(text).about(&listing.label));
        } else if some_lack_ids
            && listing.is_a_shuffled_count()
            && all[listing.layers[0]].rows.means.is_none()
        {
            let text = format!(
                "{source} numbers the rows in another order, and other inputs have no ids; sort it, or give them ids, or give \
                 {BY_POSITION}"
            );
            return Err(Error::input(text).about(&listing.label));
        }
    }
    Ok(())
}

/// Fails unless two lists have the same ids.
fn check_same(first: &Listing, other: &Listing) -> Result<()> {
    let theirs = first.ids.set();
    let ours = other.ids.set();
    let mut ids = first.ids.values.iter().chain(&other.ids.values);
    let Some(odd) = ids.find(|id| ours.contains(id) != theirs.contains(id)) else {
        return Ok(());
    };
    let cause = format!(
        "of its {} ids, {} are among the {} of {}, and '{odd}' is in only one; give ⟦intersect true⟧ to keep the shared ones, \
         or {BY_POSITION}",
        ours.len(),
        ours.intersection(&theirs).count(),
        theirs.len(),
        first.name(),
    );
    Err(Error::input(cause).about(other.name()))
}

/// Puts the stimuli that all have in the order of the first.
fn reorder(all: &mut [Found], listings: &[&Listing], reading: &mut Reading) -> Result<()> {
    let first = listings[0];
    let mut shared = Vec::from_iter(&first.ids.values);
    for listing in listings {
        if !reading.options.intersect {
            check_same(first, listing)?;
        }
        let ids = listing.ids.set();
        shared.retain(|id| ids.contains(id));
    }
    let matched = HashSet::<usize>::from_iter(listings.iter().flat_map(|listing| listing.layers.clone()));
    if let Some(other) = (0..all.len()).find(|layer| !matched.contains(layer)) {
        let cause = format!(
            "{} and {} differ in their ids or their order, and it has none of those ids, so its own order is unknown; give it \
             ids, or give {BY_POSITION}",
            first.name(),
            listings[1].name()
        );
        return Err(Error::input(cause).about(all[other].label()));
    } else if shared.is_empty() {
        let labels = listed(listings.iter().map(|listing| &listing.label));
        return Err(Error::input(format!("no stimulus is in all of {labels}")));
    }
    for listing in listings
        .iter()
        .filter(|listing| !listing.ids.values.iter().eq(shared.iter().copied()))
    {
        let places: HashMap<&String, usize> = listing.ids.values.iter().zip(0..).collect();
        let order: Arc<[usize]> = shared.iter().map(|id| places[id]).collect();
        listing
            .layers
            .iter()
            .for_each(|&layer| all[layer].rows.order = Some(order.clone()));
        let mut text = format!(
            "rows are matched by id ({}), in the order of {}",
            listing.ids.source, first.label
        );
        if order.len() < places.len() {
            text += &format!(", and {} of {} are kept", order.len(), places.len());
        }
        reading.notices.note(&listing.label, text);
        reading.is_reordered = true;
    }
    Ok(())
}
