//! The pairs of layers that a result needs, numbered so that one flat list holds a value for each.

use std::ops::Range;

/// Where the pair {a, b} lies in a packed triangle that includes its diagonal.
pub fn pair_index(a: usize, b: usize) -> usize {
    let low = a.min(b);
    let high = a.max(b);
    high * (high + 1) / 2 + low
}

/// Pairs (a, b) of layers, or of the rows of a stack. Each has a *slot*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slots {
    /// All a ≤ b among this many, for a symmetric measure.
    Triangle(usize),
    /// All pairs among this many, in both directions.
    Square(usize),
    /// Each layer with itself, for its norm. Then each of the first `rows` layers with each of the `columns` that follow them.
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
                let with_itself = rows + columns;
                with_itself + a * columns + (b - rows)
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
