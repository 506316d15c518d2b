//! The results of some units, in a form that adds up to the same bits in any order.

use std::collections::BTreeMap;

use rayon::prelude::*;
use repsim_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::largest::Largest;

/// Sums are fixed-point, because integer addition is associative: one number per layer pair then
/// serves any grouping of tiles into shards and checkpoints. They are means of products of values up
/// to 2^15, so 31 bits lie above the point and 96 below.
const ONE: f64 = (1u128 << 96) as f64;

/// The fewest terms that are worth another thread.
const TERMS_PER_TASK: usize = 1 << 12;

/// A list of sums that many units add to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sum {
    /// Means over the pairs of samples, for one of a group's stacks.
    Means { member: usize },
    /// That stack's rows × the samples of the tiles that start at `first`.
    Margins { member: usize, first: usize },
    /// The outcome of the shuffles, for the measure at this place in the group.
    Chance { measure: usize },
    /// The same for the summaries of pairs of models.
    SummaryChance { measure: usize },
}

/// A list that is made of pieces, each from one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Values {
    /// A number for each layer.
    Statistics,
    /// A number for each slot.
    Slots,
    /// A piece for each slot, with a number for each column of its second layer.
    ByColumn,
    /// The rows' layers whose scores a reader should doubt.
    Doubted,
    /// Resamples × slots, for the measure at this place in the group.
    Resamples { measure: usize },
    /// Each target's noise ceiling, for the measure at this place in the request.
    Ceilings { measure: usize },
}

/// What some units of one group have given.
#[derive(Default, Serialize, Deserialize)]
pub struct Partial {
    sums: BTreeMap<Sum, Vec<i128>>,
    /// Each with the place where it starts.
    pieces: BTreeMap<(Values, usize), Vec<f64>>,
    /// By a measure's place in the group: the largest values of each summary under shuffles.
    largest: BTreeMap<usize, Largest>,
}

impl Partial {
    pub fn piece(list: Values, first: usize, values: Vec<f64>) -> Self {
        Self {
            pieces: [((list, first), values)].into(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, sum: Sum, terms: &[f64]) -> Result<()> {
        if !terms
            .par_iter()
            .with_min_len(TERMS_PER_TASK)
            .all(|term| term.abs() < 2e9)
        {
            return Err(Error::failure(
                "a unit's sums are out of range: an input has changed during the run, or the device is faulty",
            ));
        }
        let sums = self.sums.entry(sum).or_insert_with(|| vec![0; terms.len()]);
        let pairs = sums.par_iter_mut().zip(terms).with_min_len(TERMS_PER_TASK);
        pairs.for_each(|(sum, term)| *sum = sum.wrapping_add((term * ONE) as i128));
        Ok(())
    }

    fn add_fixed(&mut self, sum: Sum, terms: Vec<i128>) {
        match self.sums.get_mut(&sum) {
            Some(sums) => sums
                .iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum = sum.wrapping_add(term)),
            None => drop(self.sums.insert(sum, terms)),
        }
    }

    pub fn add_largest(&mut self, measure: usize, largest: Largest) {
        match self.largest.get_mut(&measure) {
            Some(known) => known.absorb(&largest),
            None => drop(self.largest.insert(measure, largest)),
        }
    }

    pub fn largest(&self, measure: usize) -> Option<&Largest> {
        self.largest.get(&measure)
    }

    pub fn absorb(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
        other
            .largest
            .into_iter()
            .for_each(|(measure, largest)| self.add_largest(measure, largest));
        other
            .sums
            .into_iter()
            .for_each(|(sum, terms)| self.add_fixed(sum, terms));
    }

    /// It is empty if no unit added to it.
    pub fn sum(&self, sum: Sum) -> Vec<f64> {
        self.sums
            .get(&sum)
            .into_iter()
            .flatten()
            .map(|&sum| sum as f64 / ONE)
            .collect()
    }

    pub fn pieces(&self, list: Values) -> impl Iterator<Item = &[f64]> {
        self.pieces
            .range((list, 0)..=(list, usize::MAX))
            .map(|(_, piece)| &piece[..])
    }

    pub fn piece_at(&self, list: Values, first: usize) -> Option<&[f64]> {
        self.pieces.get(&(list, first)).map(Vec::as_slice)
    }

    pub fn values(&self, list: Values) -> Vec<f64> {
        self.pieces(list).flatten().copied().collect()
    }
}
