//! The blocks that a matrix over pairs of samples is computed in.

use std::ops::Range;

/// A block of sample pairs (i, j), stored row by row with no gaps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The samples i, of the left operand.
    pub rows: Range<usize>,
    /// The samples j, of the right operand.
    pub cols: Range<usize>,
    /// Keep only j > i. Such a tile starts on the diagonal, and is at least as wide as it is tall.
    pub upper: bool,
}

impl Tile {
    /// Cuts it into tiles of up to `height` rows, whose entries follow each other as they do here. None is empty.
    pub fn bands(&self, height: usize) -> impl Iterator<Item = Self> + use<> {
        let Self { rows, cols, upper } = self.clone();
        let band_from = move |top: usize| Self {
            rows: top..rows.end.min(top + height),
            // A band of an upper triangle starts on the diagonal, like the tile.
            cols: if upper { top } else { cols.start }..cols.end,
            upper,
        };
        self.rows
            .clone()
            .step_by(height)
            .map(band_from)
            .filter(|band| !band.is_empty())
    }

    /// Every pair of `rows` × `cols`.
    pub fn full(rows: Range<usize>, cols: Range<usize>) -> Self {
        Self {
            rows,
            cols,
            upper: false,
        }
    }

    /// The tiles of `edge` × `edge` samples that cover the pairs i < j of `samples`, row by row. Those at the far ends
    /// may be smaller.
    pub fn triangle(samples: usize, edge: usize) -> impl Iterator<Item = Self> {
        let span = move |start: usize| start..samples.min(start + edge);
        (0..samples)
            .step_by(edge)
            .flat_map(move |i| {
                (i..samples).step_by(edge).map(move |j| Self {
                    rows: span(i),
                    cols: span(j),
                    upper: i == j,
                })
            })
            .filter(|tile| !tile.is_empty())
    }

    /// The first column kept in the tile's row `row`. Both count from the tile's corner.
    pub fn first_col(&self, row: usize) -> usize {
        if self.upper { row + 1 } else { 0 }
    }

    /// How many pairs come before the tile's row `row`.
    pub fn row_start(&self, row: usize) -> usize {
        // An upper tile's row r lacks its first r + 1 pairs.
        let left_out = if self.upper { row * (row + 1) / 2 } else { 0 };
        row * self.cols.len() - left_out
    }

    /// How many pairs the tile holds.
    pub fn len(&self) -> usize {
        self.row_start(self.rows.len())
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The pairs, in the order they are stored.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.clone().enumerate().flat_map(move |(row, i)| {
            (self.cols.start + self.first_col(row)..self.cols.end).map(move |j| (i, j))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_triangle_holds_each_pair_once() {
        for (samples, edge) in [(1, 4), (2, 4), (9, 4), (8, 4), (7, 100), (5, 1)] {
            let mut pairs = Vec::new();
            for tile in Tile::triangle(samples, edge) {
                assert_eq!(tile.pairs().count(), tile.len());
                pairs.extend(tile.pairs());
            }
            pairs.sort();
            let expected: Vec<_> = (0..samples)
                .flat_map(|i| (i + 1..samples).map(move |j| (i, j)))
                .collect();
            assert_eq!(pairs, expected);
        }
    }

    #[test]
    fn pair_counts_pass_32_bits() {
        let pairs: usize = Tile::triangle(100_000, 4096).map(|tile| tile.len()).sum();
        assert_eq!(pairs, 4_999_950_000);
    }
}
