//! Runs a plan's stages on devices, and keeps their checkpoints.

pub mod checkpoints;
mod inspect;
mod look;
mod prepare_stage;
mod runner;
mod score_stage;

pub use checkpoints::Stage;
pub use inspect::inspect;
pub use look::look;
pub use runner::{Runner, Site};
