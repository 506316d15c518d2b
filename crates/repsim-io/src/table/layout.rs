//! Where a text table's values begin, and what kind each column is, as its first rows show.

use std::collections::HashSet;

use super::cell::{Cell, is_nearly_a_number, vector};
use super::records::Record;
use crate::infer::columns::{Holds, Trend};
use crate::infer::words::{IdNameConfidence, name_confidence};

pub struct Layout<'a> {
    /// The later of the first rows, which are surely values.
    rows: Vec<&'a [String]>,
    /// For each field. Numbers of any kind count as fractions.
    pub holds: Vec<Holds>,
}

/// What stands above the values.
#[derive(Default)]
pub struct Header {
    /// How many records it takes.
    pub records: usize,
    pub names: Option<Vec<String>>,
    /// The line of a header `0,1,2,…`, as pandas writes it, which could also be a row of integers.
    pub counting: Option<u64>,
    /// The line of a header of other numbers, such as times, with nothing beside it that shows it to be one.
    pub numeric: Option<u64>,
}

#[derive(PartialEq)]
enum Role {
    Title,
    Header,
    Counting,
    Scale,
    Data,
}

fn counts_up(values: &[f64]) -> bool {
    matches!(values, [0.0 | 1.0]) || Trend::of(values.iter().copied()) == Trend::Counting
}

fn values(fields: &[String]) -> Vec<f64> {
    fields
        .iter()
        .filter_map(|field| Cell::of(field).value())
        .collect()
}

/// Whether numbers rise as times or frequencies do: in even steps, or for longer than chance would have it.
fn is_scale(values: &[f64]) -> bool {
    let steps = || values.windows(2).map(|pair| pair[1] - pair[0]);
    let is_even = || steps().all(|step| (step / (values[1] - values[0]) - 1.0).abs() < 1e-3);
    steps().all(|step| step > 0.0) && (values.len() > 11 || values.len() > 3 && is_even())
}

impl<'a> Layout<'a> {
    /// `None` if the text holds no numbers.
    pub fn of(sample: &'a [Record], delimiter: u8) -> Option<Self> {
        let later = sample[sample.len() / 2..].iter().map(|(_, fields)| &fields[..]);
        let alike = |width: usize| later.clone().filter(move |fields| fields.len() == width);
        let width = later
            .clone()
            .map(<[_]>::len)
            .max_by_key(|&width| alike(width).count())?;
        let rows = Vec::from_iter(alike(width));
        let holds = |column: usize| {
            let count =
                |test: &dyn Fn(&str) -> bool| rows.iter().filter(|fields| test(&fields[column])).count();
            let texts = count(&|field| Cell::of(field) == Cell::Text);
            let numbers = count(&|field| !matches!(Cell::of(field), Cell::Text | Cell::Empty));
            match rows.iter().find_map(|fields| vector(&fields[column])) {
                Some(items) if 2 * count(&|field| vector(field).is_some()) > texts => {
                    let are_whole = items.iter().all(|item| Cell::of(item).is_integer());
                    Holds::Vectors {
                        width: items.len(),
                        are_whole,
                    }
                }
                _ if numbers >= texts => Holds::Fractions,
                _ if 2 * count(&|field| is_nearly_a_number(field) || field.starts_with("[["))
                    > rows.len() =>
                {
                    Holds::Unreadable
                }
                _ => Holds::Text,
            }
        };
        let layout = Self {
            holds: (0..width).map(holds).collect(),
            rows,
        };
        let has_numbers = layout
            .rows
            .iter()
            .any(|fields| layout.numeric().any(|at| Cell::of(&fields[at]).is_number()));
        let has_others = layout
            .holds
            .iter()
            .any(|holds| matches!(holds, Holds::Vectors { .. } | Holds::Unreadable));
        // Prose has a number among its words here and there.
        let is_table = if delimiter == b' ' {
            has_numbers && 2 * layout.numeric().count() >= width
        } else {
            has_numbers || has_others
        };
        is_table.then_some(layout)
    }

    fn numeric(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.holds.len()).filter(|&at| self.holds[at] == Holds::Fractions)
    }

    /// Whether the first column has a label of its own in each row.
    fn has_index(&self) -> bool {
        let is_label = |field: &&String| Cell::of(field) == Cell::Text || Cell::of(field).is_integer();
        HashSet::<&String>::from_iter(self.rows.iter().map(|fields| &fields[0]).filter(is_label)).len()
            == self.rows.len()
    }

    fn role(&self, fields: &[String], above: Option<&[String]>) -> Role {
        let width = self.holds.len();
        let filled = fields.iter().filter(|field| !field.is_empty()).count();
        let cells = Vec::from_iter(fields.iter().map(|field| Cell::of(field)));
        let numbers = values(fields);
        let are_integers = cells.iter().filter(|cell| cell.is_integer()).count() == numbers.len();
        let counting = are_integers && counts_up(&numbers);
        if fields.len() != width {
            return match () {
                // R leaves out the name of the column of row names.
                () if fields.len() + 1 == width && (numbers.is_empty() || counting) => Role::Header,
                () if fields.iter().any(|field| vector(field).is_some()) => Role::Data,
                () if 2 * numbers.len() <= filled || filled == 1 && width > 2 => Role::Title,
                () => Role::Data,
            };
        }
        let is_text = |&at: &usize| cells[at] == Cell::Text;
        let numeric = self.numeric().count();
        let texts = self.numeric().filter(is_text).count();
        let names_others = (0..width).any(|at| match self.holds[at] {
            Holds::Vectors { .. } => cells[at] != Cell::Empty && vector(&fields[at]).is_none(),
            Holds::Unreadable => numeric == 0 && !is_nearly_a_number(&fields[at]),
            _ => false,
        });
        let cornered = fields[0].is_empty() && are_integers;
        // A header of several rows repeats the names in its upper ones.
        let is_below_groups = above.is_some_and(|names| {
            names
                .windows(2)
                .any(|pair| pair[0] == pair[1] && !pair[0].is_empty())
        });
        let has_corner = numbers.len() + 1 == width
            && width > 2
            && self.has_index()
            && (fields[0].is_empty()
                || texts > 0
                || name_confidence(&fields[0]) > IdNameConfidence::None
                    && above.is_none()
                    && numbers.is_sorted());
        let is_unlike_values =
            |test: &dyn Fn(&[String]) -> bool| test(fields) && !self.rows.iter().any(|row| test(row));
        let is_whole = |row: &[String]| {
            row.iter()
                .all(|field| Cell::of(field).is_integer() || !Cell::of(field).is_number())
        };
        match () {
            () if fields[0].is_empty() && numbers.len() > 2 && counts_up(&numbers) => Role::Header,
            () if filled == 1 && numbers.is_empty() && width > 2 && cells[0] == Cell::Text => Role::Title,
            () if 2 * texts > numeric || texts > 0 && numbers.is_empty() || names_others => Role::Header,
            () if cornered && numbers.len() + 1 == width || counting && (texts > 0 || cornered) => {
                Role::Header
            }
            () if has_corner && !cells[0].is_number() && (above.is_none() || is_below_groups) => Role::Header,
            () if is_below_groups
                && numbers.iter().any(|&own| own != numbers[0])
                && is_unlike_values(&is_whole) =>
            {
                Role::Header
            }
            () if counting && numbers.len() >= numeric && numeric > 0 => Role::Counting,
            () if (above.is_none() || is_below_groups)
                && is_unlike_values(&|row| is_scale(&values(row)))
                && !self.rows.iter().all(|row| is_whole(row)) =>
            {
                Role::Scale
            }
            () => Role::Data,
        }
    }

    /// A lower row of the header renames the columns unless each has a name of its own already, as above a row of units.
    pub fn header(&self, sample: &[Record]) -> Header {
        let mut header = Header::default();
        let width = self.holds.len();
        for (line, fields) in sample {
            let names = match self.role(fields, header.names.as_deref()) {
                // pandas puts the index's name on a row of its own, below a header of several.
                Role::Title => header.names.is_some() && fields.len() == width,
                Role::Counting if header.names.is_none() => header.counting.replace(*line).is_none(),
                Role::Scale => header.numeric.replace(*line).is_none(),
                Role::Header if header.counting.is_none() => true,
                _ => break,
            };
            if names {
                let all = header.names.get_or_insert_with(|| vec![String::new(); width]);
                let is_unique =
                    HashSet::<&String>::from_iter(all.iter().skip(1).filter(|name| !name.is_empty())).len()
                        + 1
                        == width;
                let is_settled =
                    is_unique && !all[0].is_empty() && fields.iter().skip(1).any(|own| !own.is_empty());
                let given = all.iter_mut().rev().zip(fields.iter().rev());
                given
                    .filter(|(_, own)| !own.is_empty() && !is_settled)
                    .for_each(|(name, own)| name.clone_from(own));
            }
            header.records += 1;
        }
        header
    }
}
