//! Finds the resamples in which centring leaves a layer too few digits. Such a resample is *cancelled* for that layer:
//! its centred sum of squares is a small difference of large terms.

use repsim_core::Precision;

use crate::request::IntervalMethod;

/// A resample counts as cancelled only if its centred mean square is this many times below the largest of its batch.
/// Otherwise the whole sample cancels about as much, so centring the resample anew would not help.
const LEAST_DROP: f64 = 4.0;

/// A layer whose centred matrix keeps too few digits in a resample.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cancelled {
    pub resample: usize,
    pub layer: usize,
}

/// The two terms that add up to an inner product of two centred matrices.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The inner product of the matrices as they were tiled.
    pub uncentred: f64,
    /// What centring adds to that.
    pub centring: f64,
}

impl Terms {
    pub fn centred(self) -> f64 {
        self.uncentred + self.centring
    }

    /// The squared norm, for the terms of a matrix with itself. It is 0 if centring leaves nothing but rounding, as
    /// when a resample holds only equal rows of a layer.
    pub fn squared_norm(self, precision: Precision) -> f64 {
        let rounding = if precision == Precision::F64 { 1e-13 } else { 1e-6 };
        if self.centred() <= rounding * self.uncentred {
            0.0
        } else {
            self.centred()
        }
    }

    /// The same terms as means over this many pairs.
    pub fn per_pair(self, pairs: f64) -> Self {
        Self {
            uncentred: self.uncentred / pairs,
            centring: self.centring / pairs,
        }
    }

    /// For the terms of a mean square: whether centring leaves too small a share of it to keep a score's tolerance, or
    /// leaves entries that are near underflow.
    fn lacks_digits(self, precision: Precision) -> bool {
        let (least_share, least_entry) = match precision {
            Precision::F64 => (1e-4, 2f64.powi(-400)),
            Precision::F16 => (2e-2, 2f64.powi(-10)),
            _ => (2e-2, 2f64.powi(-40)),
        };
        self.centred() < (least_share * self.uncentred).max(least_entry * least_entry)
    }
}

/// Whether every pair of samples almost surely occurs in one of this many resamples. The largest of their mean squares
/// can then stand for the whole sample's in [`cancelled`]. If not, the whole sample must join their batch.
pub fn covers_all_pairs(method: IntervalMethod, resamples: usize) -> bool {
    let enough_resamples = if method == IntervalMethod::Jackknife {
        3
    } else {
        20
    };
    resamples >= enough_resamples
}

/// The indices of a batch's cancelled weightings (resamples, or the whole sample), from a layer's mean square in each.
pub fn cancelled(mean_squares: &[Terms], precision: Precision) -> impl Iterator<Item = usize> {
    let largest = mean_squares
        .iter()
        .map(|terms| terms.centred())
        .fold(0.0, f64::max);
    let is_cancelled =
        move |terms: Terms| terms.lacks_digits(precision) && LEAST_DROP * terms.centred() < largest;
    (0..mean_squares.len()).filter(move |&index| is_cancelled(mean_squares[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resample_far_below_the_others_is_cancelled() {
        let cancelled_among = |centred: [f64; 3]| {
            let terms = centred.map(|centred| Terms {
                uncentred: 1.0,
                centring: centred - 1.0,
            });
            Vec::from_iter(cancelled(&terms, Precision::F32))
        };
        assert_eq!(cancelled_among([0.9, 1e-6, 0.1]), [1]);
        assert!(cancelled_among([0.011, 0.009, 0.01]).is_empty());
    }
}
