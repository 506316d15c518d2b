//! How units are shared out between processes.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use repsim_core::{Error, Result};

/// One of several parts of a stage, of about equal cost. It parses from, and prints as, `I/N`: its index from 0, and
/// the number of shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Shard `index`, from 0, of `count`.
    pub fn new(index: usize, count: usize) -> Result<Self> {
        if index >= count {
            return Err(Error::input(format!(
                "there is no shard {index} of {count}: shards count from 0"
            )));
        }
        Ok(Self { index, count })
    }

    /// The number of shards.
    pub fn count(self) -> usize {
        self.count
    }

    /// Each unit's shard. The cumulative cost is cut into `count` equal parts, and a unit goes where its midpoint lies.
    pub(crate) fn owners(costs: &[f64], count: usize) -> Vec<usize> {
        // A unit that costs nothing still counts a little, so that such units are spread too.
        let padded_costs = costs.iter().map(|cost| cost + 1.0);
        let total: f64 = padded_costs.clone().sum();
        let mut cost_so_far = 0.0;
        let mut owners = Vec::with_capacity(costs.len());
        for cost in padded_costs {
            cost_so_far += cost;
            let midpoint = cost_so_far - cost / 2.0;
            let owner = (midpoint / total * count as f64) as usize;
            owners.push(owner.min(count - 1));
        }
        owners
    }

    /// The units that this shard gets, if those in the range `within` are shared out. `costs` covers all units.
    pub(crate) fn part(self, costs: &[f64], within: &Range<usize>) -> Range<usize> {
        let owners = Self::owners(&costs[within.clone()], self.count);
        let first_unit_of = |shard: usize| within.start + owners.partition_point(|&owner| owner < shard);
        first_unit_of(self.index)..first_unit_of(self.index + 1)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .map(|(index, count)| (index.parse(), count.parse()));
        match numbers {
            Some((Ok(index), Ok(count))) => Self::new(index, count),
            _ => Err(Error::input(format!(
                "'{text}' is not a shard: write I/N, such as 0/8"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_parses_from_what_it_prints() {
        let shard = Shard::new(3, 8).unwrap();
        assert_eq!(shard.to_string().parse::<Shard>().unwrap(), shard);
        for wrong in ["8/8", "3", "-1/8", "a/b", "0/0"] {
            assert!(wrong.parse::<Shard>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn shards_tile_the_units_and_differ_by_at_most_one_unit_of_cost() {
        let costs: Vec<f64> = (0..200).map(|unit| if unit < 50 { 9e6 } else { 1e6 }).collect();
        for count in [1, 3, 7, 64, 500] {
            let mut next = 0;
            for index in 0..count {
                let part = Shard::new(index, count).unwrap().part(&costs, &(0..200));
                assert_eq!(part.start, next);
                next = part.end;
                assert!((costs[part].iter().sum::<f64>() - 6e8 / count as f64).abs() <= 9e6);
            }
            assert_eq!(next, 200);
        }
    }
}
