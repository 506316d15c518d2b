//! Tiles: read, pack, multiply by blocks, and finish each block while it is in cache.

use std::ops::Range;

use repsim_core::backend::{Epilogue, Job, Placement, Purpose, share_a_product};
use repsim_core::{Error, Result, Tile};

use crate::buffer::Buffer;
use crate::epilogue::{self, Side};
use crate::panel::Panel;
use crate::real::{Real, round_to_half};
use crate::simd::{Keep, Product, STRIP};
use crate::{Cpu, Stack, workers};

/// A block's left rows and its products stay in the second-level cache together.
pub const BLOCK_ROWS: usize = 192;
pub const BLOCK_COLS: usize = 144;

/// One of the tiles that are made from a product, or a band of its rows.
struct Target<'a, T> {
    epilogue: Epilogue<'a>,
    /// Whether its values are rounded to f16.
    half: bool,
    out: &'a mut [T],
}

pub fn fill<T: Real>(
    cpu: &Cpu,
    jobs: &[Placement],
    tile: &Tile,
    stacks: &mut [&mut Stack],
    start: usize,
) -> Result<()> {
    let halves = Vec::from_iter(
        stacks
            .iter()
            .map(|s| cpu.rounds_to_half() && s.purpose == Purpose::Products),
    );
    let mut rows: Vec<Vec<_>> = stacks
        .iter_mut()
        .map(|stack| stack.rows_mut::<T>().map(Some).collect())
        .collect();
    let mut products = Vec::new();
    for sharing in jobs.chunk_by(share_a_product) {
        let mut targets = Vec::new();
        for &Placement { job, stack, row } in sharing {
            let row = rows[stack][row]
                .take()
                .ok_or_else(|| Error::failure("two jobs have one row"))?;
            targets.push(Target {
                epilogue: job.epilogue,
                half: halves[stack],
                out: &mut row[start..][..tile.len()],
            });
        }
        products.push((sharing[0].job, targets));
    }

    let widest = jobs
        .iter()
        .map(|placed| placed.job.left.layer.features())
        .max()
        .unwrap_or(0);
    let own_left = |job: &Job| {
        job.left.key() != job.right.key()
            || tile.rows.start != tile.cols.start
            || tile.rows.end > tile.cols.end
    };
    let left_rows = if jobs.iter().any(|placed| own_left(&placed.job)) {
        tile.rows.len()
    } else {
        0
    };
    let per_thread =
        Panel::<T>::bytes(2 * STRIP, widest) + Panel::<T>::bytes(BLOCK_ROWS, BLOCK_COLS) + (128 << 10);
    let panels = Panel::<T>::bytes(left_rows + tile.cols.len(), widest);
    let lanes = cpu.lanes(products.len(), panels + per_thread);
    let spare = (cpu.scratch as usize / lanes).saturating_sub(panels);
    let threads = workers::share(lanes).min(spare / per_thread).max(1);

    let scratch = || {
        Ok((
            Panel::<T>::new(left_rows, widest)?,
            Panel::<T>::new(tile.cols.len(), widest)?,
        ))
    };
    workers::each_with(
        products.into_iter(),
        lanes,
        scratch,
        |(left, right), (job, mut targets)| {
            let distances = targets
                .iter()
                .any(|target| matches!(target.epilogue, Epilogue::Distance { .. }));
            let norms = |panel: &Panel<T>| if distances { panel.norms(cpu) } else { Vec::new() };
            right.load(cpu, job.right, tile.cols.clone(), threads)?;
            let right = Side {
                panel: &*right,
                first: tile.cols.start,
                norms: &norms(right),
            };
            let left_norms;
            let left = if own_left(&job) {
                left.load(cpu, job.left, tile.rows.clone(), threads)?;
                left_norms = norms(left);
                Side {
                    panel: &*left,
                    first: tile.rows.start,
                    norms: &left_norms,
                }
            } else {
                right
            };

            let bands = (0..tile.rows.len()).step_by(BLOCK_ROWS).map(|top| {
                let rows = top..tile.rows.len().min(top + BLOCK_ROWS);
                let len = tile.row_start(rows.end) - tile.row_start(top);
                let parts = targets.iter_mut().filter_map(|target| {
                    Some(Target {
                        epilogue: target.epilogue,
                        half: target.half,
                        out: target.out.split_off_mut(..len)?,
                    })
                });
                (Vec::from_iter(parts), rows)
            });
            let block = || Buffer::<T>::new(BLOCK_ROWS * BLOCK_COLS);
            workers::each_with(bands, threads, block, |block, (mut targets, rows)| {
                fill_band(cpu, tile, [left, right], rows, block, &mut targets);
                Ok(())
            })
        },
    )?;
    Ok(())
}

fn fill_band<T: Real>(
    cpu: &Cpu,
    tile: &Tile,
    [left, right]: [Side<T>; 2],
    rows: Range<usize>,
    block: &mut [T],
    targets: &mut [Target<T>],
) {
    let corner = if tile.upper { rows.start } else { 0 };
    for col in (corner..tile.cols.len()).step_by(BLOCK_COLS) {
        let cols = col..tile.cols.len().min(col + BLOCK_COLS);
        T::multiply(
            cpu.isa,
            Product {
                left: left.panel.strips(rows.clone()),
                right: right.panel.strips(cols.clone()),
                terms: 0..left.panel.all().depth,
                keep: if tile.upper {
                    Keep::Upper(col - corner)
                } else {
                    Keep::All
                },
                out: block,
                stride: BLOCK_COLS,
            },
        );
        cpu.isa.run(
            #[inline(always)]
            || {
                let count = targets.len();
                let mut copy = [T::ZERO; BLOCK_COLS];
                for (i, products) in rows.clone().zip(block.chunks_exact_mut(BLOCK_COLS)) {
                    let first = tile.first_col(i).clamp(cols.start, cols.end);
                    let place = tile.row_start(i) - tile.row_start(rows.start) + first - tile.first_col(i);
                    let products = &mut products[first - cols.start..cols.len()];
                    for (index, target) in targets.iter_mut().enumerate() {
                        let out = &mut target.out[place..][..products.len()];
                        // An epilogue works in place, so only the last may have the products themselves.
                        let products = if index + 1 == count {
                            &mut *products
                        } else {
                            copy[..out.len()].copy_from_slice(products);
                            &mut copy[..out.len()]
                        };
                        epilogue::apply(target.epilogue, (left, i), (right, first), products, out);
                        if target.half {
                            round_to_half(out);
                        }
                    }
                }
            },
        );
    }
}
