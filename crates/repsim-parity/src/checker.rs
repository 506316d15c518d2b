//! What all checks of one case share.

use repsim_core::{Measure, Precision};
use repsim_engine::Hardware;

use crate::case::Case;
use crate::tolerance::{Check, score_tolerance};

/// A case, where and at which precisions to compute it, and where the results go.
pub struct Checker<'a> {
    pub case: &'a Case,
    pub hardware: &'a Hardware,
    pub precisions: &'a [Precision],
    pub on_check: &'a mut dyn FnMut(Check),
}

impl Checker<'_> {
    pub fn report(&mut self, quantity: String, precision: Precision, error: f64, tolerance: f64) {
        (self.on_check)(Check {
            case: self.case.name.clone(),
            quantity,
            precision,
            error,
            tolerance,
        });
    }

    /// Reports a quantity that has the tolerance of the measure's scores.
    pub fn report_score(&mut self, quantity: String, measure: Measure, precision: Precision, error: f64) {
        self.report(quantity, precision, error, score_tolerance(measure, precision));
    }
}
