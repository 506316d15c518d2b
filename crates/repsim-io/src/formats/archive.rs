//! Zip files: NumPy's `.npz`, and PyTorch's `.pt` and `.pth`.
//!
//! A *member* is one file in the archive. It is listed twice: in the central directory at the archive's end, and in a
//! local header before its contents.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::Error;
use zip::{CompressionMethod, ZipArchive};

use crate::array::{Checksum, SharedFile, Sink, Storage};
use crate::limits;
use crate::node::Fault;

/// Where a member's name starts within its local header.
const LOCAL_NAME_OFFSET: u64 = 30;
/// A member is small if its compressed size is below the archive's size divided by this number.
const SMALL_MEMBER_DIVISOR: u64 = 64;

type ZipReader = ZipArchive<BufReader<File>>;

/// An open zip file.
pub struct Archive {
    pub zip: ZipReader,
    file: Arc<SharedFile>,
    size: u64,
    /// The members that have been located. Several tensors may lie in one, which is then checked or unpacked once.
    member_cache: HashMap<String, Member>,
    /// A reader that the compressed members pass on to each other, to save reading the central directory again. They do
    /// not share `zip`, since that would keep every file of a zoo open.
    idle_reader: Arc<Mutex<Option<ZipReader>>>,
}

/// Where the uncompressed contents of an archive's member can be read.
#[derive(Clone)]
pub struct Member {
    pub storage: Storage,
    pub bytes: Range<u64>,
}

impl Member {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

fn damaged(cause: impl Display) -> Fault {
    format!("the archive is truncated or damaged: {cause}").into()
}

/// Compares the two copies of a member's name. Some archivers for Windows write backslashes in only one of them.
fn is_same_name(first: &[u8], second: &[u8]) -> bool {
    let with_slash = |&byte: &u8| if byte == b'\\' { b'/' } else { byte };
    first.iter().map(with_slash).eq(second.iter().map(with_slash))
}

/// Opens a zip file, and reads its central directory.
fn open_zip(path: &Path) -> Result<ZipReader, Fault> {
    ZipArchive::new(BufReader::new(File::open(path)?)).map_err(damaged)
}

impl Archive {
    pub fn open(path: &Path, size: u64) -> Result<Self, Fault> {
        let zip = open_zip(path)?;
        limits::check("members", zip.len() as u64, limits::TENSORS)?;
        Ok(Self {
            zip,
            file: SharedFile::new(path),
            size,
            member_cache: HashMap::new(),
            idle_reader: Arc::default(),
        })
    }

    /// The members' names. No checksum covers them, so each name in the central directory is compared with its
    /// copy in the local header.
    pub fn checked_names(&mut self) -> Result<Vec<String>, Fault> {
        let file = Storage::File(self.file.clone());
        let mut names = Vec::new();
        for index in 0..self.zip.len() {
            let member = self.zip.by_index_raw(index).map_err(damaged)?;
            let mut local_name = vec![0; member.name_raw().len()];
            let local_name_start = member.header_start().saturating_add(LOCAL_NAME_OFFSET);
            file.read_at(local_name_start, &mut local_name)?;

            let name = member.name()?.into_owned();
            if !is_same_name(&local_name, member.name_raw()) {
                return Err(damaged(format!("'{name}' has another name in its header")));
            }
            names.push(name);
        }
        Ok(names)
    }

    /// Reads a whole member into memory.
    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, Fault> {
        let member = self.member(name)?;
        limits::check(&format!("bytes in '{name}'"), member.size(), limits::PARSED_BYTES)?;
        let mut contents = vec![0; member.size() as usize];
        member.storage.read_at(member.bytes.start, &mut contents)?;
        Ok(contents)
    }

    /// Finds a member, without reading its contents.
    pub fn member(&mut self, name: &str) -> Result<Member, Fault> {
        if let Some(member) = self.member_cache.get(name) {
            return Ok(member.clone());
        }
        let member = self.locate(name)?;
        self.member_cache.insert(name.into(), member.clone());
        Ok(member)
    }

    fn locate(&mut self, name: &str) -> Result<Member, Fault> {
        let entry = self
            .zip
            .by_name(name)
            .map_err(|cause| format!("'{name}': {cause}"))?;
        let len = entry.size();

        // A member that is not compressed is read in place.
        if entry.compression() == CompressionMethod::Stored
            && let Some(start) = entry.data_start()
        {
            limits::check_not_truncated(self.size, start.checked_add(len))?;
            let bytes = start..start + len;
            let storage = match entry.crc32() {
                // PyTorch can be told to write no checksums, and then leaves them at 0.
                0 => Storage::File(self.file.clone()),
                crc => Storage::Checked(Checksum::new(self.file.clone(), name, bytes.clone(), crc).into()),
            };
            return Ok(Member { storage, bytes });
        }

        limits::check_unpacked(&format!("'{name}'"), len, self.size)?;
        let compressed = CompressedMember {
            file: self.file.clone(),
            name: name.to_owned(),
            len,
            is_small: entry.compressed_size() < self.size / SMALL_MEMBER_DIVISOR,
            idle_reader: self.idle_reader.clone(),
        };
        Ok(Member {
            storage: Storage::lazy(len, move |put| compressed.unpack(put)),
            bytes: 0..len,
        })
    }
}

/// What it takes to unpack a member on first use, when its [`Archive`] may be long closed.
struct CompressedMember {
    file: Arc<SharedFile>,
    name: String,
    /// The uncompressed size.
    len: u64,
    is_small: bool,
    idle_reader: Arc<Mutex<Option<ZipReader>>>,
}

impl CompressedMember {
    /// Hands the uncompressed bytes to `put`, in order.
    fn unpack(&self, put: Sink) -> repsim_core::Result<()> {
        let damaged = |cause: &dyn Display| {
            Error::bad_file(&self.file.path, format!("'{}' is damaged: {cause}", self.name))
        };
        let lock = || self.idle_reader.lock().unwrap_or_else(PoisonError::into_inner);

        let idle_reader = lock().take();
        let mut zip = match idle_reader {
            Some(zip) => zip,
            None => open_zip(&self.file.path).map_err(|cause| damaged(&cause))?,
        };
        let contents = zip.by_name(&self.name).map_err(|cause| damaged(&cause))?;
        Storage::copy_exact(contents, self.len, put, damaged)?;

        // Keep the reader only after a small member. Small members suggest a long central directory, and reading the
        // directory again for each member would take quadratic time.
        *lock() = self.is_small.then_some(zip);
        Ok(())
    }
}
