//! Assertions that numbers are within a tolerance.

use std::fmt::Display;

use ndarray::Array2;
use repsim::{Device, Element, Measure, Precision};
use repsim_cpu::reference;
pub use repsim_parity::{score_tolerance, worst};

use super::sandbox::Sandbox;
use super::scoring::{compare_as_read, independent_rows, options};

/// Asserts that no error is NaN or larger in magnitude than `tolerance`. A failure's message starts with `label`.
#[track_caller]
pub fn assert_within(errors: impl IntoIterator<Item = f64>, tolerance: f64, label: impl Display) {
    let error = worst(errors);
    assert!(
        error <= tolerance,
        "{label}: off by {error:e}, beyond {tolerance:e}"
    );
}

/// Asserts that each measure gives the reference implementation's score, at every precision.
pub fn assert_like_reference<A: Element + Into<f64>>(
    device: Device,
    measures: impl IntoIterator<Item = Measure>,
    x: &Array2<A>,
    y: &Array2<A>,
) {
    for measure in measures {
        let expected = reference::score(measure, x.mapv(Into::into).view(), y.mapv(Into::into).view());
        for precision in Precision::ALL {
            let options = options(device, precision);
            let score = compare_as_read(independent_rows(), x.view(), y.view(), measure, &options);
            assert_within(
                [score.value - expected],
                score_tolerance(measure, precision),
                format!("{measure} at {precision}"),
            );
        }
    }
}

/// Asserts that `repsim compare -m cka ARGUMENTS` prints the expected score and no warning. Returns its standard error.
#[track_caller]
pub fn assert_compare_gives(sandbox: &Sandbox, arguments: &str, expected: f64) -> String {
    let outcome = sandbox.ok(&format!("compare -m cka {arguments}"));
    let score: f64 = outcome.stdout["cka".len()..].trim().parse().unwrap();
    assert_within([score - expected], 1e-5, arguments);

    let stderr = outcome.stderr;
    assert!(
        !stderr.contains("warning") && !stderr.contains('%'),
        "{arguments}: {stderr}"
    );
    stderr
}
