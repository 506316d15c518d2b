//! Finds the columns in a file of labels, such as the samples' groups. A column is any sequence of labels: a table's
//! column, an array of one axis, the items of a JSON file, or the lines of a text file.

use std::path::PathBuf;

use repsim_core::Source;

use crate::array::Array;
use crate::limits;
use crate::node::{Fault, Leaf, Node};
use crate::notices::listed;

/// A file of labels, or of a mask, that has been opened.
pub struct LabelFile {
    pub path: PathBuf,
    /// The name of the column that the user picked: `NAME` in `FILE:NAME`.
    pub picked_column: Option<String>,
    /// The file's extension, in lower case.
    pub extension: String,
    /// Whether `node` holds the file's lines.
    pub is_text: bool,
    pub node: Node<'static>,
}

/// One column of labels.
pub struct LabelColumn {
    /// The name that the file gives the column apart from its values, such as its key in an `.npz` file. It may be
    /// empty. `None` marks a column of a text file, whose first value may be a header.
    pub name: Option<String>,
    pub values: Vec<String>,
}

impl LabelColumn {
    fn of_text(values: Vec<String>) -> Self {
        Self { name: None, values }
    }

    /// What the user would call the column: its `name`, or else its first value.
    pub fn title(&self) -> Option<&str> {
        self.name.as_ref().or(self.values.first()).map(String::as_str)
    }

    pub fn has_title(&self, name: &str) -> bool {
        self.title() == Some(name.trim_start_matches('/'))
    }
}

impl LabelFile {
    /// The file's columns. A JSON file has just one, and so has a text file without a delimiter.
    pub fn columns(&self) -> Result<Vec<LabelColumn>, Fault> {
        match &self.node {
            Node::Labels(lines) if self.is_text => self.columns_of_text(lines),
            node => {
                let mut columns = Vec::new();
                for leaf in node.clone().leaves("") {
                    columns.extend(column_of_leaf(leaf)?);
                }
                Ok(columns)
            }
        }
    }

    fn columns_of_text(&self, lines: &[String]) -> Result<Vec<LabelColumn>, Fault> {
        if self.extension == "json" {
            return Ok(vec![column_of_json(&lines.concat())?]);
        }

        // `numpy.savetxt` writes its header after `# `, and a file for Excel may start with a line such as `sep=;`.
        let preamble_lines = lines
            .iter()
            .take_while(|line| line.starts_with("# ") || line.starts_with("sep="))
            .count();
        let lines = &lines[preamble_lines..];
        match self.delimiter(lines) {
            Some(delimiter) => columns_of_table(lines, delimiter),
            None => Ok(vec![LabelColumn::of_text(lines.to_vec())]),
        }
    }

    /// The table's delimiter, or `None` if each line is one label. The first line is not looked at, since a header may
    /// have fewer cells. Labels may contain commas, so `;` and `,` count only in a `.csv` or `.tsv` file, or if the user
    /// picked a column by `FILE:NAME`.
    fn delimiter(&self, lines: &[String]) -> Option<u8> {
        let is_table = self.extension == "csv" || self.extension == "tsv" || self.picked_column.is_some();
        let delimiters: &[u8] = if is_table { b"\t;," } else { b"\t" };
        for delimiter in delimiters {
            if lines
                .iter()
                .skip(1)
                .all(|line| line.as_bytes().contains(delimiter))
            {
                return Some(*delimiter);
            }
        }
        // Some line is short. That of a table with tabs has lost the tab before an empty last cell, since lines are
        // trimmed.
        if self.extension == "csv" {
            Some(b',')
        } else if lines.iter().any(|line| line.contains('\t')) {
            Some(b'\t')
        } else {
            None
        }
    }
}

/// A leaf of the file's tree as a column, or `None` if the leaf is neither texts nor a vector of numbers.
fn column_of_leaf(leaf: Leaf) -> Result<Option<LabelColumn>, Fault> {
    let is_vector = |shape: &[usize]| shape.iter().filter(|&&len| len != 1).count() == 1;
    let values = match &leaf.node {
        Node::Labels(labels) => labels.clone(),
        Node::Numbers(numbers) if is_vector(numbers.array.shape()) => numbers_as_labels(&numbers.array)?,
        _ => return Ok(None),
    };
    Ok(Some(LabelColumn {
        name: Some(leaf.name),
        values,
    }))
}

fn numbers_as_labels(array: &Array) -> Result<Vec<String>, Fault> {
    let count = array.samples() * array.features();
    let most_labels = limits::LABEL_BYTES / size_of::<f64>() as u64;
    limits::check("labels", count as u64, most_labels)?;
    // Read as f64, two 64-bit ids above 2⁵³ could round to one label.
    if let Some(labels) = array.large_integers_as_text()? {
        return Ok(labels);
    }
    // Adding 0 turns −0 into 0.
    let numbers = array.read_all()?;
    Ok(numbers.iter().map(|number| (number + 0.0).to_string()).collect())
}

fn column_of_json(text: &str) -> Result<LabelColumn, Fault> {
    let items: Vec<serde_json::Value> = serde_json::from_str(text)?;
    let as_label = |item: &serde_json::Value| match item.as_str() {
        Some(label) => label.to_owned(),
        None => item.to_string(),
    };
    Ok(LabelColumn {
        // JSON has no header. With `None` as the name, the first label could be taken for a header and dropped.
        name: Some(String::new()),
        values: items.iter().map(as_label).collect(),
    })
}

/// Splits lines into columns of text. Blank rows and columns are left out.
fn columns_of_table(lines: &[String], delimiter: u8) -> Result<Vec<LabelColumn>, Fault> {
    let text = lines.join("\n");
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let mut rows = reader.into_records().collect::<Result<Vec<_>, _>>()?;
    rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));

    let width = rows.iter().map(|row| row.len()).max().unwrap_or(0);
    let header_indent = header_indent(&rows, width)?;

    let mut columns = vec![Vec::<String>::new(); width];
    for (row_index, row) in rows.iter().enumerate() {
        let indent = if row_index == 0 { header_indent } else { 0 };
        for (column_index, column) in columns.iter_mut().enumerate() {
            let cell = column_index.checked_sub(indent).and_then(|index| row.get(index));
            column.push(cell.unwrap_or_default().into());
        }
    }

    columns.retain(|column| column.iter().any(|cell| !cell.is_empty()));
    Ok(columns.into_iter().map(LabelColumn::of_text).collect())
}

/// How many columns the first row starts to the right. R writes no header above its first column, the row names, so
/// its header is short and is aligned to the right. `width` is the length of the longest row.
fn header_indent(rows: &[csv::StringRecord], width: usize) -> Result<usize, Fault> {
    let Some((header, body)) = rows.split_first() else {
        return Ok(0);
    };
    let has_cell_past_header =
        |row: &csv::StringRecord| row.iter().skip(header.len()).any(|cell| !cell.is_empty());
    if !body.iter().any(has_cell_past_header) {
        return Ok(0);
    }
    // Either R's rows have lost an empty last cell, or a row has a stray cell.
    if body.iter().any(|row| row.len() < width) {
        let cause = "only some of its rows have more cells than its first, so it is unclear which column each name heads; \
                     give the first row a name for every column";
        return Err(cause.into());
    }
    Ok(width - header.len())
}

/// The titles of some columns, for a message.
pub fn quoted_titles(columns: &[LabelColumn]) -> String {
    let titles = columns.iter().filter_map(LabelColumn::title);
    listed(titles.map(|title| format!("'{title}'")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The columns of a text file, each as its cells between bars.
    fn columns(extension: &str, lines: &[&str]) -> Vec<String> {
        let file = LabelFile {
            path: PathBuf::new(),
            picked_column: None,
            extension: extension.into(),
            is_text: true,
            node: Node::Labels(lines.iter().map(|&line| line.into()).collect()),
        };
        let columns = file.columns().unwrap();
        columns.iter().map(|column| column.values.join("|")).collect()
    }

    #[test]
    fn only_a_header_without_its_first_cell_moves_right() {
        assert_eq!(columns("csv", &["group", "a,x", "b,y"]), ["|a|b", "group|x|y"]);

        let expected = ["id|a|b", "group|x|y"];
        assert_eq!(columns("csv", &["id,group", "a,x,", "b,y"]), expected);
        assert_eq!(columns("csv", &["id,group", "a,x,", "b,y,"]), expected);
    }

    #[test]
    fn a_short_header_over_ragged_rows_is_refused() {
        // A stray cell, and R's table with an empty last cell, have the same lengths.
        for lines in [["id,group", "a,x,note", "b,y"], ["group,note", "a,x,note", "b,y"]] {
            let error = columns_of_table(&lines.map(String::from), b',').err().unwrap();
            assert!(error.to_string().contains("unclear which column each name heads"));
        }
    }

    #[test]
    fn an_empty_last_cell_does_not_join_the_columns() {
        for extension in ["tsv", "txt"] {
            let lines = ["id\tgroup", "a\tx", "b"];
            assert_eq!(columns(extension, &lines), ["id|a|b", "group|x|"]);
        }
    }
}
