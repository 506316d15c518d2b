//! The pairs of layers that a result needs, numbered so that one flat list holds a value for each.
//!
//! *Rows* and *columns* here are those of the matrix of scores, so both are layers.

use std::ops::Range;

/// Where the pair {a, b} lies in a packed triangle that includes its diagonal: (0, 0), (0, 1), (1, 1), (0, 2), ….
/// So `pair_index(0, n)` is also the number of pairs a ≤ b < n.
pub fn pair_index(a: usize, b: usize) -> usize {
    let low = a.min(b);
    let high = a.max(b);
    high * (high + 1) / 2 + low
}

/// Pairs (a, b) of layers, or of the rows of a stack. A pair's *slot* is its index in the flat list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slots {
    /// All a ≤ b among this many, for a symmetric measure.
    Triangle(usize),
    /// All pairs among this many, in both directions.
    Square(usize),
    /// `rows` layers, followed by the `columns` layers that they are scored against. The first slots pair each layer
    /// with itself, for its norm. The rest are the `rows` × `columns` scores, row by row.
    #[allow(missing_docs)]
    Against { rows: usize, columns: usize },
}

impl Slots {
    /// The layers that come first in a pair, and those that come second.
    pub fn sides(self) -> [Range<usize>; 2] {
        match self {
            Self::Triangle(layers) | Self::Square(layers) => [0..layers, 0..layers],
            Self::Against { rows, columns } => [0..rows, rows..rows + columns],
        }
    }

    /// The layers that come first in a pair.
    pub fn rows(self) -> Range<usize> {
        let [rows, _] = self.sides();
        rows
    }

    /// The layers that come second in a pair.
    pub fn columns(self) -> Range<usize> {
        let [_, columns] = self.sides();
        columns
    }

    /// The number of layers.
    pub fn layers(self) -> usize {
        self.columns().end
    }

    /// The number of slots.
    pub fn count(self) -> usize {
        match self {
            Self::Triangle(layers) => layers * (layers + 1) / 2,
            Self::Square(layers) => layers * layers,
            Self::Against { rows, columns } => rows + columns + rows * columns,
        }
    }

    /// The slot of a pair that has one.
    pub fn slot(self, a: usize, b: usize) -> usize {
        match self {
            Self::Triangle(_) => pair_index(a, b),
            Self::Square(layers) => b * layers + a,
            Self::Against { .. } if a == b => a,
            Self::Against { rows, columns } => {
                let norm_slots = rows + columns;
                norm_slots + a * columns + (b - rows)
            }
        }
    }

    /// The pair in a slot.
    pub fn pair(self, slot: usize) -> (usize, usize) {
        match self {
            Self::Triangle(_) => {
                // Inverts `pair_index`: `high` is the largest h with h(h + 1)/2 ≤ slot.
                let high = ((8 * slot + 1).isqrt() - 1) / 2;
                (slot - pair_index(0, high), high)
            }
            Self::Square(layers) => (slot % layers, slot / layers),
            Self::Against { rows, columns } => match slot.checked_sub(rows + columns) {
                Some(cell) => (cell / columns, rows + cell % columns),
                None => (slot, slot),
            },
        }
    }

    /// Every pair, slot by slot.
    pub fn pairs(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.count()).map(move |slot| self.pair(slot))
    }

    /// Whether a pair is in the result, rather than needed for a norm alone.
    pub fn is_scored(self, (a, b): (usize, usize)) -> bool {
        a != b || !matches!(self, Self::Against { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_has_its_own_slot() {
        let against =
            [(3, 2), (1, 4), (3, 0), (0, 2)].map(|(rows, columns)| Slots::Against { rows, columns });
        for slots in [Slots::Triangle(5), Slots::Square(4)].into_iter().chain(against) {
            assert!(
                slots.pairs().map(|(a, b)| slots.slot(a, b)).eq(0..slots.count()),
                "{slots:?}"
            );
            assert!(slots.pairs().all(|(a, b)| a.max(b) < slots.layers()));
        }
    }
}
