//! Runs the engine on layers that are in memory.

use ndarray::Array2;
use repsim_core::{Design, Error, Layer, Result};
use repsim_engine::results::{Scored, Spec};
use repsim_engine::{Control, Device, Hardware, Request, Score, workflow};
use repsim_io::Dataset;

/// Each measure's scores of the layers. The last `against` layers are the result's columns, and the others its rows. If
/// `against` is 0, all pairs are scored. `tile` is a tile's edge in samples, or `None` to let the planner choose it.
pub fn score(
    layers: &[Layer],
    against: usize,
    request: Request,
    hardware: &Hardware,
    tile: Option<usize>,
) -> Result<Vec<Scored>> {
    score_under(&Design::default(), layers, against, request, hardware, tile)
}

/// As [`score`], with a design, which says how the samples depend on each other.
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
    let spec = Spec {
        version: String::new(),
        request,
        tile,
        extend: false,
        hashes_layers: false,
    };
    let results = workflow::score(&zoo, &spec, hardware, &Control::default())?;

    let rows = 0..layers.len() - against;
    let measures = results.record.measures();
    measures
        .iter()
        .map(|&measure| results.scored(measure, rows.clone()))
        .collect()
}

/// One trial of a simulation: each measure's score of two layers, on one thread of the CPU.
pub(crate) fn score_trial(design: &Design, layers: Vec<Array2<f64>>, request: Request) -> Result<Vec<Score>> {
    const GIB: u64 = 1 << 30;

    let layers = Vec::from_iter(layers.into_iter().map(Layer::new));
    let hardware = Hardware {
        device: Device::Cpu,
        threads: Some(1),
        memory: Some(GIB),
        gpu_memory: None,
    };
    let against = 1;
    let tile = None;

    let mut scores = Vec::new();
    for scored in score_under(design, &layers, against, request, &hardware, tile)? {
        scores.push(
            scored
                .get(0, 0)
                .ok_or_else(|| Error::failure("a pair has no score"))?,
        );
    }
    Ok(scores)
}
