//! The helpers that several test files share. Most test files take them all, with `use crate::support::*`.

#[macro_use]
mod devices;

mod assertions;
mod correlations;
mod error_rates;
mod file_contents;
mod fixtures;
mod measure_sets;
mod memory_budget;
#[cfg(target_os = "linux")]
mod peak_memory;
mod processes;
mod read_counts;
mod reading;
mod sandbox;
mod scoring;
mod seeded_data;
mod shards;
mod stimuli;

pub use assertions::*;
pub use correlations::*;
pub use error_rates::*;
pub use file_contents::*;
pub use fixtures::*;
pub use measure_sets::*;
pub use memory_budget::*;
#[cfg(target_os = "linux")]
pub use peak_memory::*;
pub use processes::*;
pub use read_counts::*;
pub use reading::*;
pub use sandbox::*;
pub use scoring::*;
pub use seeded_data::*;
pub use shards::*;
pub use stimuli::*;
