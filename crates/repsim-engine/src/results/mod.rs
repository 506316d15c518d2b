//! A finished run: its scores, its record, its files, and the rankings that are made of it.

mod extension;
pub(crate) mod files;
pub(crate) mod frozen;
pub(crate) mod inputs;
pub(crate) mod parts;
mod ranking;
pub(crate) mod record;
mod scored;
mod seal;
mod stale;
mod summary;
pub(crate) mod swap;
pub(crate) mod tables;
pub(crate) mod upgrade;

pub use files::{csv_label, csv_text};
pub use frozen::{FrozenPlan, Spec};
pub use ranking::{
    By, Comparison, LayerScore, NoiseCeiling, RankOptions, Ranked, Ranking, as_p_value, rounded,
};
pub use record::Record;
pub use scored::Scored;
pub use stale::{REPORT_MARK, figure_stem, file_start};
pub use summary::SummaryChance;
pub use tables::Results;

pub use crate::inference::sampling::Over;
pub use crate::inference::subjects::closest;
pub use crate::inference::summary::{Rule, matched_depth};
