//! Records: rows in which several arrays lie side by side.

use crate::array::Storage;

/// How much is read at a time, unless one record is more.
const BLOCK_BYTES: u64 = 1 << 20;

/// The same bytes of each of `count` records.
#[derive(Clone, Copy)]
pub struct Field {
    /// Where it starts in the first record.
    pub start: u64,
    pub bytes: u64,
    /// From one record to the next.
    pub stride: u64,
    pub count: u64,
}

impl Field {
    /// Where it ends in the last record. `None` if that is impossible, or if its records overlap.
    pub fn end(self) -> Option<u64> {
        let Some(last) = self.count.checked_sub(1) else {
            return Some(0);
        };
        let end = last
            .checked_mul(self.stride)?
            .checked_add(self.start)?
            .checked_add(self.bytes)?;
        (self.bytes <= self.stride).then_some(end)
    }

    /// Its bytes in one piece, which is made on first use. Its [`Field::end`] must lie within `records`.
    pub fn gathered(self, records: Storage) -> Storage {
        let stride = self.stride.max(1);
        let step = (BLOCK_BYTES / stride).max(1);
        Storage::lazy(self.count * self.bytes, move |put| {
            for first in (0..self.count).step_by(step as usize) {
                let count = step.min(self.count - first);
                let mut block = vec![0; ((count - 1) * stride + self.bytes) as usize];
                records.read_at(self.start + first * stride, &mut block)?;
                block
                    .chunks(stride as usize)
                    .try_for_each(|record| put(&record[..self.bytes as usize]))?;
            }
            Ok(())
        })
    }
}
