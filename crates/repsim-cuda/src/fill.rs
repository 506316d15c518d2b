//! Tiles: batched products of panels, then one epilogue pass into the stack.

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::backend::{BatchPosition, Epilogue, Job, Placement, Purpose, share_a_product};
use repsim_core::{Result, Tile};

use crate::backend::{padded, require, spans, triangle_strips};
use crate::block::Block;
use crate::cache::Encoding;
use crate::epilogue::{Destination, EpilogueInput, ProductLayout};
use crate::error::During;
use crate::gemm::{Batch, Gemm};
use crate::launch::MAX_BATCH;
use crate::memory::Buffer;
use crate::panel::Panel;
use crate::{Cuda, Stack};

/// The edge of the largest block. One this size fills a GPU, and a large upper tile skips the blocks below
/// its diagonal.
const MAX_EDGE: usize = 4096;

/// The most jobs that take one product, which keeps a batch's jobs within a grid's z.
const MAX_SHARING: usize = 32;

/// The most features that one GEMM adds for a distance on the tensor cores. Their truncation then leaves a product about
/// 1e-6 too small, which is as much as the largest rounding errors of plain f32. A distance is a difference, and magnifies both.
const DISTANCE_CHUNK: usize = 256;

/// The panels of a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Encodings {
    /// That of the panels that are multiplied.
    factors: Encoding,
    /// Close pairs and ties are mended from the operands' own values, which split panels do not hold.
    adds_plain: bool,
}

impl Encodings {
    fn all(self) -> Vec<Encoding> {
        std::iter::once(self.factors)
            .chain(self.adds_plain.then_some(Encoding::Plain))
            .collect()
    }
}

/// The products of one batched GEMM, each as the jobs that share it. An empty seat repeats another's product.
type Gang<'a> = Vec<Option<&'a [Placement<'a>]>>;

/// Puts each product in its [seat](repsim_core::backend::BatchPosition), in gangs of at most `most`.
fn seated<'a>(products: &[&'a [Placement<'a>]], most: usize) -> Result<Vec<Gang<'a>>> {
    let mut gangs = Vec::<Gang>::new();
    let mut last = None;
    for &sharing in products {
        let BatchPosition { group, place, size } = sharing[0].job.batch_position;
        require(place < size, "a seat within its group")?;
        let first = place / most * most;
        let place = place % most;
        let is_same = last.replace((group, first, size)) == Some((group, first, size));
        match gangs.last_mut().filter(|gang| is_same && gang[place].is_none()) {
            Some(gang) => gang[place] = Some(sharing),
            None => gangs.push_mut(vec![None; most.min(size - first)])[place] = Some(sharing),
        }
    }
    Ok(gangs)
}

impl Cuda {
    pub(crate) fn fill_tile(
        &self,
        jobs: &[Placement],
        tile: &Tile,
        stacks: &mut [&mut Stack],
        start: usize,
    ) -> Result<()> {
        for Placement { job, stack, row } in jobs {
            require(
                job.left.layer.features() == job.right.layer.features(),
                "operands of equal width",
            )?;
            stacks[*stack].check(self, row + 1, start + tile.len())?;
        }
        let ranked = stacks.iter().find_map(|stack| match stack.purpose {
            Purpose::Ranks { edge } => Some(edge),
            _ => None,
        });
        let encodings = |placed: &Placement| self.encodings_of(&placed.job, ranked.is_some());
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        let shared = jobs.chunk_by(|a, b| share_a_product(a, b) && encodings(a) == encodings(b));
        for sharing in shared.flat_map(|sharing| sharing.chunks(MAX_SHARING)) {
            let pitch = padded(sharing[0].job.left.layer.features());
            by_kind
                .entry((pitch, encodings(&sharing[0])))
                .or_default()
                .push(sharing);
        }
        for ((pitch, encodings), products) in by_kind {
            let to = Destination { tile, stacks, start };
            let chunk_len = match encodings.factors {
                Encoding::Plain => self.chunk(),
                Encoding::Split { run_len } => run_len,
            };
            let chunks = pitch.div_ceil(chunk_len);
            let row_bytes: usize = encodings
                .all()
                .iter()
                .map(|encoding| pitch * self.operand_bytes(encoding.is_split()))
                .sum();
            let entry_bytes = chunks * self.wide().bytes();
            let fitting = self.batch_of(entry_bytes).isqrt().min(self.batch_of(row_bytes));
            let edge = 1 << fitting.clamp(8, MAX_EDGE).ilog2();
            for block in Block::cover(tile, edge) {
                // cuBLAS picks its order of summation by shape, so wide values all get one shape.
                let [rows, cols] = match ranked {
                    Some(most) => [padded(most.min(edge)); 2],
                    None => [padded(block.rows.len()), padded(block.cols.len())],
                };
                let job_bytes = (rows + cols) * row_bytes + rows * cols * entry_bytes;
                let most = self.batch_of(job_bytes).min(MAX_BATCH);
                let gangs = match ranked {
                    Some(_) => seated(&products, most)?,
                    None => products
                        .chunks(most)
                        .map(|gang| gang.iter().copied().map(Some).collect())
                        .collect(),
                };
                let layout = ProductLayout {
                    rows,
                    cols,
                    chunks,
                    panel_pitch: pitch,
                    chunk_len,
                };
                let is_triangle = tile.upper && block.rows.start == block.cols.start && ranked.is_none();
                for batch in gangs.chunks(most / gangs.iter().map(Vec::len).max().unwrap_or(1)) {
                    self.fill_block(batch, &to, &block, layout, encodings, is_triangle)?;
                }
            }
        }
        for stack in stacks.iter_mut().filter(|stack| stack.purpose == Purpose::Output) {
            stack.filled = Some(self.stream.record_event(None).during("record a tile")?);
        }
        Ok(())
    }

    /// Each job decides for itself, so that its bits do not depend on which others are in the call.
    fn encodings_of(&self, job: &Job, is_ranked: bool) -> Encodings {
        let is_marked = job.repeated.iter().any(|marks| !marks.is_empty());
        match job.epilogue {
            Epilogue::Centred { .. } if self.splits() && !is_ranked && !is_marked => Encodings {
                factors: Encoding::Split {
                    run_len: self.chunk(),
                },
                adds_plain: false,
            },
            Epilogue::Distance { .. } if self.splits() && job.may_split => Encodings {
                factors: Encoding::Split {
                    run_len: DISTANCE_CHUNK,
                },
                adds_plain: true,
            },
            _ => Encodings {
                factors: Encoding::Plain,
                adds_plain: false,
            },
        }
    }

    /// Of a triangle, the products leave out most of what lies below the diagonal.
    fn fill_block(
        &self,
        gangs: &[Gang],
        to: &Destination,
        block: &Block,
        layout: ProductLayout,
        encodings: Encodings,
        is_triangle: bool,
    ) -> Result<()> {
        let seats = gangs.iter().flat_map(|gang| {
            gang.iter()
                .filter_map(|seat| seat.or(gang.iter().find_map(|other| *other)))
        });
        let wanted = seats.map(|sharing| {
            [
                (sharing[0].job.left, block.rows.clone(), layout.rows),
                (sharing[0].job.right, block.cols.clone(), layout.cols),
            ]
        });
        let by_encoding = self.panels(&Vec::from_iter(wanted), &encodings.all())?;
        let panels = &by_encoding[0];
        let plain = &by_encoding[usize::from(encodings.adds_plain)];
        let seat_bytes = layout.values() * self.wide().bytes();
        let products = self.allocate(panels.len() * seat_bytes)?;
        let mut inputs = Vec::new();
        for (place, seat) in gangs.iter().flatten().enumerate() {
            let products = products.at(place * seat_bytes);
            inputs.extend(seat.unwrap_or_default().iter().map(|placed| EpilogueInput {
                placed,
                factors: &panels[place],
                plain: &plain[place],
                products,
            }));
        }
        // The tasks are sent first, so that no copy waits for the products.
        let tasks = self.send_tasks(&inputs, to, block, layout)?;
        self.multiply_panels(gangs, panels, layout, is_triangle, &products)?;
        // SAFETY: the panels and products are alive, and `fill_tile` has checked that the tile lies in each stack.
        unsafe { self.launch_epilogues(&tasks) }
    }

    /// Sets `products` to left·rightᵀ for each pair of panels and chunk of features, in a batched GEMM for each gang
    /// and length of chunk.
    fn multiply_panels(
        &self,
        gangs: &[Gang],
        panels: &[[Panel; 2]],
        layout: ProductLayout,
        is_triangle: bool,
        products: &Buffer,
    ) -> Result<()> {
        let ProductLayout {
            rows,
            cols,
            panel_pitch,
            chunk_len,
            ..
        } = layout;
        let split = panels.iter().flatten().any(Panel::is_split);
        let strips = if is_triangle {
            Vec::from_iter(triangle_strips(rows))
        } else {
            spans(0..rows, rows).collect()
        };
        let matrices = |place: usize, strip: &Range<usize>, features: &Range<usize>| {
            let [left, right] = &panels[place];
            let in_panel = strip.start * panel_pitch + features.start;
            let skipped = if split { features.len() } else { 0 };
            let on_diagonal = features.start / chunk_len * rows * cols + strip.start * cols + strip.start;
            let product = products.at((place * layout.values() + on_diagonal) * self.wide().bytes());
            [
                left.values(in_panel),
                Gemm::second_run(right.values(in_panel), skipped),
                product,
            ]
        };
        let all_chunks = Vec::from_iter(spans(0..panel_pitch, chunk_len));
        for chunks in all_chunks.chunk_by(|a, b| a.len() == b.len()) {
            for strip in &strips {
                let gemm = self.by_rows(
                    split,
                    [strip.len(), cols - strip.start, chunks[0].len()],
                    panel_pitch,
                    cols,
                );
                let mut first = 0;
                for gang in gangs {
                    let mut batch = Vec::new();
                    for place in first..first + gang.len() {
                        batch.extend(chunks.iter().map(|chunk| matrices(place, strip, chunk)));
                    }
                    // SAFETY: the panels have those heights and that pitch, and each product has its own place.
                    unsafe { self.gemm(gemm, Batch::Listed(&batch)) }?;
                    first += gang.len();
                }
            }
        }
        Ok(())
    }
}
