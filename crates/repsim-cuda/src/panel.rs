//! Panels: rows of an operand on the device, normalised, shifted, scaled and rounded for a GEMM.
//!
//! An *operand* is a layer with its *recipe*, which gives the norm for its rows, and a shift and a scale for each column.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use repsim_core::{Operand, Result};

use crate::Cuda;
use crate::cache::{Encoding, Key};
use crate::error::require;
use crate::launch::{Address, Grid, MAX_BATCH_LEN, Parameter};
use crate::memory::Buffer;
use crate::raw::RawRows;
use crate::spans::padded;

/// A value for each of a product's two factors.
#[derive(Clone, Copy)]
pub(crate) struct Sides<T> {
    pub left: T,
    pub right: T,
}

/// Rows of an operand, padded with zeros to the requested height and to `padded(features)` columns, and then one f64 for
/// each row.
///
/// In a plain panel, that f64 is the row's squared norm. A *split* panel holds each f32 as several f16, for the tensor
/// cores. Each of its rows is scaled to suit f16, and the f64 is the row's *gain*: the factor that undoes that scale.
#[derive(Clone)]
pub(crate) struct Panel {
    buffer: Arc<Buffer>,
    encoding: Encoding,
    value_bytes: usize,
    /// The byte at which the values end, and the norms or gains start.
    values_end: usize,
}

impl Panel {
    /// The address of the value `offset` values in.
    pub fn values(&self, offset: usize) -> Address {
        self.buffer.at(offset * self.value_bytes)
    }

    pub fn is_split(&self) -> bool {
        self.encoding.is_split()
    }

    /// The address of the rows' squared norms, or 0 for a split panel.
    pub fn squared_norms(&self) -> Address {
        if self.is_split() { 0 } else { self.norm_or_gain(0) }
    }

    /// The address of the factors that undo the scales of a split panel's rows, or 0 for a plain panel.
    pub fn gains(&self) -> Address {
        if self.is_split() { self.norm_or_gain(0) } else { 0 }
    }

    /// The address of a row's norm or gain.
    fn norm_or_gain(&self, row: usize) -> Address {
        self.buffer.at(self.values_end + row * size_of::<f64>())
    }
}

/// Says what a panel is to hold.
pub(crate) struct PanelRequest<'a> {
    pub operand: Operand<'a>,
    pub rows: Range<usize>,
    /// The number of rows with their padding.
    pub height: usize,
}

impl PanelRequest<'_> {
    fn cache_key(&self, encoding: Encoding) -> Key {
        Key::Panel {
            operand: self.operand.key(),
            first_row: self.rows.start,
            end_row: self.rows.end,
            height: self.height,
            encoding,
        }
    }
}

/// The task that prepares one block of a panel's rows. It is the struct of `prepare.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Preparation {
    raw: Address,
    shift: Address,
    scale: Address,
    panel: Address,
    /// Where the rows' squared norms or gains go.
    row_numbers: Address,
    dtype: u64,
    norm: u64,
    /// The rows that are read from `raw`.
    rows: u64,
    width: u64,
    /// The rows that are written. Those beyond `rows` are padding.
    height: u64,
    pitch: u64,
}

/// A block of rows that waits to be prepared.
struct QueuedBlock<'a> {
    /// Keeps the task's source alive.
    _raw: RawRows,
    operand: Operand<'a>,
    /// Its `shift` and `scale` are set at the launch, when the operands' shifts and scales are uploaded.
    task: Preparation,
}

/// Blocks of rows that are prepared in one launch for each encoding.
#[derive(Default)]
struct Queue<'a> {
    blocks: BTreeMap<Encoding, Vec<QueuedBlock<'a>>>,
    /// The bytes of rows and recipes that the blocks upload.
    uploaded_bytes: usize,
    /// The most rows that one block writes.
    max_height: usize,
}

/// A panel that the cache lacked. It enters the cache once its preparation is on the stream.
struct NewPanel<'a> {
    buffer: Arc<Buffer>,
    operand: Operand<'a>,
}

impl Cuda {
    /// For each encoding, the two panels of each request. Panels that the cache lacks are prepared together. A panel that
    /// is requested twice is prepared once, and one read of its rows serves all encodings.
    pub(crate) fn panels(
        &self,
        requests: &[Sides<PanelRequest>],
        encodings: &[Encoding],
    ) -> Result<Vec<Vec<Sides<Panel>>>> {
        let mut queue = Queue::default();
        let mut new_panels = BTreeMap::new();
        let mut by_encoding = vec![Vec::new(); encodings.len()];
        for request in requests {
            let lefts = self.find_or_enqueue(&request.left, encodings, &mut new_panels, &mut queue)?;
            let rights = self.find_or_enqueue(&request.right, encodings, &mut new_panels, &mut queue)?;
            for (index, (left, right)) in lefts.into_iter().zip(rights).enumerate() {
                by_encoding[index].push(Sides { left, right });
            }
        }
        self.launch_queue(&mut queue)?;

        for (key, NewPanel { buffer, operand }) in new_panels {
            self.cache_if_room(
                key,
                &buffer,
                &[operand.layer.identity(), &operand.recipe.identity],
            );
        }
        Ok(by_encoding)
    }

    /// The requested panel in each encoding. A panel that is neither in `new_panels` nor in the cache is allocated, added
    /// to `new_panels` and queued.
    fn find_or_enqueue<'a>(
        &self,
        request: &PanelRequest<'a>,
        encodings: &[Encoding],
        new_panels: &mut BTreeMap<Key, NewPanel<'a>>,
        queue: &mut Queue<'a>,
    ) -> Result<Vec<Panel>> {
        let operand = request.operand;
        let mut panels = Vec::new();
        let mut unprepared = Vec::new();
        for &encoding in encodings {
            let value_bytes = self.operand_bytes(encoding.is_split());
            let values_end = request.height * padded(operand.layer.features()) * value_bytes;
            let panel_in = |buffer| Panel {
                buffer,
                encoding,
                value_bytes,
                values_end,
            };

            let key = request.cache_key(encoding);
            if let Some(new_panel) = new_panels.get(&key) {
                panels.push(panel_in(new_panel.buffer.clone()));
            } else if let Some(buffer) = self.cached(key) {
                panels.push(panel_in(buffer));
            } else {
                let norm_or_gain_bytes = request.height * size_of::<f64>();
                let buffer = Arc::new(self.allocate(values_end + norm_or_gain_bytes)?);
                panels.push(panel_in(buffer.clone()));
                unprepared.push(panel_in(buffer.clone()));
                new_panels.insert(key, NewPanel { buffer, operand });
            }
        }

        if !unprepared.is_empty() {
            self.enqueue(queue, request, &unprepared)?;
        }
        Ok(panels)
    }

    /// Brings the requested rows to the device block by block, and queues their preparation into each of `panels`.
    fn enqueue<'a>(&self, queue: &mut Queue<'a>, request: &PanelRequest<'a>, panels: &[Panel]) -> Result<()> {
        let operand = request.operand;
        let rows = &request.rows;
        let Operand { layer, recipe } = operand;
        let width = layer.features();
        let pitch = padded(width);
        require(
            rows.end <= layer.samples() && rows.len() <= request.height,
            "tiles that lie within their layers",
        )?;
        require(
            recipe.shift.len() == width && recipe.scale.len() == width,
            "a shift and a scale per column",
        )?;

        let whole_layer = self.find_on_device(layer);
        let shift_and_scale_bytes = 2 * width * size_of::<f64>();
        for block in self.row_blocks(layer, rows.clone()) {
            let raw_bytes = if whole_layer.is_some() {
                0
            } else {
                block.len() * layer.row_bytes()
            };
            let uploaded_bytes = shift_and_scale_bytes + raw_bytes;
            let is_full = queue.blocks.values().any(|blocks| blocks.len() == MAX_BATCH_LEN);
            if is_full || queue.uploaded_bytes + uploaded_bytes > self.budget.batch_bytes {
                self.launch_queue(queue)?;
            }

            // The last block also writes the rows of padding.
            let top = block.start - rows.start;
            let height = if block.end == rows.end {
                request.height - top
            } else {
                block.len()
            };
            let raw = self.raw_rows(layer, whole_layer.as_ref(), block.clone())?;
            for panel in panels {
                let task = Preparation {
                    raw: raw.address,
                    shift: 0,
                    scale: 0,
                    panel: panel.values(top * pitch),
                    row_numbers: panel.norm_or_gain(top),
                    dtype: layer.dtype().to_kernel().into(),
                    norm: recipe.norm.to_kernel().into(),
                    rows: block.len() as u64,
                    width: width as u64,
                    height: height as u64,
                    pitch: pitch as u64,
                };
                queue.blocks.entry(panel.encoding).or_default().push(QueuedBlock {
                    _raw: raw.clone(),
                    operand,
                    task,
                });
            }
            queue.uploaded_bytes += uploaded_bytes;
            queue.max_height = queue.max_height.max(height);
        }
        Ok(())
    }

    /// Launches all that is queued, and leaves the queue empty.
    fn launch_queue(&self, queue: &mut Queue) -> Result<()> {
        let queued = std::mem::take(queue);
        for (&encoding, blocks) in &queued.blocks {
            self.launch_preparation(blocks, encoding, queued.max_height)?;
        }
        Ok(())
    }

    fn launch_preparation(
        &self,
        blocks: &[QueuedBlock],
        encoding: Encoding,
        max_height: usize,
    ) -> Result<()> {
        let mut vectors = Vec::<&[f64]>::new();
        for block in blocks {
            vectors.push(&block.operand.recipe.shift);
            vectors.push(&block.operand.recipe.scale);
        }
        let recipes = self.send(&vectors)?;

        let mut tasks = Vec::new();
        let mut offset = 0;
        for block in blocks {
            let vector_bytes = block.operand.layer.features() * size_of::<f64>();
            tasks.push(Preparation {
                shift: recipes.at(offset),
                scale: recipes.at(offset + vector_bytes),
                ..block.task
            });
            offset += 2 * vector_bytes;
        }
        let table = self.send(&[&tasks])?;

        let grid = Grid::warps(max_height).by(blocks.len(), 1);
        // SAFETY: each task's block holds its rows, and its panel has room for its height in that encoding.
        unsafe {
            match encoding {
                Encoding::Plain => self.kernels.prepare(grid, table.address),
                Encoding::Split { run_len } => self.kernels.prepare_split(grid, table.address, run_len),
            }
        }
    }
}
