//! Plans how a chunked dataset is cut into windows of rows, so that unpacking it stays within the memory budget.
//!
//! A window is the rows that are held in memory at once. A band is the chunks that lie side by side, over the same rows.

use super::layout::ChunkLayout;
use super::streamed;
use crate::budget::ReadBudget;

/// A window is about this large, unless a single band is larger.
const USUAL_WINDOW_BYTES: u64 = 4 << 20;
/// A window is at most this large, unless a single row is larger.
const MAX_WINDOW_BYTES: u64 = 32 << 20;
/// The [copies](WINDOW_COPIES) of a window may take this much together, even if that exceeds the part of the budget
/// that all unpacking threads share.
const MIN_WINDOW_ALLOWANCE_BYTES: u64 = 1 << 20;
/// If more windows than this cross one chunk, the chunk is unpacked once into a file, rather than anew for each window.
const MAX_WINDOWS_PER_CHUNK: u64 = 4;
/// The memory that one chunk's entry takes, once it has been looked up in the dataset's index.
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
        // A chunk may be wider than the dataset, and then so are the rows that are read from it.
        let widest_row_bytes = row_bytes.max(layout.chunk_bytes() / chunk_rows);
        let bytes_per_row = WINDOW_COPIES * widest_row_bytes + band_index_bytes / chunk_rows;
        budget.check_unpacking(
            "one of its chunks and one row",
            fixed_bytes.saturating_add(bytes_per_row),
        )?;

        // The rows get what the fixed part leaves of the threads' shared budget. The check above has shown that the
        // fixed part fits within one thread's limit.
        let shared_bytes_left = budget.shared_for_unpacking().saturating_sub(fixed_bytes);
        let thread_bytes_left = budget.for_unpacking() - fixed_bytes;
        let allowance_bytes = shared_bytes_left
            .max(MIN_WINDOW_ALLOWANCE_BYTES)
            .min(thread_bytes_left);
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
    let takes_over_half_of_share = in_memory_bytes > budget.shared_for_unpacking() / 2;
    let is_worth_streaming = takes_over_half_of_share && in_memory_bytes > streamed_bytes;

    if layout.filters.is_empty() {
        (Method::InPlace, 0)
    } else if is_worth_streaming && streamed::can_unpack(layout) {
        (Method::StreamedBands, streamed_bytes)
    } else {
        (Method::InMemory, in_memory_bytes)
    }
}
