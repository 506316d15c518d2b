//! Keeps raw layers and prepared panels on the device while their owners live and there is room.
//!
//! A *raw* layer is as it was stored. A *panel* is some rows of an operand, ready for a GEMM.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use repsim_core::Identity;

use crate::memory::Buffer;

/// How a panel holds its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encoding {
    /// In the narrow type, which is that of a GEMM's operands, one number for each value.
    Plain,
    /// Each f32 as several f16, for the tensor cores. A row is split in runs of `run_len` values, one for each GEMM.
    Split { run_len: usize },
}

impl Encoding {
    pub fn is_split(self) -> bool {
        self != Self::Plain
    }
}

/// What a cached buffer holds. Panels sort first and so are evicted first: a panel can be made again from a raw
/// layer without a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Panel {
        /// [`Operand::key`](repsim_core::Operand::key).
        operand: (usize, usize),
        first_row: usize,
        end_row: usize,
        height: usize,
        encoding: Encoding,
    },
    Raw {
        /// The key of the layer's [`Identity`].
        layer: usize,
    },
}

struct Entry {
    buffer: Arc<Buffer>,
    /// The layer and, for a panel, the recipe that turns the layer into an operand. The entry is dead once either is
    /// dropped. The entry's key holds their addresses, and these weak references keep those from being reused.
    owners: Vec<Weak<()>>,
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: BTreeMap<Key, Entry>,
}

impl Cache {
    pub fn get(&self, key: Key) -> Option<Arc<Buffer>> {
        self.entries.get(&key).map(|entry| entry.buffer.clone())
    }

    pub fn insert(&mut self, key: Key, buffer: &Arc<Buffer>, owners: &[&Identity]) {
        let owners = owners.iter().map(|owner| owner.watch()).collect();
        self.entries.insert(
            key,
            Entry {
                buffer: buffer.clone(),
                owners,
            },
        );
    }

    /// Removes the entries whose layer or recipe has been dropped.
    pub fn drop_dead(&mut self) {
        self.entries
            .retain(|_, entry| entry.owners.iter().all(|owner| owner.strong_count() > 0));
    }

    /// Drops the dead entries, and then others that are not in use, for as long as `needs_room` holds.
    pub fn evict_while(&mut self, needs_room: impl Fn() -> bool) {
        self.drop_dead();
        self.entries.retain(|_, entry| {
            let is_in_use = Arc::strong_count(&entry.buffer) > 1;
            is_in_use || !needs_room()
        });
    }
}
