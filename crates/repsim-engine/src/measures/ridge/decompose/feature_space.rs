//! Decomposes a fold through XᵀX = V diag(λ) Vᵀ.
//!
//! In ridge's [notation](crate::measures::ridge#notation), X is the predictor's d columns on the fold's centred
//! training rows, and K = XXᵀ. V holds the eigenvectors of XᵀX, and λ its eigenvalues. The basis is
//! B = XV(λ + α₀)^(−1/2), where α₀ is the least penalty. B has r = d columns.

use std::ops::Range;

use ndarray::Array2;
use repsim_core::backend::{Epilogue, Job};
use repsim_core::{Backend, Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Tile, stop};
use repsim_devices::host;

use super::moments::{CentredRows, FoldMoments, Moments};
use super::predictor::Predictor;
use super::{Decompose, EIGEN_SOLVER_MATRICES};
use crate::measures::ridge::penalties;
use crate::measures::ridge::pipeline::Pipeline;
use crate::measures::ridge::scaled::fill_on_host;
use crate::measures::ridge::space::FeatureSpace;
use crate::measures::ridge::spectrum::{Spectrum, penalty_unit};
use crate::measures::ridge::spill::{BasisEncoder, FoldWriter, OpenFiles};
use crate::request::Split;

/// B is computed in blocks of this many rows.
const BLOCK_ROWS: usize = 1024;

impl Decompose for FeatureSpace {
    fn write_folds(
        &self,
        predictor: &mut Predictor,
        splits: &[Split],
        files: &mut OpenFiles,
    ) -> Result<Vec<Spectrum>> {
        let x = predictor.operand();
        let budget = predictor.budget;
        let moments = FoldMoments::new(x, splits, budget)?;

        let mut spectra = Vec::new();
        let decompose = |&fold: &usize| Decomposition::new(x, &splits[fold], &moments, fold);
        budget
            .folds
            .run(0..splits.len(), decompose, |&fold, decomposition| {
                decomposition.write(&splits[fold], files, budget.product_scratch_per_fold())?;
                spectra.push(decomposition.spectrum);
                Ok(())
            })?;
        Ok(spectra)
    }

    fn matrix_order(&self, _samples: usize, features: usize) -> usize {
        features
    }

    fn held_values(&self, samples: usize, features: usize) -> usize {
        let scatter = features * features;
        let eigen_solver = EIGEN_SOLVER_MATRICES * scatter;
        let axes = features * features;
        // The writer collects these in a vector that grows by doubling.
        let one_minus_leverage = 2 * penalties::USUAL_COUNT * samples;
        scatter + eigen_solver + axes + block_values(features) + one_minus_leverage
    }
}

/// The f64 values of a block of B.
fn block_values(features: usize) -> usize {
    /// A block is held as it is and encoded for the file, and its rows of X may be copied. The rest is a margin.
    const HELD_ROWS: usize = 3300;

    HELD_ROWS * features
}

/// One fold, from which B follows.
struct Decomposition<'a> {
    train: CentredRows<'a>,
    test: CentredRows<'a>,
    spectrum: Spectrum,
    /// r × d: the transpose of V(λ + α₀)^(−1/2). Projecting X on it gives B.
    axes: Layer<'static>,
}

/// Some rows of B.
enum BasisBlock {
    Train(Range<usize>),
    Test(Range<usize>),
}

impl<'a> Decomposition<'a> {
    fn new(x: Operand<'a>, split: &Split, moments: &FoldMoments, fold: usize) -> Result<Self> {
        stop::check()?;
        let Moments { mean, scatter, .. } = moments.of_training_rows(fold)?;
        let train = CentredRows::new(x, &split.train, &mean);
        let test = CentredRows::new(x, &split.test, &moments.test_mean(fold)?);

        // XᵀX and V: d × d. XᵀX has the trace of K, and the same eigenvalues but for zeros.
        let unit = penalty_unit(scatter.diag().sum(), split.train.len());
        let (eigenvalues, eigenvectors) = repsim_linalg::eigen(scatter.view())?;
        let spectrum = Spectrum::from_raw(&eigenvalues, unit);

        let divisors = (spectrum.eigenvalues_plus_least_penalty() * unit).sqrt();
        let axes = (eigenvectors / divisors).reversed_axes();
        Ok(Self {
            train,
            test,
            spectrum,
            axes: Layer::new(axes),
        })
    }

    /// Appends the fold to `files`. [`Decompose::held_values`] has room for one block of B, and for the packed axes
    /// where the eigen-solver's workspace was. More blocks are computed at once if half of `scratch` holds them.
    fn write(&self, split: &Split, files: &mut OpenFiles, scratch: u64) -> Result<()> {
        /// With this many blocks for each thread, little time is lost while the last ones are written.
        const MOST_BLOCKS_PER_THREAD: usize = 16;

        let features = self.axes.features();
        let packed_axes = features * features;
        let block_bytes =
            size_of::<f64>() * (block_values(features) + packed_axes) + host::scratch::FIXED_BYTES;
        let affordable_blocks = 1 + scratch as usize / 2 / block_bytes;
        let pipeline =
            Pipeline::holding(affordable_blocks.min(MOST_BLOCKS_PER_THREAD * rayon::current_num_threads()));
        let cpu = &*host::backend(Precision::F64, scratch / 2 / pipeline.threads as u64);

        let encoder = BasisEncoder::new(&FeatureSpace, split, &self.spectrum, files.precision);
        let encode = |block: &BasisBlock| match block {
            BasisBlock::Train(rows) => encoder.training_rows(self.project(cpu, &self.train, rows)?),
            BasisBlock::Test(rows) => encoder.test_rows(self.project(cpu, &self.test, rows)?),
        };
        let train_blocks = row_blocks(&self.train.layer).map(BasisBlock::Train);
        let test_blocks = row_blocks(&self.test.layer).map(BasisBlock::Test);

        let mut writer = FoldWriter::new(files, &FeatureSpace, split, &self.spectrum);
        pipeline.run(train_blocks.chain(test_blocks), encode, |_, rows| {
            writer.push(rows)
        })?;
        writer.finish()
    }

    /// B on some `rows` of `x`. `cpu` computes in f64.
    fn project(&self, cpu: &dyn Backend, x: &CentredRows, rows: &Range<usize>) -> Result<Array2<f64>> {
        let rank = self.axes.samples();
        let axes = Operand {
            layer: &self.axes,
            recipe: &Recipe::new(RowNorm::None, vec![0.0; self.axes.features()], 1.0),
        };
        let job = Job::new(x.operand(), axes, Epilogue::Product { gain: 1.0 });
        let tile = Tile::full(rows.clone(), 0..rank);
        let mut basis = vec![0.0; tile.len()];
        fill_on_host(cpu, job, &tile, bytemuck::cast_slice_mut(&mut basis))?;
        Array2::from_shape_vec((rows.len(), rank), basis).map_err(Error::failure)
    }
}

fn row_blocks(layer: &Layer) -> impl Iterator<Item = Range<usize>> + use<> {
    let rows = layer.samples();
    (0..rows)
        .step_by(BLOCK_ROWS)
        .map(move |start| start..rows.min(start + BLOCK_ROWS))
}
