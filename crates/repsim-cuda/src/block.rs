//! Cuts a tile into blocks.

use std::ops::Range;

use repsim_core::Tile;

use crate::backend::spans;

/// A part of a tile, by sample.
pub(crate) struct Block {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl Block {
    /// The blocks of at most `edge` × `edge` that hold a pair of `tile`.
    pub fn cover(tile: &Tile, edge: usize) -> impl Iterator<Item = Self> {
        spans(tile.rows.clone(), edge)
            .flat_map(move |rows| {
                spans(tile.cols.clone(), edge).map(move |cols| Self {
                    rows: rows.clone(),
                    cols,
                })
            })
            .filter(|block| tile.first_col(block.corner(tile).0) < block.cols.end - tile.cols.start)
    }

    /// Its first row and column, counted from the tile's corner.
    pub fn corner(&self, tile: &Tile) -> (usize, usize) {
        (
            self.rows.start - tile.rows.start,
            self.cols.start - tile.cols.start,
        )
    }
}
