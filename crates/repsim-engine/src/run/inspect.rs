//! Checks the health of a zoo's layers, without scoring them.

use repsim_core::{Precision, Result, RowNorm, Warning, WarningKind};
use repsim_devices::{WorkerRequest, Workers};
use repsim_io::Dataset;

use crate::prepare::{Health, Surveys};
use crate::request::{Control, Hardware, Shape};

const LAYERS_PER_BATCH: usize = 64;

/// Checks each layer without scoring it, and warns as a run would.
pub fn inspect(zoo: &Dataset, hardware: &Hardware, control: &Control) -> Result<Vec<Health>> {
    // Sends the caller the notes and warnings from reading the inputs.
    zoo.report_notices(control);
    let layers = zoo.layers();
    let names = zoo.names();
    let flops_beyond_reading = || 0.0;
    let choice = hardware.choose_for(&layers, flops_beyond_reading);
    let shape = Shape::of(zoo)?;
    let device = choice.kind;
    hardware.report_choice(choice, control)?;
    let scratch = hardware.memory_budget() / 2;
    let wanted = WorkerRequest::single_device(device, Precision::F32, scratch, hardware.gpu_memory(device));
    let workers = Workers::open(hardware, wanted, &layers[0], control)?;
    let step = control.begin("reading", layers.len() as f64);
    let mut health = Vec::new();
    for start in (0..layers.len()).step_by(LAYERS_PER_BATCH) {
        let batch = start..layers.len().min(start + LAYERS_PER_BATCH);
        control.check()?;
        let surveys = workers.run(control, |backend| {
            let ordered_norms = [];
            Surveys::of_layers(backend, &[RowNorm::None], &ordered_norms, &layers, batch.clone())
        })?;
        step.advance(batch.len() as f64);
        health.extend(batch.map(|layer| surveys.health(layer)));
    }
    let flawed = names.iter().zip(&health).filter(|(_, health)| health.non_finite);
    control.warn(flawed.map(|(name, _)| {
        Warning::new(
            WarningKind::Undefined,
            format!("{name} has non-finite values, so it can have no score"),
        )
    }));
    control.warn(Health::warnings(&shape, &names, &health));
    Ok(health)
}
