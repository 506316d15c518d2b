//! Collects the sidecars of a model or a folder, which are its lists of labels and its masks, and looks up the best
//! one for a layer.
//!
//! A list is "asked" if the user named it in the option `ids`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use repsim_core::{Result, Source};

use super::annotations::{is_mask, is_tokenizer_output, may_describe_padding};
use super::label_list::LabelList;
use super::layer_part::{Mask, PaddingHint};
use super::name_hints::{IdNameConfidence, name_confidence};
use super::sidecar_files::{STIMULI_FILE, THINGSVISION_PREFIX};
use super::variable::Variable;
use crate::array::Array;
use crate::labels::{Ids, LabelKind};
use crate::options::ReadOptions;

/// A folder's sidecars serve all of its layers, so they are looked up without a layer's name.
pub const ANY_LAYER: &str = "";

/// The layers that a sidecar was saved for, going by its name.
enum Scope {
    /// The layers whose names have this prefix: `text.` for `text.ids`. An empty prefix covers the whole model.
    Group(String),
    /// One layer: `train` for `train_ids`.
    Layer(String),
}

impl Scope {
    /// The group that a variable lies in. A group is a dict or an HDF5 group here, and no group of samples.
    fn group_of(variable: &Variable) -> Self {
        if variable.origin.is_whole_file {
            return Self::Group(String::new());
        }
        let prefix_len = variable.name.len() - variable.base_name().len();
        Self::Group(variable.name[..prefix_len].to_owned())
    }

    /// A list `train_ids` is for `train` alone, if the model has such a layer. Any other list is for its group.
    fn of_list(variable: &Variable, layer_names: &BTreeSet<String>) -> Self {
        match variable.name.rsplit_once('_') {
            Some((layer, _)) if layer_names.contains(layer) => Self::Layer(layer.into()),
            _ => Self::group_of(variable),
        }
    }

    /// How many bytes of a layer's name the scope matches, which is more for a narrower scope. `None` for a layer
    /// outside the scope.
    fn specificity(&self, layer: &str) -> Option<usize> {
        match self {
            Self::Group(prefix) if layer.starts_with(prefix) => Some(prefix.len()),
            Self::Layer(name) if layer == name => Some(name.len()),
            _ => None,
        }
    }

    fn contains(&self, layer: &str) -> bool {
        self.specificity(layer).is_some()
    }

    /// The prefix of a group, or the name of a layer.
    fn text(&self) -> &String {
        let (Self::Group(text) | Self::Layer(text)) = self;
        text
    }

    fn contains_any(&self, layer_names: &BTreeSet<String>) -> bool {
        // The names that have a prefix are the first to sort after it.
        let first_layer = layer_names.range::<String, _>(self.text()..).next();
        first_layer.is_some_and(|layer| self.contains(layer))
    }
}

/// A list or a mask, with the layers that it is for.
struct Scoped<T> {
    scope: Scope,
    /// Whether any layer lies in the scope. If none does, as with `inputs.attention_mask`, the sidecar may serve every
    /// layer of the model.
    has_layers: bool,
    sidecar: T,
}

impl<T> Scoped<T> {
    fn new(scope: Scope, layer_names: &BTreeSet<String>, sidecar: T) -> Self {
        Self {
            has_layers: scope.contains_any(layer_names),
            scope,
            sidecar,
        }
    }

    fn may_serve(&self, layer: &str) -> bool {
        !self.has_layers || self.scope.contains(layer)
    }
}

/// Sidecars of one type. A model may have one for each of thousands of layers, so they are indexed by their scope.
struct ScopeIndex<T> {
    in_order: Vec<Scoped<T>>,
    /// Indices into `in_order`, by [`Scope::text`].
    indices_by_scope: HashMap<String, Vec<usize>>,
}

impl<T> Default for ScopeIndex<T> {
    fn default() -> Self {
        Self {
            in_order: Vec::new(),
            indices_by_scope: HashMap::new(),
        }
    }
}

impl<T> ScopeIndex<T> {
    fn push(&mut self, scoped: Scoped<T>) {
        let indices = self
            .indices_by_scope
            .entry(scoped.scope.text().clone())
            .or_default();
        indices.push(self.in_order.len());
        self.in_order.push(scoped);
    }

    /// The sidecars whose scope contains `layer`.
    fn around(&self, layer: &str) -> impl DoubleEndedIterator<Item = &Scoped<T>> {
        let prefix_ends = (0..=layer.len()).filter(|&end| layer.is_char_boundary(end));
        prefix_ends
            .filter_map(|end| self.indices_by_scope.get(&layer[..end]))
            .flatten()
            .map(|&index| &self.in_order[index])
            .filter(move |scoped| scoped.scope.contains(layer))
    }

    /// The best candidate for a layer: the one with the narrowest scope around it, then the greatest `rank`, and then
    /// the first. `max_by_key` returns the last of equal items, so each search runs in reverse.
    fn best<Rank: Ord>(
        &self,
        layer: &str,
        is_candidate: impl Fn(&Scoped<T>) -> bool,
        rank: impl Fn(&T) -> Rank,
    ) -> Option<&T> {
        let is_candidate = |scoped: &&Scoped<T>| is_candidate(scoped);
        let full_rank = |scoped: &&Scoped<T>| (scoped.scope.specificity(layer), rank(&scoped.sidecar));
        let in_scope = self
            .around(layer)
            .rev()
            .filter(is_candidate)
            .max_by_key(full_rank);
        let in_any_scope = || {
            self.in_order
                .iter()
                .rev()
                .filter(is_candidate)
                .max_by_key(full_rank)
        };
        in_scope.or_else(in_any_scope).map(|scoped| &scoped.sidecar)
    }
}

/// A list of labels, with what its name says about it.
struct ListSidecar {
    list: LabelList,
    confidence: IdNameConfidence,
    /// False for a list that the user named as the groups or the test set, and not as the ids too.
    may_be_ids: bool,
}

/// How well a list serves as a layer's ids. The fields are compared in order, and greater is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IdsRank {
    has_right_length: bool,
    kind: LabelKind,
    confidence: IdNameConfidence,
}

/// How well a list answers to a name that the user gave. The fields are compared in order, and greater is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NameRank {
    has_right_length: bool,
    has_exact_name: bool,
}

impl Scoped<ListSidecar> {
    /// Whether a list that is not asked is a candidate for a layer's ids. A list that must fit stays a candidate even
    /// with the wrong length, so that the mismatch is reported.
    fn may_give_ids(&self, layer: &str, samples: usize, other_lengths: &[usize]) -> bool {
        let list = &self.sidecar.list;
        let fits = list.count() == samples && self.may_serve(layer);
        let may_label_something_else = other_lengths.contains(&list.count());
        let must_fit = list.must_fit && self.scope.contains(layer) && !may_label_something_else;
        self.sidecar.may_be_ids && (fits || must_fit)
    }
}

impl ListSidecar {
    fn ids_rank(&self, samples: usize) -> IdsRank {
        IdsRank {
            has_right_length: self.list.count() == samples,
            kind: self.list.ids.kind,
            confidence: self.confidence,
        }
    }

    fn name_rank(&self, name: &str, samples: usize) -> NameRank {
        NameRank {
            has_right_length: self.list.count() == samples,
            has_exact_name: self.list.name == name,
        }
    }
}

/// The lists and masks of one model, or of one folder.
#[derive(Default)]
pub struct SidecarSet<'a> {
    lists: ScopeIndex<ListSidecar>,
    /// Whether any list is asked. Then only asked lists give ids.
    has_asked_list: bool,
    masks: ScopeIndex<Arc<Mask<'a>>>,
    /// All of a model's parts share these.
    pub padding_hints: Arc<Vec<PaddingHint<'a>>>,
}

impl<'a> SidecarSet<'a> {
    /// Adds a variable to the set if it is a mask, a tokenizer's output or a list of labels, and returns whether it is
    /// one of these. `layer_names` has the names of the model's layers.
    pub fn add_if_sidecar(
        &mut self,
        variable: &Variable<'a>,
        layer_names: &BTreeSet<String>,
        options: &ReadOptions,
    ) -> Result<bool> {
        if let Some(pieces) = variable.arrays() {
            if is_mask(variable) {
                let mask = Arc::new(mask_of(variable, pieces));
                self.masks
                    .push(Scoped::new(Scope::group_of(variable), layer_names, mask));
                return Ok(true);
            }

            let holds_token_ids = variable.base_name() == "input_ids";
            if holds_token_ids || may_describe_padding(variable) {
                Arc::make_mut(&mut self.padding_hints).push(PaddingHint {
                    name: variable.name.clone(),
                    pieces,
                    holds_token_ids,
                });
            }
            if is_tokenizer_output(variable) {
                return Ok(true);
            }
        }

        let Some(list) = list_of(variable, options)? else {
            return Ok(false);
        };
        self.has_asked_list |= list.list.ids.is_named_by_user;
        let scope = Scope::of_list(variable, layer_names);
        self.lists.push(Scoped::new(scope, layer_names, list));
        Ok(true)
    }

    /// The best ids for a layer of `samples` rows. They may have the wrong length, which a later check reports.
    ///
    /// `other_lengths` are the counts of other things that a list may label, such as the features. A list of the wrong
    /// length is passed over if it has one of those lengths, unless the user named it.
    pub fn best_ids(&self, layer: &str, samples: usize, other_lengths: &[usize]) -> Option<LabelList> {
        let is_candidate = |scoped: &Scoped<ListSidecar>| {
            if self.has_asked_list {
                scoped.sidecar.list.ids.is_named_by_user
            } else {
                scoped.may_give_ids(layer, samples, other_lengths)
            }
        };
        let best = self
            .lists
            .best(layer, is_candidate, |sidecar| sidecar.ids_rank(samples))?;
        Some(best.list.clone())
    }

    /// The best ids in a folder's set, for any of the folder's layers that has `samples` rows.
    pub fn best_folder_ids(&self, samples: usize) -> Option<LabelList> {
        let other_lengths = [];
        self.best_ids(ANY_LAYER, samples, &other_lengths)
    }

    /// The list that the user means by `name`, for a layer of `samples` rows.
    pub fn list_named(&self, name: &str, layer: &str, samples: usize) -> Option<LabelList> {
        let is_candidate = |scoped: &Scoped<ListSidecar>| answers_to(&scoped.sidecar.list.name, name);
        let best = self
            .lists
            .best(layer, is_candidate, |sidecar| sidecar.name_rank(name, samples))?;
        Some(best.list.clone())
    }

    /// The mask with the narrowest scope around a layer, preferring one with `samples` rows on a tie.
    pub fn best_mask(&self, layer: &str, samples: usize) -> Option<Arc<Mask<'a>>> {
        let has_right_length = |mask: &Arc<Mask>| mask.samples() == samples;
        self.masks
            .best(layer, |scoped| scoped.may_serve(layer), has_right_length)
            .cloned()
    }
}

/// Whether the user means a variable by `asked_name`. For example, `train_ids` answers to `ids`.
fn answers_to(variable_name: &str, asked_name: &str) -> bool {
    let prefix = variable_name.strip_suffix(asked_name.trim_end_matches(".txt"));
    prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(['.', '/', '_']))
}

/// A variable's pieces as a mask, without a last axis of length 1.
fn mask_of<'a>(variable: &Variable, mut pieces: Vec<Array<'a>>) -> Mask<'a> {
    for piece in &mut pieces {
        if piece.shape().len() > 2 {
            *piece = piece.along(2, 0);
        }
    }
    Mask {
        display_name: variable.origin.display_name.clone(),
        pieces,
        files: variable.origin.files.clone(),
    }
}

/// Reads a variable as a list of labels. A list of text always is one. A list of whole numbers is one if its name
/// suggests so, or if the user named it.
fn list_of(variable: &Variable, options: &ReadOptions) -> Result<Option<ListSidecar>> {
    let Variable {
        name, origin, pieces, ..
    } = variable;
    let is_named_by_user = options.uses_ids()
        && options
            .ids
            .as_deref()
            .is_some_and(|asked| answers_to(name, asked));
    let is_groups_or_test = options.label_names().any(|asked| answers_to(name, asked));
    let has_thingsvision_name = name.starts_with(THINGSVISION_PREFIX);
    let confidence = if is_named_by_user || (origin.is_whole_file && has_thingsvision_name) {
        IdNameConfidence::Sure
    } else {
        name_confidence(variable.base_name())
    };

    let is_text = pieces.iter().all(|piece| piece.array().is_none());
    let may_be_labels = is_text || is_groups_or_test || confidence > IdNameConfidence::None;
    let is_one_column = pieces
        .iter()
        .all(|piece| piece.array().is_none_or(|array| array.features() == 1));
    if !may_be_labels || !is_one_column || variable.is_one_label() {
        return Ok(None);
    }

    let mut labels = Vec::new();
    for piece in pieces {
        let Some(piece_labels) = piece.labels()? else {
            return Ok(None);
        };
        labels.extend(piece_labels);
    }

    let source = if origin.is_whole_file {
        origin.display_name.clone()
    } else {
        format!("'{name}'")
    };
    // `stimuli.txt` and thingsvision's lists give the ids only if they have a line for each row.
    let may_list_other_stimuli = origin.display_name.ends_with(STIMULI_FILE) || has_thingsvision_name;
    let list = LabelList {
        name: name.clone(),
        ids: Ids::new(labels, source, is_named_by_user),
        files: origin.files.clone(),
        must_fit: is_named_by_user || (confidence == IdNameConfidence::Sure && !may_list_other_stimuli),
        is_inside_container: variable.list.is_some(),
    };
    Ok(Some(ListSidecar {
        list,
        confidence,
        may_be_ids: is_named_by_user || !is_groups_or_test,
    }))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_lookup_examines_only_the_sidecars_around_its_layer() {
        let layer_names = BTreeSet::from_iter((0..1000).map(|block| format!("block{block}.out")));
        let mut index = ScopeIndex::default();
        index.push(Scoped::new(Scope::Group(String::new()), &layer_names, None));
        for block in 0..1000 {
            let scope = Scope::Group(format!("block{block}."));
            index.push(Scoped::new(scope, &layer_names, Some(block)));
        }

        let examined = Cell::new(0);
        let is_candidate = |scoped: &Scoped<Option<usize>>| {
            examined.set(examined.get() + 1);
            scoped.has_layers
        };
        assert_eq!(index.best("block12.out", is_candidate, |_| 0), Some(&Some(12)));
        assert_eq!(examined.get(), 2);
    }
}
