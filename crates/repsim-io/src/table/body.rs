//! The values of a text table.

use std::collections::BTreeMap;

use repsim_core::Dtype;

use super::cell::{Cell, Spelling, vector};
use super::records::Record;
use crate::array::{Storage, Tensor};
use crate::infer::columns::{Column, Holds, Purpose, Trend};
use crate::node::Fault;

pub fn faulty<T>(line: u64, cause: impl std::fmt::Display) -> Result<T, Fault> {
    Err(format!("line {line}: {cause}").into())
}

pub struct Body {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// Each column's numbers, or its vectors one after another.
    values: Vec<Vec<f64>>,
    /// Whether each column's texts are kept.
    are_labels: Vec<bool>,
    /// Whether all of each column's numbers are written as integers.
    are_integers: Vec<bool>,
    /// The first line and column with each spelling that has a mark.
    marks: BTreeMap<u8, (u64, usize)>,
    /// The column and row of each number whose comma could group thousands.
    unsure: Vec<(usize, usize)>,
}

impl Body {
    pub fn new(columns: Vec<Column>, purpose: Purpose) -> Self {
        Self {
            rows: 0,
            values: vec![Vec::new(); columns.len()],
            are_labels: columns
                .iter()
                .enumerate()
                .map(|(at, column)| column.may_label(at, purpose))
                .collect(),
            are_integers: vec![true; columns.len()],
            marks: BTreeMap::new(),
            unsure: Vec::new(),
            columns,
        }
    }

    fn title(&self, at: usize) -> String {
        let name = self.columns[at].name.as_ref().filter(|name| !name.is_empty());
        format!(
            "column {}{}",
            at + 1,
            name.map_or(String::new(), |name| format!(" ('{name}')"))
        )
    }

    pub fn push(&mut self, (line, fields): &Record) -> Result<(), Fault> {
        let line = *line;
        let width = self.columns.len();
        let is_needed = |at: usize| {
            self.columns[at].holds != Holds::Text
                && self.values[at].iter().rev().take(40).any(|value| !value.is_nan())
        };
        if (fields.len()..width).any(is_needed) || fields.iter().skip(width).any(|field| !field.is_empty()) {
            return faulty(
                line,
                format!("it has {} fields, where other rows have {width}", fields.len()),
            );
        }
        for at in 0..width {
            let field = fields.get(at).map_or("", String::as_str);
            match self.columns[at].holds {
                Holds::Fractions => self.push_number(line, at, field)?,
                Holds::Vectors { width, .. } => {
                    self.push_vector(at, width, field)
                        .or_else(|cause| faulty(line, format!("{} {cause}", self.title(at))))?;
                    continue;
                }
                _ => {}
            }
            if self.are_labels[at] {
                self.columns[at].labels.push(field.into());
            }
        }
        self.rows += 1;
        Ok(())
    }

    fn push_number(&mut self, line: u64, at: usize, field: &str) -> Result<(), Fault> {
        let value = match Cell::of(field) {
            // Ids may be numbers for the most part.
            Cell::Text if self.columns[at].may_label(usize::MAX, Purpose::default()) => {
                self.columns[at].holds = Holds::Text;
                f64::NAN
            }
            Cell::Text => {
                return faulty(
                    line,
                    format!("'{field:.40}' in {} is not a plain number", self.title(at)),
                );
            }
            Cell::Empty | Cell::Missing => f64::NAN,
            Cell::Number(value, spelling) => {
                self.are_integers[at] &=
                    matches!(spelling, Spelling::Integer) || field.starts_with(['t', 'T', 'f', 'F']);
                self.marks.entry(spelling as u8).or_insert((line, at));
                self.unsure
                    .extend((spelling == Spelling::CommaOrThousands).then_some((at, self.rows)));
                value
            }
        };
        self.values[at].push(value);
        Ok(())
    }

    fn push_vector(&mut self, at: usize, width: usize, field: &str) -> Result<(), String> {
        match vector(field) {
            Some(items) if items.contains(&"...") => {
                Err("holds a vector that was cut short with '...' when it was saved; save it with .tolist(), or as Parquet".into())
            }
            Some(items) if items.len() == width => {
                self.values[at].extend(items.iter().map(|item| item.parse().unwrap_or(f64::NAN)));
                Ok(())
            }
            // Lists of token ids have any length.
            _ if self.columns[at].holds == (Holds::Vectors { width, are_whole: true }) => {
                self.columns[at].holds = Holds::Unreadable;
                Ok(())
            }
            Some(items) => Err(format!("holds a vector of {} values, where others have {width}", items.len())),
            None => Err(format!("holds '{field:.40}', where other rows have a vector")),
        }
    }

    /// Settles what commas mean, and what each column of numbers holds.
    pub fn finish(&mut self, delimiter: u8) -> Result<(), Fault> {
        let marks = [Spelling::Point, Spelling::Comma, Spelling::CommaOrThousands];
        match marks.map(|spelling| self.marks.get(&(spelling as u8)).copied()) {
            [Some((point, _)), Some((line, at)), _] => {
                let cause = format!(
                    "a number in {} has a decimal comma, but one on line {point} has a point",
                    self.title(at)
                );
                return faulty(
                    line,
                    format!("{cause}; save it with one decimal mark and no thousands separators"),
                );
            }
            [Some(_), None, _] => {
                self.unsure
                    .iter()
                    .for_each(|&(at, row)| self.values[at][row] = (1e3 * self.values[at][row]).round());
            }
            [None, None, Some((line, at))] if delimiter != b';' => {
                let cause = format!("a comma in {} could mark decimals or thousands", self.title(at));
                return faulty(
                    line,
                    format!("{cause}; save it with a decimal point and no thousands separators"),
                );
            }
            _ => {}
        }
        for ((column, values), &are_integers) in
            self.columns.iter_mut().zip(&self.values).zip(&self.are_integers)
        {
            column.holds = match column.holds {
                Holds::Fractions if values.iter().all(|value| value.is_nan()) => Holds::Nothing,
                Holds::Fractions if are_integers => Holds::Integers(Trend::of(values.iter().copied())),
                other => other,
            };
        }
        Ok(())
    }

    /// Some columns side by side.
    pub fn tensor(&self, columns: &[usize]) -> Result<Tensor, Fault> {
        let width = self.values[columns[0]].len() / self.rows.max(1);
        let storage = Storage::filled((8 * self.rows * width * columns.len()) as u64, |put| {
            let mut cells = (0..self.rows).flat_map(|row| {
                columns
                    .iter()
                    .map(move |&at| &self.values[at][row * width..][..width])
            });
            cells.try_for_each(|values| put(bytemuck::cast_slice(values)))
        })?;
        Ok(Tensor::plain(
            storage,
            0,
            Dtype::F64,
            vec![self.rows, width * columns.len()],
        ))
    }
}
