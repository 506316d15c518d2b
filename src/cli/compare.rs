use std::path::PathBuf;

use clap::{Args, ValueEnum};
use repsim::{Chance, Error, Interval, Measure, Result, Run, Score};
use serde_json::{Value, json};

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
        if self.measures.has("per_target") {
            return Err(Error::input(
                "--per-target writes a file, so use `repsim score X --against Y --out DIR`",
            ));
        }
        let options = self.measures.apply(self.hardware.resolve(), self.reading.seed)?;
        let zoo = self
            .hardware
            .limit(self.reading.resolve()?)
            .open_pair(&self.x, &self.y)?;
        let run = Run::new(&zoo)
            .measures(self.measures.measures.clone())
            .options(console.supervise(options)?);
        let scores = match self.compat {
            Some(Compat::Shesha) => run.score_as_shesha()?,
            None => {
                let results = run.score()?;
                let one = |&measure| {
                    results
                        .scores(measure)
                        .map(|scored| Some((measure, scored.get(0, 0)?)))
                        .transpose()
                };
                results.measures().iter().filter_map(one).collect::<Result<_>>()?
            }
        }
        .into_iter();
        if self.json {
            return console.print(&format!(
                "{:#}",
                Value::Object(
                    scores
                        .map(|(measure, score)| (measure.to_string(), as_json(score)))
                        .collect()
                )
            ));
        }
        let width = self
            .measures
            .measures
            .iter()
            .map(|measure| measure.to_string().len())
            .max()
            .unwrap_or(0);
        console.print(
            &scores
                .map(|(measure, score)| as_line(measure, width, score))
                .collect::<String>(),
        )
    }
}

/// NaN becomes `null`.
fn as_json(score: Score) -> Value {
    let mut fields = vec![("score", json!(score.value))];
    fields.extend(
        score
            .undefined
            .map(|reason| ("reason", json!(reason.to_string()))),
    );
    if let Some(Interval {
        mean,
        low,
        high,
        std,
        resamples,
        level,
        method,
        seed,
        ..
    }) = score.interval
    {
        fields.extend(
            [
                ("mean", mean),
                ("ci_low", low),
                ("ci_high", high),
                ("std", std),
                ("ci_level", level),
            ]
            .map(|(name, value)| (name, json!(value))),
        );
        fields.extend([
            ("n_bootstraps", json!(resamples)),
            ("method", json!(method)),
            ("seed", json!(seed)),
        ]);
    }
    if let Some(Chance {
        p_value,
        mean,
        permutations,
        seed,
        ..
    }) = score.chance
    {
        fields.extend([("p_value", json!(p_value)), ("chance_mean", json!(mean))]);
        fields.extend([("n_permutations", json!(permutations)), ("seed", json!(seed))]);
    }
    Value::from_iter(fields)
}

fn as_line(measure: Measure, width: usize, score: Score) -> String {
    let note = match (score.undefined, score.interval) {
        (Some(reason), _) => format!("  ({reason})"),
        (None, Some(Interval { low, .. })) if low.is_nan() => {
            "  no interval  (too many resamples have no score)".into()
        }
        (
            None,
            Some(Interval {
                low,
                high,
                level,
                method,
                resamples,
                seed,
                ..
            }),
        ) => {
            format!(
                "  {}% interval {low:.6} to {high:.6}  ({method}, {resamples} resamples, seed {seed})",
                (100.0 * level) as f32
            )
        }
        (None, None) => String::new(),
    };
    let test = score
        .chance
        .filter(|_| score.undefined.is_none())
        .map_or(String::new(), |chance| {
            let Chance {
                p_value,
                mean,
                permutations,
                seed,
                ..
            } = chance;
            format!("  chance {mean:.6}, p = {p_value:.6}  ({permutations} permutations, seed {seed})")
        });
    format!("{measure:width$}  {:.6}{note}{test}\n", score.value)
}
