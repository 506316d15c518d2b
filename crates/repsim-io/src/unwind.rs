//! Catches the panics of other crates' parsers, so that a damaged file gives an error and not a crash.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::node::Fault;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is about to become an error, so that a panic hook should not report it.
pub fn is_catching_panics() -> bool {
    CATCHING.get()
}

/// Runs a parser, and turns its panic into the fault "it is damaged".
pub fn catch_panic<T>(parse: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let was_catching = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(parse));
    CATCHING.set(was_catching);
    outcome.unwrap_or_else(|_| Err("it is damaged".into()))
}
