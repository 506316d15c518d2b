//! A layer's statistics, from two passes over its rows.
//!
//! As in [`Survey`], z is a value once its row has been normalised, its column's median (the *shift*) subtracted, and
//! the layer's scale applied.

use repsim_core::{Flaw, Layer, Result, RowNorm, Survey, Undefined, median_rows, probe_weight, scale_for};

use crate::partial_sort::kth_least_of_columns;
use crate::real::{Real, greater};
use crate::rows::{READ_BYTES, RowReader, RowVisitor};
use crate::{Cpu, parallel};

/// Each layer's statistics, or the flaw in its data that leaves them undefined. The outer error is a failure to read.
pub fn survey(cpu: &Cpu, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
    let widest = layers.iter().map(|layer| layer.features()).max().unwrap_or(0);
    let concurrency = cpu.concurrency(layers.len(), survey_bytes(widest));
    parallel::map(layers.iter(), concurrency, |layer| {
        cpu.isa.run(
            #[inline(always)]
            || survey_layer(layer, norm),
        )
    })
}

/// The most rows that [`median_rows`] gives.
const ROWS_FOR_MEDIANS: usize = 31;

/// The number of lists with a value for each column: `shift`, `peaks`, `mean`, `squares` and the probe weights.
const COLUMN_STATISTICS: usize = 5;

/// What a survey holds for each column of a layer.
pub const SURVEY_BYTES_PER_COLUMN: usize = (ROWS_FOR_MEDIANS + COLUMN_STATISTICS) * size_of::<f64>();

/// A bound on the rest of a survey's memory, most of which is its readers' buffers.
pub const SURVEY_FIXED_BYTES: usize = 1 << 20;

/// The working memory for one layer.
fn survey_bytes(features: usize) -> usize {
    let reader_buffers = 2 * READ_BYTES;
    SURVEY_BYTES_PER_COLUMN * features + reader_buffers
}

/// The least bytes of scratch for surveys of layers with up to this many features.
pub fn for_survey(features: usize) -> usize {
    SURVEY_BYTES_PER_COLUMN * features + SURVEY_FIXED_BYTES
}

#[inline(always)]
fn survey_layer(layer: &Layer, norm: RowNorm) -> Result<Result<Survey, Flaw>> {
    let samples = layer.samples();
    let features = layer.features();
    let mut survey = Survey {
        shift: column_medians(layer, norm)?,
        peaks: vec![0.0; features],
        scale: 1.0,
        mean: vec![0.0; features],
        squared_norms: vec![0.0; samples],
        dots_with_mean: vec![0.0; samples],
        probes: vec![0.0; samples],
        column_sums_of_squares: vec![0.0; features],
    };

    let mut reader = RowReader::default();
    let mut first_pass = FirstPass {
        survey: &mut survey,
        samples,
    };
    reader.visit_rows(layer, 0..samples, norm, &mut first_pass)?;
    // A NaN or an infinity anywhere in a column reaches that column's mean.
    if !survey.mean.iter().all(|mean| mean.is_finite()) {
        return Ok(Err(Flaw {
            row: first_non_finite_row(layer)?.unwrap_or(0),
            reason: Undefined::NonFinite,
        }));
    }
    if let Some(row) = reader.first_degenerate_row {
        let reason = if norm == RowNorm::Unit {
            Undefined::ZeroRow
        } else {
            Undefined::ConstantRow
        };
        return Ok(Err(Flaw { row, reason }));
    }

    survey.scale = scale_for(survey.peak());
    for mean in &mut survey.mean {
        *mean *= survey.scale;
    }

    let probe_weights: Vec<f64> = (0..features).map(probe_weight).collect();
    let mut second_pass = SecondPass {
        survey: &mut survey,
        probe_weights: &probe_weights,
    };
    reader.visit_rows(layer, 0..samples, norm, &mut second_pass)?;
    Ok(Ok(survey))
}

fn first_non_finite_row(layer: &Layer) -> Result<Option<usize>> {
    let mut row = 0;
    let mut first = None;
    layer.each_row(|values| {
        if first.is_none() && values.iter().any(|value| !value.is_finite()) {
            first = Some(row);
        }
        row += 1;
    })?;
    Ok(first)
}

/// Each column's lower median over the [`median_rows`].
#[inline(always)]
fn column_medians(layer: &Layer, norm: RowNorm) -> Result<Vec<f64>> {
    let rows = median_rows(layer.samples());
    let features = layer.features();
    // Counted from 1: the 2nd of 3 rows, or of 4.
    let median_rank = rows.len().div_ceil(2);

    let mut reader = RowReader::default();
    let mut collector = RowCollector {
        values: Vec::with_capacity(rows.len() * features),
    };
    for row in rows {
        reader.visit_rows(layer, row..row + 1, norm, &mut collector)?;
    }
    Ok(kth_least_of_columns(&mut collector.values, features, median_rank))
}

/// Keeps the normalised rows, one after another.
struct RowCollector {
    values: Vec<f64>,
}

impl RowVisitor for RowCollector {
    #[inline(always)]
    fn visit<S: Real>(&mut self, _sample: usize, row: &[S], normalise: impl Fn(S) -> f64) {
        self.values.extend(row.iter().map(|&x| normalise(x)));
    }
}

/// Finds each shifted column's peak (its largest magnitude) and its mean, both before scaling.
struct FirstPass<'a> {
    survey: &'a mut Survey,
    samples: usize,
}

impl RowVisitor for FirstPass<'_> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, _sample: usize, row: &[S], normalise: impl Fn(S) -> f64) {
        // Dividing first keeps the sum finite whenever the values are.
        let row_weight = 1.0 / self.samples as f64;

        let Survey {
            shift, peaks, mean, ..
        } = &mut *self.survey;
        for (((&x, shift), peak), mean) in row.iter().zip(&*shift).zip(peaks).zip(mean) {
            let shifted = normalise(x) - shift;
            *peak = greater(*peak, shifted.abs());
            *mean += shifted * row_weight;
        }
    }
}

/// Finds the statistics that need the first pass: each column's Σz², and each row's z·z, z·mean and z·probe. Here
/// `mean` holds the columns' means, and `probe` is `probe_weights`: fixed weights whose product with a row tells
/// unequal rows apart.
struct SecondPass<'a> {
    survey: &'a mut Survey,
    probe_weights: &'a [f64],
}

/// A row's sums are taken in this many lanes, in an order that does not depend on the instruction set.
const LANES: usize = 8;

/// A row's z·z, z·mean and z·probe, lane by lane.
#[derive(Default)]
struct LaneSums {
    squared_norm: [f64; LANES],
    dot_with_mean: [f64; LANES],
    probe: [f64; LANES],
}

impl RowVisitor for SecondPass<'_> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, sample: usize, row: &[S], normalise: impl Fn(S) -> f64) {
        let weights = self.probe_weights;
        let scale = self.survey.scale;
        let Survey {
            shift,
            mean,
            column_sums_of_squares: squares,
            ..
        } = &mut *self.survey;

        let (x_chunks, x_rest) = row.as_chunks::<LANES>();
        let (shift_chunks, _) = shift.as_chunks::<LANES>();
        let (mean_chunks, _) = mean.as_chunks::<LANES>();
        let (weight_chunks, _) = weights.as_chunks::<LANES>();
        let (square_chunks, _) = squares.as_chunks_mut::<LANES>();
        let columns = shift_chunks
            .iter()
            .zip(mean_chunks)
            .zip(weight_chunks)
            .zip(square_chunks);

        let mut sums = LaneSums::default();
        for (x, (((shift, mean), weight), squares)) in x_chunks.iter().zip(columns) {
            let mut new_squares = *squares;
            for lane in 0..LANES {
                let z = (normalise(x[lane]) - shift[lane]) * scale;
                new_squares[lane] += z * z;
                sums.squared_norm[lane] += z * z;
                sums.dot_with_mean[lane] += z * mean[lane];
                sums.probe[lane] += z * weight[lane];
            }
            *squares = new_squares;
        }

        // Without this barrier, the compiler would vectorise across the three sums, and not along the lanes.
        let sums = std::hint::black_box(sums);
        let mut squared_norm: f64 = sums.squared_norm.iter().sum();
        let mut dot_with_mean: f64 = sums.dot_with_mean.iter().sum();
        let mut probe: f64 = sums.probe.iter().sum();
        let first_unchunked = row.len() - x_rest.len();
        for j in first_unchunked..row.len() {
            let z = (normalise(row[j]) - shift[j]) * scale;
            squares[j] += z * z;
            squared_norm += z * z;
            dot_with_mean += z * mean[j];
            probe += z * weights[j];
        }

        self.survey.squared_norms[sample] = squared_norm;
        self.survey.dots_with_mean[sample] = dot_with_mean;
        self.survey.probes[sample] = probe;
    }
}
