//! Writes a plan's batch scripts. Their text lies beside this file, and `@NAME@` marks what is filled in.

mod options;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytesize::ByteSize;
use clap::Args;
use repsim::{Device, Error, Forecast, Plan, Result};
use xxhash_rust::xxh3::xxh3_64;

use self::options::SbatchOptions;
use super::Console;

/// It begins each script's last line, which has the checksum of the others.
const MARK: &str = "# Written by `repsim slurm`, which replaces it unless it has been edited: ";

#[derive(Args)]
pub struct Slurm {
    /// A folder that has a plan
    dir: PathBuf,
    /// The number of tasks in each array
    #[arg(long, value_name = "N")]
    shards: NonZeroUsize,
    /// Submit the jobs too
    #[arg(long)]
    submit: bool,
    /// Each task's memory budget [default: enough for the plan]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Each task's CPUs
    #[arg(long, value_name = "N", default_value = "4")]
    threads: NonZeroUsize,
    /// Run at most this many tasks of an array at a time
    #[arg(long, value_name = "N")]
    throttle: Option<NonZeroUsize>,
    /// An sbatch option for the prepare stage alone. May be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    prepare_option: Vec<String>,
    /// The same for the score stage
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    score_option: Vec<String>,
    /// The same for the merge, such as --partition=cpu
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    merge_option: Vec<String>,
    /// Passed to every sbatch, such as --partition=gpu --time=4:00:00. The merge does without those for GPUs
    #[arg(last = true, value_name = "SBATCH_OPTIONS")]
    options: Vec<String>,
}

fn quote(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text).map_err(Error::input)?.into_owned())
}

fn quote_path(path: &Path) -> Result<String> {
    quote(
        path.to_str()
            .ok_or_else(|| Error::bad_file(path, "a script cannot hold this name, which is not UTF-8"))?,
    )
}

/// Fills in a template in one pass, so that a user's text is never taken for a marker.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let pieces = template.split('@').enumerate().map(|(index, piece)| {
        match values.iter().find(|(name, _)| *name == piece) {
            Some((_, value)) if index % 2 == 1 => *value,
            _ => piece,
        }
    });
    pieces.collect()
}

fn signed(text: &str) -> String {
    format!("{text}{MARK}{:016x}\n", xxh3_64(text.as_bytes()))
}

/// Whether a file holds anything but a script as it was written.
fn is_edited(file: &Path) -> bool {
    let is_signed = |text: &str| {
        text.rsplit_once(MARK)
            .is_some_and(|(body, _)| signed(body) == text)
    };
    file.exists() && !std::fs::read_to_string(file).is_ok_and(|text| is_signed(&text))
}

/// `--output` for a job's log. Slurm expands each `%` in the whole path, unless that has a backslash. Then it expands none, and
/// a stage's tasks share one log.
fn log_option(folder: &str, stage: &str, pattern: &str) -> String {
    match folder.contains('\\') {
        true => format!("--output={}/slurm/{stage}.log", folder.replace('\\', "\\\\")),
        false => format!(
            "--output={}/slurm/{stage}-{pattern}.log",
            folder.replace('%', "%%")
        ),
    }
}

impl Slurm {
    /// For the prepare stage, the score stage and the merge.
    fn options_by_stage(&self, on_gpu: bool) -> [SbatchOptions; 3] {
        let shared = SbatchOptions::parse(&self.options);
        let [prepare, score] = [&self.prepare_option, &self.score_option]
            .map(|own| shared.clone().and(own))
            .map(|options| if on_gpu { options.with_a_gpu() } else { options });
        [prepare, score, shared.without_gpus().and(&self.merge_option)]
    }

    fn scripts(&self, plan: &Plan, budget: u64, dir: &Path) -> Result<Vec<(String, String)>> {
        let program = std::env::current_exe()
            .map_err(|cause| Error::failure(cause).about("cannot find this program"))?;
        let program = quote_path(&program)?;
        let folder = quote_path(dir)?;
        let on_gpu = plan.device() == Device::Cuda;
        let shards = self.shards.to_string();
        let last = (self.shards.get() - 1).to_string();
        let throttle = self.throttle.map_or(String::new(), |most| format!("%{most}"));
        let common = [
            ("PROGRAM", &*program),
            ("FOLDER", &folder),
            ("SHARDS", &shards),
            ("LAST", &last),
            ("THROTTLE", &throttle),
            ("AT", "@"),
        ];
        let script =
            |template: &str, more: &[(&str, &str)]| signed(&fill(template, &[&common, more].concat()));
        let mut scripts = Vec::new();
        let mut lists = Vec::new();
        for (stage, options) in ["prepare", "score", "merge"]
            .into_iter()
            .zip(self.options_by_stage(on_gpu))
        {
            if options.sets_array() {
                return Err(Error::input(
                    "--shards and --throttle set the arrays, so sbatch's --array cannot be passed on",
                ));
            }
            let is_merge = stage == "merge";
            let line = |applies: bool, option: String| if applies { option } else { String::new() };
            // The CUDA libraries take memory of their own, beside the budget.
            let mib = (budget / 4 * 5).div_ceil(1 << 20) + if on_gpu && !is_merge { 2048 } else { 64 };
            let resources = line(!is_merge, format!("#SBATCH --cpus-per-task={}\n", self.threads))
                + &line(!options.sets_memory(), format!("#SBATCH --mem={mib}M\n"))
                + &line(
                    on_gpu && !is_merge && !options.asks_for_gpus(),
                    "#SBATCH --gres=gpu:1\n".into(),
                );
            let flags = line(
                !options.sets_memory() || self.memory.is_some(),
                format!(" --memory {}MiB", budget.div_ceil(1 << 20)),
            );
            let (template, pattern) = if is_merge {
                (include_str!("merge.sbatch"), "%j")
            } else {
                (include_str!("work.sbatch"), "%A_%a")
            };
            scripts.push((
                format!("{stage}.sbatch"),
                script(
                    template,
                    &[("STAGE", stage), ("RESOURCES", &resources), ("FLAGS", &flags)],
                ),
            ));
            let words = [log_option(&dir.to_string_lossy(), stage, pattern)]
                .into_iter()
                .chain(options.words());
            lists.push(
                words
                    .map(|word| quote(&word))
                    .collect::<Result<Vec<_>>>()?
                    .join(" "),
            );
        }
        let lists = [
            ("PREPARE", &*lists[0]),
            ("SCORE", &lists[1]),
            ("MERGE", &lists[2]),
        ];
        scripts.push(("submit.sh".into(), script(include_str!("submit.sh.in"), &lists)));
        Ok(scripts)
    }

    pub fn run(&self, console: &Console) -> Result<()> {
        let plan = Plan::open(&self.dir)?;
        if plan.is_finished() {
            return console.print("finished: there is nothing to submit");
        }
        let dir = self
            .dir
            .canonicalize()
            .map_err(|cause| Error::bad_file(&self.dir, cause))?;
        let Forecast {
            ample_memory, units, ..
        } = plan.forecast();
        let budget = self.memory.map_or(ample_memory, |size| size.as_u64());
        let folder = dir.join("slurm");
        let scripts = self.scripts(&plan, budget, &dir)?;
        if let Some(file) = scripts
            .iter()
            .map(|(name, _)| folder.join(name))
            .find(|file| is_edited(file))
        {
            let cause = "this file is not as repsim wrote it, and repsim will not overwrite it; submit the scripts as they are \
                with `bash submit.sh`, or remove it";
            return Err(Error::bad_file(&file, cause));
        }
        plan.expect_shards(self.shards.get(), budget)?;
        let written = std::fs::create_dir_all(&folder).and_then(|()| {
            scripts
                .iter()
                .try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
        });
        written.map_err(|cause| Error::failure(cause).about(folder.display()))?;
        if units < self.shards.get() {
            console.warn(&format!(
                "the plan has only {units} units, so some shards will be idle; a smaller --tile makes more"
            ));
        }

        let submit = folder.join("submit.sh");
        if !self.submit {
            return console.print(&format!(
                "wrote the scripts; submit them with: bash {}",
                quote_path(&submit)?
            ));
        }
        match Command::new("bash").arg(&submit).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(Error::failure(format!(
                "{} failed, with {status}",
                submit.display()
            ))),
            Err(cause) => Err(Error::failure(cause).about("cannot run bash")),
        }
    }
}
