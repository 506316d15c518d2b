//! Packs operands into the strips that the kernel multiplies.

use std::ops::Range;

use repsim_core::{Operand, Recipe, Result};

use crate::buffer::Buffer;
use crate::real::{Real, round_to_half};
use crate::rows::{RowReader, Visitor};
use crate::simd::{STRIP, Strips};
use crate::{Cpu, workers};

/// A packed matrix. What pads its last strip is finite, and otherwise unspecified.
pub struct Panel<T> {
    values: Buffer<T>,
    rows: usize,
    depth: usize,
}

impl<T: Real> Panel<T> {
    /// The bytes taken by a panel of this size.
    pub fn bytes(rows: usize, depth: usize) -> usize {
        rows.next_multiple_of(STRIP) * depth * size_of::<T>()
    }

    /// A panel of zeros, which can later be given any smaller shape.
    pub fn new(rows: usize, depth: usize) -> Result<Self> {
        Ok(Self {
            values: Buffer::new(rows.next_multiple_of(STRIP) * depth)?,
            rows,
            depth,
        })
    }

    /// The rows `rows`, which start a strip.
    pub fn strips(&self, rows: Range<usize>) -> Strips<'_, T> {
        self.all().rows(rows)
    }

    pub fn all(&self) -> Strips<'_, T> {
        Strips {
            values: &self.values,
            rows: self.rows,
            depth: self.depth,
        }
    }

    /// The columns of the strip that holds `row`.
    pub fn strip_of(&self, row: usize) -> &[[T; STRIP]] {
        self.values[row / STRIP * STRIP * self.depth..][..STRIP * self.depth]
            .as_chunks()
            .0
    }

    pub fn reshape(&mut self, rows: usize, depth: usize) -> &mut [T] {
        (self.rows, self.depth) = (rows, depth);
        &mut self.values[..rows.next_multiple_of(STRIP) * depth]
    }

    /// Packs rows that are already in memory.
    #[inline(always)]
    pub fn pack<'a>(&mut self, cpu: &Cpu, rows: usize, depth: usize, row: impl Fn(usize) -> &'a [T]) {
        for (index, strip) in self
            .reshape(rows, depth)
            .chunks_exact_mut(STRIP * depth)
            .enumerate()
        {
            T::interleave(
                cpu.isa,
                &std::array::from_fn(|r| row((index * STRIP + r).min(rows - 1))),
                strip,
            );
        }
    }

    /// Packs an operand with one row per sample.
    pub fn load(&mut self, cpu: &Cpu, operand: Operand, samples: Range<usize>, lanes: usize) -> Result<()> {
        let depth = operand.layer.features();
        let step = samples.len().div_ceil(lanes).next_multiple_of(STRIP);
        let parts = self
            .reshape(samples.len(), depth)
            .chunks_mut(step * depth)
            .zip(samples.clone().step_by(step));
        workers::each(parts, lanes, |(part, start)| {
            prepare(
                cpu,
                operand,
                start..samples.end.min(start + step),
                #[inline(always)]
                |first, _, rows| {
                    T::interleave(cpu.isa, rows, &mut part[first * depth..][..STRIP * depth]);
                },
            )
        })
        .map(drop)
    }

    /// Packs an operand with one row per feature.
    pub fn load_transposed(&mut self, cpu: &Cpu, operand: Operand, samples: Range<usize>) -> Result<()> {
        let depth = samples.len();
        let columns = self
            .reshape(operand.layer.features(), depth)
            .as_chunks_mut::<STRIP>()
            .0;
        prepare(
            cpu,
            operand,
            samples,
            #[inline(always)]
            |first, count, rows| {
                for (strip, columns) in columns.chunks_exact_mut(depth).enumerate() {
                    for (column, row) in columns[first..][..count].iter_mut().zip(rows) {
                        *column = row.as_chunks().0[strip];
                    }
                }
            },
        )
    }

    /// Each row's squared norm, summed in f64.
    pub fn norms(&self, cpu: &Cpu) -> Vec<T> {
        cpu.isa.run(
            #[inline(always)]
            || {
                let mut norms = Vec::with_capacity(self.rows + STRIP);
                for row in (0..self.rows).step_by(STRIP) {
                    let mut sums = [0.0; STRIP];
                    for column in self.strip_of(row) {
                        for lane in 0..STRIP {
                            sums[lane] += column[lane].get() * column[lane].get();
                        }
                    }
                    norms.extend(sums.map(T::of));
                }
                norms.truncate(self.rows);
                norms
            },
        )
    }
}

/// Shifts, scales and rounds some samples, and hands them to `take` a strip at a time: how many came before, how many
/// there are now, and their rows, each padded to whole strips.
fn prepare<T: Real>(
    cpu: &Cpu,
    Operand { layer, recipe }: Operand,
    samples: Range<usize>,
    take: impl FnMut(usize, usize, &[&[T]; STRIP]),
) -> Result<()> {
    // The further strip keeps the rows out of each other's cache sets.
    let stride = layer.features().next_multiple_of(STRIP) + STRIP;
    let rows = vec![T::ZERO; STRIP * stride];
    let half = cpu.rounds_to_half();
    let mut staged = Staged {
        recipe,
        half,
        samples: samples.clone(),
        rows,
        take,
    };
    cpu.isa.run(
        #[inline(always)]
        || RowReader::default().each(layer, samples, recipe.norm, &mut staged),
    )
}

struct Staged<'a, T, F> {
    recipe: &'a Recipe,
    half: bool,
    samples: Range<usize>,
    rows: Vec<T>,
    take: F,
}

impl<T: Real, F: FnMut(usize, usize, &[&[T]; STRIP])> Visitor for Staged<'_, T, F> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, sample: usize, row: &[S], normalised: impl Fn(S) -> f64) {
        let done = sample - self.samples.start;
        let stride = self.rows.len() / STRIP;
        let Recipe { shift, scale, .. } = self.recipe;
        let out = &mut self.rows[done % STRIP * stride..][..row.len()];
        for (((out, &x), shift), scale) in out.iter_mut().zip(row).zip(shift).zip(scale) {
            *out = T::of((normalised(x) - shift) * scale);
        }
        if self.half {
            round_to_half(out);
        }
        if done % STRIP == STRIP - 1 || sample + 1 == self.samples.end {
            let rows = std::array::from_fn(|r| &self.rows[r * stride..][..stride]);
            (self.take)(done / STRIP * STRIP, done % STRIP + 1, &rows);
        }
    }
}
