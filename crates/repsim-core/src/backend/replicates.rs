//! Operations for resamples, which weight the samples, and for shuffles, which permute them.

use std::any::Any;
use std::ops::Range;

use super::{Stack, Stacked};
use crate::{Result, Slots, Tile};

/// Rows of a stack that hold all the pairs of `samples` samples, in the order of [`Tile::triangle`].
pub struct FullTriangle<'a, S = Stack> {
    /// The stack, of wide values.
    pub stack: &'a S,
    /// Fewer than 2^16.
    pub samples: usize,
    /// The edge of its tiles.
    pub edge: usize,
}

impl<'a> FullTriangle<'a> {
    /// Recovers the back end's type of stack, as [`Stack::downcast`] does.
    pub fn downcast<S: Any>(&self) -> Result<FullTriangle<'a, S>> {
        Ok(FullTriangle {
            stack: self.stack.downcast()?,
            samples: self.samples,
            edge: self.edge,
        })
    }
}

/// Multiplies a [`FullTriangle`]'s rows with its shuffled rows, more quickly than a gather and a product would.
pub trait Shuffler: Send + Sync {
    /// For the pair (a, b) in each slot, the product of row a with row b, whose samples are permuted by `order`. It is
    /// taken over one tile, which is given with the column where it starts.
    ///
    /// The bits are those that [`SumOps`](super::SumOps) gives for a stack of `mixed_rows` rows. The slots of a row
    /// with itself in [`Slots::Against`] are unspecified.
    fn products(&self, order: &[usize], tile: (&Tile, usize), mixed_rows: usize) -> Result<Vec<f64>>;
}

/// The terms of [`ReplicateOps::weighted_sums`]: the pair of rows in each slot, and then, for `totals`, each row alone.
pub fn weighted_terms(slots: Slots, totals: bool) -> Vec<(usize, Option<usize>)> {
    let mut terms: Vec<_> = slots.pairs().map(|(a, b)| (a, Some(b))).collect();
    if totals {
        terms.extend((0..slots.layers()).map(|row| (row, None)));
    }
    terms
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

/// Weights and permutes the samples of tiles that are already computed.
pub trait ReplicateOps {
    /// Copies shuffled tiles into `out`, a wide stack that is given with the first row to fill. It fills one row for each
    /// order and, within that, for each of `rows`. The pair (i, j) of `tile` gets the entry (`order[i]`, `order[j]`).
    fn gather(
        &self,
        triangle: &FullTriangle,
        rows: Range<usize>,
        orders: &[&[usize]],
        tile: &Tile,
        out: (&mut Stack, usize),
    ) -> Result<()>;

    /// A shuffler for these slots, if the back end has one. It takes as much memory as the stack with 15 more rows.
    fn shuffler(&self, _triangle: &FullTriangle, _slots: Slots) -> Result<Option<Box<dyn Shuffler>>> {
        Ok(None)
    }

    /// For each resample w and [term](weighted_terms) (a, b), Σ wᵢwⱼ·Sₐ(i, j)·Sᵦ(i, j) over the tile. A term without
    /// b leaves out that factor. The result is resamples × terms. Products are wide.
    fn weighted_sums(
        &self,
        stacked: &Stacked,
        slots: Slots,
        totals: bool,
        weights: Weights,
    ) -> Result<Vec<f64>>;

    /// For stack row `row` and each resample w, the tile's Σⱼ wⱼS(i, j) for each of its rows i, then its
    /// Σᵢ wᵢS(i, j) for each of its columns j. The result is resamples × (rows + columns).
    fn weighted_margins(&self, stacked: &Stacked, row: usize, weights: Weights) -> Result<Vec<f64>>;

    /// For each row of centred ranks, adds wᵢwⱼ to the [`rank_bin`](super::rank_bin) of each pair's rank. `weights` is one
    /// resample's, and `tally` is stack rows × (`bins` + 1).
    fn tally(&self, stacked: &Stacked, weights: &[f32], bins: usize, tally: &mut [u64]) -> Result<()>;

    /// For each row of centred ranks, stores √(wᵢwⱼ) times that row's entry of `table` for the pair's
    /// [`rank_bin`](super::rank_bin), at the start of the same row of `out`, a stack for products. `table` is laid out as
    /// a tally. Pairs of weight 0 may be left out, so it returns how many columns it has filled.
    fn reweigh(
        &self,
        stacked: &Stacked,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &mut Stack,
    ) -> Result<usize>;
}
