//! The files that some paths stand for, and what they hold.

mod fields;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};
use walkdir::WalkDir;

use crate::formats;
use crate::infer::{Given, InputFile, LabelFile, Reading, Side, folder_of, serves_folder};
use crate::labels::Labels;
use crate::node::Node;
use crate::notices::{Notices, shown};
use crate::store::WORK_FOLDER;
use fields::{Match, Pattern};

pub type Files = BTreeMap<PathBuf, Given>;

/// The file in its folder's real place. It keeps its own name even if it is a link, as in a download cache.
fn located(file: &Path) -> Result<PathBuf> {
    let folder = folder_of(file)
        .canonicalize()
        .map_err(|cause| Error::bad_file(file, cause))?;
    Ok(folder.join(file.file_name().unwrap_or_default()))
}

pub fn find(paths: &[PathBuf], reading: &mut Reading) -> Result<Files> {
    let mut files = Files::new();
    for (input, spec) in paths.iter().enumerate() {
        let (path, tensor) = formats::split_spec(spec);
        if let Some(pattern) = Pattern::parse(path)? {
            let matches = pattern.matches();
            if matches.is_empty() {
                return Err(Error::bad_file(spec, "no file has this form"));
            }
            for found in matches {
                add(
                    &mut files,
                    found,
                    &pattern.root,
                    input,
                    pattern.tensor.as_deref(),
                    reading,
                )?;
            }
            continue;
        }
        let fail = |cause| Error::bad_file(path, cause);
        let is_folder = path.metadata().map_err(fail)?.is_dir();
        let path = if is_folder {
            path.canonicalize().map_err(fail)?
        } else {
            located(path)?
        };
        let root = if is_folder {
            path.clone()
        } else {
            folder_of(&path).into()
        };
        let plain = Match {
            model_path: path.clone(),
            path,
            fields: Vec::new(),
            has_fields_in_name: false,
        };
        add(&mut files, plain, &root, input, tensor, reading)?;
    }
    for shard in Vec::from_iter(files.keys().flat_map(|file| formats::shards_of(file))) {
        files.remove(&shard);
    }
    for labels in [&reading.options.groups, &reading.options.test] {
        if let Some(Labels::File(file)) = labels
            && let Ok(file) = located(file)
        {
            files.retain(|path, given| given.is_named || *path != file);
        }
    }
    Ok(files)
}

/// Adds a file, or those of a folder.
fn add(
    files: &mut Files,
    found: Match,
    root: &Path,
    input: usize,
    tensor: Option<&str>,
    reading: &mut Reading,
) -> Result<()> {
    let Match {
        path,
        model_path,
        fields,
        has_fields_in_name,
    } = found;
    let is_named = fields.is_empty();
    let given = Given {
        input,
        root: root.into(),
        fields,
        ..Given::default()
    };
    if path.is_dir() {
        for file in walk(&path, reading)? {
            let model_path = model_path.join(file.strip_prefix(&path).unwrap_or(&file));
            files
                .entry(file)
                .or_insert(Given {
                    model_path,
                    ..given.clone()
                })
                .tensors
                .clear();
        }
        return Ok(());
    }
    if !is_named && !formats::may_hold_activations(&path) {
        reading
            .notices
            .skip(shown(&path), "skipped: not an activation file");
        return Ok(());
    }
    let is_whole = files.get(&path).is_some_and(|known| known.tensors.is_empty());
    let given = files.entry(path).or_insert(Given {
        model_path,
        has_fields_in_name,
        ..given
    });
    given.is_named |= is_named;
    match tensor.filter(|_| !is_whole) {
        Some(tensor) => given.tensors.push(tensor.trim_start_matches('/').into()),
        None => given.tensors.clear(),
    }
    Ok(())
}

fn walk(folder: &Path, reading: &mut Reading) -> Result<Vec<PathBuf>> {
    let fail = |cause: &dyn std::fmt::Display| Error::input(cause).about(shown(folder));
    let mut found = Vec::new();
    let mut strays = Vec::new();
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    for entry in walk
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !passed_over(entry.path()))
    {
        match reading.excuse(entry.map_err(|cause| fail(&cause)))? {
            Some(entry) if entry.file_type().is_dir() => {}
            Some(entry) if formats::may_hold_activations(entry.path()) => found.push(entry.into_path()),
            entry => strays.extend(entry.map(|entry| entry.file_name().to_string_lossy().into_owned())),
        }
    }
    if let Some(first) = strays.first() {
        let more = if strays.len() > 1 {
            format!(" and {} more", strays.len() - 1)
        } else {
            String::new()
        };
        reading.notices.skip(
            shown(folder),
            format!("skipped {first}{more}: not an activation file"),
        );
    }
    if found.is_empty() {
        Err(fail(&"the folder holds no activation files"))
    } else {
        Ok(found)
    }
}

/// Hidden files, read-me files, and result folders, whose matrices would pass for layers.
fn passed_over(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_result = || {
        path.join(WORK_FOLDER).is_dir()
            || path.join("run.json").is_file() && path.join("layers.csv").is_file()
    };
    name.starts_with('.') || name == "__MACOSX" || name == "README.md" || is_result()
}

/// Reads the headers of one side's files.
pub fn read(files: &Files, side: Side, reading: &mut Reading) -> Result<Vec<InputFile>> {
    let mut all = Vec::new();
    for (path, given) in files {
        if !given.is_named && serves_folder(path, reading.options) {
            reading.notices.skip(
                shown(path),
                "read as its folder's labels or mask, and not as a layer",
            );
            continue;
        }
        // `table.csv.gz` is the model `table`, unless `table.csv` is one too.
        let mut given = given.clone();
        let plain = formats::plain_path(path);
        if !files.contains_key(&plain) {
            given.model_path = formats::plain_path(&given.model_path);
        }
        let stem = plain
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut file = InputFile::new(path, stem, given, side, reading);
        let purpose = reading.purpose(&file.origin, &file.stem);
        let node = formats::open(path, purpose, reading.options.budget, &mut reading.notices);
        if let Some(node) = reading.excuse(node)? {
            file.node = node;
            all.push(file);
        }
    }
    Ok(all)
}

/// Reads `FILE` or `FILE:PART`, which holds labels or a mask. Text comes as its lines.
pub fn open_labels(spec: &Path) -> Result<LabelFile> {
    let (path, part) = formats::split_spec(spec);
    let plain = formats::plain_path(path);
    let ending = plain
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let is_text = ["txt", "csv", "tsv"].contains(&&*ending) || !formats::may_hold_activations(path);
    let node: Node = if is_text {
        formats::open_lines(path)?
    } else {
        formats::open(
            path,
            Default::default(),
            Default::default(),
            &mut Notices::default(),
        )?
    };
    Ok(LabelFile {
        path: located(path)?,
        part: part.map(Into::into),
        ending,
        is_text,
        node,
    })
}
