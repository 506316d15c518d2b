//! Reads a layer by blocks of rows, in place or through a buffer, and normalises each value as it is used.

use std::marker::PhantomData;
use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, RowNorm, scale_for, widen_f16};

use crate::buffer::Buffer;
use crate::real::Real;
use crate::simd::{Isa, LANES, Lanes, STRIP, WithLanes, prefetch_l2};

/// The most bytes that are read at once, unless a strip of rows is larger.
pub const READ_BYTES: usize = 128 << 10;

/// A bound on what a reader holds for each column of a wide layer: a strip of rows in f64, or in both f16 and f32.
pub const READER_BYTES_PER_COLUMN: usize = STRIP * size_of::<f64>();

/// How many values ahead a row is prefetched, if it is read from end to end.
const LOOKAHEAD: usize = 1024;

/// Two strips of rows with this many features fit the second-level cache with ease.
const MOST_SHORT_FEATURES: usize = 2048;

/// A bound on a reader's memory.
pub fn reader_bytes(features: usize) -> usize {
    (READER_BYTES_PER_COLUMN * features).max(2 * READ_BYTES)
}

/// Some consecutive rows of a layer.
pub trait RowBlock: Copy {
    type Lanes: Lanes;

    /// The rows' numbers in the layer.
    fn samples(&self) -> Range<usize>;

    /// Cuts some `columns` of a sample's row into *groups* of [`LANES`], and calls `visit` with each group's columns,
    /// counted from the first of `columns`, and its normalised values. Zeros fill up the last group's values.
    fn for_each_group(
        &self,
        sample: usize,
        columns: Range<usize>,
        visit: impl FnMut(Range<usize>, Self::Lanes),
    );
}

/// What is done with each block. It is a trait because a closure cannot be generic.
pub trait RowVisitor {
    fn visit<B: RowBlock>(&mut self, block: B);
}

/// Reads the rows of one layer.
pub struct RowReader<'a> {
    isa: Isa,
    layer: &'a Layer<'a>,
    norm: RowNorm,
    /// A block's bytes as they are stored, if they cannot be used where they lie.
    copied: Option<Buffer<u8>>,
    /// A block's values, if the layer has 16-bit floats.
    widened: Option<Buffer<f32>>,
    /// How each row of the block is normalised.
    scalings: Vec<RowScaling>,
    /// The first row met that could not be normalised, because it is zero or, for centred rows, constant. It was visited
    /// as zeros. Under any norm, a row with a NaN or an infinity still has a value that is not finite.
    pub first_degenerate_row: Option<usize>,
}

impl<'a> RowReader<'a> {
    pub fn new(isa: Isa, layer: &'a Layer<'a>, norm: RowNorm) -> Self {
        Self {
            isa,
            layer,
            norm,
            copied: None,
            widened: None,
            scalings: Vec::new(),
            first_degenerate_row: None,
        }
    }

    /// Reads `samples`, and hands them to the visitor in order. Every block but the last has whole strips of rows.
    pub fn visit_rows(&mut self, samples: Range<usize>, visitor: &mut impl RowVisitor) -> Result<()> {
        let layer = self.layer;
        let dtype = layer.dtype();
        let features = layer.features();
        let strip_bytes = STRIP * features * dtype.bytes().max(size_of::<f32>());
        let rows_per_block = STRIP * (READ_BYTES / strip_bytes).max(1);

        for start in samples.clone().step_by(rows_per_block) {
            let rows = start..samples.end.min(start + rows_per_block);
            let is_aligned = |bytes: &&[u8]| bytes.as_ptr().addr().is_multiple_of(dtype.bytes());
            let bytes = match layer.in_place(rows.clone())?.filter(is_aligned) {
                Some(bytes) => bytes,
                None => {
                    let bytes = Buffer::at_least(&mut self.copied, rows.len() * layer.row_bytes())?;
                    layer.read(rows.clone(), bytes)?;
                    bytes
                }
            };
            let values = match dtype {
                Dtype::F64 => Values::F64(bytemuck::cast_slice(bytes)),
                Dtype::F32 => Values::F32(bytemuck::cast_slice(bytes)),
                Dtype::F16 | Dtype::Bf16 => {
                    let widened = Buffer::at_least(&mut self.widened, rows.len() * features)?;
                    widen(self.isa, dtype, bytemuck::cast_slice(bytes), widened);
                    Values::F32(widened)
                }
            };

            self.scalings.clear();
            self.isa.with_lanes(Visit {
                values,
                features,
                first_sample: start,
                norm: self.norm,
                scalings: &mut self.scalings,
                visitor,
            });
            if let Some(row) = self.scalings.iter().position(|scaling| scaling.is_degenerate) {
                self.first_degenerate_row.get_or_insert(start + row);
            }
        }
        Ok(())
    }
}

fn widen(isa: Isa, dtype: Dtype, halves: &[u16], out: &mut [f32]) {
    isa.run(
        #[inline(always)]
        || {
            if dtype == Dtype::F16 {
                for (out, &bits) in out.iter_mut().zip(halves) {
                    *out = widen_f16(bits);
                }
            } else {
                for (out, &bits) in out.iter_mut().zip(halves) {
                    *out = f32::from_bits(u32::from(bits) << 16);
                }
            }
        },
    );
}

#[derive(Clone, Copy)]
enum Values<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

/// The visit of one block.
struct Visit<'a, V> {
    values: Values<'a>,
    features: usize,
    first_sample: usize,
    norm: RowNorm,
    scalings: &'a mut Vec<RowScaling>,
    visitor: &'a mut V,
}

impl<V: RowVisitor> Visit<'_, V> {
    #[inline(always)]
    fn visit<L: Lanes, S: Real>(self, values: &[S]) {
        let stored = StoredRows::<L, S> {
            values,
            features: self.features,
            first_sample: self.first_sample,
            lanes: PhantomData,
        };
        if self.norm == RowNorm::None {
            return self.visitor.visit(stored);
        }
        for row in values.chunks_exact(self.features) {
            self.scalings.push(RowScaling::of::<L, S>(row, self.norm));
        }
        let scalings = self.scalings;
        self.visitor.visit(NormalisedRows { stored, scalings });
    }
}

impl<V: RowVisitor> WithLanes for Visit<'_, V> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        match self.values {
            Values::F32(values) => self.visit::<L, f32>(values),
            Values::F64(values) => self.visit::<L, f64>(values),
        }
    }
}

#[inline(always)]
fn for_each_group<L: Lanes, S: Real>(values: &[S], lookahead: usize, mut visit: impl FnMut(Range<usize>, L)) {
    let (groups, rest) = values.as_chunks::<LANES>();
    for (index, group) in groups.iter().enumerate() {
        prefetch_l2(group.as_ptr().wrapping_add(lookahead));
        visit(index * LANES..index * LANES + LANES, S::to_lanes(group));
    }
    if !rest.is_empty() {
        visit(groups.len() * LANES..values.len(), S::to_lanes(rest));
    }
}

#[derive(Clone, Copy)]
struct StoredRows<'a, L, S> {
    values: &'a [S],
    features: usize,
    first_sample: usize,
    lanes: PhantomData<L>,
}

impl<L: Lanes, S: Real> RowBlock for StoredRows<'_, L, S> {
    type Lanes = L;

    #[inline(always)]
    fn samples(&self) -> Range<usize> {
        self.first_sample..self.first_sample + self.values.len() / self.features
    }

    #[inline(always)]
    fn for_each_group(&self, sample: usize, columns: Range<usize>, visit: impl FnMut(Range<usize>, L)) {
        let row_start = (sample - self.first_sample) * self.features;
        // Visitors take the same few columns of many rows, which defeats the processor's own prefetching. The same columns
        // of the next strip come soon, unless the rows are long. Then this row's next columns come sooner.
        let lookahead = if self.features <= MOST_SHORT_FEATURES {
            (STRIP * self.features).max(LOOKAHEAD)
        } else {
            columns.len()
        };
        for_each_group(
            &self.values[row_start + columns.start..][..columns.len()],
            lookahead,
            visit,
        );
    }
}

#[derive(Clone, Copy)]
struct NormalisedRows<'a, L, S> {
    stored: StoredRows<'a, L, S>,
    scalings: &'a [RowScaling],
}

impl<L: Lanes, S: Real> RowBlock for NormalisedRows<'_, L, S> {
    type Lanes = L;

    #[inline(always)]
    fn samples(&self) -> Range<usize> {
        self.stored.samples()
    }

    #[inline(always)]
    fn for_each_group(&self, sample: usize, columns: Range<usize>, mut visit: impl FnMut(Range<usize>, L)) {
        let scaling = self.scalings[sample - self.stored.first_sample];
        self.stored.for_each_group(
            sample,
            columns,
            #[inline(always)]
            |group, x| {
                let normalised = scaling.centred::<L, S>(x) * L::splat(scaling.inverse_length);
                visit(group.clone(), normalised.first(group.end - group.start));
            },
        );
    }
}

/// How one row is normalised.
#[derive(Clone, Copy)]
struct RowScaling {
    /// An f64 row is scaled so that its squares cannot overflow. No sum of f32 values can overflow in f64.
    scale: f64,
    /// The mean is subtracted in two steps, the row's first value and then the rest, so that a constant row becomes
    /// exactly 0. Both are 0 if the row is not centred.
    first: f64,
    mean_less_first: f64,
    inverse_length: f64,
    /// Whether its length is 0.
    is_degenerate: bool,
}

impl RowScaling {
    #[inline(always)]
    fn of<L: Lanes, S: Real>(row: &[S], norm: RowNorm) -> Self {
        let mut scaling = Self {
            scale: 1.0,
            first: 0.0,
            mean_less_first: 0.0,
            inverse_length: 1.0,
            is_degenerate: false,
        };
        if S::IS_F64 {
            let mut peaks = L::splat(0.0);
            for_each_group(
                row,
                LOOKAHEAD,
                #[inline(always)]
                |_, x| peaks = peaks.max_magnitude(x),
            );
            // The lanes' sum is within a factor of eight of the row's peak, and must not overflow.
            scaling.scale = scale_for((peaks * L::splat(0.125)).sum());
        }
        if norm == RowNorm::CentredUnit {
            scaling.first = row[0].to_f64() * scaling.scale;
            scaling.mean_less_first = scaling.sum_over::<L, S>(row, false) / row.len() as f64;
        }

        let length = scaling.sum_over::<L, S>(row, true).sqrt();
        scaling.is_degenerate = length == 0.0;
        if !scaling.is_degenerate {
            scaling.inverse_length = 1.0 / length;
        }
        scaling
    }

    #[inline(always)]
    fn centred<L: Lanes, S: Real>(&self, x: L) -> L {
        let scaled = if S::IS_F64 { x * L::splat(self.scale) } else { x };
        scaled - L::splat(self.first) - L::splat(self.mean_less_first)
    }

    /// The sum of a row's [centred](Self::centred) values, or of their squares.
    #[inline(always)]
    fn sum_over<L: Lanes, S: Real>(&self, row: &[S], is_squared: bool) -> f64 {
        let mut sums = L::splat(0.0);
        for_each_group(
            row,
            LOOKAHEAD,
            #[inline(always)]
            |group, x| {
                let centred = self.centred::<L, S>(x).first(group.end - group.start);
                sums = sums + if is_squared { centred * centred } else { centred };
            },
        );
        sums.sum()
    }
}
