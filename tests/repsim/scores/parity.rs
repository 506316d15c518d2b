//! Every device and precision stays within its tolerance of the reference, on real and on seeded layers.

use repsim::{Device, Precision};
use repsim_engine::Hardware;
use repsim_io::{Dataset, Inputs};
use repsim_parity::Case;

use crate::support::*;

on_every_device!(
    hard_layers_stay_within_tolerance,
    seeded_cases_stay_within_tolerance
);

fn assert_parity(case: &Case, device: Device) {
    let mut checks = Vec::new();
    repsim_parity::check(
        case,
        &Hardware {
            device,
            ..Hardware::default()
        },
        &Precision::ALL,
        &mut |check| checks.push(check),
    )
    .unwrap();
    let failures: Vec<_> = checks.iter().filter(|check| !check.passes()).collect();
    assert!(!checks.is_empty() && failures.is_empty(), "{failures:#?}");
}

fn hard_layers_stay_within_tolerance(device: Device) {
    let zoo = Dataset::open(&Inputs {
        zoo: vec![repository("tests/data/hard")],
        ..Inputs::default()
    })
    .unwrap();
    assert_eq!(zoo.entries.len(), 5);
    // A case checks its first layer against all others, and its matrices. The emulator is slow, so there
    // only the first case has other layers.
    for first in 0..5 {
        let end = if device == Device::Cpu || first == 0 {
            5
        } else {
            first + 1
        };
        let layers = zoo.entries[first..end]
            .iter()
            .map(|entry| entry.layer.clone())
            .collect();
        assert_parity(
            &Case::new(
                &format!("{} {}", zoo.entries[first].model, zoo.entries[first].name),
                layers,
            ),
            device,
        );
    }
}

fn seeded_cases_stay_within_tolerance(device: Device) {
    Case::all().iter().for_each(|case| assert_parity(case, device));
}
