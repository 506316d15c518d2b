//! Computes tiles: reads and packs the operands, multiplies them by blocks, and applies the epilogues to each block
//! while it is in cache.
//!
//! A *job* is the product of two operands, with the *epilogue* that turns it into a tile's entries, such as distances.
//! A *placement* is a job with the stack row that its tile goes to.

use std::ops::Range;

use repsim_core::backend::{Epilogue, Job, Placement, Purpose, share_a_product};
use repsim_core::{Error, Result, Tile};

use crate::epilogue::{self, RowPart, Side};
use crate::panel::Panel;
use crate::product::{BLOCK_COLS, BLOCK_ROWS, block_bytes, new_block};
use crate::real::{Real, round_to_half};
use crate::simd::{Keep, Product};
use crate::{Cpu, Stack, parallel};

/// Jobs with the same operands, for which the product is computed once.
struct SharedProduct<'a, T> {
    /// The first of the jobs, for its operands.
    job: Job<'a>,
    outputs: Vec<Output<'a, T>>,
}

/// Where one job's tile goes, or a band of its rows.
struct Output<'a, T> {
    epilogue: Epilogue<'a>,
    rounds_to_half: bool,
    entries: &'a mut [T],
}

impl<T> Output<'_, T> {
    /// Moves the first `len` entries to an output of their own.
    fn split_off_front(&mut self, len: usize) -> Option<Self> {
        Some(Self {
            epilogue: self.epilogue,
            rounds_to_half: self.rounds_to_half,
            entries: self.entries.split_off_mut(..len)?,
        })
    }
}

/// The samples of a tile's rows, and those of its columns.
struct Panels<T> {
    left: Panel<T>,
    right: Panel<T>,
}

/// Stores `tile` of each job in its row of `stacks`, from column `start`.
pub fn fill<T: Real>(
    cpu: &Cpu,
    placements: &[Placement],
    tile: &Tile,
    stacks: &mut [&mut Stack],
    start: usize,
) -> Result<()> {
    let shared_products = group_by_product::<T>(cpu, placements, stacks, start..start + tile.len())?;

    let mut max_features = 0;
    let mut left_panel_rows = 0;
    for Placement { job, .. } in placements {
        max_features = max_features.max(job.left.layer.features());
        if needs_left_panel(job, tile) {
            left_panel_rows = tile.rows.len();
        }
    }

    // The budget goes first to products that run at once, and what is left to the threads within each.
    let panel_bytes = Panel::<T>::bytes(left_panel_rows + tile.cols.len(), max_features);
    let thread_bytes = Panel::<T>::loading_bytes(max_features) + block_bytes::<T>();
    let concurrency = cpu.concurrency(shared_products.len(), panel_bytes + thread_bytes);
    let bytes_for_threads = (cpu.scratch_bytes as usize / concurrency).saturating_sub(panel_bytes);
    let threads = parallel::threads_per_task(concurrency)
        .min(bytes_for_threads / thread_bytes)
        .max(1);

    let new_panels = || {
        Ok(Panels {
            left: Panel::new(left_panel_rows, max_features)?,
            right: Panel::new(tile.cols.len(), max_features)?,
        })
    };
    parallel::map_with_scratch(
        shared_products.into_iter(),
        concurrency,
        new_panels,
        |panels, product| fill_product(cpu, tile, product, panels, threads),
    )?;
    Ok(())
}

/// Groups neighbouring jobs that share a product, and lends each job the `columns` of its stack row.
fn group_by_product<'a, T: Real>(
    cpu: &Cpu,
    placements: &[Placement<'a>],
    stacks: &'a mut [&mut Stack],
    columns: Range<usize>,
) -> Result<Vec<SharedProduct<'a, T>>> {
    let purposes: Vec<Purpose> = stacks.iter().map(|stack| stack.purpose).collect();
    // A job takes its row out of this table, so that no row is borrowed twice.
    let mut free_rows: Vec<Vec<Option<&mut [T]>>> = Vec::new();
    for stack in stacks {
        free_rows.push(stack.rows_mut().map(Some).collect());
    }

    let mut products = Vec::new();
    for group in placements.chunk_by(share_a_product) {
        let mut outputs = Vec::new();
        for &Placement { job, stack, row } in group {
            let Some(values) = free_rows[stack][row].take() else {
                return Err(Error::failure("two jobs have one row"));
            };
            outputs.push(Output {
                epilogue: job.epilogue,
                rounds_to_half: cpu.rounds_to_half() && purposes[stack] == Purpose::Products,
                entries: &mut values[columns.clone()],
            });
        }
        products.push(SharedProduct {
            job: group[0].job,
            outputs,
        });
    }
    Ok(products)
}

/// Whether the tile's rows need a panel of their own. If not, the right panel serves as both sides.
fn needs_left_panel(job: &Job, tile: &Tile) -> bool {
    let has_one_operand = job.left.key() == job.right.key();
    let cols_start_with_rows = tile.rows.start == tile.cols.start && tile.rows.end <= tile.cols.end;
    !(has_one_operand && cols_start_with_rows)
}

/// Packs the operands of one product, and fills the outputs of all its jobs, band by band.
fn fill_product<T: Real>(
    cpu: &Cpu,
    tile: &Tile,
    product: SharedProduct<T>,
    panels: &mut Panels<T>,
    threads: usize,
) -> Result<()> {
    let SharedProduct { job, mut outputs } = product;
    let has_distances = outputs
        .iter()
        .any(|output| matches!(output.epilogue, Epilogue::Distance { .. }));
    let squared_norms_if_needed = |panel: &Panel<T>| {
        if has_distances {
            panel.squared_norms(cpu)
        } else {
            Vec::new()
        }
    };

    panels.right.load(cpu, job.right, tile.cols.clone(), threads)?;
    let right_squared_norms = squared_norms_if_needed(&panels.right);
    let right = Side {
        panel: &panels.right,
        first_sample: tile.cols.start,
        squared_norms: &right_squared_norms,
    };

    let left_squared_norms;
    let left = if needs_left_panel(&job, tile) {
        panels.left.load(cpu, job.left, tile.rows.clone(), threads)?;
        left_squared_norms = squared_norms_if_needed(&panels.left);
        Side {
            panel: &panels.left,
            first_sample: tile.rows.start,
            squared_norms: &left_squared_norms,
        }
    } else {
        right
    };

    let bands = (0..tile.rows.len()).step_by(BLOCK_ROWS).map(|top| {
        let rows = top..tile.rows.len().min(top + BLOCK_ROWS);
        let band_len = tile.row_start(rows.end) - tile.row_start(top);
        let outputs = outputs
            .iter_mut()
            .filter_map(|output| output.split_off_front(band_len))
            .collect();
        Band {
            tile,
            left,
            right,
            rows,
            outputs,
        }
    });
    parallel::map_with_scratch(bands, threads, new_block::<T>, |block, mut band| {
        band.fill(cpu, block);
        Ok(())
    })?;
    Ok(())
}

/// Up to [`BLOCK_ROWS`] rows of a tile, which one thread fills.
struct Band<'a, 'out, T> {
    tile: &'a Tile,
    left: Side<'a, T>,
    right: Side<'a, T>,
    /// Row 0 is the tile's first row.
    rows: Range<usize>,
    outputs: Vec<Output<'out, T>>,
}

impl<T: Real> Band<'_, '_, T> {
    fn fill(&mut self, cpu: &Cpu, block: &mut [T]) {
        let tile = self.tile;
        // An upper tile has nothing to the left of the diagonal, so the band's first block starts there.
        let band_first_col = if tile.upper { self.rows.start } else { 0 };

        for first_col in (band_first_col..tile.cols.len()).step_by(BLOCK_COLS) {
            let cols = first_col..tile.cols.len().min(first_col + BLOCK_COLS);
            let keep = if tile.upper {
                let columns_past_diagonal = first_col - band_first_col;
                Keep::Upper(columns_past_diagonal)
            } else {
                Keep::All
            };
            let product = Product {
                left: self.left.panel.strips().select_rows(self.rows.clone()),
                right: self.right.panel.strips().select_rows(cols.clone()),
                terms: 0..self.left.panel.depth(),
                keep,
                out: block,
                stride: BLOCK_COLS,
            };
            T::multiply(cpu.isa, product);

            cpu.isa.run(
                #[inline(always)]
                || self.apply_epilogues(cols, block),
            );
        }
    }

    /// Turns a `block` of the products in `cols` into the entries of every output.
    #[inline(always)]
    fn apply_epilogues(&mut self, cols: Range<usize>, block: &mut [T]) {
        let Self {
            tile, left, right, ..
        } = *self;
        let output_count = self.outputs.len();
        let band_offset = tile.row_start(self.rows.start);
        let mut copy = [T::ZERO; BLOCK_COLS];

        for (i, products) in self.rows.clone().zip(block.chunks_exact_mut(BLOCK_COLS)) {
            // The first of the block's columns that the tile has in row i, or the block's end if it has none.
            let first_j = tile.first_col(i).clamp(cols.start, cols.end);
            let part = RowPart {
                left,
                right,
                i,
                first_j,
            };
            let products = &mut products[first_j - cols.start..cols.len()];
            let row_start_in_band = tile.row_start(i) - band_offset;
            let offset = row_start_in_band + first_j - tile.first_col(i);

            for (index, output) in self.outputs.iter_mut().enumerate() {
                let entries = &mut output.entries[offset..][..products.len()];
                // An epilogue may overwrite the products, so every output but the last works on a copy.
                let products = if index + 1 == output_count {
                    &mut *products
                } else {
                    copy[..entries.len()].copy_from_slice(products);
                    &mut copy[..entries.len()]
                };
                epilogue::apply(output.epilogue, part, products, entries);
                if output.rounds_to_half {
                    round_to_half(entries);
                }
            }
        }
    }
}
