//! Groups arrays in memory into models, and finds the layers of each.

use repsim_core::{Error, Result};

use super::layer_part::LayerPart;
use super::model::Model;
use super::origin::{Origin, Owner, Side};
use super::reading::ReadContext;
use super::sidecar_set::SidecarSet;
use super::variable::least_rank;
use super::{data_frame, lists, rdm_axes};
use crate::manifest::Axis;
use crate::node::{Leaf, Node};

/// The name that a `NamedNode` gives a dict or a list of dicts. It is empty, so that the layers' names start with the
/// dict's keys.
const NAMED_BY_KEYS: &str = "";

/// Something in memory, with its model and its name there.
#[derive(Clone)]
pub struct NamedNode<'a> {
    /// The model's name, which is empty for a layer without a model.
    pub model: String,
    /// The name of the layer, or of the list or dict that holds layers.
    pub name: String,
    /// An array, a table, labels, or several of those.
    pub node: Node<'a>,
}

impl<'a> NamedNode<'a> {
    fn in_model(model: String, name: &str, node: Node<'a>) -> Self {
        Self {
            model,
            name: name.into(),
            node,
        }
    }

    fn without_model(name: &str, node: Node<'a>) -> Self {
        Self::in_model(String::new(), name, node)
    }
}

/// The items of a list or a tuple. Any other node has none.
fn list_items<'n, 'a>(node: &'n Node<'a>) -> &'n [Node<'a>] {
    match node {
        Node::List(items) | Node::Tuple(items) => items,
        _ => &[],
    }
}

/// Whether a node is a list or a tuple of layers or batches, as opposed to a list of one layer's rows.
fn is_list_of_arrays(node: &Node, is_rdm: bool) -> bool {
    let may_be_layer = |item: &Node| match item {
        Node::Frame(_) => true,
        Node::Numbers(numbers) => numbers.array.shape().len() >= least_rank(is_rdm),
        _ => false,
    };
    let items = list_items(node);
    !items.is_empty() && items.iter().all(may_be_layer)
}

/// Whether a node is a dict or a list of dicts, so that its keys name the layers.
fn has_keys(node: &Node) -> bool {
    matches!(node, Node::Dict(_)) || matches!(list_items(node), [Node::Dict(_), ..])
}

fn is_stack_of_rdms(node: &Node) -> bool {
    let Some(array) = node.array() else {
        return false;
    };
    rdm_axes::from_shape(array).is_ok_and(|axes| axes.contains(&Axis::Layer))
}

/// Finds the models in `tree`, which is all that the user passed as the zoo, or as `against`. Only a dict has models.
/// Anything else is one layer, or a list of layers, without a model.
pub fn models_in_tree<'a>(tree: Node<'a>, side: Side, reading: &ReadContext) -> Vec<NamedNode<'a>> {
    let Node::Dict(entries) = tree else {
        let name = if has_keys(&tree) {
            NAMED_BY_KEYS
        } else if reading.has_rdms(side) {
            "rdm"
        } else {
            "layer"
        };
        return vec![NamedNode::without_model(name, tree)];
    };
    entries
        .into_iter()
        .map(|(key, node)| name_entry(key, node, side, reading))
        .collect()
}

/// An entry of a side's dict that holds several layers is a model. Any other entry is a layer without a model.
fn name_entry<'a>(key: String, node: Node<'a>, side: Side, reading: &ReadContext) -> NamedNode<'a> {
    let options = reading.options;
    let is_rdm = reading.has_rdms(side);
    let is_list = is_list_of_arrays(&node, is_rdm);
    // A target, such as a brain region, is a list of subjects or an array of their RDMs. Each is a model of its own, so
    // that the subjects of two targets are never mixed.
    let is_target = options.subjects && side == Side::Against && !options.join;

    if has_keys(&node) {
        NamedNode::in_model(key, NAMED_BY_KEYS, node)
    } else if is_target && is_list {
        // The list becomes a tuple, since the items of a list may be taken for batches, and those of a tuple are not.
        let subjects = Node::Tuple(list_items(&node).to_vec());
        NamedNode::in_model(key, "subject", subjects)
    } else if is_target && is_rdm && is_stack_of_rdms(&node) {
        NamedNode::in_model(key, "subject", node)
    } else if is_list && !options.join && (is_rdm || !lists::is_list_of_samples(&node)) {
        NamedNode::in_model(key, "layer", node)
    } else {
        NamedNode::without_model(&key, node)
    }
}

/// The layers of one side's arrays, in the order that they are given.
pub fn of_arrays<'a>(
    arrays: Vec<NamedNode<'a>>,
    side: Side,
    reading: &mut ReadContext,
) -> Result<Vec<LayerPart<'a>>> {
    let mut parts = Vec::new();
    for nodes in arrays.chunk_by(|a, b| a.model == b.model) {
        let model = model_of(nodes, side, reading)?;
        parts.extend(model.layers(&SidecarSet::default(), reading)?);
    }
    Ok(parts)
}

/// Gathers the variables of `nodes`, which all name the same model.
fn model_of<'a>(nodes: &[NamedNode<'a>], side: Side, reading: &mut ReadContext) -> Result<Model<'a>> {
    let model_name = &nodes[0].model;
    let origin = Origin {
        is_rdm: reading.has_rdms(side),
        ..Origin::new(side, Owner::Named(model_name.clone()), model_name.clone())
    };
    let display_name_of = |name: &str| {
        if model_name.is_empty() {
            name.to_owned()
        } else {
            format!("{model_name}/{name}")
        }
    };

    let mut leaves = Vec::new();
    for named in nodes {
        leaves.extend(named.node.clone().leaves(&named.name));
    }
    for leaf in &mut leaves {
        let display_name = display_name_of(&leaf.name);
        replace_frame_by_arrays(leaf, &display_name, &origin, reading)?;
    }

    Ok(Model {
        display_name: model_name.clone(),
        variables: lists::variables(leaves, &origin, display_name_of, reading.options.join),
        wanted_tensors: Vec::new(),
    })
}

/// If a leaf is a data frame, replaces it by the arrays that its columns make.
fn replace_frame_by_arrays(
    leaf: &mut Leaf,
    display_name: &str,
    origin: &Origin,
    reading: &mut ReadContext,
) -> Result<()> {
    let Node::Frame(frame) = &leaf.node else {
        return Ok(());
    };
    let mut purpose = reading.purpose(origin, &leaf.name);
    let declarations = reading.declarations.matching(origin, &leaf.name);
    purpose.is_rdm |= declarations
        .iter()
        .any(|declaration| declaration.has_glob() && declaration.describes_rdms());

    leaf.node = data_frame::to_arrays(display_name, frame, purpose, &mut reading.notices)
        .map_err(|cause| Error::input(cause).about(display_name))?;
    Ok(())
}
