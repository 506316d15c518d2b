//! Zip files: NumPy's `.npz`, and PyTorch's `.pt` and `.pth`.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use repsim_core::Error;
use zip::{CompressionMethod, ZipArchive};

use crate::array::{Checksum, Storage};
use crate::limits;
use crate::node::Fault;

pub struct Archive {
    pub zip: ZipArchive<BufReader<File>>,
    path: Arc<PathBuf>,
    size: u64,
    /// Several tensors may lie in one member, which is checked or unpacked once.
    members: HashMap<String, (Storage, Range<u64>)>,
    /// Opened again for unpacking, and only then, so that a zoo does not hold all its files open.
    unpacking: Arc<Mutex<Option<ZipArchive<BufReader<File>>>>>,
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    format!("the archive is truncated or damaged: {cause}").into()
}

/// Some archivers for Windows write a backslash in one copy of a name.
fn with_slash(&byte: &u8) -> u8 {
    if byte == b'\\' { b'/' } else { byte }
}

fn read_directory(path: &Path) -> Result<ZipArchive<BufReader<File>>, Fault> {
    ZipArchive::new(BufReader::new(File::open(path)?)).map_err(damaged)
}

impl Archive {
    pub fn open(path: &Path, size: u64) -> Result<Self, Fault> {
        let zip = read_directory(path)?;
        limits::check("members", zip.len() as u64, limits::TENSORS)?;
        Ok(Self {
            zip,
            path: Arc::new(path.into()),
            size,
            members: HashMap::new(),
            unpacking: Arc::default(),
        })
    }

    /// The members' names. No checksum covers them, so each is compared with the copy that precedes its member.
    pub fn checked_names(&mut self) -> Result<Vec<String>, Fault> {
        const NAME_OFFSET: u64 = 30;
        let file = Storage::File(self.path.clone());
        let count = self.zip.len();
        let name = |index| {
            let member = self.zip.by_index_raw(index).map_err(damaged)?;
            let mut copy = vec![0; member.name_raw().len()];
            file.read_at(member.header_start().saturating_add(NAME_OFFSET), &mut copy)?;
            let name = member.name()?.into_owned();
            let is_alike = copy
                .iter()
                .map(with_slash)
                .eq(member.name_raw().iter().map(with_slash));
            if is_alike {
                Ok(name)
            } else {
                Err(damaged(format!("'{name}' has another name in its header")))
            }
        };
        (0..count).map(name).collect()
    }

    /// A whole member.
    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, Fault> {
        let (storage, range) = self.member(name)?;
        limits::check(
            &format!("bytes in '{name}'"),
            range.end - range.start,
            limits::PARSED_BYTES,
        )?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        storage.read_at(range.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Where a member's bytes can be read.
    pub fn member(&mut self, name: &str) -> Result<(Storage, Range<u64>), Fault> {
        if let Some(place) = self.members.get(name) {
            return Ok(place.clone());
        }
        let place = self.locate(name)?;
        self.members.insert(name.into(), place.clone());
        Ok(place)
    }

    fn locate(&mut self, name: &str) -> Result<(Storage, Range<u64>), Fault> {
        let member = self
            .zip
            .by_name(name)
            .map_err(|cause| format!("'{name}': {cause}"))?;
        let len = member.size();
        if let (CompressionMethod::Stored, Some(start)) = (member.compression(), member.data_start()) {
            limits::check_size(self.size, start.checked_add(len))?;
            let bytes = start..start + len;
            let storage = match member.crc32() {
                // PyTorch can be told to write no checksums, and then leaves them at 0.
                0 => Storage::File(self.path.clone()),
                crc => Storage::Checked(Checksum::new(self.path.clone(), name, bytes.clone(), crc).into()),
            };
            return Ok((storage, bytes));
        }
        limits::check_unpacked(&format!("'{name}'"), len, self.size)?;
        let path = self.path.clone();
        let name = name.to_owned();
        let shared = self.unpacking.clone();
        let many = member.compressed_size() < self.size / 64;
        let storage = Storage::lazy(len, move |put| {
            let fail = |cause: &dyn std::fmt::Display| {
                Error::bad_file(&path, format!("'{name}' is damaged: {cause}"))
            };
            let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
            let spare = lock().take();
            let mut zip = spare
                .map_or_else(|| read_directory(&path), Ok)
                .map_err(|cause| fail(&cause))?;
            Storage::pour(zip.by_name(&name).map_err(|cause| fail(&cause))?, len, put, fail)?;
            // Reading a long directory again for each of its members would take quadratic time.
            *lock() = many.then_some(zip);
            Ok(())
        });
        Ok((storage, 0..len))
    }
}
