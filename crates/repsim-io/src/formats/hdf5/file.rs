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

/// This keeps no file open, of which a zoo may have too many.
pub struct File {
    pub path: PathBuf,
    pub size: u64,
    pub budget: ReadBudget,
    pub storage: Storage,
    pub library: Arc<Hdf5File>,
    /// By the address of their group.
    links: RefCell<HashMap<u64, Rc<Links>>>,
    /// By the address of the object that they lead to.
    hard_links: OnceCell<HashMap<u64, HardLink>>,
}

struct HardLink {
    group: Group,
    name: String,
}

pub enum Object {
    Group(Group),
    Dataset(Arc<Dataset>),
    /// A type that has a name.
    Datatype,
    /// Why it cannot be read, though the file is sound.
    Unread(String),
}

/// Counts the objects that a reader visits, which links can multiply.
#[derive(Default)]
pub struct Visits(u64);

impl Visits {
    pub fn add(&mut self, depth: usize) -> Result<(), String> {
        self.0 += 1;
        limits::check("groups and datasets", self.0, limits::TENSORS)?;
        limits::check("levels of nesting", depth as u64, limits::NESTING)
    }
}

/// What one chunk of a file of `size` bytes may unpack to.
fn most_chunk_bytes(size: u64) -> usize {
    limits::PIECE_BYTES.min(limits::most_unpacked(size)) as usize
}

/// The decompressors for a file of `size` bytes.
pub fn filters(size: u64) -> FilterRegistry {
    let mut filters = FilterRegistry::new();
    let damaged = || LibraryError::FilterError(lzf::DAMAGED.into());
    filters.register(
        lzf::FILTER_ID,
        Box::new(move |_, packed, _| lzf::decompress(packed, most_chunk_bytes(size)).ok_or_else(damaged)),
    );
    filters
}

impl File {
    pub fn open(path: &Path, budget: ReadBudget) -> Result<Self, Fault> {
        let size = path.metadata()?.len();
        let storage = Storage::file(path);
        let source = storage.clone();
        let ranges = RangeRequestStorage::new(size, move |offset, len| {
            let mut bytes = vec![0; len];
            source
                .read_at(offset, &mut bytes)
                .map_err(std::io::Error::other)?;
            Ok(bytes)
        });
        let options = OpenOptions::default()
            .with_filter_registry(filters(size))
            .with_max_chunk_bytes(most_chunk_bytes(size))
            .with_chunk_cache_bytes(0);
        let library = Hdf5File::from_storage_with_options(Arc::new(ranges), options)
            .map(Arc::new)
            .map_err(|cause| format!("it is truncated, damaged, or no HDF5 file: {cause}"))?;
        limits::check_size(size, Some(library.superblock().eof_address))?;
        Ok(Self {
            path: path.into(),
            size,
            budget,
            storage,
            library,
            links: RefCell::default(),
            hard_links: OnceCell::new(),
        })
    }

    pub fn root(&self) -> Result<Group, Fault> {
        Ok(self.library.root_group()?)
    }

    pub fn links(&self, group: &Group) -> Result<Rc<Links>, Fault> {
        if let Some(links) = self.links.borrow().get(&group.address()) {
            return Ok(links.clone());
        }
        let links = Rc::new(links::list(&self.library, group.address())?);
        self.links.borrow_mut().insert(group.address(), links.clone());
        Ok(links)
    }

    /// The object at `address`, to which `group` has a hard link of this name.
    pub fn object(&self, group: &Group, name: &str, address: u64) -> Result<Object, Fault> {
        let header = match self.library.get_or_parse_header(address) {
            Err(LibraryError::UnsupportedLayoutClass(3)) => {
                return Ok(Object::Unread(
                    "it is a virtual dataset; give the files that it maps".into(),
                ));
            }
            Err(LibraryError::UnsupportedDatatypeClass(11)) => {
                return Ok(Object::Unread("its values are not real numbers".into()));
            }
            header => header?,
        };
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
            None => self
                .all_hard_links()
                .map(|all| self.hard_links.get_or_init(|| all))?,
        };
        hard_links
            .get(&address)
            .map(|link| self.object(&link.group, &link.name, address))
            .transpose()
    }

    fn all_hard_links(&self) -> Result<HashMap<u64, HardLink>, Fault> {
        let mut all = HashMap::new();
        let mut groups = vec![self.root()?];
        while let Some(group) = groups.pop() {
            for (name, target) in &*self.links(&group)? {
                let &LinkTarget::Hard { address } = target else {
                    continue;
                };
                if all.contains_key(&address) {
                    continue;
                }
                all.insert(
                    address,
                    HardLink {
                        group: group.clone(),
                        name: name.clone(),
                    },
                );
                limits::check("objects", all.len() as u64, limits::OBJECTS)?;
                if let Object::Group(inner) = self.object(&group, name, address)? {
                    groups.push(inner);
                }
            }
        }
        Ok(all)
    }

    /// Finds a file that this one names. If its absolute path has gone, it may have moved along with this one.
    pub fn neighbour(&self, name: &str) -> Option<PathBuf> {
        let real_path = self.path.canonicalize().ok()?;
        let folders = [self.path.parent()?, real_path.parent()?];
        let named = Path::new(name);
        let moved = named.file_name().filter(|_| named.is_absolute()).map(Path::new);
        let mut candidates = [named]
            .into_iter()
            .chain(moved)
            .flat_map(|name| folders.map(|folder| folder.join(name)));
        candidates.find(|path| path.is_file())?.canonicalize().ok()
    }
}
