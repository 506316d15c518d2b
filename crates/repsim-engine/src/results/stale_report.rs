//! Recognises the files that `repsim report` wrote into a folder, and removes them before its results are replaced.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::record::Record;

/// `repsim report` writes this mark near the start of every page and figure, to tell them from the user's own files.
pub const REPORT_MARK: &str = "<!-- Made by repsim report -->";

/// The mark is sought in this many leading bytes. It is not always first: a page's `<!doctype html>` precedes it.
const MARK_SEARCH_BYTES: u64 = 400;

/// The most characters that a [`figure_stem`] has.
const MOST_STEM_CHARS: usize = 80;

/// The first bytes of a file as text: enough of them to hold the mark, if repsim wrote the file.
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

/// The part of a figure's file name that names its target, the model that the zoo is ranked against. For example, the
/// target `V1 left` has the stem `V1_left` in `cka.ranking.V1_left.svg`.
///
/// If two targets have the same stem, the report appends `-2` to the second stem.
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

/// Whether `name` is among the file names that `repsim report` uses for `run`. A renamed copy counts as the user's.
fn is_report_name(name: &str, run: &Record) -> bool {
    let is_scored_measure = |measure: &str| run.measures().iter().any(|scored| scored.to_string() == measure);
    let is_target_stem = |stem: &str| {
        let targets = run.column_model_names();
        targets.iter().any(|target| is_stem_of(stem, target))
    };
    match Vec::from_iter(name.split('.'))[..] {
        ["report", "html"] => true,
        [measure, "svg"] | [measure, "models" | "ranking" | "depth", "svg"] => is_scored_measure(measure),
        [measure, "ranking" | "depth", stem, "svg"] => is_scored_measure(measure) && is_target_stem(stem),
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
