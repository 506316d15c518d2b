//! Turns a tile's squared distances into the entries of a kernel matrix, in place, and sums them by sample.

use repsim_core::backend::{Kernel, RadialFunction};
use repsim_core::{Result, Tile};

use crate::real::{Real, add_to, round_to_half, sum};
use crate::{Cpu, Stack, parallel};

/// Applies `kernels[k]` to the tile that lies in row k of the stack, from column `start`.
///
/// Returns each kernel's *margins* in turn: the sum of each of the tile's rows, and then of each of its columns.
pub fn kernelise<T: Real>(
    cpu: &Cpu,
    kernels: &[Kernel],
    tile: &Tile,
    stack: &mut Stack,
    start: usize,
) -> Result<Vec<f64>> {
    let margins = parallel::map(
        kernels.iter().zip(stack.rows_mut::<T>()),
        cpu.concurrency_without_scratch(kernels.len()),
        |(kernel, stack_row)| {
            Ok(cpu.isa.run(
                #[inline(always)]
                || kernelise_tile(cpu, kernel, tile, &mut stack_row[start..]),
            ))
        },
    )?;
    Ok(margins.concat())
}

/// Turns the squared distance s of each pair (i, j) into (radial(s) − (`offsets[i]` + `offsets[j]`))·`gain`. Returns
/// the tile's margins.
#[inline(always)]
fn kernelise_tile<T: Real>(cpu: &Cpu, kernel: &Kernel, tile: &Tile, entries: &mut [T]) -> Vec<f64> {
    let gain = T::from_f64(kernel.gain);
    let row_offsets = &kernel.offsets[tile.rows.clone()];
    let col_offsets: Vec<T> = kernel.offsets[tile.cols.clone()]
        .iter()
        .map(|&offset| T::from_f64(offset))
        .collect();

    let mut margins = vec![0.0; tile.rows.len() + tile.cols.len()];
    let (row_sums, col_sums) = margins.split_at_mut(tile.rows.len());
    for (i, &row_offset) in row_offsets.iter().enumerate() {
        let row_offset = T::from_f64(row_offset);
        let first_col = tile.first_col(i);
        let values = &mut entries[tile.row_start(i)..tile.row_start(i + 1)];

        apply_radial(kernel.radial, values);
        for (value, &col_offset) in values.iter_mut().zip(&col_offsets[first_col..]) {
            *value = (*value - (row_offset + col_offset)) * gain;
        }
        if cpu.rounds_to_half() {
            round_to_half(values);
        }

        row_sums[i] = sum(values);
        add_to(&mut col_sums[first_col..], values);
    }
    margins
}

#[inline(always)]
fn apply_radial<T: Real>(radial: RadialFunction, squared_distances: &mut [T]) {
    match radial {
        RadialFunction::Root => {
            for s in squared_distances {
                *s = s.sqrt();
            }
        }
        RadialFunction::Gaussian(rate) => {
            for s in squared_distances {
                *s = T::from_f64(s.to_f64() * rate).decay().one_minus_exp;
            }
        }
    }
}
