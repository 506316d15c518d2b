//! `repsim rank`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use repsim::{By, RankOptions, Ranking, Result, Results};
use serde::{Serialize, Serializer};

use super::flags::OverFlag;
use super::{Console, printable};

#[derive(Args)]
pub struct Rank {
    /// A result folder
    dir: PathBuf,
    /// model, each by its closest layer, or layer
    #[arg(long, value_name = "model|layer", default_value = "model")]
    by: By,
    /// Rank against this one target, or without --against against this one model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    tests: OverFlag,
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
        let options = RankOptions::new().by(self.by).over(self.tests.over).top(self.top);
        let mut rankings = Vec::new();
        for &measure in results.measures() {
            match &self.model {
                Some(name) => rankings.push(results.rank_against(measure, options, name)?),
                None => rankings.extend(results.rank(measure, options)?),
            }
        }
        results
            .warnings()
            .iter()
            .for_each(|warning| console.warn(&warning.spelled(repsim::as_flag)));
        console.stream(|out| {
            let mut out = BufWriter::new(out);
            if self.json {
                write_json(&rankings, &mut out)
            } else {
                write_text(&rankings, &mut out)
            }?;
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

fn write_json(rankings: &[Ranking], out: &mut impl Write) -> io::Result<()> {
    let by_measure = rankings.chunk_by(|a, b| a.measure == b.measure);
    let entries = by_measure.map(|rankings| (rankings[0].measure, ByTarget(rankings)));
    serde_json::Serializer::pretty(&mut *out).collect_map(entries)?;
    writeln!(out)
}

/// Rankings that follow each other share their notes, where those are the same.
fn write_text(rankings: &[Ranking], out: &mut impl Write) -> io::Result<()> {
    for (place, ranking) in rankings.iter().enumerate() {
        let next = rankings.get(place + 1);
        write_table(ranking, out)?;
        if next.is_none_or(|next| next.notes != ranking.notes) {
            writeln!(out, "\n{}", textwrap::fill(&ranking.notes.join(" "), 100))?;
        }
        if next.is_some() {
            writeln!(out)?;
        }
    }
    Ok(())
}

fn write_table(ranking: &Ranking, out: &mut impl Write) -> io::Result<()> {
    let rows = Vec::from_iter(
        ranking
            .table()
            .iter()
            .map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))),
    );
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    writeln!(out, "{} against {}", ranking.measure, printable(&ranking.target))?;
    for (rank, row) in rows.iter().enumerate() {
        let mut line = if rank == 0 {
            " ".repeat(4)
        } else {
            format!("{rank:>4}")
        };
        for (column, (text, &width)) in row.iter().zip(&widths).enumerate() {
            line += &if column < 2 {
                format!("  {text:width$}")
            } else {
                format!("  {text:>width$}")
            };
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    ranking
        .ceiling_text()
        .map_or(Ok(()), |text| writeln!(out, "{text}"))
}
