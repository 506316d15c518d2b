//! Finds each layer of a finished run among the layers of the run that is to extend it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use repsim_io::Fingerprint;

use crate::results::frozen::FrozenPlan;

/// What two layers must share to be matched. The name of their model may differ.
#[derive(PartialEq, Eq, Hash)]
struct LayerKey {
    /// Whether the layer is among the result's rows, and not among those that they are scored against.
    is_row: bool,
    layer_name: String,
}

impl LayerKey {
    fn of(run: &FrozenPlan, layer: usize) -> Self {
        Self {
            is_row: layer < run.plan.shape.result_rows(),
            layer_name: run.layers[layer].layer.clone(),
        }
    }
}

/// How likely a layer of a new model is to be an old layer whose model was renamed. The greatest value wins, and the
/// fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    /// Whether the two layers' files look alike.
    has_same_file: bool,
    /// Whether the new model's name only adds folders in front of the old one, as `runs/vit` does to `vit`.
    extends_model_name: bool,
    /// The first layer wins a tie.
    layer: Reverse<usize>,
}

struct Matcher<'a> {
    old: &'a FrozenPlan,
    asked: &'a FrozenPlan,
    /// The names of the models in `old`. A model of `asked` with any other name is called new.
    old_models: BTreeSet<&'a String>,
}

/// For each layer of `old`, its index in `asked`, if `asked` has the layer on the same side of `against`.
///
/// Renaming a model's folder renames the model. So if no layer has the old names of both model and layer, the layer is
/// sought in the new models, among the layers from files that look like old files.
pub fn match_layers(old: &FrozenPlan, asked: &FrozenPlan) -> Vec<Option<usize>> {
    let matcher = Matcher {
        old,
        asked,
        old_models: old.layers.iter().map(|name| &name.model).collect(),
    };
    let mut unmatched = HashMap::<LayerKey, Vec<usize>>::new();
    for layer in 0..asked.layers.len() {
        unmatched
            .entry(LayerKey::of(asked, layer))
            .or_default()
            .push(layer);
    }

    let mut matches = Vec::new();
    for old_layer in 0..old.layers.len() {
        let candidates = unmatched.entry(LayerKey::of(old, old_layer)).or_default();
        let best = matcher.best_match(old_layer, candidates);
        candidates.retain(|&candidate| Some(candidate) != best);
        matches.push(best);
    }
    matches
}

impl Matcher<'_> {
    fn best_match(&self, old_layer: usize, candidates: &[usize]) -> Option<usize> {
        for &layer in candidates {
            if self.asked.layers[layer] == self.old.layers[old_layer] {
                return Some(layer);
            }
        }
        let renamed = candidates
            .iter()
            .filter_map(|&layer| self.likeness(old_layer, layer));
        let Reverse(layer) = renamed.max()?.layer;
        Some(layer)
    }

    /// `None` unless the layer belongs to a new model, and comes from a file that looks like one of the old run's.
    fn likeness(&self, old_layer: usize, layer: usize) -> Option<Likeness> {
        let model = &self.asked.layers[layer].model;
        if self.old_models.contains(model) {
            return None;
        }
        let file = file_of(self.asked, layer)?;
        let mut old_files = self.old.fingerprints.iter();
        let looks_like_an_old_file = old_files.any(|old_file| old_file.looks_like(file));
        if !looks_like_an_old_file {
            return None;
        }
        Some(Likeness {
            has_same_file: file_of(self.old, old_layer).is_some_and(|old_file| old_file.looks_like(file)),
            extends_model_name: Path::new(model).ends_with(&self.old.layers[old_layer].model),
            layer: Reverse(layer),
        })
    }
}

fn file_of(run: &FrozenPlan, layer: usize) -> Option<&Fingerprint> {
    run.fingerprint(run.manifest.arrays[layer].file.as_ref()?)
}
