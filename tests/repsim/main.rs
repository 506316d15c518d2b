//! The product as its users meet it: the library's functions and the `repsim` command.
//!
//! Each file tests one topic. What several files need is in `support`, and no test file imports from another.

#[macro_use]
mod support;

mod bad_input;
mod cluster;
mod command_line;
mod gpu_buffers;
mod gpus;
mod inputs;
mod manual;
mod matrices;
mod measures;
mod memory;
mod results;
mod rust_api;
mod scores;
mod statistics;
mod structure;
