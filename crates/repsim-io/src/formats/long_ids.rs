//! A list of texts that is too long to be read. If it may hold the ids, passing it over would match rows by position.

use crate::infer::words::{IdNameConfidence, name_confidence};
use crate::limits;
use crate::node::{Fault, Node};
use crate::table::Purpose;

const CAUSE: &str = "it holds more text than ids may have";

/// What a reader gives for such a list.
pub fn node() -> Node<'static> {
    Node::other(CAUSE)
}

pub fn refusal(name: &str) -> Fault {
    format!(
        "'{name}' may hold the ids, and has over {} MiB of text; save shorter ones, name others with ⟦ids⟧, or give \
         ⟦ids none⟧ to match rows by position",
        limits::LABEL_BYTES >> 20
    )
    .into()
}

/// Fails if such a list in `node` was named as the ids, or has a name that ids have.
pub fn check(name: &str, node: &Node, purpose: Purpose) -> Result<(), Fault> {
    if let Node::Dict(entries) = node {
        return entries
            .iter()
            .try_for_each(|(key, entry)| check(key, entry, purpose));
    }
    let last_name = name.rsplit('/').next().unwrap_or(name);
    let may_be_ids = || match purpose.ids {
        Some(asked) => asked == name || asked == last_name,
        None => name_confidence(last_name) >= IdNameConfidence::Likely,
    };
    let is_too_long = node.unfit().is_some_and(|unfit| unfit.cause == CAUSE);
    if is_too_long && may_be_ids() {
        Err(refusal(name))
    } else {
        Ok(())
    }
}
