//! Computes tiles: reads and packs the operands, multiplies them by blocks, and applies the epilogues to each block
//! while it is in cache.
//!
//! A *job* is the product of two operands, with the *epilogue* that turns it into a tile's entries, such as distances.
//! A *placement* is a job with the stack row that its tile goes to.

use std::ops::Range;

use repsim_core::backend::{Epilogue, HostTileOps, Job, Placement, Purpose, share_a_product};
use repsim_core::{Error, Result, Tile, stop};

use crate::buffer::Buffer;
use crate::epilogue::{self, RowPart};
use crate::packing::{Format, PackedSamples};
use crate::panel::Panel;
use crate::parallel::Spares;
use crate::product::{BLOCK_COLS, BLOCK_ROWS, band_height, block_bytes, new_block};
use crate::real::{Real, round_to_half};
use crate::simd::{Keep, Product, STRIP};
use crate::{Cpu, Stack, parallel};

/// With up to this many features, the epilogues take about as long as the product. They are quicker on long rows, so the
/// blocks are then this wide, and lower.
const MOST_SHALLOW_FEATURES: usize = 128;
const SHALLOW_BLOCK_COLS: usize = 4 * BLOCK_COLS;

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

/// What a thread needs to fill a band.
struct BandScratch<T> {
    /// The band's rows, if they [need a panel](needs_left_panel).
    left: PackedSamples<T>,
    block: Buffer<T>,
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
    fill_products(cpu, shared_products, tile)
}

/// Stores `tile` of a job in `entries`.
pub fn fill_in_place<T: Real>(cpu: &Cpu, job: Job, tile: &Tile, entries: &mut [T]) -> Result<()> {
    let outputs = vec![Output {
        epilogue: job.epilogue,
        rounds_to_half: false,
        entries,
    }];
    fill_products(cpu, vec![SharedProduct { job, outputs }], tile)
}

fn fill_products<T: Real>(cpu: &Cpu, products: Vec<SharedProduct<T>>, tile: &Tile) -> Result<()> {
    let mut max_features = 0;
    let mut left_panel_rows = 0;
    for SharedProduct { job, .. } in &products {
        max_features = max_features.max(job.left.layer.features());
        if needs_left_panel(job, tile) {
            left_panel_rows = tile.rows.len().min(BLOCK_ROWS);
        }
    }

    let right_bytes = Panel::<T>::bytes(tile.cols.len(), max_features);
    let thread_bytes = Panel::<T>::bytes(left_panel_rows, max_features)
        + PackedSamples::<T>::loading_bytes(max_features)
        + block_bytes::<T>();
    let sharing = cpu.share(products.len(), right_bytes, thread_bytes);
    let threads = sharing.threads_per_task;

    let band_scratch = Spares::new(|| {
        Ok(BandScratch {
            left: PackedSamples::new(
                left_panel_rows.min(band_height(tile.rows.len(), threads)),
                max_features,
            )?,
            block: new_block()?,
        })
    });
    parallel::map_with_scratch(
        products.into_iter(),
        sharing.tasks_at_once,
        || PackedSamples::new(tile.cols.len(), max_features),
        |right, product| {
            let bands = pack_and_cut(cpu, tile, product, right, threads)?;
            parallel::for_each(bands, threads, |band| {
                band_scratch.lend(|scratch| band.fill(cpu, scratch))
            })
        },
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

/// Packs the samples of the tile's columns into `right`, and cuts the product's work into bands.
fn pack_and_cut<'a, 'out: 'a, T: Real>(
    cpu: &Cpu,
    tile: &'a Tile,
    SharedProduct { job, mut outputs }: SharedProduct<'out, T>,
    right: &'a mut PackedSamples<T>,
    threads: usize,
) -> Result<impl Iterator<Item = Band<'a, 'out, T>> + use<'a, 'out, T>> {
    let is_distance = |output: &Output<T>| matches!(output.epilogue, Epilogue::Distance { .. });
    let format = Format {
        is_i16: job.left.recipe.allows_integers
            && job.right.recipe.allows_integers
            && cpu.multiplies_integers(),
        has_squared_norms: outputs.iter().any(is_distance),
    };
    right.load(cpu, job.right, tile.cols.clone(), format, threads)?;
    let right = &*right;

    let most_block_cols = if job.left.layer.features() <= MOST_SHALLOW_FEATURES {
        SHALLOW_BLOCK_COLS
    } else {
        BLOCK_COLS
    };
    let block_cols = most_block_cols.min(tile.cols.len().next_multiple_of(STRIP));
    let most_block_rows = BLOCK_ROWS * BLOCK_COLS / block_cols / STRIP * STRIP;
    let height = band_height(tile.rows.len(), threads).min(most_block_rows);

    Ok((0..tile.rows.len()).step_by(height).map(move |top| {
        let rows = top..tile.rows.len().min(top + height);
        let band_len = tile.row_start(rows.end) - tile.row_start(top);
        let outputs = outputs
            .iter_mut()
            .filter_map(|output| output.split_off_front(band_len))
            .collect();
        Band {
            tile,
            job,
            format,
            right,
            rows,
            block_cols,
            outputs,
        }
    }))
}

/// Some rows of a tile, which one thread fills.
struct Band<'a, 'out, T> {
    tile: &'a Tile,
    job: Job<'out>,
    format: Format,
    right: &'a PackedSamples<T>,
    /// Row 0 is the tile's first row.
    rows: Range<usize>,
    /// The columns in a block, which are also the distance from one of its rows to the next.
    block_cols: usize,
    outputs: Vec<Output<'out, T>>,
}

impl<T: Real> Band<'_, '_, T> {
    fn fill(mut self, cpu: &Cpu, BandScratch { left, block }: &mut BandScratch<T>) -> Result<()> {
        let Self { tile, block_cols, .. } = self;
        let samples = tile.rows.start + self.rows.start..tile.rows.start + self.rows.end;
        let left = if needs_left_panel(&self.job, tile) {
            let threads = 1;
            left.load(cpu, self.job.left, samples.clone(), self.format, threads)?;
            &*left
        } else {
            // The band reads no layer, which would have noticed a stop.
            stop::check()?;
            self.right
        };
        let left_rows = samples.start - left.first_sample..samples.end - left.first_sample;
        // An upper tile has nothing to the left of the diagonal, so the band's first block starts there.
        let band_first_col = if tile.upper { self.rows.start } else { 0 };

        for first_col in (band_first_col..tile.cols.len()).step_by(block_cols) {
            let cols = first_col..tile.cols.len().min(first_col + block_cols);
            let keep = if tile.upper {
                let columns_past_diagonal = first_col - band_first_col;
                Keep::Upper(columns_past_diagonal)
            } else {
                Keep::All
            };
            let product = Product {
                left: left.strips().select_rows(left_rows.clone()),
                right: self.right.strips().select_rows(cols.clone()),
                terms: 0..left.panel.depth(),
                keep,
                out: block,
                stride: block_cols,
            };
            T::multiply(cpu.isa, product);

            cpu.isa.run(
                #[inline(always)]
                || self.apply_epilogues(left, cols, block),
            );
        }
        Ok(())
    }

    /// Turns a `block` of the products in `cols` into the entries of every output.
    #[inline(always)]
    fn apply_epilogues(&mut self, left: &PackedSamples<T>, cols: Range<usize>, block: &mut [T]) {
        let Self { tile, right, .. } = *self;
        let output_count = self.outputs.len();
        let band_offset = tile.row_start(self.rows.start);
        let mut copy = [T::ZERO; SHALLOW_BLOCK_COLS];

        for (i, products) in self.rows.clone().zip(block.chunks_exact_mut(self.block_cols)) {
            // The first of the block's columns that the tile has in row i, or the block's end if it has none.
            let first_j = tile.first_col(i).clamp(cols.start, cols.end);
            let part = RowPart {
                left,
                right,
                i: tile.rows.start + i - left.first_sample,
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
