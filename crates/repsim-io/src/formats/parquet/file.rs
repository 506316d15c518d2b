//! An open Parquet file, whose columns are decoded a page at a time.
//!
//! Parquet stores a column of lists as one flat run of values, with two numbers beside each. The *definition level* is
//! below the column's maximum for a null, and the *repetition level* is 0 for the first value of a row.

use std::fmt::Display;
use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::ConvertedType;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;
use repsim_core::Dtype;

use super::chunk::Chunk;
use super::footer::Footer;
use crate::budget::ReadBudget;
use crate::node::Fault;

/// About how many values are decoded at a time.
pub const BATCH_VALUES: usize = 1 << 14;
/// The most memory that one value of a batch takes, with its definition and repetition levels.
const VALUE_BYTES: u64 = 40;
/// Memory up to the unpacking threads' shared budget divided by this is negligible. A chunk that needs no more is not
/// searched for its largest page.
const NEGLIGIBLE_DIVISOR: u64 = 4;
/// How an error about the memory budget names what did not fit.
pub const LARGEST_PAGE: &str = "its largest page";

/// One value of a column.
pub enum Value<'a> {
    Float(f64),
    Integer(i128),
    Text(&'a [u8]),
    Null,
}

impl Value<'_> {
    /// NaN for a text or a null.
    pub fn number(&self) -> f64 {
        match *self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
            Self::Text(_) | Self::Null => f64::NAN,
        }
    }
}

/// A callback that takes a value, and whether that value is the first of its row. It returns `Break` to stop.
pub trait Visitor: FnMut(Value, bool) -> Result<ControlFlow<()>, Fault> {}
impl<F: FnMut(Value, bool) -> Result<ControlFlow<()>, Fault>> Visitor for F {}

pub struct ParquetFile {
    file: Arc<File>,
    pub footer: Footer,
    pub metadata: FileMetaData,
    /// For each column, its chunks: one for each row group.
    chunks: Vec<Vec<Chunk>>,
    pub budget: ReadBudget,
}

fn damaged(cause: impl Display) -> Fault {
    format!("it is truncated or damaged: {cause}").into()
}

/// The value of a byte array of fixed length. One of two bytes is taken for an f16, and any other for text.
fn f16_or_text(bytes: &[u8]) -> Value<'_> {
    if bytes.len() != Dtype::F16.bytes() {
        return Value::Text(bytes);
    }
    let mut decoded = [0.0];
    Dtype::F16.decode(bytes, &mut decoded);
    let [value] = decoded;
    Value::Float(value)
}

/// Visits the values of one chunk, whose physical type is `T`.
fn visit_typed<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    descriptor: &ColumnDescriptor,
    batch_rows: usize,
    convert: impl Fn(&T::T) -> Value,
    visit: &mut impl Visitor,
) -> Result<ControlFlow<()>, Fault> {
    let mut definition_levels = Vec::new();
    let mut repetition_levels = Vec::new();
    let mut non_null_values = Vec::new();
    loop {
        definition_levels.clear();
        repetition_levels.clear();
        non_null_values.clear();
        let (_, _, value_count) = reader.read_records(
            batch_rows,
            Some(&mut definition_levels),
            Some(&mut repetition_levels),
            &mut non_null_values,
        )?;
        if value_count == 0 {
            return Ok(ControlFlow::Continue(()));
        }

        // A column that cannot have nulls has no definition levels, and one without lists has no repetition levels.
        let mut non_null_values = non_null_values.iter();
        for index in 0..value_count {
            let is_null = definition_levels
                .get(index)
                .is_some_and(|&level| level != descriptor.max_def_level());
            let starts_row = repetition_levels.get(index).is_none_or(|&level| level == 0);
            let value = if is_null {
                Value::Null
            } else {
                convert(non_null_values.next().ok_or("it is damaged")?)
            };
            if visit(value, starts_row)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}

/// Visits the values of one chunk, whatever its physical type.
fn visit_chunk(
    reader: ColumnReader,
    descriptor: &ColumnDescriptor,
    batch_rows: usize,
    visit: &mut impl Visitor,
) -> Result<ControlFlow<()>, Fault> {
    // Parquet stores an unsigned integer in the bits of a signed one.
    let is_unsigned = matches!(
        descriptor.converted_type(),
        ConvertedType::UINT_32 | ConvertedType::UINT_64
    );
    let integer = |signed: i128, bits: u32| {
        if is_unsigned {
            let unsigned = signed.rem_euclid(1 << bits);
            Value::Integer(unsigned)
        } else {
            Value::Integer(signed)
        }
    };

    match reader {
        ColumnReader::FloatColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |&value| Value::Float(value.into()),
            visit,
        ),
        ColumnReader::DoubleColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |&value| Value::Float(value),
            visit,
        ),
        ColumnReader::BoolColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |&value| Value::Integer(value.into()),
            visit,
        ),
        ColumnReader::Int32ColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |&value| integer(value.into(), 32),
            visit,
        ),
        ColumnReader::Int64ColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |&value| integer(value.into(), 64),
            visit,
        ),
        ColumnReader::ByteArrayColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |bytes| Value::Text(bytes.data()),
            visit,
        ),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => visit_typed(
            reader,
            descriptor,
            batch_rows,
            |bytes| f16_or_text(bytes.data()),
            visit,
        ),
        // Int96 is an obsolete type for timestamps, which is not decoded.
        ColumnReader::Int96ColumnReader(reader) => {
            visit_typed(reader, descriptor, batch_rows, |_| Value::Null, visit)
        }
    }
}

impl ParquetFile {
    pub fn open(path: &Path, budget: ReadBudget) -> Result<Self, Fault> {
        let footer = Footer::locate(&File::open(path)?).map_err(damaged)?;
        budget.check_unpacking("the list of its columns and row groups", footer.memory_bytes())?;
        Self::reopen(path, footer, budget)
    }

    /// Opens a file whose footer has been located, and checked against the budget.
    pub fn reopen(path: &Path, footer: Footer, budget: ReadBudget) -> Result<Self, Fault> {
        let file = File::open(path)?;
        let metadata = footer.metadata(&file).map_err(damaged)?;
        let chunks = footer
            .chunks(&file, metadata.schema_descr().num_columns())
            .map_err(damaged)?;
        Ok(Self {
            file: file.into(),
            footer,
            metadata,
            chunks,
            budget,
        })
    }

    pub fn rows(&self) -> Result<usize, Fault> {
        Ok(self.metadata.num_rows().try_into()?)
    }

    pub fn descriptor(&self, column: usize) -> &ColumnDescriptor {
        &self.metadata.schema_descr().columns()[column]
    }

    /// Whether the statistics say that a column is null in every row.
    pub fn is_all_null(&self, column: usize) -> bool {
        self.chunks[column].iter().all(|chunk| chunk.is_all_null)
    }

    /// The memory that it takes to keep this file open and to decode `columns` one by one, with `width` values in a row.
    pub fn memory_bytes(&self, columns: &[usize], width: usize) -> Result<u64, Fault> {
        let negligible_bytes = self.budget.shared_for_unpacking() / NEGLIGIBLE_DIVISOR;
        let mut largest_page_bytes = 0;
        for chunk in columns.iter().flat_map(|&column| &self.chunks[column]) {
            let decoding_bytes = chunk
                .decoding_bytes(&self.file, negligible_bytes)
                .map_err(damaged)?;
            largest_page_bytes = decoding_bytes.max(largest_page_bytes);
        }
        let batch_bytes = VALUE_BYTES * BATCH_VALUES.max(width) as u64;
        Ok(largest_page_bytes.saturating_add(self.footer.memory_bytes() + batch_bytes))
    }

    /// Fails if the budget is too small to decode a column.
    pub fn check_budget(&self, column: usize) -> Result<(), Fault> {
        let values_per_row = 1;
        let memory_bytes = self.memory_bytes(&[column], values_per_row)?;
        Ok(self.budget.check_unpacking(LARGEST_PAGE, memory_bytes)?)
    }

    /// Visits a column's values in order, decoding `batch_rows` rows at a time.
    pub fn visit_column(
        &self,
        column: usize,
        batch_rows: usize,
        mut visit: impl Visitor,
    ) -> Result<(), Fault> {
        let descriptor = self.descriptor(column);
        for chunk in &self.chunks[column] {
            let reader = chunk.reader(&self.file, self.metadata.schema_descr().column(column))?;
            if visit_chunk(reader, descriptor, batch_rows, &mut visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
