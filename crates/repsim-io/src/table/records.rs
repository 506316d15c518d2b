//! Cuts a table's text into records.

use csv::ReaderBuilder;

use super::cell::{Cell, vector};
use crate::labels::MISSING;

/// The records that decide a table's layout.
pub const SAMPLE: usize = 40;

/// A record's line, from 1, and its fields.
pub type Record = (u64, Vec<String>);

/// The text with its comment lines emptied, so that lines keep their numbers.
pub fn without_comments(text: &str) -> String {
    let is_comment = |line: &str| {
        let mut fields = line.trim().split([',', ';', '\t', ' ']);
        let first = fields.next().unwrap_or_default().to_lowercase();
        // A row may be labelled `#hashtag` or `##ing`.
        let is_row = || {
            Cell::of(first.trim_start_matches('#')) == Cell::Text
                && fields.clone().count() > 1
                && fields.clone().all(|field| Cell::of(field).is_number())
        };
        first.starts_with('#') && !MISSING.contains(&&*first) && !is_row()
            || first.trim_start_matches('"').starts_with("sep=")
    };
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines
        .flat_map(|line| [if is_comment(line) { "" } else { line }, "\n"])
        .collect()
}

/// The records that are not empty. With a space as the delimiter, any run of them is one.
pub fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    let all = std::iter::from_fn(move || {
        // Valid text in memory cannot fail to be read.
        reader.read_record(&mut record).unwrap_or(false).then(|| {
            let fields = record
                .iter()
                .filter(|field| delimiter != b' ' || !field.is_empty());
            (
                reader.position().line().saturating_sub(1),
                Vec::from_iter(fields.map(|field| field.trim().to_owned())),
            )
        })
    });
    all.filter(|(_, fields)| fields.iter().any(|field| !field.is_empty()))
}

/// A delimiter that keeps vectors whole, or else the one that finds the most numbers and the least text. A comma
/// comes last, since it also cuts decimal commas into numbers.
pub fn delimiter(text: &str) -> u8 {
    let keeps_vectors = |&delimiter: &u8| {
        let is_whole = |fields: &[String], field: &str| {
            let is_closed = field.contains(['[', '(', '{']) && field.ends_with([']', ')', '}']);
            let is_set_apart = || {
                fields.len() > 1 && !field.contains(['[', '(', '{', ']', ')', '}'])
                    || text.contains(&format!("\"{field}\""))
            };
            vector(field).is_some() && (is_closed || is_set_apart())
        };
        let rows = records(text, delimiter).take(3).last();
        rows.is_some_and(|(_, fields)| fields.iter().any(|field| is_whole(&fields, field)))
    };
    if let Some(delimiter) = [b',', b';', b'\t'].into_iter().find(keeps_vectors) {
        return delimiter;
    }
    let merit = |delimiter: u8| {
        let mut numbers = 0.0;
        let mut cells = 1e-9;
        let mut split = 0;
        let mut lines = 0;
        for (_, fields) in records(text, delimiter).take(SAMPLE) {
            numbers += fields.iter().filter(|field| Cell::of(field).is_number()).count() as f64;
            (cells, split, lines) = (
                cells + fields.len() as f64,
                split + usize::from(fields.len() > 1),
                lines + 1,
            );
        }
        (2 * split > lines && numbers > 0.0, numbers / cells, numbers)
    };
    let merits = [b'\t', b';', b'|', b' ', b','].map(|delimiter| (delimiter, merit(delimiter)));
    let clear = merits.iter().find(|&&(delimiter, (splits, share, _))| {
        splits && share > 0.45 && (delimiter != b' ' || !text.contains(", "))
    });
    let best = || merits.iter().max_by(|a, b| a.1.2.total_cmp(&b.1.2));
    clear.or_else(best).map_or(b',', |&(delimiter, _)| delimiter)
}
