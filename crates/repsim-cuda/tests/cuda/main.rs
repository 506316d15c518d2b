//! The CUDA back end against the CPU's, on a GPU or on the emulator.

mod compilation;
mod coverage;
mod discovery;
mod fixtures;
mod guarantees;
mod kept_memory;
mod operations;
