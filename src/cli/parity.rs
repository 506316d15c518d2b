//! `parity`: checks each device and precision against the f64 reference, and prints the worst errors.

use std::path::PathBuf;

use clap::Args;
use repsim::{Check, Device, Error, Precision, Result, Zoo};

use super::flags::HardwareFlags;
use super::{Console, printable};

#[derive(Args)]
pub struct ParityCommand {
    /// Also check these layers. The reference is slow beyond a few hundred samples
    zoo: Vec<PathBuf>,
    /// The precisions to check
    #[arg(long, value_delimiter = ',', default_value = "f64,f32,f16")]
    precision: Vec<Precision>,
    /// Of the built-in cases, only the one small enough for a sanitizer
    #[arg(long)]
    small: bool,
    #[command(flatten)]
    hardware: HardwareFlags,
}

impl ParityCommand {
    /// The devices to check. `auto` stands for the CPU, and for the GPUs too if there are any.
    fn devices(&self, console: &Console) -> Vec<Device> {
        if self.hardware.device != Device::Auto {
            return vec![self.hardware.device];
        }
        match repsim::cuda::devices() {
            Ok(_) => vec![Device::Cpu, Device::Cuda],
            Err(reason) => {
                console.note(&format!("cuda is not checked, because {reason}"));
                vec![Device::Cpu]
            }
        }
    }

    pub fn run(&self, console: &Console) -> Result<()> {
        let mut cases = if self.small {
            repsim::Parity::small()
        } else {
            repsim::Parity::all()
        };
        if !self.zoo.is_empty() {
            cases = cases.with(&Zoo::open(&self.zoo)?);
        }

        let mut total = 0;
        let mut failures = 0;
        for device in self.devices(console) {
            let options = self.hardware.options().device(device);
            console.print(&options.describe_device()?)?;
            let checks = cases.check(&self.precision, &options)?;
            total += checks.len();
            failures += checks.iter().filter(|check| !check.passes()).count();
            console.print(&table(&worst_cases(checks)))?;
        }

        console.print(&format!(
            "{} of {total} checks are within tolerance",
            total - failures
        ))?;
        if failures > 0 {
            return Err(Error::failure(format!("{failures} checks are out of tolerance")));
        }
        Ok(())
    }
}

/// For each quantity and precision, the check with the largest error. NaN counts as the largest.
fn worst_cases(mut checks: Vec<Check>) -> Vec<Check> {
    let key = |check: &Check| (check.quantity.clone(), check.precision.to_string());
    checks.sort_by(|a, b| {
        // `abs` clears the sign of a NaN, which `total_cmp` then puts above every number.
        let larger_error_first = b.error.abs().total_cmp(&a.error.abs());
        key(a).cmp(&key(b)).then(larger_error_first)
    });
    // This keeps the first check of each key, which is its worst.
    checks.dedup_by_key(|check| key(check));
    checks
}

fn table(checks: &[Check]) -> String {
    let mut table = format!(
        "  {:42} {:9} {:>11} {:>9}  {:6} worst case\n",
        "quantity", "precision", "worst error", "tolerance", "result"
    );
    for check in checks {
        let Check {
            quantity,
            precision,
            error,
            tolerance,
            ..
        } = check;
        let result = if check.passes() { "ok" } else { "FAIL" };
        let case = printable(&check.case);
        table +=
            &format!("  {quantity:42} {precision:9} {error:11.1e} {tolerance:9.0e}  {result:6} {case}\n");
    }
    table
}
