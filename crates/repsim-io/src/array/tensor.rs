use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use repsim_core::{Dtype, Result, Source};

use super::checksum::Checksum;
use super::packing::Packing;
use super::storage::Storage;
use super::stored::{Number, Stored};
use crate::limits;

/// How much is converted at a time.
const BLOCK_BYTES: usize = 1 << 16;

/// An array in a file. As a [`Source`], its axes after the first are flattened.
#[derive(Clone)]
pub struct Tensor {
    storage: Storage,
    /// Of its first value, in bytes.
    offset: u64,
    stored: Stored,
    packing: Option<Arc<Packing>>,
    shape: Vec<usize>,
    /// In values.
    strides: Vec<usize>,
}

pub fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|axis| {
            shape[axis..]
                .iter()
                .fold(1usize, |stride, &len| stride.saturating_mul(len))
        })
        .collect()
}

pub fn column_major(shape: &[usize]) -> Vec<usize> {
    let reversed = |axes: &[usize]| Vec::from_iter(axes.iter().rev().copied());
    reversed(&row_major(&reversed(shape)))
}

impl Tensor {
    /// The row-major array of `shape` that starts `offset` bytes into the file.
    pub fn new(path: &Path, offset: u64, dtype: Dtype, shape: Vec<usize>) -> Self {
        Self::plain(Storage::file(path), offset, dtype, shape)
    }

    pub(crate) fn plain(storage: Storage, offset: u64, dtype: Dtype, shape: Vec<usize>) -> Self {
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

    /// An array that must lie within `bytes` of `storage`.
    pub(crate) fn strided(
        storage: Storage,
        bytes: Range<u64>,
        stored: Stored,
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> Result<Self, String> {
        limits::check("axes", shape.len() as u64, limits::AXES)?;
        let count = shape
            .iter()
            .try_fold(8usize, |count, &len| count.checked_mul(len.max(1)));
        let reach = shape
            .iter()
            .zip(&strides)
            .try_fold(1usize, |reach, (&len, &stride)| {
                reach.checked_add(len.saturating_sub(1).checked_mul(stride)?)
            });
        let needed = reach
            .filter(|_| count.is_some() && strides.len() == shape.len())
            .and_then(|reach| reach.checked_mul(stored.bytes()));
        let needed = needed.map(|needed| if shape.contains(&0) { 0 } else { needed as u64 });
        limits::check_size(
            bytes.end,
            needed.and_then(|needed| needed.checked_add(bytes.start)),
        )?;
        if strides.contains(&0) {
            limits::check(
                "bytes once it is expanded",
                count.unwrap_or(usize::MAX) as u64,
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

    /// What its values stand for.
    pub(crate) fn decoded(self, packing: Packing) -> Self {
        Self {
            packing: Some(packing.into()),
            ..self
        }
    }

    /// Whether it is read from a copy in the temporary folder.
    pub(crate) fn is_unpacked(&self) -> bool {
        self.is_compressed() || !self.rows_are_whole()
    }

    pub(super) fn is_compressed(&self) -> bool {
        matches!(self.storage, Storage::Unpacked(_))
    }

    /// The checksum that covers it, if it is read in place. What is unpacked is checked on the way.
    pub(crate) fn checksum(&self) -> Option<&Arc<Checksum>> {
        if let Storage::Checked(checksum) = &self.storage {
            Some(checksum)
        } else {
            None
        }
    }

    /// Fails if it is read in place, and does not have the checksum that its file records.
    pub fn verify(&self) -> Result<()> {
        self.checksum().map_or(Ok(()), |checksum| checksum.verify())
    }

    /// All its values, once they are [verified](Self::verify).
    pub fn read_all(&self) -> Result<Vec<f64>> {
        let values = self.read_f64(0..self.samples())?;
        self.verify().map(|()| values)
    }

    /// All its values as texts, if they are integers of 64 bits, which f64 would round, and none is missing.
    pub(crate) fn wide_integers(&self) -> Result<Option<Vec<String>>> {
        let spell = match self.stored.number {
            _ if self.stored.negated || self.holds_floats() => return Ok(None),
            Number::Signed(8) => |bits: u64| bits.cast_signed().to_string(),
            Number::Unsigned(8) => |bits: u64| bits.to_string(),
            _ => return Ok(None),
        };
        if self.packing.is_some() && self.read_all()?.iter().any(|value| value.is_nan()) {
            return Ok(None);
        }
        // Values that are taken for f64 keep their bits.
        let stored = Stored {
            number: Number::Float(Dtype::F64),
            ..self.stored
        };
        let values = Self {
            stored,
            packing: None,
            ..self.clone()
        }
        .read_all()?;
        Ok(Some(values.into_iter().map(f64::to_bits).map(spell).collect()))
    }

    /// Its one value, as a text.
    pub(crate) fn scalar_label(&self) -> Result<String> {
        match self.wide_integers()? {
            Some(mut labels) => Ok(labels.swap_remove(0)),
            None => Ok(self.read_all()?[0].to_string()),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn holds_floats(&self) -> bool {
        matches!(self.stored.number, Number::Float(_) | Number::Float8 { .. })
            || self.packing.as_ref().is_some_and(|packing| packing.is_scaled())
    }

    /// The sub-array at `index` of the first axis.
    pub fn at(&self, index: usize) -> Self {
        self.along(0, index)
    }

    /// The sub-array at `index` of `axis`.
    pub(crate) fn along(&self, axis: usize, index: usize) -> Self {
        let mut part = self.clone();
        part.shape.remove(axis);
        part.offset += (index * part.strides.remove(axis) * self.stored.bytes()) as u64;
        part
    }

    pub(super) fn to_front(&self, axis: usize) -> Self {
        let mut moved = self.clone();
        moved.shape[..=axis].rotate_right(1);
        moved.strides[..=axis].rotate_right(1);
        moved
    }

    /// Its first rows, as a tensor of their own. Of a compressed array, little more than those is unpacked.
    pub(super) fn head(&self, rows: usize) -> Result<Self> {
        let mut head = self.clone();
        head.shape[0] = rows;
        let values = 1 + head
            .shape
            .iter()
            .zip(&head.strides)
            .map(|(len, stride)| (len - 1) * stride)
            .sum::<usize>();
        head.storage = self
            .storage
            .prefix(self.offset + (values * self.stored.bytes()) as u64)?;
        Ok(head)
    }

    pub(super) fn as_one_row(&self) -> Self {
        let mut row = self.clone();
        row.strides.insert(0, self.shape.iter().product());
        row.shape.insert(0, 1);
        row
    }

    /// Whether each row lies in one piece.
    pub(super) fn rows_are_whole(&self) -> bool {
        (1..self.shape.len())
            .zip(row_major(&self.shape).into_iter().skip(1))
            .all(|(axis, stride)| self.shape[axis] == 1 || self.strides[axis] == stride)
    }

    /// Reads `count` values that lie `stride` apart from value `first` on, into every `step`th place of `out`.
    fn read_run(
        &self,
        (first, count, stride): (usize, usize, usize),
        out: &mut [u8],
        step: usize,
    ) -> Result<()> {
        let size = self.stored.bytes();
        let wide = self.dtype().bytes();
        if self.stored.is_plain() && stride == 1 && step == 1 {
            return self
                .storage
                .read_at(self.offset + (first * size) as u64, &mut out[..count * size]);
        }
        // Values that lie a page or more apart are quicker to read one by one than with all that is between them.
        let at_once = if stride * size >= 4096 {
            1
        } else {
            BLOCK_BYTES / size / stride.max(1)
        };
        let mut bytes = Vec::new();
        for done in (0..count).step_by(at_once) {
            let now = at_once.min(count - done);
            bytes.resize(((now - 1) * stride + 1) * size, 0);
            self.storage
                .read_at(self.offset + ((first + done * stride) * size) as u64, &mut bytes)?;
            for k in 0..now {
                self.stored.convert(
                    &bytes[k * stride * size..][..size],
                    &mut out[(done + k) * step * wide..][..wide],
                );
            }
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
            return packing.read(
                &Self {
                    packing: None,
                    ..self.clone()
                },
                rows,
                out,
            );
        }
        let features = self.features();
        let row_stride = self.strides.first().copied().unwrap_or(1);
        if out.is_empty() {
            return Ok(());
        } else if self.rows_are_whole() && row_stride == features {
            return self.read_run((rows.start * features, rows.len() * features, 1), out, 1);
        }
        // Runs go along the axis whose values lie closest together, once for each index of the others.
        let mut shape = vec![rows.len(), features];
        let mut strides = vec![row_stride, 1];
        if !self.rows_are_whole() {
            (shape, strides) = ([&[rows.len()], &self.shape[1..]].concat(), self.strides.clone());
        }
        let steps = row_major(&shape);
        let axis = (0..shape.len())
            .min_by_key(|&axis| (shape[axis] == 1, strides[axis]))
            .unwrap_or(0);
        let count = std::mem::replace(&mut shape[axis], 1);
        for mut run in 0..shape.iter().product() {
            let mut from = rows.start * row_stride;
            let mut to = 0;
            for other in (0..shape.len()).rev() {
                (from, to) = (
                    from + run % shape[other] * strides[other],
                    to + run % shape[other] * steps[other],
                );
                run /= shape[other];
            }
            self.read_run(
                (from, count, strides[axis]),
                &mut out[to * self.dtype().bytes()..],
                steps[axis],
            )?;
        }
        Ok(())
    }
}
