//! A whole side of a zoo as one tree in memory: which of its parts are models.

use super::item::Side;
use super::models::NamedNode;
use super::reading::Reading;
use super::stacks;
use crate::manifest::Axis;
use crate::node::Node;

fn items<'n, 'a>(node: &'n Node<'a>) -> &'n [Node<'a>] {
    if let Node::List(items) | Node::Tuple(items) = node {
        items
    } else {
        &[]
    }
}

/// Whether it is a list or a tuple of layers or batches, and not one of a layer's rows.
fn holds_arrays(node: &Node, is_rdm: bool) -> bool {
    let is_array = |item: &Node| {
        matches!(item, Node::Frame(_))
            || item
                .array()
                .is_some_and(|array| array.shape().len() > usize::from(!is_rdm))
    };
    !items(node).is_empty() && items(node).iter().all(is_array)
}

fn is_stack_of_rdms(node: &Node) -> bool {
    node.array()
        .and_then(|array| stacks::axes(array).ok())
        .is_some_and(|axes| axes.contains(&Axis::Layer))
}

/// In a dict, an entry that holds several layers is a model, and any other is a layer without one. Anything but a dict
/// is one layer, or a list of them.
pub fn arrays_in<'a>(tree: Node<'a>, side: Side, reading: &Reading) -> Vec<NamedNode<'a>> {
    let is_rdm = reading.has_rdms(side);
    let options = reading.options;
    let named = |model: &str, name: &str, node| NamedNode {
        model: model.into(),
        name: name.into(),
        node,
    };
    let holds_dicts =
        |node: &Node| matches!(node, Node::Dict(_)) || matches!(items(node), [Node::Dict(_), ..]);
    let Node::Dict(entries) = tree else {
        let name = if holds_dicts(&tree) {
            ""
        } else if is_rdm {
            "rdm"
        } else {
            "layer"
        };
        return vec![named("", name, tree)];
    };
    // Each stack of subjects is a model of its own, so that two targets are never pooled.
    let are_targets = options.subjects && side == Side::Against && !options.join;
    let entry = |(key, node): (String, Node<'a>)| {
        let is_list = holds_arrays(&node, is_rdm);
        if holds_dicts(&node) {
            named(&key, "", node)
        } else if are_targets && (is_list || is_rdm && is_stack_of_rdms(&node)) {
            let node = if is_list {
                Node::Tuple(items(&node).to_vec())
            } else {
                node
            };
            named(&key, "subject", node)
        } else if is_list && !options.join && !super::batches::is_of_samples(&node, is_rdm) {
            named(&key, "layer", node)
        } else {
            named("", &key, node)
        }
    };
    entries.into_iter().map(entry).collect()
}
