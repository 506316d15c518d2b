//! Products in feature space, XᵀY.

use repsim_core::backend::CrossNorm;
use repsim_core::{Operand, Precision, Result};

use crate::buffer::Buffer;
use crate::nuclear::Nuclear;
use crate::panel::Panel;
use crate::product::add_product;
use crate::real::{Real, dot};
use crate::simd::Keep;
use crate::tile::{BLOCK_COLS, BLOCK_ROWS};
use crate::{Cpu, workers};

/// Samples summed in the wide type before they are added in f64.
const CHUNK: usize = 1024;

pub fn norms<T: Real>(cpu: &Cpu, pairs: &[(Operand, Operand)], norm: CrossNorm) -> Result<Vec<f64>> {
    let widest = pairs
        .iter()
        .map(|(x, y)| x.layer.features().max(y.layer.features()))
        .max()
        .unwrap_or(0);
    let chunk = pairs
        .iter()
        .map(|(x, _)| x.layer.samples().min(CHUNK))
        .max()
        .unwrap_or(0);
    // An exact nuclear norm takes four more matrices of the product's size.
    let matrices = if matches!(norm, CrossNorm::Nuclear(_)) {
        5
    } else {
        1
    };
    let lanes = cpu.lanes(
        pairs.len(),
        2 * Panel::<T>::bytes(widest, chunk) + matrices * 8 * widest * widest + (1 << 20),
    );

    let scratch = || {
        Ok((
            Panel::<T>::new(widest, chunk)?,
            Panel::<T>::new(widest, chunk)?,
            Buffer::<f64>::new(widest * widest)?,
            None::<Nuclear>,
        ))
    };
    workers::each_with(
        pairs.iter(),
        lanes,
        scratch,
        |(left, right, matrix, nuclear), &(x, y)| {
            let width = y.layer.features();
            let matrix = &mut matrix[..x.layer.features() * width];
            matrix.fill(0.0);
            multiply(cpu, (x, left), (y, right), matrix, workers::share(lanes))?;
            let CrossNorm::Nuclear(exact) = norm else {
                return Ok(dot(matrix, matrix));
            };
            if cpu.precision != Precision::F64 {
                // Its room is kept for the next pair, unless the exact norm needs the memory.
                let mut room = nuclear.take().map_or_else(|| Nuclear::new(widest), Ok)?;
                if let Some(found) = room.norm(cpu, matrix, width, workers::share(lanes))? {
                    *nuclear = Some(room);
                    return Ok(found);
                }
            }
            exact(matrix, width)
        },
    )
}

pub fn product<T: Real>(cpu: &Cpu, x: Operand, y: Operand) -> Result<Vec<f64>> {
    let chunk = x.layer.samples().min(CHUNK);
    let rows = x.layer.features();
    let cols = y.layer.features();
    let mut left = Panel::<T>::new(rows, chunk)?;
    let mut right = Panel::<T>::new(if x.key() == y.key() { 1 } else { cols }, chunk)?;
    let mut matrix = vec![0.0; rows * cols];
    let threads = cpu.lanes(usize::MAX, Panel::<T>::bytes(BLOCK_ROWS, BLOCK_COLS));
    multiply(cpu, (x, &mut left), (y, &mut right), &mut matrix, threads).map(|()| matrix)
}

/// Leaves XᵀY in a `matrix` of zeros. Of XᵀX, it computes one triangle.
fn multiply<T: Real>(
    cpu: &Cpu,
    (x, left): (Operand, &mut Panel<T>),
    (y, right): (Operand, &mut Panel<T>),
    matrix: &mut [f64],
    threads: usize,
) -> Result<()> {
    let samples = x.layer.samples();
    let width = y.layer.features();
    let same = x.key() == y.key();
    for start in (0..samples).step_by(CHUNK) {
        let rows = start..samples.min(start + CHUNK);
        left.load_transposed(cpu, x, rows.clone())?;
        if same {
            add_product(cpu, left, left, Keep::Lower(0), matrix, threads)?;
        } else {
            right.load_transposed(cpu, y, rows)?;
            add_product(cpu, left, right, Keep::All, matrix, threads)?;
        }
    }
    for (i, j) in (0..if same { width } else { 0 }).flat_map(|i| (0..i).map(move |j| (i, j))) {
        matrix[j * width + i] = matrix[i * width + j];
    }
    Ok(())
}
