//! Records which GPUs a run has used, since two that differ may round differently.

use std::fmt;

use repsim_core::{Warning, WarningKind};
use repsim_cuda::DeviceInfo;
use serde::{Deserialize, Serialize};

/// What a GPU's bits depend on, beside the plan: its model, and the versions of cuBLAS and NVRTC.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct GpuSetup {
    pub name: String,
    pub multiprocessors: usize,
    pub cublas: String,
    pub nvrtc: String,
}

impl GpuSetup {
    pub(crate) fn of(gpu: &DeviceInfo) -> Self {
        Self {
            name: gpu.name.clone(),
            multiprocessors: gpu.multiprocessors,
            cublas: gpu.cublas.clone(),
            nvrtc: gpu.nvrtc.clone(),
        }
    }

    /// A warning for a run that has used all of `setups`, if there are several.
    pub fn warning(setups: &[Self]) -> Option<Warning> {
        if setups.len() < 2 {
            return None;
        }
        let names: Vec<String> = setups.iter().map(Self::to_string).collect();
        let message = format!(
            "this run mixes GPUs that may round differently, so it keeps its tolerances but cannot be repeated \
             bit for bit: {}",
            names.join("; ")
        );
        Some(Warning::new(WarningKind::Device, message))
    }
}

impl fmt::Display for GpuSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {} SMs, cuBLAS {}, NVRTC {}",
            self.name, self.multiprocessors, self.cublas, self.nvrtc
        )
    }
}
