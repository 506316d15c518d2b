//! The tiles of one matrix.

use std::ops::Range;

use repsim_core::Tile;

/// A matrix cut into tiles, and where their entries lie in the result.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub rows: usize,
    pub cols: usize,
    /// The number of rows in a tile.
    pub height: usize,
    /// The number of columns in a tile. It is at least `height`, or else equal to `cols`.
    pub width: usize,
    /// Keep only the pairs i < j, in the order of SciPy's `pdist`.
    pub condensed: bool,
}

impl Grid {
    /// The whole matrix as one tile.
    pub fn whole(&self) -> Tile {
        Tile {
            rows: 0..self.rows,
            cols: 0..self.cols,
            upper: self.condensed,
        }
    }

    pub fn tile_len(&self) -> usize {
        self.height * self.width
    }

    /// The tiles, band of rows by band of rows.
    pub fn tiles(self) -> impl Iterator<Item = Tile> {
        let tops = (0..self.rows).step_by(self.height);
        tops.flat_map(move |top| self.tiles_of_band(top))
            .filter(|tile| !tile.is_empty())
    }

    fn tiles_of_band(self, top: usize) -> impl Iterator<Item = Tile> {
        let first_col = if self.condensed { top } else { 0 };
        (first_col..self.cols).step_by(self.width).map(move |left| Tile {
            rows: top..self.rows.min(top + self.height),
            cols: left..self.cols.min(left + self.width),
            upper: self.condensed && left == top,
        })
    }

    /// The index ranges of the flat result that a tile's entries fill, in order. Ranges that touch are joined.
    pub fn result_ranges(&self, tile: &Tile) -> Vec<Range<usize>> {
        let whole = self.whole();
        let mut ranges = Vec::<Range<usize>>::new();
        for (tile_row, i) in tile.rows.clone().enumerate() {
            // The tile has the entries (i, j) for j in `first_j..tile.cols.end`.
            let first_j = tile.cols.start + tile.first_col(tile_row);
            // Row i of a condensed result starts at j = i + 1, and that of any other at j = 0.
            let start = whole.row_start(i) + first_j - whole.first_col(i);
            let end = start + tile.cols.end - first_j;
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_of_a_tile_lands_in_its_place() {
        for (rows, cols, condensed) in [(7, 5, false), (9, 9, true), (1, 1, true)] {
            let grid = Grid {
                rows,
                cols,
                height: 2,
                width: 4,
                condensed,
            };
            let mut result = vec![None; grid.whole().len()];
            for tile in grid.tiles() {
                for (index, pair) in grid.result_ranges(&tile).into_iter().flatten().zip(tile.pairs()) {
                    assert_eq!(result[index].replace(pair), None);
                }
            }
            assert_eq!(result, Vec::from_iter(grid.whole().pairs().map(Some)));
        }
    }
}
