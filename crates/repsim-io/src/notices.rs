//! What the reading of a zoo has to tell.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use repsim_core::{Warning, WarningKind};

/// The names in one list.
const MOST_NAMED: usize = 8;
/// The lines of one kind of note.
const MOST_LINES: usize = 24;

/// "a, b, c", or the first few and how many more there are.
pub fn listed(names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(MOST_NAMED).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A path as a message gives it: from the working folder, if it lies within that.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some());
    let inside = here
        .and_then(|here| path.strip_prefix(here).ok())
        .filter(|inside| *inside != Path::new(""));
    inside.unwrap_or(path).display().to_string()
}

/// The first lines, and one that counts the rest.
pub fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_LINES + 1 {
        lines[MOST_LINES] = format!("and {} more such lines", lines.len() - MOST_LINES);
        lines.truncate(MOST_LINES + 1);
    }
    lines
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Level {
    Note,
    /// A note of something that was left out, and is plainly no data.
    Skip,
    Warning(WarningKind),
}

/// Messages, each with all the files or layers that it is about, so that a large zoo says each thing once.
#[derive(Clone, Default)]
pub struct Notices {
    all: Vec<(Level, String, Vec<String>)>,
    places: HashMap<(Level, String), usize>,
}

impl Notices {
    fn add(&mut self, level: Level, subject: impl Display, text: impl Display) {
        let subject = subject.to_string();
        let text = text.to_string();
        let place = *self.places.entry((level, text.clone())).or_insert_with(|| {
            self.all.push((level, text, Vec::new()));
            self.all.len() - 1
        });
        // A file that is on both sides is read twice.
        let subjects = &mut self.all[place].2;
        if !subjects.iter().take(MOST_NAMED).any(|known| *known == subject) {
            subjects.push(subject);
        }
    }

    pub(crate) fn note(&mut self, subject: impl Display, text: impl Display) {
        self.add(Level::Note, subject, text);
    }

    pub(crate) fn skip(&mut self, subject: impl Display, text: impl Display) {
        self.add(Level::Skip, subject, text);
    }

    /// Warns that something which could be data was left out.
    pub(crate) fn lose(&mut self, subject: impl Display, text: impl Display) {
        self.add(Level::Warning(WarningKind::Skipped), subject, text);
    }

    fn lines(&self) -> impl Iterator<Item = (Level, String)> {
        self.all
            .iter()
            .map(|(level, text, subjects)| (*level, format!("{}: {text}", listed(subjects))))
    }

    /// What may have been misread or lost.
    pub fn warnings(&self) -> Vec<Warning> {
        let warning = |(level, line)| match level {
            Level::Warning(kind) => Some(Warning::new(kind, line)),
            _ => None,
        };
        self.lines().filter_map(warning).collect()
    }

    /// What was done as a matter of course.
    pub fn notes(&self) -> Vec<String> {
        let of = |level| {
            shortened(
                self.lines()
                    .filter(|line| line.0 == level)
                    .map(|line| line.1)
                    .collect(),
            )
        };
        [of(Level::Skip), of(Level::Note)].concat()
    }

    /// All that was left out or may have been misread, with a line for each file.
    pub fn in_full(&self) -> impl Iterator<Item = Warning> {
        self.all
            .iter()
            .filter(|(level, ..)| *level != Level::Note)
            .flat_map(|(_, text, subjects)| {
                subjects
                    .iter()
                    .map(move |subject| Warning::new(WarningKind::Skipped, format!("{subject}: {text}")))
            })
    }

    /// What may explain an error about one of `subjects`, to follow its message.
    pub(crate) fn hints(&self, subjects: &[&str]) -> String {
        let is_related = |own: &&String| {
            subjects
                .iter()
                .any(|subject| subject.starts_with(&***own) || own.starts_with(subject))
        };
        let mut hints = Vec::from_iter(self.all.iter().filter(|(level, ..)| *level != Level::Note));
        hints.sort_by_key(|(level, ..)| *level == Level::Skip);
        let hints = hints
            .iter()
            .filter_map(|(_, text, own)| Some(format!(". {}: {text}", own.iter().find(is_related)?)));
        hints.take(2).collect()
    }
}
