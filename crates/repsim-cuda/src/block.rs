//! Cuts a tile into blocks.

use std::ops::Range;

use repsim_core::Tile;

use crate::spans::spans;

/// A rectangle within a tile. Both ranges are of samples.
pub(crate) struct Block {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// A block's first row and first column, counted from its tile's corner.
pub(crate) struct Corner {
    pub top: usize,
    pub side: usize,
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
            top: self.rows.start - tile.rows.start,
            side: self.cols.start - tile.cols.start,
        }
    }

    /// False for a block that lies on or below the diagonal of an upper tile.
    fn holds_a_pair_of(&self, tile: &Tile) -> bool {
        let Corner { top, side } = self.corner(tile);
        tile.first_col(top) < side + self.cols.len()
    }
}
