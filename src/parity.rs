use repsim_parity::Case;

use crate::{Check, Error, Options, Precision, Result, Zoo};

/// Cases on which a device can be held to the f64 reference.
pub struct Parity(Vec<Case>);

impl Parity {
    /// The built-in cases.
    pub fn all() -> Self {
        Self(Case::all())
    }

    /// Only the one that is small enough for a sanitizer.
    pub fn small() -> Self {
        Self(vec![Case::small()])
    }

    /// Adds a zoo's layers. The reference is slow beyond a few hundred samples.
    #[must_use]
    pub fn with(mut self, zoo: &Zoo<'static>) -> Self {
        self.0.push(Case::new("given zoo", zoo.0.layers()));
        self
    }

    /// Each quantity's error on the options' device.
    pub fn check(&self, precisions: &[Precision], options: &Options) -> Result<Vec<Check>> {
        // `auto` would send these small cases to the CPU, and leave unchecked the GPU that real work runs on.
        let hardware = options.hardware.resolved();
        let mut checks = Vec::new();
        for case in &self.0 {
            repsim_parity::check(case, &hardware, precisions, &mut |check| checks.push(check))?;
        }
        Ok(checks)
    }
}

/// Checks the options' device and precision against the f64 reference, as `repsim parity` does. The
/// error names the first quantity that is out of tolerance.
pub fn parity(options: &Options) -> Result<()> {
    let checks = Parity::all().check(&[options.request.precision], options)?;
    let Some(Check {
        quantity,
        error,
        case,
        tolerance,
        ..
    }) = checks.iter().find(|check| !check.passes())
    else {
        return Ok(());
    };
    Err(Error::device(format!(
        "{quantity} is off by {error:e} on '{case}', and may be off by {tolerance:e}"
    )))
}
