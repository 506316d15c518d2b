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

/// Asserts that a case has checks, and that it passes them all at every precision.
fn assert_parity(case: &Case, device: Device) {
    let hardware = Hardware {
        device,
        ..Hardware::default()
    };
    let mut checks = Vec::new();
    repsim_parity::check(case, &hardware, &Precision::ALL, &mut |check| checks.push(check)).unwrap();
    assert!(!checks.is_empty());

    let failures = Vec::from_iter(checks.iter().filter(|check| !check.passes()));
    assert!(failures.is_empty(), "{failures:#?}");
}

fn hard_layers_stay_within_tolerance(device: Device) {
    let inputs = Inputs {
        zoo: vec![repository("tests/data/hard")],
        ..Inputs::default()
    };
    let entries = Dataset::open(&inputs).unwrap().entries;
    assert_eq!(entries.len(), 5);

    // A case checks the matrices of its first layer, and that layer's scores against the others.
    for (index, first) in entries.iter().enumerate() {
        let mut layers = vec![first.layer.clone()];
        // The emulator is slow, so there only the first case has other layers.
        if device == Device::Cpu || index == 0 {
            for later in &entries[index + 1..] {
                layers.push(later.layer.clone());
            }
        }
        let name = format!("{} {}", first.model, first.name);
        assert_parity(&Case::new(&name, layers), device);
    }
}

fn seeded_cases_stay_within_tolerance(device: Device) {
    for case in Case::all() {
        assert_parity(&case, device);
    }
}
