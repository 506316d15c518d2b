//! A finished run that grows by further layers and measures. Its scores are copied, and keep their bits.
//!
//! `old` is the finished run, and `asked` is the larger one. Before the work, `prior_run` finds what `old` already holds.
//! After the work, `completion` copies that into the new results.

mod completion;
mod layer_matching;
mod prior_run;

pub(crate) use prior_run::ExtensionCheck;
