//! One named thing of a model, which may have been saved in pieces, and where it comes from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::array::Array;
use crate::manifest::Axis;
use crate::node::{Node, Numbers};

/// The folder that holds a file.
pub fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Zoo,
    Against,
}

/// What stands in a path in the place of `{name}`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    pub name: String,
    pub value: String,
}

impl Field {
    /// `None` for a tag.
    pub fn axis(&self) -> Option<Axis> {
        Axis::named(&self.name)
    }
}

/// How a file came to be an input.
#[derive(Clone, Default)]
pub struct Given {
    /// The place of the first argument that leads to it.
    pub input: usize,
    /// That argument's folder, below which models are named.
    pub root: PathBuf,
    /// Its path, without what the fields of axes say.
    pub model_path: PathBuf,
    pub fields: Vec<Field>,
    pub has_fields_in_name: bool,
    /// Whether the user named it, rather than its folder.
    pub is_named: bool,
    /// The tensors that were named with it. None stands for all.
    pub tensors: Vec<String>,
}

pub struct InputFile {
    pub stem: String,
    pub origin: Origin,
    /// The tensors that the user named. None stands for all.
    pub wanted: Vec<String>,
    pub node: Node<'static>,
}

/// What a model is named after.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Folder(PathBuf),
    File(PathBuf),
    /// Arrays come with their model's name.
    Named(String),
}

impl Owner {
    /// Its path below `root`, after as many of the root's own folders as `more_folders` says. That is never empty.
    pub fn name(&self, root: &Path, more_folders: usize, with_ending: bool) -> String {
        let path = match self {
            Self::Named(name) => return name.clone(),
            Self::File(file) if !with_ending => file.with_extension(""),
            Self::File(path) | Self::Folder(path) => path.clone(),
        };
        let depth = path.components().count();
        let skipped = root
            .components()
            .count()
            .saturating_sub(more_folders)
            .min(depth.saturating_sub(1));
        PathBuf::from_iter(path.components().skip(skipped))
            .to_string_lossy()
            .into_owned()
    }
}

/// A sign that an array's first axis is not all of its samples. Another input with as many samples settles it.
#[derive(Clone)]
pub struct CountDoubt {
    pub subject: String,
    pub text: String,
    /// Whether ids that fit settle it too. They do not if each batch may have its own.
    pub ids_settle: bool,
}

/// Where an item comes from.
#[derive(Clone)]
pub struct Origin {
    pub side: Side,
    pub owner: Owner,
    /// The model that its file is, if a file of one array is one.
    pub file_owner: Option<Owner>,
    /// The folder below which its model is named.
    pub root: PathBuf,
    /// Names it in messages, as `FILE` or `FILE:TENSOR`.
    pub label: String,
    pub files: Vec<PathBuf>,
    pub fields: Vec<Field>,
    pub has_fields_in_name: bool,
    /// The place of the argument that led to it.
    pub input: usize,
    /// Whether the user named its file.
    pub is_named: bool,
    /// Whether its file holds nothing else, and no name for it.
    pub is_alone: bool,
    /// Whether its side or its file is said to hold RDMs.
    pub is_rdm: bool,
}

impl Origin {
    pub fn new(side: Side, owner: Owner, label: String) -> Self {
        Self {
            side,
            owner,
            file_owner: None,
            root: PathBuf::new(),
            label,
            files: Vec::new(),
            fields: Vec::new(),
            has_fields_in_name: false,
            input: 0,
            is_named: false,
            is_alone: false,
            is_rdm: false,
        }
    }

    pub fn is_in_memory(&self) -> bool {
        self.files.is_empty()
    }

    pub fn file_name(&self) -> Option<String> {
        Some(self.files.first()?.file_name()?.to_string_lossy().into_owned())
    }

    /// The setting that would declare the axes of its array `name`, for a message.
    pub fn declaration(&self, name: &str, axes: &[Axis]) -> String {
        let glob = match self.file_name() {
            Some(file) if self.is_alone || name.is_empty() => file,
            _ => name.to_owned(),
        };
        format!("⟦axes {glob}={}⟧", Axis::joined(axes))
    }
}

#[derive(Clone)]
pub struct Item<'a> {
    pub name: String,
    /// Consecutive rows. There is at least one, and none has others in it.
    pub pieces: Vec<Node<'a>>,
    pub origin: Origin,
    /// If it lies in a list, its name without that index.
    pub list: Option<String>,
    pub count_doubt: Option<CountDoubt>,
}

impl<'a> Item<'a> {
    pub fn new(name: String, pieces: Vec<Node<'a>>, origin: Origin) -> Self {
        Self {
            name,
            pieces,
            origin,
            list: None,
            count_doubt: None,
        }
    }

    /// The name without those of the groups that it lies in.
    pub fn last_name(&self) -> &str {
        self.name.rsplit(['.', '/']).next().unwrap_or(&self.name)
    }

    /// Its first piece, if that is an array.
    pub fn numbers(&self) -> Option<&Numbers<'a>> {
        if let Node::Numbers(numbers) = &self.pieces[0] {
            Some(numbers)
        } else {
            None
        }
    }

    /// How many axes its first piece has, or 0 if that is no array.
    pub fn rank(&self) -> usize {
        self.numbers().map_or(0, |numbers| numbers.array.shape().len())
    }

    pub fn arrays(&self) -> Option<Vec<Array<'a>>> {
        self.pieces.iter().map(|piece| piece.array().cloned()).collect()
    }
}

/// Joins the items of each name, in their order.
pub fn merged<'a>(items: impl IntoIterator<Item = Item<'a>>) -> Vec<Item<'a>> {
    let mut all = Vec::<Item>::new();
    let mut places = HashMap::new();
    for item in items {
        match places.get(&item.name).copied() {
            Some(place) => {
                let first: &mut Item = &mut all[place];
                first.pieces.extend(item.pieces);
                first.origin.files.extend(item.origin.files);
            }
            None => {
                places.insert(item.name.clone(), all.len());
                all.push(item);
            }
        }
    }
    all.iter_mut().for_each(|item| item.origin.files.dedup());
    all
}
