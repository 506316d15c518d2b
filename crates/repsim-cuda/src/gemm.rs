//! Batched products of row-major matrices, through cuBLAS.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublas::sys::{self, cublasComputeType_t, cublasOperation_t, cudaDataType};
use repsim_core::{Dtype, Error, Result};

use crate::Cuda;
use crate::error::{During, lock};
use crate::launch::Address;

/// How a factor is stored, given the values between the starts of its stored rows.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout {
    Plain(usize),
    Transposed(usize),
}

/// C = A·B, where C is `rows` × `cols` and wide.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gemm {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    /// The type of A and B: narrow or wide.
    pub dtype: Dtype,
    pub a: Layout,
    pub b: Layout,
    /// The values between the starts of C's rows.
    pub pitch: usize,
}

impl Gemm {
    /// The product of two matrices whose rows are split runs of `depth` values, `pitch` such values apart: A·Bᵀ. The kernels'
    /// `store_split` explains the layout. B's address must be [moved](Self::second_run).
    pub fn split(rows: usize, cols: usize, depth: usize, pitch: usize, out_pitch: usize) -> Self {
        let a = Layout::Plain(4 * pitch);
        let b = Layout::Transposed(4 * pitch);
        Self {
            rows,
            cols,
            depth: 3 * depth,
            dtype: Dtype::F16,
            a,
            b,
            pitch: out_pitch,
        }
    }

    /// Where a split B starts, if it is made of runs of `len` values.
    pub fn second_run(address: Address, len: usize) -> Address {
        address + 2 * len as u64
    }
}

/// Where A, B and C lie for each product of a batch.
#[derive(Clone, Copy)]
pub(crate) enum Batch<'a> {
    /// A count, and for each of the three its first address and the values from one matrix to the next.
    Strided(usize, [(Address, usize); 3]),
    /// Addresses, which must be multiples of 16: cuBLAS cannot check them.
    Listed(&'a [[Address; 3]]),
}

impl Batch<'_> {
    pub fn one(addresses: [Address; 3]) -> Self {
        Self::Strided(1, addresses.map(|address| (address, 0)))
    }
}

impl Cuda {
    /// The bytes of one value of an operand.
    pub(crate) fn operand_bytes(&self, split: bool) -> usize {
        if split { 8 } else { self.narrow().bytes() }
    }

    /// A·Bᵀ for operands that are `split` or narrow, and whose rows are `pitch` values apart.
    pub(crate) fn by_rows(
        &self,
        split: bool,
        [rows, cols, depth]: [usize; 3],
        pitch: usize,
        out_pitch: usize,
    ) -> Gemm {
        if split {
            return Gemm::split(rows, cols, depth, pitch, out_pitch);
        }
        let a = Layout::Plain(pitch);
        let b = Layout::Transposed(pitch);
        Gemm {
            rows,
            cols,
            depth,
            dtype: self.narrow(),
            a,
            b,
            pitch: out_pitch,
        }
    }

    /// # Safety
    /// Every matrix of `batch` must lie in live device memory, and no C may overlap another matrix.
    pub(crate) unsafe fn gemm(&self, gemm: Gemm, batch: Batch) -> Result<()> {
        let int = |value: usize| {
            i32::try_from(value).map_err(|_| Error::device(format!("{gemm:?} is too large for cuBLAS")))
        };
        let factor = |layout| match layout {
            Layout::Plain(pitch) => Ok((cublasOperation_t::CUBLAS_OP_N, int(pitch)?)),
            Layout::Transposed(pitch) => Ok::<_, Error>((cublasOperation_t::CUBLAS_OP_T, int(pitch)?)),
        };
        // cuBLAS is column-major, so it is asked for Cᵀ = Bᵀ·Aᵀ.
        let m = int(gemm.cols)?;
        let n = int(gemm.rows)?;
        let k = int(gemm.depth)?;
        let ldc = int(gemm.pitch)?;
        let (op_a, lda) = factor(gemm.a)?;
        let (op_b, ldb) = factor(gemm.b)?;
        let input = match gemm.dtype {
            Dtype::F16 => cudaDataType::CUDA_R_16F,
            Dtype::Bf16 => cudaDataType::CUDA_R_16BF,
            Dtype::F32 => cudaDataType::CUDA_R_32F,
            Dtype::F64 => cudaDataType::CUDA_R_64F,
        };
        let (output, compute, [one, zero]): (_, _, [*const c_void; 2]) = if gemm.dtype == Dtype::F64 {
            (
                input,
                cublasComputeType_t::CUBLAS_COMPUTE_64F,
                [&1f64, &0f64].map(|x| ptr::from_ref(x).cast()),
            )
        } else {
            let scalars = [&1f32, &0f32].map(|x| ptr::from_ref(x).cast());
            (
                cudaDataType::CUDA_R_32F,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                scalars,
            )
        };
        let algorithm = sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        let status = match batch {
            // SAFETY: the caller vouches for the matrices.
            Batch::Listed(&[only]) => return unsafe { self.gemm(gemm, Batch::one(only)) },
            Batch::Listed(list) => {
                // cuBLAS may refuse a list that is aligned only as a pointer is.
                let stride = list.len().next_multiple_of(32);
                let column = |k: usize| {
                    (0..stride)
                        .map(|at| list.get(at).map_or(0, |job| job[k]))
                        .collect()
                };
                let columns: [Vec<u64>; 3] = [0, 1, 2].map(column);
                let table = self.send(&columns.each_ref().map(Vec::as_slice))?;
                let [a, b, c] = [0, 1, 2].map(|k| table.at(8 * k * stride));
                let count = int(list.len())?;
                let blas = lock(&self.resources.blas);
                // SAFETY: the table holds three lists of `count` addresses, for which the caller vouches.
                unsafe {
                    (blas.library.functions.cublasGemmBatchedEx)(
                        blas.handle,
                        op_b,
                        op_a,
                        m,
                        n,
                        k,
                        one,
                        b as _,
                        input,
                        ldb,
                        a as _,
                        input,
                        lda,
                        zero,
                        c as _,
                        output,
                        ldc,
                        count,
                        compute,
                        algorithm,
                    )
                }
            }
            Batch::Strided(count, matrices) => {
                let [(a, step_a), (b, step_b), (c, step_c)] = matrices.map(|(at, step)| (at, step as i64));
                self.enter()?;
                let blas = lock(&self.resources.blas);
                let count = int(count)?;
                // SAFETY: the caller vouches for the matrices, and the scalars have the compute type.
                unsafe {
                    (blas.library.functions.cublasGemmStridedBatchedEx)(
                        blas.handle,
                        op_b,
                        op_a,
                        m,
                        n,
                        k,
                        one,
                        b as _,
                        input,
                        ldb,
                        step_b,
                        a as _,
                        input,
                        lda,
                        step_a,
                        zero,
                        c as _,
                        output,
                        ldc,
                        step_c,
                        count,
                        compute,
                        algorithm,
                    )
                }
            }
        };
        status.during(format_args!("compute {gemm:?}"))
    }
}
