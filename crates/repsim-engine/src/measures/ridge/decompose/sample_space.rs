//! Decomposes a fold through K = XXᵀ = U diag(λ) Uᵀ.
//!
//! In ridge's [notation](crate::measures::ridge#notation), X is the predictor on the fold's t centred training rows. U
//! holds r = t − 1 eigenvectors of K, and λ their eigenvalues. B is the fold's basis, and α₀ its least penalty.

use ndarray::{Array2, Axis, Zip, s};
use repsim_core::{Precision, Result, stop};

use super::predictor::Predictor;
use super::{Decompose, EIGEN_SOLVER_MATRICES};
use crate::measures::ridge::space::{SampleSpace, Space};
use crate::measures::ridge::spectrum::{Spectrum, penalty_unit};
use crate::measures::ridge::spill::{BasisEncoder, EncodedRows, FoldWriter, OpenFiles};
use crate::request::Split;

impl Decompose for SampleSpace {
    fn write_folds(
        &self,
        predictor: &mut Predictor,
        splits: &[Split],
        files: &mut OpenFiles,
    ) -> Result<Vec<Spectrum>> {
        let pipeline = predictor.budget.folds;
        let features = predictor.operand().layer.features();
        let precision = files.precision;
        let gram = predictor.gram()?;

        let mut spectra = Vec::new();
        let decompose_fold = |split: &&Split| decompose(gram, features, split, precision);
        pipeline.run(splits.iter(), decompose_fold, |split, fold| {
            let mut writer = FoldWriter::new(files, &SampleSpace, split, &fold.spectrum);
            writer.push(fold.train)?;
            writer.push(fold.test)?;
            writer.finish()?;
            spectra.push(fold.spectrum);
            Ok(())
        })?;
        Ok(spectra)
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

/// One fold, ready to be written.
struct Decomposition {
    spectrum: Spectrum,
    /// B on the training rows.
    train: EncodedRows,
    /// B on the test rows.
    test: EncodedRows,
}

fn decompose(
    gram: &Array2<f64>,
    features: usize,
    split: &Split,
    precision: Precision,
) -> Result<Decomposition> {
    stop::check()?;
    let training_rows = split.train.len();
    let rank = SampleSpace.rank(training_rows, features);

    // K: t × t.
    let mut kernel = centred_block(gram, &split.train, &split.train);
    let trace = kernel.diag().sum();
    let unit = penalty_unit(trace, training_rows);

    // Adding this to every entry raises the constant vector's eigenvalue from 0 to twice the trace. That eigenvalue is
    // then the largest, so it comes last, and `..rank` leaves it out.
    kernel += 2.0 * trace / training_rows as f64;
    let (eigenvalues, eigenvectors) = repsim_linalg::eigen(kernel.view())?;
    drop(kernel);
    let spectrum = Spectrum::from_raw(&eigenvalues[..rank], unit);
    // U: t × r.
    let eigenvectors = eigenvectors.slice_move(s![.., ..rank]);

    // On the training rows, B is U. On the test rows, B is K′U/(λ + α₀), where K′ is the block of the Gram matrix
    // between the test rows and the training rows.
    let encoder = BasisEncoder::new(&SampleSpace, split, &spectrum, precision);
    let train = encoder.training_rows(eigenvectors.as_standard_layout().into_owned())?;
    let divisors = spectrum.eigenvalues_plus_least_penalty() * unit;
    let test_basis = centred_block(gram, &split.test, &split.train).dot(&eigenvectors) / divisors;
    let test = encoder.test_rows(test_basis.as_standard_layout().into_owned())?;
    Ok(Decomposition {
        spectrum,
        train,
        test,
    })
}

/// Some rows and columns of a Gram matrix, double-centred.
fn centred_block(gram: &Array2<f64>, rows: &[usize], columns: &[usize]) -> Array2<f64> {
    let mut block = Array2::zeros((rows.len(), columns.len()));
    for (block_row, &row) in block.rows_mut().into_iter().zip(rows) {
        let gram_row = gram.row(row);
        Zip::from(block_row)
            .and(columns)
            .for_each(|entry, &column| *entry = gram_row[column]);
    }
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
