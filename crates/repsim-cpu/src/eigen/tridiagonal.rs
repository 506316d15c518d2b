//! Eigenvalues and eigenvectors of a symmetric tridiagonal matrix with no eigenvalue far below 0.

use super::block::{EDGE, Line};

pub struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// The entries below the diagonal, and a last 0.
    pub beside: Vec<f64>,
}

impl Tridiagonal {
    /// The eigenvalues, falling. `None` if they do not converge.
    pub fn values(&self) -> Option<Vec<f64>> {
        let mut values = self.diagonal.clone();
        let converged = diagonalise(
            &mut values,
            &mut Vec::from_iter(self.beside.iter().map(|e| e * e)),
        );
        values.sort_by(|a, b| b.total_cmp(a));
        converged.then_some(values)
    }

    /// The sum of the eigenvalues' square roots, without finding them. `None` unless all lie well clear of 0.
    ///
    /// √λ = (2/π)∫ λ/(λ + t²) dt, and the sum of those fractions comes from the pivots of T + t². Over ln t the
    /// trapezoid rule is off by 4·exp(−π²/step), which is 1e-9.
    pub fn sum_of_roots(&self) -> Option<f64> {
        const STEP: f64 = 0.45;
        const NODES: usize = 112;
        // The largest eigenvalue lies between this and three times as much.
        let largest = self.diagonal.iter().copied().fold(0.0, f64::max);
        let floor = [4.0 * f64::EPSILON * largest; EDGE];
        if !(largest > 1e-100
            && self
                .pivots(&floor, 0.0, 0..self.diagonal.len())
                .iter()
                .all(|pivot| pivot[0] > 0.0))
        {
            return None;
        }
        let nodes: [f64; NODES] = std::array::from_fn(|k| 1e-12 * largest.sqrt() * (STEP * k as f64).exp());
        let [mut inverses, mut shares, mut sums] = [[0.0; NODES]; 3];
        for (i, entry) in self.diagonal.iter().enumerate() {
            let square = i.checked_sub(1).map_or(0.0, |above| self.beside[above].powi(2));
            for k in 0..NODES {
                let drop = square * inverses[k];
                inverses[k] = 1.0 / (entry - drop + nodes[k] * nodes[k]);
                shares[k] = (entry - drop * (2.0 - shares[k])) * inverses[k];
                sums[k] += shares[k];
            }
        }
        Some(std::f64::consts::FRAC_2_PI * STEP * nodes.iter().zip(sums).map(|(t, sum)| t * sum).sum::<f64>())
    }

    /// The pivots of T − λ for eight λ, when its rows are eliminated in this order. None is below `tiny` in size.
    #[inline(always)]
    fn pivots(&self, values: &Line, tiny: f64, order: impl Iterator<Item = usize>) -> Vec<Line> {
        let mut pivots = vec![[0.0; EDGE]; self.diagonal.len()];
        let mut earlier = None;
        let mut pivot = [1.0; EDGE];
        for i in order {
            let square = earlier
                .replace(i)
                .map_or(0.0, |earlier| self.beside[i.min(earlier)].powi(2));
            for lane in 0..EDGE {
                let next = (self.diagonal[i] - values[lane]) - square / pivot[lane];
                pivot[lane] = if next.abs() < tiny { tiny } else { next };
            }
            pivots[i] = pivot;
        }
        pivots
    }

    /// Writes a unit eigenvector z for each of eight eigenvalues λ into the columns of `rows`, and returns each
    /// ‖Tz − λz‖, short of a rounding of the `largest` eigenvalue.
    ///
    /// Eliminations from both ends meet in the row that leaves the least pivot: a twisted factorisation.
    #[inline(always)]
    pub fn vectors(&self, values: &Line, largest: f64, rows: &mut [Line]) -> Line {
        let size = self.diagonal.len();
        let tiny = f64::EPSILON.powi(2) * largest;
        let down = self.pivots(values, tiny, 0..size);
        let up = self.pivots(values, tiny, (0..size).rev());
        let mut residuals = [f64::INFINITY; EDGE];
        let mut twists = [0; EDGE];
        for i in 0..size {
            for lane in 0..EDGE {
                let pivot = (down[i][lane] + up[i][lane] - (self.diagonal[i] - values[lane])).abs();
                if pivot < residuals[lane] {
                    (residuals[lane], twists[lane]) = (pivot, i);
                }
            }
        }
        for (lane, twist) in twists.into_iter().enumerate() {
            rows[twist][lane] = 1.0;
            for i in (0..twist).rev() {
                rows[i][lane] = flushed(-self.beside[i] / down[i][lane] * rows[i + 1][lane]);
            }
            for i in twist + 1..size {
                rows[i][lane] = flushed(-self.beside[i - 1] / up[i][lane] * rows[i - 1][lane]);
            }
        }
        let mut lengths = [0.0; EDGE];
        for row in &rows[..size] {
            (0..EDGE).for_each(|lane| lengths[lane] += row[lane] * row[lane]);
        }
        let scales = lengths.map(|squared| squared.sqrt().recip());
        for row in &mut rows[..size] {
            (0..EDGE).for_each(|lane| row[lane] *= scales[lane]);
        }
        // A vector that overflowed has no residual.
        std::array::from_fn(|lane| {
            if scales[lane] > 0.0 {
                residuals[lane] * scales[lane]
            } else {
                f64::NAN
            }
        })
    }
}

/// A vector's tails fade away, and arithmetic on subnormal numbers is slow.
#[inline(always)]
fn flushed(value: f64) -> f64 {
    if value.abs() < 1e-150 { 0.0 } else { value }
}

/// Leaves the eigenvalues in `diagonal`, by the QL iteration without square roots of Pal, Walker and Kahan.
fn diagonalise(diagonal: &mut [f64], squares: &mut [f64]) -> bool {
    let largest = diagonal.iter().copied().fold(0.0, f64::max);
    let negligible = (0.25 * f64::EPSILON * largest).powi(2);
    let mut first = 0;
    let mut sweeps = 0;
    while first + 1 < diagonal.len() && sweeps <= 30 * diagonal.len() {
        // The last of `squares` is 0.
        let last = first
            + squares[first..]
                .iter()
                .take_while(|&&square| square > negligible)
                .count();
        if last == first {
            first += 1;
            continue;
        }
        let beside = squares[first].sqrt();
        let gap = (diagonal[first + 1] - diagonal[first]) / (2.0 * beside);
        let shift = diagonal[first] - beside / (gap + gap.hypot(1.0).copysign(gap));
        let mut cos = 1.0;
        let mut sin = 0.0;
        let mut gamma = diagonal[last] - shift;
        let mut pivot = gamma * gamma;
        for i in (first..last).rev() {
            let radius = pivot + squares[i];
            let earlier_cos = cos;
            let earlier_gamma = gamma;
            if i + 1 < last {
                squares[i + 1] = sin * radius;
            }
            (cos, sin) = (pivot / radius, squares[i] / radius);
            gamma = cos * (diagonal[i] - shift) - sin * earlier_gamma;
            diagonal[i + 1] = earlier_gamma + (diagonal[i] - gamma);
            pivot = if cos == 0.0 {
                earlier_cos * squares[i]
            } else {
                gamma * gamma / cos
            };
        }
        (squares[first], diagonal[first], sweeps) = (sin * pivot, shift + gamma, sweeps + 1);
    }
    first + 1 >= diagonal.len() && diagonal.iter().all(|value| value.is_finite())
}
