//! `score` and `plan`.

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
    #[command(flatten)]
    plan: Plan,
}

impl Plan {
    fn open(&self) -> Result<(Options, Zoo<'static>)> {
        let options = self
            .measures
            .apply(self.hardware.resolve(), self.reading.each.seed)?
            .subjects(self.subjects);
        let zoo = self.hardware.open(
            self.reading
                .resolve()?
                .files(&self.zoo)
                .against_files(&self.against),
        )?;
        Ok((
            self.tile
                .map(usize::from)
                .into_iter()
                .fold(options, Options::tile),
            zoo,
        ))
    }

    fn of<'a>(&self, zoo: &'a Zoo, options: Options) -> Run<'a> {
        Run::new(zoo)
            .measures(self.measures.measures.clone())
            .options(options)
            .out(&self.out)
            .extend(self.extend)
    }

    pub fn run(&self, console: &Console) -> Result<()> {
        let (options, zoo) = self.open()?;
        console.print(&self.of(&zoo, console.watch(options)).plan()?.to_string())
    }
}

impl Score {
    pub fn run(&self, console: &Console) -> Result<()> {
        // A signal may come while the files are being opened.
        let supervised = console.supervise(Options::new())?;
        let (options, zoo) = self.plan.open()?;
        let results = self
            .plan
            .of(&zoo, supervised)
            .options(self.checkpoints.apply(options))
            .score()?;
        summary::show(&results, &self.plan.out, self.summary.rule, console)
    }
}
