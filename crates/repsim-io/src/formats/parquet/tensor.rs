//! Columns of numbers as a tensor, which is unpacked on first use.

use std::convert::identity;
use std::ops::ControlFlow;
use std::path::Path;

use parquet::basic::Type;
use repsim_core::Dtype;

use super::file::{BATCH_VALUES, LARGEST_PAGE, ParquetFile, Value};
use crate::array::{Number, Sink, Storage, Tensor, column_major, row_major};
use crate::node::{Fault, error_in_file};
use crate::{limits, unwind};

/// How many bytes of unpacked values are collected before they are handed over.
const BUFFER_BYTES: usize = 1 << 14;

/// The form in which each column is unpacked: `rows` × `width` values of `dtype`.
#[derive(Clone, Copy)]
struct ColumnLayout {
    rows: usize,
    width: usize,
    dtype: Dtype,
}

/// The tensor of one column with `width` values in each row, or of several columns of scalars side by side.
pub fn of_columns(
    file: &ParquetFile,
    path: &Path,
    columns: Vec<usize>,
    width: usize,
) -> Result<Tensor, Fault> {
    let rows = file.rows()?;
    let dtype = common_dtype(file, &columns);
    let layout = ColumnLayout { rows, width, dtype };

    let features = columns.len() * width;
    let row_bytes = (features as u64).saturating_mul(dtype.bytes() as u64);
    let total_bytes = row_bytes.saturating_mul(rows as u64);
    limits::check("bytes once it is unpacked", total_bytes, limits::UNPACKED_BYTES)?;
    limits::check("bytes in a row", row_bytes, limits::ROW_OR_CHUNK_BYTES)?;

    // The columns are unpacked one after another, so several columns of scalars come out column-major. A single column
    // of vectors comes out a row at a time.
    let shape = vec![rows, features];
    let strides = if columns.len() > 1 {
        column_major(&shape)
    } else {
        row_major(&shape)
    };

    let path = path.to_owned();
    let footer = file.footer.clone();
    let budget = file.budget;
    let memory_bytes = file.memory_bytes(&columns, width)?;
    let storage = Storage::lazy(total_bytes, move |put| {
        let unpack_columns = || {
            budget.check_unpacking(LARGEST_PAGE, memory_bytes)?;
            let _reservation = budget.reserve(memory_bytes);
            let file = ParquetFile::reopen(&path, footer.clone(), budget)?;
            for &column in &columns {
                unpack_column(&file, column, layout, put)?;
            }
            Ok(())
        };
        unwind::catch_panic(unpack_columns).map_err(|cause| error_in_file(&path, cause, identity))
    });

    let stored = Number::Float(dtype).into();
    Ok(Tensor::strided(storage, 0..total_bytes, stored, shape, strides)?)
}

/// f32 if every column holds f32 or f16, and otherwise f64.
fn common_dtype(file: &ParquetFile, columns: &[usize]) -> Dtype {
    let fits_f32 = |&column: &usize| {
        let physical_type = file.descriptor(column).physical_type();
        // Parquet stores an f16 as a byte array of fixed length.
        matches!(physical_type, Type::FLOAT | Type::FIXED_LEN_BYTE_ARRAY)
    };
    if columns.iter().all(fits_f32) {
        Dtype::F32
    } else {
        Dtype::F64
    }
}

/// Hands a column's values to `put`. Fails unless they fill `layout` exactly.
fn unpack_column(file: &ParquetFile, column: usize, layout: ColumnLayout, put: Sink) -> Result<(), Fault> {
    let ColumnLayout { rows, width, dtype } = layout;
    let uneven_row = |row: usize| -> Fault {
        let name = file.descriptor(column).path();
        format!("row {row} of column {name} does not have the {width} values of the first").into()
    };

    let mut buffer = Vec::new();
    let mut rows_started = 0;
    // Start as if a full row had just ended, so that the first row passes the checks below.
    let mut values_in_row = width;
    let batch_rows = (BATCH_VALUES / width).max(1);
    file.visit_column(column, batch_rows, |value: Value, starts_row| {
        let is_row_full = values_in_row == width;
        let is_row_too_short = starts_row && !is_row_full;
        let is_row_too_long = !starts_row && is_row_full;
        let is_extra_row = starts_row && rows_started == rows;
        if is_row_too_short || is_row_too_long || is_extra_row {
            return Err(uneven_row(rows_started));
        }
        if starts_row {
            rows_started += 1;
            values_in_row = 0;
        }
        values_in_row += 1;

        match dtype {
            Dtype::F32 => buffer.extend((value.number() as f32).to_le_bytes()),
            _ => buffer.extend(value.number().to_le_bytes()),
        }
        if buffer.len() >= BUFFER_BYTES {
            put(&buffer)?;
            buffer.clear();
        }
        Ok(ControlFlow::Continue(()))
    })?;

    if rows_started != rows || values_in_row != width {
        return Err(uneven_row(rows_started));
    }
    Ok(put(&buffer)?)
}
