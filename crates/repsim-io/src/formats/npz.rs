//! NumPy's `.npz`: an archive of `.npy` files.

use std::io::{self, Read};

use super::archive::Archive;
use super::{npy, sparse};
use crate::budget::ReadBudget;
use crate::limits;
use crate::node::{Fault, Node};

/// An array of numbers that is no longer than this is checked as it is opened.
const SMALL_BYTES: u64 = 4 << 10;

pub fn open(archive: &mut Archive, names: &[String], budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let mut members = Vec::new();
    for (name, stem) in names
        .iter()
        .filter_map(|name| Some((name, name.strip_suffix(".npy")?)))
    {
        let node = member(archive, name, budget).map_err(|cause| format!("'{stem}': {cause}"))?;
        members.push((stem.to_owned(), node));
    }
    Ok(sparse::saved_by_scipy(&members).unwrap_or(Node::Dict(members)))
}

fn member(archive: &mut Archive, name: &str, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let (storage, bytes) = archive.member(name)?;
    let mut reader = archive.zip.by_name(name)?;
    let node = npy::open(&mut reader, storage, bytes, budget)?;
    // The reader compares the checksum at the member's end, which is where texts and pickles have left it. An array that is
    // passed over may be one whose header is damaged.
    let most_bytes = if node.unfit().is_some() {
        limits::LABEL_BYTES
    } else {
        SMALL_BYTES
    };
    io::copy(&mut reader.take(most_bytes), &mut io::sink())
        .map_err(|cause| format!("it is damaged: {cause}"))?;
    Ok(node)
}
