//! Reads rows of a chunked dataset.
//!
//! A *window* is the rows that are held in memory at once. A *band* is the chunks that lie side by side, over the same
//! rows. A *slab* is the rows of one chunk that fall within the window.
//!
//! `hdf5_reader`'s own slicing is not used. It unpacks a chunk whole for each slice that crosses it, keeps the lists of
//! chunks that it has looked up, and misreads a dataset whose `maxshape` bounds an axis after the first.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use hdf5_reader::FilterRegistry;
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::filters::apply_pipeline_with_limit;
use ndarray::{ArrayViewD, ArrayViewMutD, AxisDescription, IxDyn, Slice};

use super::layout::ChunkLayout;
use super::streamed;
use super::windows::Method;
use crate::node::Fault;

const DAMAGED: &str = "a chunk is damaged";

/// Reads one window of rows after another. It reuses its buffers, since new ones would fragment the heap.
pub struct RowReader<'a> {
    layout: &'a ChunkLayout,
    filter_registry: FilterRegistry,
    method: Method,
    /// The band that was unpacked last.
    band: Option<Band>,
    window: Window<'a>,
    /// The bytes last read from disk: a slab, or a chunk that is still packed.
    buffer: Vec<u8>,
}

/// A band whose chunks have been unpacked into a temporary file, one after another.
struct Band {
    rows: Range<u64>,
    chunks: Vec<ChunkEntry>,
    file: File,
}

/// Some rows of the dataset, which are assembled from slabs.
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
            window.shape.push(window.in_shape_units(axis, len));
            window
                .slab_shape
                .push(window.in_shape_units(axis, chunk_len.into()));
        }
        window
    }

    /// Converts a length or an offset along `axis` to the unit of the shapes: bytes along the last axis, and elements
    /// along the others.
    fn in_shape_units(&self, axis: usize, len: u64) -> usize {
        let is_last_axis = axis + 1 == self.layout.chunk_shape.len();
        if is_last_axis {
            len as usize * self.layout.element_bytes
        } else {
            len as usize
        }
    }

    /// Moves to `rows`, and sets them to the dataset's fill value, which stays wherever a chunk was never written.
    fn reset(&mut self, rows: Range<u64>) {
        self.shape[0] = self.in_shape_units(0, rows.end - rows.start);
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
    fn slab_byte_range(&self, entry: &ChunkEntry) -> Range<u64> {
        let rows = self.slab_rows(entry);
        let chunk_start = first_row(entry);
        let row_bytes = self.layout.chunk_bytes() / self.layout.chunk_rows();
        (rows.start - chunk_start) * row_bytes..(rows.end - chunk_start) * row_bytes
    }

    /// Copies a chunk's slab into the window.
    fn copy_slab(&mut self, entry: &ChunkEntry, slab: &[u8]) -> Result<(), Fault> {
        let rows = self.slab_rows(entry);
        self.slab_shape[0] = self.in_shape_units(0, rows.end - rows.start);
        let slab = ArrayViewD::from_shape(&*self.slab_shape, slab).map_err(|_| DAMAGED)?;

        // Where the slab starts in the window.
        let mut slab_start = IxDyn::zeros(self.shape.len());
        for (axis, &offset) in entry.offsets.iter().enumerate() {
            let start = if axis == 0 {
                rows.start - self.rows.start
            } else {
                offset
            };
            slab_start[axis] = self.in_shape_units(axis, start);
        }

        // A chunk at the dataset's edge reaches beyond it, so both views are cut to their overlap.
        let mut destination =
            ArrayViewMutD::from_shape(&*self.shape, &mut self.bytes).map_err(|_| DAMAGED)?;
        destination.slice_each_axis_inplace(|AxisDescription { axis, len, .. }| {
            let start = slab_start[axis.index()];
            let end = len.min(start + slab.len_of(axis));
            Slice::from(start..end)
        });
        let source =
            slab.slice_each_axis(|AxisDescription { axis, .. }| Slice::from(..destination.len_of(axis)));
        destination.assign(&source);
        Ok(())
    }
}

/// The row of the dataset at which a chunk starts.
fn first_row(entry: &ChunkEntry) -> u64 {
    entry.offsets[0]
}

impl<'a> RowReader<'a> {
    pub fn new(layout: &'a ChunkLayout, filter_registry: FilterRegistry, method: Method) -> Self {
        Self {
            layout,
            filter_registry,
            method,
            band: None,
            window: Window::new(layout),
            buffer: Vec::new(),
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
            let bytes = self.window.slab_byte_range(&entry);
            self.buffer.resize((bytes.end - bytes.start) as usize, 0);
            self.layout
                .read_at(entry.address.saturating_add(bytes.start), &mut self.buffer)?;
            self.window.copy_slab(&entry, &self.buffer)?;
        }
        Ok(())
    }

    fn read_in_memory(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        for entry in self.layout.chunks_in(rows)? {
            let bytes = self.window.slab_byte_range(&entry);
            let chunk = self.unpack_chunk(&entry)?;
            self.window
                .copy_slab(&entry, &chunk[bytes.start as usize..bytes.end as usize])?;
        }
        Ok(())
    }

    fn read_by_bands(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        let mut row = rows.start;
        while row < rows.end {
            // If the cached band lacks `row`, it is dropped here, before the next one is unpacked.
            let cached_band = self.band.take().filter(|band| band.rows.contains(&row));
            let mut band = match cached_band {
                Some(band) => band,
                None => self.unpack_band(row)?,
            };
            for (index, entry) in (0..).zip(&band.chunks) {
                let bytes = self.window.slab_byte_range(entry);
                self.buffer.resize((bytes.end - bytes.start) as usize, 0);
                let chunk_start = index * self.layout.chunk_bytes();
                band.file.seek(SeekFrom::Start(chunk_start + bytes.start))?;
                band.file.read_exact(&mut self.buffer)?;
                self.window.copy_slab(entry, &self.buffer)?;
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

    /// Unpacks a whole chunk in memory. Fails if a filter's checksum does not match.
    fn unpack_chunk(&mut self, entry: &ChunkEntry) -> Result<Vec<u8>, Fault> {
        self.buffer.resize(entry.size as usize, 0);
        self.layout.read_at(entry.address, &mut self.buffer)?;

        // Allow one byte more than is expected. A zlib decoder that had filled its limit would stop before it reads the
        // stream's checksum.
        let chunk_bytes = self.layout.chunk_bytes() as usize;
        let max_bytes = chunk_bytes + 1;
        let chunk = apply_pipeline_with_limit(
            &self.buffer,
            &self.layout.filters,
            entry.filter_mask,
            self.layout.element_bytes,
            Some(&self.filter_registry),
            Some(max_bytes),
        )?;
        if chunk.len() != chunk_bytes {
            return Err(DAMAGED.into());
        }
        Ok(chunk)
    }
}
