//! One decomposed fold of a predictor: all that the solver needs of it.

use ndarray::Array2;

use super::leave_group_out::Corrections;
use super::scaled::ScaledMatrix;
use super::space::Space;
use super::spectrum::Spectrum;
use crate::request::Split;

pub struct Fold<'a> {
    pub split: Split,
    pub space: &'static dyn Space,
    pub spectrum: Spectrum,
    pub basis: Basis<'a>,
    /// Whether the test rows differ only in directions in which the training rows do not, so that all get one
    /// prediction.
    pub predicts_a_constant: bool,
    pub left_out: LeftOut<'a>,
}

/// B, whose values stay in the spill file.
pub struct Basis<'a> {
    /// t × r.
    pub train: ScaledMatrix<'a>,
    /// Test rows × r. These rows are centred by their own mean, which does not change a correlation.
    pub test: ScaledMatrix<'a>,
}

/// What turns the residuals e into those of training rows that were left out of the fit.
pub enum LeftOut<'a> {
    /// Independent samples are left out one at a time.
    Rows {
        /// p × t. The intercept's leverage is included.
        one_minus_leverage: Array2<f64>,
    },
    /// Groups or blocks of samples are left out one at a time.
    Groups(Vec<Corrections<'a>>),
}
