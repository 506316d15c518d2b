//! The memory that work needs, and the memory that it gets.

/// The memory that one device's work may take, beyond what is held for the whole run.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    /// For stacks in host memory.
    pub stacks: u64,
    /// For the back end's own use.
    pub scratch: u64,
    /// The bytes that stacks may take on each of the run's GPUs, or `None` if they lie in host memory.
    pub capacity: Option<u64>,
    /// Whether this one process does all the work of both stages.
    pub alone: bool,
}

/// What a group of measures needs. All but `flops` are bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Memory held until the merge.
    pub held: u64,
    /// Stacks that are alive at once.
    pub stacks: u64,
    /// Other memory that one unit takes.
    pub unit: u64,
    /// The least that the back end can work in.
    pub scratch: u64,
    /// What one operation takes on a GPU, where that cannot be cut into blocks.
    pub gpu_scratch: u64,
    /// More memory that would save much time.
    pub optional_bytes: u64,
    /// Per-layer files in the work folder.
    pub disk: u64,
    /// The work of making those files.
    pub flops: f64,
}
