//! Takes a run from its request to its results: in memory, or through a folder that is planned, worked on and merged.

mod audit;
mod folder;
mod in_memory;
mod merge;
mod planned;
mod progress;
mod work_folder;
mod worker_notes;

pub use folder::Folder;
pub use in_memory::score;
pub use planned::PlannedFolder;
pub use progress::Progress;
pub use work_folder::clear_work;
