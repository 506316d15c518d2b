//! Reproduces the scores of shesha, a Python package with measures of representational similarity.
//!
//! In several places, `shesha-geometry` 0.2.27 computes something other than what it describes. The ordinary
//! [`Measure`]s follow its descriptions. This module follows its code, faults included, for checking published numbers.
//! `docs/migrating.md` lists the differences.

use ndarray::{ArrayView, Dimension};
use repsim_core::RowOrder;
use repsim_engine::DeviceKind;

use crate::scoring::zoo_of_arrays;
use crate::{Device, Element, Error, Measure, Options, Result, Run, Score};

/// Scores one pair as `shesha-geometry` 0.2.27 does, faults included, to check published numbers. It
/// runs on the CPU in f64, whatever the options say, and its intervals are plain percentiles.
pub fn compare_as_shesha<A: Element, B: Element, D: Dimension, E: Dimension>(
    x: ArrayView<A, D>,
    y: ArrayView<B, E>,
    measure: Measure,
    options: &Options,
) -> Result<Score> {
    let zoo = zoo_of_arrays(vec![x.view().into()], vec![y.view().into()])?;
    let on_cpu = options.clone().device(Device::Cpu);
    let run = Run::new(&zoo).measures([measure]).options(on_cpu);
    let (_measure, score) = run.score_as_shesha()?[0];
    Ok(score)
}

impl Run<'_> {
    /// Scores a zoo of one pair as [`compare_as_shesha`] does, under each distinct measure.
    pub fn score_as_shesha(&self) -> Result<Vec<(Measure, Score)>> {
        let request = self.spec()?.request;
        let hardware = &self.options.hardware;
        let control = self.options.control();
        let dataset = &self.zoo.dataset;

        if hardware.named_kind() == Some(DeviceKind::Cuda) {
            return Err(Error::input(
                "shesha's numbers are computed on the CPU only; leave out ⟦device⟧",
            ));
        }
        let design = &dataset.design;
        let has_dependent_rows = design.groups.is_some() || design.order == RowOrder::TimeSeries;
        if request.bootstrap.is_some() && has_dependent_rows {
            return Err(Error::input(
                "shesha resamples single rows, so its intervals cannot follow ⟦groups⟧ or ⟦time_series⟧",
            ));
        }

        // Passes the notes and warnings from reading the files to the caller's event handler.
        dataset.report_notices(&control);
        let scores = repsim_shesha::compare(&dataset.layers(), &request, hardware, &control)?;
        Ok(request.measures.into_iter().zip(scores).collect())
    }
}
