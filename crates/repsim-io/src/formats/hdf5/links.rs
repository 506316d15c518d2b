//! Lists a group's links. The library's own listing leaves out those that it cannot follow, and follows the others unseen.

use std::collections::BTreeMap;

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

/// What each name leads to.
pub type Links = BTreeMap<String, LinkTarget>;

/// Of the group whose header is at `address`.
pub fn list(file: &Hdf5File, address: u64) -> Result<Links, Fault> {
    let mut links = Links::new();
    for message in &file.get_or_parse_header(address)?.messages {
        match message {
            HdfMessage::Link(link) => drop(links.insert(link.name.clone(), link.target.clone())),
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
    const NODE_HEADER_BYTES: usize = 8;
    const SOFT_LINK: u32 = 2;
    let storage = file.storage();
    let offset_size = file.superblock().offset_size;
    let length_size = file.superblock().length_size;
    let entry_bytes = 2 * usize::from(offset_size) + 24;
    let heap = LocalHeap::parse_at_storage(storage, table.heap_address, offset_size, length_size)?;
    let names = storage.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    let name_at = |offset: u64| -> Result<String, Fault> {
        let rest = names.get(offset as usize..).unwrap_or_default();
        let name = std::ffi::CStr::from_bytes_until_nul(rest).map_err(|_| "a name is damaged")?;
        limits::check(
            "bytes in a name",
            name.count_bytes() as u64,
            4 * limits::NAME_BYTES,
        )?;
        Ok(name.to_string_lossy().into_owned())
    };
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
        let header = storage.read_range(address, NODE_HEADER_BYTES)?;
        let count = usize::from(u16::from_le_bytes([header[6], header[7]]));
        let bytes = storage.read_range(address, NODE_HEADER_BYTES + count * entry_bytes)?;
        for entry in SymbolTableNode::parse(&mut Cursor::new(&bytes), offset_size, length_size)?.entries {
            let target = match entry.cache_type {
                SOFT_LINK => LinkTarget::Soft {
                    path: name_at(Cursor::new(&entry.scratch).read_u32_le()?.into())?,
                },
                _ => LinkTarget::Hard {
                    address: entry.object_header_address,
                },
            };
            if links.insert(name_at(entry.link_name_offset)?, target).is_some() {
                return Err("a group is damaged: it has a name twice".into());
            }
        }
    }
    Ok(links)
}
