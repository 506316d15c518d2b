//! Reads HDF5 files. NetCDF-4 files, MAT files of version 7.3 and rsatoolbox's saved RDMs are HDF5 too.

mod attributes;
mod datatype;
mod file;
mod follow;
mod index_checksums;
mod layout;
mod links;
mod locate;
mod lzf;
mod mat;
mod rows;
mod rsatoolbox;
mod scales;
mod streamed;
mod tree;
mod unpack;
mod values;
mod windows;

use std::path::Path;

use crate::budget::ReadBudget;
use crate::node::{Fault, Node};
pub use mat::open as open_mat;

pub fn open(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let root = tree::read(path, budget)?;
    Ok(rsatoolbox::saved_rdms(&root).unwrap_or_else(|| flatten(root)))
}

/// Turns groups within groups into one sorted dict, in which each array is named by its path, such as `net/fc`.
fn flatten(node: Node<'static>) -> Node<'static> {
    let Node::Dict(entries) = node else { return node };
    let mut leaves = Vec::new();
    for (name, entry) in entries {
        match flatten(entry) {
            Node::Dict(inner_leaves) => {
                for (inner_path, leaf) in inner_leaves {
                    leaves.push((format!("{name}/{inner_path}"), leaf));
                }
            }
            leaf => leaves.push((name, leaf)),
        }
    }
    leaves.sort_by(|(path, _), (other_path, _)| path.cmp(other_path));
    Node::Dict(leaves)
}
