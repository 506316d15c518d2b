//! The flags for the device, the memory and the threads.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use clap::Args;
use repsim::{Device, Options, ZooBuilder};

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub struct HardwareFlags {
    /// auto (the GPUs, unless the job is small), cpu, cuda (every visible GPU) or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// The most host memory to use, such as 16GiB [default: 80% of the Slurm allocation, cgroup or machine]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// The size of GPU to plan for and stay within [default: the smallest visible GPU's, or 10GiB if there is none]
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<ByteSize>,
    /// [default: the CPUs of the Slurm task, cgroup or machine]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl HardwareFlags {
    /// The default options, on this hardware.
    pub fn options(&self) -> Options {
        let mut options = Options::new().device(self.device);
        if let Some(threads) = self.threads {
            options = options.threads(threads.get());
        }
        if let Some(size) = self.memory {
            options = options.memory(size.as_u64());
        }
        if let Some(size) = self.gpu_memory {
            options = options.gpu_memory(size.as_u64());
        }
        options
    }

    /// Applies `--threads` and `--memory` to the reading of files, as [`Self::options`] applies them to the scoring.
    pub fn set_threads_and_memory(&self, mut builder: ZooBuilder<'static>) -> ZooBuilder<'static> {
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.get());
        }
        if let Some(size) = self.memory {
            builder = builder.memory(size.as_u64());
        }
        builder
    }
}
