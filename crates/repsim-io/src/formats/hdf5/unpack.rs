//! Unpacks a chunked or compact dataset into contiguous bytes, a window at a time. A window is the rows that are held
//! in memory at once.

use std::ops::Range;
use std::sync::Arc;

use hdf5_reader::Dataset;
use hdf5_reader::error::Error as LibraryError;

use super::file::{self, File};
use super::layout::ChunkLayout;
use super::rows::RowReader;
use super::windows::WindowPlan;
use crate::array::{Sink, Storage};
use crate::budget::ReadBudget;
use crate::node::{Fault, error_in_file};
use crate::{limits, unwind};

/// Storage for the `len` bytes of a dataset, which are unpacked on first use.
pub fn lazy_storage(file: &File, dataset: &Arc<Dataset>, len: u64) -> Result<Storage, Fault> {
    limits::check_unpacked("a dataset", len, file.size)?;
    let Some(layout) = ChunkLayout::of(file, dataset)? else {
        return compact_storage(dataset);
    };

    let rows = dataset.shape()[0];
    let row_bytes = (len / rows.max(1)).max(1);
    limits::check_unpacked("a dataset", layout.chunk_bytes(), file.size)?;
    limits::check(
        "bytes in a row or a chunk",
        row_bytes.max(layout.chunk_bytes()),
        limits::ROW_OR_CHUNK_BYTES,
    )?;

    let chunked = ChunkedDataset {
        layout,
        rows,
        row_bytes,
        file_size: file.size,
        budget: file.budget,
    };
    let path = file.path.clone();
    Ok(Storage::lazy(len, move |put| {
        let name = chunked.layout.dataset.name();
        let describe = |cause| format!("'{name}' cannot be unpacked: {}", with_advice(cause));
        unwind::catch_panic(|| chunked.unpack(put)).map_err(|cause| error_in_file(&path, cause, describe))
    }))
}

/// A compact dataset lies within its header, and has at most 64 KiB. MATLAB saves many of them.
fn compact_storage(dataset: &Dataset) -> Result<Storage, Fault> {
    let values = dataset.read_raw_bytes()?;
    Ok(Storage::lazy(values.len() as u64, move |put| put(&values)))
}

struct ChunkedDataset {
    layout: ChunkLayout,
    rows: u64,
    row_bytes: u64,
    file_size: u64,
    budget: ReadBudget,
}

impl ChunkedDataset {
    /// Hands all the rows to `put`, in order.
    fn unpack(&self, put: Sink) -> Result<(), Fault> {
        let plan = WindowPlan::new(&self.layout, self.row_bytes, self.budget)?;
        let _reservation = self.budget.reserve(plan.memory_bytes);
        self.layout.verify_index()?;

        let mut reader = RowReader::new(&self.layout, file::filter_registry(self.file_size), plan.method);
        for window in windows(self.rows, plan.window_rows, self.layout.chunk_rows()) {
            put(reader.read(window)?)?;
        }
        Ok(())
    }
}

/// The rows of each window.
///
/// A caller that wants only the first rows, by [`Storage::prefix`], still pays for the whole first window. So that window is kept short: no
/// taller than a chunk. The exception is a dataset that fits in one window, since it is then kept and never unpacked
/// again.
fn windows(rows: u64, window_rows: u64, chunk_rows: u64) -> impl Iterator<Item = Range<u64>> {
    let first_end = if rows <= window_rows {
        rows
    } else {
        chunk_rows.min(window_rows)
    };
    let first_window = (rows > 0).then_some(0..first_end);
    let later_windows = (first_end..rows)
        .step_by(window_rows as usize)
        .map(move |start| start..rows.min(start + window_rows));
    first_window.into_iter().chain(later_windows)
}

/// Says what to do about a filter that is not supported. Any other fault stays as it is.
fn with_advice(cause: Fault) -> Fault {
    match cause.downcast_ref() {
        Some(LibraryError::UnsupportedFilter(filter)) => {
            format!("it needs an HDF5 plug-in ({filter}); save it with gzip, LZF or no compression").into()
        }
        _ => cause,
    }
}
