//! A layer whose rows lie in several pieces.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

/// The pieces have one width and one type.
pub fn joined(mut pieces: Vec<Layer<'_>>) -> Layer<'_> {
    if pieces.len() == 1 {
        return pieces.remove(0);
    }
    let ends = pieces.iter().scan(0, |end, piece| {
        *end += piece.samples();
        Some(*end)
    });
    Layer::new(Joined {
        ends: ends.collect(),
        parts: pieces,
    })
}

struct Joined<'a> {
    parts: Vec<Layer<'a>>,
    /// The row after each part's last.
    ends: Vec<usize>,
}

impl Source for Joined<'_> {
    fn samples(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    fn features(&self) -> usize {
        self.parts[0].features()
    }

    fn dtype(&self) -> Dtype {
        self.parts[0].dtype()
    }

    fn read(&self, mut rows: Range<usize>, mut out: &mut [u8]) -> Result<()> {
        while !rows.is_empty() {
            let index = self.ends.partition_point(|&end| end <= rows.start);
            let first = self.ends[index] - self.parts[index].samples();
            let end = self.ends[index].min(rows.end);
            let (now, later) = out.split_at_mut((end - rows.start) * self.row_bytes());
            self.parts[index].read(rows.start - first..end - first, now)?;
            (rows.start, out) = (end, later);
        }
        Ok(())
    }
}
