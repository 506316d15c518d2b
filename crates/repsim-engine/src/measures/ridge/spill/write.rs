//! Appends one fold to a predictor's spill files. Leverages or corrections are computed as the rows of B pass through.
//!
//! In ridge's [notation](crate::measures::ridge#notation), B is the fold's basis, with r columns, and p is the number
//! of its penalties. The [parent module](super) gives the files' layout.

use ndarray::Array2;
use repsim_core::{Precision, Result};

use super::files::OpenFiles;
use crate::measures::ridge::leave_group_out::{CorrectionWriter, Hat};
use crate::measures::ridge::scaled::{encode_wide, peak, row_major};
use crate::measures::ridge::space::Space;
use crate::measures::ridge::spectrum::Spectrum;
use crate::request::Split;

/// Some rows of B, ready for a [`FoldWriter`].
pub struct EncodedRows {
    bytes: Vec<u8>,
    summary: RowSummary,
}

/// What else the files need of some rows of B.
enum RowSummary {
    /// For training rows without groups: 1 − leverage, as rows × p.
    OneMinusLeverage(Array2<f64>),
    /// For training rows in groups: the rows themselves, for the corrections.
    Basis(Array2<f64>),
    /// For test rows: their largest absolute value.
    TestPeak(f64),
}

/// Does the work on blocks of B that needs no order, so that threads can share it.
pub struct BasisEncoder {
    precision: Precision,
    has_groups: bool,
    /// p × r: [`Space::leverage_weights`].
    leverage_weights: Array2<f64>,
    leverage_offset: f64,
}

impl BasisEncoder {
    pub fn new(space: &dyn Space, split: &Split, spectrum: &Spectrum, precision: Precision) -> Self {
        Self {
            precision,
            has_groups: !split.group_sizes.is_empty(),
            leverage_weights: space.leverage_weights(spectrum),
            leverage_offset: space.leverage_offset(split.train.len()),
        }
    }

    /// `basis` is some training rows × r.
    pub fn training_rows(&self, basis: Array2<f64>) -> Result<EncodedRows> {
        let bytes = encode_wide(row_major(&basis)?, self.precision);
        let summary = if self.has_groups {
            RowSummary::Basis(basis)
        } else {
            let squares = basis.mapv_into(|value| value * value);
            RowSummary::OneMinusLeverage(squares.dot(&self.leverage_weights.t()) + self.leverage_offset)
        };
        Ok(EncodedRows { bytes, summary })
    }

    /// `basis` is some test rows × r.
    pub fn test_rows(&self, basis: Array2<f64>) -> Result<EncodedRows> {
        let values = row_major(&basis)?;
        Ok(EncodedRows {
            bytes: encode_wide(values, self.precision),
            summary: RowSummary::TestPeak(peak(values)),
        })
    }
}

/// Takes B by blocks of rows: first all training rows, and then all test rows.
pub struct FoldWriter<'f, 'w> {
    files: &'f mut OpenFiles<'w>,
    spectrum: &'f Spectrum,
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
        let corrections = if split.group_sizes.is_empty() {
            None
        } else {
            let hat = Hat {
                space,
                weights: space.leverage_weights(spectrum).abs(),
                training_rows: split.train.len(),
            };
            Some(CorrectionWriter::new(hat, &split.group_sizes, files.precision))
        };
        Self {
            files,
            spectrum,
            one_minus_leverage: Vec::new(),
            corrections,
            test_peak: 0.0,
        }
    }

    /// Appends the next rows of B.
    pub fn push(&mut self, rows: EncodedRows) -> Result<()> {
        match rows.summary {
            RowSummary::OneMinusLeverage(values) => self.one_minus_leverage.extend(&values),
            RowSummary::Basis(basis) => {
                if let Some(corrections) = &mut self.corrections
                    && let Some(file) = &mut self.files.corrections
                {
                    corrections.push(basis.view(), file)?;
                }
            }
            RowSummary::TestPeak(peak) => self.test_peak = self.test_peak.max(peak),
        }
        self.files.folds.write(&rows.bytes)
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
