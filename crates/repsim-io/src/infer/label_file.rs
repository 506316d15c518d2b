//! A file of labels, such as the samples' groups.

use std::path::PathBuf;

use repsim_core::Source;

use crate::limits;
use crate::node::{Fault, Leaf, Node};
use crate::notices::listed;

pub struct LabelFile {
    pub path: PathBuf,
    /// The column or array that was named with it.
    pub part: Option<String>,
    /// In lower case.
    pub ending: String,
    /// Whether `node` holds its lines.
    pub is_text: bool,
    pub node: Node<'static>,
}

/// One list of a file.
pub struct LabelColumn {
    /// An array's name. That of a table's column, if it has one, is its first value.
    pub name: Option<String>,
    pub values: Vec<String>,
}

impl LabelColumn {
    pub fn title(&self) -> Option<&str> {
        self.name.as_ref().or(self.values.first()).map(String::as_str)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.title() == Some(name.trim_start_matches('/'))
    }
}

fn of_array(leaf: Leaf) -> Result<Option<LabelColumn>, Fault> {
    let is_list = |shape: &[usize]| shape.iter().filter(|&&len| len != 1).count() == 1;
    let values = match &leaf.node {
        Node::Labels(labels) => labels.clone(),
        Node::Numbers(numbers) if is_list(numbers.array.shape()) => {
            let array = &numbers.array;
            limits::check(
                "labels",
                (array.samples() * array.features()) as u64,
                limits::LABEL_BYTES / 8,
            )?;
            match array.wide_integers()? {
                Some(labels) => labels,
                // Adding 0 turns −0 into 0.
                None => array
                    .read_all()?
                    .iter()
                    .map(|label| (label + 0.0).to_string())
                    .collect(),
            }
        }
        _ => return Ok(None),
    };
    Ok(Some(LabelColumn {
        name: Some(leaf.name),
        values,
    }))
}

fn of_table(lines: &[String], delimiter: u8) -> Result<Vec<LabelColumn>, Fault> {
    let text = lines.join("\n");
    let mut reader = csv::ReaderBuilder::new();
    reader
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .trim(csv::Trim::All);
    let mut rows = reader
        .from_reader(text.as_bytes())
        .into_records()
        .collect::<Result<Vec<_>, _>>()?;
    rows.retain(|row| row.iter().any(|field| !field.is_empty()));
    let width = rows.iter().map(|row| row.len()).max().unwrap_or(0);
    let mut columns = Vec::from_iter((0..width).map(|_| LabelColumn {
        name: None,
        values: Vec::new(),
    }));
    for (number, row) in rows.iter().enumerate() {
        // A header may lack the name of the index.
        let lacking = if number == 0 { width - row.len() } else { 0 };
        for (place, column) in columns.iter_mut().enumerate() {
            column.values.push(
                place
                    .checked_sub(lacking)
                    .and_then(|field| row.get(field))
                    .unwrap_or_default()
                    .into(),
            );
        }
    }
    columns.retain(|column| column.values.iter().any(|value| !value.is_empty()));
    Ok(columns)
}

impl LabelFile {
    /// Its arrays of one axis, a table's columns, the items of a JSON list, or else its lines.
    pub fn columns(&self) -> Result<Vec<LabelColumn>, Fault> {
        let (Node::Labels(lines), true) = (&self.node, self.is_text) else {
            let lists = self
                .node
                .clone()
                .leaves("")
                .into_iter()
                .filter_map(|leaf| of_array(leaf).transpose());
            return lists.collect();
        };
        if self.ending == "json" {
            let items: Vec<serde_json::Value> = serde_json::from_str(&lines.concat())?;
            let values = items
                .iter()
                .map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into));
            return Ok(vec![LabelColumn {
                name: Some(String::new()),
                values: values.collect(),
            }]);
        }
        // NumPy's header is a comment, and Excel may name its delimiter.
        let lines = &lines[lines
            .iter()
            .take_while(|line| line.starts_with("# ") || line.starts_with("sep="))
            .count()..];
        let is_throughout = |delimiter: &u8| {
            lines
                .iter()
                .skip(1)
                .all(|line| line.as_bytes().contains(delimiter))
        };
        let delimiters: &[u8] = if ["csv", "tsv"].contains(&&*self.ending) || self.part.is_some() {
            b"\t;,"
        } else {
            b"\t"
        };
        match delimiters
            .iter()
            .copied()
            .find(is_throughout)
            .or((self.ending == "csv").then_some(b','))
        {
            Some(delimiter) => of_table(lines, delimiter),
            None => Ok(vec![LabelColumn {
                name: None,
                values: lines.to_vec(),
            }]),
        }
    }
}

/// Some columns as a message names them.
pub fn titles(columns: &[LabelColumn]) -> String {
    listed(
        columns
            .iter()
            .filter_map(LabelColumn::title)
            .map(|name| format!("'{name}'")),
    )
}
