//! How a GPU's memory is shared out.

/// What a plan may count on, on a GPU of some size. It does not depend on how much memory is free.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// What the context and cuBLAS leave.
    pub usable: u64,
    /// For stacks.
    pub stacks: u64,
    /// For stacks and the operations on them together. Layers are cached in whatever is left.
    pub work: u64,
}

impl Shares {
    /// For a GPU with `memory` bytes.
    pub fn of(memory: u64) -> Self {
        let usable = memory - (memory / 4).min(768 << 20);
        Self {
            usable,
            stacks: usable / 2,
            work: usable / 4 * 3,
        }
    }
}

/// One back end's limits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// The size of GPU that the work was planned for.
    pub planned: u64,
    /// What was free at the start.
    pub free: usize,
    /// For everything. The rest of the free memory is left to cuBLAS and to the allocator's rounding.
    pub all: usize,
    /// For stacks.
    pub stacks: usize,
    /// The size that batches and blocks are cut to. An operation holds up to four times as much. The shapes
    /// of products, and so their bits, follow from it, which is why it depends on `planned` alone.
    pub batch: usize,
}

impl Budget {
    pub fn new(free: usize, planned: u64) -> Self {
        Self {
            planned,
            free,
            all: free - free / 8,
            stacks: (free / 2).min(Shares::of(planned).stacks as usize),
            batch: 1 << (planned / 32).clamp(1 << 14, 1 << 30).ilog2(),
        }
    }
}
