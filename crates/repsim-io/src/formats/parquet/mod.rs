//! Parquet tables. Their columns follow the rules of text tables, and are unpacked a page at a time.

mod chunk;
mod file;
mod footer;
mod tensor;
mod thrift;

use std::ops::ControlFlow;
use std::path::Path;

use parquet::basic::{ConvertedType, LogicalType, Type};
use serde::Deserialize;
use serde_json::Value as Json;

use super::long_ids;
use crate::budget::{ReadBudget, label_bytes};
use crate::labels::LabelKind;
use crate::limits;
use crate::node::{Fault, Node};
use crate::notices::{Notices, shown};
use crate::table::{self, Column, Holds, Purpose, Trend};
use file::{ParquetFile, Value};

/// With more columns of integers than this, they are features, and are not looked through for ids.
const MOST_INSPECTED: usize = 16;

fn describe(file: &ParquetFile, column: usize) -> Result<Column, Fault> {
    let about = file.about(column);
    let holds = match (about.physical_type(), about.logical_type_ref()) {
        _ if file.is_missing(column) => Holds::Nothing,
        _ if about.max_rep_level() > 1 || about.converted_type() == ConvertedType::DECIMAL => {
            Holds::Unreadable
        }
        (_, Some(LogicalType::Float16)) | (Type::FLOAT | Type::DOUBLE, _) => Holds::Fractions,
        (_, Some(LogicalType::Timestamp { .. } | LogicalType::Date | LogicalType::Time { .. })) => {
            Holds::Text
        }
        (Type::BOOLEAN | Type::INT32 | Type::INT64, _) => Holds::Integers(Trend::Unknown),
        _ => Holds::Text,
    };
    let parts = about.path().parts();
    if about.max_rep_level() == 0 || !matches!(holds, Holds::Fractions | Holds::Integers(_)) {
        let name = if about.max_rep_level() == 0 {
            parts.join(".")
        } else {
            parts[0].clone()
        };
        return Ok(Column {
            name: Some(name),
            holds,
            labels: Vec::new(),
        });
    }
    file.check_budget(column)?;
    let mut width = 0;
    file.each(column, 1, |_: Value, starts| {
        let is_done = starts && width > 0;
        width += usize::from(!is_done);
        Ok(if is_done {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })?;
    let width = width.max(1);
    // A list's path ends in two words of Parquet's own.
    let name = parts[..parts.len().saturating_sub(2).max(1)].join(".");
    Ok(Column {
        name: Some(name),
        holds: Holds::Vectors {
            width,
            are_whole: holds != Holds::Fractions,
        },
        labels: Vec::new(),
    })
}

/// Reads columns as texts, and counts what they take.
struct LabelReader<'a> {
    file: &'a ParquetFile,
    memory_bytes: u64,
    /// The first column that had more text than ids may have.
    too_long: Option<usize>,
}

impl LabelReader<'_> {
    /// A column's values. There are none if they are too long, and not all once the budget is spent.
    fn read(&mut self, column: usize) -> Result<Vec<String>, Fault> {
        let file = self.file;
        file.check_budget(column)?;
        let room = file.budget.for_opening().saturating_sub(self.memory_bytes);
        let mut labels = Vec::new();
        let mut count = 0;
        let mut text_bytes = 0;
        let is_too_long = |count: u64, text_bytes: u64| text_bytes + 8 * count > limits::LABEL_BYTES;
        file.each(column, 1024, |value: Value, _| {
            let label = match value {
                Value::Text(text) => String::from_utf8_lossy(text).into_owned(),
                Value::Whole(number) => number.to_string(),
                other => other.number().to_string(),
            };
            count += 1;
            text_bytes += label.len() as u64;
            if label_bytes(count, text_bytes) <= room {
                labels.push(label);
            }
            Ok(if is_too_long(count, text_bytes) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        if is_too_long(count, text_bytes) {
            self.too_long.get_or_insert(column);
            return Ok(Vec::new());
        }
        self.memory_bytes += label_bytes(count, text_bytes);
        Ok(labels)
    }

    /// The labels of a range that pandas saved as its index.
    fn range(&mut self, start: i128, step: i128) -> Result<Vec<String>, Fault> {
        let rows = self.file.rows()?;
        self.memory_bytes += label_bytes(rows as u64, 0);
        self.check_budget()?;
        Ok((0..rows as i128)
            .map(|row| (start + step * row).to_string())
            .collect())
    }

    /// Fails if some labels were left out for lack of memory.
    fn check_budget(&self) -> Result<(), String> {
        self.file
            .budget
            .check_opening("its ids and labels", self.memory_bytes)
    }
}

/// What pandas notes of a table, less the description of every column.
#[derive(Deserialize)]
struct PandasNote {
    index_columns: Vec<Json>,
}

/// The names of the index that pandas saved. One that is a range has no column, but a start and a step. The usual range
/// from 0 says nothing, and is left out.
fn pandas_index(file: &ParquetFile) -> Vec<(String, Option<(i128, i128)>)> {
    let mut pairs = file.metadata.key_value_metadata().into_iter().flatten();
    let note = pairs
        .find(|pair| pair.key == "pandas")
        .and_then(|pair| serde_json::from_str::<PandasNote>(pair.value.as_ref()?).ok());
    let level = |level: &Json| match (
        level.as_str(),
        level["start"].as_i64().zip(level["step"].as_i64()),
    ) {
        (Some(name), _) => Some((name.into(), None)),
        (_, None | Some((0, 1))) => None,
        (_, Some((start, step))) => Some((
            level["name"].as_str().unwrap_or("index").into(),
            Some((start.into(), step.into())),
        )),
    };
    note.iter()
        .flat_map(|note| &note.index_columns)
        .filter_map(level)
        .collect()
}

/// Reads the columns that may be labels, and adds pandas' index. It gives the first column that was too long for that.
fn add_labels(
    file: &ParquetFile,
    columns: &mut Vec<Column>,
    purpose: Purpose,
) -> Result<Option<usize>, Fault> {
    let mut reader = LabelReader {
        file,
        memory_bytes: file.footer.memory_bytes(),
        too_long: None,
    };
    let are_few = columns
        .iter()
        .filter(|column| matches!(column.holds, Holds::Integers(_)))
        .count()
        <= MOST_INSPECTED;
    for (index, column) in columns
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| file.about(*index).max_rep_level() == 0)
    {
        let is_whole = matches!(column.holds, Holds::Integers(_));
        if column.may_label(index, purpose) && column.holds != Holds::Fractions || is_whole && are_few {
            column.labels = reader.read(index)?;
        }
        if is_whole && !column.labels.is_empty() {
            column.holds = Holds::Integers(Trend::of(
                column
                    .labels
                    .iter()
                    .map(|label| label.parse().unwrap_or(f64::NAN)),
            ));
        }
    }
    for (name, range) in pandas_index(file) {
        match (
            columns
                .iter()
                .position(|column| column.name.as_ref() == Some(&name)),
            range,
        ) {
            (_, Some((start, step))) if file.rows()? as u64 <= limits::LABEL_BYTES / 8 => {
                let labels = reader.range(start, step)?;
                columns.push(Column {
                    name: Some(name),
                    holds: Holds::Text,
                    labels,
                });
            }
            (Some(at), None) => (columns[at].holds, columns[at].labels) = (Holds::Text, reader.read(at)?),
            _ => {}
        }
    }
    reader.check_budget()?;
    Ok(reader.too_long)
}

fn has_ids(node: &Node) -> bool {
    match node {
        Node::Numbers(numbers) => numbers
            .ids
            .as_ref()
            .is_some_and(|ids| ids.is_asked || ids.kind == LabelKind::Naming),
        Node::Dict(layers) => layers.iter().any(|(_, layer)| has_ids(layer)),
        _ => false,
    }
}

pub fn open(
    path: &Path,
    purpose: Purpose,
    budget: ReadBudget,
    notices: &mut Notices,
) -> Result<Node<'static>, Fault> {
    let file = ParquetFile::open(path, budget)?;
    let count = file.metadata.schema_descr().num_columns();
    let mut columns = (0..count)
        .map(|column| describe(&file, column))
        .collect::<Result<Vec<_>, _>>()?;
    let too_long = add_labels(&file, &mut columns, purpose)?;
    let node = table::assemble(
        &shown(path),
        (&columns, file.rows()?),
        purpose,
        notices,
        |chosen| {
            let width = if let Holds::Vectors { width, .. } = columns[chosen[0]].holds {
                width
            } else {
                1
            };
            Ok(tensor::of_columns(&file, path, chosen.to_vec(), width)?.into())
        },
    )?;
    let lacks_ids = node.unfit().is_none() && !has_ids(&node);
    match too_long.and_then(|column| columns[column].name.as_deref()) {
        Some(name) if lacks_ids && purpose.ids.is_none_or(|asked| asked == name) => {
            Err(long_ids::refusal(name))
        }
        _ => Ok(node),
    }
}
