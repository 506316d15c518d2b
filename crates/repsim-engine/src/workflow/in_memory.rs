//! A run without a folder.

use std::time::Instant;

use repsim_core::Result;
use repsim_io::Dataset;
use repsim_io::store::Store;

use super::merge;
use crate::request::{Control, Hardware};
use crate::results::{FrozenPlan, Results, Spec};
use crate::run::{Runner, Site, look};

/// Scores a zoo in one go, with no folder and no checkpoints.
pub fn score(zoo: &Dataset, spec: &Spec, hardware: &Hardware, control: &Control) -> Result<Results> {
    zoo.announce(control);
    let start = Instant::now();
    let hardware = &Hardware {
        memory: Some(hardware.memory()),
        ..*hardware
    };
    let (plan, reason) = spec.choose_and_plan(zoo, hardware)?;
    look(zoo, &plan, control)?;
    let store = &Store::passing();
    let frozen = FrozenPlan::new(spec, zoo, plan);
    let device = hardware.announce((frozen.plan.device, reason), control)?;
    let runner = Runner::alone(
        Site {
            plan: &frozen.plan,
            names: &frozen.layers,
            store,
            control,
            guard: &|_| Ok(()),
        },
        &zoo.layers(),
        hardware,
    )?;
    let (surveys, partials) = runner.whole()?;
    let made = (device, runner.workers.gpus.clone(), start);
    let results = runner
        .workers
        .on(0, |_| merge::merge(&frozen, &surveys, &partials, made))?;
    control.warn(results.record.warnings());
    Ok(results)
}
