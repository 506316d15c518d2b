//! HDF5, which is also what NetCDF-4, MAT files of version 7.3 and rsatoolbox's saved RDMs are.

mod attributes;
mod chunks;
mod datatype;
mod file;
mod follow;
mod index_checksums;
mod layout;
mod links;
mod lzf;
mod mat;
mod rows;
mod rsatoolbox;
mod scales;
mod streamed;
mod tree;
mod values;
mod windows;

use std::path::Path;

use crate::budget::ReadBudget;
use crate::node::{Fault, Node};
pub use mat::open as open_mat;

pub fn open(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let root = tree::read(path, budget)?;
    Ok(rsatoolbox::saved_rdms(&root).unwrap_or_else(|| with_paths(root)))
}

/// Names each array by its path, as `net/fc`.
fn with_paths(node: Node<'static>) -> Node<'static> {
    let Node::Dict(entries) = node else { return node };
    let flat = entries
        .into_iter()
        .flat_map(|(name, node)| match with_paths(node) {
            Node::Dict(inner) => inner
                .into_iter()
                .map(|(path, node)| (format!("{name}/{path}"), node))
                .collect(),
            node => vec![(name, node)],
        });
    let mut flat = Vec::from_iter(flat);
    flat.sort_by(|a, b| a.0.cmp(&b.0));
    Node::Dict(flat)
}
