//! The only place that guesses. It fills in what was not declared, or stops and names the flag that settles it.
//!
//! The steps are: gather files into `models`; find the `roles` of their items; find each array's `axes`, `split` it along
//! some of them, and attach its `sidecars`; give `names`; `select`; settle each part's `pooling`, or check it as an `rdm`;
//! match their `rows`; and find the `design` of the samples, and whether there are `subjects`.

mod axes;
mod batches;
mod beside;
pub mod columns;
mod declared;
mod design;
mod dimensions;
mod found;
mod frame;
mod item;
mod label_file;
mod layers;
mod models;
mod name_axes;
mod names;
mod pair_order;
pub mod pictures;
mod pooling;
mod rdm;
mod reading;
mod repeated_ids;
mod roles;
mod rows;
mod select;
mod sidecars;
mod split;
mod stacks;
mod subjects;
mod tree;
mod unused_ids;
pub mod words;

use std::path::Path;
use std::sync::Arc;

use repsim_core::{Error, Result};

use crate::notices::listed;
pub use beside::serves_folder;
pub use design::SampleLabels;
pub use found::{Form, Found, Pooling, RdmForm, RdmLayout};
pub use item::{Field, Given, InputFile, Side, folder_of};
pub use label_file::LabelFile;
pub use models::{NamedNode, of_arrays, of_files};
pub use pair_order::{lower_place, upper_place};
pub use reading::Reading;
pub use subjects::SubjectDoubts;
pub use tree::arrays_in;

/// All that was decided about the inputs.
pub struct Inferred<'a> {
    /// The parts of each layer, such as its repeats. The zoo's layers come first.
    pub layers: Vec<Vec<Found<'a>>>,
    /// The matched rows that are scored, if not all are.
    pub subset: Option<Arc<[usize]>>,
    pub labels: SampleLabels,
    pub subjects: SubjectDoubts,
}

/// Decides how the arrays of both sides are read. With `pair`, each side is the one layer that its path leads to.
pub fn infer<'a>(mut all: Vec<Found<'a>>, pair: &[&Path], reading: &mut Reading) -> Result<Inferred<'a>> {
    reading.declarations.check_used()?;
    names::assign(&mut all)?;
    for (side, spec) in [Side::Zoo, Side::Against].into_iter().zip(pair) {
        keep_one(&mut all, side, spec, reading)?;
    }
    let rules = pooling::Rules::new(&all, reading.options)?;
    let left_out = select::keep(&mut all, &reading.options.layers, &mut reading.notices)?;
    let mut checked = Vec::new();
    for mut found in all {
        if let Some(spec) = pair.get(usize::from(found.side == Side::Against)) {
            found.origin.label = spec.display().to_string();
        }
        let is_sound = if found.is_rdm() {
            rdm::check(&mut found, reading)?
        } else {
            rules.decide(&mut found, reading)?
        };
        checked.extend(is_sound.then_some(found));
    }
    for found in checked.iter_mut().filter(|_| !pair.is_empty()) {
        found.model.clear();
        found.name.clone_from(&found.origin.label);
    }
    rows::align(&mut checked, reading)?;
    let matched = checked.first().map(Found::matched_samples);
    let subset = reading
        .options
        .samples
        .zip(matched)
        .map(|(samples, count)| samples.rows(count))
        .transpose()?;
    let labels = design::of_samples(&checked, subset.as_deref(), reading)?;
    let layers = found::by_layer(checked);
    let subjects = subjects::doubts(&layers, left_out);
    Ok(Inferred {
        layers,
        subset: subset.map(Into::into),
        labels,
        subjects,
    })
}

fn keep_one(all: &mut Vec<Found>, side: Side, spec: &Path, reading: &Reading) -> Result<()> {
    // Other arrays of an RDM's file may happen to be as long as a smaller one.
    let most = all
        .iter()
        .filter(|found| found.side == side)
        .map(Found::samples)
        .max();
    all.retain(|found| found.side != side || !found.is_rdm() || Some(found.samples()) == most);
    let layers = found::by_layer(all.iter().filter(|found| found.side == side).cloned().collect());
    if layers.len() < 2 {
        return Ok(());
    }
    let first = &layers[0][0];
    let what = if first.is_rdm() { "RDMs" } else { "layers" };
    let names = listed(layers.iter().map(|parts| &parts[0].name));
    let doubt = first
        .count_doubt
        .as_ref()
        .map(|doubt| format!(". Besides, {}", doubt.text));
    let hints = doubt.unwrap_or_else(|| reading.notices.hints(&[&first.origin.label]));
    let count = layers.len();
    Err(Error::bad_file(
        spec,
        format!(
            "it holds {count} {what}; score them all as a zoo, or pick one as FILE:TENSOR, from {names}{hints}"
        ),
    ))
}
