//! The rules that give each column of a table its role. docs/tables.md lists the same rules in the same order.
//!
//! A column is in doubt if it may or may not be a feature, and is "asked" if the user named it in an option.

use std::collections::HashSet;

use super::column::{CellType, Column, TablePurpose, Trend};
use crate::infer::name_hints::{IdNameConfidence, is_an_index, may_be_no_feature};

// In a short table, a feature may count or ascend by chance. So each of three rules needs a least number of rows.
/// From this many rows on, a first column of 0, 1, 2, … or 1, 2, 3, … beside fractions or vectors is an index.
const LEAST_ROWS_OF_INDEX: usize = 3;
/// From this many rows on, a first column that counts the rows and has no header is in doubt.
const LEAST_ROWS_OF_DOUBTFUL_COUNT: usize = 8;
/// From this many rows on, any column of strictly ascending integers is in doubt.
const LEAST_ROWS_OF_DOUBTFUL_ASCENT: usize = 12;

/// Why it is unclear whether a column is a feature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The column holds numbers in a form that cannot be read.
    Unreadable,
    /// The column has a name such as `target` or `time`.
    AmbiguousName,
    /// The column has no header, and holds integers that may be an index or labels.
    NoHeader,
    /// The column holds integers that look like ids or labels.
    LikeIds,
}

/// What becomes of a column. Notes and errors about a table come in the order of these variants.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ColumnRole {
    /// The column is left out, and may give the ids.
    Labels,
    /// The column is left out, with a note that gives this reason.
    LeftOut(&'static str),
    /// The column is a layer of its own.
    Layer,
    /// The column stops the run, unless the table's axes are declared.
    Doubted(Doubt),
    Feature,
}

/// A table's columns, with the facts about all of them that the rules for each one need.
pub struct Table<'a> {
    pub columns: &'a [Column],
    pub purpose: TablePurpose<'a>,
    pub rows: usize,
    /// Whether the table is an RDM with a column for each row.
    pub is_square_rdm: bool,
    /// The index of the first column of numbers, or 0 if there is none.
    first_numeric_index: usize,
    /// The index of the last column of numbers, or 0 if there is none.
    last_numeric_index: usize,
    /// How many columns hold integers.
    integer_columns: usize,
    /// How many columns hold fractions, which are numbers that are not all whole.
    fraction_columns: usize,
    /// The names of the columns of fractions, without the digits at their ends: `u` for `u1` and `u2`.
    fraction_prefixes: HashSet<&'a str>,
    /// The width of its widest vectors, or 0 if it has none.
    vector_width: usize,
}

fn vector_width(column: &Column) -> usize {
    match column.holds {
        CellType::Vectors { width, .. } => width,
        _ => 0,
    }
}

fn has_varying_integers(column: &Column) -> bool {
    matches!(column.holds, CellType::Integers(trend) if trend != Trend::Constant)
}

impl<'a> Table<'a> {
    pub fn new(columns: &'a [Column], rows: usize, purpose: TablePurpose<'a>) -> Self {
        let with_fractions = || {
            columns
                .iter()
                .filter(|column| column.holds == CellType::Fractions)
        };
        let fraction_columns = with_fractions().count();
        let numeric_columns = columns.iter().filter(|column| column.is_numeric()).count();
        let value_columns = columns
            .iter()
            .filter(|column| column.holds != CellType::Text && !column.is_named_by_user(purpose))
            .count();
        Self {
            columns,
            purpose,
            rows,
            is_square_rdm: purpose.is_rdm && value_columns == rows,
            first_numeric_index: columns.iter().position(Column::is_numeric).unwrap_or(0),
            last_numeric_index: columns.iter().rposition(Column::is_numeric).unwrap_or(0),
            integer_columns: numeric_columns - fraction_columns,
            fraction_columns,
            fraction_prefixes: with_fractions().map(Column::name_prefix).collect(),
            vector_width: columns.iter().map(vector_width).max().unwrap_or(0),
        }
    }

    /// The role of the column at `index`. The first rule that applies decides.
    pub fn role(&self, index: usize) -> ColumnRole {
        let column = &self.columns[index];
        if column.is_named_by_user(self.purpose) {
            return ColumnRole::Labels;
        }
        if self.is_square_rdm && column.holds != CellType::Text {
            return ColumnRole::Feature;
        }

        match column.holds {
            CellType::Nothing => ColumnRole::LeftOut("as missing in every row"),
            // Vectors are a layer, unless they are whole numbers under a name such as `input_ids`.
            CellType::Vectors { are_whole, .. } if !are_whole || !column.is_named_as_label() => {
                ColumnRole::Layer
            }
            CellType::Unreadable if self.vector_width == 0 && !column.is_named_as_label() => {
                ColumnRole::Doubted(Doubt::Unreadable)
            }
            CellType::Vectors { .. } | CellType::Unreadable | CellType::Text => ColumnRole::Labels,
            CellType::Fractions | CellType::Integers(_) => self.role_of_numbers(index),
        }
    }

    fn role_of_numbers(&self, index: usize) -> ColumnRole {
        let column = &self.columns[index];
        if self.is_index_or_labels(index) {
            ColumnRole::Labels
        } else if self.fraction_columns < self.vector_width {
            // The table's vectors are wider than all its columns of fractions together, so the vectors are the data.
            ColumnRole::LeftOut("as no part of the vectors beside it")
        } else if column.name.as_deref().is_some_and(may_be_no_feature) {
            ColumnRole::Doubted(Doubt::AmbiguousName)
        } else if self.may_be_labels_without_header(index) {
            ColumnRole::Doubted(Doubt::NoHeader)
        } else if self.looks_like_ids(column) {
            ColumnRole::Doubted(Doubt::LikeIds)
        } else {
            ColumnRole::Feature
        }
    }

    /// Whether a column is the first or the last numeric column.
    fn is_outermost(&self, index: usize) -> bool {
        index == self.first_numeric_index || index == self.last_numeric_index
    }

    /// Whether a column is the first numeric column and counts the rows, in a table of at least `least_rows` rows.
    fn is_leading_count(&self, index: usize, least_rows: usize) -> bool {
        let counts = self.columns[index].holds == CellType::Integers(Trend::Counting);
        counts && index == self.first_numeric_index && self.rows >= least_rows
    }

    /// Whether a column of numbers is surely an index or labels.
    fn is_index_or_labels(&self, index: usize) -> bool {
        let column = &self.columns[index];
        let name = column.name.as_deref();
        let has_fractions_or_vectors = self.fraction_columns + self.vector_width > 0;

        let is_pandas_index =
            name == Some("") && (index == self.first_numeric_index || has_varying_integers(column));
        // In a table of nothing but integers, such as counts of words, a column named `image` or `group` may well be a
        // feature. There its name counts only if it is the first or the last column, or has a sure name such as `id`.
        let is_name_trusted = has_fractions_or_vectors
            || self.is_outermost(index)
            || column.name_confidence() == IdNameConfidence::Sure;
        let holds_integer_labels =
            column.holds != CellType::Fractions && is_name_trusted && column.is_named_as_label();
        let counts_rows = has_fractions_or_vectors && self.is_leading_count(index, LEAST_ROWS_OF_INDEX);

        is_pandas_index || holds_integer_labels || name.is_some_and(is_an_index) || counts_rows
    }

    /// Whether a column without a header counts the rows, or is the only column of integers and comes before or
    /// after all columns of fractions.
    fn may_be_labels_without_header(&self, index: usize) -> bool {
        let column = &self.columns[index];
        let is_lone_integer_column =
            self.integer_columns == 1 && self.fraction_columns > 1 && self.is_outermost(index);
        column.name.is_none()
            && has_varying_integers(column)
            && (is_lone_integer_column || self.is_leading_count(index, LEAST_ROWS_OF_DOUBTFUL_COUNT))
    }

    /// Whether a column holds integers that ascend strictly, or have a label's name, or stand out among fractions.
    fn looks_like_ids(&self, column: &Column) -> bool {
        if !has_varying_integers(column) {
            return false;
        }
        let is_ascending = matches!(column.holds, CellType::Integers(Trend::Counting | Trend::Rising))
            && self.rows >= LEAST_ROWS_OF_DOUBTFUL_ASCENT;
        // A column `u7` of integers does not stand out beside fractions `u1` to `u6`.
        let stands_out = !self.purpose.is_rdm
            && self.integer_columns <= self.fraction_columns
            && !self.fraction_prefixes.contains(column.name_prefix());
        is_ascending || stands_out || column.is_named_as_label()
    }
}
