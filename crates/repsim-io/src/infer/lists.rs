//! Turns the leaves of a file or a model in memory into variables. The items of a list may be layers, batches of one
//! layer, or its samples.
//!
//! A leaf is an array or a list of labels in a tree of dicts and lists.

use std::collections::BTreeMap;

use super::annotations::is_annotation;
use super::axes;
use super::batch_names::BatchName;
use super::origin::Origin;
use super::variable::{SampleCountDoubt, Variable, joined_by_name};
use crate::labels::Ids;
use crate::node::{Leaf, Node};

/// A list in memory with more arrays than this is taken to have one array for each sample.
const MOST_LAYERS: usize = 128;

/// What the items of a list are.
enum ListKind {
    Layers,
    /// Layers or batches. Only arrays of the same width can be batches of one layer.
    LayersOrBatches {
        /// How many arrays have each width, which is the length of the last axis.
        arrays_by_width: BTreeMap<usize, usize>,
    },
    /// The samples of one layer.
    Samples {
        count: usize,
    },
    /// Batches, since the user has asked for `join`.
    Batches,
}

impl ListKind {
    /// Guesses the kind from a list's items. It is for runs without the option `join`.
    fn of(items: &[&Leaf], origin: &Origin) -> Self {
        let shapes: Vec<&[usize]> = items
            .iter()
            .filter_map(|item| item.node.array())
            .map(|array| array.shape())
            .collect();
        let is_tuple = items.iter().all(|item| item.is_in_tuple);
        if origin.is_in_memory() && shapes.len() == items.len() && are_samples(&shapes, is_tuple) {
            return Self::Samples { count: shapes.len() };
        }

        // A Hugging Face model gives its layers as the tuple `hidden_states`.
        let are_hidden_states = items.iter().all(|item| {
            item.list
                .as_ref()
                .is_some_and(|list| list.ends_with("hidden_states"))
        });
        if is_tuple && (origin.is_in_memory() || are_hidden_states) {
            return Self::Layers;
        }

        let mut arrays_by_width = BTreeMap::new();
        for shape in shapes {
            if let [_, .., width] = shape {
                *arrays_by_width.entry(*width).or_default() += 1;
            }
        }
        Self::LayersOrBatches { arrays_by_width }
    }

    /// Whether the items are pieces of one variable.
    fn is_one_variable(&self) -> bool {
        matches!(self, Self::Samples { .. } | Self::Batches)
    }

    /// The message for an item of the list named `list`, if that item may be a batch.
    fn doubt(&self, item: &Node, list: &str, origin: &Origin) -> Option<String> {
        let shape = item.array()?.shape();
        match self {
            Self::LayersOrBatches { arrays_by_width } => {
                let count = *arrays_by_width.get(shape.last()?)?;
                if count < 2 {
                    return None;
                }
                let as_layers = origin.axes_flag(list, &axes::usual(shape.len()));
                Some(format!(
                    "its {count} items of one width may be batches of one layer, or layers; give ⟦join true⟧ \
                     for batches, or {as_layers} for layers"
                ))
            }
            Self::Samples { count } if shape.len() > 1 => {
                let as_samples = origin.axes_flag(list, &axes::usual(shape.len() + 1));
                Some(format!(
                    "its {count} items may be batches of one layer, or samples; give ⟦join true⟧ for \
                     batches, or {as_samples} for samples"
                ))
            }
            _ => None,
        }
    }
}

/// Whether arrays in memory are the samples of one layer. They must all have one shape, and one of these must hold:
///
/// - there are more than [`MOST_LAYERS`] of them,
/// - they are several vectors in a list,
/// - they are in a list, and outnumber the rows of each array.
///
/// A tuple does not count as a list here.
fn are_samples(shapes: &[&[usize]], is_tuple: bool) -> bool {
    let Some(first_shape @ [rows, ..]) = shapes.first() else {
        return false;
    };
    let count = shapes.len();
    let are_vectors = first_shape.len() == 1;
    let is_list_of_rows = !is_tuple && count > 1 && (are_vectors || count > *rows);
    (count > MOST_LAYERS || is_list_of_rows) && shapes.iter().all(|shape| shape == first_shape)
}

/// Whether a node in memory is a list or a tuple with an array for each sample of one layer.
pub fn is_list_of_samples(node: &Node) -> bool {
    let (Node::List(items) | Node::Tuple(items)) = node else {
        return false;
    };
    let shapes: Option<Vec<&[usize]>> = items.iter().map(|item| Some(item.array()?.shape())).collect();
    let is_tuple = matches!(node, Node::Tuple(_));
    shapes.is_some_and(|shapes| are_samples(&shapes, is_tuple))
}

/// The variables of one file, or of one model in memory. `display_name_of` turns a variable's name into its name in
/// messages.
pub fn variables<'a>(
    mut leaves: Vec<Leaf<'a>>,
    origin: &Origin,
    display_name_of: impl Fn(&str) -> String,
    join: bool,
) -> Vec<Variable<'a>> {
    for leaf in &mut leaves {
        if origin.is_rdm {
            // An RDM covers all samples, so a list of RDMs is no list of batches or samples.
            leaf.list = None;
        } else if leaf.list.is_none() {
            // Arrays such as `fc_batch_0` and `fc_batch_1` are treated as the items of a list `fc`.
            leaf.list = BatchName::parse(&leaf.name).map(|batch| batch.series);
        }
    }
    if join {
        // Batches are joined in the order of their numbers. The sort is stable, so other leaves keep their order.
        leaves.sort_by_key(|leaf| BatchName::parse(&leaf.name).map(|batch| batch.number));
    }

    let kinds = list_kinds(&leaves, origin, join);
    let variables = leaves
        .into_iter()
        .map(|leaf| variable_of(leaf, &kinds, origin, &display_name_of));
    if join || kinds.values().any(ListKind::is_one_variable) {
        joined_by_name(variables)
    } else {
        variables.collect()
    }
}

/// The kind of each list that has any of `leaves`, by its name.
fn list_kinds(leaves: &[Leaf], origin: &Origin, join: bool) -> BTreeMap<String, ListKind> {
    let mut items_by_list = BTreeMap::<String, Vec<&Leaf>>::new();
    for leaf in leaves {
        if let Some(list) = &leaf.list {
            items_by_list.entry(list.clone()).or_default().push(leaf);
        }
    }

    let mut kinds = BTreeMap::new();
    for (list, items) in items_by_list {
        let kind = if join {
            ListKind::Batches
        } else {
            ListKind::of(&items, origin)
        };
        kinds.insert(list, kind);
    }
    kinds
}

/// A leaf as a variable of one piece. A batch or a sample takes the name of its list, by which it is then joined.
fn variable_of<'a>(
    leaf: Leaf<'a>,
    kinds: &BTreeMap<String, ListKind>,
    origin: &Origin,
    display_name_of: &impl Fn(&str) -> String,
) -> Variable<'a> {
    let mut name = leaf.name;
    let mut node = leaf.node;
    let mut count_doubt = None;
    let mut is_sample = false;
    if let Some(list) = &leaf.list {
        let kind = &kinds[list];
        is_sample = matches!(kind, ListKind::Samples { .. });
        if kind.is_one_variable() {
            name.clone_from(list);
        }
        count_doubt = kind.doubt(&node, list, origin).map(|text| SampleCountDoubt {
            display_name: display_name_of(list),
            text,
            is_settled_by_ids: true,
        });
    }

    let mut variable_origin = Origin {
        display_name: display_name_of(&name),
        ..origin.clone()
    };
    if let Node::Numbers(numbers) = &mut node {
        // The values may lie in other files than the one that was opened.
        variable_origin.files.extend(numbers.elsewhere.clone());
        if is_sample {
            *numbers = numbers.array.as_one_row().into();
        }
    }
    Variable {
        name,
        pieces: vec![node],
        origin: variable_origin,
        list: leaf.list,
        count_doubt,
    }
}

/// For a model that is read with `join`, and whose arrays are all vectors: makes rows of the vectors in two cases.
///
/// - A variable that was joined from several vectors gets one row for each.
/// - A dict of three or more vectors becomes one layer, with a row for each vector, and the keys as its ids.
pub fn vectors_as_rows(variables: &mut Vec<Variable>) {
    let has_only_vectors = variables
        .iter()
        .flat_map(|variable| &variable.pieces)
        .filter_map(Node::array)
        .all(|array| array.shape().len() == 1);
    if !has_only_vectors {
        return;
    }

    let is_dict_entry = |variable: &Variable| {
        !variable.origin.is_whole_file && matches!(variable.pieces[..], [Node::Numbers(_)])
    };
    let is_dict = variables.len() > 2 && variables.iter().all(is_dict_entry);
    for variable in variables.iter_mut() {
        let is_joined_layer = variable.pieces.len() > 1 && !is_annotation(variable);
        if !is_dict && !is_joined_layer {
            continue;
        }
        for piece in &mut variable.pieces {
            let Node::Numbers(numbers) = piece else { continue };
            numbers.array = numbers.array.as_one_row();
            if is_dict {
                numbers.ids = Some(Ids::unasked([&variable.name], "its keys".into()));
            }
        }
    }

    if is_dict {
        for variable in variables.iter_mut() {
            variable.name = "layer".into();
        }
        *variables = joined_by_name(std::mem::take(variables));
    }
}
