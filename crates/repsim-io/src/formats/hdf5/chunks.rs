//! Unpacks a dataset that does not lie in one piece.

use std::ops::Range;
use std::sync::Arc;

use hdf5_reader::error::{Error as LibraryError, Result as LibraryResult};
use hdf5_reader::{Dataset, Datatype, H5Type, SliceInfo, SliceInfoElem, dtype_element_size};

use super::bands::BandReader;
use super::file::{self, File};
use super::layout::ChunkLayout;
use super::windows::{Method, Windows};
use crate::array::Storage;
use crate::node::{Fault, in_file};
use crate::{limits, unwind};

/// Its `bytes`, which are unpacked on first use, by whole rows of chunks where those are small enough.
pub fn unpacked(file: &File, dataset: &Arc<Dataset>, bytes: u64) -> Result<Storage, Fault> {
    let rows = dataset.shape().first().copied().unwrap_or(1);
    let row_bytes = (bytes / rows.max(1)).max(1);
    let element_bytes = dataset.raw_element_size()? as u64;
    let layout = ChunkLayout::of(file, dataset)?;
    let chunk_rows = layout.as_ref().map_or(1, ChunkLayout::chunk_rows);
    let chunk_bytes = layout.as_ref().map_or(0, ChunkLayout::chunk_bytes);
    limits::check_unpacked("a dataset", bytes.max(chunk_bytes), file.size)?;
    limits::check("bytes in a row or a chunk", row_bytes.max(chunk_bytes), limits::PIECE_BYTES)?;
    let File { budget, size, .. } = *file;
    let dataset = dataset.clone();
    let path = file.path.clone();
    Ok(Storage::lazy(bytes, move |put| {
        let unpack = || {
            let windows = Windows::plan(layout.as_ref(), row_bytes, element_bytes, budget)?;
            let _reservation = budget.reserve(windows.memory_bytes);
            layout.iter().try_for_each(ChunkLayout::verify_index)?;
            let is_streamed = windows.method == Method::StreamedBands;
            let by_bands = layout.as_ref().filter(|_| windows.method != Method::Library);
            let mut bands = by_bands.map(|layout| BandReader::new(layout, file::filters(size), is_streamed));
            for window in row_ranges(rows, windows.rows, chunk_rows) {
                let values = match &mut bands {
                    Some(bands) => bands.read_rows(window.clone())?,
                    None => read_rows(&dataset, window.start, window.end)?,
                };
                if values.len() as u64 != (window.end - window.start) * row_bytes {
                    return Err("it is damaged".into());
                }
                put(&values)?;
            }
            Ok(())
        };
        unwind::caught(unpack).map_err(|cause| {
            in_file(&path, cause, |cause| {
                format!("'{}' cannot be unpacked: {}", dataset.name(), with_advice(cause))
            })
        })
    }))
}

/// A look at the first row unpacks the first window. That is either all there is, and is kept, or as little as can be.
fn row_ranges(rows: u64, window_rows: u64, chunk_rows: u64) -> impl Iterator<Item = Range<u64>> {
    let first_end = if rows <= window_rows { rows } else { chunk_rows.min(window_rows) };
    let later = (first_end..rows)
        .step_by(window_rows as usize)
        .map(move |start| start..rows.min(start + window_rows));
    (rows > 0).then_some(0..first_end).into_iter().chain(later)
}

fn with_advice(cause: Fault) -> Fault {
    match cause.downcast_ref() {
        Some(LibraryError::UnsupportedFilter(filter)) => {
            format!("it needs an HDF5 plug-in ({filter}); save it with gzip, LZF or no compression").into()
        }
        _ => cause,
    }
}

fn read_rows(dataset: &Dataset, start: u64, end: u64) -> LibraryResult<Vec<u8>> {
    let mut rows = SliceInfo::all(dataset.ndim());
    let Some(first_axis) = rows.selections.first_mut() else { return dataset.read_raw_bytes() };
    *first_axis = SliceInfoElem::Slice { start, end, step: 1 };
    match dataset.raw_element_size()? {
        1 => read_fixed::<1>(dataset, &rows),
        2 => read_fixed::<2>(dataset, &rows),
        4 => read_fixed::<4>(dataset, &rows),
        8 => read_fixed::<8>(dataset, &rows),
        _ => Ok(dataset.read_slice::<Record>(&rows)?.into_iter().flat_map(|record| record.0).collect()),
    }
}

fn read_fixed<const BYTES: usize>(dataset: &Dataset, rows: &SliceInfo) -> LibraryResult<Vec<u8>> {
    let (values, _) = dataset.read_slice::<Value<BYTES>>(rows)?.into_raw_vec_and_offset();
    Ok(Vec::from_iter(values.into_iter().map(|value| value.0)).into_flattened())
}

/// The bytes of one number, as they are stored. The library reads a part of a dataset only as values of some type.
#[derive(Clone)]
#[repr(transparent)]
struct Value<const BYTES: usize>([u8; BYTES]);

impl<const BYTES: usize> H5Type for Value<BYTES> {
    fn hdf5_type() -> Datatype {
        Datatype::Opaque { size: BYTES as u32, tag: String::new() }
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> LibraryResult<Self> {
        let short = || LibraryError::InvalidData("a value is cut short".into());
        bytes.first_chunk().copied().map(Self).ok_or_else(short)
    }

    fn element_size(_: &Datatype) -> usize {
        BYTES
    }

    fn native_copy_compatible(_: &Datatype) -> bool {
        true
    }
}

/// The bytes of one element of an array type or a compound type.
#[derive(Clone)]
struct Record(Vec<u8>);

impl H5Type for Record {
    fn hdf5_type() -> Datatype {
        Datatype::Opaque { size: 0, tag: String::new() }
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> LibraryResult<Self> {
        Ok(Self(bytes.to_vec()))
    }

    fn element_size(datatype: &Datatype) -> usize {
        dtype_element_size(datatype).unwrap_or(0)
    }
}
