//! The commands, each a thin layer over the library.

mod cluster;
mod compare;
mod console;
mod devices;
mod flags;
mod inspect;
mod matrix;
mod measures;
mod parity;
mod rank;
mod report;
mod score;
mod slurm;
mod slurm_task;
mod summary;

use clap::{CommandFactory, Parser, Subcommand};
use repsim::{Result, VERSION};

pub use console::{EXIT_INTERRUPTED, printable};

use console::Console;

/// Score how alike the layers of neural networks are, on CPUs and NVIDIA GPUs.
#[derive(Parser)]
#[command(version = VERSION)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Show no progress or notes. Warnings and errors still appear
    #[arg(short, long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Score every layer of a zoo against every other. Run it again to resume
    Score(score::Score),
    /// Score one pair of layers
    Compare(compare::Compare),
    /// Describe the measures: range, invariances, bias, cost and source
    Measures(measures::Measures),
    /// Compute a Gram, distance or kernel matrix
    Matrix(matrix::MatrixCommand),
    /// List a zoo's layers, and check each for what could mislead
    Inspect(inspect::Inspect),
    /// Rank the models against each target, with noise ceilings and tests
    Rank(rank::Rank),
    /// Make an HTML report, and figures for a paper
    Report(report::Report),
    /// Write the scores as a long CSV
    Export(report::Export),
    /// Check the inputs, freeze a plan, and print its flops, memory and disk
    Plan(score::Plan),
    /// Do one shard of a plan
    Work(cluster::Work),
    /// Add up the shards and write the results
    Merge(cluster::Merge),
    /// Say how much of a plan is done
    Status(cluster::Status),
    /// Write Slurm batch scripts for a plan
    Slurm(slurm::Slurm),
    /// List the CPU and the GPUs, or say why no GPU is usable
    Devices,
    /// Check each device and precision against the f64 reference
    Parity(parity::ParityCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether the command, once interrupted, can go on from where it stopped.
    pub fn saves_progress(&self) -> bool {
        matches!(self, Self::Score(_) | Self::Work(_))
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let console = &Console::new(arguments.quiet);
    let outcome = match arguments.command {
        Command::Score(command) => command.run(console),
        Command::Compare(command) => command.run(console),
        Command::Measures(command) => command.run(console),
        Command::Matrix(command) => command.run(console),
        Command::Plan(command) => command.run(console),
        Command::Work(command) => command.run(console),
        Command::Merge(command) => command.run(console),
        Command::Status(command) => command.run(console),
        Command::Slurm(command) => command.run(console),
        Command::Inspect(command) => command.run(console),
        Command::Rank(command) => command.run(console),
        Command::Report(command) => command.run(console),
        Command::Export(command) => command.run(console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "repsim", &mut script);
            console.print(&String::from_utf8_lossy(&script))
        }
        Command::Devices => devices::run(console),
        Command::Parity(command) => command.run(console),
    };
    console.clear_progress();
    outcome
}
