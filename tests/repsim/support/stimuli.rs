//! The small set of stimuli with which the tests of rows, axes, labels and subjects start.

use ndarray::Array2;

use super::file_contents::npy;
use super::sandbox::Sandbox;
use super::seeded_data::related;

/// The number of rows in the layers of [`sandbox_with_x`].
pub const STIMULI: usize = 24;

/// The id of the stimulus in a row.
pub fn stimulus_id(row: usize) -> String {
    format!("stim{row}")
}

/// Returns a sandbox with `x.npy`, the layer x in that file, and a related layer y for the test to save.
pub fn sandbox_with_x() -> (Sandbox, Array2<f64>, Array2<f64>) {
    let sandbox = Sandbox::new();
    let [x, y] = related(3, STIMULI, &[8, 6]).try_into().unwrap();
    sandbox.write("x.npy", npy(x.view()));
    (sandbox, x, y)
}
