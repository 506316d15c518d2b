//! Products of packed panels, added up in f64.

use repsim_core::Result;

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::{Keep, Product};
use crate::tile::{BLOCK_COLS, BLOCK_ROWS};
use crate::{Cpu, workers};

/// Adds left · rightᵀ to the row-major `matrix`. Entries that are not kept become unspecified.
pub fn add_product<T: Real>(
    cpu: &Cpu,
    left: &Panel<T>,
    right: &Panel<T>,
    keep: Keep,
    matrix: &mut [f64],
    threads: usize,
) -> Result<()> {
    let width = right.all().rows;
    let depth = right.all().depth;
    let bands = matrix
        .chunks_mut(BLOCK_ROWS * width)
        .zip((0..).step_by(BLOCK_ROWS));
    let block = || Buffer::<T>::new(BLOCK_ROWS * BLOCK_COLS);
    workers::each_with(bands, threads, block, |block, (band, top)| {
        let end = if let Keep::Lower(lead) = keep {
            width.min(top + BLOCK_ROWS + lead)
        } else {
            width
        };
        for col in (0..end).step_by(BLOCK_COLS) {
            let keep = match keep {
                Keep::Lower(lead) => (top + lead).checked_sub(col).map_or(Keep::All, Keep::Lower),
                _ => Keep::All,
            };
            let cols = col..end.min(col + BLOCK_COLS);
            let left = left.strips(top..top + band.len() / width);
            let right = right.strips(cols.clone());
            T::multiply(
                cpu.isa,
                Product {
                    left,
                    right,
                    terms: 0..depth,
                    keep,
                    out: block,
                    stride: BLOCK_COLS,
                },
            );
            for (sums, products) in band.chunks_exact_mut(width).zip(block.chunks_exact(BLOCK_COLS)) {
                sums[cols.clone()]
                    .iter_mut()
                    .zip(products)
                    .for_each(|(sum, product)| *sum += product.get());
            }
        }
        Ok(())
    })?;
    Ok(())
}
