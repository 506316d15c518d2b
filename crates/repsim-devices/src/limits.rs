//! What this process may use, when the user has not said.

use std::path::Path;
use std::sync::LazyLock;

use repsim_core::{Error, Result, counted};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// So many threads may be asked for on any machine, and on a large one [`THREADS_PER_CPU`] for each CPU.
const MOST_THREADS: usize = 512;
const THREADS_PER_CPU: usize = 4;

/// It is read once, since that takes a good part of a small call's time.
static MACHINE_MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(ram).total_memory()
});

/// The number that a variable starts with. Slurm writes two tasks on each of three nodes as `2(x3)`.
fn number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    text.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
        .filter(|&number| number > 0)
}

/// The CPUs that the affinity mask and the cgroup allow.
fn allowed_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Fails for a count that can only be a slip. `setting` says where it was given.
fn check_count(threads: usize, setting: &str) -> Result<()> {
    let most = || MOST_THREADS.max(THREADS_PER_CPU * allowed_cpus());
    if threads <= MOST_THREADS || threads <= most() {
        return Ok(());
    }
    let cpus = counted(allowed_cpus(), "CPU");
    Err(Error::input(format!(
        "{setting} is too many threads for {cpus}; give at most {}, or leave it out",
        most()
    )))
}

/// Checks the threads that were asked for, and those of rayon's global pool, which work outside a back end runs on.
pub fn check_threads(asked: Option<usize>) -> Result<()> {
    for name in ["RAYON_NUM_THREADS", "RAYON_RS_NUM_CPUS"] {
        if let Some(threads) = std::env::var(name).ok().and_then(|text| text.parse().ok()) {
            check_count(threads, &format!("{name}={threads}"))?;
        }
    }
    asked.map_or(Ok(()), |threads| {
        check_count(threads, &format!("⟦threads {threads}⟧"))
    })
}

/// The task's CPUs under Slurm; else those that the affinity mask and the cgroup allow.
pub fn default_threads() -> usize {
    let allowed = allowed_cpus();
    let of_node = || Some(number("SLURM_CPUS_ON_NODE")? / number("SLURM_STEP_TASKS_PER_NODE").unwrap_or(1));
    number("SLURM_CPUS_PER_TASK")
        .or_else(of_node)
        .map_or(allowed, |cpus| (cpus as usize).clamp(1, allowed))
}

/// Four fifths of the least of the task's Slurm allocation, the cgroup's limit and the machine's memory.
pub fn default_memory() -> u64 {
    let tasks = number("SLURM_STEP_TASKS_PER_NODE").unwrap_or(1);
    let cpus = || {
        number("SLURM_CPUS_PER_TASK")
            .or_else(|| Some(number("SLURM_CPUS_ON_NODE")? / tasks))
            .unwrap_or(1)
    };
    let gpus = || number("SLURM_GPUS_ON_NODE").unwrap_or(1);
    let slurm = number("SLURM_MEM_PER_NODE")
        .map(|mib| mib / tasks)
        .or_else(|| Some(number("SLURM_MEM_PER_CPU")?.saturating_mul(cpus())))
        .or_else(|| Some(number("SLURM_MEM_PER_GPU")?.saturating_mul(gpus()) / tasks));
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        slurm.map(|mib| mib.saturating_mul(1 << 20)),
        cgroup_limit(Path::new("/sys/fs/cgroup"), &membership),
        Some(*MACHINE_MEMORY),
    ];
    limits
        .into_iter()
        .flatten()
        .filter(|&bytes| bytes > 0)
        .min()
        .unwrap_or(4 << 30)
        / 5
        * 4
}

/// The least memory limit of the process's group and those above it. Batch systems set it on a parent
/// of the task's own group, where libraries that read only the root do not look.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let files = membership
        .lines()
        .filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.to_owned(), group, "memory.max")),
            ("memory", group) => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = files.flat_map(|(mount, group, file)| {
        Path::new(group)
            .ancestors()
            .map(move |group| mount.join(group).join(file))
    });
    files
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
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
