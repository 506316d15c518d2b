//! Finds where a dataset's bytes can be read: in the file itself, in an external file, or unpacked from chunks.

use std::path::PathBuf;
use std::sync::Arc;

use hdf5_reader::Dataset;
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::external_files::ExternalFilesMessage;
use hdf5_reader::messages::layout::DataLayout;

use super::file::File;
use super::unpack;
use crate::array::Storage;
use crate::limits;
use crate::node::Fault;

/// Where a dataset's bytes lie, contiguous and in row-major order.
pub struct Location {
    pub storage: Storage,
    pub start: u64,
    /// The file that holds the bytes, if it is not the dataset's.
    pub elsewhere: Option<PathBuf>,
}

/// The outcome of looking for a dataset's bytes in a sound file. Damage is an error instead.
pub enum Located {
    Available(Location),
    /// Why the bytes cannot be read, such as that they were never written.
    Unavailable(String),
}

/// The size of all a dataset's values, once they are unpacked.
pub fn byte_len(dataset: &Dataset) -> Result<u64, Fault> {
    let element_bytes = dataset.raw_element_size()? as u64;
    let shape = dataset.shape();
    Ok(shape
        .iter()
        .fold(element_bytes, |bytes, &len| bytes.saturating_mul(len)))
}

pub fn locate(file: &File, dataset: &Arc<Dataset>) -> Result<Located, Fault> {
    let len = byte_len(dataset)?;
    let mut layout = None;
    for message in &file.parsed.get_or_parse_header(dataset.address())?.messages {
        match message {
            HdfMessage::ExternalFiles(external) => return in_external_file(file, external, len),
            HdfMessage::DataLayout(message) => layout = Some(message.layout.clone()),
            _ => {}
        }
    }

    // Any other layout is chunked or compact, and has to be unpacked.
    let Some(DataLayout::Contiguous { address, size }) = layout else {
        return Ok(Located::Available(Location {
            storage: unpack::lazy_storage(file, dataset, len)?,
            start: 0,
            elsewhere: None,
        }));
    };

    let superblock = file.parsed.superblock();
    if Cursor::is_undefined_offset(address, superblock.offset_size) {
        return Ok(Located::Unavailable("it was never written".into()));
    }
    let start = address.saturating_add(superblock.base_address);
    // A layout whose size disagrees with the shape is reported as an impossible size.
    let end = if size == len { start.checked_add(len) } else { None };
    limits::check_not_truncated(file.size, end)?;
    Ok(Located::Available(Location {
        storage: file.storage.clone(),
        start,
        elsewhere: None,
    }))
}

/// HDF5's external storage keeps the `len` bytes in raw files. Each *slot* names one file and a range in it. The bytes
/// are available only if the first slot has them all.
fn in_external_file(file: &File, external: &ExternalFilesMessage, len: u64) -> Result<Located, Fault> {
    let storage = file.parsed.storage();
    let superblock = file.parsed.superblock();
    let name_heap = LocalHeap::parse_at_storage(
        storage,
        external.heap_address,
        superblock.offset_size,
        superblock.length_size,
    )?;
    let first_slot = external
        .slots
        .first()
        .ok_or("its list of external files is empty")?;
    let name = name_heap.get_string_storage(first_slot.name_offset, storage)?;

    let stored_in = format!("its values are stored in the external file {name}");
    if first_slot.size < len {
        let cause = format!("{stored_in} and further pieces; copy them into one dataset, as h5repack does");
        return Ok(Located::Unavailable(cause));
    }
    let Some(path) = file.find_linked_file(&name) else {
        let cause = format!("{stored_in}, which is missing; put it beside this one");
        return Ok(Located::Unavailable(cause));
    };
    limits::check_not_truncated(path.metadata()?.len(), first_slot.offset.checked_add(len))
        .map_err(|cause| format!("{stored_in}: {cause}"))?;

    Ok(Located::Available(Location {
        storage: Storage::file(&path),
        start: first_slot.offset,
        elsewhere: Some(path),
    }))
}
