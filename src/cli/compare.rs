//! `compare`: scores one pair of layers, and prints lines or JSON.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use repsim::{Chance, Error, Interval, Measure, Result, Results, Run, Score};
use serde_json::{Map, Value, json};

use super::Console;
use super::flags::{HardwareFlags, LayerFlags, MeasureFlags};

#[derive(Args)]
pub struct Compare {
    /// A file that holds one layer, or FILE:TENSOR
    x: PathBuf,
    /// Another, with the same samples
    y: PathBuf,
    /// Print one JSON object, keyed by measure
    #[arg(long)]
    json: bool,
    /// Reproduce another package's numbers, faults included, in f64 on the CPU
    #[arg(long, value_name = "PACKAGE")]
    compat: Option<Compat>,
    #[command(flatten)]
    reading: LayerFlags,
    #[command(flatten)]
    measures: MeasureFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compat {
    /// shesha-geometry 0.2.27
    Shesha,
}

impl Compare {
    pub fn run(&self, console: &Console) -> Result<()> {
        if self.measures.was_given("per_target") {
            return Err(Error::input(
                "--per-target writes a file, so use `repsim score X --against Y --out DIR`",
            ));
        }

        let options = self.hardware.options();
        let options = self.measures.add_to(options, self.reading.seed)?;

        let builder = self.reading.builder()?;
        let builder = self.hardware.set_threads_and_memory(builder);
        let zoo = builder.open_pair(&self.x, &self.y)?;

        let options = console.show_events_and_stop_on_signal(options)?;
        let run = Run::new(&zoo)
            .measures(self.measures.chosen())
            .options(options)
            .hash_layers(false);
        let scores = match self.compat {
            Some(Compat::Shesha) => run.score_as_shesha()?,
            None => scores_of_pair(&run.score()?)?,
        };
        if self.json {
            console.print(&format!("{:#}", as_json(&scores)))
        } else {
            console.print(&as_lines(&scores))
        }
    }
}

/// Each measure's score, from a run of one layer against another.
fn scores_of_pair(results: &Results) -> Result<Vec<(Measure, Score)>> {
    let mut scores = Vec::new();
    for &measure in results.measures() {
        if let Some(score) = results.scores(measure)?.get(0, 0) {
            scores.push((measure, score));
        }
    }
    Ok(scores)
}

fn as_json(scores: &[(Measure, Score)]) -> Value {
    let mut by_measure = Map::new();
    for (measure, score) in scores {
        by_measure.insert(measure.to_string(), score_as_json(score));
    }
    Value::Object(by_measure)
}

/// NaN becomes `null`.
fn score_as_json(score: &Score) -> Value {
    let mut object = json!({"score": score.value});
    if let Some(reason) = score.undefined {
        object["reason"] = json!(reason.to_string());
    }
    if let Some(interval) = score.interval {
        object["mean"] = json!(interval.mean);
        object["ci_low"] = json!(interval.low);
        object["ci_high"] = json!(interval.high);
        object["std"] = json!(interval.std);
        object["ci_level"] = json!(interval.level);
        object["n_bootstraps"] = json!(interval.resamples);
        object["method"] = json!(interval.method);
        object["seed"] = json!(interval.seed);
    }
    if let Some(chance) = score.chance {
        object["p_value"] = json!(chance.p_value);
        object["chance_mean"] = json!(chance.mean);
        object["n_permutations"] = json!(chance.permutations);
        object["seed"] = json!(chance.seed);
    }
    object
}

/// A line for each measure, with the scores in one column.
fn as_lines(scores: &[(Measure, Score)]) -> String {
    let name_lengths = scores.iter().map(|(measure, _)| measure.to_string().len());
    let width = name_lengths.max().unwrap_or(0);

    let mut text = String::new();
    for (measure, score) in scores {
        text += &format!("{measure:width$}  {:.6}", score.value);
        if let Some(reason) = score.undefined {
            text += &format!("  ({reason})\n");
            continue;
        }
        if let Some(interval) = score.interval {
            text += &interval_text(interval);
        }
        if let Some(chance) = score.chance {
            text += &chance_text(chance);
        }
        text += "\n";
    }
    text
}

fn interval_text(interval: Interval) -> String {
    let Interval {
        low,
        high,
        method,
        resamples,
        seed,
        ..
    } = interval;
    if low.is_nan() {
        return "  no interval  (too many resamples have no score)".into();
    }
    // Rounding to f32 hides the error of the product, as in 100 × 0.57 = 56.99999999999999.
    let percent = (100.0 * interval.level) as f32;
    format!("  {percent}% interval {low:.6} to {high:.6}  ({method}, {resamples} resamples, seed {seed})")
}

fn chance_text(chance: Chance) -> String {
    let Chance {
        p_value,
        mean,
        permutations,
        seed,
        ..
    } = chance;
    format!("  chance {mean:.6}, p = {p_value:.6}  ({permutations} permutations, seed {seed})")
}
