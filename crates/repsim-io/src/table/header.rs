//! Which of a text table's first records stand above its values, and the column names that they give.
//!
//! A *record* is a row of the text, cut into *fields*. Its *corner* is its first field. The *index* is pandas' word for
//! a first column of row labels. A *scale* is a header of ascending numbers, such as times or frequencies.

use std::collections::HashSet;

use super::cell::{Cell, is_nearly_a_number, vector_items};
use super::layout::Layout;
use super::records::Record;
use crate::infer::columns::{CellType, Trend};
use crate::infer::name_hints::{IdNameConfidence, name_confidence};

/// This many ascending numbers are taken for a scale, since values would hardly be sorted by chance.
const FEWEST_ASCENDING: usize = 12;
/// This many are enough if they ascend in even steps.
const FEWEST_EVENLY_ASCENDING: usize = 4;
/// How far an even step may differ from the first, relative to it.
const STEP_TOLERANCE: f64 = 1e-3;

/// What stands above the values.
#[derive(Default)]
pub struct Header {
    /// How many records the header takes.
    pub records: usize,
    pub names: Option<Vec<String>>,
    /// The line of a header `0,1,2,…`, as pandas writes it, which could also be a row of integers.
    pub counting_line: Option<u64>,
    /// The line of a scale, which only the ascent of its numbers marks as a header.
    pub scale_line: Option<u64>,
}

/// What a record near the top of a table is.
enum Role {
    /// A caption above the table, or a row that has only the name of the index.
    Caption,
    /// The names of the columns.
    Names,
    /// `0,1,2,…`, which may be names or values.
    Counting,
    /// Ascending numbers, such as times, that are taken for names.
    Scale,
    Values,
}

impl Header {
    /// Takes records from the top of `first_records`, up to the first that holds values.
    pub fn of(first_records: &[Record], layout: &Layout) -> Self {
        let mut header = Self::default();
        for Record { line, fields } in first_records {
            let candidate = Candidate::new(fields, header.names.as_deref(), layout);
            let gives_names = match candidate.role() {
                // Below a header of several rows, pandas puts the index's name on a row of its own.
                Role::Caption => header.names.is_some() && fields.len() == layout.width(),
                Role::Counting if header.names.is_none() => {
                    header.counting_line = Some(*line);
                    true
                }
                Role::Scale => {
                    let is_first_scale = header.scale_line.is_none();
                    header.scale_line = Some(*line);
                    is_first_scale
                }
                Role::Names if header.counting_line.is_none() => true,
                // The values start here. `0,1,2` below a row of names is taken for values, and so is a row that looks
                // like names below `0,1,2`.
                Role::Values | Role::Counting | Role::Names => break,
            };
            if gives_names {
                header.add_names(fields, layout.width());
            }
            header.records += 1;
        }
        header
    }

    /// Takes the columns' names from a row of the header. A lower row renames the columns, unless they have distinct
    /// names already: the lower row may then hold units, for example.
    fn add_names(&mut self, fields: &[String], width: usize) {
        let names = self.names.get_or_insert_with(|| vec![String::new(); width]);
        // The first column needs a name, but that name need not differ from the others.
        let later_names = names.iter().skip(1).filter(|name| !name.is_empty());
        let are_later_names_distinct = HashSet::<&String>::from_iter(later_names).len() + 1 == width;
        let are_names_complete = are_later_names_distinct && !names[0].is_empty();
        let row_names_only_index = fields.iter().skip(1).all(String::is_empty);
        if are_names_complete && !row_names_only_index {
            return;
        }

        // Fields are matched from the right, since R's header has no field for the first column, of row names.
        for (name, field) in names.iter_mut().rev().zip(fields.iter().rev()) {
            if !field.is_empty() {
                name.clone_from(field);
            }
        }
    }
}

/// A record that may belong to the header, with the counts and values that decide its [`Role`].
struct Candidate<'a> {
    layout: &'a Layout<'a>,
    /// The column names that the records above have given.
    names_above: Option<&'a [String]>,
    fields: &'a [String],
    cells: Vec<Cell>,
    /// The values of the fields that are numbers.
    numbers: Vec<f64>,
    /// How many fields are not empty.
    filled_fields: usize,
    /// Whether all of `numbers` are written as integers.
    are_integers: bool,
}

impl<'a> Candidate<'a> {
    fn new(fields: &'a [String], names_above: Option<&'a [String]>, layout: &'a Layout<'a>) -> Self {
        Self {
            layout,
            names_above,
            fields,
            cells: fields.iter().map(|field| Cell::of(field)).collect(),
            numbers: numbers_in(fields),
            filled_fields: fields.iter().filter(|field| !field.is_empty()).count(),
            are_integers: has_only_integers(fields),
        }
    }

    /// The first rule that applies decides.
    fn role(&self) -> Role {
        if self.fields.len() != self.layout.width() {
            self.role_at_other_width()
        } else if self.is_count_beside_blank_corner() {
            Role::Names
        } else if self.is_lone_caption() {
            Role::Caption
        } else if self.has_text_over_values()
            || self.has_integer_names()
            || self.has_numeric_names_beside_index()
            || self.has_column_numbers_below_groups()
        {
            Role::Names
        } else if self.is_count_over_numeric_columns() {
            Role::Counting
        } else if self.is_scale() {
            Role::Scale
        } else {
            Role::Values
        }
    }

    /// The role of a record with more or fewer fields than the table has columns.
    fn role_at_other_width(&self) -> Role {
        let width = self.layout.width();
        // R leaves out the name of the column of row names.
        if self.fields.len() + 1 == width && (self.numbers.is_empty() || self.is_counting()) {
            return Role::Names;
        }
        if self.fields.iter().any(|field| vector_items(field).is_some()) {
            return Role::Values;
        }
        let is_at_least_half_text = 2 * self.numbers.len() <= self.filled_fields;
        let is_lone_field = self.filled_fields == 1 && width > 2;
        if is_at_least_half_text || is_lone_field {
            Role::Caption
        } else {
            Role::Values
        }
    }

    /// Whether the record is like `,0,1,2` or `,0.0,1.0,2.0`.
    fn is_count_beside_blank_corner(&self) -> bool {
        self.has_blank_corner() && self.numbers.len() > 2 && counts_up(&self.numbers)
    }

    /// Whether the record is like `Layer 3,,,`.
    fn is_lone_caption(&self) -> bool {
        self.filled_fields == 1 && self.layout.width() > 2 && self.cells[0] == Cell::Text
    }

    /// Whether the record has text where the rows below have numbers or vectors.
    fn has_text_over_values(&self) -> bool {
        let numeric_columns = self.layout.numeric_columns().count();
        let texts = self.texts_over_numbers();
        let is_name_over_vectors_or_units = |column: usize| match self.layout.holds[column] {
            CellType::Vectors { .. } => {
                self.cells[column] != Cell::Empty && vector_items(&self.fields[column]).is_none()
            }
            // A column of numbers with units, such as `12%`, decides only in a table without plain numbers.
            CellType::Unreadable => numeric_columns == 0 && !is_nearly_a_number(&self.fields[column]),
            _ => false,
        };
        let is_mostly_text = 2 * texts > numeric_columns;
        let has_text_and_no_number = texts > 0 && self.numbers.is_empty();
        is_mostly_text
            || has_text_and_no_number
            || (0..self.layout.width()).any(is_name_over_vectors_or_units)
    }

    /// Whether the record is like `,17,4,9` or `0,1,2,label`.
    fn has_integer_names(&self) -> bool {
        if self.has_blank_corner() && self.are_integers && self.has_exactly_one_non_number() {
            return true;
        }
        self.is_counting() && (self.texts_over_numbers() > 0 || self.has_blank_corner())
    }

    /// Whether the record is like `,-0.1,0.05,0.3` or `stimulus,100,150,300`, above rows that each start with a label.
    fn has_numeric_names_beside_index(&self) -> bool {
        let is_corner_and_numbers = self.has_exactly_one_non_number() && !self.cells[0].is_number();
        if !(is_corner_and_numbers && self.layout.width() > 2 && self.layout.has_index()) {
            return false;
        }
        let corner_names_ids = name_confidence(&self.fields[0]) > IdNameConfidence::None;
        let is_unlike_a_data_row = self.has_blank_corner()
            || self.texts_over_numbers() > 0
            || (corner_names_ids && self.names_above.is_none() && self.numbers.is_sorted());
        is_unlike_a_data_row && self.may_give_numeric_names()
    }

    /// Whether the record is like `0,1,0` below `V1,V1,IT`, and above rows that each hold a fraction.
    fn has_column_numbers_below_groups(&self) -> bool {
        let numbers_vary = self.numbers.iter().any(|&number| number != self.numbers[0]);
        self.is_below_groups()
            && numbers_vary
            && self.are_integers
            && !self.layout.value_rows.iter().any(|row| has_only_integers(row))
    }

    /// Whether the record is like `0,1,2`, with a number for each numeric column.
    fn is_count_over_numeric_columns(&self) -> bool {
        let numeric_columns = self.layout.numeric_columns().count();
        self.is_counting() && numeric_columns > 0 && self.numbers.len() >= numeric_columns
    }

    /// Whether the record is like `-0.1,0.0,0.1,0.2`, above rows that do not ascend so, and are not all integers.
    fn is_scale(&self) -> bool {
        let rows = &self.layout.value_rows;
        self.may_give_numeric_names()
            && ascends_like_a_scale(&self.numbers)
            && !rows.iter().any(|row| ascends_like_a_scale(&numbers_in(row)))
            && !rows.iter().all(|row| has_only_integers(row))
    }

    fn has_blank_corner(&self) -> bool {
        self.fields[0].is_empty()
    }

    fn has_exactly_one_non_number(&self) -> bool {
        self.numbers.len() + 1 == self.layout.width()
    }

    fn is_counting(&self) -> bool {
        self.are_integers && counts_up(&self.numbers)
    }

    /// How many of the numeric columns have text in this record.
    fn texts_over_numbers(&self) -> usize {
        let columns = self.layout.numeric_columns();
        columns.filter(|&column| self.cells[column] == Cell::Text).count()
    }

    /// Whether the names above are those of groups of columns, as in `V1,V1,IT`. The sign is a name that repeats.
    fn is_below_groups(&self) -> bool {
        let repeats_a_name = |pair: &[String]| pair[0] == pair[1] && !pair[0].is_empty();
        self.names_above
            .is_some_and(|names| names.windows(2).any(repeats_a_name))
    }

    /// Numbers are taken for names only where the columns have none of their own yet.
    fn may_give_numeric_names(&self) -> bool {
        self.names_above.is_none() || self.is_below_groups()
    }
}

fn numbers_in(fields: &[String]) -> Vec<f64> {
    fields
        .iter()
        .filter_map(|field| Cell::of(field).value())
        .collect()
}

/// Whether each number among the fields is written as an integer.
fn has_only_integers(fields: &[String]) -> bool {
    let mut cells = fields.iter().map(|field| Cell::of(field));
    cells.all(|cell| cell.is_integer() || !cell.is_number())
}

/// Whether numbers count from 0 or 1.
fn counts_up(numbers: &[f64]) -> bool {
    // `Trend` calls a single number constant, so that case is tested apart.
    matches!(numbers, [0.0 | 1.0]) || Trend::of(numbers.iter().copied()) == Trend::Counting
}

/// Whether numbers ascend as times or frequencies do: in even steps, or for longer than is likely by chance.
fn ascends_like_a_scale(numbers: &[f64]) -> bool {
    let steps = Vec::from_iter(numbers.windows(2).map(|pair| pair[1] - pair[0]));
    let is_ascending = steps.iter().all(|&step| step > 0.0);
    let is_even = steps
        .iter()
        .all(|step| (step / steps[0] - 1.0).abs() < STEP_TOLERANCE);
    let fewest = if is_even {
        FEWEST_EVENLY_ASCENDING
    } else {
        FEWEST_ASCENDING
    };
    is_ascending && numbers.len() >= fewest
}
