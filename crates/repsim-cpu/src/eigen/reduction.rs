//! Reduces a symmetric matrix to a tridiagonal one with the same eigenvalues, in two stages.
//!
//! One reflection at a time would wait on memory. So the first stage takes eight in each pass over the
//! triangle, as products of 8 × 8 blocks, and leaves a band. The second narrows the band within the cache.
//! Every reflection is I − uuᵀ, with u·u = 2 or u = 0.

use repsim_core::Result;

use super::band::Band;
use super::block::{Block, EDGE, Line, ZERO, add_inner, add_product, plus, product, reflection, transposed};
use super::tridiagonal::Tridiagonal;
use crate::buffer::Buffer;
use crate::simd::Isa;

/// Room for reducing matrices up to some size. It holds the Q of the last A = QTQᵀ.
pub struct Reduction {
    isa: Isa,
    size: usize,
    /// The first stage's reflections I − UTUᵀ: for each column of blocks, −T and then U.
    triangle: Buffer<Block>,
    /// The second stage's.
    short: Buffer<Line>,
}

fn blocks_of_triangle(size: usize) -> usize {
    (1..=size.div_ceil(EDGE)).sum()
}

impl Reduction {
    /// Without `vectors` it has no room for Q, and [`Self::apply`] must not be called.
    pub fn new(isa: Isa, largest: usize, vectors: bool) -> Result<Self> {
        let short = Buffer::new(if vectors { Band::reflections(largest) } else { 0 })?;
        Ok(Self {
            isa,
            size: 0,
            triangle: Buffer::new(blocks_of_triangle(largest))?,
            short,
        })
    }

    /// Reduces the lower triangle of a row-major matrix.
    pub fn reduce(&mut self, matrix: &[f64], size: usize) -> Result<Tridiagonal> {
        let count = size.div_ceil(EDGE);
        let triangle = &mut self.triangle[..blocks_of_triangle(size)];
        let places = (0..count).flat_map(|col| (col..count).map(move |row| (row * EDGE, col * EDGE)));
        for (block, (top, left)) in triangle.iter_mut().zip(places) {
            // No reflection mixes the zeros that pad the last blocks with the rest.
            *block = ZERO;
            for (i, line) in (top..size).zip(block) {
                if let Some(below) = matrix[i * size + left..].first_chunk().filter(|_| left < top) {
                    *line = *below;
                    continue;
                }
                for (j, entry) in (left..size).zip(line) {
                    *entry = matrix[i.max(j) * size + i.min(j)];
                }
            }
        }
        let mut scratch = Buffer::<Block>::new(4 * count)?;
        let mut band = Band::new(size);
        if self.isa.fuses() {
            self.isa.run(
                #[inline(always)]
                || to_band::<true>(triangle, &mut scratch, &mut band),
            );
        } else {
            to_band::<false>(triangle, &mut scratch, &mut band);
        }
        self.size = size;
        Ok(self.isa.run(
            #[inline(always)]
            || band.narrow(&mut self.short),
        ))
    }

    /// Multiplies groups of eight columns by Q. Each group ends with at least eight rows of zeros.
    pub fn apply(&self, groups: &mut [&mut [Block]]) {
        if self.isa.fuses() {
            self.isa.run(
                #[inline(always)]
                || self.apply_with::<true>(groups),
            );
        } else {
            self.apply_with::<false>(groups);
        }
    }

    #[inline(always)]
    fn apply_with<const FUSED: bool>(&self, groups: &mut [&mut [Block]]) {
        Band::undo::<FUSED>(&self.short, groups, self.size);
        let count = self.size.div_ceil(EDGE);
        let mut triangle = &self.triangle[..blocks_of_triangle(self.size)];
        for step in (0..count).rev() {
            let (earlier, column) = triangle.split_at(triangle.len() - (count - step));
            for group in groups.iter_mut() {
                let u = &column[1..];
                let rows = &mut group[step + 1..];
                let mut inner = ZERO;
                for (u, block) in u.iter().zip(rows.iter()) {
                    add_inner::<FUSED>(&mut inner, u, block);
                }
                let change = product::<FUSED>(&column[0], &inner);
                for (u, block) in u.iter().zip(rows) {
                    add_product::<FUSED>(block, u, &change);
                }
            }
            triangle = earlier;
        }
    }
}

/// Turns the first block of `panel` into the R of its QR decomposition, and puts the reflections in U's columns.
#[inline(always)]
fn factorise<const FUSED: bool>(panel: &mut [Line], u: &mut [Line]) {
    u.fill([0.0; EDGE]);
    for col in 0..EDGE {
        let mut dots = [0.0; EDGE];
        for line in &panel[col..] {
            dots = plus::<FUSED>(dots, line[col], line);
        }
        let (length, scale) = reflection(panel[col][col], dots[col]);
        let mut change = plus::<FUSED>(dots, length, &panel[col]).map(|dot| -scale * dot);
        change[..col].fill(0.0);
        panel[col][col] += length;
        for (line, u) in panel[col..].iter_mut().zip(&mut u[col..]) {
            u[col] = scale * line[col];
            *line = plus::<FUSED>(*line, u[col], &change);
        }
        panel[col][col] = -length;
    }
}

/// The T for which the reflections' product is I − UTUᵀ, from UᵀU.
fn compact(gram: &Block) -> Block {
    let mut t = ZERO;
    for i in (0..EDGE).rev() {
        t[i][i] = 1.0;
        for k in i + 1..EDGE {
            t[i] = plus::<false>(t[i], -gram[i][k], &t[k]);
        }
    }
    t
}

/// The first stage, on the blocks of the lower triangle, column after column. It leaves its reflections there.
///
/// Eight reflections change A by −VWᵀ − WVᵀ. That change waits for the pass that takes the next eight's AU.
#[inline(always)]
fn to_band<const FUSED: bool>(mut triangle: &mut [Block], scratch: &mut [Block], band: &mut Band) {
    let count = scratch.len() / 4;
    let (earlier, later) = scratch.split_at_mut(2 * count);
    let (mut v, mut w) = earlier.split_at_mut(count);
    let (mut u, mut au) = later.split_at_mut(count);
    for step in 0..count {
        let (column, rest) = triangle.split_at_mut(count - step);
        let v_col = transposed(&v[step], -1.0);
        let w_col = transposed(&w[step], -1.0);
        for (row, block) in (step..).zip(column.iter_mut()) {
            add_product::<FUSED>(block, &v[row], &w_col);
            add_product::<FUSED>(block, &w[row], &v_col);
        }
        let next = step + 1;
        if next < count {
            factorise::<FUSED>(column[1..].as_flattened_mut(), u[next..].as_flattened_mut());
        }
        band.take(step * EDGE, column.as_flattened());

        au.fill(ZERO);
        let mut blocks = rest.iter_mut();
        for col in next..count {
            let v_col = transposed(&v[col], -1.0);
            let w_col = transposed(&w[col], -1.0);
            for (row, block) in (col..count).zip(&mut blocks) {
                add_product::<FUSED>(block, &v[row], &w_col);
                add_product::<FUSED>(block, &w[row], &v_col);
                add_product::<FUSED>(&mut au[row], block, &u[col]);
                if row > col {
                    add_inner::<FUSED>(&mut au[col], block, &u[row]);
                }
            }
        }

        // The next W is Y − ½UTᵀUᵀY, for Y = AUT.
        let mut gram = ZERO;
        let mut inner = ZERO;
        for u in &u[next..] {
            add_inner::<FUSED>(&mut gram, u, u);
        }
        let t = compact(&gram);
        for row in next..count {
            au[row] = product::<FUSED>(&au[row], &t);
            add_inner::<FUSED>(&mut inner, &u[row], &au[row]);
        }
        let correction = product::<FUSED>(&transposed(&t, -0.5), &inner);
        for row in next..count {
            add_product::<FUSED>(&mut au[row], &u[row], &correction);
        }
        column[0] = t.map(|line| line.map(|entry| -entry));
        column[1..].copy_from_slice(&u[next..]);
        (v, w, u, au, triangle) = (u, au, v, w, rest);
    }
}
