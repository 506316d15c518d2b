//! Names, creates and checks a predictor's spill files.

use repsim_core::{Precision, Result};
use repsim_io::store::{Spill, SpillWriter};

use crate::prepare::Context;

/// The kind of spill file that holds each fold's basis and eigenvalues.
pub const FOLDS: &str = "fits";

/// The kind of spill file that holds the corrections for groups that are left out.
pub const CORRECTIONS: &str = "corrections";

/// A predictor's spill files, which need not exist yet.
pub struct FoldFiles {
    pub folds: Spill,
    /// Independent samples need none.
    pub corrections: Option<Spill>,
}

impl FoldFiles {
    pub fn new(context: &Context, layer: usize, has_groups: bool) -> Result<Self> {
        let folds = Spill::new(context.store, FOLDS, layer);
        let corrections = if has_groups {
            Some(Spill::new(context.store, CORRECTIONS, layer))
        } else {
            None
        };
        Ok(Self { folds, corrections })
    }

    pub fn create(&self, precision: Precision) -> Result<OpenFiles<'_>> {
        Ok(OpenFiles {
            folds: self.folds.writer()?,
            corrections: self.corrections.as_ref().map(Spill::writer).transpose()?,
            precision,
        })
    }

    /// Fails unless the files are intact.
    pub fn check(&self) -> Result<()> {
        if let Some(corrections) = &self.corrections {
            corrections.verified_len()?;
        }
        self.folds.verified_len()?;
        Ok(())
    }
}

/// [`FoldFiles`] while they are written.
pub struct OpenFiles<'w> {
    pub folds: SpillWriter<'w>,
    pub corrections: Option<SpillWriter<'w>>,
    pub precision: Precision,
}

impl OpenFiles<'_> {
    /// Moves each file to its final name, unless `check_inputs` fails because the predictor's input has changed.
    pub fn finish(self, check_inputs: impl Fn() -> Result<()>) -> Result<()> {
        if let Some(corrections) = self.corrections {
            corrections.finish(&check_inputs)?;
        }
        self.folds.finish(&check_inputs)
    }
}
