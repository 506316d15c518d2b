//! Finds a process's shard from the variables that Slurm gives its tasks.

use std::io::IsTerminal;

use repsim::{Error, Result, Shard};

/// One task's index, and the number of tasks.
struct TaskPosition {
    /// From 0.
    index: usize,
    count: usize,
}

const ONLY_TASK: TaskPosition = TaskPosition { index: 0, count: 1 };

/// This process's shard. Outside Slurm it is shard 0 of 1.
pub fn shard_of_this_process() -> Result<Shard> {
    let variable = |name: &str| std::env::var(name).ok()?.parse().ok();
    slurm_shard(variable, is_from_script_or_shell())
}

/// Each process is one shard. A job array of 3 tasks, in each of which `srun` starts 2 processes, has 6 shards.
///
/// `variable` looks up a number in the environment. `runs_once` says that `srun` did not start this process as one of
/// several, so that the variables which count `srun`'s tasks are to be ignored.
fn slurm_shard(variable: impl Fn(&str) -> Option<usize>, runs_once: bool) -> Result<Shard> {
    let in_array = position_in_array(&variable)?;
    let in_step = if runs_once {
        ONLY_TASK
    } else {
        position_in_step(&variable)
    };
    Shard::new(
        in_array.index * in_step.count + in_step.index,
        in_array.count * in_step.count,
    )
}

/// The task's position in its job array, whose indices must be evenly spaced.
fn position_in_array(variable: impl Fn(&str) -> Option<usize>) -> Result<TaskPosition> {
    let Some(id) = variable("SLURM_ARRAY_TASK_ID") else {
        return Ok(ONLY_TASK);
    };
    // A missing count becomes 0, which the check below refuses.
    let count = variable("SLURM_ARRAY_TASK_COUNT").unwrap_or(0);
    let first = variable("SLURM_ARRAY_TASK_MIN").unwrap_or(0);
    let last = variable("SLURM_ARRAY_TASK_MAX");
    let stride = variable("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);

    let is_evenly_spaced = count > 0 && last.is_none_or(|last| last == first + (count - 1) * stride);
    if !is_evenly_spaced || id < first {
        return Err(Error::input(
            "this job array's indices do not say how many shards there are; give --shard I/N",
        ));
    }
    Ok(TaskPosition {
        index: (id - first) / stride,
        count,
    })
}

/// The task's position among those of one `srun`, which Slurm calls a step.
fn position_in_step(variable: impl Fn(&str) -> Option<usize>) -> TaskPosition {
    // A batch script has SLURM_NTASKS too, although it runs only once.
    let is_batch_script = variable("SLURM_JOB_ID").is_some() && variable("SLURM_STEP_ID").is_none();
    let mut count = variable("SLURM_STEP_NUM_TASKS");
    if count.is_none() && !is_batch_script {
        count = variable("SLURM_NTASKS");
    }
    match (variable("SLURM_PROCID"), count) {
        (Some(index), Some(count)) => TaskPosition { index, count },
        _ => ONLY_TASK,
    }
}

/// Whether this process was started by a batch script or from a person's shell, and so runs only once.
///
/// Slurm's variables cannot tell, since they may count the many tasks of an `srun` or `salloc` around it. So this reads
/// two command lines: that of the Slurm task within which this process runs, and that of the task's parent.
fn is_from_script_or_shell() -> bool {
    let task_pid = std::env::var("SLURM_TASK_PID").unwrap_or_default();
    let task_status = process_file(&task_pid, "status");
    let parent_pid = task_status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:"))
        .unwrap_or_default();
    let task_command = process_file(&task_pid, "cmdline");
    let parent_command = process_file(parent_pid.trim(), "cmdline");

    let has_terminal = std::env::var_os("SLURM_PTY_PORT").is_some() && std::io::stdin().is_terminal();
    // A task's parent has the name of the step in its command line, as in `slurmstepd: [123.batch]`.
    let is_shell = has_terminal || parent_command.contains(".interactive]");
    let is_batch_script = task_command.contains("/slurm_script") || parent_command.contains(".batch]");
    is_shell || is_batch_script
}

/// A process's file in /proc, or no text if it cannot be read.
fn process_file(pid: &str, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard(variables: &[(&str, usize)]) -> Option<String> {
        let find = |name: &str| {
            variables
                .iter()
                .find(|(short, _)| name.strip_prefix("SLURM_") == Some(short))
                .map(|&(_, value)| value)
        };
        let runs_once = false;
        slurm_shard(find, runs_once).ok().map(|shard| shard.to_string())
    }

    #[test]
    fn shards_follow_slurm() {
        let array = |id, min, max, count| {
            vec![
                ("ARRAY_TASK_ID", id),
                ("ARRAY_TASK_MIN", min),
                ("ARRAY_TASK_MAX", max),
                ("ARRAY_TASK_COUNT", count),
            ]
        };
        assert_eq!(shard(&[]).unwrap(), "0/1");
        assert_eq!(shard(&array(3, 1, 4, 4)).unwrap(), "2/4");
        assert_eq!(shard(&array(5, 2, 5, 2)), None);
        assert_eq!(
            shard(&[("JOB_ID", 9), ("PROCID", 0), ("NTASKS", 4)]).unwrap(),
            "0/1"
        );
        assert_eq!(
            shard(&[array(1, 0, 2, 3), vec![("PROCID", 1), ("STEP_NUM_TASKS", 2)]].concat()).unwrap(),
            "3/6"
        );
    }
}
