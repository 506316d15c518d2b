//! Appends one fold to a predictor's spill files. Leverages or corrections are computed as the rows of B pass through.
//!
//! In ridge's [notation](crate::measures::ridge#notation), B is the fold's basis, with r columns, and p is the number
//! of its penalties. The [parent module](super) gives the files' layout.

use ndarray::Array2;
use repsim_core::Result;

use super::files::OpenFiles;
use crate::measures::ridge::leave_group_out::{CorrectionWriter, Hat};
use crate::measures::ridge::scaled::{encode_wide, peak};
use crate::measures::ridge::space::Space;
use crate::measures::ridge::spectrum::Spectrum;
use crate::request::Split;

/// Takes B by blocks of rows: first all training rows, and then all test rows.
pub struct FoldWriter<'f, 'w> {
    files: &'f mut OpenFiles<'w>,
    spectrum: &'f Spectrum,
    /// r × p: the transpose of [`Space::leverage_weights`].
    leverage_weights: Array2<f64>,
    leverage_offset: f64,
    /// p values for each training row so far. It stays empty if the fold has groups.
    one_minus_leverage: Vec<f64>,
    /// `None` unless the fold has groups.
    corrections: Option<CorrectionWriter>,
    /// The largest absolute value of B on the test rows so far.
    test_peak: f64,
}

impl<'f, 'w> FoldWriter<'f, 'w> {
    pub fn new(
        files: &'f mut OpenFiles<'w>,
        space: &'static dyn Space,
        split: &Split,
        spectrum: &'f Spectrum,
    ) -> Self {
        let training_rows = split.train.len();
        let leverage_weights = space
            .leverage_weights(spectrum)
            .t()
            .as_standard_layout()
            .into_owned();
        let corrections = if split.group_sizes.is_empty() {
            None
        } else {
            let hat = Hat {
                space,
                weights: leverage_weights.t().abs(),
                training_rows,
            };
            Some(CorrectionWriter::new(hat, &split.group_sizes, files.precision))
        };
        Self {
            files,
            spectrum,
            leverage_weights,
            leverage_offset: space.leverage_offset(training_rows),
            one_minus_leverage: Vec::new(),
            corrections,
            test_peak: 0.0,
        }
    }

    /// `basis` is the next training rows × r.
    pub fn push_training_rows(&mut self, basis: Array2<f64>) -> Result<()> {
        if let Some(corrections) = &mut self.corrections
            && let Some(file) = &mut self.files.corrections
        {
            corrections.push(basis.view(), file)?;
        } else {
            // Rows × p: the part of 1 − leverage that depends on the row and the penalty.
            let sums = basis.pow2().dot(&self.leverage_weights);
            self.one_minus_leverage
                .extend(sums.iter().map(|sum| self.leverage_offset + sum));
        }
        self.files.folds.write(&encode_wide(&basis, self.files.precision))
    }

    /// `basis` is the next test rows × r.
    pub fn push_test_rows(&mut self, basis: Array2<f64>) -> Result<()> {
        self.test_peak = self.test_peak.max(peak(&basis));
        self.files.folds.write(&encode_wide(&basis, self.files.precision))
    }

    /// Writes the arrays that follow B.
    pub fn finish(self) -> Result<()> {
        let peaks_or_leverages = match &self.corrections {
            Some(corrections) => &corrections.peaks,
            None => &self.one_minus_leverage,
        };
        let numbers = [
            &[self.test_peak][..],
            &self.spectrum.eigenvalues,
            peaks_or_leverages,
        ]
        .concat();
        self.files.folds.write(bytemuck::cast_slice(&numbers))
    }
}
