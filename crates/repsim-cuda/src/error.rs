//! Errors: CUDA's status codes with what was being done, and calls that break the back end's contract.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::cublas::sys::cublasStatus_t;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::sys::nvrtcResult;
use repsim_core::{Error, Result};

/// Turns a status of the driver, cuBLAS or NVRTC into a result.
pub(crate) trait OrCouldNot<T> {
    /// `action` continues "CUDA could not …".
    fn or_could_not(self, action: impl Display) -> Result<T>;
}

impl<T> OrCouldNot<T> for Result<T, DriverError> {
    fn or_could_not(self, action: impl Display) -> Result<T> {
        self.map_err(|error| {
            let cause = error
                .error_string()
                .map(|text| text.to_string_lossy())
                .unwrap_or_default();
            Error::device(format!("CUDA could not {action}: {cause} ({:?})", error.0))
        })
    }
}

impl OrCouldNot<()> for CUresult {
    fn or_could_not(self, action: impl Display) -> Result<()> {
        self.result().or_could_not(action)
    }
}

impl OrCouldNot<()> for cublasStatus_t {
    fn or_could_not(self, action: impl Display) -> Result<()> {
        self.result()
            .map_err(|_| Error::device(format!("cuBLAS could not {action}: {self:?}")))
    }
}

impl OrCouldNot<()> for nvrtcResult {
    fn or_could_not(self, action: impl Display) -> Result<()> {
        self.result()
            .map_err(|_| Error::device(format!("NVRTC could not {action}: {self:?}")))
    }
}

/// Kernels trust their arguments, so a call that breaks the contract stops here. `what` continues "the CUDA back end
/// needs …".
pub(crate) fn require(condition: bool, what: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(Error::failure(format!("the CUDA back end needs {what}")))
    }
}

/// Locks a mutex even if it is poisoned. That is sound for state that is consistent between any two of its updates.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
