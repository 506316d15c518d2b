//! Parallel loops with a fixed number of tasks in flight. A plain parallel iterator has no such bound
//! once loops nest, because a waiting thread steals more outer work, and with it more memory.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use repsim_core::Result;

/// Maps `items` in order on `lanes` threads, each of which makes its scratch once.
pub fn each_with<I, S, R>(
    items: I,
    lanes: usize,
    scratch: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&mut S, I::Item) -> Result<R> + Sync,
) -> Result<Vec<R>>
where
    I: Iterator + Send,
    R: Send,
{
    if lanes == 1 {
        let mut scratch = scratch()?;
        return items.map(|item| work(&mut scratch, item)).collect();
    }
    let queue = Mutex::new(Some(items.enumerate()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || lock().as_mut()?.next();
    let lane = |_| -> Result<Vec<(usize, R)>> {
        let Some(first) = next() else {
            return Ok(Vec::new());
        };
        let mut scratch = scratch()?;
        std::iter::once(first)
            .chain(std::iter::from_fn(next))
            .map(|(index, item)| Ok((index, work(&mut scratch, item).inspect_err(|_| *lock() = None)?)))
            .collect()
    };
    let done: Vec<_> = (0..lanes)
        .into_par_iter()
        .with_max_len(1)
        .map(lane)
        .collect::<Result<_>>()?;
    let mut done: Vec<_> = done.into_iter().flatten().collect();
    done.sort_unstable_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// Maps `items` in order on `lanes` threads.
pub fn each<I, R>(items: I, lanes: usize, work: impl Fn(I::Item) -> Result<R> + Sync) -> Result<Vec<R>>
where
    I: Iterator + Send,
    R: Send,
{
    each_with(items, lanes, || Ok(()), |(), item| work(item))
}

/// The threads that each of `lanes` outer tasks may use for itself.
pub fn share(lanes: usize) -> usize {
    rayon::current_num_threads().div_ceil(lanes)
}
