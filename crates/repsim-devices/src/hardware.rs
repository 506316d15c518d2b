//! Which devices a process was asked to use, and which it has.

use std::fmt;
use std::str::FromStr;

use rayon::{ThreadPool, ThreadPoolBuilder};
use repsim_core::{Control, Error, Layer, Result, Warning, WarningKind, counted};
use repsim_cpu::Isa;
use repsim_cuda::DeviceInfo;
use serde::{Deserialize, Serialize};

use crate::limits::{check_threads, default_memory, default_threads};

/// The size of GPU that a plan is made for where there is none to ask. A 2080 Ti, a T4 and a V100 all have more.
const USUAL_GPU_MEMORY: u64 = 10 << 30;

/// The budget that each thread needs. While it copies or converts an input, it holds up to half of that.
const THREAD_BYTES: u64 = 6 << 20;

/// The cost of reading one value, in the flops that a GEMM does in that time.
pub const FLOPS_PER_VALUE_READ: f64 = 200.0;

/// Two CPU cores do this much in 5 to 40 ms. On a GPU, even the smallest job takes dozens of launches and waits.
///
/// The limit is the same whether or not a GPU is warm, so that a repeated call gives the same bits.
const SMALL_JOB_FLOPS: f64 = 1e9;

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
    /// One GPU, by its place among the visible ones.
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
        let numbered = name
            .strip_prefix("cuda:")
            .and_then(|ordinal| ordinal.parse().ok())
            .map(Self::CudaOrdinal);
        numbered
            .or_else(|| {
                [Self::Auto, Self::Cpu, Self::Cuda]
                    .into_iter()
                    .find(|device| device.to_string() == name)
            })
            .ok_or_else(|| Error::input(format!("unknown device '{name}': use auto, cpu, cuda or cuda:N")))
    }
}

/// The part of the choice of device that a result's bits depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DeviceKind {
    Cpu,
    Cuda,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Cpu { "cpu" } else { "cuda" })
    }
}

/// What a process may use. What is not given comes from its environment.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Hardware {
    pub device: Device,
    pub threads: Option<usize>,
    pub memory: Option<u64>,
    pub gpu_memory: Option<u64>,
}

/// What a GPU's bits depend on, beside the plan.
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
        let DeviceInfo {
            name,
            multiprocessors,
            cublas,
            nvrtc,
            ..
        } = gpu.clone();
        Self {
            name,
            multiprocessors,
            cublas,
            nvrtc,
        }
    }

    /// What to tell of a run that has met all of `setups`, if they are several.
    pub fn warning(setups: &[Self]) -> Option<Warning> {
        let names = Vec::from_iter(setups.iter().map(Self::to_string)).join("; ");
        (setups.len() > 1).then(|| {
            Warning::new(WarningKind::Device, format!(
                "this run mixes GPUs that may round differently, so it keeps its tolerances but cannot be repeated \
                 bit for bit: {names}"
            ))
        })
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

impl Hardware {
    /// The memory budget.
    pub fn memory(&self) -> u64 {
        self.memory.unwrap_or_else(default_memory)
    }

    /// The size of GPU to plan for: as given, or else that of the smallest one here, or else a usual one.
    pub fn gpu_memory(&self, kind: DeviceKind) -> u64 {
        let here = || {
            let total = self.gpus().ok()?.iter().map(|gpu| gpu.memory).min()?;
            let free = self.claim_one().ok()?;
            // What a context takes varies a little, and must not change the plan. A model that shares the GPU does.
            let crowded = total.saturating_sub(free) > (total / 4).max(1 << 30);
            Some(if crowded { 1 << free.max(1).ilog2() } else { total })
        };
        if kind == DeviceKind::Cpu {
            0
        } else {
            self.gpu_memory.or_else(here).unwrap_or(USUAL_GPU_MEMORY)
        }
    }

    /// Claims the first GPU that no other process holds exclusively, and gives its free memory.
    fn claim_one(&self) -> Result<u64> {
        let mut outcome = Err(Error::device("no GPU"));
        for gpu in self.gpus()? {
            outcome = outcome.or_else(|_| repsim_cuda::free_memory(gpu.ordinal));
        }
        outcome
    }

    /// The number of threads. It fails for so many that starting them would stall the machine.
    pub fn threads(&self) -> Result<usize> {
        check_threads(self.threads)?;
        let threads = self.threads.unwrap_or_else(default_threads);
        let fitting = self
            .memory
            .map_or(usize::MAX, |memory| (memory / THREAD_BYTES) as usize);
        Ok(threads.min(fitting).max(1))
    }

    /// Starts so many threads.
    pub fn pool(threads: usize) -> Result<ThreadPool> {
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        pool.map_err(|cause| {
            Error::failure(format!(
                "cannot start {threads} threads: {cause}; lower ⟦threads⟧"
            ))
        })
    }

    /// The kind of device that was asked for by name.
    pub fn named_kind(&self) -> Option<DeviceKind> {
        match self.device {
            Device::Auto => None,
            Device::Cpu => Some(DeviceKind::Cpu),
            Device::Cuda | Device::CudaOrdinal(_) => Some(DeviceKind::Cuda),
        }
    }

    /// The kind of device for one job, and why if that was left open. A small job does not so much as load the driver.
    ///
    /// `flops` gives the cost beyond reading `layers`. It is asked only if that can decide.
    pub fn choose_for(&self, layers: &[Layer], flops: impl FnOnce() -> f64) -> (DeviceKind, Option<String>) {
        let values = layers
            .iter()
            .map(|layer| layer.samples() as f64 * layer.features() as f64)
            .sum::<f64>();
        let reading = FLOPS_PER_VALUE_READ * values;
        let is_on_host = layers.iter().all(|layer| layer.device_address().is_none());
        let may_be_small = self.device == Device::Auto && is_on_host && reading < SMALL_JOB_FLOPS;
        if may_be_small && reading + flops() < SMALL_JOB_FLOPS {
            return (
                DeviceKind::Cpu,
                Some("the job is too small to gain from a GPU".into()),
            );
        }
        self.choose()
    }

    /// The same for a job that is not small.
    pub fn choose(&self) -> (DeviceKind, Option<String>) {
        match self.named_kind().ok_or_else(|| self.claim_one()) {
            Ok(kind) => (kind, None),
            Err(Ok(_)) => (DeviceKind::Cuda, Some("a GPU is usable".into())),
            Err(Err(cause)) => (DeviceKind::Cpu, Some(cause.to_string())),
        }
    }

    /// With `auto` replaced by what it means for a job that is not small.
    pub fn resolved(self) -> Self {
        match (self.device, self.choose().0) {
            (Device::Auto, DeviceKind::Cpu) => Self {
                device: Device::Cpu,
                ..self
            },
            (Device::Auto, DeviceKind::Cuda) => Self {
                device: Device::Cuda,
                ..self
            },
            _ => self,
        }
    }

    /// Names the devices of a kind, or fails if they are absent.
    pub fn describe(&self, kind: DeviceKind) -> Result<String> {
        if kind == DeviceKind::Cpu {
            return Ok(format!(
                "cpu ({}, {})",
                Isa::best(),
                counted(self.threads()?, "thread")
            ));
        }
        let names: Vec<_> = self
            .gpus()?
            .iter()
            .map(|gpu| format!("cuda:{} ({})", gpu.ordinal, GpuSetup::of(gpu)))
            .collect();
        Ok(names.join(", "))
    }

    /// The same, and tells the caller, with the reason if the choice was left open.
    pub fn announce(
        &self,
        (kind, reason): (DeviceKind, Option<String>),
        control: &Control,
    ) -> Result<String> {
        // Libraries do not show notes, and a forked worker that has lost its GPU would be slow for no visible reason.
        if let Some(cause) = reason
            .as_ref()
            .filter(|reason| reason.contains(repsim_cuda::FORKED))
        {
            control.warn([Warning::new(
                WarningKind::Device,
                format!("the run takes the CPU, because {cause}"),
            )]);
        }
        let reason = reason
            .map(|reason| format!(", chosen because {reason}"))
            .unwrap_or_default();
        self.describe(kind)
            .inspect(|device| control.note(format!("device: {device}{reason}")))
    }

    pub(crate) fn gpus(&self) -> Result<Vec<DeviceInfo>> {
        match self.device {
            Device::CudaOrdinal(ordinal) => Ok(vec![repsim_cuda::device(ordinal)?]),
            _ => repsim_cuda::devices(),
        }
    }
}
