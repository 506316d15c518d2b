//! Operations that go by the order of a stack's values.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Stack, Stacked};
use crate::Result;

/// The bits of one digit of [`OrderOps::count_digits`].
pub const DIGIT_BITS: u32 = 16;

/// A sample at some distance. They are ordered by distance, then by sample.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Near {
    /// Not NaN.
    pub distance: f64,
    /// The sample's index.
    pub sample: u64,
}

impl Near {
    /// What fills a list before any sample is offered.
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

/// What a row held before it was ranked.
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

/// Which of `bins` + 1 bins a centred rank falls in.
#[inline(always)]
pub fn rank_bin(rank: f64, bins: usize) -> usize {
    // Adding 2^52 leaves the nearest whole number in the low bits. Unlike a cast, that vectorises.
    let position = (rank + 1.0) * (0.5 * bins as i32 as f64) + 0.5;
    let pivot = (1u64 << 52) as f64;
    ((position.floor() + pivot).to_bits() as u32).min(bins as u32) as usize
}

/// Ranks and selects.
pub trait OrderOps {
    /// Replaces the first `len` values of each row, none negative or NaN, by their [`centred_rank`]s
    /// among `total` values, of which `below` lie elsewhere and are less, and the rest are greater.
    /// `len` is below 2^31. Scratch is at most four times one row.
    fn rank(&self, stack: &mut Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>>;

    /// Counts the digits at bit `shift` of the wide values in `columns` of `row`, none negative or NaN, whose
    /// bits above that digit are `leading`. It adds to `counts`, which has an entry for each digit.
    fn count_digits(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        leading: u64,
        shift: u32,
        counts: &mut [u64],
    ) -> Result<()>;

    /// For each pair (i, j) of a wide tile, [offers](Near::offer) j to sample i and i to sample j.
    /// The entries are finite and not negative. `heaps` is stack rows × samples × `count`.
    fn nearest(&self, stacked: &Stacked, count: usize, heaps: &mut [Near]) -> Result<()>;
}
