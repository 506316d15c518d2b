//! Where a dataset's chunks lie, and which filters they have passed through.
//!
//! HDF5 cuts a chunked dataset into a grid of equal boxes, and stores each on its own. A `ChunkEntry` describes one:
//! its `address` and `size` in the file, and its `offsets`, the index of its first element along each axis.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{
    ChunkEntry, collect_implicit_chunk_entries, collect_v2_chunk_entries_storage, single_chunk_entry,
};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::{Dataset, Hdf5File};

use super::file::File;
use super::index_checksums;
use crate::array::Storage;
use crate::node::Fault;

const DAMAGED: &str = "the index of its chunks is damaged";

/// A chunked dataset's grid of chunks, its filters, and the index that gives each chunk's address.
pub struct ChunkLayout {
    parsed: Arc<Hdf5File>,
    storage: Storage,
    pub dataset: Arc<Dataset>,
    pub chunk_shape: Vec<u32>,
    pub element_bytes: usize,
    pub filters: Vec<FilterDescription>,
    index_address: u64,
    /// The kind of index. `None` for the oldest, a B-tree of version 1.
    indexing: Option<ChunkIndexing>,
}

/// A box in the grid of chunks, as the indices of its first and its last chunk along each axis.
struct GridBounds {
    first: Vec<u64>,
    last: Vec<u64>,
}

impl ChunkLayout {
    /// `None` unless the dataset has chunks.
    pub fn of(file: &File, dataset: &Arc<Dataset>) -> Result<Option<Self>, Fault> {
        let mut filters = Vec::new();
        let mut layout = None;
        for message in &file.parsed.get_or_parse_header(dataset.address())?.messages {
            match message {
                HdfMessage::FilterPipeline(pipeline) => filters = pipeline.filters.clone(),
                HdfMessage::DataLayout(message) => layout = Some(message.layout.clone()),
                _ => {}
            }
        }
        let Some(DataLayout::Chunked {
            address,
            chunk_indexing,
            ..
        }) = layout
        else {
            return Ok(None);
        };

        let chunk_shape = dataset.chunks().unwrap_or_default();
        if chunk_shape.len() != dataset.ndim() || chunk_shape.is_empty() || chunk_shape.contains(&0) {
            return Err("the shape of its chunks is damaged".into());
        }
        Ok(Some(Self {
            parsed: file.parsed.clone(),
            storage: file.storage.clone(),
            dataset: dataset.clone(),
            chunk_shape,
            element_bytes: dataset.raw_element_size()?,
            filters,
            index_address: address,
            indexing: chunk_indexing,
        }))
    }

    /// A dataset has no index until its first chunk is written.
    fn has_index(&self) -> bool {
        !Cursor::is_undefined_offset(self.index_address, self.parsed.superblock().offset_size)
    }

    /// Reads at an HDF5 address, which counts from the superblock's base address.
    pub fn read_at(&self, address: u64, out: &mut [u8]) -> Result<(), Fault> {
        let offset = address + self.parsed.superblock().base_address;
        Ok(self.storage.read_at(offset, out)?)
    }

    /// The shape that the dataset may grow to. An implicit, fixed-array or extensible-array index numbers the chunks
    /// within that shape.
    fn max_shape(&self) -> &[u64] {
        self.dataset.max_dims().unwrap_or(self.dataset.shape())
    }

    pub fn chunk_rows(&self) -> u64 {
        self.chunk_shape[0].into()
    }

    /// The size of one chunk, once its filters are undone.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_shape
            .iter()
            .fold(self.element_bytes as u64, |bytes, &len| {
                bytes.saturating_mul(len.into())
            })
    }

    /// The number of chunks in a band: the chunks that lie side by side, over the same rows.
    pub fn chunks_per_band(&self) -> u64 {
        let axes = self.dataset.shape().iter().zip(&self.chunk_shape).skip(1);
        axes.fold(1, |count, (&len, &chunk_len)| {
            count.saturating_mul(len.div_ceil(chunk_len.into()))
        })
    }

    /// Verifies the checksums of the index's blocks, which `hdf5_reader` leaves out for fixed and extensible arrays.
    pub fn verify_index(&self) -> Result<(), Fault> {
        if !self.has_index() {
            return Ok(());
        }
        match self.indexing {
            Some(ChunkIndexing::FixedArray { .. }) => {
                index_checksums::verify_fixed_array(&self.parsed, self.index_address)
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                index_checksums::verify_extensible_array(&self.parsed, self.index_address)
            }
            _ => Ok(()),
        }
    }

    /// The chunks that hold some of `rows`, except those that were never written.
    pub fn chunks_in(&self, rows: &Range<u64>) -> Result<Vec<ChunkEntry>, Fault> {
        let bounds = self.grid_bounds(rows);
        let mut entries = self.look_up(&bounds)?;
        // A dataset that has shrunk may keep chunks beyond its shape.
        entries.retain(|entry| self.is_within(entry, &bounds));

        // An index records a chunk's size only if filters can change it.
        if self.filters.is_empty() {
            for entry in &mut entries {
                entry.size = self.chunk_bytes();
            }
        }

        let mut seen_offsets = HashSet::new();
        for entry in &entries {
            let is_duplicate = !seen_offsets.insert(&entry.offsets);
            if is_duplicate || !self.is_valid(entry) {
                return Err(DAMAGED.into());
            }
        }
        Ok(entries)
    }

    /// The part of the grid of chunks that holds `rows`.
    fn grid_bounds(&self, rows: &Range<u64>) -> GridBounds {
        // Start from the whole grid, and then narrow its first axis.
        let mut first = vec![0; self.chunk_shape.len()];
        let mut last = Vec::with_capacity(self.chunk_shape.len());
        for (&len, &chunk_len) in self.dataset.shape().iter().zip(&self.chunk_shape) {
            last.push(len.saturating_sub(1) / u64::from(chunk_len));
        }
        first[0] = rows.start / self.chunk_rows();
        last[0] = (rows.end - 1) / self.chunk_rows();
        GridBounds { first, last }
    }

    fn is_within(&self, entry: &ChunkEntry, bounds: &GridBounds) -> bool {
        let axes = entry.offsets.iter().zip(&self.chunk_shape);
        axes.enumerate().all(|(axis, (offset, &chunk_len))| {
            let grid_index = offset / u64::from(chunk_len);
            (bounds.first[axis]..=bounds.last[axis]).contains(&grid_index)
        })
    }

    /// Whether a chunk lies on the grid, and within the file.
    fn is_valid(&self, entry: &ChunkEntry) -> bool {
        let mut axes = entry.offsets.iter().zip(&self.chunk_shape);
        entry.offsets.len() == self.chunk_shape.len()
            && axes.all(|(offset, &len)| offset.is_multiple_of(len.into()))
            && entry.address.saturating_add(entry.size) <= self.parsed.storage().len()
    }

    /// Asks the index for the chunks within `bounds`. The result may also have chunks outside `bounds`.
    fn look_up(&self, bounds: &GridBounds) -> Result<Vec<ChunkEntry>, Fault> {
        if !self.has_index() {
            return Ok(Vec::new());
        }
        let bounds = Some((bounds.first.as_slice(), bounds.last.as_slice()));
        let storage = self.parsed.storage();
        let offset_size = self.parsed.superblock().offset_size;
        let length_size = self.parsed.superblock().length_size;
        let address = self.index_address;
        let chunk_shape = &self.chunk_shape;
        let axis_count = chunk_shape.len();

        Ok(match self.indexing {
            None => {
                let leaves = collect_btree_v1_leaves_storage(
                    storage,
                    address,
                    offset_size,
                    length_size,
                    Some(axis_count as u32),
                    chunk_shape,
                    bounds,
                )?;
                let entries = leaves
                    .into_iter()
                    .map(|(key, address)| leaf_entry(key, address, axis_count));
                entries.collect::<Option<_>>().ok_or(DAMAGED)?
            }
            Some(ChunkIndexing::SingleChunk {
                filtered_size,
                filters,
            }) => {
                vec![single_chunk_entry(address, filtered_size, filters, axis_count)]
            }
            Some(ChunkIndexing::BTreeV2) => collect_v2_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                axis_count as u32,
                chunk_shape,
                bounds,
            )?,
            Some(ChunkIndexing::Implicit) => collect_implicit_chunk_entries(
                address,
                self.max_shape(),
                chunk_shape,
                self.element_bytes,
                bounds,
                storage.len(),
            )?,
            Some(ChunkIndexing::FixedArray { .. }) => collect_fixed_array_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                self.max_shape(),
                chunk_shape,
                bounds,
            )?,
            Some(ChunkIndexing::ExtensibleArray { .. }) => collect_extensible_array_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                self.dataset.shape(),
                self.dataset.max_dims(),
                chunk_shape,
                bounds,
            )?,
        })
    }
}

/// The chunk at a leaf of a B-tree of version 1. `None` if the key is not a chunk's.
fn leaf_entry(key: BTreeV1Key, address: u64, axis_count: usize) -> Option<ChunkEntry> {
    let BTreeV1Key::RawData {
        chunk_size,
        filter_mask,
        offsets,
    } = key
    else {
        return None;
    };
    Some(ChunkEntry {
        address,
        size: chunk_size.into(),
        filter_mask,
        // A key has one more offset than the dataset has axes.
        offsets: offsets.get(..axis_count)?.to_vec(),
    })
}
