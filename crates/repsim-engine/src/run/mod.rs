//! Runs a plan's stages on devices, and keeps their checkpoints.

pub mod checkpoints;
mod independence;
mod inspect;
mod prepare_stage;
mod runner;
mod score_stage;

pub use checkpoints::Stage;
pub use independence::check_independence;
pub use inspect::inspect;
pub use runner::{Runner, Site};
