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
    for (path, input) in files {
        // A file such as `ids.txt` describes the other files in its folder, unless the user typed its path as an input.
        if !input.is_named_by_user && serves_folder(path, reading.options) {
            reading.notices.skip(
                display_path(path),
                "read as its folder's labels or mask, and not as a layer",
            );
            continue;
        }

        // `table.csv.gz` is the model `table`, unless `table.csv` is an input too and needs that name.
        let mut input = input.clone();
        let inner_path = formats::without_outer_suffix(path);
        if !files.contains_key(&inner_path) {
            input.model_path = formats::without_outer_suffix(&input.model_path);
        }
        let stem = inner_path.file_stem().unwrap_or_default().to_string_lossy();

        let mut file = InputFile::new(path, stem.into_owned(), input, side, reading);
        let purpose = reading.purpose(&file.origin, &file.stem);
        let node = formats::open(path, purpose, reading.options.budget, &mut reading.notices);
        if let Some(node) = reading.skip_if_bad(node)? {
            file.node = node;
            opened.push(file);
        }
    }
    Ok(opened)
}

/// Reads `FILE` or `FILE:TENSOR`, which holds labels or a mask. A text file is only split into lines, and not parsed as
/// a table.
pub fn open_labels(spec: &Path) -> Result<LabelFile> {
    let (path, tensor) = formats::split_spec(spec);
    let inner_path = formats::without_outer_suffix(path);
    let extension = inner_path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();

    // A file with an unknown extension is taken for text too.
    let is_text = ["txt", "csv", "tsv"].contains(&extension.as_str()) || !formats::may_hold_activations(path);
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
        picked_column: tensor.map(Into::into),
        extension,
        is_text,
        node,
    })
}
