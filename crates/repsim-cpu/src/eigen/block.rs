//! Arithmetic on 8 × 8 blocks, in loops that become vector instructions.
//!
//! `FUSED` asks for fused multiply-adds, which are very slow on a processor that has none.

/// The number of rows, and of columns, in a block.
pub const EDGE: usize = 8;

/// Eight consecutive entries of a row or of a column.
pub type Line = [f64; EDGE];
/// A row-major 8 × 8 matrix.
pub type Block = [Line; EDGE];

pub const ZERO: Block = [[0.0; EDGE]; EDGE];

/// The value of `FUSED` that rounds a product before it is added, even on a processor with fused multiply-adds.
pub const UNFUSED: bool = false;

/// sum + factor·line.
#[inline(always)]
pub fn add_scaled<const FUSED: bool>(mut sum: Line, factor: f64, line: &Line) -> Line {
    for lane in 0..EDGE {
        sum[lane] = if FUSED {
            factor.mul_add(line[lane], sum[lane])
        } else {
            factor * line[lane] + sum[lane]
        };
    }
    sum
}

/// Adds AB to `sum`, where `a(i, k)` is the entry (i, k) of A.
#[inline(always)]
fn add_product_with<const FUSED: bool>(sum: &mut Block, a: impl Fn(usize, usize) -> f64, b: &Block) {
    /// The rows of the sum that fit the registers of AVX2 at one time.
    const HALF: usize = EDGE / 2;

    let (halves, _) = sum.as_chunks_mut::<HALF>();
    for (half, rows) in halves.iter_mut().enumerate() {
        let mut accumulators = *rows;
        // `black_box` makes each half load B afresh, so the compiler keeps none of B in registers between halves.
        let b = std::hint::black_box(b);
        for k in 0..EDGE {
            for i in 0..HALF {
                accumulators[i] = add_scaled::<FUSED>(accumulators[i], a(HALF * half + i, k), &b[k]);
            }
        }
        *rows = accumulators;
    }
}

/// Adds AB to `sum`.
#[inline(always)]
pub fn add_product<const FUSED: bool>(sum: &mut Block, a: &Block, b: &Block) {
    add_product_with::<FUSED>(
        sum,
        #[inline(always)]
        |i, k| a[i][k],
        b,
    );
}

/// Adds AᵀB to `sum`.
#[inline(always)]
pub fn add_transposed_product<const FUSED: bool>(sum: &mut Block, a: &Block, b: &Block) {
    add_product_with::<FUSED>(
        sum,
        #[inline(always)]
        |i, k| a[k][i],
        b,
    );
}

/// AB.
#[inline(always)]
pub fn product<const FUSED: bool>(a: &Block, b: &Block) -> Block {
    let mut sum = ZERO;
    add_product::<FUSED>(&mut sum, a, b);
    sum
}

/// factor·Aᵀ.
pub fn scaled_transpose(a: &Block, factor: f64) -> Block {
    std::array::from_fn(|i| std::array::from_fn(|j| factor * a[j][i]))
}

/// a·b. The terms are added as a tree, by halving the vector, so that few additions wait for each other.
#[inline(always)]
pub fn dot(a: &Line, b: &Line) -> f64 {
    let pair = |i: usize| a[i] * b[i] + a[i + 4] * b[i + 4];
    (pair(0) + pair(2)) + (pair(1) + pair(3))
}
