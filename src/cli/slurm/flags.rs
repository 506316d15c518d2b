//! The arguments of `repsim slurm`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;

#[derive(Args)]
pub struct Slurm {
    /// A folder that has a plan
    pub dir: PathBuf,
    /// The number of tasks in each array
    #[arg(long, value_name = "N")]
    pub shards: NonZeroUsize,
    /// Submit the jobs too
    #[arg(long)]
    pub submit: bool,
    /// Each task's memory budget [default: enough for the plan]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Each task's CPUs
    #[arg(long, value_name = "N", default_value = "4")]
    pub threads: NonZeroUsize,
    /// Run at most this many tasks of an array at a time
    #[arg(long, value_name = "N")]
    pub throttle: Option<NonZeroUsize>,
    /// An sbatch option for the prepare stage alone. May be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub prepare_option: Vec<String>,
    /// An sbatch option for the score stage alone
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub score_option: Vec<String>,
    /// An sbatch option for the merge alone, such as --partition=cpu
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub merge_option: Vec<String>,
    /// Passed to every sbatch, such as --partition=gpu --time=4:00:00. The merge does without those for GPUs
    #[arg(last = true, value_name = "SBATCH_OPTIONS")]
    pub options: Vec<String>,
}
