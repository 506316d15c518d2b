//! A layer whose rows lie in several pieces, such as batches.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

use crate::array::row_ends;

/// The rows of each piece in turn. The pieces must have one width and one type.
pub fn joined(mut pieces: Vec<Layer<'_>>) -> Layer<'_> {
    if pieces.len() == 1 {
        return pieces.remove(0);
    }
    let ends = row_ends(pieces.iter().map(Layer::samples));
    Layer::new(Joined { pieces, ends })
}

struct Joined<'a> {
    pieces: Vec<Layer<'a>>,
    /// For each piece, the end of its range of rows in the joined layer.
    ends: Vec<usize>,
}

impl Source for Joined<'_> {
    fn samples(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    fn features(&self) -> usize {
        self.pieces[0].features()
    }

    fn dtype(&self) -> Dtype {
        self.pieces[0].dtype()
    }

    fn read(&self, mut rows: Range<usize>, mut out: &mut [u8]) -> Result<()> {
        while !rows.is_empty() {
            // The piece that holds the first row still to be read.
            let index = self.ends.partition_point(|&end| end <= rows.start);
            let piece = &self.pieces[index];
            let piece_start = self.ends[index] - piece.samples();
            let end = self.ends[index].min(rows.end);

            let (piece_out, rest) = out.split_at_mut((end - rows.start) * self.row_bytes());
            piece.read(rows.start - piece_start..end - piece_start, piece_out)?;
            rows.start = end;
            out = rest;
        }
        Ok(())
    }
}
