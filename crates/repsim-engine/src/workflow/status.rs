//! How much of a plan is done, and which shards hold the rest.

use std::ops::Range;
use std::path::Path;

use repsim_core::{Error, Result};
use repsim_io::store::{Spill, Store};

use super::notes;
use crate::measures;
use crate::plan::Plan;
use crate::planner::{Shard, layer_costs, unit_costs};
use crate::prepare::Surveys;
use crate::request::Control;
use crate::run::Stage;
use crate::run::checkpoints::{Checkpoints, Partials};

/// The state of one stage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Which stage.
    pub stage: Stage,
    /// Its layers or units that are done.
    pub done: usize,
    /// All of them.
    pub units: usize,
    /// The share of its cost that is done.
    pub share: f64,
    /// The number of shards that it was last run with.
    pub shards: usize,
    /// Those with work left.
    pub unfinished: Vec<usize>,
}

impl Progress {
    fn new(stage: Stage, costs: &[f64], missing: &[usize], shards: usize) -> Self {
        let owners = Shard::owners(costs, shards);
        let mut unfinished: Vec<usize> = missing.iter().map(|&unit| owners[unit]).collect();
        unfinished.dedup();
        let left = missing.iter().map(|&unit| costs[unit] + 1.0).sum::<f64>()
            / costs.iter().map(|cost| cost + 1.0).sum::<f64>().max(1.0);
        Self {
            stage,
            done: costs.len() - missing.len(),
            units: costs.len(),
            share: 1.0 - left,
            shards,
            unfinished,
        }
    }

    /// The unfinished shards as Slurm's `--array` takes them, such as `0-2,5`.
    pub fn unfinished_list(&self) -> String {
        let runs = self.unfinished.chunk_by(|a, b| a + 1 == *b);
        let runs = runs.map(|run| {
            if let [first, .., last] = run {
                format!("{first}-{last}")
            } else {
                run[0].to_string()
            }
        });
        runs.collect::<Vec<_>>().join(",")
    }

    /// Fails unless the stage is done, and says what to run.
    pub(super) fn require(&self, folder: &Path) -> Result<()> {
        let Self {
            stage,
            done,
            units,
            shards,
            ..
        } = self;
        let has_scripts = folder.join("slurm/submit.sh").exists();
        let folder = folder.display();
        let list = self.unfinished_list();
        let quoted = shlex::try_quote(&folder.to_string())
            .map_err(Error::failure)?
            .into_owned();
        let Some(first) = self.unfinished.first() else {
            return Ok(());
        };
        let under_slurm = if has_scripts {
            format!(". Under Slurm: bash {quoted}/slurm/submit.sh {stage} {list}")
        } else {
            String::new()
        };
        Err(Error::failure(format!(
            "{folder}: the {stage} stage has {done} of {units} units done. Shards to run again, of {shards}: {list}. \
             For example: repsim work {quoted} --stage {stage} --shard {first}/{shards}{under_slurm}",
        )))
    }
}

/// Reads and checks a run's checkpoints.
pub(super) struct Audit<'a> {
    pub plan: &'a Plan,
    pub store: &'a Store,
    pub control: &'a Control,
    /// How many shards to reckon with, if not as many as the last worker had.
    pub shards: Option<usize>,
}

impl Audit<'_> {
    fn progress(&self, stage: Stage, costs: &[f64], missing: impl Iterator<Item = usize>) -> Progress {
        let noted = || Some(notes::shards(self.store.folder().ok()?, stage)?.0);
        Progress::new(
            stage,
            costs,
            &Vec::from_iter(missing),
            self.shards.or_else(noted).unwrap_or(1).max(1),
        )
    }

    /// The surveys so far, and the state of the prepare stage without its spill files.
    pub fn surveys(&self) -> Result<(Surveys, Progress)> {
        let layers = 0..self.plan.shape.layers();
        let (surveys, _): (Surveys, _) =
            Checkpoints::new(self.store, self.control, &|| Ok(())).collect(&layers)?;
        let progress = self.progress(
            Stage::Prepare,
            &layer_costs(self.plan),
            layers.filter(|&layer| !surveys.has(layer)),
        );
        Ok((surveys, progress))
    }

    /// The state of that stage with them.
    pub fn prepared(&self, surveys: &Surveys) -> Progress {
        let groups = measures::groups(self.plan);
        let lacks = |&layer: &usize| {
            let mut kinds = groups
                .iter()
                .flat_map(|group| group.spills(self.plan, surveys, layer));
            !surveys.has(layer)
                || kinds.any(|kind| !Spill::new(self.store, &kind, layer).is_ok_and(|file| file.exists()))
        };
        self.progress(
            Stage::Prepare,
            &layer_costs(self.plan),
            (0..self.plan.shape.layers()).filter(lacks),
        )
    }

    /// What `read` makes of the score stage's checkpoints, and its state.
    pub fn scored<T>(
        &self,
        surveys: &Surveys,
        read: impl Fn(&Checkpoints<Partials>, &Range<usize>) -> Result<(T, Vec<Range<usize>>)>,
    ) -> Result<(T, Progress)> {
        let units = self.plan.units(
            (0..self.plan.shape.layers())
                .all(|layer| surveys.has(layer))
                .then_some(surveys),
        );
        let (found, gaps) = read(
            &Checkpoints::new(self.store, self.control, &|| Ok(())),
            &(0..units.len()),
        )?;
        Ok((
            found,
            self.progress(Stage::Score, &unit_costs(&units), gaps.into_iter().flatten()),
        ))
    }
}
