//! NumPy's `.npz`: an archive of `.npy` files.

use std::io::{self, Read};

use super::archive::Archive;
use super::{npy, sparse};
use crate::budget::ReadBudget;
use crate::limits;
use crate::node::{Fault, Node};

/// An array of numbers with no more bytes than this has its checksum compared as it is opened.
const SMALL_ARRAY_BYTES: u64 = 4 << 10;

/// The arrays among the members `names`, each under its name without `.npy`.
pub fn open(archive: &mut Archive, names: &[String], budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let mut arrays = Vec::new();
    for name in names {
        let Some(stem) = name.strip_suffix(".npy") else {
            continue;
        };
        let node = open_member(archive, name, budget).map_err(|cause| format!("'{stem}': {cause}"))?;
        arrays.push((stem.to_owned(), node));
    }
    Ok(sparse::saved_by_scipy(&arrays).unwrap_or(Node::Dict(arrays)))
}

fn open_member(archive: &mut Archive, name: &str, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let member = archive.member(name)?;
    let mut reader = archive.zip.by_name(name)?;
    let node = npy::open(&mut reader, member.storage, member.bytes, budget)?;

    // The zip reader verifies the checksum only when it reaches the member's end. So read and discard up to `max_bytes`
    // more, which verifies a small member now. A skipped array gets a higher limit, since it may have been skipped only
    // because its header is damaged. Texts and pickles have been read to the end already.
    let max_bytes = if node.skip_reason().is_some() {
        limits::LABEL_BYTES
    } else {
        SMALL_ARRAY_BYTES
    };
    io::copy(&mut reader.take(max_bytes), &mut io::sink())
        .map_err(|cause| format!("it is damaged: {cause}"))?;
    Ok(node)
}
