//! Calls the library for Python. The work runs without the GIL while the calling thread listens for Ctrl-C, and
//! errors become exceptions.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use repsim::{Error, ErrorKind, Event, Options, Result};

use crate::settings::{Settings, as_keyword};

/// The longest time between two checks for Ctrl-C.
const SIGNAL_CHECK_EVERY: Duration = Duration::from_millis(50);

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

/// Runs `work` on another thread, which Ctrl-C stops. `progress` is called as the work advances, and the work's
/// warnings are issued in Python once it has succeeded.
pub fn run_interruptibly<R: Send>(
    py: Python,
    settings: &Settings,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Options) -> Result<R> + Send,
) -> PyResult<R> {
    let stop = Arc::<AtomicBool>::default();
    // The options hold the only sender, so the channel closes when the work ends.
    let (sender, events) = mpsc::channel();
    let options = settings.options().map_err(to_exception)?.stop_on(stop.clone());
    let options = options.on_event(move |event| {
        let _ = sender.send(event.clone());
    });

    let (warnings_or_exception, joined) = py.detach(|| {
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || work(options));
            let warnings_or_exception = collect_warnings_until_done(events, progress.as_ref(), &stop);
            (warnings_or_exception, worker.join())
        })
    });

    // A Python exception, as from Ctrl-C, has stopped the work. It is raised in place of the work's own error.
    let warnings = warnings_or_exception?;
    // Joining fails only if the worker panicked.
    let Ok(outcome) = joined else {
        return Err(to_exception(Error::failure(
            "repsim has a bug, so it gives no result; please report this",
        )));
    };
    let value = outcome.map_err(to_exception)?;
    py.import("repsim_rs._warnings")?
        .call_method1("issue", (warnings,))?;
    Ok(value)
}

/// Takes the work's events until it ends, and gives its warnings. On an exception, from Ctrl-C or from `progress`, it
/// sets `stop` and gives that exception at once.
fn collect_warnings_until_done(
    events: Receiver<Event>,
    progress: Option<&Py<PyAny>>,
    stop: &AtomicBool,
) -> PyResult<Vec<String>> {
    let mut warnings = Vec::new();
    loop {
        let event = match events.recv_timeout(SIGNAL_CHECK_EVERY) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return Ok(warnings),
        };
        if let Some(Event::Warning(warning)) = &event {
            warnings.push(warning.spelled(as_keyword));
        }
        if let Err(exception) =
            Python::attach(|py| report_progress_and_check_signals(py, event.as_ref(), progress))
        {
            stop.store(true, Ordering::Relaxed);
            return Err(exception);
        }
    }
}

/// Calls `progress` if the event reports progress, and runs Python's signal handlers, which raise on Ctrl-C.
fn report_progress_and_check_signals(
    py: Python,
    event: Option<&Event>,
    progress: Option<&Py<PyAny>>,
) -> PyResult<()> {
    if let Some(&Event::Progress { step, share, .. }) = event
        && let Some(progress) = progress
    {
        progress.call1(py, (step, share))?;
    }
    py.check_signals()
}
