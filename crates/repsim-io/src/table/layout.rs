//! How many columns a text table has, and what kind each is, as its first rows show.

use std::collections::HashSet;

use super::cell::{Cell, is_nearly_a_number, vector_items};
use super::records::Record;
use crate::infer::columns::CellType;

/// A table's columns, as judged from its first records.
pub struct Layout<'a> {
    /// Records that are taken to hold values: the later half of the first records, which lies below any header. Only
    /// those of the most common width are kept.
    pub value_rows: Vec<&'a [String]>,
    /// What each column holds. At this stage, `Fractions` stands for single numbers of any kind, integers included.
    pub holds: Vec<CellType>,
}

impl<'a> Layout<'a> {
    /// `None` if the text holds no numbers.
    pub fn of(first_records: &'a [Record], delimiter: u8) -> Option<Self> {
        let second_half = first_records[first_records.len() / 2..]
            .iter()
            .map(|record| &record.fields[..]);
        let rows_of_width = |width: usize| second_half.clone().filter(move |fields| fields.len() == width);
        let widths = second_half.clone().map(|fields| fields.len());
        let width = widths.max_by_key(|&width| rows_of_width(width).count())?;

        let value_rows = Vec::from_iter(rows_of_width(width));
        let layout = Self {
            holds: (0..width)
                .map(|column| kind_of_column(&value_rows, column))
                .collect(),
            value_rows,
        };
        layout.is_table(delimiter).then_some(layout)
    }

    pub fn width(&self) -> usize {
        self.holds.len()
    }

    pub fn numeric_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.width()).filter(|&column| self.holds[column] == CellType::Fractions)
    }

    /// Whether the first column has a different label in each row.
    pub fn has_index(&self) -> bool {
        let is_label = |field: &&String| Cell::of(field) == Cell::Text || Cell::of(field).is_integer();
        let labels = self.value_rows.iter().map(|fields| &fields[0]).filter(is_label);
        HashSet::<&String>::from_iter(labels).len() == self.value_rows.len()
    }

    /// Whether the text is a table of numbers at all, rather than prose or a list of names.
    fn is_table(&self, delimiter: u8) -> bool {
        let has_number = |fields: &&[String]| {
            self.numeric_columns()
                .any(|column| Cell::of(&fields[column]).is_number())
        };
        let has_numbers = self.value_rows.iter().any(has_number);
        if delimiter == b' ' {
            // Prose has a number among its words here and there, so at least half of the columns must be numeric.
            return has_numbers && 2 * self.numeric_columns().count() >= self.width();
        }
        let holds_vectors_or_unreadable_numbers =
            |holds: &CellType| matches!(holds, CellType::Vectors { .. } | CellType::Unreadable);
        has_numbers || self.holds.iter().any(holds_vectors_or_unreadable_numbers)
    }
}

/// What most of a column's fields hold.
fn kind_of_column(rows: &[&[String]], column: usize) -> CellType {
    let fields = || rows.iter().map(|fields| fields[column].as_str());
    let count = |test: fn(&str) -> bool| fields().filter(|field| test(field)).count();

    // A vector is also text to `Cell`, and a word for a missing value counts as a number.
    let texts = count(|field| Cell::of(field) == Cell::Text);
    let numbers = count(|field| matches!(Cell::of(field), Cell::Number(..) | Cell::Missing));

    if let Some(items) = fields().find_map(vector_items)
        && 2 * count(|field| vector_items(field).is_some()) > texts
    {
        return CellType::Vectors {
            width: items.len(),
            are_whole: items.iter().all(|item| Cell::of(item).is_integer()),
        };
    }
    if numbers >= texts {
        return CellType::Fractions;
    }
    // Numbers with units, and nested lists such as `[[1, 2], [3, 4]]`, are data that cannot be read.
    let unreadable = count(|field| is_nearly_a_number(field) || field.starts_with("[["));
    if 2 * unreadable > rows.len() {
        CellType::Unreadable
    } else {
        CellType::Text
    }
}
