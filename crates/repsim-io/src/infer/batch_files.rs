//! The signs that a folder's files are batches of the same layers, and not layers or models of their own.
//!
//! A doubt is the message for an input with two likely readings. A shard is named by its rows, as `fc_0-999.npy` is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use repsim_core::{Error, Result};

use super::annotations::is_annotation;
use super::batch_names::{BatchName, ShardName};
use super::input_file::ModelFile;
use super::name_hints::{IdNameConfidence, name_confidence};
use super::variable::{SampleCountDoubt, Variable};
use crate::manifest::Axis;
use crate::notices::display_path;

const JOIN_HINT: &str = "give ⟦join true⟧ to read them as consecutive rows of the same layers";
/// Files of one row are taken for samples if there are more than this many for each other file. A few vectors beside a
/// layer are no samples.
const SAMPLE_FILES_PER_OTHER_FILE: usize = 4;

/// A doubt about all arrays in a folder. The user settles it by declaring their axes, which says that each array has
/// all of its samples.
pub fn doubt_about_folder(folder: &Path, text: &str) -> SampleCountDoubt {
    let axes = Axis::joined(&[Axis::Sample, Axis::Feature]);
    SampleCountDoubt {
        display_name: display_path(folder),
        text: format!("{text}. If they are right as they are, declare their axes, as in ⟦axes {axes}⟧"),
        is_settled_by_ids: false,
    }
}

/// Whether a variable is a whole file of ids or labels, by its name or its contents.
fn is_sidecar_file(variable: &Variable) -> bool {
    variable.origin.is_whole_file
        && (is_annotation(variable)
            || name_confidence(&variable.name) > IdNameConfidence::None
            || variable.arrays().is_none())
}

/// Whether `join` takes a file for a batch of its folder's layers.
pub fn is_batch(file: &ModelFile) -> bool {
    // Shards are joined by their ranges of rows, with or without `join`.
    let is_shard = file.is_one_variable() && ShardName::parse(&file.stem).is_some();
    if is_shard || !file.may_hold_only_some_rows() {
        return false;
    }

    // A file that the user named, or that has its own batches in lists, or that holds labels, seems whole. It is a
    // batch all the same if its name has a batch's number, or if it holds just one sample.
    let variables = &file.model.variables;
    let seems_whole = file.origin.is_named_by_user
        || variables.iter().any(|variable| variable.pieces.len() > 1)
        || variables.iter().any(is_sidecar_file);
    !seems_whole || BatchName::parse(&file.stem).is_some() || file.is_one_sample()
}

/// For a folder that is read without `join`: fails if its files are plainly batches or samples of one model. If
/// some files are only named like batches, as `batch_32` and `batch_64` are, it gives them a doubt.
pub fn refuse_or_doubt_batches(folder: &Path, files: &mut [ModelFile]) -> Result<()> {
    let possible_batches: Vec<&ModelFile> = files
        .iter()
        .filter(|file| file.may_hold_only_some_rows())
        .collect();
    let numbers_by_series = batch_numbers_by_series(&possible_batches);
    if let Some(numbers) = numbers_by_series
        .values()
        .find(|numbers| counts_from_zero_or_one(numbers))
    {
        let count = numbers.len();
        let cause = format!(
            "{count} of its files are named as batches; {JOIN_HINT}, or tell them apart by a field, as in \
             part{{part}}"
        );
        return Err(Error::bad_file(folder, cause));
    }

    let sample_files = possible_batches
        .iter()
        .filter(|file| ShardName::parse(&file.stem).is_none() && file.is_one_sample())
        .count();
    let other_files = possible_batches.len() - sample_files;
    if sample_files > 1 && sample_files > SAMPLE_FILES_PER_OTHER_FILE * other_files {
        let cause = format!("{sample_files} of its files hold one sample each; {JOIN_HINT}");
        return Err(Error::bad_file(folder, cause));
    }

    if !numbers_by_series.is_empty() {
        let text = format!("its files are named like batches; if they are, {JOIN_HINT}");
        let doubt = doubt_about_folder(folder, &text);
        for file in files {
            if file.may_hold_only_some_rows() && BatchName::parse(&file.stem).is_some() {
                file.add_doubt(&doubt);
            }
        }
    }
    Ok(())
}

/// The batch numbers of each series: `fc1_batch_0` and `fc1_batch_1` give the series `fc1` the numbers 0 and 1. Shards
/// are left out, and so is a series with just one number.
fn batch_numbers_by_series(files: &[&ModelFile]) -> BTreeMap<String, BTreeSet<u64>> {
    let mut numbers_by_series = BTreeMap::<String, BTreeSet<u64>>::new();
    for file in files {
        if ShardName::parse(&file.stem).is_none()
            && let Some(batch) = BatchName::parse(&file.stem)
        {
            numbers_by_series
                .entry(batch.series)
                .or_default()
                .insert(batch.number);
        }
    }
    numbers_by_series.retain(|_, numbers| numbers.len() > 1);
    numbers_by_series
}

/// Whether numbers start at 0 or 1 and do not go beyond their count, unlike the sizes in `batch_32` and `batch_64`.
fn counts_from_zero_or_one(numbers: &BTreeSet<u64>) -> bool {
    let count = numbers.len() as u64;
    numbers.first() <= Some(&1) && numbers.last() <= Some(&count)
}

/// A doubt if the numbers of a folder's batches do not go up in equal steps, so that one may be missing.
pub fn doubt_about_gap(folder: &Path, files: &[ModelFile]) -> Option<SampleCountDoubt> {
    let numbers: BTreeSet<u64> = files
        .iter()
        .filter_map(|file| BatchName::parse(&file.stem))
        .map(|batch| batch.number)
        .collect();
    let neighbours = || numbers.iter().zip(numbers.iter().skip(1));
    let step = neighbours().map(|(previous, next)| next - previous).min()?;
    let (previous, next) = neighbours().find(|&(previous, next)| next - previous != step)?;

    let text = format!("batch {next} follows batch {previous}, so some rows may be missing; restore them");
    Some(doubt_about_folder(folder, &text))
}
