//! Unpacks a dataset that does not lie in one piece.

use std::ops::Range;
use std::sync::Arc;

use hdf5_reader::Dataset;
use hdf5_reader::error::Error as LibraryError;

use super::file::{self, File};
use super::layout::ChunkLayout;
use super::rows::RowReader;
use super::windows::Windows;
use crate::array::Storage;
use crate::node::{Fault, in_file};
use crate::{limits, unwind};

/// Its `bytes`, which are unpacked on first use, by whole rows of chunks where those are small enough.
pub fn unpacked(file: &File, dataset: &Arc<Dataset>, bytes: u64) -> Result<Storage, Fault> {
    limits::check_unpacked("a dataset", bytes, file.size)?;
    let Some(layout) = ChunkLayout::of(file, dataset)? else {
        return in_header(dataset);
    };
    let rows = dataset.shape()[0];
    let row_bytes = (bytes / rows.max(1)).max(1);
    limits::check_unpacked("a dataset", layout.chunk_bytes(), file.size)?;
    limits::check(
        "bytes in a row or a chunk",
        row_bytes.max(layout.chunk_bytes()),
        limits::PIECE_BYTES,
    )?;
    let File { budget, size, .. } = *file;
    let path = file.path.clone();
    Ok(Storage::lazy(bytes, move |put| {
        let unpack = || {
            let windows = Windows::plan(&layout, row_bytes, budget)?;
            let _reservation = budget.reserve(windows.memory_bytes);
            layout.verify_index()?;
            let mut reader = RowReader::new(&layout, file::filters(size), windows.method);
            row_ranges(rows, windows.rows, layout.chunk_rows())
                .try_for_each(|window| Ok(put(reader.read(window)?)?))
        };
        let describe = |cause| {
            format!(
                "'{}' cannot be unpacked: {}",
                layout.dataset.name(),
                with_advice(cause)
            )
        };
        unwind::caught(unpack).map_err(|cause| in_file(&path, cause, describe))
    }))
}

/// A compact dataset, which has at most 64 KiB. MATLAB saves many of them.
fn in_header(dataset: &Dataset) -> Result<Storage, Fault> {
    let values = dataset.read_raw_bytes()?;
    Ok(Storage::lazy(values.len() as u64, move |put| put(&values)))
}

/// A look at the first row unpacks the first window. That is either all there is, and is kept, or as little as can be.
fn row_ranges(rows: u64, window_rows: u64, chunk_rows: u64) -> impl Iterator<Item = Range<u64>> {
    let first_end = if rows <= window_rows {
        rows
    } else {
        chunk_rows.min(window_rows)
    };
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
