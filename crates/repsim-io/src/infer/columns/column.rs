//! What a reader tells the rules about one column of a table, and about what the table is read for.

use crate::infer::name_hints::{IdNameConfidence, name_confidence};

/// What a table is read for.
#[derive(Clone, Copy, Default)]
pub struct TablePurpose<'a> {
    pub is_rdm: bool,
    /// Whether the table's axes have been declared, which makes a doubtful column a feature.
    pub is_declared: bool,
    /// The column that the user named as the ids.
    pub ids: Option<&'a str>,
    /// The column that the user named as the groups.
    pub groups: Option<&'a str>,
    /// The column that the user named as the test set.
    pub test: Option<&'a str>,
}

/// How a column's integers change from row to row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Constant,
    /// The integers ascend by 1, from 0 or 1.
    Counting,
    /// The integers ascend strictly, in any other way.
    Rising,
    Varying,
    /// The integers have not been examined.
    Unknown,
}

impl Trend {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let steps = || {
            let neighbours = values.clone().zip(values.clone().skip(1));
            neighbours.map(|(previous, next)| next - previous)
        };
        let starts_as_count = matches!(values.clone().next(), Some(0.0 | 1.0));

        if steps().all(|step| step == 0.0) {
            Self::Constant
        } else if starts_as_count && steps().all(|step| step == 1.0) {
            Self::Counting
        } else if steps().all(|step| step > 0.0) {
            Self::Rising
        } else {
            Self::Varying
        }
    }
}

/// The type of a column's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    /// Every cell is missing.
    Nothing,
    /// Numbers, of which at least one is not whole.
    Fractions,
    Integers(Trend),
    /// A vector in each cell, such as an embedding.
    Vectors {
        width: usize,
        /// Whether the vectors seem to hold whole numbers, as token ids do.
        are_whole: bool,
    },
    Text,
    /// Numbers in a form that cannot be read, such as `12%`.
    Unreadable,
}

/// One column of a table, without its numbers.
pub struct Column {
    /// `None` in a table without a header.
    pub name: Option<String>,
    pub holds: CellType,
    /// The cells as they are written, if the column [may label](Self::may_label) the rows. Otherwise it is empty.
    pub labels: Vec<String>,
}

impl Column {
    pub(super) fn name_confidence(&self) -> IdNameConfidence {
        self.name
            .as_deref()
            .map_or(IdNameConfidence::None, name_confidence)
    }

    /// Whether the column's name suggests ids or labels.
    pub(super) fn is_named_as_label(&self) -> bool {
        self.name_confidence() > IdNameConfidence::None
    }

    /// The column's header, unless it is empty.
    pub(super) fn header(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    /// The name that an option calls it by. pandas' index has an empty header, and is called `index`.
    pub(super) fn name_in_options(&self) -> Option<&str> {
        match self.name.as_deref() {
            Some("") => Some("index"),
            name => name,
        }
    }

    pub(super) fn is_asked_as_ids(&self, purpose: TablePurpose) -> bool {
        purpose.ids.is_some() && self.name_in_options() == purpose.ids
    }

    /// Whether the user named the column as the ids, the groups or the test set.
    pub fn is_named_by_user(&self, purpose: TablePurpose) -> bool {
        self.name.is_some() && [purpose.ids, purpose.groups, purpose.test].contains(&self.name_in_options())
    }

    /// Whether the column at `index` may be ids or labels, so that a reader must keep its cells as text.
    pub fn may_label(&self, index: usize, purpose: TablePurpose) -> bool {
        index == 0
            || self.holds == CellType::Text
            || self.is_named_by_user(purpose)
            || self.is_named_as_label()
    }

    pub(super) fn is_numeric(&self) -> bool {
        matches!(self.holds, CellType::Fractions | CellType::Integers(_))
    }

    /// The column's name without its number: `u` for `u1` and `u2`.
    pub(super) fn name_prefix(&self) -> &str {
        let name = self.name.as_deref().unwrap_or_default();
        name.trim_end_matches(|c: char| c.is_ascii_digit())
    }
}
