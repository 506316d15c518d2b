//! M = XᵀY, and its norms for batches of pairs with the same shape.

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::backend::CrossNorm;
use repsim_core::{Dtype, Operand, Result};

use crate::Cuda;
use crate::backend::{padded, require, spans};
use crate::cache::Encoding;
use crate::gemm::{Batch, Gemm, Layout};
use crate::launch::{Address, Grid, MAX_BATCH};
use crate::memory::Buffer;

/// Row-major matrices of f64, end to end.
pub(crate) struct Matrices {
    pub buffer: Buffer,
    pub count: usize,
    pub rows: usize,
    pub cols: usize,
}

impl Cuda {
    pub(crate) fn cross_norms(&self, pairs: &[(Operand, Operand)], norm: CrossNorm) -> Result<Vec<f64>> {
        let mut by_shape = BTreeMap::<_, Vec<_>>::new();
        for (index, &(x, y)) in pairs.iter().enumerate() {
            require(
                x.layer.samples() == y.layer.samples(),
                "operands with the same samples",
            )?;
            // Neither norm minds a transpose or zero padding, and the iteration is cheaper with fewer rows.
            let (x, y) = if x.layer.features() <= y.layer.features() {
                (x, y)
            } else {
                (y, x)
            };
            let shape = (
                x.layer.samples(),
                padded(x.layer.features()),
                padded(y.layer.features()),
            );
            by_shape.entry(shape).or_default().push((index, [x, y]));
        }
        let mut norms = vec![0.0; pairs.len()];
        for ((samples, rows, cols), pairs) in by_shape {
            let sample_bytes = (rows + cols) * self.narrow().bytes();
            let depth = self.sample_chunk().min(samples).min(self.batch_of(sample_bytes));
            let row_bytes = cols * (8 + self.wide().bytes());
            // A Frobenius norm adds up over bands of M's rows, so M need not fit whole.
            let band = match norm {
                CrossNorm::FrobeniusSquared => padded(self.batch_of(row_bytes)).min(rows),
                CrossNorm::Nuclear(_) => rows,
            };
            for batch in pairs.chunks(
                self.batch_of(band * row_bytes + depth * sample_bytes)
                    .min(MAX_BATCH),
            ) {
                for band in spans(0..rows, band) {
                    let m = self.cross_products(batch, samples, depth, band, [rows, cols])?;
                    let whole = (m.buffer.address, Dtype::F64);
                    // SAFETY: the buffer holds that many matrices of f64.
                    let squares = unsafe { self.dots(whole, whole, m.count, m.rows * m.cols) }?;
                    let values = match norm {
                        CrossNorm::FrobeniusSquared => self.receive(&squares, m.count)?,
                        CrossNorm::Nuclear(exact) => self.nuclear_norms(&m, &squares, exact)?,
                    };
                    batch
                        .iter()
                        .zip(values)
                        .for_each(|((index, _), value)| norms[*index] += value);
                }
            }
        }
        Ok(norms)
    }

    pub(crate) fn cross_product(&self, pair @ [x, y]: [Operand; 2]) -> Result<Vec<f64>> {
        require(
            x.layer.samples() == y.layer.samples(),
            "operands with the same samples",
        )?;
        let samples = x.layer.samples();
        let height = x.layer.features();
        let width = y.layer.features();
        let rows = padded(height);
        let cols = padded(width);
        let depth = self
            .sample_chunk()
            .min(samples)
            .min(self.batch_of((rows + cols) * self.narrow().bytes()));
        let mut values = Vec::with_capacity(height * width);
        for band in spans(0..rows, padded(self.batch_of(cols * (8 + self.wide().bytes())))) {
            let m = self.cross_products(&[(0, pair)], samples, depth, band, [rows, cols])?;
            values.extend(
                self.receive(&m.buffer, m.rows * cols)?
                    .chunks_exact(cols)
                    .flat_map(|row| &row[..width]),
            );
        }
        values.truncate(height * width);
        Ok(values)
    }

    /// The rows `band` of each pair's M, added up over chunks of `depth` samples.
    fn cross_products(
        &self,
        pairs: &[(usize, [Operand; 2])],
        samples: usize,
        depth: usize,
        band: Range<usize>,
        [left_pitch, cols]: [usize; 2],
    ) -> Result<Matrices> {
        let count = pairs.len();
        let rows = band.len();
        let len = count * rows * cols;
        let product_bytes = rows * cols * self.wide().bytes();
        let products = self.allocate(count * product_bytes)?;
        let sums = self.allocate(8 * len)?;
        for chunk in spans(0..samples, depth) {
            let depth = padded(chunk.len());
            let wanted = pairs
                .iter()
                .map(|(_, pair)| pair.map(|operand| (operand, chunk.clone(), depth)));
            let panels = self
                .panels(&Vec::from_iter(wanted), &[Encoding::Plain])?
                .remove(0);
            let list: Vec<_> = (panels.iter().enumerate())
                .map(|(k, [x, y])| [x.values(band.start), y.values(0), products.at(k * product_bytes)])
                .collect();
            let a = Layout::Transposed(left_pitch);
            let b = Layout::Plain(cols);
            let gemm = Gemm {
                rows,
                cols,
                depth,
                dtype: self.narrow(),
                a,
                b,
                pitch: cols,
            };
            // SAFETY: the panels are `depth` high with those pitches, and both buffers hold `len` values.
            unsafe {
                self.gemm(gemm, Batch::Listed(&list))?;
                self.kernels.add_chunk(
                    Grid::threads(len),
                    products.address,
                    len,
                    chunk.start == 0,
                    sums.address,
                )?;
            }
        }
        Ok(Matrices {
            buffer: sums,
            count,
            rows,
            cols,
        })
    }

    /// The dot products, in f64, of `count` pairs of arrays.
    ///
    /// # Safety
    /// `a` and `b` must each hold `count` × `len` values of their type.
    pub(crate) unsafe fn dots(
        &self,
        a: (Address, Dtype),
        b: (Address, Dtype),
        count: usize,
        len: usize,
    ) -> Result<Buffer> {
        let parts = len.div_ceil(4096).min(1024);
        let partial = self.allocate(8 * parts * count)?;
        // SAFETY: the caller vouches for the arrays, and the partial sums were sized just above.
        unsafe {
            self.kernels.dot(
                Grid::warps(parts).by(count, 1),
                a.0,
                a.1,
                b.0,
                b.1,
                len,
                parts,
                partial.address,
            )?;
            self.add_parts(&partial, parts, count)
        }
    }
}
