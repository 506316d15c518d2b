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
    Rows(RowWeights),
    /// Groups or blocks of samples are left out one at a time.
    Groups(Vec<Corrections<'a>>),
}

/// A row's leave-one-out residual is its residual divided by 1 − leverage, where the intercept's leverage is included.
/// So its squared residual gets the *weight* 1/(1 − leverage)².
pub struct RowWeights {
    /// Penalties × training rows.
    pub by_row: Array2<f64>,
    /// Each penalty's least weight.
    pub least: Vec<f64>,
    /// Each penalty's mean weight.
    pub means: Vec<f64>,
}

impl RowWeights {
    /// `one_minus_leverage` is training rows × penalties, row by row.
    pub fn new(one_minus_leverage: &[f64], penalty_count: usize) -> Self {
        /// Rounding can bring 1 − leverage to 0 or below, so smaller values count as this.
        const LEAST_ONE_MINUS_LEVERAGE: f64 = 1e-12;

        let rows = one_minus_leverage.len() / penalty_count;
        let share_of_row = 1.0 / rows as f64;
        let mut weights = Self {
            by_row: Array2::zeros((penalty_count, rows)),
            least: vec![f64::MAX; penalty_count],
            means: vec![0.0; penalty_count],
        };
        for (row, values) in one_minus_leverage.chunks_exact(penalty_count).enumerate() {
            for (penalty, value) in values.iter().enumerate() {
                let weight = value.max(LEAST_ONE_MINUS_LEVERAGE).powi(-2);
                weights.by_row[(penalty, row)] = weight;
                weights.least[penalty] = weights.least[penalty].min(weight);
                weights.means[penalty] += weight * share_of_row;
            }
        }
        weights
    }
}
