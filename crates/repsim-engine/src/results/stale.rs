//! The report that a folder holds of results that are about to be replaced.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::record::Record;

/// Opens every page and figure, and tells them from other people's files.
pub const REPORT_MARK: &str = "<!-- Made by repsim report -->";

/// The start of a file, far enough to hold the mark of one that repsim wrote.
pub fn file_start(path: &Path) -> io::Result<String> {
    let mut start = Vec::new();
    File::open(path)?.take(400).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn has_mark(path: &Path) -> bool {
    file_start(path).is_ok_and(|start| start.contains(REPORT_MARK))
}

/// A target's name as the files of its figures have it. Where two targets have one, the second gets `-2` after it.
pub fn figure_stem(target: &str) -> String {
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() || letter == '-' {
            letter
        } else {
            '_'
        }
    };
    target.chars().take(80).map(plain).collect()
}

/// Whether `repsim report` gives a file of this run this name. A copy under another name is the user's.
fn is_report_name(name: &str, run: &Record) -> bool {
    let is_scored = |measure: &str| run.measures().iter().any(|scored| scored.to_string() == measure);
    let is_target = |stem: &str| {
        let unnumbered = stem
            .rsplit_once('-')
            .filter(|(_, number)| number.parse::<usize>().is_ok());
        let mut stems = run.models()[1].clone().into_iter().map(figure_stem);
        stems.any(|target| target == stem || unnumbered.is_some_and(|(start, _)| target == start))
    };
    match Vec::from_iter(name.split('.'))[..] {
        ["report", "html"] => true,
        [measure, "svg"] | [measure, "models" | "ranking" | "depth", "svg"] => is_scored(measure),
        [measure, "ranking" | "depth", stem, "svg"] => is_scored(measure) && is_target(stem),
        _ => false,
    }
}

/// Removes the page and the figures of a run. It says whether there were any.
pub fn remove_report(folder: &Path, run: &Record) -> io::Result<bool> {
    let mut found = false;
    for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        let path = entry.path();
        if is_report_name(&entry.file_name().to_string_lossy(), run) && has_mark(&path) {
            fs::remove_file(path)?;
            found = true;
        }
    }
    Ok(found)
}
