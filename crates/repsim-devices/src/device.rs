//! The names of devices: what a user can ask for, and what a run ends up on.

use std::fmt;
use std::str::FromStr;

use repsim_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// Where to compute. It parses from, and prints as, its command-line name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// CUDA if a GPU is usable, else the CPU. A small job on data in host memory always takes the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// Every visible GPU. With none, it is an error.
    Cuda,
    /// One GPU, by its index among the visible ones.
    CudaOrdinal(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Cuda => f.pad("cuda"),
            Self::CudaOrdinal(ordinal) => f.pad(&format!("cuda:{ordinal}")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => return Ok(Self::Auto),
            "cpu" => return Ok(Self::Cpu),
            "cuda" => return Ok(Self::Cuda),
            _ => {}
        }
        match name.strip_prefix("cuda:").map(str::parse) {
            Some(Ok(ordinal)) => Ok(Self::CudaOrdinal(ordinal)),
            _ => Err(Error::input(format!(
                "unknown device '{name}': use auto, cpu, cuda or cuda:N"
            ))),
        }
    }
}

/// The CPU or CUDA, without saying which GPU. The two kinds round differently, so a result's bits depend on this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DeviceKind {
    Cpu,
    Cuda,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

/// The kind of device that a job gets.
#[derive(Clone, Debug)]
pub struct DeviceChoice {
    /// The CPU or CUDA.
    pub kind: DeviceKind,
    /// Why it was chosen, if the user left the choice open.
    pub reason: Option<String>,
    /// Whether the job is so small that it runs on the caller's thread.
    pub is_tiny: bool,
}

impl DeviceChoice {
    pub(crate) fn because(kind: DeviceKind, reason: impl ToString) -> Self {
        Self {
            reason: Some(reason.to_string()),
            ..kind.into()
        }
    }
}

impl From<DeviceKind> for DeviceChoice {
    fn from(kind: DeviceKind) -> Self {
        Self {
            kind,
            reason: None,
            is_tiny: false,
        }
    }
}
