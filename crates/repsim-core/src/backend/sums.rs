//! Sums over the pairs of samples, plain and resampled.

use std::any::Any;
use std::ops::Range;

use super::{Stack, Stacked, Whole};
use crate::{Error, Result, Slots, Tile};

/// The sums that [`SumOps::accumulate`] takes over a stack's rows S₀, S₁, …
#[derive(Clone, Debug, PartialEq)]
pub struct Sums {
    /// Sₐ·Sᵦ for the pair in each slot.
    pub products: Vec<f64>,
    /// Each row's sum, if asked for; else empty.
    pub totals: Vec<f64>,
}

/// [`Sums`] that may still lie on the device, in a back end's own type.
pub type Pending = Box<dyn Any + Send>;

/// As that type again.
pub fn own_pending<S: Any>(pending: Pending) -> Result<S> {
    pending
        .downcast()
        .map(|own| *own)
        .map_err(|_| Error::failure("a back end needs sums of its own"))
}

/// Multiplies a whole stack's rows with its shuffled rows, more quickly than a gather and a product would.
pub trait Shuffler: Send + Sync {
    /// For the pair (a, b) in each slot, the product of row a with row b in that order. It is taken over a tile, which is
    /// given with the column where it starts. The bits are those that [`SumOps::accumulate`] gives for a stack of
    /// `mixed_rows` rows. The slots of a row with itself in [`Slots::Against`] are unspecified.
    fn products(&self, order: &[usize], tile: (&Tile, usize), mixed_rows: usize) -> Result<Vec<f64>>;
}

/// The terms of [`SumOps::weighted_sums`]: the pair of rows in each slot, and then, for `totals`, each row alone.
pub fn weighted_terms(slots: Slots, totals: bool) -> Vec<(usize, Option<usize>)> {
    let alone = (0..if totals { slots.layers() } else { 0 }).map(|row| (row, None));
    slots.pairs().map(|(a, b)| (a, Some(b))).chain(alone).collect()
}

/// How often each sample occurs in each of several resamples.
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a> {
    /// Row-major, resamples × samples. Small whole numbers.
    pub counts: &'a [f32],
    /// The length of a row.
    pub samples: usize,
}

impl Weights<'_> {
    /// The number of resamples.
    pub fn resamples(&self) -> usize {
        self.counts.len() / self.samples
    }
}

/// Multiplies a stack's rows with each other.
pub trait SumOps {
    /// Multiplies the pairs of rows in `slots` over `columns`, after rounding them to the narrow type.
    /// `slots` covers all of the stack's rows, and is no square.
    /// Chunks of at most 4,096 terms are added in f64. In a stack of wide values, equal values give equal bits
    /// wherever `columns` starts, and however long the rows are. That need not hold in a stack for
    /// [products](super::Purpose::Products), which a GPU multiplies where it lies.
    fn accumulate(&self, stack: &Stack, columns: Range<usize>, slots: Slots, totals: bool) -> Result<Sums>;

    /// The same, without waiting for the device. The stack may be changed at once.
    fn accumulate_later(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        totals: bool,
    ) -> Result<Pending> {
        Ok(Box::new(self.accumulate(stack, columns, slots, totals)?))
    }

    /// Fetches several such sums together.
    fn collect(&self, pending: Vec<Pending>) -> Result<Vec<Sums>> {
        pending.into_iter().map(own_pending).collect()
    }

    /// A shuffler for these slots, if the back end has one. It takes as much memory as the stack with 15 more rows.
    fn shuffler(&self, _whole: &Whole, _slots: Slots) -> Result<Option<Box<dyn Shuffler>>> {
        Ok(None)
    }

    /// For each resample w and [term](weighted_terms) (a, b), Σ wᵢwⱼ·Sₐ(i, j)·Sᵦ(i, j) over the tile, where no b stands
    /// for ones. The result is resamples × terms. Products are wide.
    fn weighted_sums(&self, at: &Stacked, slots: Slots, totals: bool, weights: Weights) -> Result<Vec<f64>>;

    /// For stack row `row` and each resample w, the tile's Σⱼ wⱼS(i, j) for each of its rows i, then its
    /// Σᵢ wᵢS(i, j) for each of its columns j. The result is resamples × (rows + columns).
    fn weighted_margins(&self, at: &Stacked, row: usize, weights: Weights) -> Result<Vec<f64>>;

    /// For each row of centred ranks, adds wᵢwⱼ to the [`rank_bin`](super::rank_bin) of each pair's rank. `weights` is one
    /// resample, and `tally` is stack rows × (`bins` + 1).
    fn tally(&self, at: &Stacked, weights: &[f32], bins: usize, tally: &mut [u64]) -> Result<()>;

    /// For each row of centred ranks, stores √(wᵢwⱼ) · `table`[row][[`rank_bin`](super::rank_bin)] at the start of that
    /// row of `out`, a stack for products. `table` is laid out as a tally. Pairs of weight 0 may be left out, so it
    /// says how many columns it has filled.
    fn reweigh(
        &self,
        at: &Stacked,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &mut Stack,
    ) -> Result<usize>;
}
