//! Parquet tables. Their columns follow the rules of text tables, and are unpacked a page at a time.

mod chunk;
mod columns;
mod file;
mod footer;
mod labels;
mod pandas;
mod tensor;
mod thrift;

use std::path::Path;

use super::long_ids;
use crate::budget::ReadBudget;
use crate::labels::LabelKind;
use crate::node::{Fault, Node};
use crate::notices::{Notices, display_path};
use crate::table::{self, CellType, TablePurpose};
use file::ParquetFile;

/// Reads a table as one array of its features, or as a dict of arrays if it has columns of vectors.
pub fn open(
    path: &Path,
    purpose: TablePurpose,
    budget: ReadBudget,
    notices: &mut Notices,
) -> Result<Node<'static>, Fault> {
    let file = ParquetFile::open(path, budget)?;
    let mut columns = columns::describe_all(&file)?;
    // This fills in the columns' labels, and gives the index of the first column whose labels were too long to read.
    let too_long_column = labels::read_into(&file, &mut columns, purpose)?;

    let node = table::assemble(
        &display_path(path),
        &columns,
        file.rows()?,
        purpose,
        notices,
        |chosen| {
            // `assemble` calls this closure for each array. `chosen` has the indices of the array's columns: either one
            // column of vectors, or columns of scalars only. So the first column's width holds for all.
            let width = match columns[chosen[0]].holds {
                CellType::Vectors { width, .. } => width,
                _ => 1,
            };
            Ok(tensor::of_columns(&file, path, chosen.to_vec(), width)?.into())
        },
    )?;

    // If the table has no ids, they may be in `too_long_column`, and going on would silently match rows by position. A
    // table without numbers is a skipped node, which gives no layer and so needs no ids.
    let lacks_ids = node.skip_reason().is_none() && !has_ids(&node);
    if lacks_ids
        && let Some(column) = too_long_column
        && let Some(name) = columns[column].name.as_deref()
        && purpose.ids.is_none_or(|requested| requested == name)
    {
        return Err(long_ids::too_long_error(name));
    }
    Ok(node)
}

/// Whether any array has usable ids: ones that the user chose, or that neither repeat nor just count the rows.
fn has_ids(node: &Node) -> bool {
    match node {
        Node::Numbers(numbers) => numbers
            .ids
            .as_ref()
            .is_some_and(|ids| ids.is_named_by_user || ids.kind == LabelKind::Naming),
        Node::Dict(layers) => layers.iter().any(|(_, layer)| has_ids(layer)),
        _ => false,
    }
}
