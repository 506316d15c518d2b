//! Knows a layer by its values, wherever and however they are stored. The hash is taken from reads that a run makes
//! anyway, so it costs no pass of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::{Dtype, Layer, Result, Source};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The hash of a layer's values, while it grows. It is a sum over the rows, so they may come in any order.
#[derive(Default)]
pub struct Contents {
    /// Which rows are in the sum, until all are.
    state: Mutex<(Vec<bool>, u64)>,
    missing: AtomicUsize,
}

impl Contents {
    /// The same layer, whose reads add to a hash. One that lies on a GPU is never read, and so gets none.
    pub fn watch<'a>(layer: &Layer<'a>) -> (Layer<'a>, Arc<Self>) {
        let (watched, contents) = Self::on_host(layer);
        (
            if layer.device_address().is_some() {
                layer.clone()
            } else {
                watched
            },
            contents,
        )
    }

    fn on_host<'a>(layer: &Layer<'a>) -> (Layer<'a>, Arc<Self>) {
        let contents = Arc::new(Self {
            missing: layer.samples().into(),
            ..Self::default()
        });
        (Layer::new(Watched(layer.clone(), contents.clone())), contents)
    }

    /// The hash, once every row has been read.
    pub fn hash(&self) -> Option<u64> {
        let (_, sum) = *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (self.missing.load(Ordering::Acquire) == 0).then_some(sum)
    }

    /// Reads a layer just for its hash.
    pub fn of(layer: &Layer) -> Result<Option<u64>> {
        let (watched, contents) = Self::on_host(layer);
        let samples = layer.samples();
        let step = ((256 << 10) / layer.row_bytes()).clamp(1, samples);
        let mut bytes = vec![0; step * layer.row_bytes()];
        for start in (0..samples).step_by(step) {
            let rows = start..samples.min(start + step);
            watched.read(rows.clone(), &mut bytes[..rows.len() * layer.row_bytes()])?;
        }
        Ok(contents.hash())
    }
}

struct Watched<'a>(Layer<'a>, Arc<Contents>);

impl Source for Watched<'_> {
    fn samples(&self) -> usize {
        self.0.samples()
    }

    fn features(&self) -> usize {
        self.0.features()
    }

    fn dtype(&self) -> Dtype {
        self.0.dtype()
    }

    fn is_rdm(&self) -> bool {
        self.0.is_rdm()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        self.0.read(rows.clone(), out)?;
        let Contents { state, missing } = &*self.1;
        if missing.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        let hashes = Vec::from_iter(out.chunks_exact(self.row_bytes()).map(xxh3_64));
        let (seen, sum) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        for (row, hash) in rows
            .zip(hashes)
            .take_while(|_| missing.load(Ordering::Acquire) > 0)
        {
            seen.resize(self.samples(), false);
            if !std::mem::replace(&mut seen[row], true) {
                *sum = sum.wrapping_add(xxh3_64_with_seed(&hash.to_le_bytes(), row as u64));
                if missing.fetch_sub(1, Ordering::Release) == 1 {
                    *seen = Vec::new();
                }
            }
        }
        Ok(())
    }
}
