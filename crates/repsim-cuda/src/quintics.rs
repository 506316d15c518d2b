//! The polynomials of the polar iteration, which take a matrix's singular values to 1.
//!
//! Each step applies an odd quintic to the singular values: the one that is nearest to 1 on the interval that
//! they are known to lie in (Polar Express, Amsel et al. 2025).

use repsim_core::Precision;

/// a·x + b·x³ + c·x⁵.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quintic {
    pub a: f64,
    pub b: f64,
    pub c: f64,
}

/// The Newton–Schulz step, which cubes the error of a value near 1.
const NEWTON_SCHULZ: Quintic = Quintic {
    a: 15.0 / 8.0,
    b: -10.0 / 8.0,
    c: 3.0 / 8.0,
};

const REMEZ_ROUNDS: usize = 12;

impl Quintic {
    fn evaluate(self, x: f64) -> f64 {
        x * (self.a + x * x * (self.b + x * x * self.c))
    }

    fn times(self, factor: f64) -> Self {
        Self {
            a: self.a * factor,
            b: self.b * factor,
            c: self.c * factor,
        }
    }

    /// The odd quintic that is nearest to 1 on [low, high], by Remez exchange. Its error alternates in sign at
    /// the two ends and its two turning points.
    fn minimax(low: f64, high: f64) -> Self {
        let mut points = [low, (3.0 * low + high) / 4.0, (low + 3.0 * high) / 4.0, high];
        let mut quintic = Self::default();
        for _ in 0..REMEZ_ROUNDS {
            quintic = Self::alternating_at(points);

            // The turning points solve a + 3b·x² + 5c·x⁴ = 0, which is a quadratic in x².
            let Self { a, b, c } = quintic;
            let discriminant_root = (9.0 * b * b - 20.0 * a * c).sqrt();
            let turning_point = |signed_root: f64| ((signed_root - 3.0 * b) / (10.0 * c)).sqrt();
            points = [
                low,
                turning_point(-discriminant_root),
                turning_point(discriminant_root),
                high,
            ];
        }
        quintic
    }

    /// Solves p(x) ± error = 1 at four ascending positive points, for the quintic p's coefficients and the error.
    fn alternating_at(points: [f64; 4]) -> Self {
        // An equation holds the factors of a, b, c and the error, and then its right-hand side.
        let mut equations: [[f64; 5]; 4] = std::array::from_fn(|k| {
            let x = points[k];
            let sign = if k % 2 == 0 { 1.0 } else { -1.0 };
            [x, x.powi(3), x.powi(5), sign, 1.0]
        });

        // Gauss–Jordan elimination. Powers of ascending positive points need no pivoting.
        for k in 0..4 {
            let pivot_row = equations[k].map(|value| value / equations[k][k]);
            for equation in &mut equations {
                let factor = equation[k];
                for (value, pivot_value) in equation.iter_mut().zip(pivot_row) {
                    *value -= factor * pivot_value;
                }
            }
            equations[k] = pivot_row;
        }

        let [a, b, c, _error] = equations.map(|[.., solution]| solution);
        Self { a, b, c }
    }
}

/// The steps that bring every value in [`floor`, 1] to within 1e-8 of 1.
pub(crate) fn schedule(floor: f64) -> Vec<Quintic> {
    let mut low = floor;
    let mut high = 1.0;
    let mut steps = Vec::new();
    // Once the values are within 1e-3 of 1, the Newton–Schulz step finishes the job.
    while low < 0.999 {
        // Rounding may push a value past the interval, where a quintic grows fast, so the interval is made 1% longer.
        let fitted_high = 1.01 * high;
        // A quintic that was fitted from a lower bound than this would take some large value almost to 0.
        let fitted_low = low.max(0.02 * fitted_high);
        let quintic = Quintic::minimax(fitted_low, fitted_high);

        // The quintic is scaled so that the interval that it produces is centred on 1.
        let least = quintic.evaluate(low);
        let greatest = quintic.evaluate(fitted_high);
        let centring = 2.0 / (least + greatest);
        steps.push(quintic.times(centring));
        low = least * centring;
        high = greatest * centring;
    }
    steps.push(NEWTON_SCHULZ);
    steps
}

/// How far the iteration goes, and when it counts as converged.
pub(crate) struct Limits {
    /// The least singular value that the iteration must take to 1, once the matrix is scaled so that none exceeds 1.
    pub floor: f64,
    /// The relative amount by which the moments Σσq and Σσq³ may differ. The iteration takes a singular value σ to q.
    pub tolerance: f64,
}

impl Limits {
    /// For a matrix with `count` singular values.
    ///
    /// A value far below the floor is missing from both moments, so their comparison cannot show it. The more such values
    /// there can be, the lower the floor must therefore lie.
    pub fn new(precision: Precision, count: usize) -> Self {
        let is_f64 = precision == Precision::F64;
        let floor_for_1024 = if is_f64 { 1e-8 } else { 1e-7 };
        Self {
            floor: floor_for_1024 * 1024.0 / count.max(1024) as f64,
            tolerance: if is_f64 { 2e-8 } else { 4e-6 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn iterate(steps: &[Quintic], start: f64) -> f64 {
        steps.iter().fold(start, |x, step| step.evaluate(x))
    }

    #[test]
    fn small_values_that_the_moments_miss_stay_within_the_tolerance() {
        for (precision, allowed) in [(Precision::F32, 5e-6), (Precision::F64, 5e-7)] {
            for count in [256, 1024, 4096, 65_536] {
                let Limits { floor, tolerance } = Limits::new(precision, count);
                let steps = schedule(floor);
                for value in (600..1300).map(|k| 10f64.powf(-0.01 * f64::from(k))) {
                    let q = iterate(&steps, value);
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
        for (floor, max_steps) in [(1e-7, 15), (1e-8, 17)] {
            let steps = schedule(floor);
            assert!(steps.len() <= max_steps, "{} steps", steps.len());
            let starts = (0..=10_000)
                .map(|k| floor.powf(k as f64 / 10_000.0))
                .chain([1.005]);
            for start in starts {
                let end = iterate(&steps, start);
                assert!((end - 1.0).abs() <= 1e-8, "{start} went to {end}");
            }
        }
    }
}
