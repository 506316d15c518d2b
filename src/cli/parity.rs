use std::path::PathBuf;

use clap::Args;
use repsim::{Check, Device, Error, Precision, Result, Zoo};

use super::flags::HardwareFlags;
use super::{Console, printable};

#[derive(Args)]
pub struct Parity {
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

impl Parity {
    pub fn run(&self, console: &Console) -> Result<()> {
        let mut cases = if self.small {
            repsim::Parity::small()
        } else {
            repsim::Parity::all()
        };
        if !self.zoo.is_empty() {
            cases = cases.with(&Zoo::open(&self.zoo)?);
        }
        let devices = match (self.hardware.device == Device::Auto).then(repsim::cuda::devices) {
            None => vec![self.hardware.device],
            Some(Ok(_)) => vec![Device::Cpu, Device::Cuda],
            Some(Err(reason)) => {
                console.note(&format!("cuda is not checked, because {reason}"));
                vec![Device::Cpu]
            }
        };
        let mut checks = 0;
        let mut failures = 0;
        for options in devices
            .into_iter()
            .map(|device| self.hardware.resolve().device(device))
        {
            console.print(&options.describe_device()?)?;
            let all = cases.check(&self.precision, &options)?;
            (checks, failures) = (
                checks + all.len(),
                failures + all.iter().filter(|check| !check.passes()).count(),
            );
            console.print(&table(all))?;
        }
        console.print(&format!(
            "{} of {checks} checks are within tolerance",
            checks - failures
        ))?;
        if failures == 0 {
            Ok(())
        } else {
            Err(Error::failure(format!("{failures} checks are out of tolerance")))
        }
    }
}

/// The worst case of each quantity and precision.
fn table(mut checks: Vec<Check>) -> String {
    let key = |check: &Check| (check.quantity.clone(), check.precision.to_string());
    // A NaN that `abs` has made positive comes last in the total order, so first here.
    checks.sort_by(|a, b| key(a).cmp(&key(b)).then(b.error.abs().total_cmp(&a.error.abs())));
    checks.dedup_by_key(|check| key(check));
    let header = format!(
        "  {:42} {:9} {:>11} {:>9}  {:6} worst case\n",
        "quantity", "precision", "worst error", "tolerance", "result"
    );
    checks.iter().fold(header, |table, check| {
        let Check {
            case,
            quantity,
            precision,
            error,
            tolerance,
            ..
        } = check;
        let result = if check.passes() { "ok" } else { "FAIL" };
        table
            + &format!(
                "  {quantity:42} {precision:9} {error:11.1e} {tolerance:9.0e}  {result:6} {}\n",
                printable(case)
            )
    })
}
