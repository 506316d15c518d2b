//! What a run need not compute, since it extends a finished one.

use repsim_core::Measure;
use serde::{Deserialize, Serialize};

/// The scores that a finished run already holds: those of its measures, between its layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorRun {
    /// The hash of its `run.json`.
    #[serde(rename = "run")]
    pub hash: String,
    /// Its measures.
    pub measures: Vec<Measure>,
    /// For each layer, its index in that run, if it has one.
    #[serde(rename = "places")]
    pub index_in_prior_run: Vec<Option<usize>>,
    /// For each layer, whether that run has the layer's model unchanged, and holds that model's summaries: its scores
    /// with other models.
    #[serde(rename = "whole")]
    pub has_whole_model: Vec<bool>,
}
