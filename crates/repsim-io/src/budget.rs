//! The memory that readers may take of a run's budget.
//!
//! Reading has two phases. *Opening* reads a file's header and labels, and parses a text table or a pickle whole. Files
//! are opened one at a time, so a reader may have the whole budget.
//!
//! *Unpacking* decompresses an array on first use. Many threads may do that while the engine works, so together they
//! get only an eighth of the budget. A thread that needs more than that waits until no other is unpacking, and may then
//! have half of the budget.
//!
//! A *refusal* is an error that says that the budget is too small.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use bytesize::ByteSize;
use repsim_core::Error;

/// The memory that the process takes before it does any work. Most of that is its code, of which a debug build has
/// more.
pub const PROCESS_BYTES: u64 = if cfg!(debug_assertions) {
    30 << 20
} else {
    20 << 20
};
/// The memory that one id or label takes apart from its characters, including its entries in the tables that match
/// rows.
const LABEL_OVERHEAD_BYTES: u64 = 200;
/// How many copies of a label's characters are held.
const LABEL_TEXT_COPIES: u64 = 3;
/// Every refusal has this text in its message, which is how [`is_over_memory_budget`] recognises one.
const REFUSAL_ADVICE: &str = "; give ⟦memory ";

/// The whole process's memory budget, in bytes. The default has no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadBudget(pub u64);

impl Default for ReadBudget {
    fn default() -> Self {
        Self(u64::MAX)
    }
}

/// About how much memory `count` labels take once they are ids, if their texts have `text_bytes` in all.
pub fn label_bytes(count: u64, text_bytes: u64) -> u64 {
    count
        .saturating_mul(LABEL_OVERHEAD_BYTES)
        .saturating_add(text_bytes.saturating_mul(LABEL_TEXT_COPIES))
}

/// Whether an error says that the memory budget is too small, rather than that the file is bad.
pub fn is_over_memory_budget(error: &Error) -> bool {
    error.marked().contains(REFUSAL_ADVICE)
}

impl ReadBudget {
    /// What a reader may hold while it opens a file.
    pub(crate) fn for_opening(self) -> u64 {
        self.0.saturating_sub(PROCESS_BYTES)
    }

    /// What all threads share while they unpack arrays. The share is small, since a shard (one worker of a split run)
    /// unpacks arrays when the engine's buffers are already full.
    pub(crate) fn shared_for_unpacking(self) -> u64 {
        self.for_opening() / 8
    }

    /// The most that one thread may hold while it unpacks an array.
    pub(crate) fn for_unpacking(self) -> u64 {
        self.for_opening() / 2
    }

    /// The error message for a budget that is too small. It advises a budget that would leave a reader `bytes` for
    /// `what`, with a margin for the rest of the file.
    pub(crate) fn refusal(self, what: &str, bytes: u64) -> String {
        let needed_mib = PROCESS_BYTES.saturating_add(bytes).div_ceil(1 << 20);
        let margin_mib = needed_mib.div_ceil(8);
        let advised_mib = needed_mib + margin_mib;
        format!(
            "a memory budget of {} is too small for {what}{REFUSAL_ADVICE}{advised_mib}MiB⟧ or more",
            ByteSize(self.0)
        )
    }

    /// Fails if a reader that is opening a file cannot have `bytes`. `what` names their use in the message.
    pub(crate) fn check_opening(self, what: &str, bytes: u64) -> Result<(), String> {
        if bytes <= self.for_opening() {
            Ok(())
        } else {
            Err(self.refusal(what, bytes))
        }
    }

    /// Fails if a thread that is unpacking an array cannot have `bytes`. `what` names their use in the message.
    pub(crate) fn check_unpacking(self, what: &str, bytes: u64) -> Result<(), String> {
        // The thread may have only half of what opening may, so the budget for opening must be twice `bytes`.
        self.check_opening(what, bytes.saturating_mul(2))
    }

    /// Waits until other threads leave `bytes` free for unpacking. A thread must not call this while it holds another
    /// reservation, or it could wait for itself.
    pub(crate) fn reserve(self, bytes: u64) -> Reservation {
        // A thread never waits if nothing is reserved, so a request beyond the shared amount runs alone.
        let must_wait = |reserved: &mut Reserved| {
            reserved.bytes > 0 && reserved.bytes.saturating_add(bytes) > self.shared_for_unpacking()
        };
        let mut reserved = RELEASED
            .wait_while(lock_reserved(), must_wait)
            .unwrap_or_else(PoisonError::into_inner);
        reserved.bytes += bytes;
        Reservation { bytes }
    }
}

/// The sum of all threads' reservations, and the process that those threads belong to.
struct Reserved {
    process_id: u32,
    bytes: u64,
}

/// Signalled when a reservation is dropped.
static RELEASED: Condvar = Condvar::new();

fn lock_reserved() -> MutexGuard<'static, Reserved> {
    static RESERVED: Mutex<Reserved> = Mutex::new(Reserved {
        process_id: 0,
        bytes: 0,
    });
    let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    // A forked child inherits the sum, but not the threads that would release it. So the child starts from 0.
    if reserved.process_id != std::process::id() {
        *reserved = Reserved {
            process_id: std::process::id(),
            bytes: 0,
        };
    }
    reserved
}

/// Bytes that a thread may use until it drops this.
pub struct Reservation {
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock_reserved().bytes -= self.bytes;
        RELEASED.notify_all();
    }
}
