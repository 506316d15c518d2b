//! Writes reports and exports as files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};
use repsim_engine::results::{Results, file_start};
use repsim_io::store::{Draft, write_synced};

use crate::export::{CSV_COLUMNS, CsvForm, write_csv};
use crate::figures::{self, SvgRenderer};
use crate::page::write_page;
use crate::{MARK, ReportOptions, data};

/// Writes a file atomically. An existing file is replaced only if it is empty or has `mark` near its start, which shows
/// that repsim wrote it.
fn save(path: &Path, mark: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let may_replace = file_start(path).is_ok_and(|start| start.is_empty() || start.contains(mark));
    if path.exists() && !may_replace {
        return Err(Error::bad_file(
            path,
            "repsim did not write this file, and will not overwrite it; choose another ⟦out⟧",
        ));
    }

    let saved = Draft::new(repsim_io::folder_of(path)).and_then(|draft| {
        write_synced(draft.file(), write)?;
        draft.publish(path)
    });
    // An error in reading the results arrives wrapped in an I/O error, and keeps its message.
    saved.map_err(|cause| {
        cause.downcast::<Error>().unwrap_or_else(|cause| {
            Error::failure(format!("cannot write {}: {}", path.display(), cause.kind()))
        })
    })
}

/// Checks the range of scores that the user has fixed for the colours. NaN fails too.
fn check_range([low, high]: [f64; 2]) -> Result<()> {
    const NARROWEST: f64 = 0.001;
    const LIMIT: f64 = 100.0;

    if high - low >= NARROWEST && low >= -LIMIT && high <= LIMIT {
        return Ok(());
    }
    Err(Error::input(format!(
        "⟦range⟧ is {low} to {high}; give a lower score and then one that is at least {NARROWEST} higher, \
         both between -{LIMIT} and {LIMIT}"
    )))
}

/// Writes the page, and each measure's figures beside it. Returns the paths of all these files.
pub fn save_report(results: &Results, page: &Path, options: &ReportOptions) -> Result<Vec<PathBuf>> {
    if let Some(range) = options.range {
        check_range(range)?;
    }
    let data = data::gather(results, options)?;
    save(page, MARK, |out| write_page(&data, out))?;

    let renderer = SvgRenderer::new(&data)?;
    let mut paths = vec![page.to_owned()];
    for figure in figures::files(results) {
        let svg = renderer.draw(&figure)?;
        let path = page.with_file_name(figure.name);
        save(&path, MARK, |out| writeln!(out, "{MARK}{svg}"))?;
        paths.push(path);
    }
    Ok(paths)
}

/// Writes the long CSV.
pub fn save_csv(results: &Results, form: CsvForm, file: &Path) -> Result<()> {
    // An earlier export is recognised by its header.
    let header = CSV_COLUMNS.join(",");
    save(file, &header, |out| write_csv(results, form, out))
}
