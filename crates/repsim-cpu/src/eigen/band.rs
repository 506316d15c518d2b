//! The second stage of the reduction: from a band eight entries wide on each side to a tridiagonal matrix.

use super::block::{Block, EDGE, Line, dot, plus, reflection};
use super::tridiagonal::Tridiagonal;

/// Column after column, the entries from 8 above the diagonal to 15 below it, with room past the last column.
pub struct Band {
    entries: Vec<f64>,
    size: usize,
}

impl Band {
    pub fn new(size: usize) -> Self {
        Self {
            entries: vec![0.0; Self::at(size + 2 * EDGE, size + 2 * EDGE)],
            size,
        }
    }

    const fn at(row: usize, col: usize) -> usize {
        col * (3 * EDGE - 1) + row + EDGE
    }

    /// Copies the band's part of the eight columns from `first`, whose rows start at the diagonal.
    pub fn take(&mut self, first: usize, rows: &[Line]) {
        for col in 0..EDGE {
            for row in col..rows.len().min(col + EDGE + 1) {
                self.entries[Self::at(first + row, first + col)] = rows[row][col];
                self.entries[Self::at(first + col, first + row)] = rows[row][col];
            }
        }
    }

    #[inline(always)]
    fn line(&mut self, row: usize, col: usize) -> &mut Line {
        &mut self.entries[Self::at(row, col)..][..EDGE].as_chunks_mut().0[0]
    }

    /// Reflects eight entries of a column onto the first, and returns u.
    #[inline(always)]
    fn clear(&mut self, row: usize, col: usize) -> Line {
        let mut x = std::mem::take(self.line(row, col));
        let (length, scale) = reflection(x[0], dot(&x, &x));
        (self.line(row, col)[0], x[0]) = (-length, x[0] + length);
        plus::<false>([0.0; EDGE], scale, &x)
    }

    /// Σ u(k)·column k, of the block at this corner.
    #[inline(always)]
    fn times(&mut self, row: usize, col: usize, u: &Line) -> Line {
        let mut sum = [0.0; EDGE];
        for k in 0..EDGE {
            sum = plus::<false>(sum, u[k], self.line(row, col + k));
        }
        sum
    }

    /// Clearing a column makes a bulge below the band, whose first column is cleared in turn, and so on to
    /// the end. The later columns' sweeps clear the rest of each bulge.
    ///
    /// As far as it has room, `reflections` gets every sweep's first one, then every sweep's second, and so on.
    #[inline(always)]
    pub fn narrow(mut self, reflections: &mut [Line]) -> Tridiagonal {
        let size = self.size;
        for col in 0..size {
            let mut u = self.clear(col + 1, col);
            let mut place = col;
            for first in (col + 1..size).step_by(EDGE) {
                if let Some(kept) = reflections.get_mut(place) {
                    *kept = u;
                }
                place += size - (first - col);
                let below = first + EDGE;
                let au = self.times(first, first, &u);
                let bu = self.times(below, first, &u);
                let w = plus::<false>(au, -0.5 * dot(&u, &au), &u);
                for k in 0..EDGE {
                    let line = self.line(first, first + k);
                    *line = plus::<false>(plus::<false>(*line, -w[k], &u), -u[k], &w);
                    let line = self.line(below, first + k);
                    *line = plus::<false>(*line, -u[k], &bu);
                }
                u = self.clear(below, first);
                for k in 1..EDGE {
                    let line = self.line(below, first + k);
                    *line = plus::<false>(*line, -dot(&u, line), &u);
                    // The next sweep's block on the diagonal starts one further, and so holds this row.
                    self.entries[Self::at(first + k, below)] = line[0];
                }
            }
        }
        let entries = |j: usize| (self.entries[Self::at(j, j)], self.entries[Self::at(j + 1, j)]);
        let (diagonal, beside) = (0..size).map(entries).unzip();
        Tridiagonal { diagonal, beside }
    }

    /// How many reflections [`Self::narrow`] takes.
    pub fn reflections(size: usize) -> usize {
        (1..size).step_by(EDGE).map(|first| size - first).sum()
    }

    /// Multiplies each group of eight columns by the reflections' product.
    ///
    /// Reflections that share no row commute. In this order each has all but one of its rows in cache.
    #[inline(always)]
    pub fn undo<const FUSED: bool>(mut reflections: &[Line], groups: &mut [&mut [Block]], size: usize) {
        for top in (1..size).step_by(EDGE) {
            let (own, later) = reflections.split_at(size - top);
            for (first, &u) in (top..size).zip(own).rev() {
                for group in groups.iter_mut() {
                    let rows = &mut group.as_flattened_mut()[first..][..EDGE];
                    let mut sums = [[0.0; EDGE]; 2];
                    for k in 0..EDGE {
                        sums[k % 2] = plus::<FUSED>(sums[k % 2], -u[k], &rows[k]);
                    }
                    let sum = plus::<false>(sums[0], 1.0, &sums[1]);
                    for k in 0..EDGE {
                        rows[k] = plus::<FUSED>(rows[k], u[k], &sum);
                    }
                }
            }
            reflections = later;
        }
    }
}
