//! Arithmetic on 8 × 8 blocks, in loops that become vector instructions.
//!
//! `FUSED` asks for fused multiply-adds, which are very slow on a processor that has none.

/// The edge of a block.
pub const EDGE: usize = 8;

pub type Line = [f64; EDGE];
pub type Block = [Line; EDGE];

pub const ZERO: Block = [[0.0; EDGE]; EDGE];

/// sum + factor·line.
#[inline(always)]
pub fn plus<const FUSED: bool>(mut sum: Line, factor: f64, line: &Line) -> Line {
    for lane in 0..EDGE {
        sum[lane] = if FUSED {
            factor.mul_add(line[lane], sum[lane])
        } else {
            factor * line[lane] + sum[lane]
        };
    }
    sum
}

/// Adds to each row i of `sum` every row k of `b` times `a(i, k)`. Half of the rows at a time fit the registers of AVX2.
#[inline(always)]
fn add_rows<const FUSED: bool>(sum: &mut Block, a: impl Fn(usize, usize) -> f64, b: &Block) {
    for (half, rows) in sum.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut own = *rows;
        let b = std::hint::black_box(b);
        for k in 0..EDGE {
            for i in 0..4 {
                own[i] = plus::<FUSED>(own[i], a(4 * half + i, k), &b[k]);
            }
        }
        *rows = own;
    }
}

/// Adds AB to `sum`.
#[inline(always)]
pub fn add_product<const FUSED: bool>(sum: &mut Block, a: &Block, b: &Block) {
    add_rows::<FUSED>(
        sum,
        #[inline(always)]
        |i, k| a[i][k],
        b,
    );
}

/// Adds AᵀB to `sum`.
#[inline(always)]
pub fn add_inner<const FUSED: bool>(sum: &mut Block, a: &Block, b: &Block) {
    add_rows::<FUSED>(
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
pub fn transposed(a: &Block, factor: f64) -> Block {
    std::array::from_fn(|i| std::array::from_fn(|j| factor * a[j][i]))
}

#[inline(always)]
pub fn dot(a: &Line, b: &Line) -> f64 {
    let half = |i: usize| a[i] * b[i] + a[i + 4] * b[i + 4];
    (half(0) + half(2)) + (half(1) + half(3))
}

/// For a vector x with this first entry and squared norm: its signed length l, and the scale s for which
/// u = s(x + le₁) reflects it to −le₁.
#[inline(always)]
pub fn reflection(first: f64, squared: f64) -> (f64, f64) {
    let length = squared.sqrt().copysign(first);
    (
        length,
        if squared > f64::MIN_POSITIVE {
            (squared + length * first).sqrt().recip()
        } else {
            0.0
        },
    )
}
