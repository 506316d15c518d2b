//! The CPU's own decomposition notices that its run has been stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ndarray::{Array1, Array2};
use repsim_core::ErrorKind;
use repsim_core::stop::PoolStop;
use repsim_cpu::{Isa, eigen};

#[test]
fn a_stopped_eigendecomposition_fails_as_interrupted() {
    const SIZE: usize = 100;

    let is_stopped = Arc::new(AtomicBool::new(false));
    let stop = PoolStop::default();
    stop.attach_to_this_thread();
    stop.follow(is_stopped.clone());
    let matrix = Vec::from_iter(Array2::from_diag(&Array1::linspace(1.0, 2.0, SIZE)));

    // The stop comes between the eigenvalues and their vectors.
    let stop_and_choose_all = |_: &[f64]| {
        is_stopped.store(true, Ordering::Relaxed);
        SIZE
    };
    let outcome = eigen::leading(Isa::best(), &matrix, SIZE, stop_and_choose_all);
    assert_eq!(outcome.err().unwrap().kind(), ErrorKind::Interrupted);

    // The run is stopped from the start, so the reduction ends before there are any eigenvalues.
    let outcome = eigen::leading(Isa::best(), &matrix, SIZE, |_| panic!("the reduction went on"));
    assert_eq!(outcome.err().unwrap().kind(), ErrorKind::Interrupted);
}
