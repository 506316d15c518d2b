//! What one device has at hand while it works.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use repsim_core::{Backend, Error, ErrorKind, Layer, Precision, Result};
use repsim_devices::host;
use repsim_io::LayerName;
use repsim_io::store::{Spill, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Surveyed, Surveys};
use crate::plan::{MemoryBudget, Plan};
use crate::request::{Control, DeviceKind, Request, Step};

/// Fails if the inputs of these layers have changed, so that nothing computed from them is kept.
pub type Guard<'a> = &'a (dyn Fn(Range<usize>) -> Result<()> + Sync);

pub struct Context<'a> {
    pub plan: &'a Plan,
    pub backend: &'a dyn Backend,
    pub layers: &'a [Layer<'a>],
    pub names: &'a [LayerName],
    pub surveys: &'a Surveys,
    pub store: &'a Store,
    pub budget: MemoryBudget,
    pub control: &'a Control,
    pub step: &'a Step<'a>,
    pub guard: Guard<'a>,
    /// The files that [`Self::resumable`] has left for the present unit.
    pub bookmarks: Mutex<Vec<Spill>>,
}

impl<'a> Context<'a> {
    pub fn surveyed(&self, layer: usize) -> Surveyed<'a> {
        self.surveys.of(self.plan, layer)
    }

    /// Does some work with the same layers on the host, in f64.
    pub fn in_f64<R>(&self, work: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
        let request = Request {
            precision: Precision::F64,
            ..self.plan.request.clone()
        };
        let plan = &Plan {
            request,
            device: DeviceKind::Cpu,
            ..self.plan.clone()
        };
        // A plan for a GPU has set aside no host memory for stacks.
        let stacks = if self.budget.capacity.is_some() {
            (self.budget.stacks + self.budget.scratch) / 2
        } else {
            self.budget.stacks
        };
        let budget = MemoryBudget {
            stacks,
            scratch: self.budget.stacks + self.budget.scratch - stacks,
            capacity: None,
            ..self.budget
        };
        let backend = &*host::f64_backend(budget.scratch);
        self.within(
            Context {
                plan,
                backend,
                budget,
                bookmarks: Mutex::default(),
                ..*self
            },
            work,
        )
    }

    /// Does some work [in f64](Self::in_f64) if its layer is [promoted](super::promotion), and otherwise in this context.
    pub fn in_f64_if<R>(&self, is_promoted: bool, work: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
        if is_promoted {
            self.in_f64(work)
        } else {
            work(self)
        }
    }

    /// Does some work on the same device, with other layers. It may leave bookmarks, and no spill files.
    pub fn with_zoo<R>(
        &self,
        plan: &Plan,
        layers: &[Layer],
        surveys: &Surveys,
        work: impl FnOnce(&Context) -> Result<R>,
    ) -> Result<R> {
        let guard = &|_| (self.guard)(0..self.layers.len());
        self.within(
            Context {
                plan,
                layers,
                names: &[],
                surveys,
                guard,
                bookmarks: Mutex::default(),
                ..*self
            },
            work,
        )
    }

    fn within<R>(&self, inner: Context, work: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
        let outcome = work(&inner);
        self.bookmarks
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(inner.take_bookmarks());
        outcome
    }

    /// Writes a layer's spill file of one block, and counts the layer as prepared.
    pub fn spill(&self, kind: &str, layer: usize, bytes: &[u8]) -> Result<()> {
        Spill::new(self.store, kind, layer)?.save(bytes, || (self.guard)(layer..layer + 1))?;
        self.step.advance(1.0);
        Ok(())
    }

    /// Takes `step` for each item. Some loops cannot be cut into units, so this one leaves a bookmark with its state
    /// every 10 s and when it is stopped, and goes on from one that it finds.
    ///
    /// `name` must tell the loop from all others of the plan. A step that is interrupted must leave the state as it was.
    pub fn resumable<S: Serialize + DeserializeOwned, T>(
        &self,
        name: &str,
        mut state: S,
        items: impl Iterator<Item = T>,
        mut step: impl FnMut(&mut S, T) -> Result<()>,
    ) -> Result<S> {
        let file = Spill::bookmark(self.store, name);
        let mut saved = 0;
        if let Some(found) = file
            .as_ref()
            .and_then(|file| postcard::from_bytes(&file.load().ok()?).ok())
        {
            (saved, state) = found;
        }
        let save = |done: usize, state: &S| {
            let Some(file) = &file else { return Ok(0) };
            let bytes = postcard::to_stdvec(&(done, state)).map_err(Error::failure)?;
            file.save(&bytes, || (self.guard)(0..self.layers.len()))
                .map(|()| done)
        };
        let began = Instant::now();
        let every = self.control.checkpoint_every.unwrap_or(Duration::from_secs(10));
        let mut done = saved;
        let mut due = began + every;
        for item in items.skip(done) {
            let outcome = self.control.check().and_then(|()| step(&mut state, item));
            let start = Instant::now();
            done += usize::from(outcome.is_ok());
            if done > saved
                && outcome
                    .as_ref()
                    .map_or_else(|error| error.kind() == ErrorKind::Interrupted, |()| start >= due)
            {
                saved = save(done, &state)?;
                due = Instant::now() + every.max(40 * start.elapsed());
            }
            outcome?;
        }
        // The unit may have more loops, and be stopped in one of those.
        if done > saved && (saved > 0 || began.elapsed() > every / 10) {
            saved = save(done, &state)?;
        }
        self.bookmarks
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(file.filter(|_| saved > 0));
        Ok(state)
    }

    /// The bookmarks since the last call. Unless they are removed, they stay until the merge.
    pub fn take_bookmarks(&self) -> Vec<Spill> {
        std::mem::take(&mut self.bookmarks.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
