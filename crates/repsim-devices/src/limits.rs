//! The threads and the memory that this process may use when the user has not said: from Slurm, cgroups and the
//! machine.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use repsim_core::{Error, Result, counted};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// This many threads may be asked for on any machine. A large machine allows [`MAX_THREADS_PER_CPU`] for each CPU.
const ALWAYS_ALLOWED_THREADS: usize = 512;
const MAX_THREADS_PER_CPU: usize = 4;

const MIB: u64 = 1 << 20;

/// The memory that is assumed where no limit can be read.
const FALLBACK_MEMORY: u64 = 4 << 30;

/// A limit that is read from the system's files once in each process, since that takes longer than a small job. The
/// child of a fork reads it anew, as it may have been given other CPUs or another cgroup.
struct ProcessLimit {
    read: fn() -> u64,
    /// The id of the process that has read `value`, or 0.
    process: AtomicU32,
    value: AtomicU64,
}

impl ProcessLimit {
    const fn new(read: fn() -> u64) -> Self {
        Self {
            read,
            process: AtomicU32::new(0),
            value: AtomicU64::new(0),
        }
    }

    fn get(&self) -> u64 {
        let process = std::process::id();
        if self.process.load(Ordering::Acquire) != process {
            self.value.store((self.read)(), Ordering::Relaxed);
            self.process.store(process, Ordering::Release);
        }
        self.value.load(Ordering::Relaxed)
    }
}

/// The CPUs that the affinity mask and the cgroup allow.
static ALLOWED_CPUS: ProcessLimit =
    ProcessLimit::new(|| std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64));

/// The lesser of the cgroup's limit and the machine's memory, or 0 if neither is known.
static ALLOWED_MEMORY: ProcessLimit = ProcessLimit::new(|| {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let limits = [
        cgroup_limit(Path::new("/sys/fs/cgroup"), &membership),
        Some(System::new_with_specifics(ram).total_memory()),
    ];
    least_known(limits).unwrap_or(0)
});

/// A limit of 0 counts as unknown.
fn least_known(limits: [Option<u64>; 2]) -> Option<u64> {
    limits.into_iter().flatten().filter(|&bytes| bytes > 0).min()
}

/// Checks the threads that were asked for, and those of rayon's global pool, which runs the work outside a back end.
pub fn check_threads(asked: Option<usize>) -> Result<()> {
    for name in ["RAYON_NUM_THREADS", "RAYON_RS_NUM_CPUS"] {
        if let Ok(text) = std::env::var(name)
            && let Ok(threads) = text.parse()
        {
            check_thread_count(threads, &format!("{name}={threads}"))?;
        }
    }
    if let Some(threads) = asked {
        check_thread_count(threads, &format!("⟦threads {threads}⟧"))?;
    }
    Ok(())
}

/// Fails for a count so large that it can only be a mistake. `setting` says where it was given.
fn check_thread_count(threads: usize, setting: &str) -> Result<()> {
    let cpus = ALLOWED_CPUS.get() as usize;
    let limit = ALWAYS_ALLOWED_THREADS.max(MAX_THREADS_PER_CPU * cpus);
    if threads <= limit {
        return Ok(());
    }
    Err(Error::input(format!(
        "{setting} is too many threads for {}; give at most {limit}, or leave it out",
        counted(cpus, "CPU")
    )))
}

/// The task's CPUs under Slurm; else those that the affinity mask and the cgroup allow.
pub fn default_threads() -> usize {
    let allowed = ALLOWED_CPUS.get() as usize;
    match slurm_cpus() {
        Some(cpus) => (cpus as usize).clamp(1, allowed),
        None => allowed,
    }
}

/// Four fifths of the least of the task's Slurm allocation, the cgroup's limit and the machine's memory.
pub fn default_memory() -> u64 {
    let allocation = slurm_mebibytes().map(|mebibytes| mebibytes.saturating_mul(MIB));
    let least = least_known([allocation, Some(ALLOWED_MEMORY.get())]).unwrap_or(FALLBACK_MEMORY);
    least / 5 * 4
}

/// The positive number that an environment variable starts with. Anything after it is ignored: Slurm writes two tasks
/// on each of three nodes as `2(x3)`, which gives 2.
fn slurm_number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
    let number = digits.parse().ok()?;
    (number > 0).then_some(number)
}

fn slurm_tasks_on_node() -> u64 {
    slurm_number("SLURM_STEP_TASKS_PER_NODE").unwrap_or(1)
}

/// The CPUs that Slurm gives this task, or its share of the node's.
fn slurm_cpus() -> Option<u64> {
    if let Some(cpus) = slurm_number("SLURM_CPUS_PER_TASK") {
        return Some(cpus);
    }
    Some(slurm_number("SLURM_CPUS_ON_NODE")? / slurm_tasks_on_node())
}

/// This task's share of the memory that Slurm has allocated by node, by CPU or by GPU.
fn slurm_mebibytes() -> Option<u64> {
    if let Some(per_node) = slurm_number("SLURM_MEM_PER_NODE") {
        return Some(per_node / slurm_tasks_on_node());
    }
    if let Some(per_cpu) = slurm_number("SLURM_MEM_PER_CPU") {
        return Some(per_cpu.saturating_mul(slurm_cpus().unwrap_or(1)));
    }
    let per_gpu = slurm_number("SLURM_MEM_PER_GPU")?;
    let gpus = slurm_number("SLURM_GPUS_ON_NODE").unwrap_or(1);
    Some(per_gpu.saturating_mul(gpus) / slurm_tasks_on_node())
}

/// The least memory limit of the process's cgroup and those above it. Batch systems set the limit on a parent
/// of the task's group, where libraries that read only the root do not look.
///
/// `membership` is the text of `/proc/self/cgroup`.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    membership
        .lines()
        .filter_map(|line| limit_files(root, line))
        .flatten()
        // A file that is absent, or that reads "max", sets no limit.
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

/// The files with the memory limits of a group and its ancestors, from a line such as `4:memory:/job/task`. Version 2
/// of cgroups names no controller, as in `0::/job/task`.
fn limit_files(root: &Path, line: &str) -> Option<Vec<PathBuf>> {
    let (_hierarchy, rest) = line.split_once(':')?;
    let (controller, group) = rest.split_once(":/")?;
    let (mount, file_name) = match controller {
        "" => (root.to_owned(), "memory.max"),
        "memory" => (root.join("memory"), "memory.limit_in_bytes"),
        _ => return None,
    };
    let groups = Path::new(group).ancestors();
    Some(groups.map(|group| mount.join(group).join(file_name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_on_a_parent_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "1000\n"),
            ("job/task/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "700\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/job/task\n"), Some(1000));
        assert_eq!(
            cgroup_limit(root.path(), "5:cpu:/job\n4:memory:/old\n"),
            Some(700)
        );
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), None);
    }
}
