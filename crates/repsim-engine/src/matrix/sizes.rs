//! Chooses the tiles of a matrix, and how many items share a stack, for a memory budget.
//!
//! An *item* is the inputs of one matrix, and a *stack* is a buffer with one tile of each of several items. A *panel* is
//! the back end's packed copy of those rows of an input that one tile needs.

use bytesize::ByteSize;
use repsim_core::{Error, Precision, Result};
use repsim_cuda::MemoryShares;
use repsim_devices::host::scratch;

use super::grid::Grid;
use crate::plan::SpareMemory;
use crate::planner::PROCESS_BYTES;
use crate::request::DeviceKind;

/// A small stack stays in a CPU's cache until it is written out.
const MOST_CPU_STACK_BYTES: usize = 32 << 20;
const MOST_GPU_STACK_BYTES: usize = 512 << 20;

/// The edge of the smallest tile.
const LEAST_EDGE: usize = 16;

/// The edge of the tiles in which the exponential distance multiplies an input by its projection matrix Ω.
pub const PROJECTION_EDGE: usize = 256;

/// A tile is as wide as it can be while it still has this many rows. If a stack is too small for that, tiles are square.
const PREFERRED_HEIGHT: usize = 512;

/// What the memory of a batch of matrices depends on.
pub struct Dimensions {
    pub items: usize,
    pub rows: usize,
    pub cols: usize,
    pub features: usize,
    /// The number of columns of Ω, or 0 for the kinds of matrix that take no Ω.
    pub projected_features: usize,
    pub condensed: bool,
    pub precision: Precision,
}

pub struct Sizes {
    pub grid: Grid,
    pub items_per_stack: usize,
    /// The back end's working memory.
    pub scratch: u64,
    /// [Freed buffers](SpareMemory::kept_buffers).
    pub kept_buffers: u64,
}

impl Dimensions {
    /// What one item keeps while its tiles are computed.
    fn item_bytes(&self) -> usize {
        /// A bound for a row's three statistics in its survey, its entry in the hash table that finds repeated rows,
        /// and its kernel rate or squared norm.
        const VALUES_PER_SAMPLE: usize = 8;
        /// A bound for both sides' surveys and recipes.
        const VALUES_PER_FEATURE: usize = 20;

        let of_samples = (self.rows + self.cols) * (VALUES_PER_SAMPLE + self.projected_features);
        (of_samples + VALUES_PER_FEATURE * self.features) * size_of::<f64>()
    }

    /// One row of an operand, as the back end packs it for a product.
    fn panel_row_bytes(&self) -> usize {
        self.features.max(self.projected_features) * self.precision.wide_bytes()
    }

    fn least_scratch(&self) -> usize {
        let least_edge = if self.projected_features > 0 {
            PROJECTION_EDGE
        } else {
            LEAST_EDGE
        };
        let panels = (2 * least_edge + scratch::PANEL_PADDING_ROWS) * self.panel_row_bytes();
        let survey = scratch::SURVEY_BYTES_PER_COLUMN * self.features;
        panels.max(survey) + scratch::FIXED_BYTES + scratch::SURVEY_FIXED_BYTES
    }

    /// The sizes for a budget. Of the `memory` that the process itself leaves free, half is the back end's scratch. Each
    /// of the two stacks gets an eighth, and so does [what the items keep](Self::item_bytes). The last eighth has room
    /// for freed buffers.
    pub fn sizes(&self, device: DeviceKind, memory: u64, gpu_memory: u64) -> Result<Sizes> {
        let least_memory = PROCESS_BYTES + 2 * (self.item_bytes() + self.least_scratch()) as u64;
        if memory < least_memory {
            return Err(Error::input(format!(
                "a memory budget of {} is too small for one tile; give ⟦memory {}MiB⟧ or more",
                ByteSize(memory),
                least_memory.div_ceil(1 << 20)
            )));
        }
        let free = (memory - PROCESS_BYTES) as usize;

        // Two stacks take turns, so a third of a GPU's share leaves some to spare.
        let most_stack_bytes = match device {
            DeviceKind::Cpu => MOST_CPU_STACK_BYTES,
            DeviceKind::Cuda => {
                (MemoryShares::of(gpu_memory).stacks as usize / 3).clamp(1 << 10, MOST_GPU_STACK_BYTES)
            }
        };
        let stack_values = (free / 8).min(most_stack_bytes) / self.precision.wide_bytes();

        // The scratch holds a panel for a tile's rows, and one for its columns.
        let panel_rows = (free / 2 - scratch::FIXED_BYTES) / self.panel_row_bytes();
        let most_edge = (panel_rows.saturating_sub(scratch::PANEL_PADDING_ROWS) / 2).max(LEAST_EDGE);

        let square_edge = stack_values.isqrt();
        let preferred_width = (stack_values / PREFERRED_HEIGHT).max(square_edge);
        let width = self.cols.min(most_edge).min(preferred_width);
        let mut height = self.rows.min(most_edge).min(stack_values / width);
        if width < self.cols {
            // A tile on the diagonal must be at least as wide as it is tall.
            height = height.min(width);
        }
        let height = height.max(1);

        let items_in_stack = stack_values / (height * width);
        let items_in_memory = free / 8 / self.item_bytes();
        Ok(Sizes {
            grid: Grid {
                rows: self.rows,
                cols: self.cols,
                height,
                width,
                condensed: self.condensed,
            },
            items_per_stack: items_in_stack.min(items_in_memory).clamp(1, self.items),
            scratch: free as u64 / 2,
            kept_buffers: SpareMemory::beside(least_memory, memory).kept_buffers,
        })
    }
}
