//! Shared flags that belong to no group of flags. Each is a struct of one field, so that every command that flattens it
//! gives it the same help and default.

use std::time::Duration;

use clap::Args;
use repsim::{Options, Precision};

/// A longer time between checkpoints is cut to this, so that adding it to the current time cannot overflow.
const LONGEST_INTERVAL: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Args)]
pub struct GeneralisationFlag {
    /// What the tests and intervals of a ranking generalise to. stimuli and both need a run with --bootstrap
    /// [default: subjects, or without those stimuli]
    #[arg(long = "over", value_name = "subjects|stimuli|both")]
    pub population: Option<repsim::Over>,
}

#[derive(Args)]
pub struct SummaryFlag {
    /// How two models' layers give one number: best (each layer's best match), matched (layers at the same relative
    /// depth), max (the closest pair), mean or last (their deepest layers)
    #[arg(long = "summary", value_name = "RULE", default_value = "best")]
    pub rule: repsim::Rule,
}

#[derive(Args)]
pub struct PrecisionFlag {
    /// The precision of the products' operands: f32, f16 or f64
    #[arg(long, default_value = "f32")]
    pub precision: Precision,
}

#[derive(Args)]
pub struct CheckpointFlag {
    /// The time between checkpoints [default: from 2 s up to a minute]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    checkpoint_every: Option<Duration>,
}

impl CheckpointFlag {
    pub fn add_to(&self, options: Options) -> Options {
        match self.checkpoint_every {
            Some(interval) => options.checkpoint_every(interval),
            None => options,
        }
    }
}

fn parse_seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    let interval = Duration::try_from_secs_f64(text.parse()?)?;
    Ok(interval.min(LONGEST_INTERVAL))
}
