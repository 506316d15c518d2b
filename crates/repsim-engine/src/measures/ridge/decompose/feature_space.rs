//! Decomposes a fold through XᵀX = V diag(λ) Vᵀ.
//!
//! In ridge's [notation](crate::measures::ridge#notation), X is the predictor's d columns on the fold's centred
//! training rows, and K = XXᵀ. V holds the eigenvectors of XᵀX, and λ its eigenvalues. The basis is
//! B = XV(λ + α₀)^(−1/2), where α₀ is the least penalty. B has r = d columns.

use repsim_core::{Layer, Operand, Recipe, Result, RowNorm};

use super::predictor::Predictor;
use super::{Decompose, EIGEN_SOLVER_MATRICES};
use crate::measures::ridge::penalties;
use crate::measures::ridge::space::FeatureSpace;
use crate::measures::ridge::spectrum::{Spectrum, penalty_unit};
use crate::measures::ridge::spill::{FoldWriter, OpenFiles};
use crate::prepare::Rows;
use crate::request::Split;

impl Decompose for FeatureSpace {
    fn write_fold(
        &self,
        predictor: &mut Predictor,
        split: &Split,
        files: &mut OpenFiles,
    ) -> Result<Spectrum> {
        let products = &predictor.products;
        let train = CentredRows::new(predictor.operand(), &split.train)?;
        let test = CentredRows::new(predictor.operand(), &split.test)?;

        // XᵀX and V: d × d. XᵀX has the trace of K, and the same eigenvalues but for zeros.
        let scatter = products.scatter(train.operand())?;
        let unit = penalty_unit(scatter.diag().sum(), split.train.len());
        let (eigenvalues, eigenvectors) = repsim_linalg::eigen(scatter.view())?;
        let spectrum = Spectrum::from_raw(&eigenvalues, unit);

        // `axes` is the transpose of V(λ + α₀)^(−1/2), and is r × d. Projecting X on it gives B, by blocks of rows.
        let divisors = (spectrum.eigenvalues_plus_least_penalty() * unit).sqrt();
        let axes = (eigenvectors / divisors).reversed_axes();
        let mut writer = FoldWriter::new(files, &FeatureSpace, split, &spectrum);
        products.project(train.operand(), axes.clone(), |rows| {
            writer.push_training_rows(rows)
        })?;
        products.project(test.operand(), axes, |rows| writer.push_test_rows(rows))?;
        writer.finish()?;
        Ok(spectrum)
    }

    fn matrix_order(&self, _samples: usize, features: usize) -> usize {
        features
    }

    fn held_values(&self, samples: usize, features: usize) -> usize {
        /// A block of B has up to 1,024 rows, and is held three times: as it is, squared, and encoded for the file. The
        /// rest is a margin.
        const HELD_BASIS_ROWS: usize = 3300;

        let scatter = features * features;
        let eigen_solver = EIGEN_SOLVER_MATRICES * scatter;
        let axes = features * features;
        let basis_blocks = HELD_BASIS_ROWS * features;
        // The writer collects these in a vector that grows by doubling.
        let one_minus_leverage = 2 * penalties::USUAL_COUNT * samples;
        scatter + eigen_solver + axes + basis_blocks + one_minus_leverage
    }
}

/// Some rows of a layer, and the [`Recipe`] that subtracts their mean as they are read.
struct CentredRows<'a> {
    layer: Layer<'a>,
    recipe: Recipe,
}

impl<'a> CentredRows<'a> {
    /// The columns keep the scales of `x`.
    fn new(x: Operand<'a>, rows: &Rows) -> Result<Self> {
        let Recipe { shift, scale, .. } = x.recipe;
        let layer = x.layer.select(rows.clone());

        let mut sums = vec![0.0; layer.features()];
        layer.each_row(|row| {
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum += (row[column] - shift[column]) * scale[column];
            }
        })?;
        // The sums are of shifted and scaled values, and a recipe needs the means in the layer's own units.
        let mean = |column: usize| shift[column] + sums[column] / rows.len() as f64 / scale[column];
        let means = (0..sums.len()).map(mean).collect();

        let recipe = Recipe {
            scale: scale.clone(),
            ..Recipe::new(RowNorm::None, means, 1.0)
        };
        Ok(Self { layer, recipe })
    }

    fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }
}
