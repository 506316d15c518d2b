//! Decides what becomes of each column of a table: a feature, a layer of its own, labels, or nothing.
//!
//! A reader describes each [`Column`]. `rules` gives each a role, and [`assemble()`] makes the arrays.

mod assemble;
mod column;
mod rules;

pub use assemble::assemble;
pub use column::{CellType, Column, TablePurpose, Trend};
