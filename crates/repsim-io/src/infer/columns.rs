//! What becomes of each column of a table. [`role`] decides, and docs/tables.md lists the same rules in the same order.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::words::{IdNameConfidence, is_an_index, may_be_no_feature, name_confidence};
use crate::array::{Array, samples_of};
use crate::labels::{Ids, LabelKind};
use crate::node::{Fault, Node, Numbers};
use crate::notices::{Notices, listed};

/// What a table is read for.
#[derive(Clone, Copy, Default)]
pub struct Purpose<'a> {
    pub is_rdm: bool,
    /// Whether its axes have been declared, which makes a doubtful column a feature.
    pub is_declared: bool,
    /// The columns that the user has named.
    pub ids: Option<&'a str>,
    pub groups: Option<&'a str>,
    pub test: Option<&'a str>,
}

/// How a column's integers go on from row to row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Constant,
    /// From 0 or 1.
    Counting,
    Rising,
    Varying,
    Unknown,
}

impl Trend {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let steps = || values.clone().zip(values.clone().skip(1)).map(|(a, b)| b - a);
        match values.clone().next() {
            _ if steps().all(|step| step == 0.0) => Self::Constant,
            Some(0.0 | 1.0) if steps().all(|step| step == 1.0) => Self::Counting,
            _ if steps().all(|step| step > 0.0) => Self::Rising,
            _ => Self::Varying,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    Fractions,
    Integers(Trend),
    Vectors {
        width: usize,
        are_whole: bool,
    },
    Text,
    /// Numbers in a form that cannot be read, such as `12%`.
    Unreadable,
}

pub struct Column {
    /// `None` in a table without a header.
    pub name: Option<String>,
    pub holds: Holds,
    /// Its values as they are written, if it [may label](Self::may_label) the rows.
    pub labels: Vec<String>,
}

impl Column {
    fn name_confidence(&self) -> IdNameConfidence {
        self.name
            .as_deref()
            .map_or(IdNameConfidence::None, name_confidence)
    }

    /// The name that the user would give it. pandas' index has none of its own.
    fn callable_name(&self) -> Option<&str> {
        self.name
            .as_deref()
            .map(|name| if name.is_empty() { "index" } else { name })
    }

    fn is_asked_as_ids(&self, purpose: Purpose) -> bool {
        purpose.ids.is_some() && self.callable_name() == purpose.ids
    }

    pub fn is_asked(&self, purpose: Purpose) -> bool {
        self.name.is_some() && [purpose.ids, purpose.groups, purpose.test].contains(&self.callable_name())
    }

    pub fn may_label(&self, index: usize, purpose: Purpose) -> bool {
        index == 0
            || self.holds == Holds::Text
            || self.is_asked(purpose)
            || self.name_confidence() > IdNameConfidence::None
    }

    fn is_numeric(&self) -> bool {
        matches!(self.holds, Holds::Fractions | Holds::Integers(_))
    }

    /// Its name without its number, which `u1` and `u2` share.
    fn family(&self) -> &str {
        self.name
            .as_deref()
            .unwrap_or_default()
            .trim_end_matches(|c: char| c.is_ascii_digit())
    }
}

/// What the rules know of the whole table.
struct Table<'a> {
    columns: &'a [Column],
    purpose: Purpose<'a>,
    rows: usize,
    /// Whether it is an RDM with a column for each row.
    is_square: bool,
    first_numeric: usize,
    last_numeric: usize,
    integers: usize,
    fractions: usize,
    /// The families of the columns of fractions.
    families: HashSet<&'a str>,
    /// The length of its longest vectors, or 0.
    vectors: usize,
}

/// A column that may be a feature or not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Unreadable,
    Name,
    Headless,
    LikeIds,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ColumnRole {
    /// It is left out, and may give the ids.
    Labels,
    /// It is left out, with a note that says why.
    Aside(&'static str),
    /// It is a layer of its own.
    Layer,
    Doubted(Doubt),
    Feature,
}

fn vector_width(column: &Column) -> usize {
    if let Holds::Vectors { width, .. } = column.holds {
        width
    } else {
        0
    }
}

/// The first rule that applies decides.
fn role(table: &Table, place: usize) -> ColumnRole {
    let column = &table.columns[place];
    let name = column.name.as_deref();
    let is_named_as_label = column.name_confidence() > IdNameConfidence::None;
    let is_first = place == table.first_numeric;
    let is_outermost = is_first || place == table.last_numeric;
    let has_values = table.fractions + table.vectors > 0;
    let varies = matches!(column.holds, Holds::Integers(trend) if trend != Trend::Constant);
    let counts = column.holds == Holds::Integers(Trend::Counting);
    let rises = (counts || column.holds == Holds::Integers(Trend::Rising)) && table.rows > 11;
    // Among counts, `image` or `group` may well be a feature.
    let stands_apart = has_values || is_outermost || column.name_confidence() == IdNameConfidence::Sure;
    let is_the_only_integers = table.integers == 1 && table.fractions > 1 && is_outermost;
    let stands_out = table.integers <= table.fractions && !table.families.contains(column.family());
    let rules = [
        (column.is_asked(table.purpose), ColumnRole::Labels),
        (
            table.is_square && column.holds != Holds::Text,
            ColumnRole::Feature,
        ),
        (
            column.holds == Holds::Nothing,
            ColumnRole::Aside("as missing in every row"),
        ),
        (
            matches!(column.holds, Holds::Vectors { are_whole, .. } if !are_whole || !is_named_as_label),
            ColumnRole::Layer,
        ),
        (
            column.holds == Holds::Unreadable && !is_named_as_label && table.vectors == 0,
            ColumnRole::Doubted(Doubt::Unreadable),
        ),
        (!column.is_numeric(), ColumnRole::Labels),
        (name == Some("") && (is_first || varies), ColumnRole::Labels),
        (
            is_named_as_label && column.holds != Holds::Fractions && stands_apart,
            ColumnRole::Labels,
        ),
        (name.is_some_and(is_an_index), ColumnRole::Labels),
        (
            counts && is_first && table.rows > 2 && has_values,
            ColumnRole::Labels,
        ),
        (
            table.fractions < table.vectors,
            ColumnRole::Aside("as no part of the vectors beside it"),
        ),
        (
            name.is_some_and(may_be_no_feature),
            ColumnRole::Doubted(Doubt::Name),
        ),
        (
            name.is_none() && varies && (counts && is_first && table.rows > 7 || is_the_only_integers),
            ColumnRole::Doubted(Doubt::Headless),
        ),
        (
            rises || varies && (stands_out && !table.purpose.is_rdm || is_named_as_label),
            ColumnRole::Doubted(Doubt::LikeIds),
        ),
    ];
    rules
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or(ColumnRole::Feature, |(_, role)| role)
}

impl<'a> Table<'a> {
    fn new(columns: &'a [Column], rows: usize, purpose: Purpose<'a>) -> Self {
        let numeric = || (0..columns.len()).filter(|&place| columns[place].is_numeric());
        let fractions = || columns.iter().filter(|column| column.holds == Holds::Fractions);
        let values = columns
            .iter()
            .filter(|column| column.holds != Holds::Text && !column.is_asked(purpose));
        Self {
            columns,
            purpose,
            rows,
            is_square: purpose.is_rdm && values.count() == rows,
            first_numeric: numeric().next().unwrap_or(0),
            last_numeric: numeric().next_back().unwrap_or(0),
            integers: numeric().count() - fractions().count(),
            fractions: fractions().count(),
            families: fractions().map(Column::family).collect(),
            vectors: columns.iter().map(vector_width).max().unwrap_or(0),
        }
    }

    fn name(&self, place: usize) -> Option<String> {
        self.columns[place].name.clone().filter(|name| !name.is_empty())
    }

    /// Some columns as a message names them.
    fn titles(&self, places: &[usize]) -> String {
        listed(places.iter().map(|&place| {
            self.name(place)
                .map_or((place + 1).to_string(), |name| format!("'{name}'"))
        }))
    }

    /// Stops at a doubt, unless the table's axes are declared. It says whether the columns are features then.
    fn settle(
        &self,
        doubt: Doubt,
        places: &[usize],
        label: &str,
        notices: &mut Notices,
    ) -> Result<bool, Fault> {
        let file = label.rsplit('/').next().unwrap_or(label);
        let declared = if self.purpose.is_rdm {
            "⟦axes⟧".into()
        } else {
            format!("⟦axes {file}=sample,feature⟧")
        };
        let cause = match doubt {
            Doubt::Unreadable => format!(
                "holds values that are not plain numbers; save them so if they are features, or give {declared} to leave them out"
            ),
            Doubt::Name => format!(
                "may be no feature, by its name; rename it `label` to leave it out, or give {declared} to keep it"
            ),
            Doubt::Headless => format!(
                "holds integers that could be ids, labels or a feature; add a header and name it `id` or `label`, or give \
                 {declared} if it is a feature"
            ),
            Doubt::LikeIds => format!(
                "looks like ids or labels; name it with ⟦ids⟧ or ⟦groups⟧, or rename it `label`, or give {declared} if it is a feature"
            ),
        };
        let titles = self.titles(places);
        if doubt == Doubt::Unreadable && self.purpose.is_declared {
            notices.lose(
                label,
                format!("left out column {titles}, whose values are not plain numbers"),
            );
        } else if !self.purpose.is_declared {
            return Err(format!("column {titles} {cause}").into());
        }
        Ok(doubt != Doubt::Unreadable)
    }

    fn labels(&self, place: usize) -> Arc<Ids> {
        let column = &self.columns[place];
        Ids::new(
            &column.labels,
            format!("column {}", self.titles(&[place])),
            column.is_asked_as_ids(self.purpose),
        )
    }

    /// The best ids among its columns of labels. A text without a telling name serves as well as one with a likely name.
    fn ids(&self, labels: &[usize]) -> Option<Arc<Ids>> {
        let may_be_ids = |&&place: &&usize| {
            let column = &self.columns[place];
            !column.labels.is_empty()
                && (column.is_asked_as_ids(self.purpose) || !column.is_asked(self.purpose))
        };
        let with_merit = |&place: &usize| {
            let ids = self.labels(place);
            let confidence = Some(self.columns[place].name_confidence())
                .filter(|&confidence| confidence > IdNameConfidence::None)
                .unwrap_or(IdNameConfidence::Likely);
            ((ids.is_asked, ids.kind, confidence), ids)
        };
        labels
            .iter()
            .rev()
            .filter(may_be_ids)
            .map(with_merit)
            .max_by_key(|(merit, _)| *merit)
            .map(|(_, ids)| ids)
    }

    /// The columns that the groups or the split were named from.
    fn asked_labels(&self) -> Vec<(String, Arc<Ids>)> {
        let asked = (0..self.columns.len()).filter(|&place| self.columns[place].is_asked(self.purpose));
        asked
            .filter_map(|place| Some((self.columns[place].callable_name()?.into(), self.labels(place))))
            .collect()
    }
}

/// Applies the rules. `tensor` gives some columns of numbers side by side, or one column of vectors.
pub fn assemble<'a>(
    label: &str,
    (columns, rows): (&[Column], usize),
    purpose: Purpose,
    notices: &mut Notices,
    tensor: impl Fn(&[usize]) -> Result<Array<'a>, Fault>,
) -> Result<Node<'a>, Fault> {
    let table = Table::new(columns, rows, purpose);
    let mut roles = BTreeMap::<ColumnRole, Vec<usize>>::new();
    (0..columns.len()).for_each(|place| roles.entry(role(&table, place)).or_default().push(place));
    let with_role = |role: ColumnRole| roles.get(&role).cloned().unwrap_or_default();
    let unreadable = ColumnRole::Doubted(Doubt::Unreadable);
    if roles
        .keys()
        .all(|&role| role < ColumnRole::Layer || role == unreadable)
    {
        let cause = "it holds no table of plain numbers";
        return Ok(match roles.get(&unreadable) {
            Some(places) => Node::unread(format!("{cause}; see column {}", table.titles(places))),
            None => Node::other(cause),
        });
    }
    let mut features = with_role(ColumnRole::Feature);
    for (role, places) in &roles {
        match role {
            ColumnRole::Labels => notices.skip(
                label,
                format!("left out column {}, as an index or labels", table.titles(places)),
            ),
            ColumnRole::Aside(why) => {
                notices.skip(label, format!("left out column {}, {why}", table.titles(places)))
            }
            ColumnRole::Doubted(doubt) if table.settle(*doubt, places, label, notices)? => {
                features.extend(places)
            }
            _ => {}
        }
    }
    features.sort_unstable();

    let labels = with_role(ColumnRole::Labels);
    let layers = with_role(ColumnRole::Layer);
    let mut ids = table.ids(&labels);
    if table.is_square {
        let names = features
            .iter()
            .map(|&place| table.name(place).unwrap_or_default());
        let across = Ids::new(names, "its labels".into(), false);
        if let Some(order) = ids.as_ref().and_then(|down| down.places_in(&across)) {
            features = order.iter().map(|&place| features[place]).collect();
        }
        ids = ids.filter(|down| down.kind >= across.kind).or(Some(across));
    }
    let has_text = labels
        .iter()
        .any(|&place| columns[place].holds == Holds::Text || table.name(place).is_some());
    let is_long = purpose.is_rdm && layers.is_empty() && rows > features.len() && samples_of(rows).is_some();
    if is_long && (has_text || labels.len() > 1) {
        return Err(
            "it labels each distance, and repsim cannot match such labels to samples; pivot it to n × n, or \
                    save the distances alone, for the pairs i < j row by row"
                .into(),
        );
    }
    let asked = table.asked_labels();
    let numbers = |chosen: &[usize]| -> Result<Node<'a>, Fault> {
        let mut numbers = Numbers::from(tensor(chosen)?);
        if purpose.is_rdm && rows != chosen.len() && !is_long {
            // Each row is a condensed RDM, so its label names that.
            numbers.titles.extend(
                ids.iter()
                    .filter(|ids| ids.kind == LabelKind::Naming)
                    .flat_map(|ids| ids.values.clone()),
            );
        } else {
            numbers.ids = ids.clone().filter(|_| !is_long);
            numbers.labels.clone_from(&asked);
            numbers.titles.extend(
                chosen
                    .iter()
                    .filter_map(|&place| table.name(place))
                    .filter(|_| chosen.len() > 1),
            );
        }
        Ok(Node::Numbers(numbers))
    };
    if layers.is_empty() {
        return numbers(&features);
    }
    let layers = layers.into_iter().map(|place| {
        (
            table.name(place).unwrap_or(format!("column{}", place + 1)),
            vec![place],
        )
    });
    let layers = layers.chain((!features.is_empty()).then(|| ("columns".into(), features)));
    layers
        .map(|(name, chosen)| Ok((name, numbers(&chosen)?)))
        .collect::<Result<_, _>>()
        .map(Node::Dict)
}
