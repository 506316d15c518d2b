//! Holds every back end and precision to the f64 reference, in the tests and in `repsim parity`.
//!
//! This crate is internal. Programs should use the `repsim` crate, whose interface is stable.

mod cases;
pub mod coverage;
pub mod dependent;
mod matrices;
mod scores;
pub mod synthetic;
mod tolerance;
mod uncertainty;

use repsim_core::{Design, Layer, Precision, Result};
use repsim_engine::results::{Scored, Spec};
use repsim_engine::workflow;
use repsim_engine::{Control, Hardware, Request};
use repsim_io::Dataset;

pub use cases::Case;
pub use tolerance::{Check, score_tolerance, worst};

/// Checks scores, intervals, shuffles and matrices on a case, and hands over each result as it comes.
pub fn check(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    scores::check(case, hardware, precisions, report)?;
    if case.thorough {
        uncertainty::check_intervals(case, hardware, precisions, report)?;
        uncertainty::check_chance(case, hardware, precisions, report)?;
        scores::check_rdms(case, hardware, precisions, report)?;
    }
    if case.matrices {
        matrices::check(case, hardware, precisions, report)?;
    }
    Ok(())
}

/// Scores layers as they are, of which the last `against` are the result's columns.
pub fn score(
    layers: &[Layer],
    against: usize,
    request: Request,
    hardware: &Hardware,
    tile: Option<usize>,
) -> Result<Vec<Scored>> {
    score_under(&Design::default(), layers, against, request, hardware, tile)
}

/// The same, with a declared design.
pub fn score_under(
    design: &Design,
    layers: &[Layer],
    against: usize,
    request: Request,
    hardware: &Hardware,
    tile: Option<usize>,
) -> Result<Vec<Scored>> {
    let zoo = Dataset {
        design: design.clone(),
        ..Dataset::of_layers(layers, against)
    };
    let results = workflow::score(
        &zoo,
        &Spec {
            version: String::new(),
            request,
            tile,
            extend: false,
        },
        hardware,
        &Control::default(),
    )?;
    results
        .record
        .measures()
        .iter()
        .map(|&measure| results.scored(measure, 0..layers.len() - against))
        .collect()
}
