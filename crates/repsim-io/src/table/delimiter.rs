//! Guesses the character between a table's fields.

use super::cell::{Cell, vector_items};
use super::records::{EXAMINED_RECORDS, records};

/// A delimiter is a clear choice if more than this share of the fields that it gives are numbers.
const CLEAR_NUMBER_SHARE: f64 = 0.45;
/// Vectors are looked for in the record of this number, counted from 1, which likely lies below any header. In a
/// shorter table, the last record is used.
const VECTOR_PROBE_RECORD: usize = 3;

const OPENING_BRACKETS: [char; 3] = ['[', '(', '{'];
const CLOSING_BRACKETS: [char; 3] = [']', ')', '}'];

/// Guesses the delimiter. The first of these rules that finds one wins:
///
/// 1. a delimiter that keeps a vector, which is a cell such as `[0.1, 0.2]`, in one field,
/// 2. a delimiter that [clearly](Trial::is_clear) splits the records into numbers,
/// 3. the delimiter that gives the most numbers. A tie goes to the comma, which is tried last.
pub fn guess(text: &str) -> u8 {
    for delimiter in [b',', b';', b'\t'] {
        if keeps_vectors_whole(text, delimiter) {
            return delimiter;
        }
    }

    // The comma comes last, since it would also cut `1,5;2,5` into fields that are mostly numbers.
    let trials = [b'\t', b';', b'|', b' ', b','].map(|delimiter| Trial::new(text, delimiter));
    if let Some(trial) = trials.iter().find(|trial| trial.is_clear(text)) {
        return trial.delimiter;
    }
    let with_most_numbers = trials.iter().max_by_key(|trial| trial.numbers);
    with_most_numbers.map_or(b',', |trial| trial.delimiter)
}

/// Whether this delimiter leaves a whole vector in some field of an early record.
fn keeps_vectors_whole(text: &str, delimiter: u8) -> bool {
    let Some(record) = records(text, delimiter).take(VECTOR_PROBE_RECORD).last() else {
        return false;
    };
    let has_several_fields = record.fields.len() > 1;

    // A piece of a vector, or a whole row of numbers, would also read as a vector. So its ends must be marked, by
    // brackets, by quotes or by neighbouring fields.
    let is_whole = |field: &str| {
        let has_opening = field.contains(OPENING_BRACKETS);
        let is_bracketed = has_opening && field.ends_with(CLOSING_BRACKETS);
        let is_bare = !has_opening && !field.contains(CLOSING_BRACKETS);
        let is_quoted = || text.contains(&format!("\"{field}\""));
        is_bracketed || (is_bare && has_several_fields) || is_quoted()
    };
    record
        .fields
        .iter()
        .any(|field| vector_items(field).is_some() && is_whole(field))
}

/// The counts that result from splitting a table's first records at one delimiter.
#[derive(Default)]
struct Trial {
    delimiter: u8,
    records: usize,
    /// How many records have more than one field.
    split_records: usize,
    fields: usize,
    /// How many fields are numbers.
    numbers: usize,
}

impl Trial {
    fn new(text: &str, delimiter: u8) -> Self {
        let mut trial = Self {
            delimiter,
            ..Self::default()
        };
        for record in records(text, delimiter).take(EXAMINED_RECORDS) {
            trial.records += 1;
            if record.fields.len() > 1 {
                trial.split_records += 1;
            }
            trial.fields += record.fields.len();
            trial.numbers += record
                .fields
                .iter()
                .filter(|field| Cell::of(field).is_number())
                .count();
        }
        trial
    }

    /// Whether the delimiter splits most records, and into many numbers.
    fn is_clear(&self, text: &str) -> bool {
        let splits_most = 2 * self.split_records > self.records;
        let has_many_numbers = self.numbers as f64 / self.fields.max(1) as f64 > CLEAR_NUMBER_SHARE;
        // In `1, 2, 3` the spaces only follow the real delimiter.
        let is_space_after_comma = || self.delimiter == b' ' && text.contains(", ");
        splits_most && has_many_numbers && !is_space_after_comma()
    }
}
