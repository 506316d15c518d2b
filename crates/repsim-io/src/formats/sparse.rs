//! Sparse matrices, as each package saves them. None is read, and each is named with the call that makes it dense.

use crate::node::Node;

const SCIPY_LAYOUTS: [&str; 7] = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"];

pub fn of_torch() -> Node<'static> {
    Node::unread("it is a sparse tensor; save its .to_dense()")
}

pub fn of_matlab() -> Node<'static> {
    Node::unread("it is a MATLAB sparse matrix; save full() of it")
}

fn of_scipy() -> Node<'static> {
    Node::unread("it is a SciPy sparse matrix; save its .toarray()")
}

/// For a pickled object of a class such as `csr_matrix`.
pub fn of_scipy_class(class: &str) -> Option<Node<'static>> {
    let layout = class.strip_suffix("_matrix").or(class.strip_suffix("_array"))?;
    SCIPY_LAYOUTS.contains(&layout).then(of_scipy)
}

/// For the arrays that `scipy.sparse.save_npz` writes, or that AnnData and h5sparse keep in a group.
pub fn saved_by_scipy(entries: &[(String, Node)]) -> Option<Node<'static>> {
    let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
    let is_part = |(name, _): &(String, Node)| {
        let parts = [
            "data", "indices", "indptr", "row", "col", "coords", "offsets", "format", "shape",
        ];
        parts.contains(&&**name) || name == "_is_array"
    };
    let has_layout = has("format") && has("shape") || has("indices") && has("indptr");
    (has("data") && has_layout && entries.iter().all(is_part)).then(of_scipy)
}
