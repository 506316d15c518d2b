//! Storage for a symmetric band matrix with eight entries on each side of its diagonal.

use super::block::{EDGE, Line};

/// Column after column, the entries from 8 above the diagonal to 15 below it. The extra ones below hold the bulges that
/// arise on the way to a tridiagonal matrix. Zeros follow the last column, so that a block may overhang the matrix.
pub struct Band {
    entries: Vec<f64>,
    size: usize,
}

impl Band {
    pub fn new(size: usize) -> Self {
        let padded_size = size + 2 * EDGE;
        Self {
            entries: vec![0.0; Self::index(padded_size, padded_size)],
            size,
        }
    }

    /// The number of rows, and of columns.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Each column has 3·`EDGE` entries, of which the first is in row `col` − `EDGE`. So this is
    /// `col`·3·`EDGE` + `row` − (`col` − `EDGE`), rearranged so that no step is negative.
    #[inline(always)]
    const fn index(row: usize, col: usize) -> usize {
        col * (3 * EDGE - 1) + row + EDGE
    }

    #[inline(always)]
    pub fn get(&self, row: usize, col: usize) -> f64 {
        self.entries[Self::index(row, col)]
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, col: usize, value: f64) {
        self.entries[Self::index(row, col)] = value;
    }

    /// Eight entries of a column, from `row` down.
    #[inline(always)]
    pub fn line(&mut self, row: usize, col: usize) -> &mut Line {
        let (lines, _) = self.entries[Self::index(row, col)..][..EDGE].as_chunks_mut();
        &mut lines[0]
    }

    /// Sets the band's entries in the eight columns from `first`, and their mirror images above the diagonal. `rows`
    /// holds those columns of the matrix, from row `first` down.
    pub fn copy_columns(&mut self, first: usize, rows: &[Line]) {
        for col in 0..EDGE {
            for row in col..rows.len().min(col + EDGE + 1) {
                self.set(first + row, first + col, rows[row][col]);
                self.set(first + col, first + row, rows[row][col]);
            }
        }
    }
}
