//! Turns files and arrays into models. A file of several arrays is one, and so is a folder of single arrays.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result, Source};

use super::batches::{self, FileSign};
use super::beside::{self, Companions, is_annotation};
use super::found::Found;
use super::item::{CountDoubt, Field, Given, InputFile, Item, Origin, Owner, Side, folder_of, merged};
use super::layers::Model;
use super::reading::Reading;
use super::words::{IdNameConfidence, name_confidence};
use super::{frame, names};
use crate::labels::Ids;
use crate::limits;
use crate::manifest::Axis;
use crate::node::{Leaf, Node};
use crate::notices::shown;

impl InputFile {
    /// One whose contents are still to be read.
    pub fn new(path: &Path, stem: String, given: Given, side: Side, reading: &Reading) -> Self {
        let Given {
            input,
            root,
            model_path,
            fields,
            has_fields_in_name,
            is_named,
            tensors,
        } = given;
        // Nothing is left of a name such as `sub-{subject}.npy`, so its folder names the model.
        let has_no_name = has_fields_in_name && model_path.is_dir()
            || model_path.extension().is_none() && model_path != path;
        let owner = if has_no_name {
            Owner::Folder(model_path)
        } else {
            Owner::File(model_path)
        };
        let mut origin = Origin {
            file_owner: Some(owner.clone()),
            root,
            files: vec![path.into()],
            fields,
            has_fields_in_name,
            input,
            is_named,
            ..Origin::new(side, owner, shown(path))
        };
        let as_single = Origin {
            owner: folder_owner(&origin.owner),
            ..origin.clone()
        };
        let declarations = reading.declarations.matching(&as_single, &stem);
        let declared = declarations.iter().find(|declared| !declared.is_for_all());
        origin.is_rdm = declared.map_or(reading.has_rdms(side), |declared| declared.makes_rdms());
        Self {
            stem,
            origin,
            wanted: tensors,
            node: Node::Nothing,
        }
    }
}

/// The model that a file of one array belongs to.
fn folder_owner(of_file: &Owner) -> Owner {
    if let Owner::File(file) = of_file {
        Owner::Folder(folder_of(file).into())
    } else {
        of_file.clone()
    }
}

struct File {
    stem: String,
    origin: Origin,
    model: Model<'static>,
}

impl File {
    fn of(
        InputFile {
            stem,
            origin,
            wanted,
            node,
        }: InputFile,
        join: bool,
    ) -> Result<Self> {
        let path = &origin.files[0];
        let leaves = node.leaves("");
        limits::check("tensors", leaves.len() as u64, limits::TENSORS)
            .map_err(|cause| Error::bad_file(path, cause))?;
        if leaves.iter().all(|leaf| matches!(leaf.node, Node::Label(_))) && origin.is_named && !join {
            return Err(Error::bad_file(path, "it holds no arrays"));
        }
        let label = origin.label.clone();
        let label_of = |name: &str| {
            if name.is_empty() {
                label.clone()
            } else {
                format!("{label}:{name}")
            }
        };
        let mut items = batches::items(leaves, &origin, label_of, join);
        for item in items.iter_mut().filter(|item| item.name.is_empty()) {
            item.name.clone_from(&stem);
            item.origin.is_alone = true;
            item.origin.owner = folder_owner(&origin.owner);
        }
        Ok(Self {
            stem,
            origin,
            model: Model { label, items, wanted },
        })
    }

    fn is_alone(&self) -> bool {
        matches!(&self.model.items[..], [only] if only.origin.is_alone)
    }

    /// Whether nothing has said what its place among the files of its folder is.
    fn may_be_part(&self) -> bool {
        !self.origin.is_rdm && !self.origin.has_fields_in_name
    }

    /// Whether it holds some rows of its folder's layers, under `join`. A file that was named, or that has its own
    /// batches in lists, is taken to be whole unless it shows otherwise.
    fn is_batch(&self) -> bool {
        let items = &self.model.items;
        let is_other = |item: &Item| {
            item.origin.is_alone
                && (is_annotation(item)
                    || name_confidence(&item.name) > IdNameConfidence::None
                    || item.arrays().is_none())
        };
        let is_whole =
            self.origin.is_named || items.iter().any(|item| item.pieces.len() > 1 || is_other(item));
        self.may_be_part()
            && (batches::span(&self.stem).is_none() || !self.is_alone())
            && (!is_whole || batches::number_in(&self.stem).is_some() || batches::is_one_sample(items))
    }

    fn array_names(&self) -> BTreeSet<&String> {
        let arrays = self
            .model
            .items
            .iter()
            .filter(|item| item.arrays().is_some() && !self.is_alone());
        arrays.map(|item| &item.name).collect()
    }

    fn rows(&self) -> Option<usize> {
        self.model
            .items
            .iter()
            .filter_map(Item::numbers)
            .map(|numbers| numbers.array.samples())
            .max()
    }

    fn doubt(&mut self, doubt: &Option<CountDoubt>) {
        for item in self
            .model
            .items
            .iter_mut()
            .filter(|item| item.count_doubt.is_none())
        {
            item.count_doubt.clone_from(doubt);
        }
    }

    /// Gives its arrays, which are of one sample, an id.
    fn name_sample(&mut self, id: &str, source: &str) {
        for piece in self.model.items.iter_mut().flat_map(|item| &mut item.pieces) {
            let Node::Numbers(numbers) = piece else { continue };
            numbers
                .ids
                .get_or_insert_with(|| Ids::new([id], source.into(), false));
        }
    }
}

fn check_same_arrays(files: &[File], setting: &str) -> Result<()> {
    let Some(odd) = files
        .iter()
        .find(|file| file.array_names() != files[0].array_names())
    else {
        return Ok(());
    };
    let cause = format!(
        "it does not hold the same arrays as {}, so {setting} cannot join them",
        files[0].model.label
    );
    Err(Error::input(cause).about(&odd.model.label))
}

/// The names of files of one stimulus are ids, unless the files or their folder list others.
fn name_samples(files: &mut [File], in_folder: &Companions) {
    let listed = in_folder.ids("", files.len(), &[]);
    let is_ids =
        |item: &Item| name_confidence(item.last_name()) >= IdNameConfidence::Likely && !item.origin.is_alone;
    if listed.is_none_or(|list| list.ids.values.contains(&files[0].stem))
        && !files[0].model.items.iter().any(is_ids)
    {
        files
            .iter_mut()
            .for_each(|file| file.name_sample(&file.stem.clone(), "its files' names"));
    }
}

/// One model from a folder's batches. Single arrays with nothing but a number to their name are one layer, which is
/// named after the folder.
fn join(folder: &Path, mut files: Vec<File>, in_folder: &Companions) -> Result<Model<'static>> {
    files.sort_by(|a, b| names::natural(&a.stem, &b.stem));
    check_same_arrays(&files, "⟦join⟧")?;
    let mut doubt = batches::check_series(folder, files.iter().map(|file| &*file.stem));
    if batches::number_in(&files[0].stem).is_none() {
        if files.iter().all(|file| batches::is_one_sample(&file.model.items)) {
            name_samples(&mut files, in_folder);
        } else if files.iter().filter_map(File::rows).min() < Some(files.len()) {
            let text = "each file's first axis may be samples, or each file one stimulus; for the second, give the path a \
                        field, as in {sample}.npy";
            doubt = Some(batches::doubt_about_files(folder, text));
        }
    }
    files.iter_mut().for_each(|file| file.doubt(&doubt));
    let label = shown(folder);
    let wanted = files[0].model.wanted.clone();
    // The folder's model lies as far above a file's as the folder does above the file.
    let climb = |file: &File, steps: usize| {
        let depth = file.origin.files[0]
            .strip_prefix(folder)
            .map_or(1, |inner| inner.components().count());
        let (Owner::File(path) | Owner::Folder(path)) = &file.origin.owner else {
            return file.origin.owner.clone();
        };
        Owner::Folder(path.ancestors().nth(depth + steps).unwrap_or(folder).into())
    };
    let owner = climb(&files[0], 0);
    let parent = climb(&files[0], 1);
    let items = files
        .into_iter()
        .flat_map(|file| file.model.items)
        .map(|mut item| {
            if item.origin.is_alone {
                item.name = batches::number_in(&item.name).unwrap_or_default().0;
            }
            if item.name.is_empty() {
                item.name = folder
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned();
                item.origin.owner = parent.clone();
                item.origin.label = label.clone();
            } else {
                item.origin.owner = owner.clone();
                item.origin.label = format!("{label}:{}", item.name);
            }
            item
        });
    Ok(Model {
        items: merged(items),
        label,
        wanted,
    })
}

fn of_folder(folder: &Path, mut files: Vec<File>, reading: &mut Reading) -> Result<Vec<Found<'static>>> {
    let mut items = files.iter().flat_map(|file| &file.model.items);
    let has_tokens = items.any(|item| item.rank() > 2 && !item.origin.is_rdm);
    let mut in_folder = Companions::default();
    let beside = beside::in_folder(folder, has_tokens, reading);
    for item in reading.excuse(beside)?.unwrap_or_default() {
        in_folder.offer(&item, &Default::default(), reading.options)?;
    }
    let mut models = Vec::new();
    if !reading.options.join {
        let sign = |file| {
            let File { stem, model, .. }: &File = file;
            FileSign {
                stem,
                is_one_sample: batches::is_one_sample(&model.items),
            }
        };
        let doubt = batches::check_apart(
            folder,
            &Vec::from_iter(files.iter().filter(|file| file.may_be_part()).map(sign)),
        )?;
        let numbered = files
            .iter_mut()
            .filter(|file| file.may_be_part() && batches::number_in(&file.stem).is_some());
        numbered.for_each(|file| file.doubt(&doubt));
    } else if files.iter().filter(|file| file.is_batch()).count() > 1 {
        models.push(join(
            folder,
            files.extract_if(.., |file| file.is_batch()).collect(),
            &in_folder,
        )?);
    }
    let mut singles = Vec::new();
    let mut may_be_shards = Vec::new();
    for file in files {
        if !file.is_alone() || !file.model.wanted.is_empty() {
            models.push(file.model);
        } else if file.may_be_part() {
            may_be_shards.extend(file.model.items);
        } else {
            singles.extend(file.model.items);
        }
    }
    singles.extend(batches::join_spans(may_be_shards, reading)?);
    models.push(Model {
        label: shown(folder),
        items: singles,
        wanted: Vec::new(),
    });
    let mut all = Vec::new();
    for model in models {
        let layers = model.layers(&in_folder, reading);
        all.extend(reading.excuse(layers)?.unwrap_or_default());
    }
    Ok(all)
}

fn sample_field(origin: &Origin) -> Option<&Field> {
    origin
        .fields
        .iter()
        .find(|field| field.axis() == Some(Axis::Sample))
}

/// Files that differ in their field `sample` alone, as one. Each is a row, and that field is its id.
fn along_samples(mut files: Vec<File>) -> Result<File> {
    let id = |file: &File| sample_field(&file.origin).map_or(String::new(), |field| field.value.clone());
    files.sort_by(|a, b| names::natural(&id(a), &id(b)));
    check_same_arrays(&files, "{sample}")?;
    let first_stem = files[0].stem.clone();
    for file in &mut files {
        for item in &mut file.model.items {
            if item.origin.is_alone {
                item.name.clone_from(&first_stem);
            }
            let Node::Numbers(numbers) = &mut item.pieces[0] else {
                continue;
            };
            if numbers.array.shape().len() < 2 || numbers.array.samples() > 1 {
                *numbers = numbers.array.as_one_row().into();
            }
        }
        file.name_sample(&id(file), "the field {sample}");
    }
    let mut first = files.remove(0);
    first.model.items = merged(
        first
            .model
            .items
            .into_iter()
            .chain(files.into_iter().flat_map(|file| file.model.items)),
    );
    Ok(first)
}

/// Moves a file out of a folder that is named as a batch, or doubts it. It gives the folder that the file counts in.
fn leave_batch_folder(file: &mut File, join: bool) -> PathBuf {
    let folder = folder_of(&file.origin.files[0]).to_owned();
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_batch = batches::number_in(&name).is_some_and(|(rest, _)| rest.is_empty());
    if !is_batch || file.origin.is_rdm || file.origin.is_named || !file.origin.fields.is_empty() {
        return folder;
    } else if !join {
        let text = "its folders are named like batches; if they are, give ⟦join true⟧";
        file.doubt(&Some(batches::doubt_about_files(folder_of(&folder), text)));
        return folder;
    }
    // `batch_0/fc.npy` is as good as `batch_0_fc.npy`.
    file.stem = format!("{name}_{}", file.stem);
    for item in file.model.items.iter_mut().filter(|item| item.origin.is_alone) {
        item.name.clone_from(&file.stem);
    }
    folder_of(&folder).to_owned()
}

/// The layers of one side's files, with each model's in its own order.
pub fn of_files(inputs: Vec<InputFile>, reading: &mut Reading) -> Result<Vec<Found<'static>>> {
    let join = reading.options.join;
    let mut files = Vec::new();
    let mut rows = BTreeMap::<(Owner, Vec<Field>), Vec<File>>::new();
    for input in inputs {
        let Some(file) = reading.excuse(File::of(input, join))? else {
            continue;
        };
        match sample_field(&file.origin) {
            Some(sample) => {
                let others = file
                    .origin
                    .fields
                    .iter()
                    .filter(|&field| field != sample)
                    .cloned()
                    .collect();
                rows.entry((file.origin.owner.clone(), others))
                    .or_default()
                    .push(file);
            }
            None => files.push(file),
        }
    }
    files.extend(
        rows.into_values()
            .map(along_samples)
            .collect::<Result<Vec<_>>>()?,
    );
    let mut folders = BTreeMap::<PathBuf, Vec<File>>::new();
    for mut file in files {
        folders
            .entry(leave_batch_folder(&mut file, join))
            .or_default()
            .push(file);
    }
    let all = folders
        .into_iter()
        .map(|(folder, files)| of_folder(&folder, files, reading));
    Ok(all.collect::<Result<Vec<_>>>()?.concat())
}

/// Something in memory, with its model and its name there.
#[derive(Clone)]
pub struct NamedNode<'a> {
    /// It is empty for a layer without one.
    pub model: String,
    /// That of the layer, or of the list or dict that holds layers.
    pub name: String,
    /// An array, a table, labels, or several of those.
    pub node: Node<'a>,
}

/// The same for arrays.
pub fn of_arrays<'a>(
    arrays: Vec<NamedNode<'a>>,
    side: Side,
    reading: &mut Reading,
) -> Result<Vec<Found<'a>>> {
    let mut all = Vec::new();
    for run in arrays.chunk_by(|a, b| a.model == b.model) {
        let model = &run[0].model;
        let origin = Origin {
            is_rdm: reading.has_rdms(side),
            ..Origin::new(side, Owner::Named(model.clone()), model.clone())
        };
        let label = |name: &str| {
            if model.is_empty() {
                name.to_owned()
            } else {
                format!("{model}/{name}")
            }
        };
        let mut leaves: Vec<Leaf> = run
            .iter()
            .flat_map(|named| named.node.clone().leaves(&named.name))
            .collect();
        for leaf in &mut leaves {
            let Node::Frame(table) = &leaf.node else { continue };
            let mut purpose = reading.purpose(&origin, &leaf.name);
            let declarations = reading.declarations.matching(&origin, &leaf.name);
            purpose.is_rdm |= declarations
                .iter()
                .any(|declared| declared.makes_rdms() && !declared.is_for_all());
            leaf.node = frame::of_frame(&label(&leaf.name), table, purpose, &mut reading.notices)
                .map_err(|cause| Error::input(cause).about(label(&leaf.name)))?;
        }
        let items = batches::items(leaves, &origin, label, reading.options.join);
        let model = Model {
            label: model.clone(),
            items,
            wanted: Vec::new(),
        };
        all.extend(model.layers(&Companions::default(), reading)?);
    }
    Ok(all)
}
