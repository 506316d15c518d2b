//! A table that holds a square RDM. Its shape says where its labels end, so the header need not be
//! guessed, and a stimulus may have any name or number.

use std::path::Path;
use std::sync::Arc;

use super::body::Body;
use super::cell::Cell;
use super::records::{Record, records};
use crate::array::Array;
use crate::infer::columns::{CellType, Column, TablePurpose, Trend};
use crate::labels::Ids;
use crate::node::{Fault, Node, Numbers};
use crate::notices::{Notices, display_path};

/// A smaller square of numbers is not taken for an RDM.
const FEWEST_SAMPLES: usize = 3;

/// A square of numbers in a table's bottom right corner.
struct Square<'a> {
    /// The records above the square that have as many fields as its rows. The last of them holds the column labels.
    above: &'a [Record],
    rows: &'a [Record],
    /// How many columns lie to the left of the square: 1 if the rows have labels, and otherwise 0.
    label_columns: usize,
}

impl<'a> Square<'a> {
    /// Finds the square. `None` unless it reaches the last row and column, with at most one column of labels to its
    /// left.
    fn find(records: &'a [Record]) -> Option<Self> {
        let field_count = records.last()?.fields.len();
        // Only the records after the last one of another width can belong to the square or its labels.
        let last_of_other_width = records
            .iter()
            .rposition(|record| record.fields.len() != field_count);
        let records = &records[last_of_other_width.map_or(0, |index| index + 1)..];

        // Every line may end in a delimiter.
        let ends_empty = |record: &Record| record.fields.last().is_some_and(String::is_empty);
        let width = if records.iter().all(ends_empty) {
            field_count - 1
        } else {
            field_count
        };

        for label_columns in [0, 1] {
            let size = width.saturating_sub(label_columns);
            if size < FEWEST_SAMPLES || size > records.len() {
                continue;
            }
            let (above, rows) = records.split_at(records.len() - size);
            let square = Self {
                above,
                rows,
                label_columns,
            };
            if square.is_plausible() {
                return Some(square);
            }
        }
        None
    }

    /// The fields of a record that lie in the square's columns.
    fn fields_of<'r>(&self, record: &'r Record) -> &'r [String] {
        &record.fields[self.label_columns..][..self.rows.len()]
    }

    /// Whether this is the RDM: the square holds no text and no labels, and any record above its column labels is a
    /// caption, which has some text.
    fn is_plausible(&self) -> bool {
        let has_text = |fields: &[String]| fields.iter().any(|field| Cell::of(field) == Cell::Text);
        let mut captions = self.above.iter().rev().skip(1);
        !self.includes_numeric_labels()
            && self.rows.iter().all(|row| !has_text(self.fields_of(row)))
            && captions.all(|caption| has_text(&caption.fields))
    }

    /// Whether the square's top row and left column are really numeric labels. An RDM with such labels is symmetric
    /// as a whole, and so looks like an RDM of one more sample.
    ///
    /// Labels leave the top left field blank, but so does an RDM with a blank diagonal. So it takes a second sign: the
    /// next diagonal field is filled, or the top row counts up from 0 or 1.
    fn includes_numeric_labels(&self) -> bool {
        let is_blank = |field: &str| matches!(Cell::of(field), Cell::Empty | Cell::Missing);
        let top_row = self.fields_of(&self.rows[0]);
        if self.label_columns > 0 || !is_blank(&top_row[0]) {
            return false;
        }
        let next_on_diagonal = &self.rows[1].fields[1];
        let top_values = top_row[1..]
            .iter()
            .map(|field| Cell::of(field).value().unwrap_or(f64::NAN));
        !is_blank(next_on_diagonal) || Trend::of(top_values) == Trend::Counting
    }

    fn read(&self, delimiter: u8) -> Result<Body, Fault> {
        let column = |index: usize| Column {
            name: None,
            holds: if index < self.label_columns {
                CellType::Text
            } else {
                CellType::Fractions
            },
            labels: Vec::new(),
        };
        let width = self.label_columns + self.rows.len();
        let mut body = Body::new((0..width).map(column).collect(), TablePurpose::default());
        for record in self.rows {
            body.push(record)?;
        }
        body.finish(delimiter)?;
        Ok(body)
    }
}

/// If the table ends in a lower triangle, where each row has one field more than the row above, pads those rows with
/// empty fields to a square.
fn pad_triangle(records: &mut [Record]) {
    let width = records.last().map_or(0, |record| record.fields.len());
    let grows_by_one = |pair: &&[Record]| pair[0].fields.len() + 1 == pair[1].fields.len();
    let triangle_rows = 1 + records.windows(2).rev().take_while(grows_by_one).count();
    if triangle_rows < FEWEST_SAMPLES {
        return;
    }
    for record in records.iter_mut().rev().take(triangle_rows) {
        record.fields.resize(width, String::new());
    }
}

fn ids_of(labels: &[String]) -> Arc<Ids> {
    Ids::unasked(labels, "its labels".into())
}

/// Reads the table as a square RDM, with its labels as ids. `None` if the table has another shape.
pub fn parse(
    path: &Path,
    text: &str,
    delimiter: u8,
    notices: &mut Notices,
) -> Result<Option<Node<'static>>, Fault> {
    let mut records = Vec::from_iter(records(text, delimiter));
    pad_triangle(&mut records);
    let Some(square) = Square::find(&records) else {
        return Ok(None);
    };
    let size = square.rows.len();
    let body = square.read(delimiter)?;

    let has_row_labels = square.label_columns == 1;
    let row_ids = has_row_labels.then(|| ids_of(&body.columns[0].labels));
    let column_ids = square.above.last().map(|record| ids_of(square.fields_of(record)));

    // If the row labels are numbers, they might really be distances, so the user is told that they were left out.
    if has_row_labels && Cell::of(&square.rows[size - 1].fields[0]).is_number() {
        let left_out = if square.above.is_empty() {
            "1"
        } else {
            "1 and the top row"
        };
        notices.skip(
            display_path(path),
            format!("left out column {left_out}, as labels"),
        );
    }

    // Sorting a table moves its rows and not its columns. So put the columns in the order of the rows' ids.
    let column_order = match (&row_ids, &column_ids) {
        (Some(row_ids), Some(column_ids)) => row_ids.indices_in(column_ids),
        _ => None,
    };
    let column_order = column_order.unwrap_or_else(|| (0..size).collect());
    let columns = Vec::from_iter(column_order.iter().map(|index| square.label_columns + index));
    let tensor = body.tensor(&columns)?;

    // One of the two lists of ids may be blank, or a mere count. Take the better kind. A tie goes to the rows' ids,
    // since `max_by_key` returns the last maximum.
    let ids = [column_ids, row_ids]
        .into_iter()
        .flatten()
        .max_by_key(|ids| ids.kind);
    Ok(Some(Node::Numbers(Numbers {
        ids,
        ..Array::from(tensor).into()
    })))
}
