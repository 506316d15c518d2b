//! Where a dataset's chunks lie, and how they are packed.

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

pub struct ChunkLayout {
    library: Arc<Hdf5File>,
    storage: Storage,
    pub dataset: Arc<Dataset>,
    pub chunk_shape: Vec<u32>,
    pub element_bytes: usize,
    pub filters: Vec<FilterDescription>,
    index_address: u64,
    /// `None` for the oldest kind, a B-tree of version 1.
    indexing: Option<ChunkIndexing>,
}

impl ChunkLayout {
    /// `None` unless the dataset has chunks.
    pub fn of(file: &File, dataset: &Arc<Dataset>) -> Result<Option<Self>, Fault> {
        let mut filters = Vec::new();
        let mut layout = None;
        for message in &file.library.get_or_parse_header(dataset.address())?.messages {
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
            library: file.library.clone(),
            storage: file.storage.clone(),
            dataset: dataset.clone(),
            chunk_shape,
            element_bytes: dataset.raw_element_size()?,
            filters,
            index_address: address,
            indexing: chunk_indexing,
        }))
    }

    fn is_written(&self) -> bool {
        !Cursor::is_undefined_offset(self.index_address, self.library.superblock().offset_size)
    }

    /// Reads at an address of the file.
    pub fn read_at(&self, address: u64, out: &mut [u8]) -> Result<(), Fault> {
        Ok(self
            .storage
            .read_at(address + self.library.superblock().base_address, out)?)
    }

    /// HDF5 numbers the chunks of an array within the shape that the dataset may grow to.
    fn greatest_shape(&self) -> &[u64] {
        self.dataset.max_dims().unwrap_or(self.dataset.shape())
    }

    pub fn chunk_rows(&self) -> u64 {
        self.chunk_shape[0].into()
    }

    /// Once it is unpacked.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_shape
            .iter()
            .fold(self.element_bytes as u64, |bytes, &len| {
                bytes.saturating_mul(len.into())
            })
    }

    /// The number of chunks that one row crosses.
    pub fn chunks_across(&self) -> u64 {
        let axes = self.dataset.shape().iter().zip(&self.chunk_shape).skip(1);
        axes.fold(1, |count, (&len, &chunk_len)| {
            count.saturating_mul(len.div_ceil(chunk_len.into()))
        })
    }

    /// Compares the checksums of its index that the library passes over.
    pub fn verify_index(&self) -> Result<(), Fault> {
        match self.indexing {
            _ if !self.is_written() => Ok(()),
            Some(ChunkIndexing::FixedArray { .. }) => {
                index_checksums::of_fixed_array(&self.library, self.index_address)
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                index_checksums::of_extensible_array(&self.library, self.index_address)
            }
            _ => Ok(()),
        }
    }

    /// The chunks that were written, of those that hold some of `rows`.
    pub fn chunks_in(&self, rows: &Range<u64>) -> Result<Vec<ChunkEntry>, Fault> {
        let axes = || self.dataset.shape().iter().zip(&self.chunk_shape);
        let mut first = vec![0; self.chunk_shape.len()];
        let mut last =
            Vec::from_iter(axes().map(|(&len, &chunk_len)| len.saturating_sub(1) / u64::from(chunk_len)));
        first[0] = rows.start / self.chunk_rows();
        last[0] = (rows.end - 1) / self.chunk_rows();
        let mut entries = self.look_up(&first, &last)?;
        // A dataset that has shrunk may keep chunks beyond its shape.
        entries.retain(|entry| {
            let places = entry
                .offsets
                .iter()
                .zip(&self.chunk_shape)
                .map(|(offset, &len)| offset / u64::from(len));
            places
                .zip(first.iter().zip(&last))
                .all(|(place, (first, last))| (first..=last).contains(&&place))
        });
        // An index records a chunk's size only if filters can change it.
        if self.filters.is_empty() {
            entries
                .iter_mut()
                .for_each(|entry| entry.size = self.chunk_bytes());
        }
        let mut corners = HashSet::new();
        let are_sound = entries
            .iter()
            .all(|entry| self.is_possible(entry) && corners.insert(&entry.offsets));
        if are_sound {
            Ok(entries)
        } else {
            Err(DAMAGED.into())
        }
    }

    /// Whether a chunk lies on the grid, and within the file.
    fn is_possible(&self, entry: &ChunkEntry) -> bool {
        let mut axes = entry.offsets.iter().zip(&self.chunk_shape);
        entry.offsets.len() == self.chunk_shape.len()
            && axes.all(|(offset, &len)| offset.is_multiple_of(len.into()))
            && entry.address.saturating_add(entry.size) <= self.library.storage().len()
    }

    /// The chunks from `first` to `last`, which are places in the grid of chunks.
    fn look_up(&self, first: &[u64], last: &[u64]) -> Result<Vec<ChunkEntry>, Fault> {
        let bounds = Some((first, last));
        let storage = self.library.storage();
        let offset_size = self.library.superblock().offset_size;
        let length_size = self.library.superblock().length_size;
        let address = self.index_address;
        let chunk_shape = &self.chunk_shape;
        let axes = chunk_shape.len();
        Ok(match self.indexing {
            _ if !self.is_written() => Vec::new(),
            None => {
                let leaves = collect_btree_v1_leaves_storage(
                    storage,
                    address,
                    offset_size,
                    length_size,
                    Some(axes as u32),
                    chunk_shape,
                    bounds,
                )?;
                let entries = leaves
                    .into_iter()
                    .map(|(key, address)| leaf_entry(key, address, axes));
                entries.collect::<Option<_>>().ok_or(DAMAGED)?
            }
            Some(ChunkIndexing::SingleChunk {
                filtered_size,
                filters,
            }) => {
                vec![single_chunk_entry(address, filtered_size, filters, axes)]
            }
            Some(ChunkIndexing::BTreeV2) => collect_v2_chunk_entries_storage(
                storage,
                address,
                offset_size,
                length_size,
                axes as u32,
                chunk_shape,
                bounds,
            )?,
            Some(ChunkIndexing::Implicit) => collect_implicit_chunk_entries(
                address,
                self.greatest_shape(),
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
                self.greatest_shape(),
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

fn leaf_entry(key: BTreeV1Key, address: u64, axes: usize) -> Option<ChunkEntry> {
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
        offsets: offsets.get(..axes)?.to_vec(),
    })
}
