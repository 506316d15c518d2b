//! Kernels of squared distances, in place, with their sums by sample.

use repsim_core::backend::{Kernel, RadialFunction};
use repsim_core::{Result, Tile};

use crate::real::{Real, round_to_half, sum};
use crate::{Cpu, Stack, workers};

pub fn kernelise<T: Real>(
    cpu: &Cpu,
    kernels: &[Kernel],
    tile: &Tile,
    stack: &mut Stack,
    start: usize,
) -> Result<Vec<f64>> {
    let rows = kernels.iter().zip(stack.rows_mut::<T>());
    let margins = workers::each(rows, cpu.lanes(kernels.len(), 0), |(kernel, row)| {
        let others = Vec::from_iter(
            kernel.offsets[tile.cols.clone()]
                .iter()
                .map(|&offset| T::of(offset)),
        );
        let mut margins = vec![0.0; tile.rows.len() + tile.cols.len()];
        let (of_rows, of_cols) = margins.split_at_mut(tile.rows.len());
        cpu.isa.run(
            #[inline(always)]
            || {
                for (i, &own) in kernel.offsets[tile.rows.clone()].iter().enumerate() {
                    let values = &mut row[start + tile.row_start(i)..start + tile.row_start(i + 1)];
                    match kernel.radial {
                        RadialFunction::Root => values.iter_mut().for_each(|s| *s = s.root()),
                        RadialFunction::Gaussian(rate) => {
                            for s in values.iter_mut() {
                                *s = T::of(s.get() * rate).decay().1;
                            }
                        }
                    }
                    let own = T::of(own);
                    let gain = T::of(kernel.gain);
                    let first = tile.first_col(i);
                    for (value, &other) in values.iter_mut().zip(&others[first..]) {
                        *value = (*value - (own + other)) * gain;
                    }
                    if cpu.rounds_to_half() {
                        round_to_half(values);
                    }
                    of_rows[i] = sum(values);
                    for (margin, value) in of_cols[first..].iter_mut().zip(values) {
                        *margin += value.get();
                    }
                }
            },
        );
        Ok(margins)
    })?;
    Ok(margins.concat())
}
