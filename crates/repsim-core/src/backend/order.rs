//! Operations that go by the order of a stack's values: ranks, a radix select for medians, and nearest neighbours.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Stack, StackedTile};
use crate::Result;

/// The bits of one digit of [`OrderOps::count_digits`].
pub const DIGIT_BITS: u32 = 16;

/// A candidate for a sample's nearest neighbours. Candidates are ordered by distance, and then by sample.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Near {
    /// Not NaN.
    pub distance: f64,
    /// The sample's index.
    pub sample: u64,
}

impl Near {
    /// What fills a heap at first. Every real candidate is nearer.
    pub const NONE: Self = Self {
        distance: f64::INFINITY,
        sample: u64::MAX,
    };

    /// Offers this sample to a max-heap of the nearest ones. It replaces the heap's farthest sample if it is nearer.
    #[inline]
    pub fn offer(self, heap: &mut [Self]) {
        if self >= heap[0] {
            return;
        }
        // Sift down from the root.
        let mut node = 0;
        while let Some(left) = heap.get(2 * node + 1) {
            let right_is_farther = heap.get(2 * node + 2).is_some_and(|right| right > left);
            let child = 2 * node + 1 + usize::from(right_is_farther);
            if heap[child] < self {
                break;
            }
            heap[node] = heap[child];
            node = child;
        }
        heap[node] = self;
    }
}

/// The range of a row's values before they were ranked, and its number of zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// Its least value.
    pub lowest: f64,
    /// Its greatest value.
    pub highest: f64,
    /// How many of its values were 0.
    pub zeros: u64,
}

/// The rank, centred and scaled into (−1, 1), of a value with `less` of `total` values below it and
/// `ties` equal to it, itself included.
#[inline(always)]
pub fn centred_rank(less: u64, ties: u64, total: u64) -> f64 {
    ((2 * less + ties) as i64 - total as i64) as f64 * (1.0 / total as f64)
}

/// The bin of a centred rank: −1..1 is mapped onto 0..`bins`, and rounded to the nearest whole number. So there are
/// `bins` + 1 bins.
#[inline(always)]
pub fn rank_bin(rank: f64, bins: usize) -> usize {
    let position = (rank + 1.0) * (0.5 * bins as i32 as f64);
    let rounded = (position + 0.5).floor();
    // Adding 2^52 to a whole number leaves that number in the low bits. Unlike a cast, that vectorises.
    let two_to_52 = (1u64 << 52) as f64;
    let bin = (rounded + two_to_52).to_bits() as u32;
    bin.min(bins as u32) as usize
}

/// Ranks and selects.
pub trait OrderOps {
    /// Replaces the first `len` values of each row by their [`centred_rank`]s. None may be negative or NaN.
    ///
    /// The row may be one part of a list of `total` values. Of the others, `below` are less than all of the row's
    /// values, and the rest are greater. `len` is below 2^31. Scratch is at most four times one row.
    fn rank(&self, stack: &mut Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>>;

    /// One pass of a radix select over the wide values in `columns` of `row`, none of them negative or NaN.
    ///
    /// A value's *digit* is the [`DIGIT_BITS`] of its bits from bit `shift` up. If its bits above the digit equal
    /// `leading_bits`, 1 is added to `counts[digit]`.
    fn count_digits(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        leading_bits: u64,
        shift: u32,
        counts: &mut [u64],
    ) -> Result<()>;

    /// For each pair (i, j) of a tile of distances, [offers](Near::offer) j to the heap of sample i, and i to that of
    /// j. The distances are wide, finite and not negative. `heaps` is stack rows × samples × `k`.
    fn nearest(&self, stacked: &StackedTile, k: usize, heaps: &mut [Near]) -> Result<()>;
}
