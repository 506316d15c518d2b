//! Makes a table's arrays and ids from the roles of its columns, and tells of the columns that are left out or in
//! doubt. A column is in doubt if it may or may not be a feature, and is "asked" if the user named it in an option.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::column::{CellType, Column, TablePurpose};
use super::rules::{ColumnRole, Doubt, Table};
use crate::array::{Array, samples_of_pairs};
use crate::infer::name_hints::IdNameConfidence;
use crate::labels::{Ids, LabelKind};
use crate::node::{Fault, Node, Numbers};
use crate::notices::{Notices, listed};

/// The indices of the columns that have each role.
type ColumnsByRole = BTreeMap<ColumnRole, Vec<usize>>;

const UNREADABLE: ColumnRole = ColumnRole::Doubted(Doubt::Unreadable);

/// Turns a table into one array of its features. If it has columns of vectors, it gives a dict with an array for each
/// of those too.
///
/// `display_name` names the table in messages. `read_columns` gives some columns of numbers side by side, or one column
/// of vectors.
pub fn assemble<'a>(
    display_name: &str,
    columns: &[Column],
    rows: usize,
    purpose: TablePurpose,
    notices: &mut Notices,
    read_columns: impl Fn(&[usize]) -> Result<Array<'a>, Fault>,
) -> Result<Node<'a>, Fault> {
    let table = Table::new(columns, rows, purpose);
    let mut columns_by_role = ColumnsByRole::new();
    for index in 0..columns.len() {
        columns_by_role.entry(table.role(index)).or_default().push(index);
    }
    if let Some(skipped) = placeholder_if_no_numbers(&table, &columns_by_role) {
        return Ok(skipped);
    }

    let mut features = settle_features(&table, &columns_by_role, display_name, notices)?;
    let label_columns = columns_by_role.remove(&ColumnRole::Labels).unwrap_or_default();
    let vector_columns = columns_by_role.remove(&ColumnRole::Layer).unwrap_or_default();
    let mut ids = best_ids(&table, &label_columns);
    if table.is_square_rdm {
        ids = Some(align_square_rdm(&table, ids, &mut features));
    }

    // A tall table of n(n − 1)/2 rows has a row for each pair of n samples, and a condensed RDM in each column.
    let are_rows_pairs = purpose.is_rdm
        && vector_columns.is_empty()
        && rows > features.len()
        && samples_of_pairs(rows).is_some();
    if are_rows_pairs {
        check_pairs_are_unlabelled(&table, &label_columns)?;
    }
    let row_labels = RowLabels {
        ids,
        asked_columns: asked_columns(&table),
        are_rows_pairs,
    };
    let array_of = |indices: &[usize]| -> Result<Node<'a>, Fault> {
        let array = read_columns(indices)?;
        Ok(Node::Numbers(row_labels.attach(array, &table, indices)))
    };

    if vector_columns.is_empty() {
        return array_of(&features);
    }
    let mut layers = Vec::new();
    for index in vector_columns {
        let name = match columns[index].header() {
            Some(header) => header.to_owned(),
            None => format!("column{}", index + 1),
        };
        layers.push((name, array_of(&[index])?));
    }
    if !features.is_empty() {
        layers.push(("columns".into(), array_of(&features)?));
    }
    Ok(Node::Dict(layers))
}

/// Names some columns for a message: by their headers, or else by their numbers, counted from 1.
fn column_titles(table: &Table, indices: &[usize]) -> String {
    listed(indices.iter().map(|&index| match table.columns[index].header() {
        Some(header) => format!("'{header}'"),
        None => (index + 1).to_string(),
    }))
}

/// If no column can be a feature or a layer, the node that replaces the table and says why it is skipped.
fn placeholder_if_no_numbers<'a>(table: &Table, columns_by_role: &ColumnsByRole) -> Option<Node<'a>> {
    let has_no_numbers = columns_by_role
        .keys()
        .all(|role| matches!(*role, ColumnRole::Labels | ColumnRole::LeftOut(_) | UNREADABLE));
    if !has_no_numbers {
        return None;
    }
    let cause = "it holds no table of plain numbers";
    Some(match columns_by_role.get(&UNREADABLE) {
        Some(indices) => Node::unreadable(format!("{cause}; see column {}", column_titles(table, indices))),
        None => Node::not_data(cause),
    })
}

/// The indices of the features, in order. It notes the columns that are left out, and fails at a column in doubt. If
/// the table's axes are declared, the columns in doubt are features instead, unless they cannot be read.
fn settle_features(
    table: &Table,
    columns_by_role: &ColumnsByRole,
    display_name: &str,
    notices: &mut Notices,
) -> Result<Vec<usize>, Fault> {
    let mut features = Vec::new();
    for (&role, indices) in columns_by_role {
        let titles = || column_titles(table, indices);
        match role {
            ColumnRole::Labels => {
                notices.skip(
                    display_name,
                    format!("left out column {}, as an index or labels", titles()),
                );
            }
            ColumnRole::LeftOut(reason) => {
                notices.skip(display_name, format!("left out column {}, {reason}", titles()))
            }
            ColumnRole::Doubted(doubt) if !table.purpose.is_declared => {
                return Err(format!(
                    "column {} {}",
                    titles(),
                    doubt_text(doubt, display_name, table.purpose)
                )
                .into());
            }
            // The arm above has taken the tables without declared axes.
            UNREADABLE => {
                notices.warn_skipped(
                    display_name,
                    format!("left out column {}, whose values are not plain numbers", titles()),
                );
            }
            ColumnRole::Doubted(_) | ColumnRole::Feature => features.extend(indices),
            ColumnRole::Layer => {}
        }
    }
    features.sort_unstable();
    Ok(features)
}

/// What follows the column's name in the error for a doubt about the table `display_name`.
fn doubt_text(doubt: Doubt, display_name: &str, purpose: TablePurpose) -> String {
    let file = display_name.rsplit('/').next().unwrap_or(display_name);
    let declaration = if purpose.is_rdm {
        "⟦axes⟧".into()
    } else {
        format!("⟦axes {file}=sample,feature⟧")
    };
    match doubt {
        Doubt::Unreadable => format!(
            "holds values that are not plain numbers; save them so if they are features, or give \
             {declaration} to leave them out"
        ),
        Doubt::AmbiguousName => format!(
            "may be no feature, by its name; rename it `label` to leave it out, or give {declaration} to \
             keep it"
        ),
        Doubt::NoHeader => format!(
            "holds integers that could be ids, labels or a feature; add a header and name it `id` or \
             `label`, or give {declaration} if it is a feature"
        ),
        Doubt::LikeIds => format!(
            "looks like ids or labels; name it with ⟦ids⟧ or ⟦groups⟧, or rename it `label`, or give \
             {declaration} if it is a feature"
        ),
    }
}

fn labels_of_column(table: &Table, index: usize) -> Arc<Ids> {
    let column = &table.columns[index];
    let source = format!("column {}", column_titles(table, &[index]));
    Ids::new(&column.labels, source, column.is_asked_as_ids(table.purpose))
}

/// How well a column serves as the ids. The fields are compared in order, and greater is better.
#[derive(PartialEq, PartialOrd)]
struct IdsRank {
    is_named_by_user: bool,
    kind: LabelKind,
    confidence: IdNameConfidence,
}

/// The best ids among the columns of labels. On a tie, the first column wins.
fn best_ids(table: &Table, label_columns: &[usize]) -> Option<Arc<Ids>> {
    let mut best = None;
    // `None` is less than any rank.
    let mut best_rank = None;
    for &index in label_columns {
        let column = &table.columns[index];
        let is_only_groups_or_test =
            column.is_named_by_user(table.purpose) && !column.is_asked_as_ids(table.purpose);
        if column.labels.is_empty() || is_only_groups_or_test {
            continue;
        }

        let ids = labels_of_column(table, index);
        // A column whose name says nothing ranks like `image`, and so above a descriptor such as `class`.
        let confidence = match column.name_confidence() {
            IdNameConfidence::None => IdNameConfidence::Likely,
            confidence => confidence,
        };
        let rank = Some(IdsRank {
            is_named_by_user: ids.is_named_by_user,
            kind: ids.kind,
            confidence,
        });
        if rank > best_rank {
            best_rank = rank;
            best = Some(ids);
        }
    }
    best
}

/// Puts a square RDM's columns in the order of its rows, if the header has the rows' ids. Returns the RDM's ids, which
/// are the row ids unless the header has a better `LabelKind`.
fn align_square_rdm(table: &Table, row_ids: Option<Arc<Ids>>, features: &mut Vec<usize>) -> Arc<Ids> {
    let headers = features
        .iter()
        .map(|&index| table.columns[index].header().unwrap_or_default());
    let header_ids = Ids::unasked(headers, "its labels".into());
    let Some(row_ids) = row_ids else {
        return header_ids;
    };

    if let Some(order) = row_ids.indices_in(&header_ids) {
        *features = order.iter().map(|&position| features[position]).collect();
    }
    if row_ids.kind >= header_ids.kind {
        row_ids
    } else {
        header_ids
    }
}

/// Fails if a table with a row for each pair has any labels but a single numeric index without a header.
fn check_pairs_are_unlabelled(table: &Table, label_columns: &[usize]) -> Result<(), Fault> {
    let has_text_or_header = label_columns.iter().any(|&index| {
        let column = &table.columns[index];
        column.holds == CellType::Text || column.header().is_some()
    });
    if !has_text_or_header && label_columns.len() <= 1 {
        return Ok(());
    }
    let cause = "it labels each distance, and repsim cannot match such labels to samples; pivot it to n × n, \
                 or save the distances alone, for the pairs i < j row by row";
    Err(cause.into())
}

/// The name and the labels of each column that the user named as the ids, the groups or the test set.
fn asked_columns(table: &Table) -> Vec<(String, Arc<Ids>)> {
    let mut asked = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        if column.is_named_by_user(table.purpose)
            && let Some(name) = column.name_in_options()
        {
            asked.push((name.to_owned(), labels_of_column(table, index)));
        }
    }
    asked
}

/// The labels of a table's rows, which each of its arrays carries.
struct RowLabels {
    ids: Option<Arc<Ids>>,
    asked_columns: Vec<(String, Arc<Ids>)>,
    /// Whether each column is a condensed RDM, so that the rows are pairs, and have no ids.
    are_rows_pairs: bool,
}

impl RowLabels {
    /// Gives the labels and the headers to the array that was read from the columns at `indices`.
    fn attach<'a>(&self, array: Array<'a>, table: &Table, indices: &[usize]) -> Numbers<'a> {
        let mut numbers = Numbers::from(array);
        let is_square = table.rows == indices.len();
        let are_rows_rdms = table.purpose.is_rdm && !is_square && !self.are_rows_pairs;
        if are_rows_rdms {
            // Each row is a condensed RDM, so its label names that RDM.
            if let Some(ids) = &self.ids
                && ids.kind == LabelKind::Naming
            {
                numbers.titles.clone_from(&ids.values);
            }
            return numbers;
        }

        if !self.are_rows_pairs {
            numbers.ids.clone_from(&self.ids);
        }
        numbers.labels.clone_from(&self.asked_columns);
        if indices.len() > 1 {
            let headers = indices.iter().filter_map(|&index| table.columns[index].header());
            numbers.titles.extend(headers.map(String::from));
        }
        numbers
    }
}
