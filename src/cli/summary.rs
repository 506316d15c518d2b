//! What is printed of a finished run.

use std::path::Path;

use repsim::{Chance, Measure, Result, Results, Rule, Summary, as_p_value, closest, rounded};

use super::{Console, printable};

/// More columns than this do not fit a screen.
const MOST_COLUMNS: usize = 12;
/// Up to so many pairs of models, each has a line for its interval and its test.
const MOST_PAIRS: usize = 16;

pub fn show(results: &Results, folder: &Path, rule: Rule, console: &Console) -> Result<()> {
    let tables = results
        .measures()
        .iter()
        .map(|&measure| table(results, measure, rule))
        .collect::<Result<Vec<_>>>()?;
    console.print(&tables.join("\n"))?;
    if rule == Rule::Last {
        console.note(&format!(
            "the last layers are {}",
            last_layers(results).join(", ")
        ));
    }
    console.note(&format!("results are in {}", folder.display()));
    if !results.against().is_empty() {
        console.note("`repsim rank` ranks the models in that folder, and `repsim report` draws them");
    }
    Ok(())
}

/// Each model's deepest layer. Where a file has no order of its own, that is only the last by name.
fn last_layers(results: &Results) -> Vec<String> {
    let against = if results.has_subjects() {
        &[]
    } else {
        results.against()
    };
    let layers = Vec::from_iter(results.layers().iter().chain(against).zip(results.depths()));
    let models = layers.chunk_by(|(first, _), (second, _)| first.model == second.model);
    let deepest = models.filter_map(|layers| layers.iter().max_by_key(|(_, depth)| depth));
    deepest.map(|(name, _)| name.to_string()).collect()
}

/// One measure's summary, with its names made printable.
struct Shown {
    summary: Summary,
    measure: Measure,
    is_square: bool,
    /// Whether it has each pair of models twice.
    is_mirrored: bool,
}

fn cell(score: f64) -> String {
    format!("{:>8}", rounded(score))
}

impl Shown {
    /// The column of a model's closest other model.
    fn closest(&self, row: usize) -> Option<usize> {
        let values = self.summary.values.row(row).into_iter().enumerate();
        let others = values.map(|(column, &value)| {
            if self.is_square && column == row {
                f64::NAN
            } else {
                value
            }
        });
        closest(&self.measure.about(), others)
    }

    /// What a row's closest column is.
    fn closest_noun(&self) -> &'static str {
        if self.is_square {
            "closest other model"
        } else {
            "closest target"
        }
    }

    fn matrix(&self) -> Vec<String> {
        let Summary {
            rows,
            columns,
            values,
            description,
            ..
        } = &self.summary;
        let width = rows.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let label = |row: usize| {
            let number = if self.is_square {
                (row + 1).to_string()
            } else {
                String::new()
            };
            format!("{number:>4}  {:width$}", rows[row])
        };
        let mut lines = vec![format!("{}: {description}", self.measure)];
        if columns.len() > MOST_COLUMNS {
            lines[0] += &format!(", with each model's {}", self.closest_noun());
            lines.extend((0..rows.len()).map(|row| match self.closest(row) {
                Some(column) => format!(
                    "{}{}  {}",
                    label(row),
                    cell(values[(row, column)]),
                    columns[column]
                ),
                None => label(row) + &cell(f64::NAN),
            }));
            return lines;
        }
        if !self.is_square {
            lines.extend(
                columns
                    .iter()
                    .zip(1..)
                    .map(|(name, number)| format!("{number:>4}  {name}")),
            );
        }
        lines.push(
            (1..=columns.len()).fold(" ".repeat(width + 6), |line, number| format!("{line}{number:>8}")),
        );
        lines.extend((0..rows.len()).map(|row| {
            values
                .row(row)
                .iter()
                .fold(label(row), |line, &value| line + &cell(value))
        }));
        lines
    }

    /// A heading, and a line for each pair of models that has `figures`. Of many pairs, each model has its closest.
    fn by_pair(&self, heading: &str, figures: impl Fn((usize, usize)) -> Option<String>) -> Vec<String> {
        let Summary {
            rows,
            columns,
            values,
            ..
        } = &self.summary;
        let is_few = values.len() <= MOST_PAIRS;
        let pairs: Vec<_> = if is_few {
            let all = values.indexed_iter().map(|(pair, _)| pair);
            all.filter(|(row, column)| !self.is_mirrored || row <= column)
                .collect()
        } else {
            (0..rows.len())
                .filter_map(|row| Some((row, self.closest(row)?)))
                .collect()
        };
        let line = |pair @ (row, column): (usize, usize)| {
            Some(format!(
                "{}  {} and {}",
                figures(pair)?,
                rows[row],
                columns[column]
            ))
        };
        let which = if is_few {
            String::new()
        } else {
            format!(", for each model's {}", self.closest_noun())
        };
        [format!("      {heading}{which}:")]
            .into_iter()
            .chain(pairs.into_iter().filter_map(line))
            .collect()
    }

    fn intervals(&self, level: f64) -> Vec<String> {
        let Some(intervals) = &self.summary.intervals else {
            return Vec::new();
        };
        self.by_pair(
            &format!("{}% intervals over stimuli", (100.0 * level) as f32),
            |pair| {
                let [low, high] = intervals[pair];
                let ends = if low.is_nan() {
                    format!("{:>18}", "none  ")
                } else {
                    format!("{} to {:6}", cell(low), rounded(high))
                };
                (!self.summary.values[pair].is_nan()).then_some(ends)
            },
        )
    }

    fn chances(&self, permutations: usize) -> Vec<String> {
        let Some(chances) = &self.summary.chances else {
            return Vec::new();
        };
        self.by_pair(
            "chance level, p-value and calibrated score",
            |pair @ (row, column)| {
                let chance = chances[pair];
                let is_shown = !(chance.p_value.is_nan() || self.is_square && row == column);
                is_shown.then(|| {
                    format!(
                        "{}{:>11}{}",
                        cell(chance.mean),
                        as_p_value(chance.p_value, permutations),
                        cell(chance.calibrated)
                    )
                })
            },
        )
    }
}

fn table(results: &Results, measure: Measure, rule: Rule) -> Result<String> {
    let mut summary = results.summary(measure, rule)?;
    summary
        .rows
        .iter_mut()
        .chain(&mut summary.columns)
        .for_each(|name| *name = printable(name));
    let is_square = results.against().is_empty();
    let is_mirrored = is_square && measure.about().symmetric && !matches!(rule, Rule::Best | Rule::Matched);
    let shown = Shown {
        summary,
        measure,
        is_square,
        is_mirrored,
    };
    let first = results.rows(measure, 0..1)?.get(0, 0);
    let mut lines = shown.matrix();
    if let Some(interval) = first.and_then(|score| score.interval) {
        lines.extend(shown.intervals(interval.level));
    }
    if let Some(test) = first
        .and_then(|score| score.chance)
        .filter(|_| shown.summary.values.len() > usize::from(is_square))
    {
        lines.extend(shown.chances(test.permutations));
    }
    lines.extend(tests_of_layers(results, measure)?);
    Ok(lines.join("\n") + "\n")
}

/// What the test against chance found, over some pairs of layers.
struct ChanceCounts {
    pairs: usize,
    findings: usize,
    corrected_findings: usize,
    lowest_mean: f64,
    highest_mean: f64,
}

impl ChanceCounts {
    fn add(&mut self, test: Chance) {
        self.pairs += 1;
        self.findings += usize::from(test.p_value <= 0.05);
        self.corrected_findings += usize::from(test.p_adjusted.is_some_and(|p| p <= 0.05));
        self.lowest_mean = self.lowest_mean.min(test.mean);
        self.highest_mean = self.highest_mean.max(test.mean);
    }
}

/// Those counts in words, over the pairs of different layers.
fn tests_of_layers(results: &Results, measure: Measure) -> Result<Option<String>> {
    let Some(first) = results
        .rows(measure, 0..1)?
        .get(0, 0)
        .and_then(|score| score.chance)
    else {
        return Ok(None);
    };
    let is_square = results.against().is_empty();
    let is_symmetric = measure.about().symmetric;
    let is_counted =
        |row: usize, column: usize| !is_square || if is_symmetric { row < column } else { row != column };
    let mut counts = ChanceCounts {
        pairs: 0,
        findings: 0,
        corrected_findings: 0,
        lowest_mean: f64::NAN,
        highest_mean: f64::NAN,
    };
    for block in results.blocks() {
        let scored = results.rows(measure, block.clone())?;
        let cells = repsim::ndarray::indices(scored.values().dim()).into_iter();
        let counted = cells.filter(|&(row, column)| is_counted(block.start + row, column));
        let tests = counted.filter_map(|(row, column)| scored.get(row, column)?.chance);
        tests
            .filter(|test| !test.p_value.is_nan())
            .for_each(|test| counts.add(test));
    }
    let ChanceCounts {
        pairs,
        findings,
        corrected_findings,
        lowest_mean,
        highest_mean,
    } = counts;
    let mut text = format!(
        "      chance is {lowest_mean:.3} to {highest_mean:.3}; p ≤ 0.05, uncorrected, for {findings} of {pairs} pairs of layers \
         ({} permutations)",
        first.permutations
    );
    if first.p_adjusted.is_some() {
        text += &format!("\n      corrected within each pair of models, p ≤ 0.05 for {corrected_findings}");
    }
    Ok((pairs > 0).then_some(text))
}
