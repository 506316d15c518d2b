//! A strided array in a file, whose rows are read and converted on demand.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use repsim_core::{Dtype, Result, Source};

use super::checksum::Checksum;
use super::packing::Packing;
use super::storage::Storage;
use super::stored::{Number, NumberFormat};
use crate::limits;

/// How much is converted at a time.
const BLOCK_BYTES: usize = 1 << 16;
/// Values that lie at least this far apart are quicker to read one by one than as a block with the gaps between them.
const PAGE_BYTES: usize = 4096;

/// An array in a file. As a [`Source`], its axes after the first are flattened.
#[derive(Clone)]
pub struct Tensor {
    storage: Storage,
    /// Where the first value lies in the storage, in bytes.
    offset: u64,
    stored: NumberFormat,
    packing: Option<Arc<Packing>>,
    shape: Vec<usize>,
    /// The step along each axis, in values and not in bytes.
    strides: Vec<usize>,
}

/// A run: `count` values that lie `stride` apart in a tensor, and go `out_stride` apart in the output. All fields count
/// values, not bytes.
struct StridedRun {
    /// The first value's distance from the start of the tensor.
    first: usize,
    count: usize,
    stride: usize,
    out_stride: usize,
}

/// The strides of an array whose last axis varies fastest, as in C.
pub fn row_major(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// The strides of an array whose first axis varies fastest, as in Fortran.
pub fn column_major(shape: &[usize]) -> Vec<usize> {
    let reversed = |axes: &[usize]| Vec::from_iter(axes.iter().rev().copied());
    reversed(&row_major(&reversed(shape)))
}

/// The size of an array of this shape if every value is an f64, the widest type that it may be read as. An axis of
/// length 0 counts as length 1, so that the other axes are still checked. `None` if the size overflows.
fn bytes_as_f64(shape: &[usize]) -> Option<usize> {
    let mut bytes = size_of::<f64>();
    for &len in shape {
        bytes = bytes.checked_mul(len.max(1))?;
    }
    Some(bytes)
}

/// The bytes from the start of an array's first value to the end of its last. `None` if the strides do not match the
/// shape, or if a size overflows.
fn extent_bytes(shape: &[usize], strides: &[usize], value_bytes: usize) -> Option<u64> {
    if strides.len() != shape.len() || bytes_as_f64(shape).is_none() {
        return None;
    }
    let mut spanned_values = 1usize;
    for (&len, &stride) in shape.iter().zip(strides) {
        spanned_values = spanned_values.checked_add(len.saturating_sub(1).checked_mul(stride)?)?;
    }
    let bytes = spanned_values.checked_mul(value_bytes)?;
    Some(if shape.contains(&0) { 0 } else { bytes as u64 })
}

impl Tensor {
    /// The row-major array of `shape` that starts `offset` bytes into the file.
    pub fn new(path: &Path, offset: u64, dtype: Dtype, shape: Vec<usize>) -> Self {
        Self::in_storage(Storage::file(path), offset, dtype, shape)
    }

    /// As [`Tensor::new`], in any storage.
    pub(crate) fn in_storage(storage: Storage, offset: u64, dtype: Dtype, shape: Vec<usize>) -> Self {
        let stored = Number::Float(dtype).into();
        Self {
            storage,
            offset,
            stored,
            packing: None,
            strides: row_major(&shape),
            shape,
        }
    }

    /// An array that starts at `bytes.start` of `storage`. Fails if it would reach beyond `bytes.end`.
    pub(crate) fn strided(
        storage: Storage,
        bytes: Range<u64>,
        stored: NumberFormat,
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> Result<Self, String> {
        limits::check("axes", shape.len() as u64, limits::AXES)?;
        let extent = extent_bytes(&shape, &strides, stored.bytes());
        let end = extent.and_then(|extent| extent.checked_add(bytes.start));
        limits::check_not_truncated(bytes.end, end)?;

        // A stride of 0 repeats values, so the file's size does not bound such an array.
        if strides.contains(&0) {
            let expanded = bytes_as_f64(&shape).unwrap_or(usize::MAX);
            limits::check(
                "bytes once it is expanded",
                expanded as u64,
                limits::UNPACKED_BYTES,
            )?;
        }

        Ok(Self {
            storage,
            offset: bytes.start,
            stored,
            packing: None,
            shape,
            strides,
        })
    }

    /// A view whose stored values are decoded by `packing` as they are read.
    pub(crate) fn with_packing(self, packing: Packing) -> Self {
        Self {
            packing: Some(packing.into()),
            ..self
        }
    }

    /// Whether its layer is read from a copy in the scratch file. That holds if it needs unpacking, and also if its
    /// rows are scattered, since `Array::layer` then copies it.
    pub(crate) fn is_unpacked(&self) -> bool {
        self.needs_unpacking() || !self.rows_are_contiguous()
    }

    /// Whether its bytes are read through the scratch file, as those of a compressed array are.
    pub(super) fn needs_unpacking(&self) -> bool {
        matches!(self.storage, Storage::Unpacked(_))
    }

    /// The checksum that covers the tensor, if it is read in place. Compressed bytes are verified as they are unpacked.
    pub(crate) fn checksum(&self) -> Option<&Arc<Checksum>> {
        match &self.storage {
            Storage::Checked(checksum) => Some(checksum),
            _ => None,
        }
    }

    /// Fails if the tensor is read in place, and does not have the checksum that its file records.
    pub fn verify(&self) -> Result<()> {
        self.checksum().map_or(Ok(()), |checksum| checksum.verify())
    }

    /// All its values, once they are [verified](Self::verify).
    pub fn read_all(&self) -> Result<Vec<f64>> {
        let values = self.read_f64(0..self.samples())?;
        self.verify()?;
        Ok(values)
    }

    /// All its values as exact texts, since f64 would round 64-bit integers. `None` unless the values are 64-bit
    /// integers and none is missing.
    pub(crate) fn large_integers_as_text(&self) -> Result<Option<Vec<String>>> {
        if self.stored.negated || self.holds_floats() {
            return Ok(None);
        }
        let bits_to_text = match self.stored.number {
            Number::Signed(8) => |bits: u64| bits.cast_signed().to_string(),
            Number::Unsigned(8) => |bits: u64| bits.to_string(),
            _ => return Ok(None),
        };
        // Only a packing's fill values can turn an integer into NaN.
        let has_missing = self.packing.is_some() && self.read_all()?.iter().any(|value| value.is_nan());
        if has_missing {
            return Ok(None);
        }

        // Reading the values as if they were f64 converts nothing, and so keeps their bits.
        let mut as_f64 = self.clone();
        as_f64.stored.number = Number::Float(Dtype::F64);
        as_f64.packing = None;
        let bits = as_f64.read_all()?.into_iter().map(f64::to_bits);
        Ok(Some(bits.map(bits_to_text).collect()))
    }

    /// The value of a tensor of one element, as a text.
    pub(crate) fn scalar_label(&self) -> Result<String> {
        match self.large_integers_as_text()? {
            Some(mut labels) => Ok(labels.swap_remove(0)),
            None => Ok(self.read_all()?[0].to_string()),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether its values are stored as floats, or are integers that a packing scales.
    pub(crate) fn holds_floats(&self) -> bool {
        matches!(self.stored.number, Number::Float(_) | Number::Float8 { .. })
            || self.packing.as_ref().is_some_and(|packing| packing.is_scaled())
    }

    /// The sub-array at `index` of the first axis.
    pub fn at(&self, index: usize) -> Self {
        self.along(0, index)
    }

    /// The first column of a matrix, as a vector.
    pub(crate) fn first_column(&self) -> Self {
        let column_axis = 1;
        self.along(column_axis, 0)
    }

    /// The sub-array at `index` of `axis`.
    pub(crate) fn along(&self, axis: usize, index: usize) -> Self {
        let mut part = self.clone();
        part.shape.remove(axis);
        let stride = part.strides.remove(axis);
        part.offset += (index * stride * self.stored.bytes()) as u64;
        part
    }

    /// A view with `axis` moved before the other axes.
    pub(super) fn to_front(&self, axis: usize) -> Self {
        let mut moved = self.clone();
        moved.shape[..=axis].rotate_right(1);
        moved.strides[..=axis].rotate_right(1);
        moved
    }

    /// The first rows, as a tensor of their own. If the array is compressed, little more than these rows is unpacked.
    pub(super) fn head(&self, rows: usize) -> Result<Self> {
        let mut head = self.clone();
        head.shape[0] = rows;

        let axes = head.shape.iter().zip(&head.strides);
        let last_value_index: usize = axes.map(|(len, stride)| (len - 1) * stride).sum();
        let end = self.offset + ((last_value_index + 1) * self.stored.bytes()) as u64;
        head.storage = self.storage.prefix(end)?;
        Ok(head)
    }

    /// A view with a new first axis of length 1.
    pub(super) fn as_one_row(&self) -> Self {
        let mut row = self.clone();
        row.strides.insert(0, self.shape.iter().product());
        row.shape.insert(0, 1);
        row
    }

    /// Whether the values of each row are adjacent, in row-major order. There may be gaps between the rows.
    pub(super) fn rows_are_contiguous(&self) -> bool {
        let contiguous_strides = row_major(&self.shape);
        (1..self.shape.len())
            .all(|axis| self.shape[axis] == 1 || self.strides[axis] == contiguous_strides[axis])
    }

    /// Reads one run of values, and converts them to the tensor's dtype.
    fn read_run(&self, run: StridedRun, out: &mut [u8]) -> Result<()> {
        let stored_bytes = self.stored.bytes();
        let out_bytes = self.dtype().bytes();
        let offset_of = |index: usize| self.offset + ((run.first + index * run.stride) * stored_bytes) as u64;
        if self.stored.needs_no_conversion() && run.stride == 1 && run.out_stride == 1 {
            return self
                .storage
                .read_at(offset_of(0), &mut out[..run.count * stored_bytes]);
        }

        let values_per_block = if run.stride * stored_bytes >= PAGE_BYTES {
            1
        } else {
            BLOCK_BYTES / stored_bytes / run.stride.max(1)
        };
        let mut block = Vec::new();
        for start in (0..run.count).step_by(values_per_block) {
            let count = values_per_block.min(run.count - start);
            block.resize(((count - 1) * run.stride + 1) * stored_bytes, 0);
            self.storage.read_at(offset_of(start), &mut block)?;
            for index in 0..count {
                self.stored.convert(
                    &block[index * run.stride * stored_bytes..][..stored_bytes],
                    &mut out[(start + index) * run.out_stride * out_bytes..][..out_bytes],
                );
            }
        }
        Ok(())
    }

    /// Reads the array of this shape and these strides that starts at value `first`, into `out` in row-major order.
    ///
    /// Runs go along the axis whose values lie closest together, once for each index of the other axes.
    fn read_strided(&self, first: usize, shape: Vec<usize>, strides: &[usize], out: &mut [u8]) -> Result<()> {
        let out_strides = row_major(&shape);
        // An axis of length 1 ranks last, since its runs would have one value each.
        let run_axis = (0..shape.len())
            .min_by_key(|&axis| (shape[axis] == 1, strides[axis]))
            .unwrap_or(0);
        let run_len = shape[run_axis];
        let mut runs_per_axis = shape;
        runs_per_axis[run_axis] = 1;

        for run_number in 0..runs_per_axis.iter().product() {
            // Unravel the run's number into an index along each axis.
            let mut start = first;
            let mut out_start = 0;
            let mut rest: usize = run_number;
            for axis in (0..runs_per_axis.len()).rev() {
                let index = rest % runs_per_axis[axis];
                rest /= runs_per_axis[axis];
                start += index * strides[axis];
                out_start += index * out_strides[axis];
            }
            let run = StridedRun {
                first: start,
                count: run_len,
                stride: strides[run_axis],
                out_stride: out_strides[run_axis],
            };
            self.read_run(run, &mut out[out_start * self.dtype().bytes()..])?;
        }
        Ok(())
    }
}

impl Source for Tensor {
    fn samples(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    fn features(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    fn dtype(&self) -> Dtype {
        self.packing
            .as_ref()
            .map_or(self.stored.dtype(), |packing| packing.dtype())
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if let Some(packing) = &self.packing {
            let undecoded = Self {
                packing: None,
                ..self.clone()
            };
            return packing.read(&undecoded, rows, out);
        }
        if out.is_empty() {
            return Ok(());
        }

        let features = self.features();
        let row_stride = self.strides.first().copied().unwrap_or(1);
        let first = rows.start * row_stride;
        if !self.rows_are_contiguous() {
            let shape = [&[rows.len()], &self.shape[1..]].concat();
            self.read_strided(first, shape, &self.strides, out)
        } else if row_stride != features {
            // Each row is contiguous, but the rows do not follow each other directly.
            self.read_strided(first, vec![rows.len(), features], &[row_stride, 1], out)
        } else {
            let run = StridedRun {
                first,
                count: rows.len() * features,
                stride: 1,
                out_stride: 1,
            };
            self.read_run(run, out)
        }
    }
}
