//! Cuts ranges and pads lengths to the sizes that GEMMs want.

use std::ops::Range;

/// Rounds a length up so that rows of any type are multiples of 16 bytes, as tensor cores want.
pub(crate) fn padded(len: usize) -> usize {
    len.next_multiple_of(8)
}

/// Cuts the rows of a symmetric product into up to four strips, so that each strip's GEMM can stop at the diagonal.
/// Four such GEMMs cover 5/8 of the whole square.
pub(crate) fn triangle_strips(rows: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    spans(0..rows, rows.div_ceil(4).next_multiple_of(128))
}

/// Cuts `range` into spans of `step`, and a shorter last one.
pub(crate) fn spans(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range
        .step_by(step)
        .map(move |start| start..end.min(start.saturating_add(step)))
}
