//! Decomposes a fold through K = XXᵀ = U diag(λ) Uᵀ.
//!
//! In ridge's [notation](crate::measures::ridge#notation), X is the predictor on the fold's t centred training rows. U
//! holds r = t − 1 eigenvectors of K, and λ their eigenvalues. B is the fold's basis, and α₀ its least penalty.

use ndarray::{Array2, Axis, s};
use repsim_core::Result;

use super::predictor::Predictor;
use super::{Decompose, EIGEN_SOLVER_MATRICES};
use crate::measures::ridge::space::{SampleSpace, Space};
use crate::measures::ridge::spectrum::{Spectrum, penalty_unit};
use crate::measures::ridge::spill::{FoldWriter, OpenFiles};
use crate::request::Split;

impl Decompose for SampleSpace {
    fn write_fold(
        &self,
        predictor: &mut Predictor,
        split: &Split,
        files: &mut OpenFiles,
    ) -> Result<Spectrum> {
        let training_rows = split.train.len();
        let rank = self.rank(training_rows, predictor.operand().layer.features());
        let gram = predictor.gram()?;

        // K: t × t.
        let mut kernel = centred_block(gram, &split.train, &split.train);
        let trace = kernel.diag().sum();
        let unit = penalty_unit(trace, training_rows);

        // Adding this to every entry raises the constant vector's eigenvalue from 0 to twice the trace. That eigenvalue
        // is then the largest, so it comes last, and `..rank` leaves it out.
        kernel += 2.0 * trace / training_rows as f64;
        let (eigenvalues, eigenvectors) = repsim_linalg::eigen(kernel.view())?;
        drop(kernel);
        let spectrum = Spectrum::from_raw(&eigenvalues[..rank], unit);
        // U: t × r.
        let eigenvectors = eigenvectors.slice_move(s![.., ..rank]);

        // On the training rows, B is U. On the test rows, B is K′U/(λ + α₀), where K′ is the block of the Gram matrix
        // between the test rows and the training rows.
        let mut writer = FoldWriter::new(files, &SampleSpace, split, &spectrum);
        writer.push_training_rows(eigenvectors.as_standard_layout().into_owned())?;
        let divisors = spectrum.eigenvalues_plus_least_penalty() * unit;
        let test_basis = centred_block(gram, &split.test, &split.train).dot(&eigenvectors) / divisors;
        writer.push_test_rows(test_basis)?;
        writer.finish()?;
        Ok(spectrum)
    }

    fn matrix_order(&self, samples: usize, _features: usize) -> usize {
        samples
    }

    fn held_values(&self, samples: usize, _features: usize) -> usize {
        let gram = samples * samples;
        let kernel = samples * samples;
        let eigen_solver = EIGEN_SOLVER_MATRICES * kernel;
        gram + kernel + eigen_solver
    }
}

/// Some rows and columns of a Gram matrix, double-centred.
fn centred_block(gram: &Array2<f64>, rows: &[usize], columns: &[usize]) -> Array2<f64> {
    let mut block = Array2::from_shape_fn((rows.len(), columns.len()), |(i, j)| gram[(rows[i], columns[j])]);
    for axis in [Axis(0), Axis(1)] {
        let means = block.sum_axis(axis) / block.len_of(axis) as f64;
        block -= &means.insert_axis(axis);
    }
    block
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_centred_block_holds_the_products_of_centred_rows() {
        let x = array![[1.0], [3.0], [10.0], [14.0]];
        let gram = x.dot(&x.t());
        assert_eq!(
            centred_block(&gram, &[2, 3], &[0, 1]),
            array![[2.0, -2.0], [-2.0, 2.0]]
        );
    }
}
