//! What Python needs to know of a measure, for its tables and figures.

use pyo3::prelude::*;
use repsim::{About, Measure};

use crate::calls::parse_name;

/// A measure's facts, which arrive in Python as a dict.
#[derive(IntoPyObject)]
pub struct AboutMeasure {
    name: String,
    title: String,
    symmetric: bool,
    /// If it is not symmetric, what the layers `{row}` and `{column}` each do.
    direction: Option<&'static str>,
    higher_is_closer: bool,
}

/// Describes a measure. `are_all_rdms` says that every input was a precomputed RDM, which changes the title.
#[pyfunction]
#[pyo3(signature = (measure, are_all_rdms = false))]
pub fn about(measure: &str, are_all_rdms: bool) -> PyResult<AboutMeasure> {
    let measure: Measure = parse_name(measure)?;
    let About {
        symmetric,
        direction,
        higher_is_closer,
        ..
    } = measure.about();
    Ok(AboutMeasure {
        name: measure.to_string(),
        title: measure.title(are_all_rdms),
        symmetric,
        direction,
        higher_is_closer,
    })
}
