//! Opens back ends, each with threads of its own.

use bytesize::ByteSize;
use repsim_core::{Backend, Control, Error, Layer, Precision, Result, Warning, WarningKind};
use repsim_cpu::Cpu;
use repsim_cuda::{CallerContext, Cuda, DeviceInfo};

use crate::{DeviceKind, GpuSetup, Hardware, Threads, spot_check};

/// The devices that some work asks for.
#[derive(Clone, Copy)]
pub struct WorkerRequest {
    /// The kind of device.
    pub kind: DeviceKind,
    /// The precision of the devices' products.
    pub precision: Precision,
    /// The bytes of host memory that the devices share.
    pub scratch: u64,
    /// The most devices that the work can keep busy.
    pub max_devices: usize,
    /// The bytes of GPU memory that the work was planned for.
    pub gpu_memory: u64,
    /// The bytes of GPU memory that the work cannot do without. With 0, no GPU is refused as too small.
    pub gpu_peak: u64,
    /// The bytes of freed buffers that the host may keep for reuse, beside `scratch`.
    pub kept_buffers: u64,
    /// Whether the work is [for the caller's thread](crate::DeviceChoice::is_tiny).
    pub is_tiny: bool,
}

impl WorkerRequest {
    /// One device, for work that was planned for the GPU that is here.
    pub fn single_device(kind: DeviceKind, precision: Precision, scratch: u64, gpu_memory: u64) -> Self {
        Self {
            kind,
            precision,
            scratch,
            max_devices: 1,
            gpu_memory,
            gpu_peak: 0,
            kept_buffers: 0,
            is_tiny: false,
        }
    }
}

/// A back end, and the threads that it runs on.
struct Worker {
    backend: Box<dyn Backend>,
    threads: Threads,
}

/// The open back ends of a run. There is at least one.
pub struct Workers {
    workers: Vec<Worker>,
    /// The GPUs that the back ends run on, if any.
    pub gpus: Vec<GpuSetup>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Closing a GPU changes the current context.
        let _caller = (!self.gpus.is_empty()).then(CallerContext::save);
        self.workers.clear();
    }
}

impl Workers {
    /// Opens the devices, which share the threads. Each GPU must first agree with the CPU on a corner of
    /// `spot_check_layer`.
    pub fn open(
        hardware: &Hardware,
        request: WorkerRequest,
        spot_check_layer: &Layer,
        control: &Control,
    ) -> Result<Self> {
        let thread_count = hardware.threads()?;
        repsim_cpu::keep_freed_buffers(request.kept_buffers);
        if request.kind == DeviceKind::Cpu {
            let threads = if request.is_tiny {
                Threads::OF_CALLER
            } else {
                Threads::pool(thread_count, control)?
            };
            let worker = Worker {
                backend: Box::new(Cpu::new(request.precision, request.scratch)),
                threads,
            };
            return Ok(Self {
                workers: vec![worker],
                gpus: Vec::new(),
            });
        }

        // The caller's code goes on running while it waits for the work, so it gets its context back at once.
        let _caller = CallerContext::save();
        let gpus = claim_gpus(hardware, request.max_devices.max(1), control)?;
        let workers = map_on_threads(&gpus, |gpu| {
            // A GPU gets one thread more than its share, since one thread mostly waits for the GPU.
            let threads = Threads::pool(thread_count / gpus.len() + 1, control)?;
            let scratch_per_gpu = request.scratch / gpus.len() as u64;
            let user_limit = hardware.gpu_memory;
            let backend = Cuda::open(gpu.ordinal, request.precision, scratch_per_gpu)?
                .planned_for(request.gpu_memory, user_limit);
            check_gpu_memory(&backend, request, control)?;
            threads
                .install(|| spot_check(&backend, spot_check_layer))
                .map_err(|error| error.about(format!("cuda:{} ({})", gpu.ordinal, gpu.name)))?;
            Ok(Worker {
                backend: Box::new(backend),
                threads,
            })
        });
        Ok(Self {
            workers: workers.into_iter().collect::<Result<_>>()?,
            gpus: gpus.iter().map(GpuSetup::of).collect(),
        })
    }

    /// The number of back ends.
    pub fn count(&self) -> usize {
        self.workers.len()
    }

    /// The bytes that stacks may take on the smallest GPU, or `None` on the CPU.
    pub fn gpu_stack_bytes(&self) -> Option<u64> {
        self.workers
            .iter()
            .filter_map(|worker| worker.backend.gpu_stack_bytes())
            .min()
    }

    /// Runs all of a job's `work` with the first back end, on its threads, while the caller's thread
    /// [waits](Control::waiting). The work may go on to [use every back end](Self::run_on_each).
    pub fn run<R: Send>(
        &self,
        control: &Control,
        work: impl FnOnce(&dyn Backend) -> Result<R> + Send,
    ) -> Result<R> {
        let Worker { backend, threads } = &self.workers[0];
        threads.install_and_wait(control, || work(&**backend))
    }

    /// Runs `work` with every back end at once, each on its threads, and with its number.
    pub fn run_on_each<R: Send>(
        &self,
        work: impl Fn(usize, &dyn Backend) -> Result<R> + Sync,
    ) -> Vec<Result<R>> {
        let numbers: Vec<usize> = (0..self.count()).collect();
        map_on_threads(&numbers, |&worker| {
            let Worker { backend, threads } = &self.workers[worker];
            threads.install(|| work(worker, &**backend))
        })
    }
}

/// Claims up to `max_devices` GPUs, and skips an unavailable one with a warning. Fails if none is available.
fn claim_gpus(hardware: &Hardware, max_devices: usize, control: &Control) -> Result<Vec<DeviceInfo>> {
    let mut untried = hardware.gpus()?;
    let mut claimed = Vec::new();
    let mut refusals = Vec::new();
    while claimed.len() < max_devices && !untried.is_empty() {
        let count = untried.len().min(max_devices - claimed.len());
        let batch: Vec<DeviceInfo> = untried.drain(..count).collect();
        // Asking for a GPU's free memory claims it: that opens its context, unless another process holds it
        // exclusively.
        let outcomes = map_on_threads(&batch, |gpu| repsim_cuda::free_memory(gpu.ordinal));
        for (gpu, outcome) in batch.into_iter().zip(outcomes) {
            match outcome {
                Ok(_) => claimed.push(gpu),
                Err(refusal) => refusals.push(refusal),
            }
        }
    }

    if claimed.is_empty()
        && let Some(refusal) = refusals.first()
    {
        return Err(refusal.clone());
    }
    control.warn(refusals.iter().map(|refusal| {
        let message = format!("{refusal}; the run goes on without it");
        Warning::new(WarningKind::Device, message)
    }));
    Ok(claimed)
}

/// Refuses a GPU that has too little memory for the run. Warns of one that has enough, but is smaller than the plan's.
fn check_gpu_memory(gpu: &Cuda, request: WorkerRequest, control: &Control) -> Result<()> {
    let info = gpu.info();
    let is_mostly_taken = gpu.available() < info.memory / 2;
    let size_to_plan_for = if is_mostly_taken {
        gpu.available()
    } else {
        info.memory
    };
    let suggested_setting = format!("⟦gpu_memory {}MiB⟧", size_to_plan_for / bytesize::MIB);
    let facts = format!(
        "cuda:{} has {} for this run, of {}, and the plan was made for a GPU of {}",
        info.ordinal,
        ByteSize(gpu.available()),
        ByteSize(info.memory),
        ByteSize(request.gpu_memory)
    );

    if gpu.available() < request.gpu_peak {
        return Err(Error::input(format!(
            "{facts}; plan again, into a new folder, with {suggested_setting}"
        )));
    }
    let is_clearly_smaller = info.memory < request.gpu_memory / 8 * 7;
    if is_clearly_smaller {
        let message =
            format!("{facts}. This run should fit all the same; plan larger ones with {suggested_setting}");
        control.warn([Warning::new(WarningKind::Device, message)]);
    }
    Ok(())
}

/// Maps all items at once: the first on this thread, and each of the others on a new one.
fn map_on_threads<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let Some((first, others)) = items.split_first() else {
        return Vec::new();
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = others.iter().map(|item| scope.spawn(|| work(item))).collect();
        let mut results = vec![work(first)];
        for thread in threads {
            match thread.join() {
                Ok(result) => results.push(result),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        results
    })
}
