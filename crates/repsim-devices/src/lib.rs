//! Finds the threads, memory and GPUs that a process may use, and opens back ends on them.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod device;
mod gpu_setup;
mod hardware;
pub mod host;
mod limits;
mod spot_check;
mod threads;
mod workers;

pub use device::{Device, DeviceChoice, DeviceKind};
pub use gpu_setup::GpuSetup;
pub use hardware::{FLOPS_PER_VALUE_READ, Hardware};
pub use spot_check::spot_check;
pub use threads::Threads;
pub use workers::{WorkerRequest, Workers};
