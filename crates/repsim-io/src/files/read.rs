//! Opens the files that were found, and files of labels.

use std::path::Path;

use repsim_core::Result;

use super::find::{Files, with_canonical_folder};
use crate::budget::ReadBudget;
use crate::formats;
use crate::infer::{InputFile, LabelFile, ReadContext, Side, serves_folder};
use crate::notices::{Notices, display_path};
use crate::table::TablePurpose;

/// Reads the headers of one side's files.
pub fn read(files: &Files, side: Side, reading: &mut ReadContext) -> Result<Vec<InputFile>> {
    let mut opened = Vec::new();
    for (path, given) in files {
        if !given.is_named && serves_folder(path, reading.options) {
            reading.notices.skip(
                display_path(path),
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
        let stem = plain.file_stem().unwrap_or_default().to_string_lossy();

        let mut file = InputFile::new(path, stem.into_owned(), given, side, reading);
        let purpose = reading.purpose(&file.origin, &file.stem);
        let node = formats::open(path, purpose, reading.options.budget, &mut reading.notices);
        if let Some(node) = reading.skip_if_bad(node)? {
            file.node = node;
            opened.push(file);
        }
    }
    Ok(opened)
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

    let is_text = ["txt", "csv", "tsv"].contains(&ending.as_str()) || !formats::may_hold_activations(path);
    let node = if is_text {
        formats::open_lines(path)?
    } else {
        formats::open(
            path,
            TablePurpose::default(),
            ReadBudget::default(),
            &mut Notices::default(),
        )?
    };
    Ok(LabelFile {
        path: with_canonical_folder(path)?,
        part: part.map(Into::into),
        ending,
        is_text,
        node,
    })
}
