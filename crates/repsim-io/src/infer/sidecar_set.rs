//! Collects the sidecars of a model or a folder, which are its lists of labels and its masks, and looks up the best
//! one for a layer.
//!
//! A list is "asked" if the user named it in the option `ids`.

use std::collections::HashSet;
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
    fn of_list(variable: &Variable, layer_names: &HashSet<String>) -> Self {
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
    fn new(scope: Scope, layer_names: &HashSet<String>, sidecar: T) -> Self {
        Self {
            has_layers: layer_names.iter().any(|layer| scope.contains(layer)),
            scope,
            sidecar,
        }
    }

    fn may_serve(&self, layer: &str) -> bool {
        !self.has_layers || self.scope.contains(layer)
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
    is_named_by_user: bool,
    specificity: Option<usize>,
    has_right_length: bool,
    kind: LabelKind,
    confidence: IdNameConfidence,
}

/// How well a list answers to a name that the user gave. The fields are compared in order, and greater is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NameRank {
    specificity: Option<usize>,
    has_right_length: bool,
    has_exact_name: bool,
}

impl Scoped<ListSidecar> {
    /// Whether the list is a candidate for a layer's ids. A list that must fit stays a candidate even with the wrong
    /// length, so that the mismatch is reported.
    fn may_give_ids(&self, layer: &str, samples: usize, other_lengths: &[usize]) -> bool {
        let list = &self.sidecar.list;
        let fits = list.count() == samples && self.may_serve(layer);
        let may_label_something_else = other_lengths.contains(&list.count());
        let must_fit = list.must_fit && self.scope.contains(layer) && !may_label_something_else;
        self.sidecar.may_be_ids && (fits || list.ids.is_named_by_user || must_fit)
    }

    fn ids_rank(&self, layer: &str, samples: usize) -> IdsRank {
        let list = &self.sidecar.list;
        IdsRank {
            is_named_by_user: list.ids.is_named_by_user,
            specificity: self.scope.specificity(layer),
            has_right_length: list.count() == samples,
            kind: list.ids.kind,
            confidence: self.sidecar.confidence,
        }
    }

    fn name_rank(&self, name: &str, layer: &str, samples: usize) -> NameRank {
        let list = &self.sidecar.list;
        NameRank {
            specificity: self.scope.specificity(layer),
            has_right_length: list.count() == samples,
            has_exact_name: list.name == name,
        }
    }
}

/// The lists and masks of one model, or of one folder. Of two that are equally good for a layer, the first one wins.
/// `max_by_key` returns the last of equal items, so each lookup runs in reverse.
#[derive(Default)]
pub struct SidecarSet<'a> {
    lists: Vec<Scoped<ListSidecar>>,
    masks: Vec<Scoped<Arc<Mask<'a>>>>,
    pub padding_hints: Vec<PaddingHint<'a>>,
}

impl<'a> SidecarSet<'a> {
    /// Adds a variable to the set if it is a mask, a tokenizer's output or a list of labels, and returns whether it is
    /// one of these. `layer_names` has the names of the model's layers.
    pub fn add_if_sidecar(
        &mut self,
        variable: &Variable<'a>,
        layer_names: &HashSet<String>,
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
                self.padding_hints.push(PaddingHint {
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
        let scope = Scope::of_list(variable, layer_names);
        self.lists.push(Scoped::new(scope, layer_names, list));
        Ok(true)
    }

    /// The best ids for a layer of `samples` rows. They may have the wrong length, which a later check reports.
    ///
    /// `other_lengths` are the counts of other things that a list may label, such as the features. A list of the wrong
    /// length is passed over if it has one of those lengths, unless the user named it.
    pub fn best_ids(&self, layer: &str, samples: usize, other_lengths: &[usize]) -> Option<LabelList> {
        let best = self
            .lists
            .iter()
            .rev()
            .filter(|scoped| scoped.may_give_ids(layer, samples, other_lengths))
            .max_by_key(|scoped| scoped.ids_rank(layer, samples))?;
        Some(best.sidecar.list.clone())
    }

    /// The best ids in a folder's set, for any of the folder's layers that has `samples` rows.
    pub fn best_folder_ids(&self, samples: usize) -> Option<LabelList> {
        let other_lengths = [];
        self.best_ids(ANY_LAYER, samples, &other_lengths)
    }

    /// The list that the user means by `name`, for a layer of `samples` rows.
    pub fn list_named(&self, name: &str, layer: &str, samples: usize) -> Option<LabelList> {
        let best = self
            .lists
            .iter()
            .rev()
            .filter(|scoped| answers_to(&scoped.sidecar.list.name, name))
            .max_by_key(|scoped| scoped.name_rank(name, layer, samples))?;
        Some(best.sidecar.list.clone())
    }

    /// The mask with the narrowest scope around a layer, preferring one with `samples` rows on a tie.
    pub fn best_mask(&self, layer: &str, samples: usize) -> Option<Arc<Mask<'a>>> {
        let best = self
            .masks
            .iter()
            .rev()
            .filter(|scoped| scoped.may_serve(layer))
            .max_by_key(|scoped| {
                (
                    scoped.scope.specificity(layer),
                    scoped.sidecar.samples() == samples,
                )
            })?;
        Some(best.sidecar.clone())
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
