//! Packs operands into panels. An *operand* is a layer with the recipe that normalises, shifts and scales it.

use std::ops::Range;

use repsim_core::backend::integers::RUN_FEATURES;
use repsim_core::{Operand, Recipe, Result};

use crate::buffer::Buffer;
use crate::integers::{RUN_COLUMNS, pack_run, packed_columns};
use crate::panel::Panel;
use crate::real::{Real, round_to_half};
use crate::rows::{RowBlock, RowReader, RowVisitor, reader_bytes};
use crate::simd::{Isa, LANES, Lanes, STRIP, Strips};
use crate::{Cpu, parallel};

/// The values from one staged row to the next. The extra [`STRIP`] keeps the rows out of each other's cache sets.
const STAGED_STRIDE: usize = RUN_FEATURES + STRIP;

/// A thread packs at least about this many values at a time.
const VALUES_PER_TASK: usize = 1 << 16;

/// How a tile's operands are packed.
#[derive(Clone, Copy)]
pub struct Format {
    /// Whether their values are rounded to [16-bit integers](crate::integers). The wide type is then f32.
    pub is_i16: bool,
    pub has_squared_norms: bool,
}

/// Some samples of an operand, with one row for each.
pub struct PackedSamples<T> {
    pub panel: Panel<T>,
    pub is_i16: bool,
    /// The sample in the panel's first row.
    pub first_sample: usize,
    /// Each row's squared norm, summed in f64, if the [`Format`] has them.
    pub squared_norms: Vec<T>,
}

impl<T: Real> PackedSamples<T> {
    /// The bytes that each thread of [`Self::load`] takes beside the panel.
    pub fn loading_bytes(features: usize) -> usize {
        let staged_rows = STRIP * STAGED_STRIDE;
        let run = STRIP * RUN_FEATURES;
        (staged_rows + run) * size_of::<T>() + reader_bytes(features)
    }

    /// Room for up to this many samples and features.
    pub fn new(samples: usize, features: usize) -> Result<Self> {
        Ok(Self {
            panel: Panel::unspecified(samples, features.max(packed_columns(features)))?,
            is_i16: false,
            first_sample: 0,
            squared_norms: Vec::new(),
        })
    }

    pub fn strips(&self) -> Strips<'_, T> {
        Strips {
            is_i16: self.is_i16,
            ..self.panel.strips()
        }
    }

    pub fn load(
        &mut self,
        cpu: &Cpu,
        operand: Operand,
        samples: Range<usize>,
        format: Format,
        threads: usize,
    ) -> Result<()> {
        let features = operand.layer.features();
        let depth = if format.is_i16 {
            packed_columns(features)
        } else {
            features
        };
        self.is_i16 = format.is_i16;
        self.first_sample = samples.start;
        self.squared_norms
            .resize(samples.len().next_multiple_of(STRIP), T::ZERO);

        let rows_per_task = if threads == 1 {
            samples.len().max(1).next_multiple_of(STRIP)
        } else {
            VALUES_PER_TASK.div_ceil(features).next_multiple_of(STRIP)
        };
        let strips_per_task = rows_per_task / STRIP;
        let (packed, _) = self.panel.reshape(samples.len(), depth).as_chunks_mut::<STRIP>();
        let (norms_by_strip, _) = self.squared_norms.as_chunks_mut::<STRIP>();
        let outputs = std::iter::zip(
            packed.chunks_mut(strips_per_task * depth),
            norms_by_strip.chunks_mut(strips_per_task),
        );
        let tasks = outputs.zip(samples.clone().step_by(rows_per_task));
        let new_scratch = || {
            let reader = RowReader::new(cpu.isa, operand.layer, operand.recipe.norm);
            let staging = Buffer::unspecified(STRIP * (STAGED_STRIDE + RUN_FEATURES))?;
            Ok((reader, staging))
        };
        parallel::map_with_scratch(tasks, threads, new_scratch, |(reader, staging), task| {
            let ((columns, squared_norms), first_sample) = task;
            let (staged_rows, run) = staging.split_at_mut(STRIP * STAGED_STRIDE);
            let mut packer = SamplePacker {
                isa: cpu.isa,
                recipe: operand.recipe,
                format,
                rounds_to_half: cpu.rounds_to_half() && !format.is_i16,
                staged_rows,
                run: run.as_chunks_mut().0,
                first_sample,
                depth,
                columns,
                squared_norms,
            };
            reader.visit_rows(
                first_sample..samples.end.min(first_sample + rows_per_task),
                &mut packer,
            )
        })?;
        Ok(())
    }
}

/// Writes some `columns` of a sample's row to `out`, shifted, scaled and in the wide type. `place` gives the index in
/// `out` of each group of [`LANES`] columns, from the group's number.
#[inline(always)]
fn write_row<T: Real, B: RowBlock>(
    block: B,
    sample: usize,
    columns: Range<usize>,
    recipe: &Recipe,
    out: &mut [[T; LANES]],
    place: impl Fn(usize) -> usize,
) {
    let shift = &recipe.shift[columns.clone()];
    let scale = &recipe.scale[columns.clone()];
    block.for_each_group(
        sample,
        columns,
        #[inline(always)]
        |group, y| {
            let shifted = y - B::Lanes::from_f64s(&shift[group.clone()]);
            let scaled = shifted * B::Lanes::from_f64s(&scale[group.clone()]);
            out[place(group.start / LANES)] = T::from_lanes(scaled);
        },
    );
}

/// Packs consecutive strips of samples, each a *run* of [`RUN_FEATURES`] columns at a time.
struct SamplePacker<'a, T> {
    isa: Isa,
    recipe: &'a Recipe,
    format: Format,
    rounds_to_half: bool,
    /// One run of each row of a strip.
    staged_rows: &'a mut [T],
    /// The same values by column, on their way to integers.
    run: &'a mut [[T; STRIP]],
    /// The sample that the two lists below start at.
    first_sample: usize,
    /// The columns in one packed strip.
    depth: usize,
    columns: &'a mut [[T; STRIP]],
    squared_norms: &'a mut [[T; STRIP]],
}

impl<T: Real> RowVisitor for SamplePacker<'_, T> {
    #[inline(always)]
    fn visit<B: RowBlock>(&mut self, block: B) {
        let features = self.recipe.shift.len();
        for top in block.samples().step_by(STRIP) {
            let samples = top..block.samples().end.min(top + STRIP);
            let strip = (top - self.first_sample) / STRIP;
            let mut squared_norms = [0.0; STRIP];
            for start in (0..features).step_by(RUN_FEATURES) {
                let columns = start..features.min(start + RUN_FEATURES);
                for (sample, staged) in samples
                    .clone()
                    .zip(self.staged_rows.chunks_exact_mut(STAGED_STRIDE))
                {
                    write_row(
                        block,
                        sample,
                        columns.clone(),
                        self.recipe,
                        staged.as_chunks_mut().0,
                        |group| group,
                    );
                }
                self.pack_staged(strip, samples.len(), columns, &mut squared_norms);
            }
            self.squared_norms[strip] = squared_norms.map(T::from_f64);
        }
    }
}

impl<T: Real> SamplePacker<'_, T> {
    /// Moves the staged `columns` of `row_count` rows to their strip, and adds their squares to `squared_norms`.
    fn pack_staged(
        &mut self,
        strip: usize,
        row_count: usize,
        columns: Range<usize>,
        squared_norms: &mut [f64; STRIP],
    ) {
        self.isa.run(
            #[inline(always)]
            || {
                let packed = &mut self.columns[strip * self.depth..][..self.depth];
                // Copies of the last row pad the last strip.
                let rows =
                    std::array::from_fn(|lane| &self.staged_rows[lane.min(row_count - 1) * STAGED_STRIDE..]);
                let run = if self.format.is_i16 {
                    // An odd number of columns is completed by a zero from the staged rows' last group.
                    &mut self.run[..columns.len().next_multiple_of(2)]
                } else {
                    &mut packed[columns.clone()]
                };
                T::interleave(self.isa, &rows, run.as_flattened_mut());
                if self.rounds_to_half {
                    round_to_half(run.as_flattened_mut());
                }

                if self.format.has_squared_norms {
                    let mut sums = *squared_norms;
                    for column in &*run {
                        for lane in 0..STRIP {
                            sums[lane] += column[lane].to_f64() * column[lane].to_f64();
                        }
                    }
                    *squared_norms = sums;
                }
                if self.format.is_i16 {
                    let run = &self.run[..columns.len().next_multiple_of(2)];
                    let packed_run = &mut packed[columns.start / RUN_FEATURES * RUN_COLUMNS..];
                    pack_run(bytemuck::cast_slice(run), bytemuck::cast_slice_mut(packed_run));
                }
            },
        );
    }
}

/// Packs some samples of an operand into `panel`, with one row for each feature.
pub fn load_transposed<T: Real>(
    cpu: &Cpu,
    panel: &mut Panel<T>,
    operand: Operand,
    samples: Range<usize>,
) -> Result<()> {
    let values = panel.reshape(operand.layer.features(), samples.len());
    let mut packer = FeaturePacker {
        recipe: operand.recipe,
        samples: samples.clone(),
        groups: values.as_chunks_mut().0,
    };
    RowReader::new(cpu.isa, operand.layer, operand.recipe.norm).visit_rows(samples, &mut packer)?;
    if cpu.rounds_to_half() {
        cpu.isa.run(
            #[inline(always)]
            || round_to_half(values),
        );
    }
    Ok(())
}

/// A column of a transposed strip is 16 consecutive features of one sample, which are two groups of [`LANES`].
struct FeaturePacker<'a, T> {
    recipe: &'a Recipe,
    samples: Range<usize>,
    groups: &'a mut [[T; LANES]],
}

impl<T: Real> RowVisitor for FeaturePacker<'_, T> {
    #[inline(always)]
    fn visit<B: RowBlock>(&mut self, block: B) {
        /// The strips of a panel may all fall in one cache set, so only this many features are written at a time.
        const FEATURES_AT_ONCE: usize = 8 * STRIP;

        let features = self.recipe.shift.len();
        let groups_per_strip = 2 * self.samples.len();
        for start in (0..features).step_by(FEATURES_AT_ONCE) {
            let columns = start..features.min(start + FEATURES_AT_ONCE);
            let place = |group: usize| group / 2 * groups_per_strip + group % 2;
            let last_group_of_strips = 2 * columns.len().div_ceil(STRIP) - 1;
            for sample in block.samples() {
                let out =
                    &mut self.groups[start / STRIP * groups_per_strip + 2 * (sample - self.samples.start)..];
                // That group may be all padding. If it is not, `write_row` overwrites it.
                out[place(last_group_of_strips)] = [T::ZERO; LANES];
                write_row(block, sample, columns.clone(), self.recipe, out, place);
            }
        }
    }
}
