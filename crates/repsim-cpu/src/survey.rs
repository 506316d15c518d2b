//! A layer's statistics, from two passes over its rows.
//!
//! As in [`Survey`], z is a value once its row has been normalised, its column's median (the *shift*) subtracted, and
//! the layer's scale applied. Threads share a layer by *segments* of its rows, each with column totals of its own. The
//! segments depend on the layer's shape alone, so the bits do not depend on the number of threads.

use std::ops::Range;

use repsim_core::{Flaw, Layer, Result, RowNorm, Survey, Undefined, median_rows, probe_weight, scale_for};

use crate::buffer::Buffer;
use crate::partial_sort::kth_least_of_columns;
use crate::real::{add_to, greater};
use crate::rows::{READ_BYTES, READER_BYTES_PER_COLUMN, RowBlock, RowReader, RowVisitor, reader_bytes};
use crate::simd::{LANES, Lanes, STRIP};
use crate::{Cpu, parallel};

/// A wide layer has at most this many segments.
const MOST_WIDE_SEGMENTS: usize = 6;

/// A narrow layer may have more, as long as their totals have at most this many columns together.
const MOST_SEGMENT_COLUMNS: usize = 1 << 14;

/// A segment has at least about this many values.
const SEGMENT_VALUES: usize = 1 << 16;

/// A block's rows are taken this many columns at a time, so that those columns' statistics stay in the first-level cache.
const COLUMNS_AT_ONCE: usize = 512;

/// A smaller layer is read whole for its medians, which is quicker than reading its rows one by one.
const MOST_BYTES_READ_WHOLE: usize = 32 << 10;

/// The number of lists with a value for each column: `shift`, `peaks`, `mean`, `squares` and the probe weights.
const COLUMN_STATISTICS: usize = 5;

/// What a survey holds for each column of a layer. The rows for the medians, at most 31, are dropped before the segments'
/// totals are made, and take about as much as those and a reader do.
pub const SURVEY_BYTES_PER_COLUMN: usize =
    (COLUMN_STATISTICS + 2 * MOST_WIDE_SEGMENTS) * size_of::<f64>() + READER_BYTES_PER_COLUMN + 24;

/// A bound on the rest of a survey's memory: a narrow layer's reader, and the totals of its segments.
pub const SURVEY_FIXED_BYTES: usize = 1 << 20;

/// The least bytes of scratch for surveys of layers with up to this many features.
pub fn for_survey(features: usize) -> usize {
    SURVEY_BYTES_PER_COLUMN * features + SURVEY_FIXED_BYTES
}

/// Each layer's statistics, or the flaw in its data that leaves them undefined. The outer error is a failure to read.
pub fn survey(cpu: &Cpu, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
    let widest = layers.iter().map(|layer| layer.features()).max().unwrap_or(0);
    let narrow_bytes = 2 * READ_BYTES + 2 * MOST_SEGMENT_COLUMNS * size_of::<f64>();
    let layer_bytes = SURVEY_BYTES_PER_COLUMN * widest + narrow_bytes;
    let sharing = cpu.share(
        layers.len(),
        layer_bytes - reader_bytes(widest),
        reader_bytes(widest),
    );
    parallel::map(layers.iter(), sharing.tasks_at_once, |layer| {
        let surveyor = Surveyor {
            cpu,
            layer,
            norm,
            threads: sharing.threads_per_task,
        };
        surveyor.survey()
    })
}

/// A value for each column, padded with zeros to whole groups of [`LANES`].
type ByColumn = Vec<[f64; LANES]>;

fn zeros(features: usize) -> ByColumn {
    vec![[0.0; LANES]; features.div_ceil(LANES)]
}

fn without_padding(values: ByColumn, features: usize) -> Vec<f64> {
    let mut values = values.into_flattened();
    values.truncate(features);
    values
}

/// Cuts a row into the ranges of columns that are taken at once, and gives each with its range in a [`ByColumn`].
#[inline(always)]
fn column_chunks(features: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    (0..features).step_by(COLUMNS_AT_ONCE).map(move |start| {
        let end = features.min(start + COLUMNS_AT_ONCE);
        (start..end, start / LANES..end.div_ceil(LANES))
    })
}

struct Surveyor<'a> {
    cpu: &'a Cpu,
    layer: &'a Layer<'a>,
    norm: RowNorm,
    threads: usize,
}

impl<'a> Surveyor<'a> {
    fn reader(&self) -> Result<RowReader<'a>> {
        Ok(RowReader::new(self.cpu.isa, self.layer, self.norm))
    }

    /// The rows in each segment but the last.
    fn segment_len(&self) -> usize {
        let samples = self.layer.samples();
        let features = self.layer.features();
        let most_segments = (MOST_SEGMENT_COLUMNS / features.next_multiple_of(LANES)).max(MOST_WIDE_SEGMENTS);
        let segments = (samples * features / SEGMENT_VALUES).clamp(1, most_segments);
        samples.div_ceil(segments).next_multiple_of(STRIP)
    }

    fn survey(&self) -> Result<Result<Survey, Flaw>> {
        let features = self.layer.features();
        let shift = self.column_medians()?;
        let ColumnExtents {
            peaks,
            mut mean,
            first_degenerate_row,
        } = self.first_pass(&shift)?;

        // A NaN or an infinity anywhere in a column reaches that column's mean.
        if !mean.as_flattened().iter().all(|mean| mean.is_finite()) {
            return Ok(Err(Flaw {
                row: first_non_finite_row(self.layer)?.unwrap_or(0),
                reason: Undefined::NonFinite,
            }));
        }
        if let Some(row) = first_degenerate_row {
            let reason = if self.norm == RowNorm::Unit {
                Undefined::ZeroRow
            } else {
                Undefined::ConstantRow
            };
            return Ok(Err(Flaw { row, reason }));
        }

        let samples = self.layer.samples();
        let peaks = without_padding(peaks, features);
        let scale = scale_for(peaks.iter().copied().fold(0.0, greater));
        for mean in mean.as_flattened_mut() {
            *mean *= scale;
        }
        let mut survey = Survey {
            shift: Vec::new(),
            peaks,
            scale,
            mean: Vec::new(),
            squared_norms: vec![0.0; samples],
            dots_with_mean: vec![0.0; samples],
            probes: vec![0.0; samples],
            column_sums_of_squares: vec![0.0; features],
        };
        self.second_pass(&shift, &mean, &mut survey)?;
        survey.shift = without_padding(shift, features);
        survey.mean = without_padding(mean, features);
        Ok(Ok(survey))
    }

    /// Each column's lower median over the [`median_rows`].
    fn column_medians(&self) -> Result<ByColumn> {
        let rows = median_rows(self.layer.samples());
        let features = self.layer.features();
        let groups = features.div_ceil(LANES);
        // Counted from 1: the 2nd of 3 rows, or of 4.
        let median_rank = rows.len().div_ceil(2);

        let mut reader = self.reader()?;
        let mut values = Buffer::<[f64; LANES]>::unspecified(rows.len() * groups)?;
        let mut copier = RowCopier {
            features,
            rows: &rows,
            out: &mut values,
        };
        if self.layer.samples() * self.layer.row_bytes() <= MOST_BYTES_READ_WHOLE {
            reader.visit_rows(0..self.layer.samples(), &mut copier)?;
        } else {
            for &row in &rows {
                reader.visit_rows(row..row + 1, &mut copier)?;
            }
        }
        let medians = self.cpu.isa.run(
            #[inline(always)]
            || kth_least_of_columns(values.as_flattened_mut(), groups * LANES, median_rank),
        );
        Ok(bytemuck::cast_vec(medians))
    }

    fn first_pass(&self, shift: &ByColumn) -> Result<ColumnExtents> {
        let samples = self.layer.samples();
        let features = self.layer.features();
        let segment_len = self.segment_len();
        let starts = (0..samples).step_by(segment_len);
        let by_segment = parallel::map_with_scratch(
            starts,
            self.threads,
            || self.reader(),
            |reader, start| {
                let mut pass = FirstPass {
                    features,
                    shift,
                    // Dividing first keeps the sum finite whenever the values are.
                    row_weight: 1.0 / samples as f64,
                    peaks: zeros(features),
                    mean: zeros(features),
                };
                reader.visit_rows(start..samples.min(start + segment_len), &mut pass)?;
                Ok(ColumnExtents {
                    peaks: pass.peaks,
                    mean: pass.mean,
                    first_degenerate_row: reader.first_degenerate_row.take(),
                })
            },
        )?;
        Ok(by_segment
            .into_iter()
            .reduce(ColumnExtents::followed_by)
            .unwrap_or_default())
    }

    /// Fills in the statistics of the survey's rows, and its columns' sums of squares.
    fn second_pass(&self, shift: &ByColumn, mean: &ByColumn, survey: &mut Survey) -> Result<()> {
        let features = self.layer.features();
        let scale = survey.scale;
        let probe_weights = self.cpu.isa.run(
            #[inline(always)]
            || {
                let mut weights = zeros(features);
                for (column, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
                    *weight = probe_weight(column);
                }
                weights
            },
        );

        let segment_len = self.segment_len();
        let segments = (survey.squared_norms.chunks_mut(segment_len))
            .zip(survey.dots_with_mean.chunks_mut(segment_len))
            .zip(survey.probes.chunks_mut(segment_len))
            .enumerate();
        let by_segment = parallel::map_with_scratch(
            segments,
            self.threads,
            || self.reader(),
            |reader, segment| {
                let (index, ((squared_norms, dots_with_mean), probes)) = segment;
                let first_sample = index * segment_len;
                let samples = first_sample..first_sample + probes.len();
                let mut pass = SecondPass {
                    features,
                    shift,
                    scale,
                    mean,
                    probe_weights: &probe_weights,
                    column_squares: zeros(features),
                    first_sample,
                    squared_norms,
                    dots_with_mean,
                    probes,
                };
                reader.visit_rows(samples, &mut pass)?;
                Ok(pass.column_squares)
            },
        )?;
        for squares in by_segment {
            add_to(&mut survey.column_sums_of_squares, squares.as_flattened());
        }
        Ok(())
    }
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

/// Keeps some normalised rows, end to end.
struct RowCopier<'a> {
    features: usize,
    /// The samples to keep, in ascending order.
    rows: &'a [usize],
    out: &'a mut [[f64; LANES]],
}

impl RowVisitor for RowCopier<'_> {
    #[inline(always)]
    fn visit<B: RowBlock>(&mut self, block: B) {
        let samples = block.samples();
        let outs = self.out.chunks_exact_mut(self.features.div_ceil(LANES));
        for (&row, out) in self.rows.iter().zip(outs) {
            if samples.contains(&row) {
                block.for_each_group(
                    row,
                    0..self.features,
                    #[inline(always)]
                    |group, y| out[group.start / LANES] = y.to_f64s(),
                );
            }
        }
    }
}

/// What the first pass finds in some rows. The shift has been subtracted, but the scale is not yet known.
#[derive(Default)]
struct ColumnExtents {
    /// Each column's largest magnitude.
    peaks: ByColumn,
    /// These rows' part of each column's mean.
    mean: ByColumn,
    first_degenerate_row: Option<usize>,
}

impl ColumnExtents {
    fn followed_by(mut self, later: Self) -> Self {
        for (peak, &later_peak) in (self.peaks.as_flattened_mut().iter_mut()).zip(later.peaks.as_flattened())
        {
            *peak = greater(*peak, later_peak);
        }
        add_to(self.mean.as_flattened_mut(), later.mean.as_flattened());
        self.first_degenerate_row = self.first_degenerate_row.or(later.first_degenerate_row);
        self
    }
}

/// Finds a segment's [`ColumnExtents`].
struct FirstPass<'a> {
    features: usize,
    shift: &'a ByColumn,
    row_weight: f64,
    peaks: ByColumn,
    mean: ByColumn,
}

impl RowVisitor for FirstPass<'_> {
    #[inline(always)]
    fn visit<B: RowBlock>(&mut self, block: B) {
        let row_weight = B::Lanes::splat(self.row_weight);
        for (columns, groups) in column_chunks(self.features) {
            let shift = &self.shift[groups.clone()];
            let peaks = &mut self.peaks[groups.clone()];
            let mean = &mut self.mean[groups];
            for sample in block.samples() {
                block.for_each_group(
                    sample,
                    columns.clone(),
                    #[inline(always)]
                    |group, y| {
                        let index = group.start / LANES;
                        let shifted = y - B::Lanes::from_f64s(&shift[index]);
                        peaks[index] = B::Lanes::from_f64s(&peaks[index])
                            .max_magnitude(shifted)
                            .to_f64s();
                        mean[index] = (B::Lanes::from_f64s(&mean[index]) + shifted * row_weight).to_f64s();
                    },
                );
            }
        }
    }
}

/// Finds a segment's statistics that need the first pass: each column's Σz², and each row's z·z, z·`mean` and
/// z·`probe_weights`. Those are fixed weights, whose product with a row tells unequal rows apart.
struct SecondPass<'a> {
    features: usize,
    shift: &'a ByColumn,
    scale: f64,
    mean: &'a ByColumn,
    probe_weights: &'a ByColumn,
    column_squares: ByColumn,
    /// The segment's first row, at which the lists below start.
    first_sample: usize,
    squared_norms: &'a mut [f64],
    dots_with_mean: &'a mut [f64],
    probes: &'a mut [f64],
}

impl RowVisitor for SecondPass<'_> {
    #[inline(always)]
    fn visit<B: RowBlock>(&mut self, block: B) {
        let scale = B::Lanes::splat(self.scale);
        for (columns, groups) in column_chunks(self.features) {
            let shift = &self.shift[groups.clone()];
            let mean = &self.mean[groups.clone()];
            let weights = &self.probe_weights[groups.clone()];
            let squares = &mut self.column_squares[groups];
            for sample in block.samples() {
                let mut squared_norm = B::Lanes::splat(0.0);
                let mut dot_with_mean = B::Lanes::splat(0.0);
                let mut probe = B::Lanes::splat(0.0);
                block.for_each_group(
                    sample,
                    columns.clone(),
                    #[inline(always)]
                    |group, y| {
                        let index = group.start / LANES;
                        let z = (y - B::Lanes::from_f64s(&shift[index])) * scale;
                        squared_norm = squared_norm + z * z;
                        dot_with_mean = dot_with_mean + z * B::Lanes::from_f64s(&mean[index]);
                        probe = probe + z * B::Lanes::from_f64s(&weights[index]);
                        squares[index] = (B::Lanes::from_f64s(&squares[index]) + z * z).to_f64s();
                    },
                );

                let row = sample - self.first_sample;
                self.squared_norms[row] += squared_norm.sum();
                self.dots_with_mean[row] += dot_with_mean.sum();
                self.probes[row] += probe.sum();
            }
        }
    }
}
