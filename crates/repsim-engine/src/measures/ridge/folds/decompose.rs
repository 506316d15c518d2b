//! Decomposes one fold of a layer, in sample space or in feature space, and writes it.

use ndarray::{Array1, Array2, Axis, s};
use repsim_core::{Layer, Operand, Precision, Recipe, Result, RowNorm};
use repsim_io::store::Writer;

use super::left_out::{CorrectionWriter, Hat};
use super::penalties;
use super::scaled::{peak, wide_bytes};
use crate::prepare::HostProducts;
use crate::prepare::Rows;
use crate::request::Split;

/// Some rows of a layer, and the recipe that centres them.
fn centred<'a>(Operand { layer, recipe }: Operand<'a>, rows: &Rows) -> Result<(Layer<'a>, Recipe)> {
    let Recipe { shift, scale, .. } = recipe;
    let chosen = layer.select(rows.clone());
    let mut sums = vec![0.0; layer.features()];
    chosen.each_row(|row| {
        for (column, sum) in sums.iter_mut().enumerate() {
            *sum += (row[column] - shift[column]) * scale[column];
        }
    })?;
    let mean = |column: usize| shift[column] + sums[column] / rows.len() as f64 / scale[column];
    let means = (0..sums.len()).map(mean).collect();
    Ok((
        chosen,
        Recipe {
            scale: scale.clone(),
            ..Recipe::new(RowNorm::None, means, 1.0)
        },
    ))
}

fn double_centred(mut matrix: Array2<f64>) -> Array2<f64> {
    for axis in [Axis(0), Axis(1)] {
        matrix -= &(matrix.sum_axis(axis) / matrix.len_of(axis) as f64).insert_axis(axis);
    }
    matrix
}

/// tr(K)/t. If rounding leaves nothing of the trace, the unit is infinite, so every prediction is 0.
fn penalty_unit(trace: f64, split: &Split) -> f64 {
    if trace > 0.0 {
        trace / split.train.len() as f64
    } else {
        f64::INFINITY
    }
}

/// A layer's spill files, while they are written.
pub struct Files<'w> {
    pub fits: Writer<'w>,
    /// There is none for independent rows.
    pub corrections: Option<Writer<'w>>,
    pub precision: Precision,
}

/// Writes one fold. First comes B in wide values, on the training rows and then on the held-out ones. Then come in f64 its
/// peak on the held-out rows, the eigenvalues, and either 1 less each row's leverages or the corrections' peaks.
struct FoldWriter<'f, 'w> {
    files: &'f mut Files<'w>,
    eigenvalues: Array1<f64>,
    /// Columns of B × penalties. A row's squares times these give 1 less its leverages, but for `leverage_offset`.
    leverage_weights: Array2<f64>,
    leverage_offset: f64,
    one_minus_leverage: Vec<f64>,
    groups: Option<CorrectionWriter>,
    test_peak: f64,
}

impl<'f, 'w> FoldWriter<'f, 'w> {
    fn new(
        files: &'f mut Files<'w>,
        split: &Split,
        eigenvalues: &Array1<f64>,
        penalties: &[f64],
        in_sample_space: bool,
    ) -> Self {
        let weight = |(column, penalty): (usize, usize)| {
            let numerator = if in_sample_space {
                penalties[penalty]
            } else {
                -eigenvalues[column] - penalties[0]
            };
            numerator / (eigenvalues[column] + penalties[penalty])
        };
        let leverage_weights = Array2::from_shape_fn((eigenvalues.len(), penalties.len()), weight);
        let training_rows = split.train.len();
        let groups = (!split.group_sizes.is_empty()).then(|| {
            let hat = Hat {
                weights: leverage_weights.t().abs(),
                in_sample_space,
                training_rows,
            };
            CorrectionWriter::new(hat, &split.group_sizes, files.precision)
        });
        Self {
            files,
            eigenvalues: eigenvalues.clone(),
            leverage_weights,
            leverage_offset: if in_sample_space {
                0.0
            } else {
                1.0 - 1.0 / training_rows as f64
            },
            one_minus_leverage: Vec::new(),
            groups,
            test_peak: 0.0,
        }
    }

    fn training_rows(&mut self, basis: Array2<f64>) -> Result<()> {
        if let (Some(groups), Some(file)) = (&mut self.groups, &mut self.files.corrections) {
            groups.push(basis.view(), file)?;
        } else {
            let sums = basis.pow2().dot(&self.leverage_weights);
            self.one_minus_leverage
                .extend(sums.iter().map(|sum| self.leverage_offset + sum));
        }
        self.files.fits.write(&wide_bytes(&basis, self.files.precision))
    }

    fn held_out_rows(&mut self, basis: Array2<f64>) -> Result<()> {
        self.test_peak = self.test_peak.max(peak(&basis));
        self.files.fits.write(&wide_bytes(&basis, self.files.precision))
    }

    /// Gives back the eigenvalues.
    fn finish(self) -> Result<Vec<f64>> {
        let left_out = self.groups.map_or(self.one_minus_leverage, |groups| groups.peaks);
        let numbers = [vec![self.test_peak], self.eigenvalues.to_vec(), left_out].concat();
        self.files.fits.write(bytemuck::cast_slice(&numbers))?;
        Ok(self.eigenvalues.to_vec())
    }
}

pub fn write_in_sample_space(files: &mut Files, gram: &Array2<f64>, split: &Split) -> Result<Vec<f64>> {
    let train = &split.train;
    let block = |rows: &Rows| {
        double_centred(Array2::from_shape_fn((rows.len(), train.len()), |(i, j)| {
            gram[(rows[i], train[j])]
        }))
    };
    let mut kernel = block(train);
    let trace = kernel.diag().sum();
    let unit = penalty_unit(trace, split);
    let rank = train.len() - 1;
    // This makes the constant vector the last eigenvector, so that it can be left out.
    kernel += 2.0 * trace / train.len() as f64;
    let (values, vectors) = repsim_linalg::eigen(kernel.view())?;
    drop(kernel);
    let values = Array1::from_iter(values[..rank].iter().map(|value| value.max(0.0) / unit));
    let vectors = vectors.slice_move(s![.., ..rank]);
    let penalties = penalties::grid(&values.to_vec());
    let divisors = (&values + penalties[0]) * unit;
    let mut fold = FoldWriter::new(files, split, &values, &penalties, true);
    fold.training_rows(vectors.as_standard_layout().into_owned())?;
    fold.held_out_rows(block(&split.test).dot(&vectors) / divisors)?;
    fold.finish()
}

pub fn write_in_feature_space(
    files: &mut Files,
    products: &HostProducts,
    operand: Operand,
    split: &Split,
) -> Result<Vec<f64>> {
    let (train_rows, train_recipe) = centred(operand, &split.train)?;
    let (test_rows, test_recipe) = centred(operand, &split.test)?;
    let train = Operand {
        layer: &train_rows,
        recipe: &train_recipe,
    };
    let test = Operand {
        layer: &test_rows,
        recipe: &test_recipe,
    };
    let scatter = products.scatter(train)?;
    let unit = penalty_unit(scatter.diag().sum(), split);
    let (values, vectors) = repsim_linalg::eigen(scatter.view())?;
    let values = Array1::from_iter(values.iter().map(|value| value.max(0.0) / unit));
    let penalties = penalties::grid(&values.to_vec());
    let axes = (vectors / ((&values + penalties[0]) * unit).sqrt()).reversed_axes();
    let mut fold = FoldWriter::new(files, split, &values, &penalties, false);
    products.project(train, axes.clone(), |rows| fold.training_rows(rows))?;
    products.project(test, axes, |rows| fold.held_out_rows(rows))?;
    fold.finish()
}
