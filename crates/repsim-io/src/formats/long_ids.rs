//! Lists of texts that are too long to be read: over [`limits::LABEL_BYTES`] in all.
//!
//! Such a list is skipped, unless it may hold the ids. Then it is an error, since skipping it would silently match rows
//! by position.

use crate::infer::name_hints::{IdNameConfidence, name_confidence};
use crate::limits;
use crate::node::{Fault, Node};
use crate::table::TablePurpose;

const TOO_LONG: &str = "it holds more text than ids may have";

/// The node that a reader gives in place of a list that is too long.
pub fn too_long_node() -> Node<'static> {
    Node::not_data(TOO_LONG)
}

/// The error for a list that is too long, and may hold the ids.
pub fn too_long_error(name: &str) -> Fault {
    format!(
        "'{name}' may hold the ids, and has over {} MiB of text; save shorter ones, name others with ⟦ids⟧, or give \
         ⟦ids none⟧ to match rows by position",
        limits::LABEL_BYTES >> 20
    )
    .into()
}

/// Fails if `node`, or any entry within it, is a list that is too long and may hold the ids.
pub fn check_no_ids_skipped(name: &str, node: &Node, purpose: TablePurpose) -> Result<(), Fault> {
    if let Node::Dict(entries) = node {
        for (key, entry) in entries {
            check_no_ids_skipped(key, entry, purpose)?;
        }
        return Ok(());
    }

    // A node from `too_long_node` is recognised by its text.
    let is_too_long = node
        .skip_reason()
        .is_some_and(|skipped| skipped.cause == TOO_LONG);
    if is_too_long && may_be_ids(name, purpose) {
        Err(too_long_error(name))
    } else {
        Ok(())
    }
}

/// Whether `name` is what the user gave to `--ids`. Without that option, whether `name` is a usual name for ids.
fn may_be_ids(name: &str, purpose: TablePurpose) -> bool {
    let base_name = name.rsplit('/').next().unwrap_or(name);
    match purpose.ids {
        Some(requested) => requested == name || requested == base_name,
        None => name_confidence(base_name) >= IdNameConfidence::Likely,
    }
}
