use repsim_core::Tile;

/// A matrix cut into tiles, and where their entries lie in the result.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub rows: usize,
    pub cols: usize,
    pub height: usize,
    /// At least `height`, or all the columns.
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

    /// Row panel by row panel.
    pub fn tiles(self) -> impl Iterator<Item = Tile> {
        let tiles = (0..self.rows).step_by(self.height).flat_map(move |top| {
            (if self.condensed { top } else { 0 }..self.cols)
                .step_by(self.width)
                .map(move |left| Tile {
                    rows: top..self.rows.min(top + self.height),
                    cols: left..self.cols.min(left + self.width),
                    upper: self.condensed && left == top,
                })
        });
        tiles.filter(|tile| !tile.is_empty())
    }

    /// The stretches of the result that a tile's entries fill, in order, as (start, length).
    pub fn stretches(&self, tile: &Tile) -> Vec<(usize, usize)> {
        let whole = self.whole();
        let mut stretches = Vec::<(usize, usize)>::new();
        for (row, i) in tile.rows.clone().enumerate() {
            let start = whole.row_start(i) + tile.cols.start + tile.first_col(row) - whole.first_col(i);
            let len = tile.cols.len() - tile.first_col(row);
            match stretches.last_mut() {
                Some((before, length)) if *before + *length == start => *length += len,
                _ => stretches.push((start, len)),
            }
        }
        stretches
    }
}
