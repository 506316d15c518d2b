//! Sparse matrices, as each package saves them. They are not read. Each becomes a skipped node, whose message says
//! how to make the matrix dense.

use crate::node::Node;

const SCIPY_LAYOUTS: [&str; 7] = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"];
/// The names of the arrays that a saved SciPy matrix may consist of.
const SCIPY_PARTS: [&str; 10] = [
    "data",
    "indices",
    "indptr",
    "row",
    "col",
    "coords",
    "offsets",
    "format",
    "shape",
    "_is_array",
];

pub fn of_torch() -> Node<'static> {
    Node::unreadable("it is a sparse tensor; save its .to_dense()")
}

pub fn of_matlab() -> Node<'static> {
    Node::unreadable("it is a MATLAB sparse matrix; save full() of it")
}

fn of_scipy() -> Node<'static> {
    Node::unreadable("it is a SciPy sparse matrix; save its .toarray()")
}

/// The node for a pickled object, if its class is one such as `csr_matrix`.
pub fn of_scipy_class(class: &str) -> Option<Node<'static>> {
    let layout = class.strip_suffix("_matrix").or(class.strip_suffix("_array"))?;
    SCIPY_LAYOUTS.contains(&layout).then(of_scipy)
}

/// The node for a group of arrays, if they are the parts of a sparse matrix, as `scipy.sparse.save_npz`, AnnData and
/// h5sparse write them.
pub fn saved_by_scipy(entries: &[(String, Node)]) -> Option<Node<'static>> {
    let has = |part: &str| entries.iter().any(|(name, _)| name == part);
    let has_layout = (has("format") && has("shape")) || (has("indices") && has("indptr"));
    let has_only_parts = entries
        .iter()
        .all(|(name, _)| SCIPY_PARTS.contains(&name.as_str()));
    (has("data") && has_layout && has_only_parts).then(of_scipy)
}
