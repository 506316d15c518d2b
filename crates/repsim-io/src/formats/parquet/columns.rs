//! Describes a Parquet file's columns as `infer::columns` needs them: their names, and what they hold.

use std::ops::ControlFlow;

use parquet::basic::{ConvertedType, LogicalType, Type};

use super::file::{ParquetFile, Value};
use crate::node::Fault;
use crate::table::{CellType, Column, Trend};

/// The path of a list's values ends in two parts that Parquet adds, as in `embedding.list.element`.
const LIST_PATH_PARTS: usize = 2;

/// Every column, as yet without its labels.
pub fn describe_all(file: &ParquetFile) -> Result<Vec<Column>, Fault> {
    let count = file.metadata.schema_descr().num_columns();
    (0..count).map(|column| describe(file, column)).collect()
}

fn describe(file: &ParquetFile, column: usize) -> Result<Column, Fault> {
    let descriptor = file.descriptor(column);
    let path = descriptor.path().parts();
    // A column's highest repetition level is the number of lists that its values are nested in.
    let is_list = descriptor.max_rep_level() != 0;

    let value_kind = value_kind(file, column);
    let (name, holds) = if !is_list {
        (path.join("."), value_kind)
    } else if matches!(value_kind, CellType::Fractions | CellType::Integers(_)) {
        let vectors = CellType::Vectors {
            width: first_row_len(file, column)?.max(1),
            are_whole: value_kind != CellType::Fractions,
        };
        let name_parts = path.len().saturating_sub(LIST_PATH_PARTS).max(1);
        (path[..name_parts].join("."), vectors)
    } else {
        // A list of anything but numbers is named after its top-level field.
        (path[0].clone(), value_kind)
    };
    Ok(Column {
        name: Some(name),
        holds,
        labels: Vec::new(),
    })
}

/// What a column's single values are, whether or not they lie in lists.
fn value_kind(file: &ParquetFile, column: usize) -> CellType {
    if file.is_all_null(column) {
        return CellType::Nothing;
    }
    let descriptor = file.descriptor(column);
    let has_nested_lists = descriptor.max_rep_level() > 1;
    if has_nested_lists || descriptor.converted_type() == ConvertedType::DECIMAL {
        return CellType::Unreadable;
    }
    match (descriptor.physical_type(), descriptor.logical_type_ref()) {
        (_, Some(LogicalType::Float16)) | (Type::FLOAT | Type::DOUBLE, _) => CellType::Fractions,
        // Times are stored as integers, but are labels and not features.
        (_, Some(LogicalType::Timestamp { .. } | LogicalType::Date | LogicalType::Time { .. })) => {
            CellType::Text
        }
        (Type::BOOLEAN | Type::INT32 | Type::INT64, _) => CellType::Integers(Trend::Unknown),
        _ => CellType::Text,
    }
}

/// The count of values in the first row of a column of lists.
fn first_row_len(file: &ParquetFile, column: usize) -> Result<usize, Fault> {
    file.check_budget(column)?;
    let batch_rows = 1;
    let mut len = 0;
    file.visit_column(column, batch_rows, |_: Value, starts_row| {
        if starts_row && len > 0 {
            return Ok(ControlFlow::Break(()));
        }
        len += 1;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(len)
}
