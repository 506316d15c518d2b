//! Groups files into models, and finds the layers of each. A file of several arrays is a model, and so is a folder of
//! files with one array each.
//!
//! Sidecars are the ids, labels and masks that were saved with the layers. A shard is a file that is named by its
//! range of a layer's rows, such as `fc_0-999.npy`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use repsim_core::Result;

use super::batch_names::BatchName;
use super::input_file::{InputFile, ModelFile};
use super::layer_part::LayerPart;
use super::model::Model;
use super::origin::{folder_of, name_of};
use super::reading::ReadContext;
use super::sidecar_set::SidecarSet;
use super::{batch_files, joined_files, sidecar_files};
use crate::notices::display_path;

/// The layers of one side's files, with each model's layers in its own order.
pub fn of_files(inputs: Vec<InputFile>, reading: &mut ReadContext) -> Result<Vec<LayerPart<'static>>> {
    let join = reading.options.join;
    let mut files = Vec::new();
    for input in inputs {
        files.extend(reading.skip_if_bad(ModelFile::new(input, join))?);
    }

    let mut files_by_folder = BTreeMap::<PathBuf, Vec<ModelFile>>::new();
    for mut file in joined_files::join_by_sample_field(files)? {
        let folder = assign_folder(&mut file, join);
        files_by_folder.entry(folder).or_default().push(file);
    }

    let mut parts = Vec::new();
    for (folder, files) in files_by_folder {
        parts.extend(layers_in_folder(&folder, files, reading)?);
    }
    Ok(parts)
}

/// The folder that a file is grouped under, which is usually the one that holds it.
///
/// The exception is a folder that is named as a batch. Under `join`, `batch_0/fc.npy` is treated as `batch_0_fc.npy` in
/// the folder above. Without `join`, it stays in its folder, and is marked as perhaps holding only some of the samples.
fn assign_folder(file: &mut ModelFile, join: bool) -> PathBuf {
    let origin = &file.origin;
    let folder = folder_of(&origin.files[0]).to_owned();
    let folder_name = name_of(&folder);
    let is_batch_folder = BatchName::parse(&folder_name).is_some_and(|batch| batch.series.is_empty());
    if !is_batch_folder || origin.is_rdm || origin.is_named_by_user || !origin.fields.is_empty() {
        return folder;
    }

    let parent = folder_of(&folder).to_owned();
    if !join {
        let text = "its folders are named like batches; if they are, give ⟦join true⟧";
        file.add_doubt(&batch_files::doubt_about_folder(&parent, text));
        return folder;
    }

    let stem = format!("{folder_name}_{}", file.stem);
    file.rename_unnamed_array(&stem);
    file.stem = stem;
    parent
}

fn layers_in_folder(
    folder: &Path,
    files: Vec<ModelFile>,
    reading: &mut ReadContext,
) -> Result<Vec<LayerPart<'static>>> {
    let sidecars = folder_sidecars(folder, &files, reading)?;
    let mut parts = Vec::new();
    for model in models_in_folder(folder, files, &sidecars, reading)? {
        let layers = model.layers(&sidecars, reading);
        parts.extend(reading.skip_if_bad(layers)?.unwrap_or_default());
    }
    Ok(parts)
}

/// Reads the ids, labels and masks that serve all `files` of a folder.
fn folder_sidecars(
    folder: &Path,
    files: &[ModelFile],
    reading: &mut ReadContext,
) -> Result<SidecarSet<'static>> {
    let has_tokens = files
        .iter()
        .flat_map(|file| &file.model.variables)
        .any(|variable| variable.rank() > 2 && !variable.origin.is_rdm);
    let variables = sidecar_files::read_folder(folder, has_tokens, reading);

    let mut sidecars = SidecarSet::default();
    let no_layer_names = BTreeSet::new();
    for variable in reading.skip_if_bad(variables)?.unwrap_or_default() {
        sidecars.add_if_sidecar(&variable, &no_layer_names, reading.options)?;
    }
    Ok(sidecars)
}

/// A folder's models, in this order: one of its joined batches, one for each file of several arrays, and one whose
/// layers are the files of a single array.
fn models_in_folder(
    folder: &Path,
    mut files: Vec<ModelFile>,
    sidecars: &SidecarSet,
    reading: &mut ReadContext,
) -> Result<Vec<Model<'static>>> {
    let mut models = Vec::new();
    if !reading.options.join {
        batch_files::refuse_or_doubt_batches(folder, &mut files)?;
    } else if files.iter().filter(|file| batch_files::is_batch(file)).count() > 1 {
        let batches = files.extract_if(.., |file| batch_files::is_batch(file)).collect();
        models.push(joined_files::join_batches(folder, batches, sidecars)?);
    }

    let mut variables = Vec::new();
    let mut may_be_shards = Vec::new();
    for file in files {
        if !file.is_one_variable() || !file.model.wanted_tensors.is_empty() {
            models.push(file.model);
        } else if file.may_hold_only_some_rows() {
            may_be_shards.extend(file.model.variables);
        } else {
            variables.extend(file.model.variables);
        }
    }
    variables.extend(joined_files::join_shards(may_be_shards, reading)?);

    models.push(Model {
        display_name: display_path(folder),
        variables,
        wanted_tensors: Vec::new(),
    });
    Ok(models)
}
