//! Operations for resamples, which weight the samples, and for shuffles, which permute them.
//!
//! Sₐ(i, j) is the entry for the samples i and j in row a of a stack, and wᵢ is how often sample i occurs in a
//! resample.

use std::any::Any;
use std::ops::Range;

use super::{Stack, StackedTile};
use crate::{Result, Slots, Tile};

/// Rows of a stack that hold all the pairs of `samples` samples, in the order of [`Tile::triangle`].
pub struct FullTriangle<'a, S = Stack> {
    /// The stack, of wide values.
    pub stack: &'a S,
    /// The number of samples, which is below 2^16.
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
    /// For the pair (a, b) in each slot, Σ Sₐ(i, j)·Sᵦ(`permutation[i]`, `permutation[j]`) over one tile. The tile is
    /// given with the column of the triangle where it starts.
    ///
    /// Without a shuffler, the caller would gather unshuffled and shuffled rows into one stack, of `mixed_rows` rows.
    /// These sums have the same bits as [`SumOps`](super::SumOps) gives for that stack. The slots of a row with itself
    /// in [`Slots::Against`] are unspecified.
    fn products(
        &self,
        permutation: &[usize],
        tile_and_start: (&Tile, usize),
        mixed_rows: usize,
    ) -> Result<Vec<f64>>;
}

/// The terms of [`ReplicateOps::weighted_sums`]: the pair of rows in each slot, and then, if `with_totals` is set,
/// each row alone, as (row, `None`).
pub fn weighted_terms(slots: Slots, with_totals: bool) -> Vec<(usize, Option<usize>)> {
    let mut terms: Vec<_> = slots.pairs().map(|(a, b)| (a, Some(b))).collect();
    if with_totals {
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
    /// Copies shuffled tiles into a wide stack, from the given row on: each of the triangle's `rows` under the first
    /// permutation, then each under the second, and so on. Under the permutation p, the pair (i, j) of `tile` gets the
    /// entry (`p[i]`, `p[j]`).
    fn gather(
        &self,
        triangle: &FullTriangle,
        rows: Range<usize>,
        permutations: &[&[usize]],
        tile: &Tile,
        out_and_first_row: (&mut Stack, usize),
    ) -> Result<()>;

    /// A shuffler for these slots, if the back end has one. It holds a copy of the stack, padded with up to 15 rows.
    fn shuffler(&self, _triangle: &FullTriangle, _slots: Slots) -> Result<Option<Box<dyn Shuffler>>> {
        Ok(None)
    }

    /// For each resample w and [term](weighted_terms) (a, b), Σ wᵢwⱼ·Sₐ(i, j)·Sᵦ(i, j) over the tile. A term without
    /// b leaves out that factor. The result is resamples × terms. The products are taken in the wide type.
    fn weighted_sums(
        &self,
        stacked: &StackedTile,
        slots: Slots,
        with_totals: bool,
        weights: Weights,
    ) -> Result<Vec<f64>>;

    /// For stack row `row` and each resample w, the tile's Σⱼ wⱼS(i, j) for each of its rows i, then its
    /// Σᵢ wᵢS(i, j) for each of its columns j. The result is resamples × (rows + columns).
    fn weighted_margins(&self, stacked: &StackedTile, row: usize, weights: Weights) -> Result<Vec<f64>>;

    /// Makes a histogram of each stack row's centred ranks in one resample: each pair adds wᵢwⱼ to the entry of `tally`
    /// for its [`rank_bin`](super::rank_bin). `weights` holds w, and `tally` is stack rows × (`bins` + 1).
    fn tally(&self, stacked: &StackedTile, weights: &[f32], bins: usize, tally: &mut [u64]) -> Result<()>;

    /// Looks up each pair's [`rank_bin`](super::rank_bin) in `table`, which is stack rows × (`bins` + 1), and stores
    /// √(wᵢwⱼ) times that entry in the same row of `out`, a stack for products. A dot product of two such rows then
    /// counts the pair wᵢwⱼ times.
    ///
    /// Pairs of weight 0 may be left out, so it returns how many columns of `out` it has filled, from column 0.
    fn reweigh(
        &self,
        stacked: &StackedTile,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &mut Stack,
    ) -> Result<usize>;
}
