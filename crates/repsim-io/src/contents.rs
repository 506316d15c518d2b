//! A hash of a layer's values, wherever and however they are stored. It is taken from reads that a run makes
//! anyway, so it costs no pass of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::{Dtype, Layer, Result, Source};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// How much is read at a time when a layer is read just for its hash.
const BLOCK_BYTES: usize = 256 << 10;

/// The hash of a layer's values, which is built up as rows are read. It is a sum with one term for each row, so
/// the rows may be read in any order.
#[derive(Default)]
pub struct ContentHash {
    partial: Mutex<PartialHash>,
    /// How many rows are not in the sum yet. Once that is 0, reads need not take the lock.
    unhashed_rows: AtomicUsize,
}

#[derive(Default)]
struct PartialHash {
    /// Whether each row is in the sum. It is empty before the first read, and again once every row is in.
    is_hashed: Vec<bool>,
    sum: u64,
}

impl ContentHash {
    /// Wraps a layer so that its reads add to a hash. A layer on a GPU is used where it lies, without reads, and so is
    /// not wrapped.
    pub fn watch<'a>(layer: &Layer<'a>) -> (Layer<'a>, Arc<Self>) {
        let content_hash = Self::with_no_rows(layer);
        if layer.device_address().is_some() {
            return (layer.clone(), content_hash);
        }
        let watched = Layer::new(Watched {
            layer: layer.clone(),
            content_hash: content_hash.clone(),
        });
        (watched, content_hash)
    }

    /// The hash before any row has been read.
    fn with_no_rows(layer: &Layer) -> Arc<Self> {
        Arc::new(Self {
            unhashed_rows: layer.samples().into(),
            ..Self::default()
        })
    }

    fn is_complete(&self) -> bool {
        self.unhashed_rows.load(Ordering::Acquire) == 0
    }

    /// The hash, once every row has been read.
    pub fn hash(&self) -> Option<u64> {
        let sum = self.partial.lock().unwrap_or_else(PoisonError::into_inner).sum;
        self.is_complete().then_some(sum)
    }

    /// Reads every row of a layer, just for its hash.
    pub fn of(layer: &Layer) -> Result<Option<u64>> {
        let watched = Watched {
            layer: layer.clone(),
            content_hash: Self::with_no_rows(layer),
        };
        let samples = layer.samples();
        let rows_per_block = (BLOCK_BYTES / layer.row_bytes()).clamp(1, samples);
        let mut block = vec![0; rows_per_block * layer.row_bytes()];
        for start in (0..samples).step_by(rows_per_block) {
            let rows = start..samples.min(start + rows_per_block);
            watched.read(rows.clone(), &mut block[..rows.len() * layer.row_bytes()])?;
        }
        Ok(watched.content_hash.hash())
    }

    /// Adds each of `rows` to the sum, unless it is in the sum already. The layer has `samples` rows in all.
    fn add_rows(&self, rows: Range<usize>, row_hashes: Vec<u64>, samples: usize) {
        let mut partial = self.partial.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_complete() {
            return;
        }
        partial.is_hashed.resize(samples, false);

        let mut added = 0;
        for (row, row_hash) in rows.zip(row_hashes) {
            if partial.is_hashed[row] {
                continue;
            }
            partial.is_hashed[row] = true;
            // Seeding by the row's number gives another hash to a layer with the same rows in another order.
            let term = xxh3_64_with_seed(&row_hash.to_le_bytes(), row as u64);
            partial.sum = partial.sum.wrapping_add(term);
            added += 1;
        }

        let were_last = self.unhashed_rows.fetch_sub(added, Ordering::Release) == added;
        if were_last {
            partial.is_hashed = Vec::new();
        }
    }
}

/// A layer whose reads add to its [`ContentHash`].
struct Watched<'a> {
    layer: Layer<'a>,
    content_hash: Arc<ContentHash>,
}

impl Watched<'_> {
    fn hash(&self, rows: Range<usize>, bytes: &[u8]) {
        if !self.content_hash.is_complete() {
            let row_hashes = Vec::from_iter(bytes.chunks_exact(self.layer.row_bytes()).map(xxh3_64));
            self.content_hash.add_rows(rows, row_hashes, self.samples());
        }
    }
}

impl Source for Watched<'_> {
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
        self.hash(rows, out);
        Ok(())
    }

    fn in_place(&self, rows: Range<usize>) -> Result<Option<&[u8]>> {
        let bytes = self.layer.in_place(rows.clone())?;
        Ok(bytes.inspect(|bytes| self.hash(rows, bytes)))
    }
}
