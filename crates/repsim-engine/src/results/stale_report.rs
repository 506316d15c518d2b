//! Recognises the files that `repsim report` wrote into a folder, and removes them before its results are replaced.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::record::Record;

/// Every page and figure starts with this mark, which tells them from other people's files.
pub const REPORT_MARK: &str = "<!-- Made by repsim report -->";

/// The mark lies within this many bytes of a file's start.
const MARK_SEARCH_BYTES: u64 = 400;

/// A target's name is cut to this many characters in the names of its figures.
const MOST_STEM_CHARS: usize = 80;

/// The start of a file, far enough to hold the mark if repsim wrote the file.
pub fn file_start(path: &Path) -> io::Result<String> {
    let mut start = Vec::new();
    File::open(path)?
        .take(MARK_SEARCH_BYTES)
        .read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn has_mark(path: &Path) -> bool {
    file_start(path).is_ok_and(|start| start.contains(REPORT_MARK))
}

/// A target's name as the files of its figures have it. Where two targets have the same stem, the report puts `-2`
/// after the second.
pub fn figure_stem(target: &str) -> String {
    let safe_letter = |letter: char| {
        if letter.is_ascii_alphanumeric() || letter == '-' {
            letter
        } else {
            '_'
        }
    };
    target.chars().take(MOST_STEM_CHARS).map(safe_letter).collect()
}

/// Whether `stem` is a target's [`figure_stem`], with or without a number such as `-2` after it.
fn is_stem_of(stem: &str, target: &str) -> bool {
    let target_stem = figure_stem(target);
    let is_numbered = stem
        .rsplit_once('-')
        .is_some_and(|(start, number)| start == target_stem && number.parse::<usize>().is_ok());
    stem == target_stem || is_numbered
}

/// Whether `repsim report` gives a file of this run this name. A copy under another name is the user's.
fn is_report_name(name: &str, run: &Record) -> bool {
    let is_scored = |measure: &str| run.measures().iter().any(|scored| scored.to_string() == measure);
    let is_target = |stem: &str| {
        let targets = run.column_model_names();
        targets.iter().any(|target| is_stem_of(stem, target))
    };
    match Vec::from_iter(name.split('.'))[..] {
        ["report", "html"] => true,
        [measure, "svg"] | [measure, "models" | "ranking" | "depth", "svg"] => is_scored(measure),
        [measure, "ranking" | "depth", stem, "svg"] => is_scored(measure) && is_target(stem),
        _ => false,
    }
}

/// Removes the page and the figures of a run, and returns whether there were any.
pub(super) fn remove_report(folder: &Path, run: &Record) -> io::Result<bool> {
    let entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    let mut has_removed = false;
    for entry in entries {
        let path = entry.path();
        if is_report_name(&entry.file_name().to_string_lossy(), run) && has_mark(&path) {
            fs::remove_file(path)?;
            has_removed = true;
        }
    }
    Ok(has_removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_is_short_and_safe_in_a_file_name() {
        assert_eq!(figure_stem("sub-01/V1 (left).é"), "sub-01_V1__left___");
        assert_eq!(figure_stem(&"a".repeat(100)).len(), 80);
    }

    #[test]
    fn a_stem_may_be_numbered() {
        assert!(is_stem_of("V1_left", "V1 left"));
        assert!(is_stem_of("V1_left-2", "V1 left"));
        assert!(!is_stem_of("V1_left-copy", "V1 left"));
        assert!(!is_stem_of("V2-2", "V1"));
    }
}
