//! The value of the option `neighbors`.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How many neighbours of each sample are compared: one k, or several. It comes from a number, from a list of numbers,
/// or from text such as `5,10,20`.
///
/// With several, each layer is searched once, and each measure of neighbours gives a result
/// [at each k](repsim_core::Measure::at_k).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Recorded", into = "Recorded")]
pub struct NeighborCounts(Vec<usize>);

/// The counts as `run.json` has them.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Recorded {
    One(usize),
    Several(Vec<usize>),
}

impl NeighborCounts {
    /// The counts, in the order that they were given.
    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }

    /// Whether there is a count, and none is 0 or comes twice.
    pub(super) fn are_valid(&self) -> bool {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        sorted.first().is_some_and(|&least| least > 0) && sorted.is_sorted_by(|a, b| a < b)
    }
}

impl From<usize> for NeighborCounts {
    fn from(count: usize) -> Self {
        Self(vec![count])
    }
}

impl From<Vec<usize>> for NeighborCounts {
    fn from(counts: Vec<usize>) -> Self {
        Self(counts)
    }
}

impl From<&[usize]> for NeighborCounts {
    fn from(counts: &[usize]) -> Self {
        Self(counts.to_vec())
    }
}

impl<const N: usize> From<[usize; N]> for NeighborCounts {
    fn from(counts: [usize; N]) -> Self {
        Self(counts.to_vec())
    }
}

impl From<Recorded> for NeighborCounts {
    fn from(recorded: Recorded) -> Self {
        match recorded {
            Recorded::One(count) => count.into(),
            Recorded::Several(counts) => counts.into(),
        }
    }
}

impl From<NeighborCounts> for Recorded {
    fn from(counts: NeighborCounts) -> Self {
        match counts.0[..] {
            [count] => Self::One(count),
            _ => Self::Several(counts.0),
        }
    }
}

impl FromStr for NeighborCounts {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let counts = text.split_terminator(',').map(|count| count.trim().parse());
        counts.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for NeighborCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.pad("empty");
        }
        f.pad(&Vec::from_iter(self.0.iter().map(usize::to_string)).join(","))
    }
}
