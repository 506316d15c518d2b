//! Reads rows by way of their band, which is the chunks that lie side by side. Each chunk of the band is unpacked once,
//! into a temporary file, so neither a chunk nor the band need fit in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use hdf5_reader::FilterRegistry;
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::filters::apply_pipeline_with_limit;
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD, Slice};

use super::layout::ChunkLayout;
use super::streamed;
use crate::node::Fault;

const DAMAGED: &str = "a chunk is damaged";

pub struct BandReader<'a> {
    layout: &'a ChunkLayout,
    registry: FilterRegistry,
    /// Whether a chunk is too large to be unpacked in memory.
    is_streamed: bool,
    band: Option<Band>,
}

struct Band {
    rows: Range<u64>,
    chunks: Vec<ChunkEntry>,
    /// The chunks one after another, unless they have no filters and are read in place.
    unpacked: Option<File>,
}

impl<'a> BandReader<'a> {
    pub fn new(layout: &'a ChunkLayout, registry: FilterRegistry, is_streamed: bool) -> Self {
        Self { layout, registry, is_streamed, band: None }
    }

    /// A band is unpacked once if the rows are asked for in order.
    pub fn read_rows(&mut self, mut rows: Range<u64>) -> Result<Vec<u8>, Fault> {
        let dataset = &self.layout.dataset;
        let mut shape = self.in_bytes(dataset.shape().iter().copied());
        shape[0] = (rows.end - rows.start) as usize * self.unit(0);
        let mut out = ArrayD::zeros(shape);
        if let Some(fill) = dataset.fill_value().and_then(|fill| fill.value.as_ref()) {
            out.iter_mut().zip(fill.iter().cycle()).for_each(|(place, &byte)| *place = byte);
        }
        let mut rest = out.view_mut();
        while !rows.is_empty() {
            let band = match self.band.take().filter(|band| band.rows.contains(&rows.start)) {
                Some(band) => band,
                None => self.band_of(rows.start)?,
            };
            let end = rows.end.min(band.rows.end);
            let (now, later) = rest.split_at(ndarray::Axis(0), (end - rows.start) as usize * self.unit(0));
            self.copy_rows(&band, rows.start..end, now)?;
            rest = later;
            rows.start = end;
            self.band = Some(band);
        }
        Ok(out.into_raw_vec_and_offset().0)
    }

    /// The arrays here count bytes along their last axis.
    fn unit(&self, axis: usize) -> usize {
        if axis + 1 == self.layout.chunk_shape.len() { self.layout.element_bytes } else { 1 }
    }

    fn in_bytes(&self, lengths: impl Iterator<Item = u64>) -> Vec<usize> {
        lengths.enumerate().map(|(axis, len)| len as usize * self.unit(axis)).collect()
    }

    fn band_of(&self, row: u64) -> Result<Band, Fault> {
        let start = row - row % self.layout.chunk_rows();
        let rows = start..start + self.layout.chunk_rows();
        let chunks = self.layout.chunks_in(&rows)?;
        if self.layout.filters.is_empty() {
            return Ok(Band { rows, chunks, unpacked: None });
        }
        let mut unpacked = tempfile::tempfile()?;
        for entry in &chunks {
            if self.unpack(entry, &mut unpacked)? != self.layout.chunk_bytes() {
                return Err(DAMAGED.into());
            }
        }
        Ok(Band { rows, chunks, unpacked: Some(unpacked) })
    }

    /// Appends a chunk's values to `out`, and gives their size.
    fn unpack(&self, entry: &ChunkEntry, out: &mut File) -> Result<u64, Fault> {
        let layout = self.layout;
        if self.is_streamed {
            return Ok(io::copy(&mut streamed::unpack(layout, entry)?, out)?);
        }
        let packed = layout.library.storage().read_range(entry.address, entry.size as usize)?;
        let most_bytes = Some(2 * layout.chunk_bytes() as usize + 64);
        let registry = Some(&self.registry);
        let bytes = apply_pipeline_with_limit(
            &packed,
            &layout.filters,
            entry.filter_mask,
            layout.element_bytes,
            registry,
            most_bytes,
        )?;
        out.write_all(&bytes)?;
        Ok(bytes.len() as u64)
    }

    /// Fills `out` with some rows of one band.
    fn copy_rows(&self, band: &Band, rows: Range<u64>, mut out: ArrayViewMutD<u8>) -> Result<(), Fault> {
        let mut slab_shape = self.in_bytes(self.layout.chunk_shape.iter().map(|&len| len.into()));
        slab_shape[0] = out.shape()[0];
        let row_bytes = self.layout.chunk_bytes() / self.layout.chunk_rows();
        let slab_bytes = (rows.start - band.rows.start) * row_bytes..(rows.end - band.rows.start) * row_bytes;
        for (place, entry) in band.chunks.iter().enumerate() {
            let bytes = self.read_chunk(band, place, slab_bytes.clone())?;
            let slab = ArrayViewD::from_shape(&*slab_shape, &bytes).map_err(|_| DAMAGED)?;
            let mut corner = self.in_bytes(entry.offsets.iter().copied());
            corner[0] = 0;
            let mut target = out.slice_each_axis_mut(|each| {
                let start = corner[each.axis.0];
                Slice::from(start..each.len.min(start + slab_shape[each.axis.0]))
            });
            let within_dataset = slab.slice_each_axis(|each| Slice::from(..target.len_of(each.axis)));
            target.assign(&within_dataset);
        }
        Ok(())
    }

    /// Some bytes of the chunk at `place` in a band.
    fn read_chunk(&self, band: &Band, place: usize, bytes: Range<u64>) -> Result<Vec<u8>, Fault> {
        let len = (bytes.end - bytes.start) as usize;
        let Some(mut unpacked) = band.unpacked.as_ref() else {
            let address = band.chunks[place].address.saturating_add(bytes.start);
            return Ok(self.layout.library.storage().read_range(address, len)?.to_vec());
        };
        let mut out = vec![0; len];
        unpacked.seek(SeekFrom::Start(place as u64 * self.layout.chunk_bytes() + bytes.start))?;
        unpacked.read_exact(&mut out)?;
        Ok(out)
    }
}
