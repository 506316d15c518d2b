//! `report` and `export`, which turn a result folder into a page with figures, or into a CSV.

use std::path::PathBuf;

use clap::Args;
use repsim::{ReportOptions, Result, Results};

use super::Console;
use super::flags::GeneralisationFlag;

#[derive(Args)]
pub struct Report {
    /// A result folder
    dir: PathBuf,
    /// The page. The SVG figures go beside it [default: DIR/report.html]
    #[arg(short, long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    /// Fix the scores that the colours span, such as 0:1 [default: those of each map]
    #[arg(long, value_name = "LOW:HIGH", value_parser = parse_range, allow_hyphen_values = true)]
    range: Option<[f64; 2]>,
    #[command(flatten)]
    generalisation: GeneralisationFlag,
}

fn parse_range(text: &str) -> Result<[f64; 2], &'static str> {
    if let Some((low, high)) = text.split_once(':')
        && let Ok(low) = low.parse()
        && let Ok(high) = high.parse()
    {
        return Ok([low, high]);
    }
    Err("give two numbers, such as 0:1")
}

#[derive(Args)]
pub struct Export {
    /// A result folder
    dir: PathBuf,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// Give every pair in both directions, with each layer's depth and tags
    #[arg(long)]
    full: bool,
}

impl Report {
    pub fn run(&self, console: &Console) -> Result<()> {
        let page = self.out.clone().unwrap_or_else(|| self.dir.join("report.html"));
        let mut options = ReportOptions::new().over(self.generalisation.population);
        if let Some(range) = self.range {
            options = options.range(range);
        }
        for file in Results::load(&self.dir)?.save_report_with(page, &options)? {
            console.print(&file.display().to_string())?;
        }
        Ok(())
    }
}

impl Export {
    pub fn run(&self, console: &Console) -> Result<()> {
        let results = Results::load(&self.dir)?;
        match &self.out {
            Some(file) if self.full => results.save_full_csv(file),
            Some(file) => results.save_csv(file),
            None if self.full => console.stream(|out| results.write_full_csv(out)),
            None => console.stream(|out| results.write_csv(out)),
        }
    }
}
