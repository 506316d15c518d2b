//! The formulas that differ between the two ways to decompose a fold: through XXᵀ, or through XᵀX.
//!
//! The symbols are those of ridge's [notation](crate::measures::ridge#notation):
//!
//! - X is the predictor on the t centred training rows. K = XXᵀ has the eigenvalues λ, and the basis B has r columns.
//! - α is one of the p penalties, α₀ is the least of them, and g = (λ + α₀)/(λ + α) are the gains.
//! - y is a target, c = Bᵀy are its coefficients, ŷ its fitted values, and e its residuals.
//! - H is the hat matrix, so ŷ = Hy. The product ⊙, and the squares c² and Bᵢ², are elementwise.

use ndarray::Array2;
use repsim_devices::host::vectorised;

use super::spectrum::Spectrum;

/// How residuals and leverages follow from a fold's basis B.
pub trait Space: Sync {
    /// r, the number of B's columns.
    fn rank(&self, training_rows: usize, features: usize) -> usize;

    /// p × r: the weights w for which the residuals follow from B(w ⊙ c), by [`Self::finish_residuals`].
    fn training_gains(&self, spectrum: &Spectrum) -> Array2<f64>;

    /// Replaces `values` by the residuals of `y`, up to their sign. On entry, `scale` · `values` = B(w ⊙ c) on the
    /// training rows.
    fn finish_residuals(&self, values: &mut [f64], scale: f64, y: &[f64]);

    /// p × r: the weights v for which Σe² = v · c² + [`Self::training_error_offset`].
    fn training_error_weights(&self, spectrum: &Spectrum) -> Array2<f64>;

    /// The part of Σe² that does not depend on the penalty, for a y of length 1.
    fn training_error_offset(&self) -> f64;

    /// p × r: the weights u for which 1 − Hᵢᵢ = u · Bᵢ² + [`Self::leverage_offset`], where Bᵢ is a row of B.
    fn leverage_weights(&self, spectrum: &Spectrum) -> Array2<f64>;

    /// The part of 1 − Hᵢᵢ that depends on neither the row nor the penalty.
    fn leverage_offset(&self, training_rows: usize) -> f64;

    /// Turns a block on the diagonal of B diag(|u|) Bᵀ into the same block of I − H. u is one penalty's row of
    /// [`Self::leverage_weights`].
    fn finish_identity_minus_hat(&self, block: &mut Array2<f64>, training_rows: usize);

    /// The rank of H for a basis of `rank` columns, in feature space. A group of more rows than that can be
    /// [left out](super::leave_group_out) with a smaller matrix. It is `None` in sample space, where H has full rank.
    fn low_hat_rank(&self, rank: usize) -> Option<usize>;
}

/// For a layer that has about as many features as training rows, or more. B's training rows are K's eigenvectors,
/// without the constant one.
///
/// So I − H = B diag(α/(λ + α)) Bᵀ. That gives the residuals directly, whereas y − ŷ would lose digits to cancellation.
pub struct SampleSpace;

impl Space for SampleSpace {
    fn rank(&self, training_rows: usize, _features: usize) -> usize {
        training_rows - 1
    }

    fn training_gains(&self, spectrum: &Spectrum) -> Array2<f64> {
        spectrum.table(|alpha, lambda| alpha / (lambda + alpha))
    }

    fn finish_residuals(&self, values: &mut [f64], scale: f64, _y: &[f64]) {
        vectorised(
            #[inline(always)]
            || {
                for value in values {
                    *value *= scale;
                }
            },
        );
    }

    fn training_error_weights(&self, spectrum: &Spectrum) -> Array2<f64> {
        self.training_gains(spectrum).pow2()
    }

    fn training_error_offset(&self) -> f64 {
        0.0
    }

    fn leverage_weights(&self, spectrum: &Spectrum) -> Array2<f64> {
        self.training_gains(spectrum)
    }

    fn leverage_offset(&self, _training_rows: usize) -> f64 {
        0.0
    }

    /// B diag(|u|) Bᵀ is I − H already.
    fn finish_identity_minus_hat(&self, _block: &mut Array2<f64>, _training_rows: usize) {}

    fn low_hat_rank(&self, _rank: usize) -> Option<usize> {
        None
    }
}

/// For a layer with fewer features than training rows. B is XV(λ + α₀)^(−1/2), where V holds the eigenvectors of XᵀX.
///
/// So H = B diag(g) Bᵀ + 1/t, where 1/t is for the intercept. The residuals are y less the fitted values.
pub struct FeatureSpace;

impl Space for FeatureSpace {
    fn rank(&self, _training_rows: usize, features: usize) -> usize {
        features
    }

    fn training_gains(&self, spectrum: &Spectrum) -> Array2<f64> {
        spectrum.gains()
    }

    fn finish_residuals(&self, values: &mut [f64], scale: f64, y: &[f64]) {
        vectorised(
            #[inline(always)]
            || {
                for (value, y) in values.iter_mut().zip(y) {
                    *value = scale * *value - y;
                }
            },
        );
    }

    /// Σe² = ‖ŷ‖² − 2ŷ · y + ‖y‖². These weights give the first two terms, since ‖ŷ‖² = Σ gc²λ/(λ + α), and
    /// ŷ · y = Σ gc².
    fn training_error_weights(&self, spectrum: &Spectrum) -> Array2<f64> {
        spectrum.table(|alpha, lambda| lambda / (lambda + alpha) - 2.0) * &spectrum.gains()
    }

    fn training_error_offset(&self) -> f64 {
        1.0
    }

    fn leverage_weights(&self, spectrum: &Spectrum) -> Array2<f64> {
        -spectrum.gains()
    }

    fn leverage_offset(&self, training_rows: usize) -> f64 {
        1.0 - 1.0 / training_rows as f64
    }

    fn finish_identity_minus_hat(&self, block: &mut Array2<f64>, training_rows: usize) {
        block.mapv_inplace(|entry| -entry - 1.0 / training_rows as f64);
        block.diag_mut().mapv_inplace(|entry| 1.0 + entry);
    }

    /// The intercept adds one to B's columns.
    fn low_hat_rank(&self, rank: usize) -> Option<usize> {
        Some(rank + 1)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, array};

    use super::*;

    /// X = y = (1, −1)ᵀ, so K has the eigenvalue 2 and the unit 1. Under α = 6, the slope is 1/4, the residuals are
    /// ±3/4, and each leverage is 1/8 + 1/2.
    fn check_two_samples(space: &dyn Space, basis: Array1<f64>) {
        let spectrum = Spectrum {
            eigenvalues: vec![2.0],
            penalties: vec![2.0, 6.0],
        };
        let under_six = |table: Array2<f64>| table[(1, 0)];
        let assert_close =
            |actual: f64, expected: f64| assert!((actual - expected).abs() < 1e-14, "{actual}");
        let y = array![1.0, -1.0];
        let c = basis.dot(&y);

        let mut residuals = (&basis * under_six(space.training_gains(&spectrum)) * c).to_vec();
        space.finish_residuals(&mut residuals, 1.0, &y.to_vec());
        assert_close(residuals[0].abs(), 0.75);

        let error = under_six(space.training_error_weights(&spectrum)) * c * c
            + space.training_error_offset() * y.dot(&y);
        assert_close(error, 1.125);

        let weighted_square = under_six(space.leverage_weights(&spectrum)) * basis[0] * basis[0];
        assert_close(weighted_square + space.leverage_offset(2), 0.375);

        let mut block = array![[weighted_square.abs()]];
        space.finish_identity_minus_hat(&mut block, 2);
        assert_close(block[(0, 0)], 0.375);
    }

    #[test]
    fn both_spaces_give_the_residuals_and_leverages_of_a_known_fit() {
        check_two_samples(&SampleSpace, array![1.0, -1.0] / 2f64.sqrt());
        check_two_samples(&FeatureSpace, array![0.5, -0.5]);
    }
}
