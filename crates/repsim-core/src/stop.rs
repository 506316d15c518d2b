//! Lets long numerical work notice that its run has been stopped.
//!
//! Most work ends at its next [read of a layer](crate::Control::stoppable). A decomposition reads none for many seconds,
//! so it asks here. Each thread of a pool knows of the run that it serves, since a pool serves one run at a time.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// The longest time that a waiting thread goes without checking the stop flag.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    static OF_THIS_THREAD: OnceCell<PoolStop> = const { OnceCell::new() };
}

/// The stop flag of the run that a pool is serving. Clones share the outer cell, so that a kept pool can change flags.
#[derive(Clone, Default)]
pub struct PoolStop(Arc<Mutex<Arc<AtomicBool>>>);

impl PoolStop {
    /// Makes this what [`check`] looks at, on the current thread.
    pub fn attach_to_this_thread(&self) {
        OF_THIS_THREAD.with(|stop| {
            stop.get_or_init(|| self.clone());
        });
    }

    /// Follows another run's flag from now on.
    pub fn follow(&self, flag: Arc<AtomicBool>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = flag;
    }
}

pub(crate) fn fail_if_set(flag: &AtomicBool) -> Result<()> {
    if flag.load(Ordering::Relaxed) {
        Err(Error::new(ErrorKind::Interrupted, "stopped on request"))
    } else {
        Ok(())
    }
}

/// Fails once the run that this thread serves has been asked to stop.
pub fn check() -> Result<()> {
    OF_THIS_THREAD.with(|stop| match stop.get() {
        Some(PoolStop(flag)) => fail_if_set(&flag.lock().unwrap_or_else(PoisonError::into_inner)),
        None => Ok(()),
    })
}

/// Does work that cannot [`check`], such as a library's, on a thread of its own. If the run is stopped, this fails at
/// once, and that thread is left to finish by itself.
pub fn abandon_if_stopped<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(work()).is_ok())
        .map_err(|cause| Error::failure(format!("cannot start a thread: {cause}")))?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => check()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::failure("a thread ended without its result"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_never_ends_is_abandoned_once_the_run_stops() {
        let stop = PoolStop::default();
        stop.attach_to_this_thread();
        assert_eq!(abandon_if_stopped(|| Ok(7)).unwrap(), 7);

        stop.follow(Arc::new(AtomicBool::new(true)));
        let (_never_used, endless) = mpsc::channel::<()>();
        let outcome = abandon_if_stopped(move || endless.recv().map_err(Error::failure));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Interrupted);
    }
}
