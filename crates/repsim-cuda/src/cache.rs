//! Keeps raw layers and prepared panels on the device while their owners live and there is room.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use repsim_core::Identity;

use crate::memory::Buffer;

/// How a panel holds its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encoding {
    /// In the narrow type.
    Plain,
    /// Split for the tensor cores, in runs of so many values.
    Split { run_len: usize },
}

impl Encoding {
    pub fn is_split(self) -> bool {
        self != Self::Plain
    }
}

/// Panels sort first and so are evicted first: one can be made again from a raw layer without a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Panel {
        operand: (usize, usize),
        rows: (usize, usize),
        height: usize,
        encoding: Encoding,
    },
    Raw {
        layer: usize,
    },
}

struct Entry {
    buffer: Arc<Buffer>,
    /// These also keep the identities in the key from being given to other data.
    owners: Vec<Weak<()>>,
}

#[derive(Default)]
pub(crate) struct Cache(BTreeMap<Key, Entry>);

impl Cache {
    pub fn get(&self, key: Key) -> Option<Arc<Buffer>> {
        self.0.get(&key).map(|entry| entry.buffer.clone())
    }

    pub fn insert(&mut self, key: Key, buffer: &Arc<Buffer>, owners: &[&Identity]) {
        let owners = owners.iter().map(|owner| owner.watch()).collect();
        self.0.insert(
            key,
            Entry {
                buffer: buffer.clone(),
                owners,
            },
        );
    }

    pub fn drop_dead(&mut self) {
        self.0
            .retain(|_, entry| entry.owners.iter().all(|owner| owner.strong_count() > 0));
    }

    /// Drops the dead entries, and then others that are not in use, for as long as `needed` holds.
    pub fn evict_while(&mut self, needed: impl Fn() -> bool) {
        self.drop_dead();
        self.0
            .retain(|_, entry| Arc::strong_count(&entry.buffer) > 1 || !needed());
    }
}
