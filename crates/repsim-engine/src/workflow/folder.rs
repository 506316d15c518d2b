//! A result folder in its two states, planned and finished, and what a command makes of one that is already there.

use std::path::Path;

use repsim_core::{Error, Result};
use repsim_io::{Dataset, WORK_FOLDER};

use super::planned::PlannedFolder;
use super::work_folder::{self, StoredPlan, clear_work};
use crate::plan::Plan;
use crate::request::{Control, DeviceKind, Hardware, Shape};
use crate::results::inputs::InputState;
use crate::results::{FrozenPlan, Results, Spec, files, swap};
use crate::run::check_independence;

/// A result folder in either of its states.
#[allow(clippy::large_enum_variant)]
pub enum Folder {
    /// The work is under way. If it extends a finished run, the folder still holds that run's results.
    Planned(PlannedFolder),
    /// The work has been merged into results.
    Finished(Results),
}

/// A command that plans or scores a zoo into the folder at `path`.
struct Command<'a> {
    path: &'a Path,
    zoo: &'a Dataset<'a>,
    spec: &'a Spec,
    hardware: &'a Hardware,
    control: &'a Control,
    /// Whether the work is left to other processes.
    is_deferred: bool,
}

/// Is called with the kind of device of a new plan, and with the reason if the user left that choice open. Nothing has
/// been written by then, so an error leaves no plan behind.
type ApproveDevice<'a> = &'a mut dyn FnMut(DeviceKind, Option<String>) -> Result<()>;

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
        let stored_plan = work_folder::read_plan(path);
        let results = Results::find(path)?;

        match (stored_plan, results) {
            (Ok(Some(StoredPlan { frozen, store })), old) if is_pending(&frozen, old.as_ref()) => {
                Ok(Some(Self::Planned(PlannedFolder {
                    path: path.to_owned(),
                    frozen,
                    store: store.into(),
                    old,
                })))
            }
            // Any other plan beside results is left over from their merge, so it may even be damaged.
            (_, Some(results)) => Ok(Some(Self::Finished(results))),
            (Ok(Some(_)), None) => Err(Error::bad_file(
                path,
                "its plan extends results that are no longer there",
            )),
            (Ok(None), None) => Ok(None),
            (Err(error), None) => Err(error),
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
        let command = Command {
            path,
            zoo,
            spec,
            hardware,
            control,
            is_deferred: true,
        };
        command.find_or_plan(&mut |device, reason| {
            if device == DeviceKind::Cpu
                && let Some(reason) = reason
            {
                let advice = "To run on GPU nodes, plan with the device set to cuda";
                control.note(format!("planned for the CPU, because {reason}. {advice}"));
            }
            Ok(())
        })
    }

    /// Plans as [`Self::plan`] does, and then does all the work that is left.
    pub fn score(
        path: &Path,
        zoo: &Dataset,
        spec: &Spec,
        hardware: &Hardware,
        control: &Control,
    ) -> Result<Results> {
        let command = Command {
            path,
            zoo,
            spec,
            hardware,
            control,
            is_deferred: false,
        };
        let mut device_reason = None;
        let folder = command.find_or_plan(&mut |device, reason| {
            device_reason = reason;
            // This fails if the machine has no such device.
            hardware.describe(device)?;
            Ok(())
        })?;
        match folder {
            Self::Planned(planned) => planned.score(zoo, hardware, device_reason, control),
            Self::Finished(_) => folder.merge(path, None, control),
        }
    }

    /// Adds up the shards and writes the results, or names the shards that are not done.
    pub fn merge(&self, path: &Path, shards: Option<usize>, control: &Control) -> Result<Results> {
        let results = match self {
            Self::Planned(planned) => planned.merge(shards, control)?,
            Self::Finished(results) => {
                results.restore_layer_tables(path)?;
                results.clone()
            }
        };
        control.warn(results.record.warnings());
        Ok(results)
    }

    /// What the plan fixed.
    pub fn frozen(&self) -> &FrozenPlan {
        match self {
            Self::Planned(planned) => &planned.frozen,
            Self::Finished(results) => &results.record.frozen,
        }
    }
}

/// Whether a plan still awaits its merge. That is so if it extends the folder's results, or if it extends nothing and the
/// folder has no results.
fn is_pending(frozen: &FrozenPlan, results: Option<&Results>) -> bool {
    let extended_hash = frozen.plan.prior_run.as_ref().map(|prior| &prior.run);
    extended_hash == results.map(|results| &results.hash)
}

impl Command<'_> {
    /// The folder with this command's run, which is planned unless it is already there.
    fn find_or_plan(&self, approve: ApproveDevice) -> Result<Folder> {
        self.zoo.announce(self.control);
        self.spec.request.check()?;
        match Folder::find(self.path)? {
            None => self.freeze_plan(None, approve),
            Some(Folder::Finished(old)) => self.accept_or_extend(old, approve),
            Some(Folder::Planned(planned)) => self.resume(planned),
        }
    }

    /// Goes on with the plan that is there, if it is this command's run.
    fn resume(&self, planned: PlannedFolder) -> Result<Folder> {
        let asked = self.requested_plan(&planned.frozen.plan)?;
        let difference = match planned.frozen.changed_option(&asked, &[]) {
            Some(difference) => difference,
            None => match planned.resume_if_inputs_match(self.zoo, self.control)? {
                Ok(resumed) => return Ok(Folder::Planned(resumed)),
                Err(difference) => difference,
            },
        };

        let Some(old) = planned.old else {
            return Err(self.different_run_error(&difference, ""));
        };
        // The plan is an extension, and the command may still be that of the run which it extends.
        if self.difference_from(&old)?.is_none() {
            return Ok(Folder::Finished(old));
        }
        Err(Error::bad_file(
            self.path,
            format!(
                "another extension of it is under way: {difference}. Finish that one, or delete its {WORK_FOLDER} to give it up"
            ),
        ))
    }

    /// Extends the finished run if the command asks for that, and otherwise accepts it if it is this command's run.
    fn accept_or_extend(&self, old: Results, approve: ApproveDevice) -> Result<Folder> {
        if self.spec.extend {
            clear_work(self.path);
            return self.freeze_plan(Some(old), approve);
        }
        if let Some(difference) = self.difference_from(&old)? {
            let advice = "To add layers or measures to it, give ⟦extend true⟧. ";
            return Err(self.different_run_error(&difference, advice));
        }
        self.control.note("this run is already finished");
        clear_work(self.path);
        Ok(Folder::Finished(old))
    }

    fn different_run_error(&self, difference: &str, advice: &str) -> Error {
        Error::bad_file(
            self.path,
            format!("it holds another run: {difference}. {advice}Choose another ⟦out⟧, or delete this one"),
        )
    }

    /// The command as a plan that can be compared with `existing`. It takes the sizes, the device and the seed from
    /// `existing` wherever the user has chosen none.
    fn requested_plan(&self, existing: &Plan) -> Result<FrozenPlan> {
        let plan = Plan {
            request: self.spec.request.clone().seeded(existing.request.seed()),
            shape: Shape::of(self.zoo)?,
            device: self.hardware.named_kind().unwrap_or(existing.device),
            tile: self.spec.tile.map_or(existing.tile, |edge| edge.max(1)),
            ..existing.clone()
        };
        Ok(FrozenPlan::new(&self.spec.version, self.zoo, plan))
    }

    /// The first option or input in which this command differs from a finished run, in words.
    fn difference_from(&self, old: &Results) -> Result<Option<String>> {
        let finished = &old.record.frozen;
        let asked = self.requested_plan(&finished.plan)?;
        if let Some(difference) = finished.changed_option(&asked, &[]) {
            return Ok(Some(difference));
        }

        let mut asked = asked.fingerprinted(self.zoo)?;
        match finished.compare_inputs(&mut asked, self.zoo, || Ok(old.record.hashes()))? {
            InputState::Changed(difference) => Ok(Some(difference)),
            InputState::Untouched | InputState::Moved => Ok(None),
        }
    }

    /// Writes a new plan, for all that the finished run `old` does not have.
    fn freeze_plan(&self, old: Option<Results>, approve: ApproveDevice) -> Result<Folder> {
        let &Self {
            path, zoo, control, ..
        } = self;
        let old_frozen = old.as_ref().map(|old| &old.record.frozen);

        let old_seed = old_frozen.and_then(|frozen| frozen.plan.request.seed());
        let spec = Spec {
            request: self.spec.request.clone().seeded(old_seed),
            ..self.spec.clone()
        };
        let (plan, device_reason) = spec.choose_and_plan(zoo, self.hardware)?;
        check_independence(zoo, &plan, control)?;
        let mut frozen = FrozenPlan::new(&spec.version, zoo, plan).fingerprinted(zoo)?;

        if let Some(old) = &old {
            let prior_run = old.to_prior_run(&frozen, zoo)?.map_err(|refusal| {
                let cause =
                    format!("it cannot be extended: {refusal}. Choose another ⟦out⟧ to score all anew");
                Error::bad_file(path, cause)
            })?;
            frozen.plan.prior_run = Some(prior_run);
            if frozen.plan.measures_to_compute().next().is_none() {
                control.note("this run is already finished, with nothing to add");
                return Ok(Folder::Finished(old.clone()));
            }
            swap::resolve_links(path).map_err(|cause| Error::failure(cause).about(path.display()))?;
        }

        approve(frozen.plan.device, device_reason)?;
        files::check_names_are_free(path, &frozen, old_frozen)?;
        if self.is_deferred {
            frozen.hash_small_inputs()?;
        }
        work_folder::write_plan(path, &frozen)?;
        control.warn(frozen.plan.disk_warnings(path));

        match Folder::open(path)? {
            Folder::Planned(planned) if serde_json::json!(planned.frozen) == serde_json::json!(frozen) => {
                Ok(Folder::Planned(planned))
            }
            // Another process has planned at the same time.
            _ => self.find_or_plan(approve),
        }
    }
}
