//! A matrix's nuclear norm from the eigenvalues of MMᵀ in f64, which is accurate to 1e-8 of the largest
//! singular value for each of them.

use repsim_core::Result;

use crate::Cpu;
use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::product::add_product;
use crate::simd::{Keep, STRIP};

/// The share of a norm that may hide in singular values too small to resolve.
const LOSS: f64 = 4e-6;

/// Room that one matrix after another can use.
pub struct Nuclear {
    panel: Panel<f64>,
    square: Buffer<f64>,
}

impl Nuclear {
    /// For matrices with no side longer than `widest`.
    pub fn new(widest: usize) -> Result<Self> {
        Ok(Self {
            panel: Panel::new(widest, widest)?,
            square: Buffer::new(widest * widest)?,
        })
    }

    /// Of a row-major matrix. `None` if the eigenvalues do not converge, or too many are too small to resolve.
    pub fn norm(&mut self, cpu: &Cpu, matrix: &[f64], cols: usize, threads: usize) -> Result<Option<f64>> {
        let rows = matrix.len() / cols;
        let size = rows.min(cols);
        let depth = rows.max(cols);
        if rows < cols {
            self.panel
                .pack(cpu, size, depth, |row| &matrix[row * cols..][..cols]);
        } else {
            for (strip, packed) in self
                .panel
                .reshape(size, depth)
                .chunks_exact_mut(STRIP * depth)
                .enumerate()
            {
                let columns = strip * STRIP..cols.min((strip + 1) * STRIP);
                for (out, row) in packed.chunks_exact_mut(STRIP).zip(matrix.chunks_exact(cols)) {
                    out[..columns.len()].copy_from_slice(&row[columns.clone()]);
                }
            }
        }
        let square = &mut self.square[..size * size];
        square.fill(0.0);
        add_product(cpu, &self.panel, &self.panel, Keep::Lower(0), square, threads)?;
        let Ok(rising) = repsim_linalg::eigenvalues(square, size) else {
            return Ok(None);
        };

        // Eigenvalues that should be 0 scatter around it, and the roots of the positive ones would add up.
        let floor = f64::EPSILON * rising[size - 1].max(0.0);
        let (lost, kept) = rising.split_at(rising.partition_point(|&value| value <= floor));
        let norm = kept.iter().fold(0.0, |sum, value| sum + value.sqrt());
        let is_resolved = lost.len() as f64 * floor.sqrt() <= LOSS * norm;
        Ok(is_resolved.then_some(norm))
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::Precision;

    use super::*;

    #[test]
    fn it_matches_a_singular_value_decomposition() {
        let scramble = |i: usize, j: usize| ((i * i * 31 + j * j * 17 + i * j * 7 + 3) % 101) as f64 - 50.0;
        let kinds: [&dyn Fn(usize, usize) -> f64; 5] = [
            &scramble,
            &|i, j| scramble(i, j) * 0.8f64.powi((i + j) as i32),
            &|i, j| scramble(i, 0) * scramble(1, j) * 1e14,
            &|i, j| f64::from(i == j && i % 3 != 1),
            &|_, _| 0.0,
        ];
        let cpu = Cpu::new(Precision::F32, 0);
        let mut nuclear = Nuclear::new(210).unwrap();
        for (kind, entry) in kinds.iter().enumerate() {
            for (rows, cols) in [(1, 1), (1, 9), (2, 2), (13, 5), (37, 70), (210, 203)] {
                let matrix: Vec<f64> = (0..rows * cols).map(|at| entry(at / cols, at % cols)).collect();
                let found = nuclear.norm(&cpu, &matrix, cols, 2).unwrap().unwrap();
                let expected = repsim_linalg::nuclear_norm(&matrix, cols).unwrap();
                assert!(
                    (found - expected).abs() <= 5e-7 * expected,
                    "kind {kind}, {rows}×{cols}: {found} for {expected}"
                );
            }
        }
    }
}
