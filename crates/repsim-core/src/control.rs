//! How a caller watches a run and stops it.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::stop::fail_if_set;
use crate::{Layer, Result, Warning};

/// News from a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// How far one step of the run has come.
    #[non_exhaustive]
    Progress {
        /// Such as "reading" or "scoring".
        step: &'static str,
        /// The share of the step that is done: 0 when it begins, and 1 when it ends.
        share: f64,
    },
    /// Something that the user may want to know, such as the device.
    Note(String),
    /// Something may be wrong, and the run goes on. Each warning comes once.
    Warning(Warning),
    /// Some finished work is being saved, which a later process will not have to repeat.
    Saved,
}

/// Takes events, on any thread.
pub type Notify = Arc<dyn Fn(&Event) + Send + Sync>;

/// Is called on the caller's thread, now and then, while other threads do the work.
pub type WhileWaiting = Arc<dyn Fn() + Send + Sync>;

/// How a caller watches and stops one run. The default does neither.
#[derive(Default)]
pub struct Control {
    stop: Arc<AtomicBool>,
    notify: Option<Notify>,
    /// The time between checkpoints, or `None` for the default.
    pub checkpoint_every: Option<Duration>,
    /// What the caller's thread does meanwhile, if anything.
    pub while_waiting: Option<WhileWaiting>,
    warned: Mutex<HashSet<Warning>>,
}

impl Control {
    /// Once `stop` is set, the run saves its finished work and fails with [`Interrupted`](crate::ErrorKind::Interrupted).
    pub fn new(stop: Arc<AtomicBool>, notify: Option<Notify>, checkpoint_every: Option<Duration>) -> Self {
        Self {
            stop,
            notify,
            checkpoint_every,
            while_waiting: None,
            warned: Mutex::default(),
        }
    }

    fn send(&self, event: Event) {
        if let Some(notify) = &self.notify {
            notify(&event);
        }
    }

    /// Sends the caller a note.
    pub fn note(&self, text: impl Into<String>) {
        self.send(Event::Note(text.into()));
    }

    /// Tells the caller that work is being saved.
    pub fn saved(&self) {
        self.send(Event::Saved);
    }

    /// Sends the caller each of these warnings that it has not had yet.
    pub fn warn(&self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings {
            let is_new = self
                .warned
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(warning.clone());
            if is_new {
                self.send(Event::Warning(warning));
            }
        }
    }

    /// Starts a step of the progress report. It is done once the amounts given to [`Step::advance`] add up to `total`.
    pub fn begin(&self, name: &'static str, total: f64) -> Step<'_> {
        self.send(Event::Progress {
            step: name,
            share: 0.0,
        });
        Step {
            control: self,
            name,
            total,
            done: Mutex::new(0.0),
        }
    }

    /// Tells the caller that its thread is waiting for the work.
    pub fn waiting(&self) {
        if let Some(while_waiting) = &self.while_waiting {
            while_waiting();
        }
    }

    /// The flag that stops the run.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    /// Fails once the run has been asked to stop.
    pub fn check(&self) -> Result<()> {
        fail_if_set(&self.stop)
    }

    /// The layer, with reads that fail once the run is stopped. So a long computation ends at its next read.
    pub fn stoppable<'a>(&self, layer: &Layer<'a>) -> Layer<'a> {
        let stop = self.stop.clone();
        layer.guarded(move || fail_if_set(&stop))
    }
}

/// One step's progress.
pub struct Step<'a> {
    control: &'a Control,
    name: &'static str,
    total: f64,
    done: Mutex<f64>,
}

impl Step<'_> {
    /// Reports that `amount` more of the step is done.
    pub fn advance(&self, amount: f64) {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        *done += amount;
        if amount > 0.0 {
            // Rounding may leave the amounts just short of the total, and the last share must still be 1.
            let share = if *done > self.total * (1.0 - 1e-9) {
                1.0
            } else {
                *done / self.total
            };
            self.control.send(Event::Progress {
                step: self.name,
                share,
            });
        }
    }
}
