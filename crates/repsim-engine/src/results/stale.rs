//! The report that a folder holds of results that are about to be replaced.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use repsim_core::Measure;

/// Opens every page and figure, and tells them from other people's files.
pub const REPORT_MARK: &str = "<!-- Made by repsim report -->";

fn has_mark(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(400).read_to_end(&mut start));
    read.is_ok() && String::from_utf8_lossy(&start).contains(REPORT_MARK)
}

/// Whether `repsim report` gives a file this name. A copy under another name is the user's.
fn is_report_name(name: &str, measures: &[Measure]) -> bool {
    let parts = Vec::from_iter(name.split('.'));
    match parts[..] {
        ["report", "html"] => true,
        [measure, "svg"]
        | [measure, "models" | "ranking" | "depth", "svg"]
        | [measure, "ranking" | "depth", _, "svg"] => {
            measures.iter().any(|scored| scored.to_string() == measure)
        }
        _ => false,
    }
}

/// Removes the page and the figures of these measures. It says whether there were any.
pub fn remove_report(folder: &Path, measures: &[Measure]) -> io::Result<bool> {
    let mut found = false;
    for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        let path = entry.path();
        if is_report_name(&entry.file_name().to_string_lossy(), measures) && has_mark(&path) {
            fs::remove_file(path)?;
            found = true;
        }
    }
    Ok(found)
}
