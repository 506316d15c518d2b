//! The solver's steps 1 (`to_band`) and 2 (`to_tridiagonal`) together:
//! A = QTQᵀ, where T is tridiagonal and has the eigenvalues of the symmetric matrix A.
//!
//! Q is orthogonal: it is the product of all the Householder reflections.
//!
//! One Householder reflection at a time would wait on memory. So step 1 applies eight in each pass over the triangle,
//! as products of 8 × 8 blocks, and leaves a band. Step 2 narrows the band within the cache.

use repsim_core::Result;

use super::band::Band;
use super::block::{Block, EDGE, Line};
use super::tridiagonal::Tridiagonal;
use super::{to_band, to_tridiagonal};
use crate::buffer::Buffer;
use crate::simd::Isa;

/// Buffers for reducing one matrix after another. They hold the last matrix's Q, as reflections.
pub struct Reduction {
    isa: Isa,
    /// The number of rows of the last matrix.
    size: usize,
    /// The blocks of A's lower triangle, which step 1 replaces by its reflections.
    triangle: Buffer<Block>,
    /// The reflections of step 2.
    band_reflections: Buffer<Line>,
}

impl Reduction {
    /// Buffers that do not keep the reflections of step 2. [`Self::back_transform`] must not be called on them.
    pub fn for_eigenvalues(isa: Isa, max_size: usize) -> Result<Self> {
        let band_reflection_count = 0;
        Self::new(isa, max_size, band_reflection_count)
    }

    /// Buffers that keep Q.
    pub fn for_eigenvectors(isa: Isa, max_size: usize) -> Result<Self> {
        Self::new(isa, max_size, to_tridiagonal::reflection_count(max_size))
    }

    fn new(isa: Isa, max_size: usize, band_reflection_count: usize) -> Result<Self> {
        Ok(Self {
            isa,
            size: 0,
            band_reflections: Buffer::new(band_reflection_count)?,
            triangle: Buffer::unspecified(to_band::triangle_len(max_size))?,
        })
    }

    /// The tridiagonal T of a row-major matrix A, of which only the lower triangle is read.
    pub fn reduce(&mut self, matrix: &[f64], size: usize) -> Result<Tridiagonal> {
        let triangle = &mut self.triangle[..to_band::triangle_len(size)];
        to_band::pack_triangle(matrix, size, triangle);

        let mut scratch = Buffer::<Block>::new(to_band::SCRATCH_COLUMNS * size.div_ceil(EDGE))?;
        let mut band = Band::new(size);
        // The const argument of `to_band::reduce` says whether to use fused multiply-adds.
        if self.isa.has_fused_multiply_add() {
            self.isa.run(
                #[inline(always)]
                || to_band::reduce::<true>(triangle, &mut scratch, &mut band),
            )?;
        } else {
            to_band::reduce::<false>(triangle, &mut scratch, &mut band)?;
        }

        self.size = size;
        Ok(self.isa.run(
            #[inline(always)]
            || to_tridiagonal::reduce(band, &mut self.band_reflections),
        ))
    }

    /// Multiplies by Q, which turns eigenvectors of T into those of A. Each group is a matrix of eight columns,
    /// stored as 8 × 8 blocks, with a vector in each column. It ends with at least eight rows of zeros.
    pub fn back_transform(&self, groups: &mut [&mut [Block]]) {
        if self.isa.has_fused_multiply_add() {
            self.isa.run(
                #[inline(always)]
                || self.back_transform_with::<true>(groups),
            );
        } else {
            self.back_transform_with::<false>(groups);
        }
    }

    #[inline(always)]
    fn back_transform_with<const FUSED: bool>(&self, groups: &mut [&mut [Block]]) {
        to_tridiagonal::back_transform::<FUSED>(&self.band_reflections, groups, self.size);
        let triangle = &self.triangle[..to_band::triangle_len(self.size)];
        to_band::back_transform::<FUSED>(triangle, groups, self.size);
    }
}
