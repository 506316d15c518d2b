//! One decomposed fold of a predictor: all that the solver needs of it.
//!
//! In ridge's [notation](crate::measures::ridge#notation), the fold has t training rows and p penalties, and its basis
//! B has r columns.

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

/// The basis B, whose values stay in the spill file.
pub struct Basis<'a> {
    /// Training rows × r.
    pub train: ScaledMatrix<'a>,
    /// Test rows × r. These rows are centred by their own mean, which does not change a correlation.
    pub test: ScaledMatrix<'a>,
}

/// What turns the residuals of the fit to all training rows into the residuals of rows that were left out of the fit.
pub enum LeftOut<'a> {
    /// Independent samples are left out one at a time.
    Rows {
        /// Penalties × training rows. A row's leave-one-out residual is its residual divided by this value. The
        /// intercept's leverage is included.
        one_minus_leverage: Array2<f64>,
    },
    /// Groups or blocks of samples are left out one at a time.
    Groups(Vec<Corrections<'a>>),
}
