//! A table in memory, such as a DataFrame.

use ndarray::Axis;
use repsim_core::Source;

use super::columns::{Column, Holds, Purpose, Trend, assemble};
use crate::array::Array;
use crate::node::{Fault, Frame, Node};
use crate::notices::Notices;

/// Applies the rules for columns. The values are copied only if that leaves some out, or moves them.
pub fn of_frame<'a>(
    label: &str,
    frame: &Frame<'a>,
    purpose: Purpose,
    notices: &mut Notices,
) -> Result<Node<'a>, Fault> {
    let Frame { values, names, texts } = frame;
    let rows = values.samples();
    if values.shape() != [rows, names.len()]
        || values.shape().contains(&0)
        || texts.iter().any(|(_, cells)| cells.len() != rows)
    {
        return Err(format!(
            "its shape is {:?}, and a table needs rows, a name for each column, and a text for each row",
            values.shape()
        )
        .into());
    }
    let layer = values.layer();
    let mut kinds = vec![Holds::Nothing; names.len()];
    layer.each_row(|row| {
        for (kind, value) in kinds.iter_mut().zip(row).filter(|(_, value)| !value.is_nan()) {
            let is_whole = *kind != Holds::Fractions && value.floor() == *value;
            *kind = if is_whole {
                Holds::Integers(Trend::Unknown)
            } else {
                Holds::Fractions
            };
        }
    })?;
    let text = |(name, labels): &(String, Vec<String>)| Column {
        name: Some(name.clone()),
        holds: Holds::Text,
        labels: labels.clone(),
    };
    let mut columns = Vec::from_iter(texts.iter().map(text));
    for (place, (name, holds)) in names.iter().zip(kinds).enumerate() {
        let mut column = Column {
            name: Some(name.clone()),
            holds,
            labels: Vec::new(),
        };
        let is_whole = matches!(holds, Holds::Integers(_));
        if is_whole || column.is_asked(purpose) {
            let cells = values.along(1, place).read_f64(0..rows)?;
            if is_whole {
                column.holds = Holds::Integers(Trend::of(cells.iter().copied()));
            }
            if column.may_label(place, purpose) {
                column.labels.extend(cells.iter().map(f64::to_string));
            }
        }
        columns.push(column);
    }
    assemble(label, (&columns, rows), purpose, notices, |chosen| {
        let chosen = Vec::from_iter(chosen.iter().map(|at| at - texts.len()));
        let is_all = chosen.iter().copied().eq(0..names.len());
        Ok(if is_all {
            values.clone()
        } else {
            Array::held(layer.to_array()?.select(Axis(1), &chosen))
        })
    })
}
