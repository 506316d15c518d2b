//! Looks in the folders of layers without ids for lists that may be their ids, but that were not read since their
//! files lack a known name such as `ids.txt`.
//!
//! If such a list has another input's stimuli in another order, matching rows by position would be wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::{Error, Result};

use super::id_matching::MOST_COMPARED_LISTS;
use super::label_file::LabelColumn;
use super::layer_part::LayerPart;
use super::name_hints::{IdNameConfidence, name_confidence, words};
use super::origin::{folder_of, stem_of};
use super::reading::ReadContext;
use super::sidecar_files::files_in;
use crate::labels::{Ids, LabelKind, normalised};
use crate::notices::display_path;

/// How many files are opened in each folder.
const MOST_FILES: usize = 32;
/// A table with more columns than this holds features, and no list of ids.
const MOST_COLUMNS: usize = 16;
/// A table is passed over unparsed if this many first rows all have more than [`MOST_COLUMNS`] cells.
const PEEKED_ROWS: usize = 3;
/// A file with more bytes than this for each row of the layer is no list of ids.
const MOST_BYTES_PER_ROW: u64 = 1024;
/// The longest extension that an id may have, as in `owl.jpeg`.
const MOST_EXTENSION_BYTES: usize = 4;

/// Whose rows a list may name.
#[derive(PartialEq)]
enum ListScope {
    /// The list is in use as a layer's ids.
    InUse,
    /// Any layer in a folder.
    Folder(PathBuf),
    /// The layers of one file, which the list is named after, as `y_ids.txt` is after `y.npy`.
    File { folder: PathBuf, stem: String },
}

impl ListScope {
    /// Whether two lists are for different inputs, so that their orders must agree. A list for a whole folder and a
    /// list for one of its files may be for the same input.
    fn is_apart_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(whole_folder), Self::File { folder, .. })
            | (Self::File { folder, .. }, Self::Folder(whole_folder)) => folder != whole_folder,
            _ => self != other,
        }
    }
}

/// The stimuli in the order of one list.
struct StimulusOrder {
    scope: ListScope,
    /// Names the list in messages.
    source: String,
    stimuli: Vec<String>,
}

impl StimulusOrder {
    fn new(scope: ListScope, source: String, ids: &Ids) -> Self {
        Self {
            scope,
            source,
            stimuli: ids.values.iter().map(|id| stimulus_name(id)).collect(),
        }
    }

    /// Whether another input's list has most of these stimuli, but not row for row.
    fn contradicts(&self, other: &Self) -> bool {
        if !self.scope.is_apart_from(&other.scope) || self.stimuli == other.stimuli {
            return false;
        }
        let other_stimuli: HashSet<&String> = other.stimuli.iter().collect();
        let shared = self
            .stimuli
            .iter()
            .filter(|name| other_stimuli.contains(name))
            .count();
        2 * shared > self.stimuli.len()
    }
}

/// An id without its folders, extension and case: `photos/Owl.JPG` and `owl` name the same stimulus.
fn stimulus_name(id: &str) -> String {
    let mut name = id.rsplit(['/', '\\']).next().unwrap_or(id);
    if let Some((stem, extension)) = name.rsplit_once('.')
        && extension.len() <= MOST_EXTENSION_BYTES
        && extension.starts_with(char::is_alphabetic)
    {
        name = stem;
    }
    normalised(&name.to_lowercase())
}

/// The stems of the files that a list may be named after. Its name begins or ends with each, so `y_ids.txt` gives
/// `y_ids`, `y` and `ids`.
fn stems_in_name(list_name: &str) -> Vec<&str> {
    let list_stem = list_name
        .rsplit_once('.')
        .map_or(list_name, |(list_stem, _)| list_stem);
    let mut stems = vec![list_stem];
    for (start, separator) in list_stem.match_indices(|c: char| !c.is_alphanumeric()) {
        stems.push(&list_stem[..start]);
        stems.push(&list_stem[start + separator.len()..]);
    }
    stems
}

/// Any file of text may be a list. A `.npy` file may be one if its name suggests ids.
fn may_be_list(file_name: &str) -> bool {
    match file_name.rsplit_once('.') {
        Some((_, "txt" | "csv" | "tsv" | "json")) => true,
        Some((stem, "npy")) => words(stem)
            .iter()
            .any(|word| name_confidence(word) >= IdNameConfidence::Likely),
        _ => false,
    }
}

/// A folder that has layers without ids.
struct Folder<'p, 'a> {
    path: &'p Path,
    /// The folder's first layer without ids.
    first_part: &'p LayerPart<'a>,
    /// The file stems of its layers without ids.
    layer_stems: BTreeSet<String>,
}

impl Folder<'_, '_> {
    /// A list is for the file with the longest stem that it is named after, or else for the whole folder.
    fn scope_of(&self, list_name: &str) -> ListScope {
        let longest_stem = stems_in_name(list_name)
            .into_iter()
            .filter(|&stem| self.layer_stems.contains(stem))
            .max_by_key(|&stem| (stem.len(), stem));
        match longest_stem {
            Some(stem) => ListScope::File {
                folder: self.path.into(),
                stem: stem.into(),
            },
            None => ListScope::Folder(self.path.into()),
        }
    }

    /// The names of the small files that may list its layers' ids, and are no inputs themselves.
    ///
    /// A list that is named after one of its layers always counts. Any other list is for the whole folder, so it can
    /// only contradict an input that has ids or lies in another folder. `has_inputs_elsewhere` says whether there is
    /// one. Such a list does not count if it is named after some other file, since it then belongs to that file.
    fn list_names(&self, input_files: &HashSet<&PathBuf>, has_inputs_elsewhere: bool) -> Vec<String> {
        let (mut list_names, other_names): (Vec<String>, Vec<String>) = files_in(self.path)
            .into_iter()
            .partition(|name| may_be_list(name));
        list_names.sort();
        let other_stems: HashSet<&str> = other_names
            .iter()
            .filter_map(|name| name.rsplit_once('.'))
            .map(|(stem, _)| stem)
            .collect();
        let is_of_other_file = |list_name: &str| {
            stems_in_name(list_name)
                .iter()
                .any(|stem| other_stems.contains(stem))
        };

        let mut chosen = Vec::new();
        for name in list_names {
            let file = self.path.join(&name);
            if input_files.contains(&file) {
                continue;
            }
            let is_of_one_layer = matches!(self.scope_of(&name), ListScope::File { .. });
            let may_contradict = is_of_one_layer || (has_inputs_elsewhere && !is_of_other_file(&name));
            if may_contradict && self.is_small_file(&file) {
                chosen.push(name);
            }
            if chosen.len() == MOST_FILES {
                break;
            }
        }
        chosen
    }

    fn is_small_file(&self, file: &Path) -> bool {
        let most_bytes = MOST_BYTES_PER_ROW * self.first_part.samples() as u64;
        file.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= most_bytes)
    }
}

fn folders_without_ids<'p, 'a>(parts: &'p [LayerPart<'a>]) -> Vec<Folder<'p, 'a>> {
    let mut folders = BTreeMap::new();
    for part in parts.iter().filter(|part| part.naming_ids().is_none()) {
        let Some(file) = part.origin.files.first() else {
            continue;
        };
        let path = folder_of(file);
        let folder = folders.entry(path).or_insert(Folder {
            path,
            first_part: part,
            layer_stems: BTreeSet::new(),
        });
        folder.layer_stems.insert(stem_of(file));
    }
    folders.into_values().collect()
}

/// Whether a column holds numbers with decimals, going by its last value, since the first may be a header.
fn holds_measurements(column: &LabelColumn) -> bool {
    column
        .values
        .last()
        .is_some_and(|value| value.contains('.') && value.parse::<f64>().is_ok())
}

/// Whether a table's first rows are too wide for a list. A table of features may be far too large to parse for nothing.
fn starts_wide(file: &Path) -> bool {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("csv") => starts_wide_with(file, b',') || starts_wide_with(file, b'\t'),
        Some("tsv") => starts_wide_with(file, b'\t'),
        _ => false,
    }
}

fn starts_wide_with(file: &Path, delimiter: u8) -> bool {
    let Ok(reader) = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_path(file)
    else {
        return false;
    };
    let first_rows = reader.into_byte_records().take(PEEKED_ROWS).flatten();
    first_rows.filter(|row| row.len() > MOST_COLUMNS).count() == PEEKED_ROWS
}

/// The lists of `rows` distinct names in a file, with or without a header. A table of features gives no list, since its
/// ids label only its own rows. A file that cannot be read gives none either.
fn lists_in(file: &Path, rows: usize, reading: &ReadContext) -> Vec<Arc<Ids>> {
    if starts_wide(file) {
        return Vec::new();
    }
    let Ok(label_file) = (reading.open_labels)(file) else {
        return Vec::new();
    };
    let columns = label_file.columns().unwrap_or_default();
    let measurement_columns = columns.iter().filter(|column| holds_measurements(column)).count();
    if columns.len() > MOST_COLUMNS || measurement_columns > 1 {
        return Vec::new();
    }

    let mut lists = Vec::new();
    for column in columns.iter().filter(|column| !holds_measurements(column)) {
        // The column must have `rows` values, or one more for a header.
        let Some(header_rows @ (0 | 1)) = column.values.len().checked_sub(rows) else {
            continue;
        };
        let ids = Ids::unasked(&column.values[header_rows..], String::new());
        if ids.kind == LabelKind::Naming {
            lists.push(ids);
        }
    }
    lists
}

/// The order of the first part whose ids name the stimuli.
fn order_in_use(parts: &[LayerPart]) -> Option<StimulusOrder> {
    parts.iter().find_map(|part| {
        let ids = part.naming_ids()?;
        Some(StimulusOrder::new(
            ListScope::InUse,
            part.display_name().into(),
            ids,
        ))
    })
}

/// Fails if a layer without ids lies beside a list that has the stimuli in another order than another input's ids, or
/// than the list beside another input.
pub fn check_no_list_contradicts(parts: &[LayerPart], reading: &ReadContext) -> Result<()> {
    if !reading.options.uses_ids() {
        return Ok(());
    }
    let folders = folders_without_ids(parts);
    let mut known_orders = Vec::from_iter(order_in_use(parts));
    // Seen from any one of the folders, there is another folder, or an input with ids.
    let has_inputs_elsewhere = folders.len() > 1 || !known_orders.is_empty();
    let input_files: HashSet<&PathBuf> = parts
        .iter()
        .filter_map(|part| part.origin.files.first())
        .collect();

    for folder in &folders {
        for name in folder.list_names(&input_files, has_inputs_elsewhere) {
            let file = folder.path.join(&name);
            for ids in lists_in(&file, folder.first_part.samples(), reading) {
                let order = StimulusOrder::new(folder.scope_of(&name), display_path(&file), &ids);
                let mut compared = known_orders.iter().take(MOST_COMPARED_LISTS);
                if let Some(known) = compared.find(|known| order.contradicts(known)) {
                    let cause = contradiction_message(&order, &name, known);
                    return Err(Error::input(cause).about(folder.first_part.display_name()));
                }
                known_orders.push(order);
            }
        }
    }
    Ok(())
}

/// The message for the list in `file_name`, whose `order` contradicts a `known` one.
fn contradiction_message(order: &StimulusOrder, file_name: &str, known: &StimulusOrder) -> String {
    let advice = match file_name.strip_suffix(".txt") {
        Some(stem) if known.scope == ListScope::InUse => format!("give ⟦ids {stem}⟧"),
        _ => "save each list as ids.txt, in a folder with its layers alone".into(),
    };
    format!(
        "it has no ids, and {} beside it lists those of {} in another order; if they are its ids, {advice}, \
         and if not, give ⟦ids none⟧",
        order.source, known.source
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_named_after_whole_words_at_either_end() {
        assert_eq!(stems_in_name("ids.txt"), ["ids"]);
        assert_eq!(
            stems_in_name("fc–1_ids.txt"),
            ["fc–1_ids", "fc", "1_ids", "fc–1", "ids"]
        );
    }
}
