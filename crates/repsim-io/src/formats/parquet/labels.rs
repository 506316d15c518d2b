//! Reads as texts the columns that may label a table's rows, within the memory budget.

use std::ops::ControlFlow;

use super::file::{ParquetFile, Value};
use super::pandas::{self, IndexLevel};
use crate::budget::label_bytes;
use crate::limits;
use crate::node::Fault;
use crate::table::{CellType, Column, TablePurpose, Trend};

/// If a table has more columns of integers than this, they are features, and are not searched for ids.
const MAX_INTEGER_COLUMNS_SEARCHED: usize = 16;
/// How many labels are decoded at a time.
const BATCH_ROWS: usize = 1024;
/// When a column is held to [`limits::LABEL_BYTES`], each label counts as its text plus this many bytes.
const EXTRA_BYTES_PER_LABEL: u64 = 8;

/// Fills in `labels` for each of `columns` that may label the rows, and adds pandas' index.
///
/// A column whose labels take over [`limits::LABEL_BYTES`] in all is left without them. Returns the index of the first
/// such column.
pub fn read_into(
    file: &ParquetFile,
    columns: &mut Vec<Column>,
    purpose: TablePurpose,
) -> Result<Option<usize>, Fault> {
    let mut reader = LabelReader {
        file,
        memory_bytes: file.footer.memory_bytes(),
        first_too_long: None,
    };
    reader.read_candidates(columns, purpose)?;
    reader.add_pandas_index(columns)?;
    reader.check_budget()?;
    Ok(reader.first_too_long)
}

fn holds_integers(column: &Column) -> bool {
    matches!(column.holds, CellType::Integers(_))
}

/// Reads columns as texts, and counts the memory that they take.
struct LabelReader<'a> {
    file: &'a ParquetFile,
    /// The memory that the footer and all the labels so far need. It includes labels that were dropped for lack of
    /// memory.
    memory_bytes: u64,
    /// The index of the first column whose labels exceeded [`limits::LABEL_BYTES`].
    first_too_long: Option<usize>,
}

impl LabelReader<'_> {
    /// Reads each column that may hold labels, and finds the [`Trend`] of each such column of integers.
    fn read_candidates(&mut self, columns: &mut [Column], purpose: TablePurpose) -> Result<(), Fault> {
        let integer_columns = columns.iter().filter(|column| holds_integers(column)).count();
        let search_integers = integer_columns <= MAX_INTEGER_COLUMNS_SEARCHED;

        for (index, column) in columns.iter_mut().enumerate() {
            // In Parquet, only a column of lists has repetition levels.
            let is_list = self.file.descriptor(index).max_rep_level() != 0;
            if is_list {
                continue;
            }
            let may_label = column.may_label(index, purpose) && column.holds != CellType::Fractions;
            // Integers are read whatever their column's name, since only their values tell ids from features.
            if may_label || (search_integers && holds_integers(column)) {
                column.labels = self.read_column(index)?;
            }
            if holds_integers(column) && !column.labels.is_empty() {
                let values = column
                    .labels
                    .iter()
                    .map(|label| label.parse().unwrap_or(f64::NAN));
                column.holds = CellType::Integers(Trend::of(values));
            }
        }
        Ok(())
    }

    /// Makes each level of pandas' index a column of text, so that it is never taken for a feature.
    fn add_pandas_index(&mut self, columns: &mut Vec<Column>) -> Result<(), Fault> {
        for level in pandas::index_levels(self.file) {
            match level {
                IndexLevel::Column { name } => {
                    let position = columns
                        .iter()
                        .position(|column| column.name.as_ref() == Some(&name));
                    if let Some(index) = position {
                        columns[index].labels = self.read_column(index)?;
                        columns[index].holds = CellType::Text;
                    }
                }
                IndexLevel::Range { name, start, step } => {
                    let most_labels = limits::LABEL_BYTES / EXTRA_BYTES_PER_LABEL;
                    if self.file.rows()? as u64 <= most_labels {
                        columns.push(Column {
                            name: Some(name),
                            holds: CellType::Text,
                            labels: self.range_labels(start, step)?,
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// A column's values as texts, or an empty list if together they exceed [`limits::LABEL_BYTES`].
    ///
    /// Once the budget is spent, further labels are only counted, so that [`Self::check_budget`] can say which budget
    /// is enough.
    fn read_column(&mut self, column: usize) -> Result<Vec<String>, Fault> {
        let file = self.file;
        file.check_budget(column)?;
        let free_bytes = file.budget.for_opening().saturating_sub(self.memory_bytes);

        let mut labels = Vec::new();
        let mut count = 0;
        let mut text_bytes = 0;
        let mut is_too_long = false;
        file.visit_column(column, BATCH_ROWS, |value: Value, _starts_row| {
            let label = match value {
                Value::Text(text) => String::from_utf8_lossy(text).into_owned(),
                Value::Integer(integer) => integer.to_string(),
                Value::Float(_) | Value::Null => value.number().to_string(),
            };
            count += 1;
            text_bytes += label.len() as u64;
            if label_bytes(count, text_bytes) <= free_bytes {
                labels.push(label);
            }
            if text_bytes + EXTRA_BYTES_PER_LABEL * count > limits::LABEL_BYTES {
                is_too_long = true;
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        })?;

        if is_too_long {
            self.first_too_long.get_or_insert(column);
            return Ok(Vec::new());
        }
        self.memory_bytes += label_bytes(count, text_bytes);
        Ok(labels)
    }

    /// The labels of a `RangeIndex`.
    fn range_labels(&mut self, start: i128, step: i128) -> Result<Vec<String>, Fault> {
        let rows = self.file.rows()?;
        // The labels are short numbers, so only their overhead is counted.
        let text_bytes = 0;
        self.memory_bytes += label_bytes(rows as u64, text_bytes);
        self.check_budget()?;
        Ok((0..rows as i128)
            .map(|row| (start + step * row).to_string())
            .collect())
    }

    /// Fails if the labels take more memory than the budget has.
    fn check_budget(&self) -> Result<(), String> {
        self.file
            .budget
            .check_opening("its ids and labels", self.memory_bytes)
    }
}
