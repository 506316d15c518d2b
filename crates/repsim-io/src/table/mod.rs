//! Tables, as pandas, NumPy, R and Excel write them. `layout` finds the header, `body` reads the values, and
//! `infer` says which of them are features.

mod body;
mod cell;
mod layout;
mod memory;
mod records;
mod square;
#[cfg(test)]
mod tests;
mod words;

use std::path::Path;

pub use crate::infer::columns::{Column, Holds, Purpose, Trend, assemble};
use crate::node::{Fault, Node};
use crate::notices::{Notices, shown};
use body::{Body, faulty};
use layout::Layout;
pub use memory::TextCounts;
use records::{SAMPLE, records};

/// Reads a text table.
pub fn read(
    path: &Path,
    bytes: &[u8],
    purpose: Purpose,
    notices: &mut Notices,
) -> Result<Node<'static>, Fault> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !purpose.is_rdm
        && let Some(words) = words::parse(&text)?
    {
        return Ok(words);
    }
    let text = records::without_comments(&text);
    let delimiter = records::delimiter(&text);
    if purpose.is_rdm
        && let Some(square) = square::parse(path, &text, delimiter, notices)?
    {
        return Ok(square);
    }
    let sample = Vec::from_iter(records(&text, delimiter).take(SAMPLE));
    let Some(layout) = Layout::of(&sample, delimiter) else {
        return Ok(Node::other("it holds no table of plain numbers"));
    };
    let header = layout.header(&sample);
    let column = |(at, &holds): (usize, &Holds)| Column {
        name: header.names.as_ref().map(|names| names[at].clone()),
        holds,
        labels: Vec::new(),
    };
    let mut body = Body::new(layout.holds.iter().enumerate().map(column).collect(), purpose);
    let mut rows = records(&text, delimiter).skip(header.records).peekable();
    while let Some(record) = rows.next() {
        let is_summary =
            |label: &&String| ["total", "grand total", "sum", "average"].contains(&&*label.to_lowercase());
        if let Some(label) = record
            .1
            .first()
            .filter(is_summary)
            .filter(|_| rows.peek().is_none())
        {
            let cause = format!(
                "the last row is labelled '{label}', so it may be no sample; delete it, or rename it"
            );
            return faulty(record.0, cause);
        }
        body.push(&record)?;
    }
    body.finish(delimiter)?;
    // Every line may end in a delimiter.
    while body
        .columns
        .pop_if(|last| last.holds == Holds::Nothing && last.name.as_ref().is_none_or(String::is_empty))
        .is_some()
    {}

    let is_data = |column: &Column| matches!(column.holds, Holds::Fractions | Holds::Vectors { .. });
    let integers = Vec::from_iter(
        (0..body.columns.len()).filter(|&at| matches!(body.columns[at].holds, Holds::Integers(_))),
    );
    match (header.counting, &integers[..]) {
        _ if body.columns.iter().any(is_data) => {}
        (Some(line), _) => {
            let cause = "it counts up like pandas' header, but could be a row of these integers; name the columns, or write the values with a decimal point";
            return faulty(line, cause);
        }
        // One column of integers is a list, such as of labels or ratings, and no layer.
        (None, &[only]) if !purpose.is_rdm || body.columns.len() == 1 => {
            return Ok(body.tensor(&[only])?.along(1, 0).into());
        }
        _ => {}
    }
    if let Some(line) = header.numeric {
        notices.skip(
            shown(path),
            format!("line {line} is read as a header, since its numbers rise as times do"),
        );
    }
    assemble(
        &shown(path),
        (&body.columns, body.rows),
        purpose,
        notices,
        |columns| Ok(body.tensor(columns)?.into()),
    )
}
