//! Computes a group's *correction*: the matrix that turns the group's residuals e, from the fit to all training rows,
//! into its squared error under a fit that leaves the group out. So no group needs a new fit.
//!
//! The hat matrix H maps a target to its fitted values, and H_gg is its s × s block for a group of s rows. The left-out
//! residuals are Me, for M = (I − H_gg)⁻¹. The *dense* correction is M itself. The *low-rank* correction F is a smaller
//! matrix for a large group, and gives the same error ‖Me‖².
//!
//! In ridge's [notation](crate::measures::ridge#notation), a fold has t training rows and p penalties, and its basis B
//! has r columns.

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate};

use super::cholesky::{inverse, inverse_factor};
use crate::measures::ridge::space::Space;

/// A fold's hat matrix under each penalty, in terms of its basis B.
pub struct Hat {
    pub space: &'static dyn Space,
    /// Penalties × columns of B, none negative. With w as one penalty's row, B diag(w) Bᵀ is:
    /// - in sample space, I − H, where w is [`Space::leverage_weights`];
    /// - in feature space, H without the intercept's 1/t, where w is minus those weights.
    pub weights: Array2<f64>,
    /// The number of the fold's training rows, t.
    pub training_rows: usize,
}

impl Hat {
    /// M = (I − H_gg)⁻¹, which is s × s. `basis` is the group's rows of B (s × r), and `penalty` is an index into the
    /// fold's penalties.
    pub fn dense_correction(&self, basis: ArrayView2<f64>, penalty: usize) -> Array2<f64> {
        let mut block = (&basis * &self.weights.row(penalty)).dot(&basis.t());
        self.space
            .finish_identity_minus_hat(&mut block, self.training_rows);
        inverse(block.view())
    }

    /// The (r + 1) × (r + 1) matrix F for which ‖Me‖² = ‖e‖² + ‖FZᵀe‖². Only feature space has this form.
    ///
    /// Z is the group's rows of B [beside a column of ones](with_intercept), and `scatter` is ZᵀZ. `penalty` is an
    /// index into the fold's penalties. F is derived in four steps:
    ///
    /// 1. H_gg = ZD²Zᵀ, where the diagonal matrix D² holds the penalty's `weights`, and then 1/t for the intercept.
    /// 2. With S = DZᵀZD, Woodbury's identity gives Me = e + ZDv, for v = (I − S)⁻¹DZᵀe.
    /// 3. So ‖Me‖² = ‖e‖² + 2vᵀ(I − S)v + vᵀSv = ‖e‖² + vᵀ(2I − S)v.
    /// 4. With the Cholesky factor R of 2I − S = RRᵀ, the last term is ‖Rᵀv‖². So F = Rᵀ(I − S)⁻¹D.
    pub fn low_rank_correction(&self, scatter: &Array2<f64>, penalty: usize) -> Array2<f64> {
        // `weights` is the diagonal of D², and `roots` is that of D.
        let intercept_weight = 1.0 / self.training_rows as f64;
        let weights = self
            .weights
            .row(penalty)
            .into_iter()
            .copied()
            .chain([intercept_weight]);
        let roots = Array1::from_iter(weights.map(f64::sqrt));

        // S = DZᵀZD: `roots` scales first the columns of `scatter`, and then its rows.
        let minus_s = -(scatter * &roots * roots.view().insert_axis(Axis(1)));
        let identity_minus_s = plus_identity(minus_s);
        let resolvent = inverse(identity_minus_s.view());

        // RRᵀ = 2I − S. `inverse_factor` gives R⁻¹ rather than R, so Rᵀ is found as R⁻¹(RRᵀ).
        let r_r_transposed = plus_identity(identity_minus_s);
        let r_transposed = inverse_factor(r_r_transposed.view()).dot(&r_r_transposed);
        r_transposed.dot(&resolvent) * &roots
    }
}

fn plus_identity(mut matrix: Array2<f64>) -> Array2<f64> {
    matrix.diag_mut().mapv_inplace(|entry| 1.0 + entry);
    matrix
}

/// Z: some rows of B, beside a column of ones for the intercept.
pub fn with_intercept(basis: ArrayView2<f64>) -> Array2<f64> {
    concatenate![Axis(1), basis, Array2::ones((basis.nrows(), 1))]
}

#[cfg(test)]
mod tests {
    use repsim_core::draws;

    use super::*;
    use crate::measures::ridge::space::FeatureSpace;

    #[test]
    fn both_forms_give_one_error() {
        let mut draw = draws(0, 0);
        let mut random = |shape| Array2::from_shape_simple_fn(shape, || draw(2001) as f64 / 5000.0 - 0.2);
        let basis = random((30, 4));
        let residuals = random((30, 1));
        let hat = Hat {
            space: &FeatureSpace,
            weights: random((1, 4)) + 0.5,
            training_rows: 90,
        };

        let z = with_intercept(basis.view());
        let excess = hat
            .low_rank_correction(&z.t().dot(&z), 0)
            .dot(&z.t())
            .dot(&residuals);
        let dense = hat.dense_correction(basis.view(), 0).dot(&residuals).pow2().sum();
        assert!((residuals.pow2().sum() + excess.pow2().sum() - dense).abs() < 1e-12);
    }
}
