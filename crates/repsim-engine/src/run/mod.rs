//! Runs a plan's stages on devices, and keeps their checkpoints.

pub mod checkpoints;
mod inspect;
mod look;
mod stages;

pub use checkpoints::Stage;
pub use inspect::inspect;
pub use look::look;
pub use stages::{Runner, Site};
