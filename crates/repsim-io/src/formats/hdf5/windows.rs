//! How a dataset is cut into windows of rows, so that unpacking it stays within the memory budget.

use super::layout::ChunkLayout;
use super::streamed;
use crate::budget::MemoryBudget;

/// A window is about this large, unless one band of chunks is more.
const USUAL_BYTES: u64 = 4 << 20;
/// And at most this large, unless one row is more.
const MOST_BYTES: u64 = 32 << 20;
/// The library unpacks a chunk anew for each window that crosses it. That may happen this often.
const MOST_REPEATS: u64 = 4;
/// What the library's lists take for one chunk.
const ENTRY_BYTES: u64 = 400;
/// What the library takes beside the bytes of an element that is no plain number.
const RECORD_BYTES: u64 = 48;
/// A window or a chunk is held as it was read, as it is converted, and as it is handed on.
const COPIES: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Library,
    Bands,
    /// Bands whose chunks are too large to be unpacked in memory.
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
    /// `layout` is `None` for a dataset without chunks. It fails if the budget is too small for one row.
    pub fn plan(
        layout: Option<&ChunkLayout>,
        row_bytes: u64,
        element_bytes: u64,
        budget: MemoryBudget,
    ) -> Result<Self, String> {
        let available = budget.for_unpacking();
        let chunk_rows = layout.map_or(1, ChunkLayout::chunk_rows);
        let chunk_bytes = layout.map_or(0, ChunkLayout::chunk_bytes);
        let band_entry_bytes = layout.map_or(0, ChunkLayout::chunks_across).saturating_mul(ENTRY_BYTES);
        let streamed_bytes = COPIES * streamed::BLOCK_BYTES;
        let is_streamed = COPIES * chunk_bytes > streamed_bytes.max(available / 2)
            && layout.is_some_and(streamed::can_unpack);
        let fixed_bytes =
            band_entry_bytes.saturating_add(if is_streamed { streamed_bytes } else { COPIES * chunk_bytes });

        let records =
            if matches!(element_bytes, 1 | 2 | 4 | 8) { 0 } else { row_bytes / element_bytes.max(1) };
        let widest_row_bytes = row_bytes.max(chunk_bytes / chunk_rows);
        let bytes_per_row =
            COPIES * widest_row_bytes + records * RECORD_BYTES + band_entry_bytes / chunk_rows;
        budget.check_unpacking("one of its chunks and one row", fixed_bytes.saturating_add(bytes_per_row))?;

        let most_rows = ((available - fixed_bytes) / bytes_per_row).min(MOST_BYTES / row_bytes).max(1);
        let bands = (USUAL_BYTES.min(most_rows * row_bytes) / row_bytes / chunk_rows).max(1);
        let rows = most_rows.min(bands * chunk_rows);
        let method = match layout {
            _ if is_streamed => Method::StreamedBands,
            Some(layout) if layout.is_bounded() || chunk_rows > MOST_REPEATS * rows => Method::Bands,
            _ => Method::Library,
        };
        Ok(Self { method, rows, memory_bytes: fixed_bytes + rows * bytes_per_row })
    }
}
