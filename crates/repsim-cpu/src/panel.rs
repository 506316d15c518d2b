//! Packs operands into the strips that the GEMM kernel multiplies.
//!
//! A *strip* is [`STRIP`] rows, stored column by column, and a row's *lane* is its index in its strip. An *operand* is
//! a layer with the recipe that normalises, shifts and scales it.

use std::ops::Range;

use repsim_core::{Operand, Recipe, Result};

use crate::buffer::Buffer;
use crate::real::{Real, round_to_half};
use crate::rows::{READ_BYTES, RowReader, RowVisitor};
use crate::simd::{STRIP, Strips};
use crate::{Cpu, parallel};

/// A matrix that is packed as [`Strips`]. The values that pad its last strip are finite, and otherwise unspecified.
pub struct Panel<T> {
    values: Buffer<T>,
    rows: usize,
    /// The number of columns, which are the terms of a product.
    depth: usize,
}

impl<T: Real> Panel<T> {
    /// The bytes taken by a panel of this size.
    pub fn bytes(rows: usize, depth: usize) -> usize {
        rows.next_multiple_of(STRIP) * depth * size_of::<T>()
    }

    /// The bytes that each thread of [`Panel::load`] takes beside the panel.
    pub fn loading_bytes(features: usize) -> usize {
        // `read_strips` collects one strip of rows before it is packed. The room of a second strip allows for the
        // padding of those rows, and for one row decoded to f64.
        let staging = Self::bytes(2 * STRIP, features);
        staging + READ_BYTES
    }

    /// A panel of zeros, which can later be given any smaller shape.
    pub fn new(rows: usize, depth: usize) -> Result<Self> {
        Ok(Self {
            values: Buffer::new(rows.next_multiple_of(STRIP) * depth)?,
            rows,
            depth,
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The whole matrix, as the kernel takes it.
    pub fn strips(&self) -> Strips<'_, T> {
        Strips {
            values: &self.values,
            rows: self.rows,
            depth: self.depth,
        }
    }

    /// The columns of the strip that holds `row`.
    pub fn strip_of(&self, row: usize) -> &[[T; STRIP]] {
        let start = row / STRIP * STRIP * self.depth;
        let (columns, _) = self.values[start..][..STRIP * self.depth].as_chunks();
        columns
    }

    /// Gives the panel a new shape without moving any value, and returns its packed values, with their padding.
    pub fn reshape(&mut self, rows: usize, depth: usize) -> &mut [T] {
        self.rows = rows;
        self.depth = depth;
        &mut self.values[..rows.next_multiple_of(STRIP) * depth]
    }

    /// Its packed values, with their padding.
    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [T] {
        self.reshape(self.rows, self.depth)
    }

    /// Packs rows that are already in memory. Copies of the last row pad the last strip.
    #[inline(always)]
    pub fn pack<'a>(&mut self, cpu: &Cpu, rows: usize, depth: usize, row: impl Fn(usize) -> &'a [T]) {
        let strips = self.reshape(rows, depth).chunks_exact_mut(STRIP * depth);
        for (index, strip) in strips.enumerate() {
            let strip_rows = std::array::from_fn(|lane| row((index * STRIP + lane).min(rows - 1)));
            T::interleave(cpu.isa, &strip_rows, strip);
        }
    }

    /// Packs some samples of an operand, with one row per sample.
    pub fn load(&mut self, cpu: &Cpu, operand: Operand, samples: Range<usize>, threads: usize) -> Result<()> {
        let depth = operand.layer.features();
        let rows_per_thread = samples.len().div_ceil(threads).next_multiple_of(STRIP);
        let values_by_thread = self
            .reshape(samples.len(), depth)
            .chunks_mut(rows_per_thread * depth);
        let starts = samples.clone().step_by(rows_per_thread);

        parallel::for_each(values_by_thread.zip(starts), threads, |(values, start)| {
            read_strips(
                cpu,
                operand,
                start..samples.end.min(start + rows_per_thread),
                #[inline(always)]
                |staged: StagedStrip<T>| {
                    let strip = &mut values[staged.first * depth..][..STRIP * depth];
                    T::interleave(cpu.isa, staged.rows, strip);
                },
            )
        })
    }

    /// Packs some samples of an operand, with one row per feature.
    pub fn load_transposed(&mut self, cpu: &Cpu, operand: Operand, samples: Range<usize>) -> Result<()> {
        let depth = samples.len();
        let (columns, _) = self
            .reshape(operand.layer.features(), depth)
            .as_chunks_mut::<STRIP>();
        read_strips(
            cpu,
            operand,
            samples,
            #[inline(always)]
            |staged: StagedStrip<T>| {
                // A column of a strip is 16 consecutive features of one sample.
                for (strip, strip_columns) in columns.chunks_exact_mut(depth).enumerate() {
                    for (column, sample) in strip_columns[staged.first..][..staged.count]
                        .iter_mut()
                        .zip(staged.rows)
                    {
                        let (features_by_strip, _) = sample.as_chunks();
                        *column = features_by_strip[strip];
                    }
                }
            },
        )
    }

    /// Each row's squared norm, summed in f64.
    pub fn squared_norms(&self, cpu: &Cpu) -> Vec<T> {
        cpu.isa.run(
            #[inline(always)]
            || {
                let mut squared_norms = Vec::with_capacity(self.rows + STRIP);
                for first_row in (0..self.rows).step_by(STRIP) {
                    let mut sums = [0.0; STRIP];
                    for column in self.strip_of(first_row) {
                        for lane in 0..STRIP {
                            sums[lane] += column[lane].to_f64() * column[lane].to_f64();
                        }
                    }
                    squared_norms.extend(sums.map(T::from_f64));
                }
                squared_norms.truncate(self.rows);
                squared_norms
            },
        )
    }
}

/// Up to [`STRIP`] samples that are ready to be packed.
struct StagedStrip<'a, T> {
    /// The index of the first sample, among the samples that are being read.
    first: usize,
    /// How many of `rows` hold a sample. Only the last strip may have fewer than all.
    count: usize,
    /// Each row is padded to a multiple of [`STRIP`] features.
    rows: &'a [&'a [T]; STRIP],
}

/// Shifts, scales and rounds some samples, and hands them to `take_strip` a strip at a time.
fn read_strips<T: Real>(
    cpu: &Cpu,
    operand: Operand,
    samples: Range<usize>,
    take_strip: impl FnMut(StagedStrip<T>),
) -> Result<()> {
    let Operand { layer, recipe } = operand;
    // The extra `STRIP` values keep the rows out of each other's cache sets.
    let stride = layer.features().next_multiple_of(STRIP) + STRIP;
    let mut stager = Stager {
        recipe,
        rounds_to_half: cpu.rounds_to_half(),
        samples: samples.clone(),
        rows: vec![T::ZERO; STRIP * stride],
        take_strip,
    };
    cpu.isa.run(
        #[inline(always)]
        || RowReader::default().visit_rows(layer, samples, recipe.norm, &mut stager),
    )
}

/// Applies a recipe (a shift and a scale for each feature) to each row that it visits, and collects the rows until they
/// fill a strip.
struct Stager<'a, T, F> {
    recipe: &'a Recipe,
    rounds_to_half: bool,
    samples: Range<usize>,
    /// [`STRIP`] padded rows, one after another.
    rows: Vec<T>,
    take_strip: F,
}

impl<T: Real, F: FnMut(StagedStrip<T>)> RowVisitor for Stager<'_, T, F> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, sample: usize, row: &[S], normalise: impl Fn(S) -> f64) {
        let index = sample - self.samples.start;
        let lane = index % STRIP;
        let stride = self.rows.len() / STRIP;

        let Recipe { shift, scale, .. } = self.recipe;
        let staged = &mut self.rows[lane * stride..][..row.len()];
        for (((out, &x), shift), scale) in staged.iter_mut().zip(row).zip(shift).zip(scale) {
            *out = T::from_f64((normalise(x) - shift) * scale);
        }
        if self.rounds_to_half {
            round_to_half(staged);
        }

        let ends_strip = lane == STRIP - 1 || sample + 1 == self.samples.end;
        if ends_strip {
            let rows = std::array::from_fn(|lane| &self.rows[lane * stride..][..stride]);
            (self.take_strip)(StagedStrip {
                first: index - lane,
                count: lane + 1,
                rows: &rows,
            });
        }
    }
}
