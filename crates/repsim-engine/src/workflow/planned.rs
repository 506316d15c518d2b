//! A folder whose work is under way: its shards, its state and its merge.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use repsim_core::{Error, Result};
use repsim_io::Dataset;
use repsim_io::store::{Store, sync_folder};

use super::merge::merge;
use super::status::{Audit, Progress};
use super::{notes, work_folder};
use crate::plan::Plan;
use crate::planner::Shard;
use crate::request::{Control, GpuSetup, Hardware, Shape};
use crate::results::frozen::{FrozenPlan, Spec};
use crate::results::inputs::{Hashes, Verdict};
use crate::results::tables::Results;
use crate::results::upgrade;
use crate::run::{Runner, Site, Stage};

/// A folder with a plan.
#[derive(Clone)]
pub struct PlannedFolder {
    pub(super) path: PathBuf,
    /// What the plan fixed.
    pub frozen: FrozenPlan,
    pub(super) store: Arc<Store>,
    /// The finished run that it extends, if any.
    pub(super) old: Option<Results>,
}

impl PlannedFolder {
    /// The budget that this process works in. The plan's stays an upper bound, since the user may have given it.
    fn limited(&self, hardware: &Hardware) -> Hardware {
        Hardware {
            memory: Some(
                hardware
                    .memory
                    .unwrap_or_else(|| hardware.memory().min(self.frozen.plan.memory)),
            ),
            ..*hardware
        }
    }

    fn audit<'a>(&'a self, shards: Option<usize>, control: &'a Control) -> Audit<'a> {
        Audit {
            plan: &self.frozen.plan,
            store: &self.store,
            control,
            shards,
        }
    }

    /// The hashes of the layers that its work, or the run that it extends, has read.
    fn hashes(&self, control: &Control) -> Result<Hashes> {
        let has_surveys = upgrade::computes_alike(self.frozen.first_format);
        let mut hashes = if has_surveys {
            self.audit(None, control).surveys()?.0.contents
        } else {
            Hashes::new()
        };
        let old = self
            .old
            .as_ref()
            .and_then(|old| old.record.hashes())
            .unwrap_or_default();
        let places = self
            .frozen
            .plan
            .prior_run
            .iter()
            .flat_map(|known| known.places.iter().enumerate());
        hashes.extend(places.filter_map(|(layer, place)| Some((layer, *old.get(place.as_ref()?)?))));
        Ok(hashes)
    }

    /// The plan for `zoo`, if that holds the planned inputs wherever they lie, or else which of them has changed.
    pub(super) fn adopt(&self, zoo: &Dataset, control: &Control) -> Result<Result<Self, String>> {
        let FrozenPlan {
            mut plan,
            version,
            planned_at,
            first_format,
            ..
        } = self.frozen.clone();
        if let Some(why) = upgrade::outdated(first_format, &plan.request) {
            return Ok(Err(why));
        }
        let keeps_work = upgrade::computes_alike(first_format);
        if let Some(known) = plan
            .prior_run
            .as_mut()
            .filter(|_| !upgrade::keeps_replicates(first_format))
        {
            // The run that it extends lacks some of the figures for pairs of models.
            known.has_whole_model.fill(false);
        }
        let spec = Spec {
            version,
            request: plan.request.clone(),
            tile: None,
            extend: false,
        };
        let mut now = FrozenPlan::new(
            &spec,
            zoo,
            Plan {
                shape: Shape::of(zoo)?,
                ..plan
            },
        )
        .fingerprinted(zoo)?;
        now.planned_at = planned_at;
        let lacks_hashes = self.old.as_ref().is_some_and(|old| old.record.hashes().is_none());
        let hashes = || {
            if lacks_hashes {
                Ok(None)
            } else {
                self.hashes(control).map(Some)
            }
        };
        Ok(match self.frozen.judge(&mut now, zoo, hashes)? {
            Verdict::Untouched => Ok(self.clone()),
            Verdict::Moved => {
                if keeps_work {
                    control.note("the inputs were moved or touched, and hold what they did");
                } else {
                    control.note("an earlier release began this run, so its work is done again");
                    work_folder::discard_work(&self.path);
                }
                work_folder::write(&self.path, &now, true)?;
                Ok(Self {
                    frozen: now,
                    ..self.clone()
                })
            }
            Verdict::Changed(change) => Err(change),
        })
    }

    /// The planned zoo, if its files hold what they did.
    fn reopen(
        &self,
        stage: Stage,
        hardware: &Hardware,
        control: &Control,
    ) -> Result<(Self, Dataset<'static>)> {
        if !self.frozen.arrays.is_empty() {
            return Err(Error::input(
                "this run was planned from arrays, so only a program that holds them can finish it",
            ));
        }
        let advice = "If the inputs have moved, give the same plan their new paths";
        let mut inputs = self.frozen.inputs.clone();
        inputs.read.budget = repsim_io::ReadBudget(self.limited(hardware).memory());
        inputs.read.is_verified = stage == Stage::Score;
        let zoo = Dataset::reopen(&inputs, &self.frozen.manifest).map_err(|error| {
            if repsim_io::is_refusal(&error) {
                error
            } else {
                Error::new(error.kind(), format!("{}. {advice}", error.marked()))
            }
        })?;
        match self.adopt(&zoo, control)? {
            Ok(planned) => Ok((planned, zoo)),
            Err(change) => Err(Error::input(format!(
                "{change}. Put the inputs back, or plan again with another ⟦out⟧"
            ))),
        }
    }

    /// The results, if another process has finished the same run.
    fn finished_by_another(&self) -> Option<Results> {
        let found = Results::find(&self.path).ok()?;
        found.filter(|found| self.old.as_ref().is_none_or(|old| old.hash != found.hash))
    }

    /// Records the runner's GPUs, and warns if the run has met others.
    fn note_gpus(&self, runner: &Runner, control: &Control) -> Result<Vec<GpuSetup>> {
        let folder = self.store.folder()?;
        runner
            .workers
            .gpus
            .iter()
            .try_for_each(|gpu| notes::write_gpu(folder, gpu))?;
        Ok(notes::gpus(folder)).inspect(|gpus| control.warn(GpuSetup::warning(gpus)))
    }

    /// Records how many shards both stages are to have, so that the messages can name them.
    pub fn expect_shards(&self, count: usize) -> Result<()> {
        let device = self.frozen.plan.device.to_string();
        [Stage::Prepare, Stage::Score]
            .into_iter()
            .try_for_each(|stage| notes::write_shards(self.store.folder()?, stage, count, &device))
    }

    pub(super) fn score(
        &self,
        zoo: &Dataset,
        hardware: &Hardware,
        reason: Option<String>,
        control: &Control,
    ) -> Result<Results> {
        let start = Instant::now();
        let plan = &self.frozen.plan;
        let guard = &|layers| self.frozen.check_untouched(zoo, layers);
        plan.to_string().lines().for_each(|line| control.note(line));
        let score = || {
            let device = hardware.announce((plan.device, reason), control)?;
            let runner = Runner::alone(
                Site {
                    plan,
                    names: &self.frozen.layers,
                    store: &self.store,
                    control,
                    guard,
                },
                &zoo.layers(),
                &self.limited(hardware),
            )?;
            let gpus = self.note_gpus(&runner, control)?;
            let (surveys, partials) = runner.whole()?;
            runner.workers.on(0, |_| {
                merge(&self.frozen, &surveys, &partials, (device, gpus, start))
            })
        };
        self.finish(score(), control)
            .inspect(|results| control.warn(results.record.warnings()))
    }

    /// Does one shard of one stage.
    pub fn work(&self, stage: Stage, shard: Shard, hardware: &Hardware, control: &Control) -> Result<()> {
        let plan = &self.frozen.plan;
        if hardware.named_kind().is_some_and(|kind| kind != plan.device) {
            let cause = format!(
                "it was planned for ⟦device {}⟧, and one run cannot mix kinds of device",
                plan.device
            );
            return Err(Error::bad_file(&self.path, cause));
        }
        let work = || {
            let device = hardware.announce((plan.device, None), control)?;
            let audit = self.audit(None, control);
            if stage == Stage::Score {
                audit.prepared(&audit.surveys()?.0).require(&self.path)?;
            }
            let (now, zoo) = self.reopen(stage, hardware, control)?;
            let site = Site {
                plan,
                names: &self.frozen.layers,
                store: &self.store,
                control,
                guard: &|layers| now.frozen.check_untouched(&zoo, layers),
            };
            let runner = Runner::among_others(site, &zoo.layers(), &self.limited(hardware))?;
            self.note_gpus(&runner, control)?;
            notes::write_shards(self.store.folder()?, stage, shard.count(), &device)?;
            runner.shard(stage, shard)
        };
        // A second worker on a shard may outlive the merge, and with it the work folder.
        work().or_else(|error| self.finished_by_another().map(drop).ok_or(error))
    }

    /// The state of both stages.
    pub fn status(&self, shards: Option<usize>, control: &Control) -> Result<Vec<Progress>> {
        let audit = self.audit(shards, control);
        let surveys = audit.surveys()?.0;
        Ok(vec![
            audit.prepared(&surveys),
            audit
                .scored(&surveys, |saved, units| Ok(((), saved.gaps(units)?)))?
                .1,
        ])
    }

    pub(super) fn merge(&self, shards: Option<usize>, control: &Control) -> Result<Results> {
        let start = Instant::now();
        let audit = self.audit(shards, control);
        let folder = self.store.folder()?;
        let merged = audit.surveys().and_then(|(surveys, prepared)| {
            prepared.require(&self.path)?;
            let (partials, scored) = audit.scored(&surveys, |saved, units| saved.collect(units))?;
            scored.require(&self.path)?;
            let device = notes::shards(folder, Stage::Score)
                .map_or(self.frozen.plan.device.to_string(), |(_, device)| device);
            merge(
                &self.frozen,
                &surveys,
                &partials,
                (device, notes::gpus(folder), start),
            )
        });
        self.finish(merged, control)
    }

    fn finish(&self, results: Result<Results>, control: &Control) -> Result<Results> {
        let written = results.and_then(|results| match &self.old {
            Some(old) => results.complete_from(old)?.replace(old, &self.path, control),
            None => results.write(&self.path, self.store.folder()?),
        });
        let results = written.or_else(|error| self.finished_by_another().ok_or(error))?;
        sync_folder(&self.path);
        work_folder::clear_work(&self.path);
        Ok(results)
    }
}
