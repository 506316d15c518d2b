//! How much of a stage is done, and which shards hold the rest.

use std::path::Path;

use repsim_core::{Error, Result};

use crate::planner::Shard;
use crate::run::Stage;

/// The state of one stage. The units of the prepare stage are the layers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Which stage.
    pub stage: Stage,
    /// How many of the stage's units are done.
    pub done: usize,
    /// How many units the stage has.
    pub units: usize,
    /// The share of the stage's cost that is done.
    pub share: f64,
    /// The number of shards that the stage was last run with.
    pub shards: usize,
    /// The shards with work left.
    pub unfinished: Vec<usize>,
}

impl Progress {
    /// `costs` has the cost of every unit, and `missing` the units that are not done, in ascending order.
    pub(super) fn new(stage: Stage, costs: &[f64], missing: &[usize], shards: usize) -> Self {
        let shard_of_unit = Shard::owners(costs, shards);
        let mut unfinished = Vec::from_iter(missing.iter().map(|&unit| shard_of_unit[unit]));
        // A shard's units are consecutive, so its repeats are adjacent.
        unfinished.dedup();

        // Each unit weighs 1 more than its cost, so that a unit that costs nothing still counts.
        let missing_weight: f64 = missing.iter().map(|&unit| costs[unit] + 1.0).sum();
        let total_weight: f64 = costs.iter().map(|cost| cost + 1.0).sum();
        Self {
            stage,
            done: costs.len() - missing.len(),
            units: costs.len(),
            share: 1.0 - missing_weight / total_weight.max(1.0),
            shards,
            unfinished,
        }
    }

    /// The unfinished shards as Slurm's `--array` takes them, such as `0-2,5`.
    pub fn unfinished_list(&self) -> String {
        let mut ranges = Vec::new();
        for consecutive in self.unfinished.chunk_by(|a, b| a + 1 == *b) {
            ranges.push(match consecutive {
                [first, .., last] => format!("{first}-{last}"),
                single => single[0].to_string(),
            });
        }
        ranges.join(",")
    }

    /// Fails unless the stage is done. The error says what to run.
    pub(super) fn require_done(&self, folder: &Path) -> Result<()> {
        let Self {
            stage,
            done,
            units,
            shards,
            ..
        } = self;
        let shown = folder.display().to_string();
        let quoted = shlex::try_quote(&shown).map_err(Error::failure)?;
        let Some(first_shard) = self.unfinished.first() else {
            return Ok(());
        };

        let list = self.unfinished_list();
        let under_slurm = if folder.join("slurm/submit.sh").exists() {
            format!(". Under Slurm: bash {quoted}/slurm/submit.sh {stage} {list}")
        } else {
            String::new()
        };
        Err(Error::failure(format!(
            "{shown}: the {stage} stage has {done} of {units} units done. Shards to run again, of {shards}: {list}. \
             For example: repsim work {quoted} --stage {stage} --shard {first_shard}/{shards}{under_slurm}",
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_that_is_done_goes_by_cost() {
        let progress = Progress::new(Stage::Score, &[5.0, 0.0, 0.0], &[1, 2], 1);
        assert_eq!(progress.done, 1);
        assert_eq!(progress.units, 3);
        assert_eq!(progress.share, 0.75);
        assert_eq!(progress.unfinished, [0]);
    }

    #[test]
    fn consecutive_shards_are_listed_as_a_range() {
        let mut progress = Progress::new(Stage::Score, &[1.0], &[], 1);
        assert_eq!(progress.unfinished_list(), "");
        progress.unfinished = vec![0, 1, 2, 5, 7, 8];
        assert_eq!(progress.unfinished_list(), "0-2,5,7-8");
    }
}
