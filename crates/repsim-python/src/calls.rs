//! Calls the library for Python. The work runs without the GIL while the calling thread listens for Ctrl-C, and
//! errors become exceptions.

use std::panic::{self, AssertUnwindSafe};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use repsim::{Error, ErrorKind, Event, Options, Result};

use crate::settings::{Settings, as_keyword};

/// Bad input becomes a `ValueError`, and any other error a `RuntimeError`.
pub fn to_exception(error: Error) -> PyErr {
    let message = error.spelled(as_keyword);
    if error.kind() == ErrorKind::Input {
        PyValueError::new_err(message)
    } else {
        PyRuntimeError::new_err(message)
    }
}

/// Parses the name of a measure or another choice. An unknown name gives an exception.
pub fn parse_name<T: FromStr<Err = Error>>(name: &str) -> PyResult<T> {
    name.parse().map_err(to_exception)
}

/// Runs `work` without the GIL, until it ends or Ctrl-C stops it. `progress` is called as the work advances, and the
/// work's warnings are issued in Python once it has succeeded.
pub fn run_interruptibly<R: Send>(
    py: Python,
    settings: &Settings,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Options) -> Result<R> + Send,
) -> PyResult<R> {
    let listener = Arc::new(Listener {
        progress,
        stop: Arc::default(),
        pending: Mutex::default(),
    });
    let options = settings
        .options()
        .map_err(to_exception)?
        .stop_on(listener.stop.clone());
    let for_events = listener.clone();
    let for_waiting = listener.clone();
    let options = options
        .on_event(move |event| for_events.record(event))
        .while_waiting(move || Python::attach(|py| for_waiting.poll_python(py)));

    let outcome_or_panic = py.detach(|| panic::catch_unwind(AssertUnwindSafe(|| work(options))));
    listener.poll_python(py);
    let pending = std::mem::take(&mut *listener.pending());
    // A Python exception, as from Ctrl-C, has stopped the work. It is raised in place of the work's own error.
    if let Some(exception) = pending.exception {
        return Err(exception);
    }
    let Ok(outcome) = outcome_or_panic else {
        return Err(to_exception(Error::failure(
            "repsim has a bug, so it gives no result; please report this",
        )));
    };
    let value = outcome.map_err(to_exception)?;
    if !pending.warnings.is_empty() {
        py.import("repsim_rs._warnings")?
            .call_method1("issue", (pending.warnings,))?;
    }
    Ok(value)
}

/// Collects the work's events on any thread, for the calling thread to pass on.
struct Listener {
    progress: Option<Py<PyAny>>,
    stop: Arc<AtomicBool>,
    pending: Mutex<Pending>,
}

#[derive(Default)]
struct Pending {
    /// The steps and their shares that `progress` has not been told yet.
    steps: Vec<(&'static str, f64)>,
    warnings: Vec<String>,
    /// From Ctrl-C or from `progress`.
    exception: Option<PyErr>,
}

impl Listener {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, event: &Event) {
        match event {
            Event::Warning(warning) => self.pending().warnings.push(warning.spelled(as_keyword)),
            &Event::Progress { step, share, .. } if self.progress.is_some() => {
                self.pending().steps.push((step, share))
            }
            _ => {}
        }
    }

    /// Calls `progress`, and runs Python's signal handlers, which raise on Ctrl-C. The first exception stops the work.
    fn poll_python(&self, py: Python) {
        if self.stop.load(Ordering::Relaxed) {
            return;
        }
        let reports = std::mem::take(&mut self.pending().steps);
        let report_all = |progress: &Py<PyAny>| {
            reports
                .iter()
                .try_for_each(|&report| progress.call1(py, report).map(drop))
        };
        let outcome = self.progress.as_ref().map_or(Ok(()), report_all);
        if let Err(exception) = outcome.and_then(|()| py.check_signals()) {
            self.pending().exception = Some(exception);
            self.stop.store(true, Ordering::Relaxed);
        }
    }
}
