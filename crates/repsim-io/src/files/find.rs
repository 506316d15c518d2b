//! Expands the user's files, folders and patterns into the files to read. A pattern is a path with fields, such as
//! `rdms/sub-{subject}.csv`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};
use walkdir::{DirEntry, WalkDir};

use super::pattern::{Match, Pattern};
use crate::formats;
use crate::infer::{InputPath, ReadContext, folder_of};
use crate::labels::Labels;
use crate::notices::display_path;
use crate::store::WORK_FOLDER;

/// Each file to read, and how it came to be an input.
pub type Files = BTreeMap<PathBuf, InputPath>;

/// One of the paths that the user gave.
struct Argument<'a> {
    /// Its index among the paths of its side: the zoo, or what the zoo is scored against.
    index: usize,
    /// The folder that its models' names are relative to.
    root: &'a Path,
    /// The `TENSOR` of `PATH:TENSOR`.
    tensor: Option<&'a str>,
}

/// A file's path with its folder made canonical. The file's own name is kept even if the file is a symbolic link, as
/// those in a download cache are.
pub(super) fn with_canonical_folder(file: &Path) -> Result<PathBuf> {
    let folder = folder_of(file)
        .canonicalize()
        .map_err(|cause| Error::bad_file(file, cause))?;
    Ok(folder.join(file.file_name().unwrap_or_default()))
}

/// The files that one side's paths stand for.
pub fn find(paths: &[PathBuf], reading: &mut ReadContext) -> Result<Files> {
    let mut files = Files::new();
    for (index, spec) in paths.iter().enumerate() {
        add_argument(&mut files, index, spec, reading)?;
    }

    // The shards that a safetensors index lists are read through that index, and so are not inputs of their own.
    for shard in Vec::from_iter(files.keys().flat_map(|file| formats::shards_of(file))) {
        files.remove(&shard);
    }

    // A file given to `--groups` or `--test` holds no layer, unless the user also typed its path as an input.
    for labels in [&reading.options.groups, &reading.options.test] {
        if let Some(Labels::File(label_file)) = labels
            && let Ok(label_file) = with_canonical_folder(label_file)
        {
            files.retain(|path, input| input.is_named_by_user || *path != label_file);
        }
    }
    Ok(files)
}

/// Adds the files of one pattern, folder or file.
fn add_argument(files: &mut Files, index: usize, spec: &Path, reading: &mut ReadContext) -> Result<()> {
    let (path, tensor) = formats::split_spec(spec);
    if let Some(pattern) = Pattern::parse(path)? {
        let matches = pattern.matches();
        if matches.is_empty() {
            return Err(Error::bad_file(spec, "no file has this form"));
        }
        let argument = Argument {
            index,
            root: &pattern.root,
            tensor: pattern.tensor.as_deref(),
        };
        for matched in matches {
            add_match(files, matched, &argument, reading)?;
        }
        return Ok(());
    }

    let fail = |cause| Error::bad_file(path, cause);
    let is_folder = path.metadata().map_err(fail)?.is_dir();
    let path = if is_folder {
        path.canonicalize().map_err(fail)?
    } else {
        with_canonical_folder(path)?
    };
    let root = if is_folder { &path } else { folder_of(&path) };
    let argument = Argument { index, root, tensor };
    add_match(files, Match::without_fields(path.clone()), &argument, reading)
}

/// Adds a file, or the files of a folder.
///
/// Several arguments may lead to one file. The first argument decides the file's model name. If any argument names no
/// tensor, the file is read whole, which is recorded as an empty list of `tensors`.
fn add_match(
    files: &mut Files,
    matched: Match,
    argument: &Argument,
    reading: &mut ReadContext,
) -> Result<()> {
    let path = matched.path;
    // Only a path that a pattern found has fields.
    let is_typed_out = matched.fields.is_empty();
    let base_input = InputPath {
        input: argument.index,
        root: argument.root.into(),
        fields: matched.fields,
        ..InputPath::default()
    };

    if path.is_dir() {
        for file in activation_files_in(&path, reading)? {
            let relative = file.strip_prefix(&path).unwrap_or(&file);
            let model_path = matched.model_path.join(relative);
            let input = files.entry(file).or_insert(InputPath {
                model_path,
                ..base_input.clone()
            });
            // A folder's files are read whole.
            input.tensors.clear();
        }
        return Ok(());
    }
    if !is_typed_out && !formats::may_hold_activations(&path) {
        reading
            .notices
            .skip(display_path(&path), "skipped: not an activation file");
        return Ok(());
    }

    let is_whole_already = files.get(&path).is_some_and(|input| input.tensors.is_empty());
    let input = files.entry(path).or_insert(InputPath {
        model_path: matched.model_path,
        has_fields_in_name: matched.has_fields_in_name,
        ..base_input
    });
    input.is_named_by_user |= is_typed_out;
    match argument.tensor {
        Some(tensor) if !is_whole_already => input.tensors.push(tensor.trim_start_matches('/').into()),
        // This argument or an earlier one asks for the whole file.
        Some(_) | None => input.tensors.clear(),
    }
    Ok(())
}

/// The activation files in a folder and its subfolders. All other files are reported as skipped, in one note.
fn activation_files_in(folder: &Path, reading: &mut ReadContext) -> Result<Vec<PathBuf>> {
    let fail = |cause: &dyn Display| Error::input(cause).about(display_path(folder));
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry));

    let mut activation_files = Vec::new();
    let mut other_names = Vec::new();
    for entry in entries {
        let Some(entry) = reading.skip_if_bad(entry.map_err(|cause| fail(&cause)))? else {
            continue;
        };
        if entry.file_type().is_dir() {
            continue;
        }
        if formats::may_hold_activations(entry.path()) {
            activation_files.push(entry.into_path());
        } else {
            other_names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }

    if let [first, rest @ ..] = &other_names[..] {
        let more = match rest.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let note = format!("skipped {first}{more}: not an activation file");
        reading.notices.skip(display_path(folder), note);
    }
    if activation_files.is_empty() {
        return Err(fail(&"the folder holds no activation files"));
    }
    Ok(activation_files)
}

/// Whether the search of a folder passes over `entry` without a note. That includes repsim's own result folders, whose
/// matrices would be mistaken for layers.
fn is_ignored(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let has_ignored_name = name.starts_with('.') || name == "__MACOSX" || name == "README.md";
    has_ignored_name || (entry.file_type().is_dir() && is_result_folder(entry.path()))
}

fn is_result_folder(path: &Path) -> bool {
    path.join(WORK_FOLDER).is_dir() || (path.join("run.json").is_file() && path.join("layers.csv").is_file())
}
