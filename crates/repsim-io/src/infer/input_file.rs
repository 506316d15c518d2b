//! One input file, from the argument that leads to it to the variables that it holds.
//!
//! An argument is a path that the user gave, and a field is a placeholder in it, such as `{subject}`. An owner is the
//! file or folder that a model is named after. A variable is a named array or list of labels.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result, Source};

use super::lists;
use super::model::Model;
use super::origin::{Field, Origin, Owner, Side};
use super::reading::ReadContext;
use super::variable::{SampleCountDoubt, Variable};
use crate::array::{Array, Tensor};
use crate::labels::Ids;
use crate::limits;
use crate::node::Node;
use crate::notices::display_path;

/// How a file came to be an input.
#[derive(Clone, Default)]
pub struct InputPath {
    /// The index of the first argument that leads to the file.
    pub input: usize,
    /// That argument's folder, below which models are named.
    pub root: PathBuf,
    /// The file's path without the fields that are axes, so that all subjects of one model share this path.
    pub model_path: PathBuf,
    pub fields: Vec<Field>,
    /// Whether a field is in the file's own name, and not only in those of its folders.
    pub has_fields_in_name: bool,
    /// Whether the user named the file, rather than its folder.
    pub is_named_by_user: bool,
    /// The tensors that the user named, as in `FILE:TENSOR`. An empty list stands for all.
    pub tensors: Vec<String>,
}

impl InputPath {
    /// What the model of the file at `path` is named after. That is the file, unless nothing is left of its name
    /// without the fields, as with `sub-{subject}.npy`. `model_path` is then a folder, which names the model.
    fn owner(&self, path: &Path) -> Owner {
        let model_path = &self.model_path;
        let has_lost_its_name = (self.has_fields_in_name && model_path.is_dir())
            || (model_path.extension().is_none() && model_path != path);
        if has_lost_its_name {
            Owner::Folder(model_path.clone())
        } else {
            Owner::File(model_path.clone())
        }
    }
}

/// A file, and its contents as a reader gives them.
pub struct InputFile {
    /// The file's name without its extension.
    pub stem: String,
    pub origin: Origin,
    /// The tensors that the user named. An empty list stands for all.
    pub wanted_tensors: Vec<String>,
    pub node: Node<'static>,
}

impl InputFile {
    /// A file whose contents are still to be read into `node`.
    pub fn new(path: &Path, stem: String, given: InputPath, side: Side, reading: &ReadContext) -> Self {
        let owner = given.owner(path);
        let mut origin = Origin {
            file_owner: Some(owner.clone()),
            root: given.root,
            files: vec![path.into()],
            fields: given.fields,
            has_fields_in_name: given.has_fields_in_name,
            argument: given.input,
            is_named_by_user: given.is_named_by_user,
            ..Origin::new(side, owner, display_path(path))
        };
        origin.is_rdm = is_said_to_hold_rdms(&origin, &stem, reading);
        Self {
            stem,
            origin,
            wanted_tensors: given.tensors,
            node: Node::Nothing,
        }
    }
}

/// Whether the user has said that a file holds RDMs. A declaration of axes whose glob matches the file overrides the
/// option `rdm` for its side. The file has not been read yet, so it is matched as if it held one array.
fn is_said_to_hold_rdms(origin: &Origin, stem: &str, reading: &ReadContext) -> bool {
    let as_one_array = Origin {
        owner: origin.owner.as_folder(),
        ..origin.clone()
    };
    let declarations = reading.declarations.matching(&as_one_array, stem);
    match declarations.iter().find(|declaration| declaration.has_glob()) {
        Some(declaration) => declaration.describes_rdms(),
        None => reading.has_rdms(origin.side),
    }
}

/// A file as a model of its own. It may yet turn out to be one layer, batch or sample of its folder's model.
pub struct ModelFile {
    /// The file's name without its extension.
    pub stem: String,
    pub origin: Origin,
    pub model: Model<'static>,
}

impl ModelFile {
    /// Finds a file's variables. An array without a name is named after the file, and belongs to the folder's model.
    pub fn new(input: InputFile, join: bool) -> Result<Self> {
        let InputFile {
            stem,
            origin,
            wanted_tensors,
            node,
        } = input;
        let path = &origin.files[0];
        let root_name = "";
        let leaves = node.leaves(root_name);
        limits::check("tensors", leaves.len() as u64, limits::TENSORS)
            .map_err(|cause| Error::bad_file(path, cause))?;
        let has_only_labels = leaves.iter().all(|leaf| matches!(leaf.node, Node::Label(_)));
        if has_only_labels && origin.is_named_by_user && !join {
            return Err(Error::bad_file(path, "it holds no arrays"));
        }

        let display_name_of = |name: &str| {
            if name.is_empty() {
                origin.display_name.clone()
            } else {
                format!("{}:{name}", origin.display_name)
            }
        };
        let mut variables = lists::variables(leaves, &origin, display_name_of, join);
        for variable in variables.iter_mut().filter(|variable| variable.name.is_empty()) {
            variable.name.clone_from(&stem);
            variable.origin.is_whole_file = true;
            variable.origin.owner = origin.owner.as_folder();
        }

        let model = Model {
            display_name: origin.display_name.clone(),
            variables,
            wanted_tensors,
        };
        Ok(Self { stem, origin, model })
    }

    /// Whether the file holds one array or list without a name, as a `.npy` file does.
    pub fn is_one_variable(&self) -> bool {
        matches!(&self.model.variables[..], [only] if only.origin.is_whole_file)
    }

    /// Whether the file may hold only some rows of a layer. An RDM is always whole, and a field in the
    /// name, such as `{subject}`, already says how the file differs from its neighbours.
    pub fn may_hold_only_some_rows(&self) -> bool {
        !self.origin.is_rdm && !self.origin.has_fields_in_name
    }

    /// Whether the file has arrays, and each is one sample: it has one row, or is a vector of floats.
    pub fn is_one_sample(&self) -> bool {
        let is_one_row = |array: &Array| {
            let is_vector = array.shape().len() == 1 && array.tensor().is_some_and(Tensor::holds_floats);
            is_vector || array.shape().first() == Some(&1)
        };
        let pieces = self.model.variables.iter().flat_map(|variable| &variable.pieces);
        let mut arrays = pieces.filter_map(Node::array).peekable();
        arrays.peek().is_some() && arrays.all(is_one_row)
    }

    /// The names that the file gives its arrays.
    pub fn array_names(&self) -> BTreeSet<&String> {
        if self.is_one_variable() {
            return BTreeSet::new();
        }
        self.model
            .variables
            .iter()
            .filter(|variable| variable.arrays().is_some())
            .map(|variable| &variable.name)
            .collect()
    }

    /// How many rows the file's longest array has, or `None` if the file has no array.
    pub fn most_rows(&self) -> Option<usize> {
        let arrays = self.model.variables.iter().filter_map(Variable::numbers);
        arrays.map(|numbers| numbers.array.samples()).max()
    }

    /// Gives a doubt about the number of samples to each variable that has none yet.
    pub fn add_doubt(&mut self, doubt: &SampleCountDoubt) {
        for variable in &mut self.model.variables {
            variable.count_doubt.get_or_insert_with(|| doubt.clone());
        }
    }

    /// For a file of one sample: gives `id` to each array that has no id yet. `source` says where the id is from.
    pub fn set_sample_id(&mut self, id: &str, source: &str) {
        for variable in &mut self.model.variables {
            for piece in &mut variable.pieces {
                if let Node::Numbers(numbers) = piece {
                    numbers
                        .ids
                        .get_or_insert_with(|| Ids::unasked([id], source.into()));
                }
            }
        }
    }

    /// Renames the array that is named after the file, if there is one.
    pub fn rename_unnamed_array(&mut self, name: &str) {
        for variable in &mut self.model.variables {
            if variable.origin.is_whole_file {
                variable.name = name.to_owned();
            }
        }
    }
}
