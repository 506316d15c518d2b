//! The ids, labels and masks that lie beside a model's layers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::{Result, Source};

use super::found::{LabelList, Mask, PaddingHint};
use super::item::{Item, Origin, Owner, Side};
use super::reading::Reading;
use super::words::{IdNameConfidence, name_confidence, words};
use crate::labels::Ids;
use crate::node::Node;
use crate::notices::shown;
use crate::options::ReadOptions;

const ID_FILES: [&str; 5] = ["ids.txt", "file_names.txt", "filenames.txt", "ids.npy", STIMULI];
/// This may be anything, so it counts only if it has a line for each row.
const STIMULI: &str = "stimuli.txt";
const MASK_FILES: [&str; 4] = ["attention_mask.npy", "attention_mask.pt", "mask.npy", "mask.pt"];

/// thingsvision writes the ids into `file_names_NAME.txt`.
fn lists_file_names(name: &str) -> bool {
    name.starts_with("file_names_") && name.ends_with(".txt")
}

/// The files that hold the ids or the labels that the user named.
fn named_files(options: &ReadOptions) -> Vec<String> {
    let ids = options.ids.as_deref().filter(|_| options.uses_ids());
    let stems = ids
        .into_iter()
        .chain(options.label_names())
        .map(|name| name.trim_end_matches(".txt"));
    stems
        .filter(|stem| !stem.contains('/'))
        .flat_map(|stem| [format!("{stem}.txt"), format!("{stem}.npy")])
        .collect()
}

/// Whether a file serves every layer in its folder.
pub fn serves_folder(file: &Path, options: &ReadOptions) -> bool {
    let name = file
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    ID_FILES.contains(&&*name)
        || lists_file_names(&name)
        || MASK_FILES.contains(&&*name)
        || named_files(options).contains(&name)
}

/// The names of a folder's files, sorted.
pub fn files_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    names
}

/// Reads such files. Masks are of use only beside tokens.
pub fn in_folder(folder: &Path, has_tokens: bool, reading: &Reading) -> Result<Vec<Item<'static>>> {
    let mut names = named_files(reading.options);
    if reading.options.uses_ids() {
        names.extend(ID_FILES.map(Into::into));
        if let [only] =
            &Vec::from_iter(files_in(folder).into_iter().filter(|name| lists_file_names(name)))[..]
        {
            names.push(only.clone());
        }
    }
    names.extend(MASK_FILES.into_iter().filter(|_| has_tokens).map(Into::into));
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    let read = |file: PathBuf| {
        let leaves = (reading.open)(&file)?.node.leaves("");
        let name = file
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let origin = Origin::new(Side::Zoo, Owner::Folder(folder.into()), shown(&file));
        let origin = Origin {
            files: vec![file],
            is_alone: true,
            ..origin
        };
        Ok(Item::new(
            name,
            leaves.into_iter().map(|leaf| leaf.node).collect(),
            origin,
        ))
    };
    let files = names
        .into_iter()
        .map(|name| folder.join(name))
        .filter(|file| file.is_file());
    let items = files.map(read).collect::<Result<Vec<_>>>()?;
    Ok(items.into_iter().filter(|item| !item.pieces.is_empty()).collect())
}

fn is_mask(item: &Item) -> bool {
    let name = words(item.last_name()).concat();
    let has_two_axes = |piece: &Node| {
        piece
            .array()
            .is_some_and(|array| matches!(array.shape(), [_, _] | [_, _, 1]))
    };
    matches!(
        name.trim_end_matches('s'),
        "mask" | "attentionmask" | "attnmask" | "attmask" | "inputmask"
    ) && item.pieces.iter().all(has_two_axes)
}

/// Whether it is among what a Hugging Face tokenizer gives beside the mask.
pub fn is_of_tokenizer(item: &Item) -> bool {
    ["input_ids", "token_type_ids", "position_ids"].contains(&item.last_name())
}

fn has_word(item: &Item, list: &[&str]) -> bool {
    words(item.last_name()).iter().any(|word| list.contains(&&**word))
}

/// Whether a name says that an array is not activations. Token ids and masks have two axes too.
pub fn is_annotation(item: &Item) -> bool {
    let of_integers = [
        "id", "ids", "idx", "index", "indices", "label", "labels", "mask", "target", "targets", "tokens", "y",
    ];
    let tensor = item.numbers().and_then(|numbers| numbers.array.tensor());
    matches!(
        &*item.last_name().to_lowercase(),
        "label" | "labels" | "targets" | "attention_mask"
    ) || tensor.is_some_and(|tensor| !tensor.holds_floats()) && has_word(item, &of_integers)
}

/// Whether an item may be a layer, as far as its name and its axes tell.
pub fn may_be_layer(item: &Item) -> bool {
    let is_list = item.rank() < 2
        && (!item.origin.is_rdm || name_confidence(item.last_name()) > IdNameConfidence::None);
    item.numbers().is_some() && !is_list && !is_annotation(item) && !is_mask(item) && !is_of_tokenizer(item)
}

/// The arrays that a list or a mask lies with.
enum Scope {
    /// Those whose names have this start, such as `text.`.
    Group(String),
    /// One array, as `train_ids` lies with `train`.
    Array(String),
}

impl Scope {
    /// The group that an item lies in.
    fn around(item: &Item) -> Self {
        let len = if item.origin.is_alone {
            0
        } else {
            item.name.len() - item.last_name().len()
        };
        Self::Group(item.name[..len].to_owned())
    }

    /// The more, the closer it is to a layer. `None` if the layer lies outside it.
    fn nearness(&self, layer: &str) -> Option<usize> {
        match self {
            Self::Group(start) => layer.starts_with(start).then_some(start.len()),
            Self::Array(name) => (layer == name).then_some(name.len()),
        }
    }
}

/// A list or a mask, with the layers that it is for.
struct Scoped<T> {
    scope: Scope,
    /// Whether its scope has layers. If not, as in `inputs.attention_mask`, it may serve any.
    is_taken: bool,
    value: T,
}

impl<T> Scoped<T> {
    fn new(scope: Scope, layers: &HashSet<String>, value: T) -> Self {
        Self {
            is_taken: layers.iter().any(|layer| scope.nearness(layer).is_some()),
            scope,
            value,
        }
    }

    fn nearness(&self, layer: &str) -> Option<usize> {
        self.scope.nearness(layer)
    }

    fn may_serve(&self, layer: &str) -> bool {
        !self.is_taken || self.nearness(layer).is_some()
    }
}

/// Whether the user means an item by `name`. `train_ids` answers to `ids`.
fn answers_to(item_name: &str, name: &str) -> bool {
    let rest = item_name.strip_suffix(name.trim_end_matches(".txt"));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '/', '_']))
}

struct Offered {
    list: LabelList,
    confidence: IdNameConfidence,
    /// Whether it may give the ids. Otherwise it is here since the groups or the split were named from it.
    may_be_ids: bool,
}

/// The lists and masks of one model, or of one folder.
#[derive(Default)]
pub struct Companions<'a> {
    lists: Vec<Scoped<Offered>>,
    masks: Vec<Scoped<Arc<Mask<'a>>>>,
    pub padding_hints: Vec<PaddingHint<'a>>,
}

impl<'a> Companions<'a> {
    /// Takes an item in if it is a list of labels or a mask, and says whether it did. A list `train_ids` belongs to
    /// `train`, if that is among the model's `layers`.
    pub fn offer(
        &mut self,
        item: &Item<'a>,
        layers: &HashSet<String>,
        options: &ReadOptions,
    ) -> Result<bool> {
        let Origin {
            label,
            files,
            is_alone,
            ..
        } = &item.origin;
        if let Some(pieces) = item.arrays().filter(|_| is_mask(item)) {
            let flat = pieces.into_iter().map(|piece| {
                if piece.shape().len() > 2 {
                    piece.along(2, 0)
                } else {
                    piece
                }
            });
            let mask = Mask {
                label: label.clone(),
                pieces: flat.collect(),
                files: files.clone(),
            };
            self.masks
                .push(Scoped::new(Scope::around(item), layers, Arc::new(mask)));
            return Ok(true);
        }
        if let Some(pieces) = item
            .arrays()
            .filter(|_| has_word(item, &["mask", "masks", "length", "lengths", "lens"]))
        {
            self.padding_hints.push(PaddingHint {
                name: item.name.clone(),
                pieces,
                holds_token_ids: false,
            });
        }
        if let Some(pieces) = item.arrays().filter(|_| is_of_tokenizer(item)) {
            let hint = PaddingHint {
                name: item.name.clone(),
                pieces,
                holds_token_ids: true,
            };
            self.padding_hints
                .extend((item.last_name() == "input_ids").then_some(hint));
            return Ok(true);
        }
        let is_asked = options
            .ids
            .as_deref()
            .is_some_and(|name| options.uses_ids() && answers_to(&item.name, name));
        let is_of_design = options.label_names().any(|name| answers_to(&item.name, name));
        let is_sure = is_asked || *is_alone && lists_file_names(&format!("{}.txt", item.name));
        let confidence = if is_sure {
            IdNameConfidence::Sure
        } else {
            name_confidence(item.last_name())
        };
        let is_text = item.pieces.iter().all(|piece| piece.array().is_none());
        let is_list = item
            .pieces
            .iter()
            .all(|piece| piece.array().is_none_or(|array| array.features() == 1));
        let is_single = matches!(item.pieces[..], [Node::Label(_)]);
        if confidence == IdNameConfidence::None && !is_text && !is_of_design || is_single || !is_list {
            return Ok(false);
        }
        let Some(labels) = item
            .pieces
            .iter()
            .map(Node::labels)
            .collect::<Result<Option<Vec<_>>>>()?
        else {
            return Ok(false);
        };
        let source = if *is_alone {
            label.clone()
        } else {
            format!("'{}'", item.name)
        };
        let may_be_anything = label.ends_with(STIMULI) || item.name.starts_with("file_names_");
        let list = LabelList {
            name: item.name.clone(),
            ids: Ids::new(labels.concat(), source, is_asked),
            files: files.clone(),
            is_binding: is_asked || confidence == IdNameConfidence::Sure && !may_be_anything,
            is_listed: item.list.is_some(),
        };
        let of_layer = item
            .name
            .rsplit_once('_')
            .filter(|(layer, _)| layers.contains(*layer));
        let scope = of_layer.map_or_else(|| Scope::around(item), |(layer, _)| Scope::Array(layer.into()));
        self.lists.push(Scoped::new(
            scope,
            layers,
            Offered {
                list,
                confidence,
                may_be_ids: is_asked || !is_of_design,
            },
        ));
        Ok(true)
    }

    /// The best ids for a layer of `samples` rows. A list whose length is among `others` names something else.
    pub fn ids(&self, layer: &str, samples: usize, others: &[usize]) -> Option<LabelList> {
        let suits = |scoped: &&Scoped<Offered>| {
            let Offered { list, may_be_ids, .. } = &scoped.value;
            let len = list.ids.values.len();
            let must_fit = list.is_binding && scoped.nearness(layer).is_some() && !others.contains(&len);
            *may_be_ids && (len == samples && scoped.may_serve(layer) || list.ids.is_asked || must_fit)
        };
        let merit = |scoped: &&Scoped<Offered>| {
            let Offered {
                list: LabelList { ids, .. },
                confidence,
                ..
            } = &scoped.value;
            (
                ids.is_asked,
                scoped.nearness(layer),
                ids.values.len() == samples,
                ids.kind,
                *confidence,
            )
        };
        self.lists
            .iter()
            .rev()
            .filter(suits)
            .max_by_key(merit)
            .map(|scoped| scoped.value.list.clone())
    }

    /// The list that the user means by `name`.
    pub fn named(&self, name: &str, layer: &str, samples: usize) -> Option<LabelList> {
        let lists = self
            .lists
            .iter()
            .rev()
            .filter(|scoped| answers_to(&scoped.value.list.name, name));
        let merit = |scoped: &&Scoped<Offered>| {
            let list = &scoped.value.list;
            (
                scoped.nearness(layer),
                list.ids.values.len() == samples,
                list.name == name,
            )
        };
        lists.max_by_key(merit).map(|scoped| scoped.value.list.clone())
    }

    pub fn mask(&self, layer: &str, samples: usize) -> Option<Arc<Mask<'a>>> {
        let merit = |scoped: &&Scoped<Arc<Mask>>| (scoped.nearness(layer), scoped.value.samples() == samples);
        self.masks
            .iter()
            .rev()
            .filter(|scoped| scoped.may_serve(layer))
            .max_by_key(merit)
            .map(|scoped| scoped.value.clone())
    }
}
