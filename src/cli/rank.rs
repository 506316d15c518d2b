//! `rank`: prints the rankings of a result folder, as tables or as JSON.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use repsim::{By, RankOptions, Ranking, Result, Results};
use serde::{Serialize, Serializer};

use super::flags::GeneralisationFlag;
use super::{Console, printable};

/// The width that a ranking's notes are wrapped to.
const NOTES_WIDTH: usize = 100;
/// This many of a table's first columns hold names, and are aligned to the left. The others hold numbers.
const NAME_COLUMNS: usize = 2;
/// The width of the rank at the start of each line.
const RANK_WIDTH: usize = 4;

#[derive(Args)]
pub struct Rank {
    /// A result folder
    dir: PathBuf,
    /// What to rank: models, each by its closest layer, or layers
    #[arg(long, value_name = "model|layer", default_value = "model")]
    by: By,
    /// Rank against this one target. If the run had no --against, name one of its models
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    generalisation: GeneralisationFlag,
    /// List and test only the closest N in each ranking, which may raise the corrected p-values
    /// [default: all, or 10 where rankings without subjects would hold over 10,000]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print one JSON object, by measure and target, with every comparison
    #[arg(long)]
    json: bool,
}

impl Rank {
    pub fn run(&self, console: &Console) -> Result<()> {
        let results = Results::load(&self.dir)?;
        let options = RankOptions::new()
            .by(self.by)
            .over(self.generalisation.population)
            .top(self.top);
        let mut rankings = Vec::new();
        for &measure in results.measures() {
            match &self.model {
                Some(name) => rankings.push(results.rank_against(measure, options, name)?),
                None => rankings.extend(results.rank(measure, options)?),
            }
        }
        for warning in results.warnings() {
            console.warn(&warning.spelled(repsim::as_flag));
        }

        console.stream(|stdout| {
            let mut out = BufWriter::new(stdout);
            if self.json {
                write_json(&rankings, &mut out)?;
            } else {
                write_text(&rankings, &mut out)?;
            }
            out.flush()
        })
    }
}

/// One measure's rankings, as an object with a key for each target.
struct ByTarget<'a>(&'a [Ranking]);

impl Serialize for ByTarget<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|ranking| (&ranking.target, ranking)))
    }
}

/// Writes `{measure: {target: ranking}}`. The rankings of one measure must follow each other.
fn write_json(rankings: &[Ranking], out: &mut impl Write) -> io::Result<()> {
    let by_measure = rankings.chunk_by(|a, b| a.measure == b.measure);
    let entries = by_measure.map(|rankings| (rankings[0].measure, ByTarget(rankings)));
    serde_json::Serializer::pretty(&mut *out).collect_map(entries)?;
    writeln!(out)
}

/// Writes each ranking's table. If consecutive rankings have the same notes, those follow only the last of them.
fn write_text(rankings: &[Ranking], out: &mut impl Write) -> io::Result<()> {
    for (index, ranking) in rankings.iter().enumerate() {
        let next = rankings.get(index + 1);
        write_table(ranking, out)?;
        if next.is_none_or(|next| next.notes != ranking.notes) {
            writeln!(out, "\n{}", textwrap::fill(&ranking.notes.join(" "), NOTES_WIDTH))?;
        }
        if next.is_some() {
            writeln!(out)?;
        }
    }
    Ok(())
}

/// The width of each column's longest cell.
fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let mut widths = vec![0; rows[0].len()];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

fn write_table(ranking: &Ranking, out: &mut impl Write) -> io::Result<()> {
    let mut rows = Vec::new();
    for row in ranking.table() {
        rows.push(Vec::from_iter(row.iter().map(|cell| printable(cell))));
    }
    let widths = column_widths(&rows);

    writeln!(out, "{} against {}", ranking.measure, printable(&ranking.target))?;
    for (rank, row) in rows.iter().enumerate() {
        let is_header = rank == 0;
        let mut line = if is_header {
            " ".repeat(RANK_WIDTH)
        } else {
            format!("{rank:>RANK_WIDTH$}")
        };
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            if column < NAME_COLUMNS {
                line += &format!("  {cell:width$}");
            } else {
                line += &format!("  {cell:>width$}");
            }
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    if let Some(text) = ranking.ceiling_text() {
        writeln!(out, "{text}")?;
    }
    Ok(())
}
