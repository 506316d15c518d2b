//! An open Parquet file, whose columns are decoded a page at a time.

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
pub const BATCH: usize = 1 << 14;
pub const LARGEST_PAGE: &str = "its largest page";
/// The most that one of them takes, with its levels.
const VALUE_BYTES: u64 = 40;
/// A chunk whose decoding takes less than this part of the readers' share is not looked into for its pages.
const NEGLIGIBLE_PARTS: u64 = 4;

pub enum Value<'a> {
    Real(f64),
    Whole(i128),
    Text(&'a [u8]),
    Missing,
}

impl Value<'_> {
    pub fn number(&self) -> f64 {
        match *self {
            Self::Real(value) => value,
            Self::Whole(value) => value as f64,
            _ => f64::NAN,
        }
    }
}

/// Takes a value, and whether it starts a row.
pub trait Visit: FnMut(Value, bool) -> Result<ControlFlow<()>, Fault> {}
impl<F: FnMut(Value, bool) -> Result<ControlFlow<()>, Fault>> Visit for F {}

pub struct ParquetFile {
    file: Arc<File>,
    pub footer: Footer,
    pub metadata: FileMetaData,
    /// By column.
    chunks: Vec<Vec<Chunk>>,
    pub budget: ReadBudget,
}

fn damaged(cause: impl Display) -> Fault {
    format!("it is truncated or damaged: {cause}").into()
}

/// The only numbers of a fixed length are f16.
fn half(bytes: &[u8]) -> Value<'_> {
    let mut value = [0.0];
    Dtype::F16.decode(bytes, &mut value);
    if bytes.len() == 2 {
        Value::Real(value[0])
    } else {
        Value::Text(bytes)
    }
}

fn each_of<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    about: &ColumnDescriptor,
    rows: usize,
    value: impl Fn(&T::T) -> Value,
    visit: &mut impl Visit,
) -> Result<ControlFlow<()>, Fault> {
    let mut defined = Vec::new();
    let mut repeated = Vec::new();
    let mut values = Vec::new();
    loop {
        defined.clear();
        repeated.clear();
        values.clear();
        let (_, _, levels) =
            reader.read_records(rows, Some(&mut defined), Some(&mut repeated), &mut values)?;
        let mut values = values.iter();
        for level in 0..levels {
            let is_there = defined
                .get(level)
                .is_none_or(|&level| level == about.max_def_level());
            let value = if is_there {
                value(values.next().ok_or("it is damaged")?)
            } else {
                Value::Missing
            };
            if visit(value, repeated.get(level).is_none_or(|&level| level == 0))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if levels == 0 {
            return Ok(ControlFlow::Continue(()));
        }
    }
}

impl ParquetFile {
    pub fn open(path: &Path, budget: ReadBudget) -> Result<Self, Fault> {
        let footer = Footer::locate(&File::open(path)?).map_err(damaged)?;
        budget.check_unpacking("the list of its columns and row groups", footer.memory_bytes())?;
        Self::reopen(path, footer, budget)
    }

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

    pub fn about(&self, column: usize) -> &ColumnDescriptor {
        &self.metadata.schema_descr().columns()[column]
    }

    /// Whether the statistics say that a column is null in every row.
    pub fn is_missing(&self, column: usize) -> bool {
        self.chunks[column].iter().all(|chunk| chunk.is_missing)
    }

    /// What it takes to hold this and to decode some columns, one by one, that have `width` values in a row.
    pub fn memory_bytes(&self, columns: &[usize], width: usize) -> Result<u64, Fault> {
        let negligible_bytes = self.budget.shared_for_unpacking() / NEGLIGIBLE_PARTS;
        let mut page_bytes = 0;
        for chunk in columns.iter().flat_map(|&column| &self.chunks[column]) {
            page_bytes = chunk
                .decoding_bytes(&self.file, negligible_bytes)
                .map_err(damaged)?
                .max(page_bytes);
        }
        let batch_bytes = VALUE_BYTES * BATCH.max(width) as u64;
        Ok(page_bytes.saturating_add(self.footer.memory_bytes() + batch_bytes))
    }

    /// Fails if the budget is too small to decode a column.
    pub fn check_budget(&self, column: usize) -> Result<(), Fault> {
        Ok(self
            .budget
            .check_unpacking(LARGEST_PAGE, self.memory_bytes(&[column], 1)?)?)
    }

    /// Visits a column's values in order, decoding `rows` rows at a time.
    pub fn each(&self, column: usize, rows: usize, mut visit: impl Visit) -> Result<(), Fault> {
        let about = self.about(column);
        let visit = &mut visit;
        let is_unsigned = matches!(
            about.converted_type(),
            ConvertedType::UINT_32 | ConvertedType::UINT_64
        );
        let whole = |value: i128, bits: u32| {
            Value::Whole(if is_unsigned {
                value.rem_euclid(1 << bits)
            } else {
                value
            })
        };
        for chunk in &self.chunks[column] {
            let flow = match chunk.values(&self.file, self.metadata.schema_descr().column(column))? {
                ColumnReader::FloatColumnReader(reader) => {
                    each_of(reader, about, rows, |&x| Value::Real(x.into()), visit)
                }
                ColumnReader::DoubleColumnReader(reader) => {
                    each_of(reader, about, rows, |&x| Value::Real(x), visit)
                }
                ColumnReader::BoolColumnReader(reader) => {
                    each_of(reader, about, rows, |&x| Value::Whole(x.into()), visit)
                }
                ColumnReader::Int32ColumnReader(reader) => {
                    each_of(reader, about, rows, |&x| whole(x.into(), 32), visit)
                }
                ColumnReader::Int64ColumnReader(reader) => {
                    each_of(reader, about, rows, |&x| whole(x.into(), 64), visit)
                }
                ColumnReader::ByteArrayColumnReader(reader) => {
                    each_of(reader, about, rows, |x| Value::Text(x.data()), visit)
                }
                ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                    each_of(reader, about, rows, |x| half(x.data()), visit)
                }
                ColumnReader::Int96ColumnReader(reader) => {
                    each_of(reader, about, rows, |_| Value::Missing, visit)
                }
            };
            if flow?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
