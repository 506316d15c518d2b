//! Nuclear norms from products alone: ‖M‖_* = ⟨Q, M⟩ for the polar factor Q of M.
//!
//! For a matrix M = UΣVᵀ, Q = UVᵀ. ‖M‖_* is the sum of M's singular values, ‖M‖_F its Frobenius norm, and ⟨Q, M⟩ the
//! sum of the entrywise products.
//!
//! Q starts as a multiple of M, and each step applies one of the [quintics](crate::quintics) to its singular values.
//! The steps run in the *wide* type: f32, or f64 at f64. On a GPU with fast tensor cores, all f32 steps but the last
//! run on those cores, with each value *split* into several f16. Plain f16 would lose every singular value below a
//! thousandth of the largest.

use repsim_core::backend::ExactNuclear;
use repsim_core::{Dtype, Result};

use crate::Cuda;
use crate::dots::{DeviceArray, Matrices};
use crate::gemm::{
    Batch, Gemm, HALVES_PER_SPLIT_VALUE, Layout, SPLIT_VALUE_BYTES, Shape, Strided, StridedBatch,
};
use crate::launch::{Address, Grid};
use crate::memory::Buffer;
use crate::quintics::{Limits, Quintic, schedule};
use crate::transfer::decode_f64;

/// Matrices are multiplied by this before they are split. No entry of Q, QQᵀ or a quintic's factor reaches 16, so they
/// stay within f16.
const SPLIT_GAIN: f64 = 2048.0;
/// The gain that a product of two split matrices carries.
const PRODUCT_GAIN: f64 = SPLIT_GAIN * SPLIT_GAIN;

/// For each matrix M, sums over its singular values σ and the singular values q of its Q.
struct Moments {
    /// ⟨Q, M⟩ = Σσq.
    first: Vec<f64>,
    /// ⟨QQᵀQ, M⟩ = Σσq³.
    third: Vec<f64>,
}

impl Cuda {
    /// The nuclear norm of each matrix of `m`, whose squared Frobenius norms are `squared_norms`. A matrix for which
    /// the iteration does not converge is downloaded and given to `exact`.
    pub(crate) fn nuclear_norms(
        &self,
        m: &Matrices,
        squared_norms: &Buffer,
        exact: ExactNuclear,
    ) -> Result<Vec<f64>> {
        let Limits { floor, tolerance } = Limits::new(self.precision, m.rows);
        let moments = self.polar_moments(m, squared_norms, floor)?;

        let mut norms = Vec::with_capacity(m.count);
        for (index, (first, third)) in moments.first.into_iter().zip(moments.third).enumerate() {
            // The moments agree once every σ that matters has q near 1. With q = 1 + ε, 1.5·q − 0.5·q³ = 1 + O(ε²),
            // so that combination cancels q's error to first order. NaN fails the comparison.
            if (first - third).abs() <= tolerance * first {
                norms.push(1.5 * first - 0.5 * third);
            } else {
                norms.push(exact(&self.receive_matrix(m, index)?, m.cols)?);
            }
        }
        Ok(norms)
    }

    fn receive_matrix(&self, m: &Matrices, index: usize) -> Result<Vec<f64>> {
        let len = m.rows * m.cols;
        let bytes = len * size_of::<f64>();
        let mut values = Vec::with_capacity(len);
        self.download_bytes(&m.buffer, index * bytes..(index + 1) * bytes, &mut |piece| {
            values.extend(decode_f64(piece));
            Ok(())
        })?;
        Ok(values)
    }

    /// Iterates until the singular values from `floor` up are near 1.
    fn polar_moments(&self, m: &Matrices, squared_norms: &Buffer, floor: f64) -> Result<Moments> {
        let mut iteration = Iteration::new(self, m)?;

        // The steps need singular values of at most 1, so M is scaled twice. Q = M/‖M‖_F keeps QQᵀ from overflowing. Q is
        // then divided by √‖QQᵀ‖_F, which is a tighter upper bound on its largest singular value than ‖Q‖_F is.
        // SAFETY: `m` has Q's shape, and `squared_norms` a value for each matrix.
        unsafe { iteration.set_q_to_scaled(m.array(), squared_norms, Root::Square) }?;
        iteration.update_gram()?;
        let gram = iteration.array(iteration.gram);
        // SAFETY: each of the `count` Gram matrices is `rows` × `rows`.
        let gram_squared_norms = unsafe { self.dots(gram, gram, m.count, m.rows * m.rows) }?;
        // SAFETY: the source is Q itself, and `gram_squared_norms` has a value for each matrix.
        unsafe {
            iteration.set_q_to_scaled(iteration.array(iteration.q), &gram_squared_norms, Root::Fourth)
        }?;

        let steps = schedule(floor);
        let uses_tensor_cores = self.has_fast_f16() && self.wide() == Dtype::F32;
        let split_count = if uses_tensor_cores { steps.len() - 1 } else { 0 };
        let (split_steps, wide_steps) = steps.split_at(split_count);
        if uses_tensor_cores {
            // SAFETY: `uses_tensor_cores` holds only if the wide type is f32.
            unsafe { iteration.take_split_steps(split_steps) }?;
        }
        for &quintic in wide_steps {
            iteration.take_wide_step(quintic)?;
        }

        // `next` becomes QQᵀQ, for the third moment.
        iteration.update_gram()?;
        // SAFETY: the argument is the iteration's `gram`.
        unsafe { iteration.set_next_to_product_with_q(iteration.gram) }?;
        let len = m.rows * m.cols;
        // SAFETY: `q`, `next` and `m` are each `count` matrices of `len` values.
        let first = unsafe { self.dots(iteration.array(iteration.q), m.array(), m.count, len) }?;
        // SAFETY: as above.
        let third = unsafe { self.dots(iteration.array(iteration.next), m.array(), m.count, len) }?;
        Ok(Moments {
            first: self.receive(&first, m.count)?,
            third: self.receive(&third, m.count)?,
        })
    }
}

/// A root, as the number of square roots that `polar_scale` takes.
#[derive(Clone, Copy)]
enum Root {
    Square = 1,
    Fourth = 2,
}

/// One wide matrix for each M of the batch, end to end. Each has as many rows as M.
#[derive(Clone, Copy)]
struct WideMatrices {
    address: Address,
    cols: usize,
}

/// The state of the iteration for a batch of `count` matrices. Each is `rows` × `cols`, where both are padded and
/// `rows` is the lesser.
struct Iteration<'a> {
    cuda: &'a Cuda,
    count: usize,
    rows: usize,
    cols: usize,
    /// Q times `gain`.
    q: WideMatrices,
    /// [`PRODUCT_GAIN`] after a step on the tensor cores, and otherwise 1.
    gain: f64,
    /// Room for the next Q.
    next: WideMatrices,
    /// A = QQᵀ.
    gram: WideMatrices,
    /// a·I + b·A + c·A², whose product with Q takes each singular value q of Q to the quintic a·q + b·q³ + c·q⁵.
    factor: WideMatrices,
    /// The memory of `q`, `next`, `gram` and `factor`. Each is a whole allocation, and so is aligned for `polar_split`.
    _buffers: [Buffer; 4],
}

impl<'a> Iteration<'a> {
    fn new(cuda: &'a Cuda, m: &Matrices) -> Result<Self> {
        let &Matrices {
            count, rows, cols, ..
        } = m;
        let column_bytes = count * rows * cuda.wide().bytes();
        let q = cuda.allocate(cols * column_bytes)?;
        let next = cuda.allocate(cols * column_bytes)?;
        let gram = cuda.allocate(rows * column_bytes)?;
        let factor = cuda.allocate(rows * column_bytes)?;

        let matrices_in = |buffer: &Buffer, cols| WideMatrices {
            address: buffer.address,
            cols,
        };
        Ok(Self {
            cuda,
            count,
            rows,
            cols,
            q: matrices_in(&q, cols),
            gain: 1.0,
            next: matrices_in(&next, cols),
            gram: matrices_in(&gram, rows),
            factor: matrices_in(&factor, rows),
            _buffers: [q, next, gram, factor],
        })
    }

    /// One warp for each row of each matrix.
    fn grid(&self) -> Grid {
        Grid::warps(self.rows).by(self.count, 1)
    }

    fn array(&self, matrices: WideMatrices) -> DeviceArray {
        DeviceArray {
            address: matrices.address,
            dtype: self.cuda.wide(),
        }
    }

    fn strided(&self, matrices: WideMatrices) -> Strided {
        Strided {
            first: matrices.address,
            stride: self.rows * matrices.cols,
        }
    }

    /// Sets each Q to its matrix in `source`, divided by a root of its value in `squared_norms`.
    ///
    /// # Safety
    /// `source` must have Q's shape, and `squared_norms` must hold an f64 for each matrix.
    unsafe fn set_q_to_scaled(&self, source: DeviceArray, squared_norms: &Buffer, root: Root) -> Result<()> {
        // SAFETY: the caller vouches for the inputs, and `q` has that shape.
        unsafe {
            self.cuda.kernels.polar_scale(
                self.grid(),
                source.address,
                source.dtype,
                self.rows,
                self.cols,
                squared_norms.address,
                root as u32,
                self.q.address,
            )
        }
    }

    /// C = A·B in the wide type.
    ///
    /// # Safety
    /// All three must be this iteration's, with shapes that fit, and C must be neither A nor B.
    unsafe fn multiply(
        &self,
        a: WideMatrices,
        b: WideMatrices,
        b_layout: Layout,
        c: WideMatrices,
    ) -> Result<()> {
        let gemm = Gemm {
            rows: self.rows,
            cols: c.cols,
            depth: a.cols,
            dtype: self.cuda.wide(),
            a: Layout::Plain(a.cols),
            b: b_layout,
            pitch: c.cols,
        };
        let batch = StridedBatch {
            count: self.count,
            a: self.strided(a),
            b: self.strided(b),
            c: self.strided(c),
        };
        // SAFETY: the caller vouches for the matrices.
        unsafe { self.cuda.gemm(gemm, Batch::Strided(batch)) }
    }

    /// Sets `gram` to QQᵀ.
    fn update_gram(&self) -> Result<()> {
        // SAFETY: QQᵀ is `rows` × `rows`, as `gram` is.
        unsafe { self.multiply(self.q, self.q, Layout::Transposed(self.cols), self.gram) }
    }

    /// Sets `next` to `square`·Q.
    ///
    /// # Safety
    /// `square` must be this iteration's `gram` or `factor`.
    unsafe fn set_next_to_product_with_q(&self, square: WideMatrices) -> Result<()> {
        // SAFETY: the caller vouches that `square` is `rows` × `rows` and is not `next`. The product then has Q's
        // shape, as `next` has.
        unsafe { self.multiply(square, self.q, Layout::Plain(self.cols), self.next) }
    }

    /// Turns the A² that `factor` holds into a·I + b·A + c·A².
    fn finish_factor(&self, Quintic { a, b, c }: Quintic) -> Result<()> {
        // SAFETY: `gram` and `factor` are both `rows` × `rows`.
        unsafe {
            self.cuda.kernels.polar_polynomial(
                self.grid(),
                self.gram.address,
                self.rows,
                a,
                b,
                c,
                self.factor.address,
            )
        }
    }

    /// Applies one quintic in the wide type. The step also divides out `self.gain`, which the quintic's terms carry to
    /// the powers 1, 3 and 5.
    fn take_wide_step(&mut self, quintic: Quintic) -> Result<()> {
        self.update_gram()?;
        // SAFETY: `gram` and `factor` are both `rows` × `rows`.
        unsafe { self.multiply(self.gram, self.gram, Layout::Plain(self.rows), self.factor) }?;
        self.finish_factor(Quintic {
            a: quintic.a / self.gain,
            b: quintic.b / self.gain.powi(3),
            c: quintic.c / self.gain.powi(5),
        })?;
        // SAFETY: the argument is this iteration's `factor`.
        unsafe { self.set_next_to_product_with_q(self.factor) }?;

        std::mem::swap(&mut self.q, &mut self.next);
        self.gain = 1.0;
        Ok(())
    }

    /// Applies quintics on the tensor cores, in place.
    ///
    /// # Safety
    /// The wide type must be f32.
    unsafe fn take_split_steps(&mut self, steps: &[Quintic]) -> Result<()> {
        let split_q_bytes = self.count * self.rows * self.cols * SPLIT_VALUE_BYTES;
        let buffers = [
            self.cuda.allocate(split_q_bytes)?,
            self.cuda.allocate(split_q_bytes)?,
        ];
        // A *run* is a sequence of values that are split together. `by_row` holds each product's left matrix in turn,
        // with every row as a run. `by_matrix` holds the right matrix of factor·Q, with each whole Q as one run.
        let [by_row, by_matrix] = buffers.each_ref().map(|buffer| buffer.address);

        for quintic in steps {
            // SAFETY: the caller vouches that the matrices hold f32. `by_row` and `by_matrix` each have room for a split
            // Q, and so also for a split `rows` × `rows` matrix, since `rows` ≤ `cols`. No product writes to them.
            unsafe {
                // A = QQᵀ. Each split matrix carries `SPLIT_GAIN`, and so each product `PRODUCT_GAIN`.
                self.split(self.q, SPLIT_GAIN / self.gain, by_row, Some(by_matrix))?;
                self.multiply_split_by_its_transpose(by_row, self.cols, self.gram)?;

                // A is symmetric, so A² = AAᵀ.
                self.split(self.gram, SPLIT_GAIN / PRODUCT_GAIN, by_row, None)?;
                self.multiply_split_by_its_transpose(by_row, self.rows, self.factor)?;
                self.finish_factor(Quintic {
                    a: quintic.a,
                    b: quintic.b / PRODUCT_GAIN,
                    c: quintic.c / PRODUCT_GAIN,
                })?;

                self.split(self.factor, SPLIT_GAIN, by_row, None)?;
                self.set_q_to_split_product(by_row, by_matrix)?;
            }
            self.gain = PRODUCT_GAIN;
        }
        Ok(())
    }

    /// Splits `source` times `gain`: into `by_row` with each row as a run, and into `by_matrix` with each matrix as one.
    ///
    /// # Safety
    /// `source` must hold f32, and both outputs must be whole allocations with room for it. `by_matrix` is `None` if
    /// only `by_row` is wanted.
    unsafe fn split(
        &self,
        source: WideMatrices,
        gain: f64,
        by_row: Address,
        by_matrix: Option<Address>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory. The kernel moves four values at once, and `cols` is padded.
        unsafe {
            self.cuda.kernels.polar_split(
                self.grid(),
                source.address,
                self.rows,
                source.cols,
                gain,
                by_row,
                by_matrix.unwrap_or(0),
            )
        }
    }

    /// Sets `out` to XXᵀ.
    ///
    /// # Safety
    /// `by_row` must hold each X of `rows` × `width`, split by row. `out` must be `gram` or `factor`.
    unsafe fn multiply_split_by_its_transpose(
        &self,
        by_row: Address,
        width: usize,
        out: WideMatrices,
    ) -> Result<()> {
        let shape = Shape {
            rows: self.rows,
            cols: self.rows,
            depth: width,
        };
        let gemm = Gemm::split(shape, width, self.rows);
        let stride = HALVES_PER_SPLIT_VALUE * self.rows * width;
        let batch = StridedBatch {
            count: self.count,
            a: Strided {
                first: by_row,
                stride,
            },
            b: Strided {
                first: Gemm::start_of_split_b(by_row, width),
                stride,
            },
            c: self.strided(out),
        };
        // SAFETY: the caller vouches for the matrices.
        unsafe { self.cuda.gemm(gemm, Batch::Strided(batch)) }
    }

    /// Sets `q` to factor·Q.
    ///
    /// # Safety
    /// `by_row` must hold each factor split by row, and `by_matrix` each Q split as one run.
    unsafe fn set_q_to_split_product(&self, by_row: Address, by_matrix: Address) -> Result<()> {
        let &Self {
            count, rows, cols, ..
        } = self;
        let shape = Shape {
            rows,
            cols,
            depth: rows,
        };
        // `Gemm::split` would transpose B. Here B is the f16 parts of Q, one under another, and is read as it lies.
        let gemm = Gemm {
            b: Layout::Plain(cols),
            ..Gemm::split(shape, rows, cols)
        };
        let batch = StridedBatch {
            count,
            a: Strided {
                first: by_row,
                stride: HALVES_PER_SPLIT_VALUE * rows * rows,
            },
            b: Strided {
                first: Gemm::start_of_split_b(by_matrix, rows * cols),
                stride: HALVES_PER_SPLIT_VALUE * rows * cols,
            },
            c: self.strided(self.q),
        };
        // SAFETY: the caller vouches for the factors, and their product has Q's shape.
        unsafe { self.cuda.gemm(gemm, Batch::Strided(batch)) }
    }
}
