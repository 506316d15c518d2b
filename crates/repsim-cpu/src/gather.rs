//! Copies a tile of a matrix whose samples have been shuffled, from the full triangle of that matrix.
//!
//! The *full triangle* is a stack with one row per layer, which holds the entries of all that layer's pairs of samples.

use std::ops::Range;

use repsim_core::backend::FullTriangle;
use repsim_core::{Result, Tile};

use crate::real::Real;
use crate::shuffled_offsets::ShuffledOffsets;
use crate::{Cpu, Stack, parallel};

/// A task finds the shuffled offsets once, and uses them for this many stack rows.
const ROWS_PER_TASK: usize = 2;

/// A row of the triangle's stack, and where its shuffled tile goes.
struct RowCopy<'a, T> {
    source_row: usize,
    out: &'a mut [T],
}

/// Fills the rows of `out` from `first_out_row` on: each of `source_rows` under the first permutation, then
/// each under the second, and so on.
pub fn gather<T: Real>(
    cpu: &Cpu,
    triangle: &FullTriangle<Stack>,
    source_rows: Range<usize>,
    permutations: &[&[usize]],
    tile: &Tile,
    out: &mut Stack,
    first_out_row: usize,
) -> Result<()> {
    let out_rows = out.rows_mut::<T>().skip(first_out_row);
    let mut copies: Vec<RowCopy<T>> = out_rows
        .zip(source_rows.clone().cycle())
        .map(|(out, source_row)| RowCopy { source_row, out })
        .collect();

    let by_permutation = permutations.iter().zip(copies.chunks_mut(source_rows.len()));
    let tasks = by_permutation.flat_map(|(permutation, copies)| {
        copies
            .chunks_mut(ROWS_PER_TASK)
            .map(move |copies| (permutation, copies))
    });
    let task_count = permutations.len() * source_rows.len().div_ceil(ROWS_PER_TASK);

    parallel::for_each(
        tasks,
        cpu.concurrency_without_scratch(task_count),
        |(permutation, copies)| {
            let shuffled = ShuffledOffsets::new(triangle.samples, triangle.edge, permutation, tile);
            cpu.isa.run(
                #[inline(always)]
                || copy_shuffled(triangle.stack, &shuffled, copies),
            );
            Ok(())
        },
    )
}

#[inline(always)]
fn copy_shuffled<T: Real>(stack: &Stack, shuffled: &ShuffledOffsets, copies: &mut [RowCopy<T>]) {
    let tile = shuffled.tile;
    let mut offsets = Vec::new();
    for i in 0..tile.rows.len() {
        offsets.clear();
        shuffled.append_row(i, &mut offsets);

        for copy in copies.iter_mut() {
            let source = stack.row::<T>(copy.source_row);
            for (out, &offset) in copy.out[tile.row_start(i)..].iter_mut().zip(&offsets) {
                *out = source[offset as usize];
            }
        }
    }
}
