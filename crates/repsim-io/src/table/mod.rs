//! Tables, as pandas, NumPy, R and Excel write them. `layout` finds each column's kind, `header` finds the rows above
//! the values, `body` reads the values, and `infer` says which of them are features.

mod body;
mod cell;
mod delimiter;
mod header;
mod layout;
mod memory;
mod records;
mod square;
#[cfg(test)]
mod tests;
mod word_vectors;

use std::path::Path;

pub use crate::infer::columns::{CellType, Column, TablePurpose, Trend, assemble};
use crate::node::{Fault, Node};
use crate::notices::{Notices, display_path};
use body::{Body, fault_on_line};
use header::Header;
use layout::Layout;
pub use memory::TextCounts;
use records::{EXAMINED_RECORDS, Record, records};

/// The labels that spreadsheets give a last row of totals or averages, in lower case.
const SUMMARY_LABELS: [&str; 4] = ["total", "grand total", "sum", "average"];

/// Reads a text table: as word vectors or as a square RDM if it is one, and otherwise as a header above rows of values.
pub fn read(
    path: &Path,
    bytes: &[u8],
    purpose: TablePurpose,
    notices: &mut Notices,
) -> Result<Node<'static>, Fault> {
    // A byte-order mark selects UTF-16 in place of UTF-8.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if !purpose.is_rdm
        && let Some(vectors) = word_vectors::parse(&text)?
    {
        return Ok(vectors);
    }

    let text = records::without_comments(&text);
    let delimiter = delimiter::guess(&text);
    if purpose.is_rdm
        && let Some(square) = square::parse(path, &text, delimiter, notices)?
    {
        return Ok(square);
    }

    let first_records = Vec::from_iter(records(&text, delimiter).take(EXAMINED_RECORDS));
    let Some(layout) = Layout::of(&first_records, delimiter) else {
        return Ok(Node::not_data("it holds no table of plain numbers"));
    };
    let header = Header::of(&first_records, &layout);
    let body = read_body(
        &text,
        delimiter,
        empty_columns(&layout, &header),
        header.records,
        purpose,
    )?;

    let holds_fractions_or_vectors =
        |column: &Column| matches!(column.holds, CellType::Fractions | CellType::Vectors { .. });
    let has_no_fractions_or_vectors = !body.columns.iter().any(holds_fractions_or_vectors);
    if has_no_fractions_or_vectors {
        if let Some(line) = header.counting_line {
            let cause = "it counts up like pandas' header, but could be a row of these integers; name the columns, or write the values with a decimal point";
            return Err(fault_on_line(line, cause));
        }
        // One column of integers is a list, such as of labels or ratings, and no layer. Where an RDM is expected, that
        // holds only if the table has no other column.
        if let Some(column) = only_integer_column(&body.columns)
            && (!purpose.is_rdm || body.columns.len() == 1)
        {
            return Ok(body.tensor(&[column])?.first_column().into());
        }
    }

    if let Some(line) = header.scale_line {
        notices.skip(
            display_path(path),
            format!("line {line} is read as a header, since its numbers rise as times do"),
        );
    }
    assemble(
        &display_path(path),
        &body.columns,
        body.rows,
        purpose,
        notices,
        |columns| Ok(body.tensor(columns)?.into()),
    )
}

/// Each column's name and kind, before any values are read.
fn empty_columns(layout: &Layout, header: &Header) -> Vec<Column> {
    let column = |(index, &holds): (usize, &CellType)| Column {
        name: header.names.as_ref().map(|names| names[index].clone()),
        holds,
        labels: Vec::new(),
    };
    layout.holds.iter().enumerate().map(column).collect()
}

/// Reads the records below the header.
fn read_body(
    text: &str,
    delimiter: u8,
    columns: Vec<Column>,
    header_records: usize,
    purpose: TablePurpose,
) -> Result<Body, Fault> {
    let mut body = Body::new(columns, purpose);
    let mut rows = records(text, delimiter).skip(header_records).peekable();
    while let Some(record) = rows.next() {
        let is_last_row = rows.peek().is_none();
        if is_last_row {
            check_is_no_summary(&record)?;
        }
        body.push(&record)?;
    }
    body.finish(delimiter)?;

    // Every line may end in a delimiter, which makes a column without a name or a value.
    let is_blank = |column: &Column| {
        column.holds == CellType::Nothing && column.name.as_ref().is_none_or(String::is_empty)
    };
    while body.columns.last().is_some_and(is_blank) {
        body.columns.pop();
    }
    Ok(body)
}

/// Fails if a table's last row has a label such as "Total".
fn check_is_no_summary(last_row: &Record) -> Result<(), Fault> {
    if let Some(label) = last_row.fields.first()
        && SUMMARY_LABELS.contains(&label.to_lowercase().as_str())
    {
        let cause =
            format!("the last row is labelled '{label}', so it may be no sample; delete it, or rename it");
        return Err(fault_on_line(last_row.line, cause));
    }
    Ok(())
}

/// The index of the column of integers, if there is exactly one.
fn only_integer_column(columns: &[Column]) -> Option<usize> {
    let holds_integers = |&index: &usize| matches!(columns[index].holds, CellType::Integers(_));
    match Vec::from_iter((0..columns.len()).filter(holds_integers))[..] {
        [index] => Some(index),
        _ => None,
    }
}
