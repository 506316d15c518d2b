//! Flattens a tree of nodes into its leaves, each named by its keys and indices.

use super::Node;

/// A node that has no others in it.
#[derive(Clone)]
pub struct Leaf<'a> {
    /// Its keys and indices, with dots between them.
    pub name: String,
    /// The leaf's name without its index in the list of batches: `fc` for `3.fc`. The batches of one layer share this
    /// name. The outermost list around the leaf is taken for the list of batches, or else the outermost tuple. `None`
    /// if the leaf lies in neither.
    pub list: Option<String>,
    /// Whether the list of batches is a tuple.
    pub is_in_tuple: bool,
    pub node: Node<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Dict,
    List,
    Tuple,
}

/// One step from a container to a node in it.
struct PathStep {
    container: Container,
    /// A key, or an index as text.
    key: String,
}

impl<'a> Leaf<'a> {
    fn new(node: Node<'a>, path: &[PathStep]) -> Self {
        let outermost = |container| path.iter().position(|step| step.container == container);
        let batch_step = outermost(Container::List).or_else(|| outermost(Container::Tuple));
        let name_without = |step: usize| dotted(path[..step].iter().chain(&path[step + 1..]));
        Self {
            name: dotted(path.iter()),
            list: batch_step.map(name_without),
            is_in_tuple: batch_step.is_some_and(|step| path[step].container == Container::Tuple),
            node,
        }
    }
}

fn dotted<'p>(steps: impl Iterator<Item = &'p PathStep>) -> String {
    Vec::from_iter(steps.map(|step| step.key.as_str())).join(".")
}

impl<'a> Node<'a> {
    /// The leaves in order, each named by its keys and indices alone.
    pub(crate) fn into_leaves(self) -> Vec<Leaf<'a>> {
        let no_prefix = "";
        self.leaves(no_prefix)
    }

    /// The leaves in order, with `name` before each one's keys.
    pub(crate) fn leaves(self, name: &str) -> Vec<Leaf<'a>> {
        let mut path = Vec::new();
        if !name.is_empty() {
            path.push(PathStep {
                container: Container::Dict,
                key: name.to_owned(),
            });
        }
        let mut leaves = Vec::new();
        gather(self, &mut path, &mut leaves);
        leaves
    }
}

/// Adds the leaves of the node at `path`.
fn gather<'a>(node: Node<'a>, path: &mut Vec<PathStep>, leaves: &mut Vec<Leaf<'a>>) {
    match node {
        Node::Nothing => {}
        Node::Dict(entries) => {
            for (key, child) in entries {
                path.push(PathStep {
                    container: Container::Dict,
                    key,
                });
                gather(child, path, leaves);
                path.pop();
            }
        }
        Node::List(items) => gather_items(Container::List, items, path, leaves),
        Node::Tuple(items) => gather_items(Container::Tuple, items, path, leaves),
        node => leaves.push(Leaf::new(node, path)),
    }
}

/// Adds the leaves of a list or a tuple. Items that are all labels make one leaf.
fn gather_items<'a>(
    container: Container,
    items: Vec<Node<'a>>,
    path: &mut Vec<PathStep>,
    leaves: &mut Vec<Leaf<'a>>,
) {
    let label = |item: &Node| match item {
        Node::Label(text) => Some(text.clone()),
        _ => None,
    };
    if !items.is_empty()
        && let Some(labels) = items.iter().map(label).collect::<Option<Vec<String>>>()
    {
        leaves.push(Leaf::new(Node::Labels(labels), path));
        return;
    }

    for (index, item) in items.into_iter().enumerate() {
        path.push(PathStep {
            container,
            key: index.to_string(),
        });
        gather(item, path, leaves);
        path.pop();
    }
}
