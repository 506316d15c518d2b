//! Reads the values of a text table, record by record, and settles whether a comma in a number marks decimals or
//! thousands.
//!
//! Until [`Body::finish`], every column of single numbers has the type `CellType::Fractions`, even one of integers.

use std::fmt::Display;

use repsim_core::Dtype;

use super::cell::{Cell, Spelling, vector_items};
use super::records::Record;
use crate::array::{Storage, Tensor};
use crate::infer::columns::{CellType, Column, TablePurpose, Trend};
use crate::node::Fault;

/// A row may leave out its last columns only if each of them holds text, or has no number among this many of its
/// latest values.
const RECENT_VALUES: usize = 40;

pub fn fault_on_line(line: u64, cause: impl Display) -> Fault {
    format!("line {line}: {cause}").into()
}

/// What has been read of one column.
struct ColumnValues {
    /// The column's numbers, or its vectors one after another.
    numbers: Vec<f64>,
    /// Whether the column's fields are also kept as text, since they may label the rows.
    keeps_labels: bool,
    /// Whether all numbers so far are written as integers or booleans.
    are_integers: bool,
    /// The rows of numbers such as `1,234`, whose comma could mark decimals or thousands.
    ambiguous_rows: Vec<usize>,
}

/// Where a field lies in the file.
#[derive(Clone, Copy)]
struct Position {
    line: u64,
    column: usize,
}

/// Where the table first has a number with a decimal point, with a decimal comma, and with an ambiguous comma.
#[derive(Default)]
struct FirstDecimalMarks {
    point: Option<Position>,
    comma: Option<Position>,
    ambiguous_comma: Option<Position>,
}

impl FirstDecimalMarks {
    fn note(&mut self, spelling: Spelling, position: Position) {
        let first = match spelling {
            Spelling::Point => &mut self.point,
            Spelling::Comma => &mut self.comma,
            Spelling::CommaOrThousands => &mut self.ambiguous_comma,
            Spelling::Integer | Spelling::Other => return,
        };
        first.get_or_insert(position);
    }
}

/// The rows of a table below its header.
pub struct Body {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// One for each column.
    values: Vec<ColumnValues>,
    first_marks: FirstDecimalMarks,
}

impl Body {
    pub fn new(columns: Vec<Column>, purpose: TablePurpose) -> Self {
        let no_values = |(index, column): (usize, &Column)| ColumnValues {
            numbers: Vec::new(),
            keeps_labels: column.may_label(index, purpose),
            are_integers: true,
            ambiguous_rows: Vec::new(),
        };
        Self {
            rows: 0,
            values: columns.iter().enumerate().map(no_values).collect(),
            first_marks: FirstDecimalMarks::default(),
            columns,
        }
    }

    /// A column as a message names it, such as "column 3 ('rate')".
    fn describe_column(&self, column: usize) -> String {
        let number = column + 1;
        match &self.columns[column].name {
            Some(name) if !name.is_empty() => format!("column {number} ('{name}')"),
            _ => format!("column {number}"),
        }
    }

    /// Adds a row.
    pub fn push(&mut self, record: &Record) -> Result<(), Fault> {
        self.check_width(record)?;
        for column in 0..self.columns.len() {
            let field = record.fields.get(column).map_or("", String::as_str);
            match self.columns[column].holds {
                CellType::Fractions => self.push_number(record.line, column, field)?,
                CellType::Vectors { width, .. } => {
                    if let Err(cause) = self.push_vector(column, width, field) {
                        return Err(fault_on_line(
                            record.line,
                            format!("{} {cause}", self.describe_column(column)),
                        ));
                    }
                    // A vector is never kept as a label.
                    continue;
                }
                _ => {}
            }
            if self.values[column].keeps_labels {
                self.columns[column].labels.push(field.into());
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// Fails if a record ends before a column that has numbers, or has values beyond the last column.
    fn check_width(&self, Record { line, fields }: &Record) -> Result<(), Fault> {
        let width = self.columns.len();
        let has_recent_numbers = |column: usize| {
            let mut recent = self.values[column].numbers.iter().rev().take(RECENT_VALUES);
            self.columns[column].holds != CellType::Text && recent.any(|value| !value.is_nan())
        };
        let is_too_short = (fields.len()..width).any(has_recent_numbers);
        let is_too_long = fields.iter().skip(width).any(|field| !field.is_empty());
        if is_too_short || is_too_long {
            let cause = format!("it has {} fields, where other rows have {width}", fields.len());
            return Err(fault_on_line(*line, cause));
        }
        Ok(())
    }

    fn push_number(&mut self, line: u64, column: usize, field: &str) -> Result<(), Fault> {
        let value = match Cell::of(field) {
            // A column of ids may start with numbers and go on with text. It is then a column of text.
            Cell::Text if is_named_like_ids(&self.columns[column]) => {
                self.columns[column].holds = CellType::Text;
                f64::NAN
            }
            Cell::Text => {
                let cause = format!(
                    "'{field:.40}' in {} is not a plain number",
                    self.describe_column(column)
                );
                return Err(fault_on_line(line, cause));
            }
            Cell::Empty | Cell::Missing => f64::NAN,
            Cell::Number(value, spelling) => {
                let values = &mut self.values[column];
                // The only numbers that start with these letters are the words `true` and `false`.
                let is_boolean = field.starts_with(['t', 'T', 'f', 'F']);
                values.are_integers &= spelling == Spelling::Integer || is_boolean;
                if spelling == Spelling::CommaOrThousands {
                    values.ambiguous_rows.push(self.rows);
                }
                self.first_marks.note(spelling, Position { line, column });
                value
            }
        };
        self.values[column].numbers.push(value);
        Ok(())
    }

    /// Adds a cell to a column of vectors that have `width` items. The error is a phrase to follow the column's
    /// description.
    fn push_vector(&mut self, column: usize, width: usize, field: &str) -> Result<(), String> {
        let holds_whole_numbers = matches!(
            self.columns[column].holds,
            CellType::Vectors { are_whole: true, .. }
        );
        match vector_items(field) {
            Some(items) if items.contains(&"...") => Err(
                "holds a vector that was cut short with '...' when it was saved; save it with .tolist(), or as \
                 Parquet"
                    .into(),
            ),
            Some(items) if items.len() == width => {
                let numbers = items.iter().map(|item| item.parse().unwrap_or(f64::NAN));
                self.values[column].numbers.extend(numbers);
                Ok(())
            }
            // Integers may be token ids, whose lists differ in length. That is no error, but the column is then no
            // layer.
            _ if holds_whole_numbers => {
                self.columns[column].holds = CellType::Unreadable;
                Ok(())
            }
            Some(items) => Err(format!("holds a vector of {} values, where others have {width}", items.len())),
            None => Err(format!("holds '{field:.40}', where other rows have a vector")),
        }
    }

    /// Settles what ambiguous commas mean, and whether each column of numbers holds fractions, integers or nothing.
    pub fn finish(&mut self, delimiter: u8) -> Result<(), Fault> {
        self.resolve_ambiguous_commas(delimiter)?;
        for (column, values) in self.columns.iter_mut().zip(&self.values) {
            if column.holds != CellType::Fractions {
                continue;
            }
            if values.numbers.iter().all(|value| value.is_nan()) {
                column.holds = CellType::Nothing;
            } else if values.are_integers {
                column.holds = CellType::Integers(Trend::of(values.numbers.iter().copied()));
            }
        }
        Ok(())
    }

    /// Decides whether `1,234` is 1.234, as it was read, or 1234. The decimal marks of the other numbers decide that.
    /// If there are none, the delimiter `;` implies decimal commas, and any other delimiter gives an error.
    fn resolve_ambiguous_commas(&mut self, delimiter: u8) -> Result<(), Fault> {
        let FirstDecimalMarks {
            point,
            comma,
            ambiguous_comma,
        } = self.first_marks;
        match (point, comma) {
            (Some(point), Some(comma)) => {
                let cause = format!(
                    "a number in {} has a decimal comma, but one on line {} has a point",
                    self.describe_column(comma.column),
                    point.line
                );
                let advice = "save it with one decimal mark and no thousands separators";
                return Err(fault_on_line(comma.line, format!("{cause}; {advice}")));
            }
            // Decimals are marked by points, so a comma groups thousands: what was read as 1.234 is 1234.
            (Some(_), None) => {
                for values in &mut self.values {
                    for &row in &values.ambiguous_rows {
                        values.numbers[row] = (1e3 * values.numbers[row]).round();
                    }
                }
            }
            // Decimals are marked by commas, which is how the numbers were read.
            (None, Some(_)) => {}
            (None, None) => {
                if let Some(Position { line, column }) = ambiguous_comma
                    && delimiter != b';'
                {
                    let cause = format!(
                        "a comma in {} could mark decimals or thousands",
                        self.describe_column(column)
                    );
                    let advice = "save it with a decimal point and no thousands separators";
                    return Err(fault_on_line(line, format!("{cause}; {advice}")));
                }
            }
        }
        Ok(())
    }

    /// Some columns side by side, as a matrix. Their cells must all hold equally many numbers: one, or a vector's
    /// width.
    pub fn tensor(&self, columns: &[usize]) -> Result<Tensor, Fault> {
        let numbers_per_cell = self.values[columns[0]].numbers.len() / self.rows.max(1);
        let features = numbers_per_cell * columns.len();
        let bytes = self.rows * features * size_of::<f64>();
        let storage = Storage::in_scratch_file(bytes as u64, |put| {
            for row in 0..self.rows {
                for &column in columns {
                    let cell = &self.values[column].numbers[row * numbers_per_cell..][..numbers_per_cell];
                    put(bytemuck::cast_slice(cell))?;
                }
            }
            Ok(())
        })?;
        Ok(Tensor::in_storage(
            storage,
            0,
            Dtype::F64,
            vec![self.rows, features],
        ))
    }
}

/// Whether a column of numbers may label the rows by its name alone, wherever it stands and whatever the user asked for.
fn is_named_like_ids(column: &Column) -> bool {
    // `may_label` accepts any column at index 0, and any that the user asked for. These arguments rule out both.
    const NOT_THE_FIRST: usize = usize::MAX;
    column.may_label(NOT_THE_FIRST, TablePurpose::default())
}
