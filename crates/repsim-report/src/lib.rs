//! What people look at: the HTML report, figures, and the long CSV.
//!
//! `data` gathers what there is to show. The scripts in `figures` draw it, both within the `page` and for the files
//! beside it.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod data;
mod export;
mod figures;
mod methods;
mod options;
mod page;
mod save;

pub use export::{CsvForm, write_csv};
pub use options::ReportOptions;
pub use save::{save_csv, save_report};

// The text at the start of a page or figure that shows that repsim wrote the file, and so may replace it.
use repsim_engine::results::REPORT_MARK as MARK;
