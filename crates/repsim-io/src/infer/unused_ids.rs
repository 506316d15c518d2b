//! Lists in a layer's folder that may be its ids, under a name that is not known for those.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::{Error, Result};

use super::beside::files_in;
use super::found::Found;
use super::item::folder_of;
use super::label_file::LabelColumn;
use super::reading::Reading;
use super::words::{IdNameConfidence, name_confidence, words};
use crate::labels::{Ids, LabelKind, normalised};
use crate::notices::shown;

/// The files that are opened in each folder.
const MOST_FILES: usize = 32;
/// A wider table holds features.
const MOST_COLUMNS: usize = 16;
/// A larger file, for each row of the layer, is no list of ids.
const MOST_BYTES_PER_ROW: u64 = 1024;

/// Whose rows a list may name.
#[derive(PartialEq)]
enum Holder {
    /// It is in use as a layer's ids.
    Used,
    Folder(PathBuf),
    /// It lies in this folder, and its name has the stem of a file there in it.
    File(PathBuf, String),
}

/// Some names in some order, and where they were found.
struct Order {
    holder: Holder,
    source: String,
    stems: Vec<String>,
}

/// A folder whose layers have no ids.
struct Folder<'f, 'a> {
    path: &'f Path,
    first: &'f Found<'a>,
    /// Those of their files.
    stems: BTreeSet<String>,
}

/// Whether a list's name begins or ends with the stem of another file, as `y_ids.txt` does.
fn is_named_after(list: &str, stem: &str) -> bool {
    let name = list.rsplit_once('.').map_or(list, |(name, _)| name);
    let is_gap = |c: char| !c.is_alphanumeric();
    name.strip_prefix(stem)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(is_gap))
        || name.strip_suffix(stem).is_some_and(|rest| rest.ends_with(is_gap))
}

impl Folder<'_, '_> {
    fn holder_of(&self, list: &str) -> Holder {
        match self
            .stems
            .iter()
            .filter(|stem| is_named_after(list, stem))
            .max_by_key(|stem| stem.len())
        {
            Some(stem) => Holder::File(self.path.into(), stem.clone()),
            None => Holder::Folder(self.path.into()),
        }
    }

    /// The names of the files that may list its layers' ids. One that is named after another file belongs to that. Without
    /// inputs elsewhere, only those that are named after one of its layers can tell anything.
    fn lists(&self, inputs: &HashSet<&PathBuf>, has_other_inputs: bool) -> Vec<String> {
        let (lists, others): (Vec<_>, Vec<_>) = files_in(self.path)
            .into_iter()
            .partition(|name| may_be_a_list(name));
        let is_of_another = |list: &str| {
            others
                .iter()
                .filter_map(|name| name.rsplit_once('.'))
                .any(|(stem, _)| is_named_after(list, stem))
        };
        let most_bytes = MOST_BYTES_PER_ROW * self.first.samples() as u64;
        let may_tell = |list: &String| {
            let file = self.path.join(list);
            !inputs.contains(&file)
                && (matches!(self.holder_of(list), Holder::File(..))
                    || has_other_inputs && !is_of_another(list))
                && file
                    .metadata()
                    .is_ok_and(|about| about.is_file() && about.len() <= most_bytes)
        };
        lists.into_iter().filter(may_tell).take(MOST_FILES).collect()
    }
}

impl Order {
    /// `photos/Owl.JPG` and `owl` name the same.
    fn new(holder: Holder, source: String, ids: &[String]) -> Self {
        let stem = |id: &String| {
            let name = id.rsplit(['/', '\\']).next().unwrap_or(id);
            let has_ending =
                |(_, ending): &(&str, &str)| ending.len() <= 4 && ending.starts_with(char::is_alphabetic);
            normalised(
                &name
                    .rsplit_once('.')
                    .filter(has_ending)
                    .map_or(name, |(stem, _)| stem)
                    .to_lowercase(),
            )
        };
        Self {
            holder,
            source,
            stems: ids.iter().map(stem).collect(),
        }
    }

    fn contradicts(&self, other: &Self) -> bool {
        let are_of_two_inputs = match (&self.holder, &other.holder) {
            (Holder::Folder(folder), Holder::File(other, _))
            | (Holder::File(other, _), Holder::Folder(folder)) => folder != other,
            (holder, other) => holder != other,
        };
        let theirs = HashSet::<&String>::from_iter(&other.stems);
        let shared = || self.stems.iter().filter(|stem| theirs.contains(stem)).count();
        are_of_two_inputs && self.stems != other.stems && 2 * shared() > self.stems.len()
    }
}

fn may_be_a_list(name: &str) -> bool {
    match name.rsplit_once('.') {
        Some((_, "txt" | "csv" | "tsv" | "json")) => true,
        Some((stem, "npy")) => words(stem)
            .iter()
            .any(|word| name_confidence(word) >= IdNameConfidence::Likely),
        _ => false,
    }
}

/// Whether its last value is a number with decimals.
fn holds_measurements(column: &LabelColumn) -> bool {
    column
        .values
        .last()
        .is_some_and(|value| value.contains('.') && value.parse::<f64>().is_ok())
}

/// Whether a table's first rows are too wide for a list. A table of features may be far too large to parse for nothing.
fn starts_wide(file: &Path) -> bool {
    let is_wide = |delimiter: u8| {
        let reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .flexible(true)
            .from_path(file);
        let first_rows = Vec::from_iter(
            reader
                .into_iter()
                .flat_map(csv::Reader::into_byte_records)
                .take(3)
                .flatten(),
        );
        first_rows.len() == 3 && first_rows.iter().all(|row| row.len() > MOST_COLUMNS)
    };
    match file.extension().and_then(|ending| ending.to_str()) {
        Some("csv") => is_wide(b',') || is_wide(b'\t'),
        Some("tsv") => is_wide(b'\t'),
        _ => false,
    }
}

/// The lists of `rows` distinct names in a file, with or without a header. The ids of a table of features are that table's.
fn lists_in(file: &Path, rows: usize, reading: &Reading) -> Vec<Arc<Ids>> {
    if starts_wide(file) {
        return Vec::new();
    }
    let columns = (reading.open)(file)
        .ok()
        .and_then(|opened| opened.columns().ok())
        .unwrap_or_default();
    if columns.len() > MOST_COLUMNS || columns.iter().filter(|column| holds_measurements(column)).count() > 1
    {
        return Vec::new();
    }
    let list = |column: &LabelColumn| {
        let header = column
            .values
            .len()
            .checked_sub(rows)
            .filter(|&header| header < 2)?;
        Some(Ids::new(&column.values[header..], String::new(), false))
            .filter(|ids| ids.kind == LabelKind::Naming)
    };
    columns
        .iter()
        .filter(|column| !holds_measurements(column))
        .filter_map(list)
        .collect()
}

/// The folders that have layers without ids.
fn folders<'f, 'a>(all: &'f [Found<'a>]) -> Vec<Folder<'f, 'a>> {
    let mut folders = BTreeMap::new();
    for found in all.iter().filter(|found| found.naming_ids().is_none()) {
        let Some(file) = found.origin.files.first() else {
            continue;
        };
        let path = folder_of(file);
        let folder = folders.entry(path).or_insert(Folder {
            path,
            first: found,
            stems: BTreeSet::new(),
        });
        folder.stems.insert(
            file.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
        );
    }
    folders.into_values().collect()
}

/// Stops if a layer without ids lies beside a list that has another input's ids, or those of its list, in another order.
pub fn check(all: &[Found], reading: &mut Reading) -> Result<()> {
    let folders = if reading.options.uses_ids() {
        folders(all)
    } else {
        Vec::new()
    };
    let in_use = all.iter().find_map(|found| {
        Some(Order::new(
            Holder::Used,
            found.label().into(),
            &found.naming_ids()?.values,
        ))
    });
    let mut orders = Vec::from_iter(in_use);
    let has_other_inputs = folders.len() + orders.len() > 1;
    let inputs = HashSet::<&PathBuf>::from_iter(all.iter().flat_map(|found| found.origin.files.first()));
    for folder in &folders {
        for name in folder.lists(&inputs, has_other_inputs) {
            let file = folder.path.join(&name);
            for ids in lists_in(&file, folder.first.samples(), reading) {
                let list = Order::new(folder.holder_of(&name), shown(&file), &ids.values);
                if let Some(other) = orders.iter().take(8).find(|other| list.contradicts(other)) {
                    return Err(Error::input(unused(&list, other, &name)).about(folder.first.label()));
                }
                orders.push(list);
            }
        }
    }
    Ok(())
}

fn unused(list: &Order, other: &Order, name: &str) -> String {
    let naming = match name.strip_suffix(".txt").filter(|_| other.holder == Holder::Used) {
        Some(stem) => format!("give ⟦ids {stem}⟧"),
        None => "save each list as ids.txt, in a folder with its layers alone".into(),
    };
    format!(
        "it has no ids, and {} beside it lists those of {} in another order; if they are its ids, {naming}, and if not, give ⟦ids none⟧",
        list.source, other.source
    )
}
