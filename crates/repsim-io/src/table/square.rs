//! A table that holds a square RDM. Its shape says where its labels end, so no rule for tables of
//! activations has to guess, and a stimulus may have any name or number.

use std::path::Path;

use super::body::Body;
use super::cell::Cell;
use super::records::{Record, records};
use crate::array::Array;
use crate::infer::columns::{Column, Holds, Purpose, Trend};
use crate::labels::Ids;
use crate::node::{Fault, Node, Numbers};
use crate::notices::{Notices, shown};

/// Fills out the rows of a lower triangle, each of which is one field longer than the last.
fn pad(all: &mut [Record]) {
    let steps = all.windows(2).rev();
    let width = all.last().map_or(0, |(_, fields)| fields.len());
    let rows = 1 + steps
        .take_while(|pair| pair[0].1.len() + 1 == pair[1].1.len())
        .count();
    if rows > 2 {
        all.iter_mut()
            .rev()
            .take(rows)
            .for_each(|(_, fields)| fields.resize(width, String::new()));
    }
}

/// The square of numbers in the table's bottom right corner, if only labels lie beside it.
pub fn parse(
    path: &Path,
    text: &str,
    delimiter: u8,
    notices: &mut Notices,
) -> Result<Option<Node<'static>>, Fault> {
    let mut all: Vec<Record> = records(text, delimiter).collect();
    pad(&mut all);
    let is_blank = |field: &String| matches!(Cell::of(field), Cell::Empty | Cell::Missing);
    let is_text = |field: &String| Cell::of(field) == Cell::Text;
    let fields = all.last().map_or(0, |(_, fields)| fields.len());
    let rows = &all[all
        .iter()
        .rposition(|(_, own)| own.len() != fields)
        .map_or(0, |odd| odd + 1)..];
    // Every line may end in a delimiter.
    let width = fields - usize::from(fields > 0 && rows.iter().all(|(_, row)| row[fields - 1].is_empty()));
    let holds_square = |&labels: &usize| {
        let Some((above, body)) = rows
            .len()
            .checked_sub(width - labels)
            .map(|top| rows.split_at(top))
        else {
            return false;
        };
        let first = body[0].1[1..width]
            .iter()
            .map(|field| Cell::of(field).value().unwrap_or(f64::NAN));
        // Numbers as labels make a symmetric border, whose corner alone is blank.
        let is_border = labels == 0
            && is_blank(&body[0].1[0])
            && (!is_blank(&body[1].1[1]) || Trend::of(first) == Trend::Counting);
        !is_border
            && body
                .iter()
                .all(|(_, row)| !row[labels..width].iter().any(is_text))
            && above.iter().rev().skip(1).all(|(_, row)| row.iter().any(is_text))
    };
    let Some(labels) = (0..2).filter(|labels| width >= 3 + labels).find(holds_square) else {
        return Ok(None);
    };
    let size = width - labels;
    let holds = |at: usize| {
        if at < labels {
            Holds::Text
        } else {
            Holds::Fractions
        }
    };
    let columns = (0..width).map(|at| Column {
        name: None,
        holds: holds(at),
        labels: Vec::new(),
    });
    let mut body = Body::new(columns.collect(), Purpose::default());
    let (above, square) = rows.split_at(rows.len() - size);
    square.iter().try_for_each(|record| body.push(record))?;
    body.finish(delimiter)?;

    let ids = |labels: &[String]| Ids::new(labels, "its labels".into(), false);
    let down = (labels == 1).then(|| ids(&body.columns[0].labels));
    let across = above.last().map(|(_, top)| ids(&top[labels..width]));
    // Numbers taken for labels might be distances, beside a damaged corner.
    if labels == 1 && Cell::of(&square[size - 1].1[0]).is_number() {
        let border = if above.is_empty() {
            "1"
        } else {
            "1 and the top row"
        };
        notices.skip(shown(path), format!("left out column {border}, as labels"));
    }
    // Sorting a table may have moved its rows, and not its columns.
    let order = down
        .as_ref()
        .zip(across.as_ref())
        .and_then(|(down, across)| down.places_in(across));
    let tensor = body.tensor(&Vec::from_iter(
        order
            .unwrap_or_else(|| (0..size).collect())
            .iter()
            .map(|at| labels + at),
    ))?;
    // One of the two may be blank, or a mere count.
    let ids = [across, down].into_iter().flatten().max_by_key(|ids| ids.kind);
    Ok(Some(Node::Numbers(Numbers {
        ids,
        ..Array::from(tensor).into()
    })))
}
