//! Nuclear norms from products alone: ‖M‖_* = ⟨Q, M⟩ for the polar factor Q of M.
//!
//! Each step applies an odd quintic to Q's singular values: the one that is nearest to 1 on the interval that
//! they are known to lie in (Polar Express, Amsel et al. 2025). The steps run in the wide type. Where f32 is best split for
//! the tensor cores, all but the last run there. Plain f16 would lose every singular value below a thousandth of the largest.

use repsim_core::backend::ExactNuclear;
use repsim_core::{Dtype, Precision, Result};

use crate::Cuda;
use crate::cross::Matrices;
use crate::gemm::{Batch, Gemm, Layout};
use crate::launch::{Address, Grid};
use crate::memory::Buffer;

/// The coefficients of x, x³ and x⁵.
type Quintic = [f64; 3];

fn evaluate([a, b, c]: Quintic, x: f64) -> f64 {
    x * (a + x * x * (b + x * x * c))
}

/// The odd quintic that is nearest to 1 on [low, high], by Remez exchange. Its error alternates in sign at
/// the two ends and its two turning points.
fn minimax(low: f64, high: f64) -> Quintic {
    let mut points = [low, (3.0 * low + high) / 4.0, (low + 3.0 * high) / 4.0, high];
    let mut quintic = [0.0; 3];
    for _ in 0..12 {
        // Solves p(x) ± error = 1. Powers of rising positive points need no pivoting.
        let mut rows = [0, 1, 2, 3].map(|k| {
            let x = points[k];
            [x, x.powi(3), x.powi(5), if k % 2 == 0 { 1.0 } else { -1.0 }, 1.0]
        });
        for k in 0..4 {
            let pivot = rows[k].map(|value| value / rows[k][k]);
            rows = rows.map(|row| std::array::from_fn(|j| row[j] - row[k] * pivot[j]));
            rows[k] = pivot;
        }
        quintic = [0, 1, 2].map(|k| rows[k][4]);
        let [a, b, c] = quintic;
        let root = (9.0 * b * b - 20.0 * a * c).sqrt();
        [points[1], points[2]] = [-root, root].map(|root| ((root - 3.0 * b) / (10.0 * c)).sqrt());
    }
    quintic
}

/// The steps that bring every value in [`floor`, 1] to within 1e-8 of 1.
fn schedule(floor: f64) -> Vec<Quintic> {
    let mut low = floor;
    let mut high = 1.0;
    let mut steps = Vec::new();
    while low < 0.999 {
        // Rounding may push a value past the interval, where a quintic grows fast, so it is made 1% longer.
        // Fitting from no lower than 2% keeps the quintic from taking a large value almost to 0.
        let reach = 1.01 * high;
        let quintic = minimax(low.max(0.02 * reach), reach);
        let least = evaluate(quintic, low);
        let most = evaluate(quintic, reach);
        let centring = 2.0 / (least + most);
        steps.push(quintic.map(|coefficient| coefficient * centring));
        (low, high) = (least * centring, most * centring);
    }
    // Newton–Schulz, which cubes the error.
    steps.push([15.0 / 8.0, -10.0 / 8.0, 3.0 / 8.0]);
    steps
}

/// The least singular value to resolve among `count`, and how far the two moments may differ.
///
/// A value far below the floor is missing from both moments. So the more there can be, the lower it lies.
fn limits(precision: Precision, count: usize) -> (f64, f64) {
    let (floor, tolerance) = if precision == Precision::F64 {
        (1e-8, 2e-8)
    } else {
        (1e-7, 4e-6)
    };
    (floor * 1024.0 / count.max(1024) as f64, tolerance)
}

impl Cuda {
    /// The nuclear norm of each matrix of `m`, whose squared Frobenius norms are `squares`.
    pub(crate) fn nuclear_norms(
        &self,
        m: &Matrices,
        squares: &Buffer,
        exact: ExactNuclear,
    ) -> Result<Vec<f64>> {
        let (floor, tolerance) = limits(self.precision, m.rows);
        let [first, third] = self.polar_moments(m, squares, floor)?;
        let bytes = 8 * m.rows * m.cols;
        let finish = |(k, (first, third)): (usize, (f64, f64))| {
            // These are Σσq and Σσq³, for Q's singular values q. They agree once every σ that matters has
            // q near 1, and their combination then cancels q's error to first order. NaN fails the test.
            if (first - third).abs() <= tolerance * first {
                return Ok(1.5 * first - 0.5 * third);
            }
            let mut values = Vec::with_capacity(m.rows * m.cols);
            self.drain(&m.buffer, k * bytes..(k + 1) * bytes, &mut |piece| {
                values.extend(piece.as_chunks().0.iter().copied().map(f64::from_le_bytes));
                Ok(())
            })?;
            exact(&values, m.cols)
        };
        first.into_iter().zip(third).enumerate().map(finish).collect()
    }

    /// Takes steps on the tensor cores, in place. Returns the factor that the result has gained.
    ///
    /// # Safety
    /// `q` must hold as many f32 matrices as `m`, of its shape, and the other two as many square ones with its rows. Each must
    /// be a whole allocation, and both sides of `m` padded, since `polar_split` moves four values at once.
    unsafe fn split_steps(
        &self,
        m: &Matrices,
        [q, gram, factor]: [Address; 3],
        steps: &[Quintic],
    ) -> Result<f64> {
        /// No entry of Q, QQᵀ or a quintic's factor reaches 16, so this keeps them within f16.
        const GAIN: f64 = 2048.0;
        let &Matrices {
            count, rows, cols, ..
        } = m;
        let kernels = &self.kernels;
        let rooms = [
            self.allocate(8 * count * rows * cols)?,
            self.allocate(8 * count * rows * cols)?,
        ];
        let [across, down] = rooms.each_ref().map(|room| room.address);
        let grid = Grid::warps(rows).by(count, 1);
        let square = |width: usize, out: Address| {
            let stride = 4 * rows * width;
            let gemm = Gemm::split(rows, rows, width, width, rows);
            (
                gemm,
                [
                    (across, stride),
                    (Gemm::second_run(across, width), stride),
                    (out, rows * rows),
                ],
            )
        };
        let apply = (
            Gemm {
                b: Layout::Plain(cols),
                ..Gemm::split(rows, cols, rows, rows, cols)
            },
            [
                (across, 4 * rows * rows),
                (Gemm::second_run(down, rows * cols), 4 * rows * cols),
                (q, rows * cols),
            ],
        );
        let mut unit = 1.0;
        let gained = GAIN * GAIN;
        for &[a, b, c] in steps {
            // SAFETY: the caller vouches for its three. Each room holds a split Q, and so also a split square, since Q has
            // no more rows than columns. No product writes to a room.
            unsafe {
                let multiply = |(gemm, matrices)| self.gemm(gemm, Batch::Strided(count, matrices));
                kernels.polar_split(grid, q, rows, cols, GAIN / unit, across, down)?;
                multiply(square(cols, gram))?;
                kernels.polar_split(grid, gram, rows, rows, GAIN / gained, across, 0)?;
                multiply(square(rows, factor))?;
                kernels.polar_polynomial(grid, gram, rows, a, b / gained, c / gained, factor)?;
                kernels.polar_split(grid, factor, rows, rows, GAIN, across, 0)?;
                multiply(apply)?;
            }
            unit = gained;
        }
        Ok(unit)
    }

    /// Iterates, and gives each matrix's ⟨Q, M⟩ and ⟨QQᵀQ, M⟩.
    fn polar_moments(&self, m: &Matrices, squares: &Buffer, floor: f64) -> Result<[Vec<f64>; 2]> {
        let &Matrices {
            count, rows, cols, ..
        } = m;
        let wide = self.wide();
        let room = |cols: usize| self.allocate(count * rows * cols * wide.bytes());
        let buffers = [room(cols)?, room(cols)?, room(rows)?, room(rows)?];
        let [mut q, mut next, gram, factor] = buffers.each_ref().map(|buffer| buffer.address);
        let original = (m.buffer.address, Dtype::F64);
        let grid = Grid::warps(rows).by(count, 1);

        // Every matrix has `rows` rows, so its width gives its stride.
        let product = |[a, b, c]: [(Address, usize); 3], layout| {
            let gemm = Gemm {
                rows,
                cols: c.1,
                depth: a.1,
                dtype: wide,
                a: Layout::Plain(a.1),
                b: layout,
                pitch: c.1,
            };
            // SAFETY: the callers below pass three of `buffers` with their widths, and C is neither A nor B.
            unsafe {
                self.gemm(
                    gemm,
                    Batch::Strided(count, [a, b, c].map(|(at, width)| (at, rows * width))),
                )
            }
        };
        let make_gram = |q| product([(q, cols), (q, cols), (gram, rows)], Layout::Transposed(cols));
        let apply = |factor, q, next| product([(factor, rows), (q, cols), (next, cols)], Layout::Plain(cols));

        // SAFETY: `m`, `q` and `next` are `count` matrices of `rows` × `cols`, and the other two are square.
        unsafe {
            // ‖M‖_F keeps QQᵀ in range, and then ‖QQᵀ‖_F^½ is the closer bound on the largest singular value.
            self.kernels
                .polar_scale(grid, original.0, original.1, rows, cols, squares.address, 1, q)?;
            make_gram(q)?;
            let bounds = self.dots((gram, wide), (gram, wide), count, rows * rows)?;
            self.kernels
                .polar_scale(grid, q, wide, rows, cols, bounds.address, 2, q)?;
            // `q` holds Q times `unit`.
            let mut steps = schedule(floor);
            let mut unit = 1.0;
            if self.has_fast_halves() && wide == Dtype::F32 {
                let last = steps.split_off(steps.len() - 1);
                unit = self.split_steps(m, [q, gram, factor], &std::mem::replace(&mut steps, last))?;
            }
            for [a, b, c] in steps {
                let unit: f64 = std::mem::replace(&mut unit, 1.0);
                let [a, b, c] = [a / unit, b / unit.powi(3), c / unit.powi(5)];
                make_gram(q)?;
                product([(gram, rows), (gram, rows), (factor, rows)], Layout::Plain(rows))?;
                self.kernels.polar_polynomial(grid, gram, rows, a, b, c, factor)?;
                apply(factor, q, next)?;
                (q, next) = (next, q);
            }
            make_gram(q)?;
            apply(gram, q, next)?;
            let first = self.dots((q, wide), original, count, rows * cols)?;
            let third = self.dots((next, wide), original, count, rows * cols)?;
            Ok([self.receive(&first, count)?, self.receive(&third, count)?])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_that_the_moments_miss_stay_within_the_tolerance() {
        for (precision, allowed) in [(Precision::F32, 5e-6), (Precision::F64, 5e-7)] {
            for count in [256, 1024, 4096, 65_536] {
                let (floor, tolerance) = limits(precision, count);
                let steps = schedule(floor);
                for value in (600..1300).map(|k| 10f64.powf(-0.01 * f64::from(k))) {
                    let q = steps.iter().fold(value, |x, &step| evaluate(step, x));
                    let sum = count as f64 * value;
                    let first = sum * q;
                    let third = sum * q.powi(3);
                    let lost = sum - (1.5 * first - 0.5 * third);
                    assert!(
                        (first - third).abs() > tolerance || lost < allowed,
                        "{count} of {value} lose {lost}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_schedule_takes_its_whole_interval_to_one() {
        for (floor, most_steps) in [(1e-7, 15), (1e-8, 17)] {
            let steps = schedule(floor);
            assert!(steps.len() <= most_steps, "{} steps", steps.len());
            let starts = (0..=10_000)
                .map(|k| floor.powf(k as f64 / 10_000.0))
                .chain([1.005]);
            for start in starts {
                let end = steps.iter().fold(start, |x, &quintic| evaluate(quintic, x));
                assert!((end - 1.0).abs() <= 1e-8, "{start} went to {end}");
            }
        }
    }
}
