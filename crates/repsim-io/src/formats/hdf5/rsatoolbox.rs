//! The RDMs that rsatoolbox saves.

use crate::infer::words::name_confidence;
use crate::labels::{Ids, LabelKind};
use crate::node::Node;

/// rsatoolbox keeps one condensed RDM in each row, and describes the RDMs and the stimuli in two groups.
pub fn saved_rdms(root: &Node<'static>) -> Option<Node<'static>> {
    let Node::Numbers(mut rdms) = root.get("dissimilarities")?.clone() else {
        return None;
    };
    let best = |group: &str| {
        let leaves = root
            .get(group)
            .cloned()
            .into_iter()
            .flat_map(|group| group.leaves(""));
        let lists = leaves.filter_map(|leaf| {
            let labels = leaf.node.labels().ok()??;
            Some((
                Ids::new(labels, format!("'{group}/{}'", leaf.name), false),
                name_confidence(&leaf.name),
            ))
        });
        lists
            .max_by_key(|(ids, confidence)| (ids.kind, *confidence))
            .map(|(ids, _)| ids)
    };
    root.get("pattern_descriptors")?;
    rdms.ids = best("pattern_descriptors");
    rdms.titles.extend(
        best("rdm_descriptors")
            .iter()
            .filter(|names| names.kind == LabelKind::Naming)
            .flat_map(|names| names.values.clone()),
    );
    Some(Node::Dict(vec![("dissimilarities".into(), Node::Numbers(rdms))]))
}
