//! Opens back ends, each with threads of its own.

use bytesize::ByteSize;
use rayon::ThreadPool;
use repsim_core::{Backend, Control, Error, Layer, Precision, Result, Warning, WarningKind};
use repsim_cpu::Cpu;
use repsim_cuda::{CallerContext, Cuda, DeviceInfo};

use crate::{DeviceKind, GpuSetup, Hardware, spot_check};

/// The devices that some work asks for.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// Their kind.
    pub kind: DeviceKind,
    /// Of their products.
    pub precision: Precision,
    /// The host memory that they share.
    pub scratch: u64,
    /// The most that the work can keep busy.
    pub most: usize,
    /// The size of GPU that the work was cut for.
    pub gpu_memory: u64,
    /// How much of that it cannot do without.
    pub gpu_peak: u64,
}

impl Wanted {
    /// One device, for work that was cut for the GPU that is here.
    pub fn one(kind: DeviceKind, precision: Precision, scratch: u64, gpu_memory: u64) -> Self {
        Self {
            kind,
            precision,
            scratch,
            most: 1,
            gpu_memory,
            gpu_peak: 0,
        }
    }
}

/// At least one back end.
pub struct Workers {
    each: Vec<(Box<dyn Backend>, ThreadPool)>,
    /// Those that are GPUs.
    pub gpus: Vec<GpuSetup>,
    /// It comes last, since closing a GPU changes the current context too.
    _caller: Option<CallerContext>,
}

impl Workers {
    /// The devices share the threads. Each GPU must first agree with the CPU on a small tile of `sample`.
    pub fn open(hardware: &Hardware, wanted: Wanted, sample: &Layer, control: &Control) -> Result<Self> {
        let Wanted {
            precision, scratch, ..
        } = wanted;
        let threads = hardware.threads()?;
        if wanted.kind == DeviceKind::Cpu {
            let each = vec![(
                Box::new(Cpu::new(precision, scratch)) as Box<dyn Backend>,
                Hardware::pool(threads)?,
            )];
            return Ok(Self {
                each,
                gpus: Vec::new(),
                _caller: None,
            });
        }
        let caller = CallerContext::save();
        let gpus = claim(hardware, wanted.most.max(1), control)?;
        let each = at_once(&gpus, |gpu| {
            // One thread more than its share, since one mostly waits for the GPU.
            let pool = Hardware::pool(threads / gpus.len() + 1)?;
            let backend = Cuda::open(gpu.ordinal, precision, scratch / gpus.len() as u64)?
                .planned_for(wanted.gpu_memory, hardware.gpu_memory);
            check_size(&backend, wanted, control)?;
            pool.install(|| spot_check(&backend, sample))
                .map_err(|error| error.about(format!("cuda:{} ({})", gpu.ordinal, gpu.name)))?;
            Ok((Box::new(backend) as Box<dyn Backend>, pool))
        });
        Ok(Self {
            each: each.into_iter().collect::<Result<_>>()?,
            gpus: gpus.iter().map(GpuSetup::of).collect(),
            _caller: Some(caller),
        })
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.each.len()
    }

    /// What stacks may take on the smallest GPU.
    pub fn capacity(&self) -> Option<u64> {
        self.each
            .iter()
            .filter_map(|(backend, _)| backend.capacity())
            .min()
    }

    /// Runs `work` on one of them.
    pub fn on<R: Send>(&self, worker: usize, work: impl FnOnce(&dyn Backend) -> R + Send) -> R {
        let (backend, pool) = &self.each[worker];
        pool.install(|| work(&**backend))
    }

    /// Runs `work` on all at once.
    pub fn on_each<R: Send>(&self, work: impl Fn(usize, &dyn Backend) -> R + Sync) -> Vec<R> {
        at_once(&Vec::from_iter(0..self.count()), |&worker| {
            self.on(worker, |backend| work(worker, backend))
        })
    }
}

/// Claims from one GPU up to `most`, and passes over those that cannot be had.
fn claim(hardware: &Hardware, most: usize, control: &Control) -> Result<Vec<DeviceInfo>> {
    let mut left = hardware.gpus()?;
    let mut claimed = Vec::new();
    let mut refusals = Vec::new();
    while claimed.len() < most && !left.is_empty() {
        let next = Vec::from_iter(left.drain(..left.len().min(most - claimed.len())));
        for (free, gpu) in at_once(&next, |gpu| repsim_cuda::free_memory(gpu.ordinal))
            .into_iter()
            .zip(next)
        {
            match free {
                Ok(_) => claimed.push(gpu),
                Err(refusal) => refusals.push(refusal),
            }
        }
    }
    if let Some(refusal) = refusals.first().filter(|_| claimed.is_empty()) {
        return Err(refusal.clone());
    }
    control.warn(refusals.iter().map(|refusal| {
        Warning::new(
            WarningKind::Device,
            format!("{refusal}; the run goes on without it"),
        )
    }));
    Ok(claimed)
}

/// A GPU that is smaller than the plan's is refused, unless the run is small enough for it.
fn check_size(gpu: &Cuda, wanted: Wanted, control: &Control) -> Result<()> {
    let info = gpu.info();
    let planned = ByteSize(wanted.gpu_memory);
    let crowded = gpu.available() < info.memory / 2;
    let fitting = if crowded { gpu.available() } else { info.memory } >> 20;
    let facts = format!(
        "cuda:{} has {} for this run, of {}, and the plan was made for a GPU of {planned}",
        info.ordinal,
        ByteSize(gpu.available()),
        ByteSize(info.memory)
    );
    if gpu.available() < wanted.gpu_peak {
        return Err(Error::input(format!(
            "{facts}; plan again, into a new folder, with ⟦gpu_memory {fitting}MiB⟧"
        )));
    }
    if info.memory < wanted.gpu_memory / 8 * 7 {
        control.warn([Warning::new(
            WarningKind::Device,
            format!(
                "{facts}. This run should fit all the same; plan larger ones with ⟦gpu_memory {fitting}MiB⟧"
            ),
        )]);
    }
    Ok(())
}

/// Maps each item on a thread of its own.
fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let others = Vec::from_iter(items.iter().skip(1).map(|item| scope.spawn(|| work(item))));
        let joined = others.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        items.first().map(&work).into_iter().chain(joined).collect()
    })
}
