//! Turns what a process was asked to use into a device, a number of threads and memory budgets.
//!
//! To *claim* a GPU is to open its CUDA context, which the process then keeps. That fails if another process holds the
//! GPU exclusively.

use repsim_core::{Control, Error, Layer, Result, Warning, WarningKind, counted};
use repsim_cpu::Isa;
use repsim_cuda::DeviceInfo;

use crate::device::{Device, DeviceChoice, DeviceKind};
use crate::gpu_setup::GpuSetup;
use crate::limits::{check_threads, default_memory, default_threads};

/// The GPU memory that a plan assumes if none is given and no GPU can be queried. A 2080 Ti, a T4 and a V100 all have
/// more.
const FALLBACK_GPU_MEMORY: u64 = 10 << 30;

/// The memory budget that each thread needs. While a thread copies or converts an input, it holds up to half of this.
const THREAD_BYTES: u64 = 6 << 20;

/// The cost of reading one value, in the flops that a GEMM does in that time.
pub const FLOPS_PER_VALUE_READ: f64 = 200.0;

/// A job of fewer flops takes the CPU. Two cores do this much in 5 to 40 ms, while on a GPU even the smallest
/// job takes dozens of launches and waits.
///
/// The limit is the same whether or not the process has already opened a GPU, so that a repeated call gives the
/// same bits.
const SMALL_JOB_FLOPS: f64 = 1e9;

/// A job of fewer flops runs on the caller's thread. One core does this much in about the time that two would, once
/// they have been woken.
const TINY_JOB_FLOPS: f64 = 3e7;

/// What a process may use. What is not given comes from its environment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hardware {
    /// Where to compute.
    pub device: Device,
    /// The most threads to start.
    pub threads: Option<usize>,
    /// The budget for host memory, in bytes.
    pub memory: Option<u64>,
    /// The size of GPU to plan for, in bytes.
    pub gpu_memory: Option<u64>,
}

impl Hardware {
    /// The memory budget.
    pub fn memory_budget(&self) -> u64 {
        self.memory.unwrap_or_else(default_memory)
    }

    /// The size of GPU to plan for: as given, or else that of the smallest one here, or else 10 GiB.
    /// It is 0 for the CPU, where no GPU is planned for.
    pub fn gpu_memory(&self, kind: DeviceKind) -> u64 {
        if kind == DeviceKind::Cpu {
            return 0;
        }
        self.gpu_memory
            .or_else(|| self.local_gpu_memory())
            .unwrap_or(FALLBACK_GPU_MEMORY)
    }

    /// The total memory of the smallest GPU here. But if the first usable GPU has much less than that free, it is that
    /// free memory, rounded down to a power of two.
    fn local_gpu_memory(&self) -> Option<u64> {
        const GIB: u64 = 1 << 30;
        let total = self.gpus().ok()?.iter().map(|gpu| gpu.memory).min()?;
        let free = self.claim_first_gpu().ok()?;

        // The memory that a CUDA context takes varies a little, which must not change the plan. But the plan must
        // shrink if something large, such as a neural network, shares the GPU.
        let taken = total.saturating_sub(free);
        if taken > (total / 4).max(GIB) {
            Some(1 << free.max(1).ilog2())
        } else {
            Some(total)
        }
    }

    /// Claims the first GPU that no other process holds exclusively, and returns its free bytes.
    fn claim_first_gpu(&self) -> Result<u64> {
        let mut last_error = Error::device("no GPU");
        for gpu in self.gpus()? {
            match repsim_cuda::free_memory(gpu.ordinal) {
                Ok(free) => return Ok(free),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// The number of threads. It fails if so many were asked for that starting them would stall the machine.
    pub fn threads(&self) -> Result<usize> {
        check_threads(self.threads)?;
        let mut threads = self.threads.unwrap_or_else(default_threads);
        if let Some(memory) = self.memory {
            let threads_within_budget = (memory / THREAD_BYTES) as usize;
            threads = threads.min(threads_within_budget);
        }
        Ok(threads.max(1))
    }

    /// The kind of device that was asked for, or `None` for `auto`.
    pub fn named_kind(&self) -> Option<DeviceKind> {
        match self.device {
            Device::Auto => None,
            Device::Cpu => Some(DeviceKind::Cpu),
            Device::Cuda | Device::CudaOrdinal(_) => Some(DeviceKind::Cuda),
        }
    }

    /// The kind of device for one job, and for `auto` the reason. A small job does not even load the GPU's driver.
    ///
    /// `flops_beyond_reading` is called only if reading `layers` leaves the job small enough for the CPU.
    pub fn choose_for(&self, layers: &[Layer], flops_beyond_reading: impl FnOnce() -> f64) -> DeviceChoice {
        let values: f64 = layers
            .iter()
            .map(|layer| layer.samples() as f64 * layer.features() as f64)
            .sum();
        let reading_flops = FLOPS_PER_VALUE_READ * values;
        let is_on_host = layers.iter().all(|layer| layer.device_address().is_none());

        let may_be_small =
            self.named_kind() != Some(DeviceKind::Cuda) && is_on_host && reading_flops < SMALL_JOB_FLOPS;
        let flops = if may_be_small {
            reading_flops + flops_beyond_reading()
        } else {
            f64::INFINITY
        };
        let choice = if self.device == Device::Auto && flops < SMALL_JOB_FLOPS {
            DeviceChoice::because(DeviceKind::Cpu, "the job is too small to gain from a GPU")
        } else {
            self.choose()
        };
        DeviceChoice {
            is_tiny: flops < TINY_JOB_FLOPS,
            ..choice
        }
    }

    /// The kind of device for a job that is not small, and for `auto` the reason.
    pub fn choose(&self) -> DeviceChoice {
        if let Some(kind) = self.named_kind() {
            return kind.into();
        }
        match self.claim_first_gpu() {
            Ok(_) => DeviceChoice::because(DeviceKind::Cuda, "a GPU is usable"),
            Err(cause) => DeviceChoice::because(DeviceKind::Cpu, cause),
        }
    }

    /// These settings, with `auto` replaced by what it means for a job that is not small.
    pub fn resolved(self) -> Self {
        if self.device != Device::Auto {
            return self;
        }
        let device = match self.choose().kind {
            DeviceKind::Cpu => Device::Cpu,
            DeviceKind::Cuda => Device::Cuda,
        };
        Self { device, ..self }
    }

    /// Names the devices of a kind, or fails if they are absent.
    pub fn describe(&self, kind: DeviceKind) -> Result<String> {
        if kind == DeviceKind::Cpu {
            let threads = counted(self.threads()?, "thread");
            return Ok(format!("cpu ({}, {threads})", Isa::best()));
        }
        let names: Vec<_> = self
            .gpus()?
            .iter()
            .map(|gpu| format!("cuda:{} ({})", gpu.ordinal, GpuSetup::of(gpu)))
            .collect();
        Ok(names.join(", "))
    }

    /// [Describes](Self::describe) the chosen devices, and sends the description to the caller as a note, with any
    /// reason for the choice. Returns the description.
    pub fn report_choice(
        &self,
        DeviceChoice { kind, reason, .. }: DeviceChoice,
        control: &Control,
    ) -> Result<String> {
        // A process that was forked after CUDA had started cannot use a GPU. That gets a warning beside the note, since
        // library callers do not see notes, and the run would be slow for no visible reason.
        if let Some(cause) = &reason
            && cause.contains(repsim_cuda::FORKED)
        {
            let message = format!("the run takes the CPU, because {cause}");
            control.warn([Warning::new(WarningKind::Device, message)]);
        }

        let description = self.describe(kind)?;
        control.note(match reason {
            Some(reason) => format!("device: {description}, chosen because {reason}"),
            None => format!("device: {description}"),
        });
        Ok(description)
    }

    /// The GPU that was asked for by number, or else all that are visible.
    pub(crate) fn gpus(&self) -> Result<Vec<DeviceInfo>> {
        match self.device {
            Device::CudaOrdinal(ordinal) => Ok(vec![repsim_cuda::device(ordinal)?]),
            _ => repsim_cuda::devices(),
        }
    }
}
