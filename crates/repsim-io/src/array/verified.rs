//! A layer that compares checksums once all its rows have been read, as a survey reads them.
//!
//! A subset of the samples, one token or one slice of a stack leaves bytes unread that the checksum also covers.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::{Dtype, Layer, Result, Source};

use super::checksum::Checksum;

struct Verified<'a> {
    layer: Layer<'a>,
    checksums: Vec<Arc<Checksum>>,
    unread: Mutex<UnreadRows>,
}

/// Ranges in order.
struct UnreadRows(Vec<Range<usize>>);

impl UnreadRows {
    fn remove(&mut self, rows: &Range<usize>) {
        let first = self.0.partition_point(|unread| unread.end <= rows.start);
        let end = self.0.partition_point(|unread| unread.start < rows.end);
        if first < end {
            let sides = [self.0[first].start..rows.start, rows.end..self.0[end - 1].end];
            self.0
                .splice(first..end, sides.into_iter().filter(|side| !side.is_empty()));
        }
    }
}

pub fn verified(layer: Layer<'_>, checksums: Vec<Arc<Checksum>>) -> Layer<'_> {
    if checksums.is_empty() {
        return layer;
    }
    let all_rows = 0..layer.samples();
    Layer::new(Verified {
        layer,
        checksums,
        unread: Mutex::new(UnreadRows(vec![all_rows])),
    })
}

impl Source for Verified<'_> {
    fn samples(&self) -> usize {
        self.layer.samples()
    }

    fn features(&self) -> usize {
        self.layer.features()
    }

    fn dtype(&self) -> Dtype {
        self.layer.dtype()
    }

    fn is_rdm(&self) -> bool {
        self.layer.is_rdm()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        self.layer.read(rows.clone(), out)?;
        let mut unread = self.unread.lock().unwrap_or_else(PoisonError::into_inner);
        unread.remove(&rows);
        if unread.0.is_empty() {
            drop(unread);
            self.checksums.iter().try_for_each(|checksum| checksum.verify())?;
        }
        Ok(())
    }
}
