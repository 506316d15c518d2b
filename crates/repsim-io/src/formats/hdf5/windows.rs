//! Plans how a chunked dataset is cut into windows of rows, so that unpacking it stays within the memory budget.
//!
//! A window is the rows that are held in memory at once. A band is the chunks that lie side by side, over the same rows.

use super::layout::ChunkLayout;
use super::streamed;
use crate::budget::ReadBudget;

/// A window is about this large, unless one band is more.
const USUAL_WINDOW_BYTES: u64 = 4 << 20;
/// A window is at most this large, unless one row is more.
const MAX_WINDOW_BYTES: u64 = 32 << 20;
/// The copies of a window may take this much together, even if the readers' share of the budget leaves less.
const MIN_WINDOW_ALLOWANCE_BYTES: u64 = 1 << 20;
/// A chunk may be unpacked anew for each window that crosses it, if at most this many do.
const MAX_WINDOWS_PER_CHUNK: u64 = 4;
/// The memory that the lists of chunks take for each chunk.
const INDEX_ENTRY_BYTES: u64 = 400;
/// A chunk is held three times: as it is stored, as a filter's input, and as that filter's output.
const CHUNK_COPIES: u64 = 3;
/// A window's rows are held up to three times: as they are read from each chunk, as the assembled window, and by a
/// caller that looks at the first rows.
const WINDOW_COPIES: u64 = 3;

/// How chunks get into a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The chunks have no filters, so their rows are read straight from the file.
    InPlace,
    /// Each chunk is unpacked in memory, anew for each window that crosses it.
    InMemory,
    /// Each chunk is unpacked in memory once, into a temporary file that holds its band.
    Bands,
    /// As `Bands`, but the chunks are too large for memory, and are unpacked through temporary files.
    StreamedBands,
}

#[derive(Clone, Copy)]
pub struct WindowPlan {
    pub method: Method,
    pub window_rows: u64,
    /// The memory that a thread holds while it unpacks one window.
    pub memory_bytes: u64,
}

impl WindowPlan {
    /// Fails if the budget is too small for a window of one row.
    pub fn new(layout: &ChunkLayout, row_bytes: u64, budget: ReadBudget) -> Result<Self, String> {
        let chunk_rows = layout.chunk_rows();
        let (mut method, chunk_buffer_bytes) = choose_method(layout, budget);

        // The memory is a fixed part, and a part that grows with the window's rows.
        let band_index_bytes = layout.chunks_per_band().saturating_mul(INDEX_ENTRY_BYTES);
        let fixed_bytes = band_index_bytes.saturating_add(chunk_buffer_bytes);
        let widest_row_bytes = row_bytes.max(layout.chunk_bytes() / chunk_rows);
        let bytes_per_row = WINDOW_COPIES * widest_row_bytes + band_index_bytes / chunk_rows;
        budget.check_unpacking(
            "one of its chunks and one row",
            fixed_bytes.saturating_add(bytes_per_row),
        )?;

        let allowance_bytes = budget
            .shared_for_unpacking()
            .saturating_sub(fixed_bytes)
            .max(MIN_WINDOW_ALLOWANCE_BYTES)
            .min(budget.for_unpacking() - fixed_bytes);
        let max_rows = (allowance_bytes / bytes_per_row)
            .min(MAX_WINDOW_BYTES / row_bytes)
            .max(1);

        // A window holds whole bands, unless even one is too large.
        let usual_rows = (USUAL_WINDOW_BYTES / row_bytes).min(max_rows);
        let bands = (usual_rows / chunk_rows).max(1);
        let window_rows = max_rows.min(bands * chunk_rows);

        if method == Method::InMemory && chunk_rows > MAX_WINDOWS_PER_CHUNK * window_rows {
            method = Method::Bands;
        }
        Ok(Self {
            method,
            window_rows,
            memory_bytes: fixed_bytes + window_rows * bytes_per_row,
        })
    }
}

/// The method that suits the chunks' size and filters, and the memory that it takes to unpack one chunk.
fn choose_method(layout: &ChunkLayout, budget: ReadBudget) -> (Method, u64) {
    let in_memory_bytes = CHUNK_COPIES * layout.chunk_bytes();
    let streamed_bytes = CHUNK_COPIES * streamed::BLOCK_BYTES;
    let is_too_large = in_memory_bytes > streamed_bytes.max(budget.shared_for_unpacking() / 2);

    if layout.filters.is_empty() {
        (Method::InPlace, 0)
    } else if is_too_large && streamed::can_unpack(layout) {
        (Method::StreamedBands, streamed_bytes)
    } else {
        (Method::InMemory, in_memory_bytes)
    }
}
