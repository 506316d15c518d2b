//! Reads a run's checkpoints, to find what is done and what is missing.
//!
//! The prepare stage saves each layer's *survey*, its statistics, and its *spill files*, which hold what the score stage
//! needs of it. The score stage saves *partials*, the sums of its units of work. A *gap* is a range of units that no
//! checkpoint covers.

use std::ops::Range;

use repsim_core::Result;
use repsim_io::store::{Spill, Store};

use super::progress::Progress;
use super::worker_notes;
use crate::measures;
use crate::plan::Plan;
use crate::planner::{layer_costs, unit_costs};
use crate::prepare::Surveys;
use crate::request::Control;
use crate::run::Stage;
use crate::run::checkpoints::{Checkpoints, Partials, Payload};

/// Reads and checks a run's checkpoints.
pub struct Audit<'a> {
    pub plan: &'a Plan,
    pub store: &'a Store,
    pub control: &'a Control,
    /// The number of shards to report progress for. `None` takes the number that the last worker recorded.
    pub shards: Option<usize>,
}

impl Audit<'_> {
    fn checkpoints<P: Payload>(&self) -> Checkpoints<'_, P> {
        // An audit saves nothing, so it needs no check before a save.
        Checkpoints::new(self.store, self.control, &|| Ok(()))
    }

    fn layers(&self) -> Range<usize> {
        0..self.plan.shape.layers()
    }

    fn progress(&self, stage: Stage, costs: &[f64], missing: impl Iterator<Item = usize>) -> Progress {
        let noted_shards = || {
            let note = worker_notes::read_shard_note(self.store.folder().ok()?, stage)?;
            Some(note.count)
        };
        let shards = self.shards.or_else(noted_shards).unwrap_or(1).max(1);
        Progress::new(stage, costs, &Vec::from_iter(missing), shards)
    }

    /// The surveys that have been saved so far.
    pub fn surveys(&self) -> Result<Surveys> {
        let (surveys, _gaps) = self.checkpoints().collect(&self.layers())?;
        Ok(surveys)
    }

    /// The state of the prepare stage by its surveys alone. A merge needs no spill files.
    pub fn prepare_progress_without_spills(&self, surveys: &Surveys) -> Progress {
        let missing = self.layers().filter(|&layer| !surveys.has(layer));
        self.progress(Stage::Prepare, &layer_costs(self.plan), missing)
    }

    /// The state of the prepare stage, in which a layer is done if it has its survey and all its spill files.
    pub fn prepare_progress(&self, surveys: &Surveys) -> Progress {
        let groups = measures::groups(self.plan);
        let has_spill_files = |layer: usize| {
            let mut kinds = groups
                .iter()
                .flat_map(|group| group.spill_kinds(self.plan, surveys, layer));
            kinds.all(|kind| Spill::new(self.store, &kind, layer).exists())
        };
        let missing = self
            .layers()
            .filter(|&layer| !surveys.has(layer) || !has_spill_files(layer));
        self.progress(Stage::Prepare, &layer_costs(self.plan), missing)
    }

    /// The state of the score stage.
    pub fn score_progress(&self, surveys: &Surveys) -> Result<Progress> {
        let costs = self.score_costs(surveys);
        let gaps = self.checkpoints::<Partials>().gaps(&(0..costs.len()))?;
        Ok(self.progress(Stage::Score, &costs, gaps.into_iter().flatten()))
    }

    /// The sum of all that the score stage has saved, and that stage's state.
    pub fn partials(&self, surveys: &Surveys) -> Result<(Partials, Progress)> {
        let costs = self.score_costs(surveys);
        let (partials, gaps) = self.checkpoints().collect(&(0..costs.len()))?;
        let progress = self.progress(Stage::Score, &costs, gaps.into_iter().flatten());
        Ok((partials, progress))
    }

    /// The cost of each unit of the score stage. The list of units can depend on the surveys, but only a complete set of
    /// surveys is taken into account.
    fn score_costs(&self, surveys: &Surveys) -> Vec<f64> {
        let is_complete = self.layers().all(|layer| surveys.has(layer));
        unit_costs(&self.plan.units(is_complete.then_some(surveys)))
    }
}
