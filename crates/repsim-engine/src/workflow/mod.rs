//! Takes a run from its request to its results: in memory, or through a folder that is planned, worked on and merged.

mod folder;
mod in_memory;
mod merge;
mod notes;
mod planned;
mod status;
mod work_folder;

pub use folder::Folder;
pub use in_memory::score;
pub use planned::PlannedFolder;
pub use status::Progress;
pub use work_folder::clear_work;
