//! Lists a group's links.
//!
//! `hdf5_reader`'s own listing leaves out the links that it cannot follow, and does not say which members it reached
//! through a soft or external link.

use std::collections::BTreeMap;
use std::ffi::CStr;

use hdf5_reader::Hdf5File;
use hdf5_reader::btree_v1::collect_btree_v1_leaves_storage;
use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::link::{self, LinkTarget};
use hdf5_reader::messages::link_info::LinkInfoMessage;
use hdf5_reader::messages::symbol_table_msg::SymbolTableMessage;
use hdf5_reader::symbol_table::SymbolTableNode;

use crate::limits;
use crate::node::Fault;

/// A node of a symbol table starts with a signature, a version, a reserved byte, and its count of entries as a u16.
const NODE_HEADER_BYTES: usize = 8;
const NODE_COUNT_OFFSET: usize = 6;
/// An entry of a symbol table has two addresses, whose size depends on the file, and then these bytes: a cache type, a
/// reserved word and a scratch pad. The cache type says what the scratch pad holds.
const ENTRY_FIXED_BYTES: usize = 4 + 4 + 16;
/// The cache type of an entry whose scratch pad starts with the offset of a soft link's path.
const SOFT_LINK: u32 = 2;
/// The limit on a link's name, or on the path of a soft link.
const MAX_PATH_BYTES: u64 = 4 * limits::NAME_BYTES;

/// What each name in a group leads to.
pub type Links = BTreeMap<String, LinkTarget>;

/// The links of the group whose header is at `address`.
pub fn list(file: &Hdf5File, address: u64) -> Result<Links, Fault> {
    let mut links = Links::new();
    for message in &file.get_or_parse_header(address)?.messages {
        match message {
            HdfMessage::Link(link) => {
                links.insert(link.name.clone(), link.target.clone());
            }
            HdfMessage::LinkInfo(info) => links.append(&mut in_heap(file, info)?),
            HdfMessage::SymbolTable(table) => links.append(&mut in_symbol_table(file, table)?),
            _ => {}
        }
    }
    Ok(links)
}

/// A group of many links keeps them in a fractal heap, which a B-tree indexes.
fn in_heap(file: &Hdf5File, info: &LinkInfoMessage) -> Result<Links, Fault> {
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let mut links = Links::new();
    if Cursor::is_undefined_offset(info.fractal_heap_address, offset_size) {
        return Ok(links);
    }

    let heap = FractalHeap::parse_at_storage(storage, info.fractal_heap_address, offset_size, length_size)?;
    let index =
        BTreeV2Header::parse_at_storage(storage, info.btree_name_index_address, offset_size, length_size)?;
    // The last three arguments serve only a B-tree of a dataset's chunks.
    let records =
        collect_btree_v2_records_storage(storage, &index, offset_size, length_size, None, &[], None)?;

    let mut cache = FractalHeapDirectBlockCache::default();
    for record in records {
        let BTreeV2Record::LinkNameHash { heap_id, .. } = record else {
            continue;
        };
        let bytes =
            heap.get_object_storage_cached(&heap_id, storage, offset_size, length_size, &mut cache)?;
        let link = link::parse(&mut Cursor::new(&bytes), offset_size, length_size, bytes.len())?;
        links.insert(link.name, link.target);
    }
    Ok(links)
}

/// A group in the oldest format, which h5py writes by default, has a symbol table.
fn in_symbol_table(file: &Hdf5File, table: &SymbolTableMessage) -> Result<Links, Fault> {
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let heap = LocalHeap::parse_at_storage(storage, table.heap_address, offset_size, length_size)?;
    let heap_data = storage.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    // The last three arguments serve only a B-tree of a dataset's chunks.
    let nodes = collect_btree_v1_leaves_storage(
        storage,
        table.btree_address,
        offset_size,
        length_size,
        None,
        &[],
        None,
    )?;

    let mut links = Links::new();
    for (_, address) in nodes {
        for entry in symbol_table_node(file, address)?.entries {
            let target = if entry.cache_type == SOFT_LINK {
                let path_offset = Cursor::new(&entry.scratch).read_u32_le()?;
                LinkTarget::Soft {
                    path: heap_text(&heap_data, path_offset.into())?,
                }
            } else {
                LinkTarget::Hard {
                    address: entry.object_header_address,
                }
            };
            let name = heap_text(&heap_data, entry.link_name_offset)?;
            if links.insert(name, target).is_some() {
                return Err("a group is damaged: it has a name twice".into());
            }
        }
    }
    Ok(links)
}

fn symbol_table_node(file: &Hdf5File, address: u64) -> Result<SymbolTableNode, Fault> {
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;

    let header = storage.read_range(address, NODE_HEADER_BYTES)?;
    let count = u16::from_le_bytes([header[NODE_COUNT_OFFSET], header[NODE_COUNT_OFFSET + 1]]);
    let entry_bytes = 2 * usize::from(offset_size) + ENTRY_FIXED_BYTES;
    let bytes = storage.read_range(address, NODE_HEADER_BYTES + usize::from(count) * entry_bytes)?;
    Ok(SymbolTableNode::parse(
        &mut Cursor::new(&bytes),
        offset_size,
        length_size,
    )?)
}

/// The text that starts at `offset` of a local heap's data, and ends at a NUL.
fn heap_text(heap_data: &[u8], offset: u64) -> Result<String, Fault> {
    let tail = heap_data.get(offset as usize..).unwrap_or_default();
    let text = CStr::from_bytes_until_nul(tail).map_err(|_| "a name is damaged")?;
    limits::check("bytes in a name", text.count_bytes() as u64, MAX_PATH_BYTES)?;
    Ok(text.to_string_lossy().into_owned())
}
