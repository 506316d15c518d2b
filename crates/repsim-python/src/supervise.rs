//! Runs work without the GIL, while the calling thread listens for Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use repsim::{Error, ErrorKind, Event, Options, Result};

use crate::settings::{Settings, as_keyword};

pub fn raise(error: Error) -> PyErr {
    let message = error.spelled(as_keyword);
    if error.kind() == ErrorKind::Input {
        PyValueError::new_err(message)
    } else {
        PyRuntimeError::new_err(message)
    }
}

/// The work's warnings are issued once it has succeeded.
pub fn supervise<R: Send>(
    py: Python,
    settings: &Settings,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Options) -> Result<R> + Send,
) -> PyResult<R> {
    let stop = Arc::<AtomicBool>::default();
    let mut warnings = Vec::new();
    let options = settings.options().map_err(raise)?.stop_on(stop.clone());
    let outcome = py.detach(|| {
        std::thread::scope(|scope| {
            // The channel closes when the work ends.
            let (sender, events) = mpsc::channel();
            let worker =
                scope.spawn(move || work(options.on_event(move |event| drop(sender.send(event.clone())))));
            let mut signal = Ok(());
            loop {
                match events.recv_timeout(Duration::from_millis(50)) {
                    Err(RecvTimeoutError::Disconnected) => break,
                    Ok(Event::Warning(warning)) => warnings.push(warning.spelled(as_keyword)),
                    Ok(Event::Progress { step, share, .. }) if let Some(progress) = &progress => {
                        signal = signal
                            .and_then(|()| Python::attach(|py| progress.call1(py, (step, share)).map(drop)));
                    }
                    _ => {}
                }
                signal = signal.and_then(|()| Python::attach(|py| py.check_signals()));
                stop.store(signal.is_err(), Ordering::Relaxed);
            }
            let outcome = worker.join().unwrap_or_else(|_| {
                Err(Error::failure(
                    "repsim has a bug, so it gives no result; please report this",
                ))
            });
            signal.and(outcome.map_err(raise))
        })
    })?;
    py.import("repsim_rs._warnings")?
        .call_method1("issue", (warnings,))?;
    Ok(outcome)
}
