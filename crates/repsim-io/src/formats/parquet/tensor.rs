//! Columns of numbers as a tensor, which is unpacked on first use.

use std::convert::identity;
use std::ops::ControlFlow;
use std::path::Path;

use parquet::basic::Type;
use repsim_core::Dtype;

use super::file::{BATCH, LARGEST_PAGE, ParquetFile, Value};
use crate::array::{Number, Storage, Tensor, column_major, row_major};
use crate::node::{Fault, in_file};
use crate::{limits, unwind};

type Put<'a> = &'a mut dyn FnMut(&[u8]) -> repsim_core::Result<()>;

/// Hands over a column's `rows` × `width` values.
fn unpack(
    file: &ParquetFile,
    column: usize,
    [rows, width]: [usize; 2],
    dtype: Dtype,
    put: Put,
) -> Result<(), Fault> {
    let mut bytes = Vec::new();
    let mut row = 0;
    let mut filled = width;
    let uneven = |row: usize| {
        format!(
            "row {row} of column {} does not have the {width} values of the first",
            file.about(column).path()
        )
    };
    file.each(column, (BATCH / width).max(1), |value: Value, starts| {
        if starts != (filled == width) || starts && row == rows {
            return Err(uneven(row).into());
        }
        (row, filled) = if starts { (row + 1, 1) } else { (row, filled + 1) };
        match dtype {
            Dtype::F32 => bytes.extend((value.number() as f32).to_le_bytes()),
            _ => bytes.extend(value.number().to_le_bytes()),
        }
        if bytes.len() >= BATCH {
            put(&bytes)?;
            bytes.clear();
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if (row, filled) == (rows, width) {
        Ok(put(&bytes)?)
    } else {
        Err(uneven(row).into())
    }
}

/// One column of vectors, or several of numbers side by side.
pub fn of_columns(
    file: &ParquetFile,
    path: &Path,
    columns: Vec<usize>,
    width: usize,
) -> Result<Tensor, Fault> {
    let rows = file.rows()?;
    let is_narrow = |&column: &usize| {
        matches!(
            file.about(column).physical_type(),
            Type::FLOAT | Type::FIXED_LEN_BYTE_ARRAY
        )
    };
    let dtype = if columns.iter().all(is_narrow) {
        Dtype::F32
    } else {
        Dtype::F64
    };
    let shape = vec![rows, columns.len() * width];
    let path = path.to_owned();
    let bytes = shape.iter().fold(dtype.bytes() as u64, |bytes, &len| {
        bytes.saturating_mul(len as u64)
    });
    limits::check("bytes once it is unpacked", bytes, limits::UNPACKED_BYTES)?;
    limits::check(
        "bytes in a row",
        (shape[1] * dtype.bytes()) as u64,
        limits::PIECE_BYTES,
    )?;
    let strides = if columns.len() > 1 {
        column_major(&shape)
    } else {
        row_major(&shape)
    };
    let footer = file.footer.clone();
    let budget = file.budget;
    let memory_bytes = file.memory_bytes(&columns, width)?;
    let storage = Storage::lazy(bytes, move |put| {
        let unpack_all = || {
            budget.check_unpacking(LARGEST_PAGE, memory_bytes)?;
            let _reservation = budget.reserve(memory_bytes);
            let file = ParquetFile::reopen(&path, footer.clone(), budget)?;
            columns
                .iter()
                .try_for_each(|&column| unpack(&file, column, [rows, width], dtype, put))
        };
        unwind::caught(unpack_all).map_err(|cause| in_file(&path, cause, identity))
    });
    Ok(Tensor::strided(
        storage,
        0..bytes,
        Number::Float(dtype).into(),
        shape,
        strides,
    )?)
}
