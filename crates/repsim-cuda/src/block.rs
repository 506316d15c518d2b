//! Cuts a tile into blocks.

use std::ops::Range;

use repsim_core::Tile;

use crate::spans::spans;

/// A rectangle within a tile. Both ranges are of samples, counted from the layer's first sample.
pub(crate) struct Block {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// A block's first row and first column, counted from its tile's corner.
pub(crate) struct Corner {
    pub first_row: usize,
    pub first_col: usize,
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
            .filter(|block| block.holds_a_pair_of(tile))
    }

    pub fn corner(&self, tile: &Tile) -> Corner {
        Corner {
            first_row: self.rows.start - tile.rows.start,
            first_col: self.cols.start - tile.cols.start,
        }
    }

    /// False for a block that lies on or below the diagonal of an upper tile, which holds only the pairs i < j.
    fn holds_a_pair_of(&self, tile: &Tile) -> bool {
        let corner = self.corner(tile);
        let end_col = corner.first_col + self.cols.len();
        // Of the block's rows, the first keeps the most columns.
        tile.first_col(corner.first_row) < end_col
    }
}
