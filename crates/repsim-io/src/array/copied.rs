//! A source that is slow to read, copied into the temporary file on first use.

use std::ops::Range;
use std::sync::OnceLock;

use repsim_core::{Dtype, Layer, Result, Source};

use super::storage::Storage;

/// How much is copied at a time.
const BLOCK_BYTES: usize = 2 << 20;

struct Copied<S>(S, OnceLock<Result<Storage>>);

pub fn copied<'a>(source: impl Source + 'a) -> Layer<'a> {
    Layer::new(Copied(source, OnceLock::new()))
}

impl<S: Source> Source for Copied<S> {
    fn samples(&self) -> usize {
        self.0.samples()
    }

    fn features(&self) -> usize {
        self.0.features()
    }

    fn dtype(&self) -> Dtype {
        self.0.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let samples = self.samples();
        let row_bytes = self.row_bytes();
        let copy = self.1.get_or_init(|| {
            let step = (BLOCK_BYTES / row_bytes).max(1);
            Storage::filled((samples * row_bytes) as u64, |put| {
                (0..samples).step_by(step).try_for_each(|start| {
                    let mut bytes = vec![0; step.min(samples - start) * row_bytes];
                    self.0.read(start..samples.min(start + step), &mut bytes)?;
                    put(&bytes)
                })
            })
        });
        copy.as_ref()
            .map_err(Clone::clone)?
            .read_at((rows.start * row_bytes) as u64, out)
    }
}
