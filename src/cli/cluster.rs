//! `work`, `merge` and `status`: the commands that carry out a plan in several processes.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use repsim::{Event, Options, Plan, Progress, Result, Shard, Stage};

use super::flags::{CheckpointFlag, HardwareFlags, SummaryFlag};
use super::{Console, slurm_task, summary};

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
    // `merge` takes the same folder and `--shards` as `status` does.
    #[command(flatten)]
    status: Status,
    #[command(flatten)]
    summary: SummaryFlag,
}

impl Work {
    pub fn run(&self, console: &Console) -> Result<()> {
        let options = self.checkpoints.add_to(self.hardware.options());
        let mut options = console.show_events_and_stop_on_signal(options)?;
        if let Some(mark) = self.mark.clone() {
            let console = console.clone();
            // Options have one event handler, so this handler replaces the console's and must show the events too.
            options = options.on_event(move |event| {
                create_mark_if_saved(event, &mark, &console);
                console.show_event(event);
            });
        }
        let shard = match self.shard {
            Some(shard) => shard,
            None => slurm_task::shard_of_this_process()?,
        };
        let stage = match self.stage {
            StageName::Prepare => Stage::Prepare,
            StageName::Score => Stage::Score,
        };

        Plan::open(&self.dir)?.work(stage, shard, &options)?;
        console.note(&format!("shard {shard} of the {stage} stage is done"));
        Ok(())
    }
}

/// Creates the file `mark` if the event says that work has been saved.
fn create_mark_if_saved(event: &Event, mark: &Path, console: &Console) {
    if matches!(event, Event::Saved)
        && !mark.exists()
        && let Err(cause) = std::fs::File::create(mark)
    {
        console.warn(&format!("cannot make {}: {cause}", mark.display()));
    }
}

impl Merge {
    pub fn run(&self, console: &Console) -> Result<()> {
        let Status { dir, shards } = &self.status;
        let options = console.show_events_and_stop_on_signal(Options::new())?;
        let results = Plan::open(dir)?.merge(shards.map(usize::from), &options)?;
        summary::show(&results, dir, self.summary.rule, console)
    }
}

impl Status {
    pub fn run(&self, console: &Console) -> Result<()> {
        let options = console.show_events(Options::new());
        let stages = Plan::open(&self.dir)?.status(self.shards.map(usize::from), &options)?;
        // A finished run reports no stages.
        let Some(last_stage) = stages.last() else {
            return console.print("finished: the results are written");
        };
        let mut text = String::from_iter(stages.iter().map(progress_line));
        if last_stage.unfinished.is_empty() {
            text += "ready for `repsim merge`";
        }
        console.print(&text)
    }
}

/// Such as "score: 3 of 8 units done (37% of the work)".
fn progress_line(progress: &Progress) -> String {
    let Progress {
        stage,
        done,
        units,
        shards,
        ..
    } = progress;
    // In the stage `prepare`, each unit of work is a layer.
    let noun = if *stage == Stage::Prepare {
        "layers"
    } else {
        "units"
    };
    let percent = (100.0 * progress.share).floor();
    let mut line = format!("{stage}: {done} of {units} {noun} done ({percent:.0}% of the work)");
    if !progress.unfinished.is_empty() {
        line += &format!("; shards left, of {shards}: {}", progress.unfinished_list());
    }
    line + "\n"
}
