//! Fills stacks with tiles: batched products of panels, then one epilogue pass into the stack.
//!
//! A *job* fills one row of a stack. A *panel* is some rows of an operand, ready for a GEMM. A *split* panel holds each
//! f32 as several f16, for the tensor cores.
//!
//! A tile is cut into *blocks* of pairs, and the features into *chunks*. Each GEMM sums one chunk for one block, and the
//! *epilogue* adds up the chunks and turns each dot product into an entry of the tile.

use std::collections::BTreeMap;
use std::ops::Range;

use repsim_core::backend::{BatchPosition, Epilogue, Job, Placement, Purpose, share_a_product};
use repsim_core::{Result, Tile};

use crate::block::Block;
use crate::cache::Encoding;
use crate::epilogue::{Destination, EpilogueInput, ProductLayout};
use crate::error::{OrCouldNot, require};
use crate::gemm::{Batch, Gemm, GemmAddresses, Shape};
use crate::launch::{Address, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::panel::{Panel, PanelRequest, Sides};
use crate::spans::{padded, spans, triangle_strips};
use crate::{Cuda, Stack};

/// The edge of the smallest block.
const MIN_EDGE: usize = 8;

/// The edge of the largest block. A block of this size fills a GPU, and a large upper tile skips the blocks below
/// its diagonal.
const MAX_EDGE: usize = 4096;

/// The most jobs that share one product. The limit keeps a batch's jobs within a launch grid's z dimension.
const MAX_JOBS_PER_PRODUCT: usize = 32;

/// The most features that one GEMM adds for a distance on the tensor cores. Those cores truncate their sums, which at
/// this length leaves a dot product about 1e-6 too small: as much as the largest rounding errors of plain f32. The
/// chunk is this short because a distance is a difference of dot products, and so magnifies their errors.
const DISTANCE_CHUNK_LEN: usize = 256;

/// A product of two operands, given as the jobs that share it. There is at least one.
type Product<'a> = &'a [Placement<'a>];

/// The products of one batched GEMM. A position that is `None` only keeps the batch at its full size: it repeats the
/// batch's first product, and its result is not used.
type GemmBatch<'a> = Vec<Option<Product<'a>>>;

/// The encodings in which a job needs its panels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Encodings {
    /// The encoding of the panels that are multiplied.
    factors: Encoding,
    /// Whether the job needs plain panels beside split ones. Close pairs and ties are recomputed from the operands' own
    /// values, which split panels do not hold.
    also_needs_plain: bool,
}

impl Encodings {
    /// The factors' encoding comes first.
    fn list(self) -> Vec<Encoding> {
        if self.also_needs_plain {
            vec![self.factors, Encoding::Plain]
        } else {
            vec![self.factors]
        }
    }
}

/// What products must have in common to share a batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ProductKind {
    /// The operands' padded width.
    panel_pitch: usize,
    encodings: Encodings,
}

/// How one block of a tile is computed.
struct BlockPlan {
    block: Block,
    layout: ProductLayout,
    encodings: Encodings,
    /// Whether the GEMMs leave out most of what lies below the block's diagonal.
    is_triangle: bool,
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

        let ranked_edge = stacks.iter().find_map(|stack| match stack.purpose {
            Purpose::Wide { edge } => Some(edge),
            _ => None,
        });
        let destination = Destination { tile, stacks, start };
        for (kind, products) in self.products_by_kind(jobs, ranked_edge.is_some()) {
            self.fill_products(&products, kind, &destination, ranked_edge)?;
        }

        // A download of the tile waits for this event, and not for later kernels.
        for stack in stacks.iter_mut().filter(|stack| stack.purpose == Purpose::Output) {
            stack.filled = Some(self.stream.record_event(None).or_could_not("record a tile")?);
        }
        Ok(())
    }

    fn products_by_kind<'a>(
        &self,
        jobs: &'a [Placement<'a>],
        is_ranked: bool,
    ) -> BTreeMap<ProductKind, Vec<Product<'a>>> {
        let encodings = |placement: &Placement| self.encodings_of(&placement.job, is_ranked);
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for jobs_of_product in jobs.chunk_by(|a, b| share_a_product(a, b) && encodings(a) == encodings(b)) {
            for product in jobs_of_product.chunks(MAX_JOBS_PER_PRODUCT) {
                let kind = ProductKind {
                    panel_pitch: padded(product[0].job.left.layer.features()),
                    encodings: encodings(&product[0]),
                };
                by_kind.entry(kind).or_default().push(product);
            }
        }
        by_kind
    }

    /// Chooses between split and plain panels. The choice ignores the call's other jobs, so that they cannot change the
    /// bits of this job's tile.
    fn encodings_of(&self, job: &Job, is_ranked: bool) -> Encodings {
        let has_repeated_samples = job.repeated.iter().any(|marks| !marks.is_empty());
        match job.epilogue {
            Epilogue::Centred { .. } if self.prefers_split() && !is_ranked && !has_repeated_samples => {
                Encodings {
                    factors: Encoding::Split {
                        run_len: self.feature_chunk_len(),
                    },
                    also_needs_plain: false,
                }
            }
            Epilogue::Distance { .. } if self.prefers_split() && job.may_use_tensor_cores => Encodings {
                factors: Encoding::Split {
                    run_len: DISTANCE_CHUNK_LEN,
                },
                also_needs_plain: true,
            },
            _ => Encodings {
                factors: Encoding::Plain,
                also_needs_plain: false,
            },
        }
    }

    /// Fills the tiles of products of one kind, block by block. If one of the destination's stacks is for
    /// [`Purpose::Wide`], `ranked_edge` is the edge of that stack's largest tile. Otherwise it is `None`.
    fn fill_products(
        &self,
        products: &[Product],
        kind: ProductKind,
        destination: &Destination,
        ranked_edge: Option<usize>,
    ) -> Result<()> {
        let ProductKind {
            panel_pitch,
            encodings,
        } = kind;
        let tile = destination.tile;
        let is_ranked = ranked_edge.is_some();
        let chunk_len = match encodings.factors {
            Encoding::Plain => self.feature_chunk_len(),
            Encoding::Split { run_len } => run_len,
        };
        let chunks = panel_pitch.div_ceil(chunk_len);

        // A sample has a row in a panel of each encoding, and a pair of samples has a product for each chunk.
        let mut sample_bytes = 0;
        for encoding in encodings.list() {
            sample_bytes += panel_pitch * self.operand_bytes(encoding.is_split());
        }
        let pair_bytes = chunks * self.wide().bytes();
        let edge_for_products = self.count_per_batch(pair_bytes).isqrt();
        let edge_for_panels = self.count_per_batch(sample_bytes);
        let fitting_edge = edge_for_products.min(edge_for_panels);
        let edge = 1 << fitting_edge.clamp(MIN_EDGE, MAX_EDGE).ilog2();

        for block in Block::cover(tile, edge) {
            // cuBLAS picks its order of summation by shape, so all blocks of a ranked stack get one shape.
            let fixed_len = ranked_edge.map(|ranked_edge| ranked_edge.min(edge));
            let rows = padded(fixed_len.unwrap_or(block.rows.len()));
            let cols = padded(fixed_len.unwrap_or(block.cols.len()));

            let product_bytes = (rows + cols) * sample_bytes + rows * cols * pair_bytes;
            let max_products = self.count_per_batch(product_bytes).min(MAX_BATCH_LEN);
            let batches = if is_ranked {
                batches_by_position(products, max_products)?
            } else {
                batches_in_order(products, max_products)
            };

            let is_on_diagonal = tile.upper && block.rows.start == block.cols.start;
            let plan = BlockPlan {
                // A triangle is multiplied in strips of several shapes, so a ranked block is multiplied whole.
                is_triangle: is_on_diagonal && !is_ranked,
                block,
                layout: ProductLayout {
                    rows,
                    cols,
                    chunks,
                    panel_pitch,
                    chunk_len,
                },
                encodings,
            };
            // Short batches are filled together, as many as hold at most `max_products` products in all.
            let longest_batch = batches.iter().map(Vec::len).max().unwrap_or(1);
            for fitting_batches in batches.chunks(max_products / longest_batch) {
                self.fill_block(fitting_batches, destination, &plan)?;
            }
        }
        Ok(())
    }

    fn fill_block(&self, batches: &[GemmBatch], destination: &Destination, plan: &BlockPlan) -> Result<()> {
        let by_encoding = self.panels(&panel_requests(batches, plan), &plan.encodings.list())?;
        let factors = &by_encoding[0];
        let plain = if plan.encodings.also_needs_plain {
            &by_encoding[1]
        } else {
            factors
        };

        let position_bytes = plan.layout.values() * self.wide().bytes();
        let products = self.allocate(factors.len() * position_bytes)?;
        let mut inputs = Vec::new();
        for (position, product) in batches.iter().flatten().enumerate() {
            for placement in product.unwrap_or_default() {
                inputs.push(EpilogueInput {
                    placement,
                    factors: &factors[position],
                    plain: &plain[position],
                    products: products.at(position * position_bytes),
                });
            }
        }

        // The epilogue's tasks are uploaded before the GEMMs are launched, so that the upload does not queue behind them.
        let tasks = self.send_tasks(&inputs, destination, &plan.block, plan.layout)?;
        self.multiply_panels(batches, factors, plan, &products)?;
        // SAFETY: the panels and products are alive, and `fill_tile` has checked that the tile lies in each stack.
        unsafe { self.launch_epilogues(&tasks) }
    }

    /// Sets `products` to left·rightᵀ for each pair of panels and chunk of features. There is one batched GEMM for each
    /// length of chunk, strip of rows and batch.
    fn multiply_panels(
        &self,
        batches: &[GemmBatch],
        panels: &[Sides<Panel>],
        plan: &BlockPlan,
        products: &Buffer,
    ) -> Result<()> {
        let layout = plan.layout;
        let is_split = plan.encodings.factors.is_split();
        let strips = if plan.is_triangle {
            Vec::from_iter(triangle_strips(layout.rows))
        } else {
            Vec::from_iter(spans(0..layout.rows, layout.rows))
        };

        let all_chunks = Vec::from_iter(spans(0..layout.panel_pitch, layout.chunk_len));
        for chunks in all_chunks.chunk_by(|a, b| a.len() == b.len()) {
            for strip in &strips {
                // A strip leaves out the columns to the left of the diagonal. A block that is no triangle is one strip
                // from row 0, and so keeps all its columns.
                let shape = Shape {
                    rows: strip.len(),
                    cols: layout.cols - strip.start,
                    depth: chunks[0].len(),
                };
                let gemm = self.gemm_of_rows(is_split, shape, layout.panel_pitch, layout.cols);

                let mut first_position = 0;
                for batch in batches {
                    let mut list = Vec::new();
                    for (position, sides) in panels.iter().enumerate().skip(first_position).take(batch.len())
                    {
                        let product = products.at(position * layout.values() * self.wide().bytes());
                        for features in chunks {
                            list.push(self.strip_addresses(sides, product, layout, strip, features));
                        }
                    }
                    // SAFETY: the panels have those heights and that pitch, and no two products overlap.
                    unsafe { self.gemm(gemm, Batch::Listed(&list)) }?;
                    first_position += batch.len();
                }
            }
        }
        Ok(())
    }

    /// The matrices of the GEMM for one strip of rows and one chunk of features. `product` is where the first chunk's
    /// matrix of products starts.
    fn strip_addresses(
        &self,
        panels: &Sides<Panel>,
        product: Address,
        layout: ProductLayout,
        strip: &Range<usize>,
        features: &Range<usize>,
    ) -> GemmAddresses {
        // The strip's first column has the same index as its first row, so one offset serves both panels.
        let in_panel = strip.start * layout.panel_pitch + features.start;
        let mut b = panels.right.values(in_panel);
        if panels.right.is_split() {
            b = Gemm::start_of_split_b(b, features.len());
        }

        let chunk = features.start / layout.chunk_len;
        let chunk_start = chunk * layout.rows * layout.cols;
        let strip_corner = chunk_start + strip.start * layout.cols + strip.start;
        GemmAddresses {
            a: panels.left.values(in_panel),
            b,
            c: product + (strip_corner * self.wide().bytes()) as u64,
        }
    }
}

/// Cuts the products into batches of at most `max_len`, with no empty position.
fn batches_in_order<'a>(products: &[Product<'a>], max_len: usize) -> Vec<GemmBatch<'a>> {
    products
        .chunks(max_len)
        .map(|batch| batch.iter().copied().map(Some).collect())
        .collect()
}

/// Puts each product at the index that its [`BatchPosition`] gives it within a group of jobs. A batch has a position for
/// every member of the group, even for those that are not among `products`, so a product's bits do not depend on which
/// others are present. A group of more than `max_len` is cut into several batches.
fn batches_by_position<'a>(products: &[Product<'a>], max_len: usize) -> Result<Vec<GemmBatch<'a>>> {
    let mut batches = Vec::<GemmBatch>::new();
    let mut previous_start = None;
    for &product in products {
        let position = product[0].job.batch_position;
        require(position.place < position.size, "a seat within its group")?;

        let index = position.place % max_len;
        // The position of a batch's first member identifies that batch.
        let batch_start = BatchPosition {
            place: position.place - index,
            ..position
        };
        let continues_previous_batch = previous_start == Some(batch_start);
        previous_start = Some(batch_start);

        match batches.last_mut() {
            Some(batch) if continues_previous_batch && batch[index].is_none() => batch[index] = Some(product),
            _ => {
                let mut batch = vec![None; max_len.min(position.size - batch_start.place)];
                batch[index] = Some(product);
                batches.push(batch);
            }
        }
    }
    Ok(batches)
}

/// The two panels of each position of each batch.
fn panel_requests<'a>(batches: &[GemmBatch<'a>], plan: &BlockPlan) -> Vec<Sides<PanelRequest<'a>>> {
    let mut requests = Vec::new();
    for batch in batches {
        let Some(&first_product) = batch.iter().flatten().next() else {
            continue;
        };
        for product in batch {
            let job = &product.unwrap_or(first_product)[0].job;
            requests.push(Sides {
                left: PanelRequest {
                    operand: job.left,
                    rows: plan.block.rows.clone(),
                    height: plan.layout.rows,
                },
                right: PanelRequest {
                    operand: job.right,
                    rows: plan.block.cols.clone(),
                    height: plan.layout.cols,
                },
            });
        }
    }
    requests
}
