//! The RDMs that rsatoolbox saves.

use std::sync::Arc;

use crate::infer::name_hints::name_confidence;
use crate::labels::{Ids, LabelKind};
use crate::node::Node;

/// The RDMs with their ids and names. `None` unless rsatoolbox saved the file.
///
/// rsatoolbox keeps one condensed RDM in each row of `dissimilarities`, and describes the stimuli in the group
/// `pattern_descriptors` and the RDMs in `rdm_descriptors`.
pub fn saved_rdms(root: &Node<'static>) -> Option<Node<'static>> {
    let Node::Numbers(mut rdms) = root.get("dissimilarities")?.clone() else {
        return None;
    };
    // Another program's file may have `dissimilarities` too, but not the group `pattern_descriptors`.
    root.get("pattern_descriptors")?;

    rdms.ids = best_descriptor(root, "pattern_descriptors");
    // Labels that repeat or merely count are no names for the RDMs.
    if let Some(names) = best_descriptor(root, "rdm_descriptors")
        && names.kind == LabelKind::Naming
    {
        rdms.titles.extend_from_slice(&names.values);
    }
    Some(Node::Dict(vec![("dissimilarities".into(), Node::Numbers(rdms))]))
}

/// The list in `group` that serves best as ids: first by the kind of its labels, and then by its name.
fn best_descriptor(root: &Node<'static>, group: &str) -> Option<Arc<Ids>> {
    let leaves = root.get(group)?.clone().into_leaves();
    let candidates = leaves.into_iter().filter_map(|leaf| {
        let labels = leaf.node.labels().ok().flatten()?;
        let ids = Ids::unasked(labels, format!("'{group}/{}'", leaf.name));
        Some((ids, name_confidence(&leaf.name)))
    });
    let (best_ids, _) = candidates.max_by_key(|(ids, confidence)| (ids.kind, *confidence))?;
    Some(best_ids)
}
