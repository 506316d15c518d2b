//! The tuned CPU back end, and the textbook [`reference`] that every back end is checked against.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod accumulate;
mod buffer;
mod cross;
mod epilogue;
mod gather;
mod kernel;
mod nuclear;
mod operations;
mod pairs;
mod panel;
mod product;
mod rank;
mod real;
pub mod reference;
mod rows;
mod select;
mod shuffler;
mod simd;
mod stack;
mod survey;
mod tables;
mod tile;
mod weighted;
mod workers;

use repsim_core::Precision;

pub use buffer::ask_for_huge_pages;
pub use simd::Isa;
use stack::Stack;

/// The CPU back end. It runs on the threads of the rayon pool that it is called in.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    precision: Precision,
    scratch: u64,
    isa: Isa,
}

impl Cpu {
    /// A back end that keeps its working memory within `scratch` bytes, by using fewer threads if need be.
    pub fn new(precision: Precision, scratch: u64) -> Self {
        Self {
            precision,
            scratch,
            isa: Isa::best(),
        }
    }

    /// The same, with the given instructions in place of the best ones.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// How many of `tasks` may run at once, if each needs `bytes`.
    fn lanes(&self, tasks: usize, bytes: usize) -> usize {
        let fit = (self.scratch / bytes.max(1) as u64) as usize;
        tasks.min(rayon::current_num_threads()).min(fit).max(1)
    }

    /// f16 values are held as f32 that have been rounded to f16, which gives the same products.
    fn rounds_to_half(&self) -> bool {
        self.precision == Precision::F16
    }
}
