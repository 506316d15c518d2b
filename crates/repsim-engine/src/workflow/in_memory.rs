//! A run without a folder.

use std::time::Instant;

use repsim_core::Result;
use repsim_io::Dataset;
use repsim_io::store::Store;

use super::merge::{Provenance, merge};
use crate::request::{Control, DeviceChoice, Hardware};
use crate::results::{FrozenPlan, Results, Spec};
use crate::run::{Runner, Site, check_independence};

/// Scores a zoo in one go, with no folder and no checkpoints.
pub fn score(zoo: &Dataset, spec: &Spec, hardware: &Hardware, control: &Control) -> Result<Results> {
    zoo.announce(control);
    let started = Instant::now();
    // The budget is looked up once, so that the plan and the work have the same one.
    let hardware = &Hardware {
        memory: Some(hardware.memory()),
        ..*hardware
    };

    let (plan, device_reason) = spec.choose_and_plan(zoo, hardware)?;
    check_independence(zoo, &plan, control)?;
    let store = &Store::temporary();
    let frozen = FrozenPlan::new(&spec.version, zoo, plan);
    let choice = DeviceChoice {
        kind: frozen.plan.device,
        reason: device_reason,
    };
    let device = hardware.announce(choice, control)?;

    let site = Site {
        plan: &frozen.plan,
        names: &frozen.layers,
        store,
        control,
        guard: &|_| Ok(()),
    };
    let runner = Runner::alone(site, &zoo.layers(), hardware)?;
    let (surveys, partials) = runner.whole()?;

    let provenance = Provenance {
        device,
        gpus: runner.workers.gpus.clone(),
        started,
    };
    let results = runner
        .workers
        .on(0, |_| merge(&frozen, &surveys, &partials, provenance))?;
    control.warn(results.record.warnings());
    Ok(results)
}
