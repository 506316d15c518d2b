//! The files of ids, labels and masks that serve every layer in their folder, such as `ids.txt`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use repsim_core::Result;

use super::origin::{Origin, Owner, Side, name_of, stem_of};
use super::reading::ReadContext;
use super::variable::Variable;
use crate::notices::display_path;
use crate::options::ReadOptions;

/// A file of this name may hold anything, so it gives the ids only if it has a line for each row.
pub const STIMULI_FILE: &str = "stimuli.txt";
/// The extraction library thingsvision writes the ids into `file_names_NAME.txt`.
pub const THINGSVISION_PREFIX: &str = "file_names_";

const ID_FILES: [&str; 5] = [
    "ids.txt",
    "file_names.txt",
    "filenames.txt",
    "ids.npy",
    STIMULI_FILE,
];
const MASK_FILES: [&str; 4] = ["attention_mask.npy", "attention_mask.pt", "mask.npy", "mask.pt"];

fn is_thingsvision_ids(file_name: &str) -> bool {
    file_name.starts_with(THINGSVISION_PREFIX) && file_name.ends_with(".txt")
}

/// The names of the files that may hold the ids, groups or test set that the user named.
fn asked_file_names(options: &ReadOptions) -> Vec<String> {
    let mut asked_names = Vec::new();
    if options.uses_ids() {
        asked_names.extend(options.ids.as_deref());
    }
    asked_names.extend(options.label_names());

    let mut file_names = Vec::new();
    for name in asked_names {
        let stem = name.trim_end_matches(".txt");
        if !stem.contains('/') {
            file_names.push(format!("{stem}.txt"));
            file_names.push(format!("{stem}.npy"));
        }
    }
    file_names
}

/// Whether a file serves every layer in its folder, by its name.
pub fn serves_folder(file: &Path, options: &ReadOptions) -> bool {
    let name = name_of(file);
    ID_FILES.contains(&name.as_str())
        || is_thingsvision_ids(&name)
        || MASK_FILES.contains(&name.as_str())
        || asked_file_names(options).contains(&name)
}

/// The names of a folder's files, in any order. What cannot be listed is left out.
pub fn files_in(folder: &Path) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

/// The names to look for in a folder, each once. Masks are wanted only if some layer has tokens, and a list by
/// thingsvision only if the folder has just one.
fn wanted_file_names(folder: &Path, has_tokens: bool, options: &ReadOptions) -> Vec<String> {
    let mut names = asked_file_names(options);
    if options.uses_ids() {
        names.extend(ID_FILES.map(String::from));
        let mut thingsvision_files = files_in(folder);
        thingsvision_files.retain(|name| is_thingsvision_ids(name));
        if thingsvision_files.len() == 1 {
            names.extend(thingsvision_files);
        }
    }
    if has_tokens {
        names.extend(MASK_FILES.map(String::from));
    }

    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

/// Reads the files that serve every layer in `folder`. `has_tokens` says whether any of those layers may need a mask.
pub fn read_folder(folder: &Path, has_tokens: bool, reading: &ReadContext) -> Result<Vec<Variable<'static>>> {
    let mut variables = Vec::new();
    for name in wanted_file_names(folder, has_tokens, reading.options) {
        let file = folder.join(name);
        if !file.is_file() {
            continue;
        }
        let variable = read_file(folder, file, reading)?;
        if !variable.pieces.is_empty() {
            variables.push(variable);
        }
    }
    Ok(variables)
}

fn read_file(folder: &Path, file: PathBuf, reading: &ReadContext) -> Result<Variable<'static>> {
    let leaves = (reading.open_labels)(&file)?.node.leaves("");
    let pieces = leaves.into_iter().map(|leaf| leaf.node).collect();
    let name = stem_of(&file);

    // An origin needs a side. Nothing looks at the side of these files, so either will do.
    let mut origin = Origin::new(Side::Zoo, Owner::Folder(folder.into()), display_path(&file));
    origin.files.push(file);
    origin.is_whole_file = true;
    Ok(Variable::new(name, pieces, origin))
}
