//! How a dataset is cut into windows of rows, so that unpacking it stays within the memory budget.

use super::layout::ChunkLayout;
use super::streamed;
use crate::budget::ReadBudget;

/// A window is about this large, unless one band of chunks is more.
const USUAL_BYTES: u64 = 4 << 20;
/// And at most this large, unless one row is more.
const MOST_BYTES: u64 = 32 << 20;
/// What its copies may take together even of a small budget.
const LEAST_BYTES: u64 = 1 << 20;
/// A chunk may be unpacked anew for each window that crosses it, if those are no more than this many.
const MOST_REPEATS: u64 = 4;
/// What the lists of chunks take for each.
const ENTRY_BYTES: u64 = 400;
/// A chunk is held packed, and before and after a filter. A window is held as slabs, whole, and by a look at its first row.
const COPIES: u64 = 3;

/// How chunks get into a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// They have no filters.
    InPlace,
    InMemory,
    /// The chunks that lie side by side are unpacked once, into a temporary file.
    Bands,
    /// The same for chunks that are too large to be unpacked in memory.
    StreamedBands,
}

#[derive(Clone, Copy)]
pub struct Windows {
    pub method: Method,
    /// Of each window.
    pub rows: u64,
    /// What a thread holds while it unpacks one.
    pub memory_bytes: u64,
}

impl Windows {
    /// It fails if the budget is too small for one row.
    pub fn plan(layout: &ChunkLayout, row_bytes: u64, budget: ReadBudget) -> Result<Self, String> {
        let chunk_rows = layout.chunk_rows();
        let in_memory_bytes = COPIES * layout.chunk_bytes();
        let streamed_bytes = COPIES * streamed::BLOCK_BYTES;
        let is_too_large = in_memory_bytes > streamed_bytes.max(budget.shared_for_unpacking() / 2);
        let (method, chunk_bytes) = if layout.filters.is_empty() {
            (Method::InPlace, 0)
        } else if is_too_large && streamed::can_unpack(layout) {
            (Method::StreamedBands, streamed_bytes)
        } else {
            (Method::InMemory, in_memory_bytes)
        };

        let band_entry_bytes = layout.chunks_across().saturating_mul(ENTRY_BYTES);
        let fixed_bytes = band_entry_bytes.saturating_add(chunk_bytes);
        let widest_row_bytes = row_bytes.max(layout.chunk_bytes() / chunk_rows);
        let bytes_per_row = COPIES * widest_row_bytes + band_entry_bytes / chunk_rows;
        budget.check_unpacking(
            "one of its chunks and one row",
            fixed_bytes.saturating_add(bytes_per_row),
        )?;

        let wanted_bytes = budget
            .shared_for_unpacking()
            .saturating_sub(fixed_bytes)
            .max(LEAST_BYTES);
        let window_bytes = wanted_bytes.min(budget.for_unpacking() - fixed_bytes);
        let most_rows = (window_bytes / bytes_per_row).min(MOST_BYTES / row_bytes).max(1);
        let bands = ((USUAL_BYTES / row_bytes).min(most_rows) / chunk_rows).max(1);
        let rows = most_rows.min(bands * chunk_rows);
        let would_repeat = method == Method::InMemory && chunk_rows > MOST_REPEATS * rows;
        let method = if would_repeat { Method::Bands } else { method };
        Ok(Self {
            method,
            rows,
            memory_bytes: fixed_bytes + rows * bytes_per_row,
        })
    }
}
