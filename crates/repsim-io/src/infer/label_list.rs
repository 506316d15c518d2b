//! A list with a label for each row of a layer, such as its ids or its groups.

use std::path::PathBuf;
use std::sync::Arc;

use crate::labels::{Ids, LabelKind};

/// Ids that the user pointed to. Even 0, 1, 2, … then name stimuli, and do not merely count rows.
/// `source` says in messages where the ids come from.
pub fn asked_ids(values: impl IntoIterator<Item: AsRef<str>>, source: String) -> Arc<Ids> {
    let is_named_by_user = true;
    Ids::new(values, source, is_named_by_user)
}

/// Labels that were saved with a layer, and where they lie.
#[derive(Clone)]
pub struct LabelList {
    /// The name of its column, array or file.
    pub name: String,
    /// The labels themselves. They need not be ids: groups and test sets have this type too.
    pub ids: Arc<Ids>,
    pub files: Vec<PathBuf>,
    /// Whether a wrong length is an error. Otherwise a list of the wrong length is taken to label something else.
    pub must_fit: bool,
    /// Whether the labels were saved inside a Python list or the like, such as a list of batches.
    pub is_inside_container: bool,
}

impl LabelList {
    /// Ids that belong to an array itself, and that no option refers to by a name.
    pub fn unnamed(ids: Arc<Ids>) -> Self {
        Self::carried("", ids)
    }

    /// Labels that an array carries itself, such as a table's column of groups.
    pub fn carried(name: &str, ids: Arc<Ids>) -> Self {
        Self {
            name: name.into(),
            ids,
            files: Vec::new(),
            must_fit: true,
            is_inside_container: false,
        }
    }

    /// How many labels it has.
    pub fn count(&self) -> usize {
        self.ids.values.len()
    }

    /// Whether each label names one stimulus.
    pub fn names_stimuli(&self) -> bool {
        self.ids.kind == LabelKind::Naming
    }
}
