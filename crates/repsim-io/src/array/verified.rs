//! Wraps a layer so that its arrays' checksums are verified once all the layer's rows have been read, as happens in
//! the engine's first pass over it.
//!
//! A `Checksum` verifies itself only once nearly all of its array has been read. That never happens if the layer is
//! just a part of the array, such as a subset of the samples, one token, or one of several RDMs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use repsim_core::{Dtype, Layer, Result, Source};

use super::checksum::Checksum;

struct Verified<'a> {
    layer: Layer<'a>,
    checksums: Vec<Arc<Checksum>>,
    unread: Mutex<UnreadRows>,
    /// The outcome for all checksums. It is kept, since a joined layer has a checksum for each piece, and every later
    /// read would go through them again.
    verdict: OnceLock<Result<()>>,
}

/// The rows that are still to be read, as ranges that do not overlap.
struct UnreadRows {
    start_by_end: BTreeMap<usize, usize>,
}

impl UnreadRows {
    fn all(samples: usize) -> Self {
        Self {
            start_by_end: BTreeMap::from([(samples, 0)]),
        }
    }

    fn is_empty(&self) -> bool {
        self.start_by_end.is_empty()
    }

    fn first_overlap(&self, rows: &Range<usize>) -> Option<Range<usize>> {
        let (&end, &start) = self.start_by_end.range(rows.start + 1..).next()?;
        (start < rows.end).then_some(start..end)
    }

    fn remove(&mut self, rows: &Range<usize>) {
        while let Some(unread) = self.first_overlap(rows) {
            self.start_by_end.remove(&unread.end);
            let before = unread.start..rows.start;
            let after = rows.end..unread.end;
            for remainder in [before, after] {
                if !remainder.is_empty() {
                    self.start_by_end.insert(remainder.end, remainder.start);
                }
            }
        }
    }
}

/// Wraps a layer so that the read of its last unread row fails if one of `checksums` does not match.
pub fn verified(layer: Layer<'_>, checksums: Vec<Arc<Checksum>>) -> Layer<'_> {
    if checksums.is_empty() {
        return layer;
    }
    let unread = UnreadRows::all(layer.samples());
    Layer::new(Verified {
        layer,
        checksums,
        unread: Mutex::new(unread),
        verdict: OnceLock::new(),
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
        if !unread.is_empty() {
            return Ok(());
        }
        drop(unread);
        let verify_all = || self.checksums.iter().try_for_each(|checksum| checksum.verify());
        self.verdict.get_or_init(verify_all).clone()
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::draws;

    use super::*;

    #[test]
    fn rows_are_unread_until_reads_in_any_order_cover_them() {
        const SAMPLES: usize = 200;
        let mut draw = draws(1, 0);
        let mut unread = UnreadRows::all(SAMPLES);
        let mut is_read = [false; SAMPLES];
        while is_read.contains(&false) {
            assert!(!unread.is_empty());
            let start = draw(SAMPLES);
            let rows = start..SAMPLES.min(start + draw(8));
            unread.remove(&rows);
            is_read[rows].fill(true);
        }
        assert!(unread.is_empty());
    }
}
