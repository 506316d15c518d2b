//! Reads rows of a chunked dataset.
//!
//! `hdf5_reader` itself unpacks a chunk whole for each slice that crosses it, keeps the lists of chunks that it has
//! looked up, and misreads a dataset whose `maxshape` bounds a later axis.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use hdf5_reader::FilterRegistry;
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::filters::apply_pipeline_with_limit;
use ndarray::{ArrayViewD, ArrayViewMutD, IxDyn, Slice};

use super::layout::ChunkLayout;
use super::streamed;
use super::windows::Method;
use crate::node::Fault;

const DAMAGED: &str = "a chunk is damaged";

/// Reads one window of rows after another. It reuses its buffers, since new ones would fragment the heap.
pub struct RowReader<'a> {
    layout: &'a ChunkLayout,
    registry: FilterRegistry,
    method: Method,
    /// The band that was unpacked last.
    band: Option<Band>,
    window: Window<'a>,
    /// A packed chunk, or some rows of an unpacked one.
    slab: Vec<u8>,
}

/// The chunks that cover the same rows, unpacked one after another into a temporary file.
struct Band {
    rows: Range<u64>,
    chunks: Vec<ChunkEntry>,
    file: File,
}

/// Some rows of the dataset, which are assembled from slabs. A slab is the rows that one chunk shares with the window.
///
/// `shape` and `slab_shape` describe arrays of bytes: the length of the last axis is multiplied by the size of an
/// element. So 4 × 10 values of f32 have the shape [4, 40].
struct Window<'a> {
    layout: &'a ChunkLayout,
    rows: Range<u64>,
    shape: Vec<usize>,
    slab_shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    fn new(layout: &'a ChunkLayout) -> Self {
        let mut window = Self {
            layout,
            rows: 0..0,
            shape: Vec::new(),
            slab_shape: Vec::new(),
            bytes: Vec::new(),
        };
        for (axis, (&len, &chunk_len)) in layout.dataset.shape().iter().zip(&layout.chunk_shape).enumerate() {
            window.shape.push(window.extent(axis, len));
            window.slab_shape.push(window.extent(axis, chunk_len.into()));
        }
        window
    }

    /// Converts a count of elements along `axis` to the unit of the shapes, which is bytes along the last axis.
    fn extent(&self, axis: usize, len: u64) -> usize {
        let is_last_axis = axis + 1 == self.layout.chunk_shape.len();
        if is_last_axis {
            len as usize * self.layout.element_bytes
        } else {
            len as usize
        }
    }

    /// Moves to `rows`, which have the fill value until chunks are copied in.
    fn reset(&mut self, rows: Range<u64>) {
        self.shape[0] = self.extent(0, rows.end - rows.start);
        self.rows = rows;
        self.bytes.clear();
        self.bytes.resize(self.shape.iter().product(), 0);

        if let Some(fill) = self.layout.dataset.fill_value()
            && let Some(fill_bytes) = &fill.value
            && fill_bytes.iter().any(|&byte| byte != 0)
        {
            for element in self.bytes.chunks_exact_mut(fill_bytes.len()) {
                element.copy_from_slice(fill_bytes);
            }
        }
    }

    /// The rows of the dataset that this window shares with a chunk.
    fn slab_rows(&self, entry: &ChunkEntry) -> Range<u64> {
        let chunk_start = first_row(entry);
        let chunk_end = chunk_start + self.layout.chunk_rows();
        self.rows.start.max(chunk_start)..self.rows.end.min(chunk_end)
    }

    /// Where a chunk's slab lies in the unpacked chunk.
    fn slab_bytes(&self, entry: &ChunkEntry) -> Range<u64> {
        let rows = self.slab_rows(entry);
        let chunk_start = first_row(entry);
        let row_bytes = self.layout.chunk_bytes() / self.layout.chunk_rows();
        (rows.start - chunk_start) * row_bytes..(rows.end - chunk_start) * row_bytes
    }

    /// Copies a chunk's slab into the window.
    fn copy_slab(&mut self, entry: &ChunkEntry, slab: &[u8]) -> Result<(), Fault> {
        let rows = self.slab_rows(entry);
        self.slab_shape[0] = self.extent(0, rows.end - rows.start);
        let slab = ArrayViewD::from_shape(&*self.slab_shape, slab).map_err(|_| DAMAGED)?;

        // Where the slab starts in the window.
        let mut corner = IxDyn::zeros(self.shape.len());
        for (axis, &offset) in entry.offsets.iter().enumerate() {
            let start = if axis == 0 {
                rows.start - self.rows.start
            } else {
                offset
            };
            corner[axis] = self.extent(axis, start);
        }

        // A chunk at the dataset's edge reaches beyond it, so both views are cut to their overlap.
        let mut destination =
            ArrayViewMutD::from_shape(&*self.shape, &mut self.bytes).map_err(|_| DAMAGED)?;
        destination.slice_each_axis_inplace(|description| {
            let start = corner[description.axis.index()];
            let end = description.len.min(start + slab.len_of(description.axis));
            Slice::from(start..end)
        });
        let source = slab.slice_each_axis(|description| Slice::from(..destination.len_of(description.axis)));
        destination.assign(&source);
        Ok(())
    }
}

/// The row of the dataset at which a chunk starts.
fn first_row(entry: &ChunkEntry) -> u64 {
    entry.offsets[0]
}

impl<'a> RowReader<'a> {
    pub fn new(layout: &'a ChunkLayout, registry: FilterRegistry, method: Method) -> Self {
        Self {
            layout,
            registry,
            method,
            band: None,
            window: Window::new(layout),
            slab: Vec::new(),
        }
    }

    /// The bytes of `rows`, in row-major order. If windows are read in order, each band is unpacked only once.
    pub fn read(&mut self, rows: Range<u64>) -> Result<&[u8], Fault> {
        self.window.reset(rows.clone());
        match self.method {
            Method::InPlace => self.read_in_place(&rows)?,
            Method::InMemory => self.read_in_memory(&rows)?,
            Method::Bands | Method::StreamedBands => self.read_by_bands(&rows)?,
        }
        Ok(&self.window.bytes)
    }

    fn read_in_place(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        for entry in self.layout.chunks_in(rows)? {
            let bytes = self.window.slab_bytes(&entry);
            self.slab.resize((bytes.end - bytes.start) as usize, 0);
            self.layout
                .read_at(entry.address.saturating_add(bytes.start), &mut self.slab)?;
            self.window.copy_slab(&entry, &self.slab)?;
        }
        Ok(())
    }

    fn read_in_memory(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        for entry in self.layout.chunks_in(rows)? {
            let bytes = self.window.slab_bytes(&entry);
            let chunk = self.unpack_chunk(&entry)?;
            self.window
                .copy_slab(&entry, &chunk[bytes.start as usize..bytes.end as usize])?;
        }
        Ok(())
    }

    fn read_by_bands(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        let mut row = rows.start;
        while row < rows.end {
            // A band that has been passed is dropped before the next one is unpacked.
            let cached_band = self.band.take().filter(|band| band.rows.contains(&row));
            let mut band = match cached_band {
                Some(band) => band,
                None => self.unpack_band(row)?,
            };
            for (index, entry) in (0..).zip(&band.chunks) {
                let bytes = self.window.slab_bytes(entry);
                self.slab.resize((bytes.end - bytes.start) as usize, 0);
                let chunk_start = index * self.layout.chunk_bytes();
                band.file.seek(SeekFrom::Start(chunk_start + bytes.start))?;
                band.file.read_exact(&mut self.slab)?;
                self.window.copy_slab(entry, &self.slab)?;
            }
            row = band.rows.end;
            self.band = Some(band);
        }
        Ok(())
    }

    /// Unpacks the band that holds `row`.
    fn unpack_band(&mut self, row: u64) -> Result<Band, Fault> {
        let start = row - row % self.layout.chunk_rows();
        let rows = start..start + self.layout.chunk_rows();
        let chunks = self.layout.chunks_in(&rows)?;
        let mut file = tempfile::tempfile()?;
        for entry in &chunks {
            if self.method == Method::Bands {
                file.write_all(&self.unpack_chunk(entry)?)?;
            } else {
                let mut chunk = streamed::unpack(self.layout, entry)?;
                let copied_bytes = io::copy(&mut chunk, &mut file)?;
                if copied_bytes != self.layout.chunk_bytes() {
                    return Err(DAMAGED.into());
                }
            }
        }
        Ok(Band { rows, chunks, file })
    }

    /// Unpacks a whole chunk in memory. Its filters compare their checksums.
    fn unpack_chunk(&mut self, entry: &ChunkEntry) -> Result<Vec<u8>, Fault> {
        self.slab.resize(entry.size as usize, 0);
        self.layout.read_at(entry.address, &mut self.slab)?;

        // With no room for one more byte, a zlib stream would not be read as far as its checksum.
        let chunk_bytes = self.layout.chunk_bytes() as usize;
        let max_bytes = chunk_bytes + 1;
        let chunk = apply_pipeline_with_limit(
            &self.slab,
            &self.layout.filters,
            entry.filter_mask,
            self.layout.element_bytes,
            Some(&self.registry),
            Some(max_bytes),
        )?;
        if chunk.len() != chunk_bytes {
            return Err(DAMAGED.into());
        }
        Ok(chunk)
    }
}
