//! The threads that a run's parallel loops use: a pool that the process keeps between runs, or the caller's thread alone.
//!
//! Starting a pool takes longer than a small job does, and even waking one takes longer than a tiny job.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use repsim_core::stop::{POLL_INTERVAL, PoolStop};
use repsim_core::{Control, Error, Result};

use crate::hardware::Hardware;

/// The most pools that are kept while no run uses them.
const MOST_IDLE_POOLS: usize = 4;

/// The pools that no run is using, the oldest first. It is only ever locked by `try_lock`, since a fork may have copied
/// it while a thread held it.
static IDLE_POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

struct Pool {
    threads: ThreadPool,
    stop: PoolStop,
    /// The id of the process that has the threads. The child of a fork has none of them.
    process: u32,
}

impl Pool {
    fn start(count: usize) -> Result<Self> {
        let stop = PoolStop::default();
        let stop_for_threads = stop.clone();
        let threads = ThreadPoolBuilder::new()
            .num_threads(count)
            .start_handler(move |_| stop_for_threads.attach_to_this_thread())
            .build()
            .map_err(|cause| {
                Error::failure(format!("cannot start {count} threads: {cause}; lower ⟦threads⟧"))
            })?;
        Ok(Self {
            threads,
            stop,
            process: std::process::id(),
        })
    }

    fn take_idle(count: usize) -> Option<Self> {
        let mut idle = IDLE_POOLS.try_lock().ok()?;
        let process = std::process::id();
        // Dropping a parent's pool would signal threads that do not exist here.
        idle.extract_if(.., |pool| pool.process != process)
            .for_each(std::mem::forget);
        let index = idle
            .iter()
            .position(|pool| pool.threads.current_num_threads() == count)?;
        Some(idle.remove(index))
    }
}

/// The threads of one run. No other run uses them until this is dropped.
pub struct Threads {
    /// `None` for the caller's thread.
    pool: Option<Pool>,
}

impl Threads {
    /// The caller's thread alone, for a job that is over too soon to share or to stop.
    pub const OF_CALLER: Self = Self { pool: None };

    /// A pool of `count` threads, whose [checks](repsim_core::stop::check) follow `control`.
    pub fn pool(count: usize, control: &Control) -> Result<Self> {
        let pool = match Pool::take_idle(count) {
            Some(pool) => pool,
            None => Pool::start(count)?,
        };
        pool.stop.follow(control.stop_flag());
        Ok(Self { pool: Some(pool) })
    }

    /// A pool of all threads that the process may use, for work that has no options and is never stopped.
    pub fn all_allowed() -> Result<Self> {
        Self::pool(Hardware::default().threads()?, &Control::default())
    }

    /// Runs `work`, with its parallel loops on these threads.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        match &self.pool {
            Some(pool) => pool.threads.install(work),
            None if rayon::current_thread_index().is_some() => work(),
            None => as_pool_of_one(work).map_err(Error::failure)?,
        }
    }

    /// Like [`Self::install`], but the calling thread [tells `control`](Control::waiting) that it is waiting.
    pub fn install_and_wait<R: Send>(
        &self,
        control: &Control,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        let Some(pool) = &self.pool else {
            return self.install(work);
        };
        pool.threads.in_place_scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn(move |_| drop(sender.send(work())));
            loop {
                match receiver.recv_timeout(POLL_INTERVAL) {
                    Ok(outcome) => return outcome,
                    Err(RecvTimeoutError::Timeout) => control.waiting(),
                    // The scope passes the panic on, so this error is never seen.
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::failure("the work panicked")),
                }
            }
        })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.take()
            && let Ok(mut idle) = IDLE_POOLS.try_lock()
        {
            if idle.len() == MOST_IDLE_POOLS {
                idle.remove(0);
            }
            idle.push(pool);
        }
    }
}

/// Makes this thread the only worker of a new pool, until `work` is done. Outside any pool, the work's parallel loops
/// would go to rayon's global one. This thread must not be a worker already.
fn as_pool_of_one<R: Send>(work: impl FnOnce() -> R + Send) -> Result<R, ThreadPoolBuildError> {
    let mut worker = None;
    let pool = ThreadPoolBuilder::new()
        .num_threads(1)
        .spawn_handler(|unstarted| {
            worker = Some(unstarted);
            Ok(())
        })
        .build()?;

    let mut outcome = None;
    let job: Box<dyn FnOnce() + Send + '_> =
        Box::new(|| outcome = Some(panic::catch_unwind(AssertUnwindSafe(work))));
    // SAFETY: only the lifetime changes. The job runs within `worker.run()` below and nowhere else, since the pool has no
    // other worker, so it ends before anything that it borrows.
    let job: Box<dyn FnOnce() + Send + 'static> = unsafe { std::mem::transmute(job) };
    pool.spawn(job);
    // A worker returns once its pool is dropped and the pool's jobs are done.
    drop(pool);
    if let Some(worker) = worker {
        worker.run();
    }
    match outcome {
        Some(Ok(value)) => Ok(value),
        Some(Err(panic)) => panic::resume_unwind(panic),
        None => unreachable!("a pool runs its jobs before it ends"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::thread::{self, ThreadId};

    use rayon::prelude::*;
    use repsim_core::stop;

    use super::*;

    fn threads_of_a_loop(threads: &Threads) -> HashSet<ThreadId> {
        let ids = || {
            Ok((0..1000)
                .into_par_iter()
                .map(|_| thread::current().id())
                .collect())
        };
        threads.install(ids).unwrap()
    }

    #[test]
    fn a_tiny_job_stays_on_the_callers_thread_and_leaves_it_as_it_was() {
        for _ in 0..2 {
            assert_eq!(
                threads_of_a_loop(&Threads::OF_CALLER),
                [thread::current().id()].into()
            );
            assert_eq!(rayon::current_thread_index(), None);
        }
        let panics = || Threads::OF_CALLER.install::<()>(|| panic!("planted"));
        assert!(panic::catch_unwind(panics).is_err());
        assert_eq!(rayon::current_thread_index(), None);
    }

    #[test]
    fn a_pool_is_kept_for_the_next_run_and_follows_its_flag() {
        let stopped = Control::new(Arc::new(AtomicBool::new(true)), None, None);
        let first_run = Threads::pool(1, &stopped).unwrap();
        let ids = threads_of_a_loop(&first_run);
        assert!(first_run.install(stop::check).is_err());
        let run_beside_it = Threads::pool(1, &Control::default()).unwrap();
        assert_ne!(threads_of_a_loop(&run_beside_it), ids);

        drop(first_run);
        let next_run = Threads::pool(1, &Control::default()).unwrap();
        assert_eq!(threads_of_a_loop(&next_run), ids);
        assert!(next_run.install(stop::check).is_ok());
    }
}
