//! A run from its plan to its results, and the folder that holds both.

mod extension;
mod files;
mod folder;
mod frozen;
mod inputs;
mod merge;
mod notes;
mod parts;
mod planned;
mod ranking;
mod record;
mod scored;
mod seal;
mod stale;
mod status;
mod summary;
mod swap;
mod tables;
mod upgrade;
mod work_folder;

use std::time::Instant;

use repsim_core::Result;
use repsim_io::Dataset;
use repsim_io::store::Store;

pub use files::{csv_label, csv_text};
pub use folder::Folder;
pub use frozen::{Frozen, Spec};
pub use planned::Planned;
pub use ranking::{
    By, Comparison, LayerScore, NoiseCeiling, RankOptions, Ranked, Ranking, as_p_value, rounded,
};
pub use record::Record;
pub use scored::Scored;
pub use stale::{REPORT_MARK, figure_stem, file_start};
pub use status::Progress;
pub use summary::SummaryChance;
pub use tables::Results;
pub use work_folder::clear_work;

pub use crate::inference::sampling::Over;
pub use crate::inference::subjects::closest;
pub use crate::inference::summary::{Rule, matched_depth};
use crate::request::{Control, Hardware};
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
    let frozen = Frozen::new(spec, zoo, plan);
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
