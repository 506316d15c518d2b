//! Products in feature space, XᵀY, and their norms. X and Y are two layers, each samples × features.

use repsim_core::backend::CrossNorm;
use repsim_core::{Operand, Precision, Result};

use crate::buffer::Buffer;
use crate::nuclear::NuclearScratch;
use crate::panel::Panel;
use crate::product::{add_product, block_bytes};
use crate::real::{Real, dot};
use crate::simd::Keep;
use crate::{Cpu, parallel};

/// The products of this many samples are summed in `T`, and the sums of those chunks are added in f64.
const CHUNK: usize = 1024;

/// XᵀY, row by row.
pub fn product<T: Real>(cpu: &Cpu, x: Operand, y: Operand) -> Result<Vec<f64>> {
    let chunk_len = x.layer.samples().min(CHUNK);
    let rows = x.layer.features();
    let cols = y.layer.features();
    // XᵀX uses the left panel for both sides, so its right panel is only a placeholder of one row.
    let is_symmetric = x.key() == y.key();
    let right_rows = if is_symmetric { 1 } else { cols };
    let mut panels = Panels::<T> {
        left: Panel::new(rows, chunk_len)?,
        right: Panel::new(right_rows, chunk_len)?,
    };

    let mut matrix = vec![0.0; rows * cols];
    let threads = cpu.threads_within_budget(block_bytes::<T>());
    panels.multiply(cpu, x, y, &mut matrix, threads)?;
    Ok(matrix)
}

/// A norm of XᵀY for each pair (X, Y).
pub fn norms<T: Real>(cpu: &Cpu, pairs: &[(Operand, Operand)], norm: CrossNorm) -> Result<Vec<f64>> {
    let mut max_features = 0;
    let mut chunk_len = 0;
    for (x, y) in pairs {
        max_features = max_features.max(x.layer.features()).max(y.layer.features());
        chunk_len = chunk_len.max(x.layer.samples().min(CHUNK));
    }

    let concurrency = cpu.concurrency(
        pairs.len(),
        NormScratch::<T>::bytes(max_features, chunk_len, norm),
    );
    let threads = parallel::threads_per_task(concurrency);
    parallel::map_with_scratch(
        pairs.iter(),
        concurrency,
        || NormScratch::<T>::new(max_features, chunk_len),
        |scratch, &(x, y)| scratch.norm(cpu, x, y, norm, threads),
    )
}

/// What one thread needs for the norms of one pair after another.
struct NormScratch<T> {
    max_features: usize,
    panels: Panels<T>,
    product: Buffer<f64>,
    /// Allocated for the first nuclear norm.
    nuclear: Option<NuclearScratch>,
}

impl<T: Real> NormScratch<T> {
    fn bytes(max_features: usize, chunk_len: usize, norm: CrossNorm) -> usize {
        // The row reader's buffers and a block of products.
        const SMALL_BUFFERS: usize = 1 << 20;
        let panels = 2 * Panel::<T>::bytes(max_features, chunk_len);
        let product = max_features * max_features * size_of::<f64>();
        // An exact nuclear norm takes four more matrices of the product's size.
        let decomposition = match norm {
            CrossNorm::Nuclear(_) => 4 * product,
            CrossNorm::FrobeniusSquared => 0,
        };
        panels + product + decomposition + SMALL_BUFFERS
    }

    fn new(max_features: usize, chunk_len: usize) -> Result<Self> {
        let panels = Panels {
            left: Panel::new(max_features, chunk_len)?,
            right: Panel::new(max_features, chunk_len)?,
        };
        Ok(Self {
            max_features,
            panels,
            product: Buffer::new(max_features * max_features)?,
            nuclear: None,
        })
    }

    fn norm(&mut self, cpu: &Cpu, x: Operand, y: Operand, norm: CrossNorm, threads: usize) -> Result<f64> {
        let cols = y.layer.features();
        let product = &mut self.product[..x.layer.features() * cols];
        product.fill(0.0);
        self.panels.multiply(cpu, x, y, product, threads)?;

        let CrossNorm::Nuclear(exact_norm) = norm else {
            let frobenius_squared = dot(product, product);
            return Ok(frobenius_squared);
        };
        // `NuclearScratch` works from the eigenvalues of the product's Gram matrix.
        // Those eigenvalues give each singular value only to 1e-8 of the largest, which is too coarse for f64.
        if cpu.precision != Precision::F64 {
            // `nuclear` is taken out of `self`, and put back only if it finds the norm. Otherwise it is dropped, which
            // makes room for `exact_norm`.
            let mut nuclear = match self.nuclear.take() {
                Some(nuclear) => nuclear,
                None => NuclearScratch::new(cpu, self.max_features)?,
            };
            if let Some(from_eigenvalues) = nuclear.norm(cpu, product, cols, threads)? {
                self.nuclear = Some(nuclear);
                return Ok(from_eigenvalues);
            }
        }
        exact_norm(product, cols)
    }
}

/// One chunk of the samples of Xᵀ, and of Yᵀ.
struct Panels<T> {
    left: Panel<T>,
    right: Panel<T>,
}

impl<T: Real> Panels<T> {
    /// Writes XᵀY to `matrix`, which must start as zeros. Of XᵀX, it computes one triangle and mirrors it.
    fn multiply(
        &mut self,
        cpu: &Cpu,
        x: Operand,
        y: Operand,
        matrix: &mut [f64],
        threads: usize,
    ) -> Result<()> {
        let samples = x.layer.samples();
        let is_symmetric = x.key() == y.key();
        for start in (0..samples).step_by(CHUNK) {
            let chunk = start..samples.min(start + CHUNK);
            self.left.load_transposed(cpu, x, chunk.clone())?;
            if is_symmetric {
                add_product(cpu, &self.left, &self.left, Keep::LOWER_TRIANGLE, matrix, threads)?;
            } else {
                self.right.load_transposed(cpu, y, chunk)?;
                add_product(cpu, &self.left, &self.right, Keep::All, matrix, threads)?;
            }
        }

        if is_symmetric {
            mirror_lower_triangle(matrix, y.layer.features());
        }
        Ok(())
    }
}

fn mirror_lower_triangle(matrix: &mut [f64], size: usize) {
    for i in 0..size {
        for j in 0..i {
            matrix[j * size + i] = matrix[i * size + j];
        }
    }
}
