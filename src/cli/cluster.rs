//! `work`, `merge` and `status`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use repsim::{Error, Event, Options, Plan, Progress, Result, Shard, Stage};

use super::flags::{CheckpointFlag, HardwareFlags, SummaryFlag};
use super::{Console, summary};

#[derive(Args)]
pub struct Work {
    /// A folder that has a plan
    dir: PathBuf,
    /// Every shard of prepare comes before any of score
    #[arg(long)]
    stage: StageName,
    /// Shard I, from 0, of N [default: from Slurm's array and task variables, else 0/1]
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Make this file once some work has been saved, so that a script can tell whether a round made progress
    #[arg(long, value_name = "FILE")]
    mark: Option<PathBuf>,
    #[command(flatten)]
    checkpoints: CheckpointFlag,
    #[command(flatten)]
    hardware: HardwareFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum StageName {
    Prepare,
    Score,
}

#[derive(Args)]
pub struct Status {
    /// A folder that has a plan
    dir: PathBuf,
    /// Name the unfinished shards out of this many [default: as many as the last worker had]
    #[arg(long, value_name = "N")]
    shards: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct Merge {
    #[command(flatten)]
    status: Status,
    #[command(flatten)]
    summary: SummaryFlag,
}

/// Whether this is a batch script or a person's shell. Either runs once, whatever tasks it has inherited from the `srun` or
/// `salloc` that it was started in. Only the name of Slurm's own process above the task tells.
fn runs_once() -> bool {
    let name =
        |process: &str| std::fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
    let task = std::env::var("SLURM_TASK_PID").unwrap_or_default();
    let status = std::fs::read_to_string(format!("/proc/{task}/status")).unwrap_or_default();
    let parent = name(
        status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:"))
            .unwrap_or_default()
            .trim(),
    );
    let is_a_shell = std::env::var_os("SLURM_PTY_PORT").is_some() && std::io::stdin().is_terminal();
    is_a_shell
        || name(&task).contains("/slurm_script")
        || [".batch]", ".interactive]"]
            .iter()
            .any(|step| parent.contains(step))
}

/// Each task of an array is a shard, and so is each task that `srun` starts within it.
fn slurm_shard(variable: impl Fn(&str) -> Option<usize>, runs_once: bool) -> Result<Shard> {
    let mut index = 0;
    let mut count = 1;
    if let Some(id) = variable("SLURM_ARRAY_TASK_ID") {
        let unclear = || {
            Error::input("this job array's indices do not say how many shards there are; give --shard I/N")
        };
        count = variable("SLURM_ARRAY_TASK_COUNT")
            .filter(|&count| count > 0)
            .ok_or_else(unclear)?;
        let first = variable("SLURM_ARRAY_TASK_MIN").unwrap_or(0);
        let step = variable("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);
        if id < first
            || variable("SLURM_ARRAY_TASK_MAX").is_some_and(|last| last != first + (count - 1) * step)
        {
            return Err(unclear());
        }
        index = (id - first) / step;
    }
    // A batch script has SLURM_NTASKS too, although it runs only once.
    let in_step = || variable("SLURM_JOB_ID").is_none() || variable("SLURM_STEP_ID").is_some();
    let tasks = variable("SLURM_STEP_NUM_TASKS").or_else(|| variable("SLURM_NTASKS").filter(|_| in_step()));
    let (task, tasks) = variable("SLURM_PROCID")
        .zip(tasks)
        .filter(|_| !runs_once)
        .unwrap_or((0, 1));
    Shard::new(index * tasks + task, count * tasks)
}

impl Work {
    pub fn run(&self, console: &Console) -> Result<()> {
        let watcher = console.clone();
        let mark = self.mark.clone();
        let options = console
            .supervise(self.checkpoints.apply(self.hardware.resolve()))?
            .on_event(move |event| {
                match mark
                    .as_ref()
                    .filter(|mark| matches!(event, Event::Saved) && !mark.exists())
                {
                    Some(mark) if let Err(cause) = std::fs::File::create(mark) => {
                        watcher.warn(&format!("cannot make {}: {cause}", mark.display()))
                    }
                    _ => watcher.notify(event),
                }
            });
        let shard = self.shard.map_or_else(
            || slurm_shard(|name| std::env::var(name).ok()?.parse().ok(), runs_once()),
            Ok,
        )?;
        let stage = if matches!(self.stage, StageName::Prepare) {
            Stage::Prepare
        } else {
            Stage::Score
        };
        Plan::open(&self.dir)?.work(stage, shard, &options)?;
        console.note(&format!("shard {shard} of the {stage} stage is done"));
        Ok(())
    }
}

impl Merge {
    pub fn run(&self, console: &Console) -> Result<()> {
        let Status { dir, shards } = &self.status;
        let options = console.supervise(Options::new())?;
        summary::show(
            &Plan::open(dir)?.merge(shards.map(usize::from), &options)?,
            dir,
            self.summary.rule,
            console,
        )
    }
}

impl Status {
    pub fn run(&self, console: &Console) -> Result<()> {
        let stages =
            Plan::open(&self.dir)?.status(self.shards.map(usize::from), &console.watch(Options::new()))?;
        if stages.is_empty() {
            return console.print("finished: the results are written");
        }
        let line = |progress: &Progress| {
            let Progress {
                stage,
                done,
                units,
                share,
                shards,
                unfinished,
                ..
            } = progress;
            let left = if unfinished.is_empty() {
                String::new()
            } else {
                format!("; shards left, of {shards}: {}", progress.unfinished_list())
            };
            let what = if *stage == Stage::Prepare {
                "layers"
            } else {
                "units"
            };
            format!(
                "{stage}: {done} of {units} {what} done ({:.0}% of the work){left}\n",
                (100.0 * share).floor()
            )
        };
        let next = if stages[1].unfinished.is_empty() {
            "ready for `repsim merge`"
        } else {
            ""
        };
        console.print(&(stages.iter().map(line).collect::<String>() + next))
    }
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
        slurm_shard(find, false).ok().map(|shard| shard.to_string())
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
