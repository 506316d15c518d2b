//! Reads rows of a chunked dataset.
//!
//! The library's own reader unpacks a chunk whole for each slice that crosses it, keeps the lists of chunks that it has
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

/// Its buffers serve again and again, since new ones would fragment the heap.
pub struct RowReader<'a> {
    layout: &'a ChunkLayout,
    registry: FilterRegistry,
    method: Method,
    band: Option<Band>,
    window: Window<'a>,
    /// A packed chunk, or some rows of an unpacked one.
    slab: Vec<u8>,
}

/// Chunks that lie side by side, unpacked one after another into a temporary file.
struct Band {
    rows: Range<u64>,
    chunks: Vec<ChunkEntry>,
    file: File,
}

/// Rows of the dataset. Its shapes count bytes along their last axis.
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

    /// What `len` indices of an axis take in a shape.
    fn extent(&self, axis: usize, len: u64) -> usize {
        len as usize
            * if axis + 1 == self.layout.chunk_shape.len() {
                self.layout.element_bytes
            } else {
                1
            }
    }

    /// Moves to `rows`, which have the fill value until chunks are copied in.
    fn reset(&mut self, rows: Range<u64>) {
        self.shape[0] = self.extent(0, rows.end - rows.start);
        self.rows = rows;
        self.bytes.clear();
        self.bytes.resize(self.shape.iter().product(), 0);
        let fill = self
            .layout
            .dataset
            .fill_value()
            .and_then(|fill| fill.value.as_ref());
        if let Some(fill) = fill.filter(|fill| fill.iter().any(|&byte| byte != 0)) {
            self.bytes
                .chunks_exact_mut(fill.len())
                .for_each(|place| place.copy_from_slice(fill));
        }
    }

    /// The rows that it shares with a chunk.
    fn rows_of(&self, entry: &ChunkEntry) -> Range<u64> {
        self.rows.start.max(entry.offsets[0])..self.rows.end.min(entry.offsets[0] + self.layout.chunk_rows())
    }

    /// Where those lie in the unpacked chunk.
    fn bytes_of(&self, entry: &ChunkEntry) -> Range<u64> {
        let rows = self.rows_of(entry);
        let row_bytes = self.layout.chunk_bytes() / self.layout.chunk_rows();
        (rows.start - entry.offsets[0]) * row_bytes..(rows.end - entry.offsets[0]) * row_bytes
    }

    /// Copies [those bytes](Self::bytes_of) into their place.
    fn copy(&mut self, entry: &ChunkEntry, slab: &[u8]) -> Result<(), Fault> {
        let rows = self.rows_of(entry);
        self.slab_shape[0] = self.extent(0, rows.end - rows.start);
        let slab = ArrayViewD::from_shape(&*self.slab_shape, slab).map_err(|_| DAMAGED)?;
        let mut corner = IxDyn::zeros(self.shape.len());
        for (axis, &offset) in entry.offsets.iter().enumerate() {
            corner[axis] = self.extent(
                axis,
                if axis == 0 {
                    rows.start - self.rows.start
                } else {
                    offset
                },
            );
        }
        let mut target = ArrayViewMutD::from_shape(&*self.shape, &mut self.bytes).map_err(|_| DAMAGED)?;
        target.slice_each_axis_inplace(|each| {
            let start = corner[each.axis.0];
            Slice::from(start..each.len.min(start + slab.len_of(each.axis)))
        });
        let within_dataset = slab.slice_each_axis(|each| Slice::from(..target.len_of(each.axis)));
        target.assign(&within_dataset);
        Ok(())
    }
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

    /// A band is unpacked once if the rows are asked for in order.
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
            let bytes = self.window.bytes_of(&entry);
            self.slab.resize((bytes.end - bytes.start) as usize, 0);
            self.layout
                .read_at(entry.address.saturating_add(bytes.start), &mut self.slab)?;
            self.window.copy(&entry, &self.slab)?;
        }
        Ok(())
    }

    fn read_in_memory(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        for entry in self.layout.chunks_in(rows)? {
            let bytes = self.window.bytes_of(&entry);
            let chunk = self.unpacked(&entry)?;
            self.window
                .copy(&entry, &chunk[bytes.start as usize..bytes.end as usize])?;
        }
        Ok(())
    }

    fn read_by_bands(&mut self, rows: &Range<u64>) -> Result<(), Fault> {
        let mut row = rows.start;
        while row < rows.end {
            let mut band = match self.band.take().filter(|band| band.rows.contains(&row)) {
                Some(band) => band,
                None => self.band_of(row)?,
            };
            for (place, entry) in (0..).zip(&band.chunks) {
                let bytes = self.window.bytes_of(entry);
                self.slab.resize((bytes.end - bytes.start) as usize, 0);
                band.file
                    .seek(SeekFrom::Start(place * self.layout.chunk_bytes() + bytes.start))?;
                band.file.read_exact(&mut self.slab)?;
                self.window.copy(entry, &self.slab)?;
            }
            row = band.rows.end;
            self.band = Some(band);
        }
        Ok(())
    }

    fn band_of(&mut self, row: u64) -> Result<Band, Fault> {
        let start = row - row % self.layout.chunk_rows();
        let rows = start..start + self.layout.chunk_rows();
        let chunks = self.layout.chunks_in(&rows)?;
        let mut file = tempfile::tempfile()?;
        for entry in &chunks {
            if self.method == Method::Bands {
                file.write_all(&self.unpacked(entry)?)?;
            } else if io::copy(&mut streamed::unpack(self.layout, entry)?, &mut file)?
                != self.layout.chunk_bytes()
            {
                return Err(DAMAGED.into());
            }
        }
        Ok(Band { rows, chunks, file })
    }

    /// A whole chunk. Its filters compare their checksums.
    fn unpacked(&mut self, entry: &ChunkEntry) -> Result<Vec<u8>, Fault> {
        let ChunkLayout {
            filters,
            element_bytes,
            ..
        } = self.layout;
        let chunk_bytes = self.layout.chunk_bytes() as usize;
        self.slab.resize(entry.size as usize, 0);
        self.layout.read_at(entry.address, &mut self.slab)?;
        // With no room for one more byte, a zlib stream would not be read as far as its checksum.
        let most_bytes = Some(chunk_bytes + 1);
        let registry = Some(&self.registry);
        let chunk = apply_pipeline_with_limit(
            &self.slab,
            filters,
            entry.filter_mask,
            *element_bytes,
            registry,
            most_bytes,
        )?;
        if chunk.len() == chunk_bytes {
            Ok(chunk)
        } else {
            Err(DAMAGED.into())
        }
    }
}
