//! Wraps a layer so that its arrays' checksums are verified once all the layer's rows have been read, as happens in
//! the engine's first pass over it.
//!
//! A `Checksum` verifies itself only once nearly all of its array has been read. That never happens if the layer is
//! just a part of the array, such as a subset of the samples, one token, or one of several RDMs.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::{Dtype, Layer, Result, Source};

use super::checksum::Checksum;

struct Verified<'a> {
    layer: Layer<'a>,
    checksums: Vec<Arc<Checksum>>,
    unread: Mutex<UnreadRows>,
}

/// The rows that are still to be read, as sorted ranges that do not overlap.
struct UnreadRows {
    ranges: Vec<Range<usize>>,
}

impl UnreadRows {
    fn remove(&mut self, rows: &Range<usize>) {
        // The ranges `first..end` overlap `rows`.
        let first = self.ranges.partition_point(|unread| unread.end <= rows.start);
        let end = self.ranges.partition_point(|unread| unread.start < rows.end);
        if first >= end {
            return;
        }
        let before = self.ranges[first].start..rows.start;
        let after = rows.end..self.ranges[end - 1].end;
        let remainders = [before, after].into_iter().filter(|range| !range.is_empty());
        self.ranges.splice(first..end, remainders);
    }
}

/// Wraps a layer so that the read of its last unread row fails if one of `checksums` does not match.
pub fn verified(layer: Layer<'_>, checksums: Vec<Arc<Checksum>>) -> Layer<'_> {
    if checksums.is_empty() {
        return layer;
    }
    let all_rows = 0..layer.samples();
    Layer::new(Verified {
        layer,
        checksums,
        unread: Mutex::new(UnreadRows {
            ranges: vec![all_rows],
        }),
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
        if unread.ranges.is_empty() {
            drop(unread);
            for checksum in &self.checksums {
                checksum.verify()?;
            }
        }
        Ok(())
    }
}
