//! The CUDA back end: kernels compiled by NVRTC, and cuBLAS products, on one stream.
//!
//! The driver and both libraries are loaded at run time, so a program starts without them.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod accumulate;
mod allocate;
mod backend;
mod band;
mod blas;
mod block;
mod budget;
mod cache;
mod compile;
mod cross;
mod device;
mod epilogue;
mod error;
mod fill;
mod foreign;
mod gather;
mod gemm;
mod kernel;
mod launch;
mod libraries;
mod memory;
mod operations;
mod outbox;
mod panel;
mod pending;
mod pick;
mod pinned;
mod pointer;
mod polar;
mod pool;
mod rank;
mod resample;
mod runs;
mod select;
mod stack;
mod survey;
mod transfer;
mod warm;

pub use backend::Cuda;
pub use budget::Shares;
pub use cudarc;
pub use device::{CallerContext, DeviceInfo, device, devices, free_memory};
pub use foreign::{Foreign, read_buffer};
pub use libraries::FORKED;
pub use pointer::check_buffer;
pub use pool::{Memory, memory_of};
use stack::Stack;
pub use warm::release_memory;

/// What the tests need to check the kernels against the real compiler.
#[doc(hidden)]
pub mod inspect {
    pub use crate::compile::{Compiled, Target, compile, join};
    pub use crate::launch::SIGNATURES;
}
