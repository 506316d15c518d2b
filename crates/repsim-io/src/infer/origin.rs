//! Where an array comes from: its side, its files, the fields in their paths, and what its model is named after.

use std::path::{Path, PathBuf};

use crate::manifest::Axis;

/// The folder that holds a file. It is `.` for a bare name.
pub fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The last component of a path, or an empty text if it has none.
pub fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// A file's name without its extension.
pub fn stem_of(file: &Path) -> String {
    file.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The layers that are scored, or the layers that the zoo is scored against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Zoo,
    Against,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Zoo, Self::Against];
}

/// A placeholder in a path, and what it matched: `sub-{subject}.npy` gives `subject` the value `01` for `sub-01.npy`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    pub name: String,
    pub value: String,
}

impl Field {
    /// The axis that the field is named after. A field with any other name is a tag.
    pub fn axis(&self) -> Option<Axis> {
        Axis::named(&self.name)
    }
}

/// What a model is named after.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Folder(PathBuf),
    File(PathBuf),
    /// Arrays in memory come with their model's name.
    Named(String),
}

impl Owner {
    /// The owner's path below `root`, without a file's extension. The last `extra_folders` folders of the root come
    /// first: below `/zoo/a`, the file `/zoo/a/net.npz` is `net`, or `a/net` with one extra folder.
    pub fn name(&self, root: &Path, extra_folders: usize) -> String {
        match self {
            Self::File(file) => path_below(&file.with_extension(""), root, extra_folders),
            _ => self.name_with_extension(root, extra_folders),
        }
    }

    /// Like [`Self::name`], but a file keeps its extension.
    pub fn name_with_extension(&self, root: &Path, extra_folders: usize) -> String {
        match self {
            Self::File(path) | Self::Folder(path) => path_below(path, root, extra_folders),
            Self::Named(name) => name.clone(),
        }
    }

    /// The folder of a file, which is the model that a file of one array belongs to. Any other owner stays as it is.
    pub fn as_folder(&self) -> Self {
        match self {
            Self::File(file) => Self::Folder(folder_of(file).into()),
            _ => self.clone(),
        }
    }
}

/// `path` relative to `root`, preceded by the last `extra_folders` folders of the root. The last component of `path` is
/// kept in any case, so that the root itself has a name too.
fn path_below(path: &Path, root: &Path, extra_folders: usize) -> String {
    let root_depth = root.components().count().saturating_sub(extra_folders);
    let parent_depth = path.components().count().saturating_sub(1);
    let kept = path.components().skip(root_depth.min(parent_depth));
    PathBuf::from_iter(kept).to_string_lossy().into_owned()
}

/// Where an array or a list of labels comes from.
#[derive(Clone)]
pub struct Origin {
    pub side: Side,
    pub owner: Owner,
    /// The owner that replaces `owner` if the array's file turns out to be a model of its own, as a `.npy` file with a
    /// stack of layers does. `None` for an array in memory.
    pub file_owner: Option<Owner>,
    /// The folder below which its model is named.
    pub root: PathBuf,
    /// Names the array in messages, as `FILE` or `FILE:TENSOR`.
    pub display_name: String,
    /// Empty for an array in memory.
    pub files: Vec<PathBuf>,
    pub fields: Vec<Field>,
    /// Whether a field is in the file's own name, and not only in those of its folders.
    pub has_fields_in_name: bool,
    /// The index of the path that led to the array, among the paths that the user gave as arguments.
    pub argument: usize,
    /// Whether the user named the file, rather than its folder.
    pub is_named_by_user: bool,
    /// Whether the file holds nothing else, and has no name for the array, as with `.npy`.
    pub is_whole_file: bool,
    /// Whether the user has said that its side or its file holds RDMs.
    pub is_rdm: bool,
}

impl Origin {
    pub fn new(side: Side, owner: Owner, display_name: String) -> Self {
        Self {
            side,
            owner,
            file_owner: None,
            root: PathBuf::new(),
            display_name,
            files: Vec::new(),
            fields: Vec::new(),
            has_fields_in_name: false,
            argument: 0,
            is_named_by_user: false,
            is_whole_file: false,
            is_rdm: false,
        }
    }

    pub fn is_in_memory(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether the array is a file of its own, and a layer of the model that its folder is.
    pub fn is_layer_of_folder(&self) -> bool {
        self.is_whole_file && matches!(self.owner, Owner::Folder(_))
    }

    pub fn file_name(&self) -> Option<String> {
        Some(self.files.first()?.file_name()?.to_string_lossy().into_owned())
    }

    /// The field of its path that is named after `axis`.
    pub fn field(&self, axis: Axis) -> Option<&Field> {
        self.fields.iter().find(|field| field.axis() == Some(axis))
    }

    /// The setting that would declare the axes of all arrays in the file, for a message.
    pub fn axes_flag_for_file(&self, axes: &[Axis]) -> String {
        self.axes_flag("", axes)
    }

    /// The setting that would declare the axes of the array `name`, for a message. With an empty name, the setting is
    /// for the whole file.
    pub fn axes_flag(&self, name: &str, axes: &[Axis]) -> String {
        let glob = match self.file_name() {
            Some(file) if self.is_whole_file || name.is_empty() => file,
            _ => name.to_owned(),
        };
        format!("⟦axes {glob}={}⟧", Axis::joined(axes))
    }
}
