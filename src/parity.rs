//! Checks a device's numbers against the f64 reference, as `repsim parity` does.

use repsim_parity::Case;

use crate::{Check, Options, Precision, Result, Zoo};

/// Cases on which a device's numbers can be checked against the f64 reference.
pub struct Parity {
    cases: Vec<Case>,
}

impl Parity {
    /// The built-in cases.
    pub fn all() -> Self {
        Self { cases: Case::all() }
    }

    /// Only the built-in case that is small enough to run under a slow checker, such as CUDA's `compute-sanitizer`.
    pub fn small() -> Self {
        Self {
            cases: vec![Case::small()],
        }
    }

    /// Adds a zoo's layers. The reference is slow beyond a few hundred samples.
    #[must_use]
    pub fn with(mut self, zoo: &Zoo<'static>) -> Self {
        self.cases.push(Case::new("given zoo", zoo.dataset.layers()));
        self
    }

    /// Each quantity's error on the options' device.
    pub fn check(&self, precisions: &[Precision], options: &Options) -> Result<Vec<Check>> {
        // `auto` would send these small cases to the CPU, and leave unchecked the GPU that real work runs on.
        let hardware = options.hardware.resolved();
        let mut checks = Vec::new();
        for case in &self.cases {
            repsim_parity::check(case, &hardware, precisions, &mut |check| checks.push(check))?;
        }
        Ok(checks)
    }
}
