//! A *band* is some consecutive rows of SSᵀ, for a stack S. It is computed by GEMMs over chunks of the stack's columns.

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::pair_index;

use crate::spans::{padded, triangle_strips};

/// The dot products of each of the stack's `left_rows` with each of its `right_rows`, as a matrix of left × right.
pub(crate) struct Band {
    pub left_rows: Range<usize>,
    pub right_rows: Range<usize>,
    /// In a triangle, `right_rows` is `0..left_rows.end`, and only the products on or below the diagonal are kept.
    pub is_triangle: bool,
}

/// Rectangles of one size in a band. One batched GEMM takes them all, chunk by chunk, so that the rectangles of a
/// chunk find its values in the GPU's cache.
pub(crate) struct GemmGroup {
    pub height: usize,
    pub width: usize,
    pub offsets: Vec<Offset>,
}

/// Where a rectangle starts, counted from the band's first left row and first right row.
#[derive(Clone, Copy)]
pub(crate) struct Offset {
    pub row: usize,
    pub col: usize,
}

impl Band {
    /// The values between the rows of a chunk's products.
    pub fn pitch(&self) -> usize {
        padded(self.right_rows.len())
    }

    /// The number of values, with padding, in the band's products over one chunk of the stack's columns.
    pub fn values_per_chunk(&self) -> usize {
        self.left_rows.len() * self.pitch()
    }

    /// How many products are kept.
    pub fn sum_count(&self) -> usize {
        if self.is_triangle {
            let pairs_in_first_rows = |rows| pair_index(0, rows);
            pairs_in_first_rows(self.left_rows.end) - pairs_in_first_rows(self.left_rows.start)
        } else {
            self.left_rows.len() * self.right_rows.len()
        }
    }

    /// The GEMMs that cover the products that are kept.
    pub fn gemm_groups(&self) -> Vec<GemmGroup> {
        let strips = Vec::from_iter(triangle_strips(self.left_rows.len()));
        if !self.is_triangle || strips.len() == 1 {
            return vec![self.first_columns(self.right_rows.len())];
        }

        // The band's first `rows_before` columns are needed whole. The others form a symmetric square, of which only
        // the rectangles on or below the diagonal are needed.
        let rows_before = self.left_rows.start;
        let mut by_size = BTreeMap::<(usize, usize), Vec<Offset>>::new();
        for (index, rows) in strips.iter().enumerate() {
            for cols in &strips[..=index] {
                let offset = Offset {
                    row: rows.start,
                    col: rows_before + cols.start,
                };
                by_size.entry((rows.len(), cols.len())).or_default().push(offset);
            }
        }

        let mut groups = Vec::new();
        if rows_before > 0 {
            groups.push(self.first_columns(rows_before));
        }
        for ((height, width), offsets) in by_size {
            groups.push(GemmGroup {
                height,
                width,
                offsets,
            });
        }
        groups
    }

    /// One rectangle that covers the band's first `width` columns, at the band's whole height.
    fn first_columns(&self, width: usize) -> GemmGroup {
        GemmGroup {
            height: self.left_rows.len(),
            width,
            offsets: vec![Offset { row: 0, col: 0 }],
        }
    }
}
