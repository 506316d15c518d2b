//! `score` and `plan`, which take the same description of a run.

use std::path::PathBuf;

use clap::Args;
use repsim::{Options, Result, Run, Zoo};

use super::flags::{CheckpointFlag, HardwareFlags, MeasureFlags, SummaryFlag, ZooFlags};
use super::{Console, summary};

#[derive(Args)]
pub struct Plan {
    /// Activation files and folders of them. A path may hold fields, as in seed{seed}/step{step}.npz
    #[arg(required = true)]
    zoo: Vec<PathBuf>,
    /// The result folder
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Add this command's further layers and measures to a finished folder, and keep its scores
    #[arg(long)]
    extend: bool,
    /// Score the zoo against these, instead of against itself
    #[arg(long, value_name = "ZOO", num_args = 1..)]
    against: Vec<PathBuf>,
    /// Each model of --against is a target, such as a brain region, and its layers are subjects
    #[arg(long)]
    subjects: bool,
    /// A tile's edge in samples. Smaller tiles make more work units [default: from the memory budget]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    tile: Option<u16>,
    #[command(flatten)]
    reading: ZooFlags,
    #[command(flatten)]
    measures: MeasureFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
}

#[derive(Args)]
pub struct Score {
    #[command(flatten)]
    checkpoints: CheckpointFlag,
    #[command(flatten)]
    summary: SummaryFlag,
    // `score` takes all the arguments of `plan`.
    #[command(flatten)]
    plan: Plan,
}

impl Plan {
    fn options(&self) -> Result<Options> {
        let seed = self.reading.each_layer.seed;
        let mut options = self.hardware.options().subjects(self.subjects);
        options = self.measures.add_to(options, seed)?;
        if let Some(edge) = self.tile {
            options = options.tile(edge.into());
        }
        Ok(options)
    }

    fn open_zoo(&self) -> Result<Zoo<'static>> {
        let builder = self
            .reading
            .builder()?
            .files(&self.zoo)
            .against_files(&self.against);
        self.hardware.set_threads_and_memory(builder).open()
    }

    /// The run that these flags describe.
    fn to_run<'a>(&self, zoo: &'a Zoo, options: Options) -> Run<'a> {
        Run::new(zoo)
            .measures(self.measures.chosen())
            .options(options)
            .out(&self.out)
            .extend(self.extend)
    }

    pub fn run(&self, console: &Console) -> Result<()> {
        let options = console.show_events(self.options()?);
        let zoo = self.open_zoo()?;
        let plan = self.to_run(&zoo, options).plan()?;
        console.print(&plan.to_string())
    }
}

impl Score {
    pub fn run(&self, console: &Console) -> Result<()> {
        let options = self.checkpoints.add_to(self.plan.options()?);
        // The signal handlers are installed first, since a signal may come while the files are being opened.
        let options = console.show_events_and_stop_on_signal(options)?;
        let zoo = self.plan.open_zoo()?;
        let results = self.plan.to_run(&zoo, options).score()?;
        summary::show(&results, &self.plan.out, self.summary.rule, console)
    }
}
