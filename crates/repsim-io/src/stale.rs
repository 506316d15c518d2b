//! Retries after a stale file handle, for the readers of inputs and for the store.

use std::io;
use std::time::Duration;

/// The wait before each retry after a stale handle.
const RETRY_DELAYS_MS: [u64; 4] = [0, 10, 100, 1000];

/// Tries again where NFS says that a handle is stale, as it does once another node has replaced the file. `attempt` must
/// open the file anew.
pub fn retry_if_stale<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for milliseconds in RETRY_DELAYS_MS {
        match attempt() {
            Err(cause) if cause.kind() == io::ErrorKind::StaleNetworkFileHandle => {
                std::thread::sleep(Duration::from_millis(milliseconds))
            }
            outcome => return outcome,
        }
    }
    attempt()
}
