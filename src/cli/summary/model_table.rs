//! One measure's summary by model, laid out for a terminal.

use repsim::{Measure, Result, Results, Rule, Summary, as_p_value, closest, rounded};

use crate::cli::console::printable;

/// More columns than this do not fit a screen.
const MOST_COLUMNS: usize = 12;
/// If there are at most this many pairs of models, each gets a line for its interval and one for its test.
const MOST_PAIRS: usize = 16;

/// A score for each pair of models, with the models' names made printable.
pub struct ModelTable {
    summary: Summary,
    measure: Measure,
    /// Whether the models of the columns are those of the rows.
    is_against_itself: bool,
    /// Whether the table has each pair of models twice, with the same score.
    is_mirrored: bool,
}

/// A cell of the table.
#[derive(Clone, Copy)]
struct ModelPair {
    row: usize,
    column: usize,
}

fn score_cell(score: f64) -> String {
    format!("{:>8}", rounded(score))
}

impl ModelTable {
    pub fn new(results: &Results, measure: Measure, rule: Rule) -> Result<Self> {
        let mut summary = results.summary(measure, rule)?;
        for name in summary.rows.iter_mut().chain(&mut summary.columns) {
            *name = printable(name);
        }
        let is_against_itself = results.against().is_empty();
        // `Best` and `Matched` find a partner for each layer of the row's model, so the order of two models matters.
        let is_rule_symmetric = !matches!(rule, Rule::Best | Rule::Matched);
        let is_mirrored = is_against_itself && measure.about().symmetric && is_rule_symmetric;
        Ok(Self {
            summary,
            measure,
            is_against_itself,
            is_mirrored,
        })
    }

    /// A heading and the scores: all of them, or each model's closest if there are too many columns.
    pub fn score_lines(&self) -> Vec<String> {
        let mut heading = format!("{}: {}", self.measure, self.summary.description);
        let body = if self.summary.columns.len() > MOST_COLUMNS {
            heading += &format!(", with each model's {}", self.closest_noun());
            self.closest_lines()
        } else {
            self.matrix_lines()
        };
        [vec![heading], body].concat()
    }

    /// A heading, and the interval of each listed pair that has a score.
    pub fn interval_lines(&self, level: f64) -> Vec<String> {
        let Some(intervals) = &self.summary.intervals else {
            return Vec::new();
        };
        // Rounding to f32 hides the error of the product, as in 100 × 0.57 = 56.99999999999999.
        let percent = (100.0 * level) as f32;
        let mut lines = vec![self.list_heading(&format!("{percent}% intervals over stimuli"))];
        for pair in self.listed_pairs() {
            if self.summary.values[(pair.row, pair.column)].is_nan() {
                continue;
            }
            let [low, high] = intervals[(pair.row, pair.column)];
            // The ends are NaN if too many resamples had no score.
            let ends = if low.is_nan() {
                // This is as wide as the two ends below.
                format!("{:>18}", "none  ")
            } else {
                format!("{} to {:6}", score_cell(low), rounded(high))
            };
            lines.push(self.pair_line(&ends, pair));
        }
        lines
    }

    /// A heading, and the test against chance of each listed pair of different models.
    pub fn chance_lines(&self, permutations: usize) -> Vec<String> {
        let Some(chances) = &self.summary.chances else {
            return Vec::new();
        };
        let is_one_model_with_itself = self.is_against_itself && chances.len() == 1;
        if is_one_model_with_itself {
            return Vec::new();
        }
        let mut lines = vec![self.list_heading("chance level, p-value and calibrated score")];
        for pair in self.listed_pairs() {
            let chance = chances[(pair.row, pair.column)];
            if chance.p_value.is_nan() || (self.is_against_itself && pair.row == pair.column) {
                continue;
            }
            let cells = format!(
                "{}{:>11}{}",
                score_cell(chance.mean),
                as_p_value(chance.p_value, permutations),
                score_cell(chance.calibrated)
            );
            lines.push(self.pair_line(&cells, pair));
        }
        lines
    }

    /// The whole matrix. Its columns are headed by numbers. A legend above says which model each number is, unless the
    /// rows are the same models, and so can carry the numbers.
    fn matrix_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.is_against_itself {
            for (number, name) in (1..).zip(&self.summary.columns) {
                lines.push(format!("{number:>4}  {name}"));
            }
        }

        let labels = self.row_labels();
        let label_width = labels.first().map_or(0, |label| label.chars().count());
        let mut header = " ".repeat(label_width);
        for number in 1..=self.summary.columns.len() {
            header += &format!("{number:>8}");
        }
        lines.push(header);

        for (mut line, scores) in labels.into_iter().zip(self.summary.values.rows()) {
            line.extend(scores.iter().copied().map(score_cell));
            lines.push(line);
        }
        lines
    }

    /// For each row, the score and the name of its closest column.
    fn closest_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (row, label) in self.row_labels().into_iter().enumerate() {
            let line = match self.closest_column(row) {
                Some(column) => {
                    let score = score_cell(self.summary.values[(row, column)]);
                    format!("{label}{score}  {}", self.summary.columns[column])
                }
                None => label + &score_cell(f64::NAN),
            };
            lines.push(line);
        }
        lines
    }

    /// The rows' names, padded to one width. In a zoo against itself, each has the number of its column too.
    fn row_labels(&self) -> Vec<String> {
        let names = &self.summary.rows;
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let mut labels = Vec::new();
        for (row, name) in names.iter().enumerate() {
            let number = if self.is_against_itself {
                (row + 1).to_string()
            } else {
                String::new()
            };
            labels.push(format!("{number:>4}  {name:width$}"));
        }
        labels
    }

    /// The column that is closest to a row's model, other than that model itself.
    fn closest_column(&self, row: usize) -> Option<usize> {
        let mut scores = self.summary.values.row(row).to_vec();
        if self.is_against_itself {
            // `closest` passes over NaN.
            scores[row] = f64::NAN;
        }
        closest(&self.measure.about(), scores)
    }

    /// What a row's closest column is called.
    fn closest_noun(&self) -> &'static str {
        if self.is_against_itself {
            "closest other model"
        } else {
            "closest target"
        }
    }

    fn lists_every_pair(&self) -> bool {
        self.summary.values.len() <= MOST_PAIRS
    }

    /// The pairs that get a line for their interval and their test: all of them if they are few, or else each model's
    /// closest.
    fn listed_pairs(&self) -> Vec<ModelPair> {
        let mut pairs = Vec::new();
        for row in 0..self.summary.rows.len() {
            if self.lists_every_pair() {
                let first_column = if self.is_mirrored { row } else { 0 };
                for column in first_column..self.summary.columns.len() {
                    pairs.push(ModelPair { row, column });
                }
            } else if let Some(column) = self.closest_column(row) {
                pairs.push(ModelPair { row, column });
            }
        }
        pairs
    }

    fn list_heading(&self, title: &str) -> String {
        if self.lists_every_pair() {
            format!("      {title}:")
        } else {
            format!("      {title}, for each model's {}:", self.closest_noun())
        }
    }

    fn pair_line(&self, cells: &str, pair: ModelPair) -> String {
        format!(
            "{cells}  {} and {}",
            self.summary.rows[pair.row], self.summary.columns[pair.column]
        )
    }
}
