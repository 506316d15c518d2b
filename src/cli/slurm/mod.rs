//! `slurm`: writes a plan's batch scripts into its folder, and submits them on request.

mod flags;
mod options;
mod scripts;

use std::path::Path;
use std::process::Command;

use repsim::{Error, Plan, Result};

pub use self::flags::Slurm;
use self::scripts::{SUBMIT_SCRIPT, Script, ScriptWriter, is_edited, quote_path};
use super::Console;

impl Slurm {
    pub fn run(&self, console: &Console) -> Result<()> {
        let plan = Plan::open(&self.dir)?;
        if plan.is_finished() {
            return console.print("finished: there is nothing to submit");
        }
        let result_folder = self
            .dir
            .canonicalize()
            .map_err(|cause| Error::bad_file(&self.dir, cause))?;
        let script_folder = result_folder.join("slurm");
        let forecast = plan.forecast();
        let budget = self.memory.map_or(forecast.ample_memory, |size| size.as_u64());

        let scripts = ScriptWriter::new(self, plan.device(), budget, &result_folder)?.scripts()?;
        check_none_is_edited(&scripts, &script_folder)?;
        // Checks that the budget is enough for the plan, and records the number of shards in the folder.
        plan.expect_shards(self.shards.get(), budget)?;
        save(&scripts, &script_folder)
            .map_err(|cause| Error::failure(cause).about(script_folder.display()))?;
        if forecast.units < self.shards.get() {
            console.warn(&format!(
                "the plan has only {}, so some shards will be idle; a smaller --tile makes more",
                repsim::counted(forecast.units, "unit")
            ));
        }

        let submit_script = script_folder.join(SUBMIT_SCRIPT);
        if self.submit {
            run_script(&submit_script)
        } else {
            let path = quote_path(&submit_script)?;
            console.print(&format!("wrote the scripts; submit them with: bash {path}"))
        }
    }
}

/// Fails if saving the scripts would overwrite a user's changes.
fn check_none_is_edited(scripts: &[Script], folder: &Path) -> Result<()> {
    for script in scripts {
        let file = folder.join(&script.name);
        if is_edited(&file) {
            let cause = "this file is not as repsim wrote it, and repsim will not overwrite it; submit the scripts as they are \
                with `bash submit.sh`, or remove it";
            return Err(Error::bad_file(&file, cause));
        }
    }
    Ok(())
}

fn save(scripts: &[Script], folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for script in scripts {
        std::fs::write(folder.join(&script.name), &script.text)?;
    }
    Ok(())
}

fn run_script(file: &Path) -> Result<()> {
    match Command::new("bash").arg(file).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::failure(format!(
            "{} failed, with {status}",
            file.display()
        ))),
        Err(cause) => Err(Error::failure(cause).about("cannot run bash")),
    }
}
