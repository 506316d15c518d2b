//! One HDF5 file, and the objects in it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use hdf5_reader::error::Error as LibraryError;
use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::{Dataset, FilterRegistry, Hdf5File, OpenOptions, RangeRequestStorage};

use super::links::{self, Links};
use super::lzf;
use crate::array::Storage;
use crate::budget::ReadBudget;
use crate::limits;
use crate::node::Fault;

/// The class of layout that a virtual dataset has.
const VIRTUAL_LAYOUT: u8 = 3;
/// The class of datatype that complex numbers have.
const COMPLEX_DATATYPE: u8 = 11;

/// An HDF5 file. It holds no file handle, since a zoo may have more files than a process can keep open.
pub struct File {
    pub path: PathBuf,
    pub size: u64,
    pub budget: ReadBudget,
    pub storage: Storage,
    /// The file as the `hdf5_reader` crate has parsed it.
    pub parsed: Arc<Hdf5File>,
    /// The links of each group that has been listed, by the group's address.
    link_cache: RefCell<HashMap<u64, Rc<Links>>>,
    /// A hard link to each object, by the object's address. A reference gives only an address, but [`Self::object`]
    /// needs a group and a name. The map is built when a reference is first followed.
    hard_links: OnceCell<HashMap<u64, HardLink>>,
}

/// A group, and the name that an object has in it.
struct HardLink {
    group: Group,
    name: String,
}

/// Identifies an object among all the files that links lead to.
#[derive(PartialEq, Eq, Hash)]
pub struct ObjectKey {
    path: PathBuf,
    address: u64,
}

/// What a link leads to.
pub enum Object {
    Group(Group),
    Dataset(Arc<Dataset>),
    /// A named datatype, which holds no values.
    Datatype,
    /// An object that cannot be read though the file is sound, with the cause.
    Unreadable(String),
}

/// Counts a reader's visits to objects. Many links may lead to one group, so even a small file can take many visits.
#[derive(Default)]
pub struct VisitCounter {
    visits: u64,
}

impl VisitCounter {
    /// Counts a visit to an object at `depth`. Fails if there have been too many, or if it lies too deep.
    pub fn add_visit(&mut self, depth: usize) -> Result<(), String> {
        self.visits += 1;
        limits::check("groups and datasets", self.visits, limits::TENSORS)?;
        limits::check("levels of nesting", depth as u64, limits::NESTING)
    }
}

/// The most that one chunk of a file of `size` bytes may unpack to.
fn max_chunk_bytes(size: u64) -> usize {
    limits::ROW_OR_CHUNK_BYTES.min(limits::max_unpacked_bytes(size)) as usize
}

/// `hdf5_reader`'s own filters, and LZF. The file's `size` bounds what a chunk of LZF may unpack to.
pub fn filter_registry(size: u64) -> FilterRegistry {
    let mut filters = FilterRegistry::new();
    let damaged = || LibraryError::FilterError(lzf::DAMAGED.into());
    filters.register(
        lzf::FILTER_ID,
        Box::new(move |_, packed, _| lzf::decompress(packed, max_chunk_bytes(size)).ok_or_else(damaged)),
    );
    filters
}

impl File {
    pub fn open(path: &Path, budget: ReadBudget) -> Result<Self, Fault> {
        let size = path.metadata()?.len();
        let storage = Storage::file(path);
        // `hdf5_reader` reads through this callback, and so needs no file handle of its own.
        let source = storage.clone();
        let range_reader = RangeRequestStorage::new(size, move |offset, len| {
            let mut bytes = vec![0; len];
            source
                .read_at(offset, &mut bytes)
                .map_err(std::io::Error::other)?;
            Ok(bytes)
        });

        let options = OpenOptions::default()
            .with_filter_registry(filter_registry(size))
            .with_max_chunk_bytes(max_chunk_bytes(size))
            .with_chunk_cache_bytes(0);
        let parsed = Hdf5File::from_storage_with_options(Arc::new(range_reader), options)
            .map(Arc::new)
            .map_err(|cause| format!("it is truncated, damaged, or no HDF5 file: {cause}"))?;
        limits::check_not_truncated(size, Some(parsed.superblock().eof_address))?;

        Ok(Self {
            path: path.into(),
            size,
            budget,
            storage,
            parsed,
            link_cache: RefCell::default(),
            hard_links: OnceCell::new(),
        })
    }

    pub fn object_key(&self, address: u64) -> ObjectKey {
        ObjectKey {
            path: self.path.clone(),
            address,
        }
    }

    pub fn root(&self) -> Result<Group, Fault> {
        Ok(self.parsed.root_group()?)
    }

    pub fn links(&self, group: &Group) -> Result<Rc<Links>, Fault> {
        if let Some(links) = self.link_cache.borrow().get(&group.address()) {
            return Ok(links.clone());
        }
        let links = Rc::new(links::list(&self.parsed, group.address())?);
        self.link_cache
            .borrow_mut()
            .insert(group.address(), links.clone());
        Ok(links)
    }

    /// The object at `address`, to which `group` has a hard link of this name.
    pub fn object(&self, group: &Group, name: &str, address: u64) -> Result<Object, Fault> {
        let header = match self.parsed.get_or_parse_header(address) {
            Err(LibraryError::UnsupportedLayoutClass(VIRTUAL_LAYOUT)) => {
                return Ok(Object::Unreadable(
                    "it is a virtual dataset; give the files that it maps".into(),
                ));
            }
            Err(LibraryError::UnsupportedDatatypeClass(COMPLEX_DATATYPE)) => {
                return Ok(Object::Unreadable("its values are not real numbers".into()));
            }
            header => header?,
        };

        // An object's header is a list of messages, whose kinds tell a dataset from a group.
        for message in &header.messages {
            match message {
                HdfMessage::Dataspace(_) | HdfMessage::DataLayout(_) => {
                    return Ok(Object::Dataset(group.dataset(name)?.into()));
                }
                HdfMessage::SymbolTable(_) | HdfMessage::LinkInfo(_) => {
                    return Ok(Object::Group(group.group(name)?));
                }
                _ => {}
            }
        }

        let is_datatype = header
            .messages
            .iter()
            .any(|message| matches!(message, HdfMessage::Datatype(_)));
        if is_datatype {
            Ok(Object::Datatype)
        } else {
            Err("its header is damaged".into())
        }
    }

    /// The object that a reference points to. `None` if no group has it.
    pub fn dereference(&self, address: u64) -> Result<Option<Object>, Fault> {
        let hard_links = match self.hard_links.get() {
            Some(hard_links) => hard_links,
            None => {
                let hard_links = self.collect_hard_links()?;
                self.hard_links.get_or_init(|| hard_links)
            }
        };
        let Some(link) = hard_links.get(&address) else {
            return Ok(None);
        };
        Ok(Some(self.object(&link.group, &link.name, address)?))
    }

    /// Walks all the groups, and keeps the first hard link to each object.
    fn collect_hard_links(&self) -> Result<HashMap<u64, HardLink>, Fault> {
        let mut hard_links = HashMap::new();
        let mut unvisited_groups = vec![self.root()?];
        while let Some(group) = unvisited_groups.pop() {
            for (name, target) in self.links(&group)?.iter() {
                let &LinkTarget::Hard { address } = target else {
                    continue;
                };
                if hard_links.contains_key(&address) {
                    continue;
                }

                let link = HardLink {
                    group: group.clone(),
                    name: name.clone(),
                };
                hard_links.insert(address, link);
                limits::check("objects", hard_links.len() as u64, limits::OBJECTS)?;
                if let Object::Group(subgroup) = self.object(&group, name, address)? {
                    unvisited_groups.push(subgroup);
                }
            }
        }
        Ok(hard_links)
    }

    /// The canonical path of a file that this one names, in an external link or as external storage.
    ///
    /// A relative name is tried in two folders: this file's, and that of its target if this file is a symbolic link. If
    /// an absolute path does not exist, its file name is tried there too, since both files may have been moved
    /// together.
    pub fn find_linked_file(&self, name: &str) -> Option<PathBuf> {
        let real_path = self.path.canonicalize().ok()?;
        let folders = [self.path.parent()?, real_path.parent()?];
        let find_in_folders = |path: &Path| {
            folders
                .iter()
                .map(|folder| folder.join(path))
                .find(|candidate| candidate.is_file())
        };

        let named_path = Path::new(name);
        let mut location = find_in_folders(named_path);
        if location.is_none() && named_path.is_absolute() {
            location = find_in_folders(Path::new(named_path.file_name()?));
        }
        location?.canonicalize().ok()
    }
}
