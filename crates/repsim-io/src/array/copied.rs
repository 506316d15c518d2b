//! A source that is slow to read, copied into this process's scratch file on first use.

use std::ops::Range;
use std::sync::OnceLock;

use repsim_core::{Dtype, Layer, Result, Source};

use super::storage::Storage;

/// How much is copied at a time.
const BLOCK_BYTES: usize = 2 << 20;

struct Copied<S> {
    source: S,
    copy: OnceLock<Result<Storage>>,
}

/// A layer that reads all of `source` once, and from then on reads its copy.
pub fn copied<'a>(source: impl Source + 'a) -> Layer<'a> {
    Layer::new(Copied {
        source,
        copy: OnceLock::new(),
    })
}

fn copy_to_scratch(source: &impl Source) -> Result<Storage> {
    let samples = source.samples();
    let row_bytes = source.row_bytes();
    let rows_per_block = (BLOCK_BYTES / row_bytes).max(1);
    Storage::in_scratch_file((samples * row_bytes) as u64, |put| {
        for start in (0..samples).step_by(rows_per_block) {
            let rows = start..samples.min(start + rows_per_block);
            let mut block = vec![0; rows.len() * row_bytes];
            source.read(rows, &mut block)?;
            put(&block)?;
        }
        Ok(())
    })
}

impl<S: Source> Source for Copied<S> {
    fn samples(&self) -> usize {
        self.source.samples()
    }

    fn features(&self) -> usize {
        self.source.features()
    }

    fn dtype(&self) -> Dtype {
        self.source.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let copy = self.copy.get_or_init(|| copy_to_scratch(&self.source));
        let copy = copy.as_ref().map_err(Clone::clone)?;
        copy.read_at((rows.start * self.row_bytes()) as u64, out)
    }
}
