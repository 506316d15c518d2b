//! Applies the rules for a table's columns to a table in memory, such as a pandas DataFrame.

use ndarray::Axis;
use repsim_core::{Layer, Source};

use super::columns::{CellType, Column, TablePurpose, Trend, assemble};
use crate::array::Array;
use crate::node::{Fault, Frame, Node};
use crate::notices::Notices;

/// The arrays that a frame's columns make. The values are copied only if some columns are left out or moved.
pub fn to_arrays<'a>(
    display_name: &str,
    frame: &Frame<'a>,
    purpose: TablePurpose,
    notices: &mut Notices,
) -> Result<Node<'a>, Fault> {
    check_shape(frame)?;
    let layer = frame.values.layer();

    // The columns of text come first.
    let mut columns = Vec::new();
    for (name, cells) in &frame.texts {
        columns.push(Column {
            name: Some(name.clone()),
            holds: CellType::Text,
            labels: cells.clone(),
        });
    }
    let text_columns = columns.len();
    for (index, holds) in column_types(&layer, frame.names.len())?.into_iter().enumerate() {
        columns.push(numeric_column(frame, index, holds, purpose)?);
    }

    let rows = frame.values.samples();
    assemble(display_name, &columns, rows, purpose, notices, |chosen| {
        // `chosen` has indices into `columns`, and none is of text. `frame.values` has only the numeric columns.
        let numeric_indices: Vec<usize> = chosen.iter().map(|index| index - text_columns).collect();
        let are_all_in_order = numeric_indices.iter().copied().eq(0..frame.names.len());
        if are_all_in_order {
            Ok(frame.values.clone())
        } else {
            Ok(Array::in_memory(
                layer.to_array()?.select(Axis(1), &numeric_indices),
            ))
        }
    })
}

fn check_shape(frame: &Frame) -> Result<(), Fault> {
    let shape = frame.values.shape();
    let rows = frame.values.samples();
    let do_texts_fit = frame.texts.iter().all(|(_, cells)| cells.len() == rows);
    if shape == [rows, frame.names.len()] && !shape.contains(&0) && do_texts_fit {
        return Ok(());
    }
    let cause = format!(
        "its shape is {shape:?}, and a table needs rows, a name for each column, and a text for each row"
    );
    Err(cause.into())
}

/// Whether each column holds integers, fractions, or nothing but NaN.
fn column_types(values: &Layer, columns: usize) -> Result<Vec<CellType>, Fault> {
    let mut types = vec![CellType::Nothing; columns];
    values.each_row(|row| {
        for (holds, &value) in types.iter_mut().zip(row) {
            if value.is_nan() {
                continue;
            }
            *holds = if *holds != CellType::Fractions && value.floor() == value {
                CellType::Integers(Trend::Unknown)
            } else {
                CellType::Fractions
            };
        }
    })?;
    Ok(types)
}

/// Describes one column of `frame.values`. Its cells are read only if they are integers, or if the user named it.
fn numeric_column(
    frame: &Frame,
    index: usize,
    holds: CellType,
    purpose: TablePurpose,
) -> Result<Column, Fault> {
    let mut column = Column {
        name: Some(frame.names[index].clone()),
        holds,
        labels: Vec::new(),
    };
    let holds_integers = matches!(holds, CellType::Integers(_));
    if !holds_integers && !column.is_named_by_user(purpose) {
        return Ok(column);
    }

    let cells = frame.values.along(1, index).read_f64(0..frame.values.samples())?;
    if holds_integers {
        column.holds = CellType::Integers(Trend::of(cells.iter().copied()));
    }
    if column.may_label(index, purpose) {
        column.labels.extend(cells.iter().map(f64::to_string));
    }
    Ok(column)
}
