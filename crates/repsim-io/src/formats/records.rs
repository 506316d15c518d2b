//! Reads one field of an array of records, as in HDF5's compound types and classic NetCDF's record variables.

use crate::array::Storage;

/// How much is read at a time. A larger record is read on its own.
const BLOCK_BYTES: u64 = 1 << 20;

/// A field that lies at the same offset in each of `count` records.
#[derive(Clone, Copy)]
pub struct RecordField {
    /// Where the field of the first record starts in the storage.
    pub start: u64,
    /// The field's size in one record.
    pub bytes: u64,
    /// The bytes from one record to the next.
    pub stride: u64,
    pub count: u64,
}

impl RecordField {
    /// Where the field of the last record ends. `None` if that overflows, or if the field is larger than a record.
    pub fn end(self) -> Option<u64> {
        let Some(last_record) = self.count.checked_sub(1) else {
            return Some(0);
        };
        let end = last_record
            .checked_mul(self.stride)?
            .checked_add(self.start)?
            .checked_add(self.bytes)?;
        (self.bytes <= self.stride).then_some(end)
    }

    /// The field of every record as contiguous bytes, which are copied on first use. [`Self::end`] must lie within
    /// `records`.
    pub fn gathered(self, records: Storage) -> Storage {
        let stride = self.stride.max(1);
        let records_per_block = (BLOCK_BYTES / stride).max(1);
        Storage::lazy(self.count * self.bytes, move |put| {
            for first_record in (0..self.count).step_by(records_per_block as usize) {
                let count = records_per_block.min(self.count - first_record);
                // The block runs from the field of its first record to the end of the field of its last.
                let mut block = vec![0; ((count - 1) * stride + self.bytes) as usize];
                records.read_at(self.start + first_record * stride, &mut block)?;
                for record in block.chunks(stride as usize) {
                    put(&record[..self.bytes as usize])?;
                }
            }
            Ok(())
        })
    }
}
