//! Cuts a table's text into records: its rows, each as a list of fields.

use csv::{ReaderBuilder, StringRecord};

use super::cell::Cell;
use crate::labels::MISSING_WORDS;

/// How many of a table's first records decide its delimiter and its layout.
pub const EXAMINED_RECORDS: usize = 40;

/// One row of a table's text.
pub struct Record {
    /// Counted from 1.
    pub line: u64,
    pub fields: Vec<String>,
}

/// Whether a line is a comment, or Excel's `sep=;`.
fn is_comment(line: &str) -> bool {
    let mut fields = line.trim().split([',', ';', '\t', ' ']);
    let first = fields.next().unwrap_or_default().to_lowercase();
    if first.trim_start_matches('"').starts_with("sep=") {
        return true;
    }
    // A comment starts with `#`, but so does the missing value `#N/A`.
    if !first.starts_with('#') || MISSING_WORDS.contains(&first.as_str()) {
        return false;
    }

    // A row may be labelled `#hashtag` or `##ing`. It is told from a comment by the two or more numbers that follow.
    let is_labelled_row = Cell::of(first.trim_start_matches('#')) == Cell::Text
        && fields.clone().count() > 1
        && fields.all(|field| Cell::of(field).is_number());
    !is_labelled_row
}

/// The text with its comment lines emptied, so that lines keep their numbers.
pub fn without_comments(text: &str) -> String {
    let mut kept = String::new();
    for line in text.lines().flat_map(|line| line.split('\r')) {
        if !is_comment(line) {
            kept.push_str(line);
        }
        kept.push('\n');
    }
    kept
}

/// The records that are not empty. With a space as the delimiter, any run of spaces counts as one.
pub fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let mut raw = StringRecord::new();
    let next_record = move || {
        // Valid text in memory cannot fail to be read.
        if !reader.read_record(&mut raw).unwrap_or(false) {
            return None;
        }
        let fields = raw.iter().filter(|field| delimiter != b' ' || !field.is_empty());
        Some(Record {
            // The reader is already on the line after the record.
            line: reader.position().line().saturating_sub(1),
            fields: fields.map(|field| field.trim().to_owned()).collect(),
        })
    };
    std::iter::from_fn(next_record).filter(|record| record.fields.iter().any(|field| !field.is_empty()))
}
