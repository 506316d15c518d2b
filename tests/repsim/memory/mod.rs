//! Runs and readers stay within `--memory`.

mod out_of_core;
mod readers;
