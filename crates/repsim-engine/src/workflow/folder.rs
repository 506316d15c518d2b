//! A result folder in its two states, planned and finished, and what a command makes of one that is already there.

use std::path::Path;

use repsim_core::{Error, Result};
use repsim_io::{Dataset, WORK_FOLDER};

use super::planned::PlannedFolder;
use super::work_folder::{self, clear_work};
use crate::plan::Plan;
use crate::request::{Control, DeviceKind, Hardware, Shape};
use crate::results::frozen::{FrozenPlan, Spec};
use crate::results::inputs::Verdict;
use crate::results::tables::Results;
use crate::results::{files, swap};
use crate::run::look;

/// A result folder in either of its states.
#[allow(clippy::large_enum_variant)]
pub enum Folder {
    /// Its work is under way. If that extends a finished run, the folder still holds that run's results.
    Planned(PlannedFolder),
    /// It has been merged.
    Finished(Results),
}

/// A command that wants a folder.
struct Asked<'a> {
    path: &'a Path,
    zoo: &'a Dataset<'a>,
    spec: &'a Spec,
    hardware: &'a Hardware,
    control: &'a Control,
    /// Whether the work is left to other processes.
    is_deferred: bool,
}

/// Gets the choice of device for a new plan, before anything is written.
type Approve<'a> = &'a mut dyn FnMut((DeviceKind, Option<String>)) -> Result<()>;

impl Folder {
    /// Opens a folder that has a plan or results.
    pub fn open(path: &Path) -> Result<Self> {
        Self::find(path)?.ok_or_else(|| {
            Error::bad_file(
                path,
                "it holds neither a plan nor results; make them with `repsim plan` or `repsim score`",
            )
        })
    }

    fn find(path: &Path) -> Result<Option<Self>> {
        // The plan is read first because a merge removes it only after the results are whole.
        let plan = work_folder::read(path);
        let old = Results::find(path)?;
        let extends = |frozen: &FrozenPlan| frozen.plan.prior_run.as_ref().map(|known| known.run.clone());
        let is_pending = |frozen: &FrozenPlan| extends(frozen) == old.as_ref().map(|old| old.hash.clone());
        match plan {
            Ok(Some((frozen, store))) if is_pending(&frozen) => Ok(Some(Self::Planned(PlannedFolder {
                path: path.to_owned(),
                frozen,
                store: store.into(),
                old,
            }))),
            _ if old.is_some() => Ok(old.map(Self::Finished)),
            Ok(Some(_)) => Err(Error::bad_file(
                path,
                "its plan extends results that are no longer there",
            )),
            other => other.map(|_| None),
        }
    }

    /// Freezes a plan in `path`, or finds that the same run is already there.
    pub fn plan(
        path: &Path,
        zoo: &Dataset,
        spec: &Spec,
        hardware: &Hardware,
        control: &Control,
    ) -> Result<Self> {
        Asked { path, zoo, spec, hardware, control, is_deferred: true }.settle(&mut |(kind, reason)| {
            if let Some(reason) = reason.filter(|_| kind == DeviceKind::Cpu) {
                control.note(format!("planned for the CPU, because {reason}. To run on GPU nodes, plan with the device set to cuda"));
            }
            Ok(())
        })
    }

    /// The same, and does all that is left to do.
    pub fn score(
        path: &Path,
        zoo: &Dataset,
        spec: &Spec,
        hardware: &Hardware,
        control: &Control,
    ) -> Result<Results> {
        let asked = Asked {
            path,
            zoo,
            spec,
            hardware,
            control,
            is_deferred: false,
        };
        let mut why = None;
        match asked.settle(&mut |(kind, reason)| (why = reason, hardware.describe(kind).map(drop)).1)? {
            Self::Planned(planned) => planned.score(zoo, hardware, why, control),
            finished => finished.merge(path, None, control),
        }
    }

    /// Adds up the shards and writes the results, or names the shards that are not done.
    pub fn merge(&self, path: &Path, shards: Option<usize>, control: &Control) -> Result<Results> {
        match self {
            Self::Planned(planned) => planned.merge(shards, control),
            Self::Finished(results) => results.restore_layer_tables(path).map(|()| results.clone()),
        }
        .inspect(|results| control.warn(results.record.warnings()))
    }

    /// What the plan fixed.
    pub fn frozen(&self) -> &FrozenPlan {
        match self {
            Self::Planned(planned) => &planned.frozen,
            Self::Finished(results) => &results.record.frozen,
        }
    }
}

impl Asked<'_> {
    fn settle(&self, approve: Approve) -> Result<Folder> {
        self.zoo.announce(self.control);
        self.spec.request.check()?;
        match Folder::find(self.path)? {
            None => self.start(None, approve),
            Some(Folder::Finished(old)) => self.finished(old, approve),
            Some(Folder::Planned(planned)) => match (self.resume(&planned)?, planned.old) {
                (Ok(planned), _) => Ok(Folder::Planned(planned)),
                (Err(_), Some(old)) if self.difference(&old)?.is_none() => Ok(Folder::Finished(old)),
                (Err(how), Some(_)) => Err(Error::bad_file(
                    self.path,
                    format!(
                        "another extension of it is under way: {how}. Finish that one, or delete its {WORK_FOLDER} to give it up"
                    ),
                )),
                (Err(how), None) => Err(self.another_run(&how, "")),
            },
        }
    }

    fn another_run(&self, how: &str, advice: &str) -> Error {
        Error::bad_file(
            self.path,
            format!("it holds another run: {how}. {advice}Choose another ⟦out⟧, or delete this one"),
        )
    }

    /// The command as a plan with the sizes, the device and the seed of `own`, wherever the user has chosen none.
    fn like(&self, own: &Plan) -> Result<FrozenPlan> {
        let plan = Plan {
            request: self.spec.request.clone().seeded(own.request.seed()),
            shape: Shape::of(self.zoo)?,
            device: self.hardware.named_kind().unwrap_or(own.device),
            tile: self.spec.tile.map_or(own.tile, |edge| edge.max(1)),
            ..own.clone()
        };
        Ok(FrozenPlan::new(self.spec, self.zoo, plan))
    }

    /// The plan that is there, or the first way in which it is another run.
    fn resume(&self, planned: &PlannedFolder) -> Result<Result<PlannedFolder, String>> {
        match planned
            .frozen
            .other_option(&self.like(&planned.frozen.plan)?, &[])
        {
            Some(how) => Ok(Err(how)),
            None => planned.adopt(self.zoo, self.control),
        }
    }

    /// The first way in which a finished run is another.
    fn difference(&self, old: &Results) -> Result<Option<String>> {
        let own = &old.record.frozen;
        let asked = self.like(&old.record.frozen.plan)?;
        if let Some(how) = own.other_option(&asked, &[]) {
            return Ok(Some(how));
        }
        let verdict = own.judge(&mut asked.fingerprinted(self.zoo)?, self.zoo, || {
            Ok(old.record.hashes())
        })?;
        Ok(if let Verdict::Changed(how) = verdict {
            Some(how)
        } else {
            None
        })
    }

    fn finished(&self, old: Results, approve: Approve) -> Result<Folder> {
        if self.spec.extend {
            clear_work(self.path);
            return self.start(Some(old), approve);
        }
        if let Some(how) = self.difference(&old)? {
            return Err(self.another_run(&how, "To add layers or measures to it, give ⟦extend true⟧. "));
        }
        self.control.note("this run is already finished");
        clear_work(self.path);
        Ok(Folder::Finished(old))
    }

    /// Freezes a new plan, for all that `old` does not have.
    fn start(&self, old: Option<Results>, approve: Approve) -> Result<Folder> {
        let &Self {
            path,
            zoo,
            hardware,
            control,
            ..
        } = self;
        let request = self
            .spec
            .request
            .clone()
            .seeded(old.as_ref().and_then(|old| old.record.frozen.plan.request.seed()));
        let spec = Spec {
            request,
            ..self.spec.clone()
        };
        let (plan, reason) = spec.choose_and_plan(zoo, hardware)?;
        look(zoo, &plan, control)?;
        let mut frozen = FrozenPlan::new(&spec, zoo, plan).fingerprinted(zoo)?;
        if let Some(old) = &old {
            let refusal = |how| {
                Error::bad_file(
                    path,
                    format!("it cannot be extended: {how}. Choose another ⟦out⟧ to score all anew"),
                )
            };
            frozen.plan.prior_run = Some(old.part_of(&frozen, zoo)?.map_err(refusal)?);
            if frozen.plan.measures_to_compute().next().is_none() {
                control.note("this run is already finished, with nothing to add");
                return Ok(Folder::Finished(old.clone()));
            }
            swap::settle(path).map_err(|cause| Error::failure(cause).about(path.display()))?;
        }
        approve((frozen.plan.device, reason))?;
        files::check_names_are_free(path, &frozen, old.as_ref().map(|old| &old.record.frozen))?;
        if self.is_deferred {
            frozen.hash_small_inputs()?;
        }
        work_folder::write(path, &frozen, false)?;
        control.warn(frozen.plan.disk_warnings(path));
        match Folder::open(path)? {
            Folder::Planned(planned) if serde_json::json!(planned.frozen) == serde_json::json!(frozen) => {
                Ok(Folder::Planned(planned))
            }
            // Another process has planned at the same time.
            _ => self.settle(approve),
        }
    }
}
