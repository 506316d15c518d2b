//! What people look at: the HTML report, figures, and the long CSV.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod colour;
mod export;
mod families;
mod figures;
mod labels;
mod map;
mod methods;
mod options;
mod page;
mod save;

pub use export::write_csv;
pub use options::ReportOptions;
pub use save::{save_csv, save_report};

use repsim_engine::results::REPORT_MARK as MARK;
