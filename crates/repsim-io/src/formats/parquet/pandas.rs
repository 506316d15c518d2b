//! The index of a DataFrame, as pandas describes it in a Parquet file's metadata.

use serde::Deserialize;
use serde_json::Value as Json;

use super::file::ParquetFile;

/// The part of pandas' metadata that is needed. The rest describes every column.
#[derive(Deserialize)]
struct PandasMetadata {
    index_columns: Vec<Json>,
}

/// One level of an index.
pub enum IndexLevel {
    /// Its labels are in the column of this name.
    Column { name: String },
    /// A `RangeIndex`, which has no column.
    Range { name: String, start: i128, step: i128 },
}

/// The levels of the index that pandas saved. There are none if another program wrote the file.
pub fn index_levels(file: &ParquetFile) -> Vec<IndexLevel> {
    match pandas_metadata(file) {
        Some(metadata) => metadata.index_columns.iter().filter_map(parse_level).collect(),
        None => Vec::new(),
    }
}

fn pandas_metadata(file: &ParquetFile) -> Option<PandasMetadata> {
    let entries = file.metadata.key_value_metadata()?;
    let entry = entries.iter().find(|entry| entry.key == "pandas")?;
    serde_json::from_str(entry.value.as_ref()?).ok()
}

/// `None` for the default index 0, 1, 2 and so on, which says nothing about the rows.
fn parse_level(level: &Json) -> Option<IndexLevel> {
    if let Some(name) = level.as_str() {
        return Some(IndexLevel::Column { name: name.into() });
    }
    let start = level["start"].as_i64()?;
    let step = level["step"].as_i64()?;
    if start == 0 && step == 1 {
        return None;
    }
    Some(IndexLevel::Range {
        name: level["name"].as_str().unwrap_or("index").into(),
        start: start.into(),
        step: step.into(),
    })
}
