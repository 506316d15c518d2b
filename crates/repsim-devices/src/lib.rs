//! Finds the threads, memory and GPUs that a process may use, and opens back ends on them.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod hardware;
pub mod host;
mod limits;
mod spot_check;
mod workers;

pub use hardware::{Device, DeviceKind, FLOPS_PER_VALUE_READ, GpuSetup, Hardware};
pub use spot_check::spot_check;
pub use workers::{Wanted, Workers};
