//! Fills in the batch scripts. Their templates lie beside this file, and `@NAME@` marks what is filled in.

use std::path::Path;

use repsim::{Device, Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::flags::Slurm;
use super::options::SbatchOptions;

/// The script that submits the others.
pub const SUBMIT_SCRIPT: &str = "submit.sh";

/// The start of each script's last line. The checksum of the other lines follows it.
const CHECKSUM_PREFIX: &str = "# Written by `repsim slurm`, which replaces it unless it has been edited: ";

const MIB: u64 = 1 << 20;
/// The extra host memory that a job on a GPU asks for, since the CUDA libraries take memory outside the budget.
const GPU_JOB_MARGIN_MIB: u64 = 2048;
/// The extra memory that a job without a GPU asks for.
const CPU_JOB_MARGIN_MIB: u64 = 64;

/// A file to write.
pub struct Script {
    pub name: String,
    pub text: String,
}

/// The three jobs of a plan, of which each waits for the one before. The first two are job arrays.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Prepare,
    Score,
    Merge,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Score => "score",
            Self::Merge => "merge",
        }
    }
}

/// What the scripts of one plan are made from.
pub struct ScriptWriter<'a> {
    flags: &'a Slurm,
    device: Device,
    /// Each task's memory budget, in bytes.
    budget: u64,
    /// The result folder, as an absolute path.
    folder: &'a Path,
    quoted_folder: String,
    /// This program's own path.
    quoted_program: String,
}

impl<'a> ScriptWriter<'a> {
    pub fn new(flags: &'a Slurm, device: Device, budget: u64, folder: &'a Path) -> Result<Self> {
        let program = std::env::current_exe()
            .map_err(|cause| Error::failure(cause).about("cannot find this program"))?;
        Ok(Self {
            flags,
            device,
            budget,
            folder,
            quoted_program: quote_path(&program)?,
            quoted_folder: quote_path(folder)?,
        })
    }

    /// A batch script for each job, and the script that submits them.
    pub fn scripts(&self) -> Result<Vec<Script>> {
        Ok(vec![
            self.batch_script(Job::Prepare)?,
            self.batch_script(Job::Score)?,
            self.batch_script(Job::Merge)?,
            self.submit_script()?,
        ])
    }

    fn batch_script(&self, job: Job) -> Result<Script> {
        let options = self.sbatch_options(job);
        if options.sets_array() {
            return Err(Error::input(
                "--shards and --throttle set the arrays, so sbatch's --array cannot be passed on",
            ));
        }
        // If the user has set sbatch's memory and not repsim's `--memory`, a worker derives its budget from what Slurm
        // has allocated.
        let budget_follows_allocation = options.sets_memory() && self.flags.memory.is_none();
        let worker_flags = if budget_follows_allocation {
            String::new()
        } else {
            format!(" --memory {}MiB", self.budget.div_ceil(MIB))
        };
        let template = match job {
            Job::Prepare | Job::Score => include_str!("work.sbatch"),
            Job::Merge => include_str!("merge.sbatch"),
        };
        let resources = self.resource_lines(job, &options);
        let values = [
            ("STAGE", job.name()),
            ("RESOURCES", &resources),
            ("FLAGS", &worker_flags),
        ];
        Ok(Script {
            name: format!("{}.sbatch", job.name()),
            text: self.render(template, &values),
        })
    }

    fn submit_script(&self) -> Result<Script> {
        let prepare = self.sbatch_arguments(Job::Prepare)?;
        let score = self.sbatch_arguments(Job::Score)?;
        let merge = self.sbatch_arguments(Job::Merge)?;
        let values = [
            ("PREPARE", prepare.as_str()),
            ("SCORE", &score),
            ("MERGE", &merge),
        ];
        Ok(Script {
            name: SUBMIT_SCRIPT.into(),
            text: self.render(include_str!("submit.sh.in"), &values),
        })
    }

    fn uses_gpu(&self, job: Job) -> bool {
        self.device == Device::Cuda && job != Job::Merge
    }

    /// The user's options for one job: those for all jobs, and then those for this one.
    fn sbatch_options(&self, job: Job) -> SbatchOptions {
        let shared = SbatchOptions::parse(&self.flags.options);
        let options = match job {
            Job::Prepare => shared.followed_by(&self.flags.prepare_option),
            Job::Score => shared.followed_by(&self.flags.score_option),
            Job::Merge => shared.without_gpus().followed_by(&self.flags.merge_option),
        };
        if self.uses_gpu(job) {
            options.with_a_gpu()
        } else {
            options
        }
    }

    /// All of a job's arguments to `sbatch`, quoted for the shell.
    fn sbatch_arguments(&self, job: Job) -> Result<String> {
        let mut words = vec![quote(&log_option(&self.folder.to_string_lossy(), job))?];
        for word in self.sbatch_options(job).words() {
            words.push(quote(&word)?);
        }
        Ok(words.join(" "))
    }

    /// The `#SBATCH` lines for CPUs, and for the memory and the GPU unless the user's options ask for those.
    fn resource_lines(&self, job: Job, options: &SbatchOptions) -> String {
        let mut lines = String::new();
        if job != Job::Merge {
            lines += &format!("#SBATCH --cpus-per-task={}\n", self.flags.threads);
        }
        if !options.sets_memory() {
            lines += &format!("#SBATCH --mem={}M\n", self.allocation_mib(job));
        }
        if self.uses_gpu(job) && !options.asks_for_gpus() {
            lines += "#SBATCH --gres=gpu:1\n";
        }
        lines
    }

    /// The memory to ask Slurm for: budget / 0.8 + margin. The factor 0.8 matches a worker without `--memory`, which
    /// takes 80% of its allocation as its budget.
    fn allocation_mib(&self, job: Job) -> u64 {
        let before_margin = (self.budget / 4 * 5).div_ceil(MIB);
        let margin = if self.uses_gpu(job) {
            GPU_JOB_MARGIN_MIB
        } else {
            CPU_JOB_MARGIN_MIB
        };
        before_margin + margin
    }

    /// Fills in a template with `values` and with the values that all scripts share, and appends its checksum.
    fn render(&self, template: &str, values: &[(&str, &str)]) -> String {
        let shards = self.flags.shards.to_string();
        let last_shard = (self.flags.shards.get() - 1).to_string();
        let throttle = match self.flags.throttle {
            // In Slurm's `--array=0-9%4`, at most 4 tasks run at a time.
            Some(most_tasks) => format!("%{most_tasks}"),
            None => String::new(),
        };
        let shared_values = [
            ("PROGRAM", self.quoted_program.as_str()),
            ("FOLDER", &self.quoted_folder),
            ("SHARDS", &shards),
            ("LAST", &last_shard),
            ("THROTTLE", &throttle),
            // `@` delimits the markers, so a template spells a literal one as `@AT@`.
            ("AT", "@"),
        ];
        with_checksum(&fill(template, &[&shared_values, values].concat()))
    }
}

fn quote(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text).map_err(Error::input)?.into_owned())
}

/// Quotes a path for the shell.
pub fn quote_path(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) => quote(text),
        None => Err(Error::bad_file(
            path,
            "a script cannot hold this name, which is not UTF-8",
        )),
    }
}

/// Fills in a template in one pass, so that a user's text is never taken for a marker.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (index, piece) in template.split('@').enumerate() {
        // Every second piece lies between two `@`.
        let is_marker = index % 2 == 1;
        match values.iter().find(|(name, _)| *name == piece) {
            Some((_, value)) if is_marker => text += value,
            _ => text += piece,
        }
    }
    text
}

/// A script with a last line that holds its checksum.
fn with_checksum(text: &str) -> String {
    format!("{text}{CHECKSUM_PREFIX}{:016x}\n", xxh3_64(text.as_bytes()))
}

/// Whether a file exists and is not as repsim wrote it: it is unreadable, has no checksum, or fails its checksum.
pub fn is_edited(file: &Path) -> bool {
    let Ok(text) = std::fs::read_to_string(file) else {
        return file.exists();
    };
    match text.rsplit_once(CHECKSUM_PREFIX) {
        Some((body, _)) => with_checksum(body) != text,
        None => true,
    }
}

/// `--output` for a job's log. Slurm expands patterns such as `%j` anywhere in the path, so a `%` in `folder` is
/// doubled. If the path has a backslash, Slurm expands nothing. No job id can then be filled in, and the job's tasks
/// share one log.
fn log_option(folder: &str, job: Job) -> String {
    let name = job.name();
    if folder.contains('\\') {
        return format!("--output={}/slurm/{name}.log", folder.replace('\\', "\\\\"));
    }
    // In Slurm's file names, %A is the array's job id, %a the task's index in the array, and %j a plain job's id.
    let job_id = match job {
        Job::Prepare | Job::Score => "%A_%a",
        Job::Merge => "%j",
    };
    format!("--output={}/slurm/{name}-{job_id}.log", folder.replace('%', "%%"))
}
